// Edge cases of gradients.

#include <tenon/tenon.hpp>

#include "tests/edge_cases/edge_cases.hpp"

namespace tenon::test {
namespace {

using Results = std::vector<Tensor>;

Results two_layers() {
  const Tensor x = leaf({1, 2, 3, 4, 5, 6}, {2, 3});
  const Tensor first = leaf({1, 0, -1, 2, 1, 0}, {2, 3});
  const Tensor bias = leaf({10, 20});
  const Tensor second = leaf({1, -1}, {1, 2});
  const Tensor y = linear(linear(x, first, bias), second, leaf({0.5}));
  y.sum().backward();
  return {y, x.grad(), first.grad(), bias.grad(), second.grad()};
}

Results repeated_index() {
  const Tensor x = leaf({1, 2});
  const Tensor twice = tensor({0, 0});
  const Tensor upstream = to_tensor({{2}, {0.2, 0.3}});
  Results gradients;
  for (const Tensor& y : {x[twice], gather(x, 0, twice), index_select(x, 0, twice),
                          embedding(twice, x.unsqueeze(1)).flatten(), x[0].expand({2})}) {
    gradients.push_back(grad(y, {x}, {.grad_outputs = {upstream}})[0]);
  }
  return gradients;
}

Results two_uses() {
  const Tensor x = leaf({3});
  (x * x + x).backward();
  const Tensor tied = leaf({2}, {1, 1});
  linear(linear(ones_like(tied), tied), tied).backward();
  optim::SGD({tied, tied}, {.lr = 0.25}).step();
  return {x.grad(), tied.grad(), tied};
}

Results flat_spots() {
  const Tensor level = leaf({0, 0, 0, 0});
  const Tensor zero = leaf({0});
  const Tensor tied = leaf({1, 3, 3});
  const Tensor holed = leaf({2, 0, 3});
  return {grad(layer_norm(level, {4})[0], {level})[0],
          grad(norm(zero), {zero})[0],
          grad(amax(tied), {tied})[0],
          grad(norm(zero, 3) + norm(zero, 1) + abs(zero) + relu(zero), {zero})[0],
          grad(std(level), {level})[0],
          grad(prod(holed), {holed})[0],
          grad(clamp(holed, 0, 2).sum(), {holed})[0]};
}

/// For each fused op between two layers, whether every parameter gets a gradient with something in it.
Results through_fused_ops() {
  const Tensor labels = tensor({0, 2});
  const std::vector<TensorFunction> fused{
      [](const Tensor& h) { return softmax(h, 1); },
      [](const Tensor& h) { return log_softmax(h, 1); },
      [](const Tensor& h) { return layer_norm(h, {3}); },
      [](const Tensor& h) { return rms_norm(h, {3}); },
      [](const Tensor& h) { return dropout(h.expand({64, 2, 3}), 0.1).mean(0); },
      [](const Tensor& h) { return embedding(tensor({1, 0}), h); },
      [&](const Tensor& h) { return cross_entropy(h, labels).expand({2, 3}); },
      [&](const Tensor& h) { return nll_loss(h, labels).expand({2, 3}); },
      [](const Tensor& h) { return binary_cross_entropy_with_logits(h, ones_like(h)).expand({2, 3}); },
      [](const Tensor& h) { return kl_div(h, ones_like(h)).expand({2, 3}); },
      [](const Tensor& h) { return huber_loss(h, ones_like(h)).expand({2, 3}); },
  };
  TensorList reached;
  for (const TensorFunction& op : fused) {
    const TensorList parameters{leaf({0.1, 0.5, -0.3}, {3, 1}), leaf({0.2, 0, 0.1}), leaf({1, 2, 4}, {1, 3}),
                                leaf({0})};
    const Tensor hidden = linear(to_tensor({{2, 1}, {1, -2}}), parameters[0], parameters[1]);
    linear(op(hidden), parameters[2], parameters[3]).sum().backward();
    for (const Tensor& parameter : parameters) reached.push_back(norm(parameter.grad()) > 1e-3);
  }
  return {stack(reached)};
}

Results step_count() {
  const Tensor a = leaf({1, -2});
  const Tensor b = leaf({0.5});
  const optim::AdamW optimizer({a, b}, {.lr = 0.1, .weight_decay = 0.01});
  for (int step = 0; step < 3; ++step) {
    optimizer.zero_grad();
    (sum(square(a)) + 3 * b).backward();
    optimizer.step();
  }
  return {a, b};
}

Results clipped(double first_gradient, double limit) {
  const Tensor a = leaf({0});
  const Tensor b = leaf({0});
  (first_gradient * a + 4 * b).backward();
  const Tensor total = clip_grad_norm_({a, b}, limit);
  return {total, a.grad(), b.grad()};
}

}  // namespace

std::vector<EdgeCase> gradient_cases() {
  const double side = -79.05694150420948;  // -1 / (4 sqrt(eps))
  return {
      {"two_layers", two_layers, {{-15.5, -24.5}, Line(6, -1), {5, 7, 9, -5, -7, -9}, {2, -2}, {16, 57}}, exact},
      {"repeated_index", repeated_index, std::vector<Line>(5, {0.5, 0})},
      {"two_uses", two_uses, {{7}, {4}, {1}}, exact},
      {"flat_spots",
       flat_spots,
       {{-3 * side, side, side, side}, {0}, {0, 0.5, 0.5}, {0}, Line(4, 0), {0, 6, 0}, {1, 1, 0}}},
      {"fused_ops", through_fused_ops, {Line(44, 1)}},
  };
}

std::vector<EdgeCase> training_cases() {
  return {
      {"step_count", step_count, {{0.698911183158, -1.694944514385}, {0.198801400499}}},
      // As in PyTorch, the factor is limit / (norm + 1e-6).
      {"clipping", [] { return clipped(3, 1); }, {{5}, {0.6}, {0.8}}, Tolerance{.relative = 3e-7}},
      {"clipping_below_limit", [] { return clipped(3, 6); }, {{5}, {3}, {4}}, exact},
      {"clipping_nan", [] { return Results{clipped(nan, 1)[0]}; }, {{nan}}},
  };
}

}  // namespace tenon::test
