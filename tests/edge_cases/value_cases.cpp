// Edge cases of values.

#include <tenon/tenon.hpp>

#include "tests/edge_cases/edge_cases.hpp"

#include <cmath>
#include <numbers>

namespace tenon::test {
namespace {

using Results = std::vector<Tensor>;

Tensor counting(const Shape& shape) { return arange(0.0, static_cast<double>(zeros(shape).numel())).reshape(shape); }
Tensor sizes_of(const Tensor& x) { return tensor(std::vector<int64_t>(x.shape().begin(), x.shape().end())); }

Results written_through_views() {
  const Tensor x = counting({3, 4});
  x.t()[1].mul_(10);
  x.index({Slice{1}, Slice{{}, {}, 2}}).add_(tensor({100}).expand({2, 2}));
  return {x, x.t()[Slice{1, 3}].sum(1)};
}

Results overlapping_writes() {
  const Tensor square = counting({2, 2});
  square += square.t();
  const Tensor later = counting({5});
  later[Slice{1}] = later[Slice{0, 4}];
  const Tensor earlier = counting({5});
  earlier[Slice{0, 4}] += earlier[Slice{1}];
  const Tensor by_own_row = counting({2, 2}) + 2;
  by_own_row /= by_own_row[0];
  const Tensor product = counting({2, 2});
  matmul_out(product, product, product);
  const Tensor scattered = counting({3});
  scattered.index_add_(0, tensor({1, 2, 0}), scattered);
  return {square, later, earlier, by_own_row, product, scattered};
}

Results empty_products() {
  const Tensor a = leaf({}, {3, 2, 0});
  const Tensor b = leaf({}, {3, 0, 3});
  const Tensor product = matmul(a, b);
  const Results gradients = grad(product.sum(), {a, b});
  return {product, sizes_of(product), sizes_of(gradients[0]), sizes_of(gradients[1]),
          linear(zeros({2, 0}), zeros({1, 0}), tensor({7.0}))};
}

Results with_nan() {
  const Tensor x = tensor({3.0, nan, 1.0, 5.0});
  return {stack({amax(x), amin(x), norm(x, inf), logsumexp(x)}),
          stack({argmax(x), argmin(x), argmax(x.expand({2, 4}).t(), 0)[1]}),
          relu(x),
          clamp(x, 2, 4),
          minimum(2, x),
          maximum(x, 2),
          argsort(x),
          topk(x, 2).indices,
          softmax(x, 0)};
}

Results extremes() {
  const Tensor x = tensor({1000.0, -1000.0});
  const Tensor masked = tensor({0.0, -inf});
  return {softplus(x),
          sigmoid(-x),
          logsumexp(tensor({{-inf, -inf}, {inf, 0.0}, {1000.0, 1000.0}}), 1),
          tanh(x),
          silu(x),
          elu(x),
          gelu(x),
          gelu(x, {GeluApproximation::Tanh}),
          softmax(x, 0),
          log_softmax(x, 0),
          log_softmax(masked, 0),
          cross_entropy(masked, tensor(0)),
          binary_cross_entropy_with_logits(x, tensor({0.0, 1.0}), {.reduction = Reduction::None})};
}

/// The sigmoids are subnormal floats.
Results least_sigmoids() { return {log(sigmoid(tensor({-87.5, -88.5})))}; }

/// The smaller weight is a subnormal float.
Results least_softmax_weight() { return {log(softmax(tensor({0, -90}).to(bfloat16), 0, float32))}; }

/// A masked score cancels exactly, however far it lies from the largest.
Results cancelled_half_scores() {
  const Tensor scores = tensor({0.0, -1e30}).to(bfloat16).to(float32);
  return {exp(scores - amax(scores, 0) - scores)};
}

Results extreme_slopes() {
  const Tensor x = tensor({1000.0, -1000.0}).requires_grad_();
  Results slopes;
  for (const Tensor& y :
       {softplus(x), sigmoid(x), tanh(x), silu(x), elu(x), gelu(x), gelu(x, {GeluApproximation::Tanh}), logsumexp(x),
        binary_cross_entropy_with_logits(x, tensor({0.0, 1.0}))}) {
    slopes.push_back(grad(y.sum(), {x})[0]);
  }
  return slopes;
}

/// The second query may see no key.
Results fully_masked_row() {
  const Tensor scores = leaf({1, 1, 5, 2, 3, 4}, {2, 3});
  const Tensor hidden = tensor({{false, false, true}, {true, true, true}});
  const Tensor weights = masked_fill(softmax(masked_fill(scores, hidden, -inf), 1), hidden, 0);
  return {weights, grad(sum(weights * tensor({1, 2, 3})), {scores})[0]};
}

Results ignored_labels() {
  const Tensor logits = leaf({1, 2, 3, 4}, {2, 2});
  const Tensor labels = tensor({-100, -100});
  Results results;
  for (const Tensor& loss : {cross_entropy(logits, labels), nll_loss(logits, labels),
                             cross_entropy(logits, labels, {.reduction = Reduction::Sum, .label_smoothing = 0.1})}) {
    results.insert(results.end(), {loss, grad(loss, {logits})[0]});
  }
  return results;
}

Results half_sums() {
  const Tensor tall = ones({4096, 2}, {bfloat16});
  const Tensor first = zeros({4096}, {int64});
  return {softmax(zeros({4096}, {float16}), 0),
          mean(ones({65520}, {float16})),
          sum(tall, 0),
          sum(tall.t().contiguous(), 1),
          sum(tall.reshape({2, 64, 64}), {1, 2}),
          cumsum(tall, 0)[-1],
          matmul(tall.t(), tall),
          index_add(zeros({1, 2}, {bfloat16}), 0, first, tall),
          norm(full({4096}, 16, {float16}))};
}

Results cancellation() {
  const Tensor x = tensor({1.0, 2.0, 3.0}) + 1e6;
  return {var(x), std(x), layer_norm(x, {3}, {.eps = 1.0 / 3})};
}

Results integer_division() {
  constexpr int64_t lowest = std::numeric_limits<int64_t>::min();
  const Tensor a = tensor({-7, 7, -7});
  const Tensor b = tensor({2, -2, -2});
  return {floor_divide(a, b),
          remainder(a, b),
          floor_divide(a.to(float32), 0),
          tensor({7, 0}) / 0,
          floor_divide(tensor(lowest), -1) == lowest,
          remainder(tensor(lowest), -1)};
}

Results equal_large_values() {
  const Tensor x = full({2, 768}, 1456480.2).requires_grad_();
  const Tensor spread = var(x, 1);
  Results largest;
  for (const Tensor& y : {layer_norm(x, {768}), layer_norm(x.flatten(), {1536}), group_norm(x.view({2, 6, -1}), 2),
                          batch_norm(x.t(), {}, {}, {.training = true}), spread, std(x), grad(spread.sum(), {x})[0],
                          layer_norm(x.to(float64) * 1e10 / 3, {768})}) {
    largest.push_back(amax(abs(y)));
  }
  // Bfloat16 rows go without a correction up to a length.
  Tensor worst = zeros({});
  for (const std::int64_t length : {7, 1001, 32767, 100003}) {
    const Tensor row = full({1, length}, 1456480.2, {.dtype = bfloat16});
    worst = worst + amax(abs(layer_norm(row, {length}))) + var(row);
  }
  largest.push_back(worst);
  return largest;
}

/// Float32 has no number between these elements, so their mean is rounded by as much as they differ.
Results rounded_means() {
  const Tensor small = (arange(768) % 3 == 0).to(float32).view({1, 768}) / 8;
  const Tensor seed = cos(arange(768.0)).view({1, 768});
  const std::vector<TensorFunction> ops{
      [](const Tensor& x) { return layer_norm(x, {768}); },
      [](const Tensor& x) { return group_norm(x.view({1, 6, -1}), 2).view({1, -1}); },
      [](const Tensor& x) { return batch_norm(x.t(), {}, {}, {.training = true}).t(); },
      [](const Tensor& x) { return std(x).expand({1, 768}); }};
  const auto is_close = [](const Tensor& a, const Tensor& b) { return amax(abs(a - b)) <= 1e-5 * amax(abs(b)); };
  const Tensor near = small.clone().requires_grad_();
  const Tensor far = (small + 1456480).requires_grad_();
  Results agree;
  for (const TensorFunction& op : ops) {
    agree.push_back(is_close(op(far), op(near)));
    agree.push_back(is_close(grad(sum(op(far) * seed), {far})[0], grad(sum(op(near) * seed), {near})[0]));
  }
  agree.push_back(is_close(grad(logsumexp(far), {far})[0], grad(logsumexp(near), {near})[0]));
  return agree;
}

Results slopes_at_singular_points() {
  const Tensor y = leaf({0, 1e-200});
  const Tensor x = leaf({0, 0});
  Results slopes = grad(atan2(y, x).sum(), {y, x});
  const Tensor z = leaf({nan, 0.5});
  for (const Tensor& result : {clamp(z, 0, 1), clamp(z, 0), clamp(z, {}, 1), elu(z), pow(z, 0)}) {
    slopes.push_back(grad(result.sum(), {z})[0]);
  }
  return slopes;
}

Results circles_after_cropping() {
  const Tensor x = arange(4.0);
  return {pad(x, {-1, 1}, {PadMode::Circular}), pad(x, {2, -1}, {PadMode::Circular}),
          pad(x, {-1, 1}, {PadMode::Reflect})};
}

Results narrow_sums() {
  const Tensor x = tensor({200, 100}, {uint8});
  return {einsum("i->", {x}), einsum("ii", {x.expand({2, 2})}), einsum("i,j->j", {x, x}), einsum("i->", {x > 0})};
}

Results whole_ranges() {
  return {arange(2.1, -2.9, -1, {int32}), arange(0, 5, 1.5, {int32}), linspace(-1.9, 4.9, 4, {int64})};
}

/// What has no probability adds nothing to a loss, even if its logarithm is -inf.
Results impossible_classes() {
  const Tensor logits = leaf({0, 0, -inf}, {1, 3});
  const Tensor target = to_tensor({{1, 3}, {0.5, 0.5, 0}});
  const Tensor loss = cross_entropy(logits, target);
  const Tensor certain = leaf({inf, -inf, -inf});
  const Tensor binary =
      binary_cross_entropy_with_logits(certain, tensor({1.0, 0.0, 1.0}), {.reduction = Reduction::None});
  return {loss,
          grad(loss, {logits})[0],
          kl_div(log_softmax(logits, 1), target),
          kl_div(log_softmax(logits, 1), log(target), {.log_target = true}),
          cross_entropy(logits, tensor({0}), {.weight = tensor({1.0, 1.0, 0.0}), .label_smoothing = 0.6}) / 0.8,
          binary,
          grad(binary.sum(), {certain})[0]};
}

}  // namespace

std::vector<EdgeCase> value_cases() {
  const Line zero(4, 0);
  return {
      {"views", written_through_views, {{0, 10, 2, 3, 104, 50, 106, 7, 108, 90, 110, 11}, {150, 218}}, exact},
      {"overlap",
       overlapping_writes,
       {{0, 3, 3, 6}, {0, 0, 1, 2, 3}, {1, 3, 5, 7, 4}, {1, 1, 2, 5.0 / 3}, {2, 3, 6, 11}, {2, 1, 3}}},
      {"empty", empty_products, {Line(18, 0), {3, 2, 3}, {3, 2, 0}, {3, 0, 3}, {7, 7}}, exact},
      {"nan",
       with_nan,
       {Line(4, nan),
        {1, 1, 1},
        {3, nan, 1, 5},
        {3, nan, 2, 4},
        {2, nan, 1, 2},
        {3, nan, 2, 5},
        {2, 0, 3, 1},
        {1, 3},
        Line(4, nan)},
       exact},
      {"extremes",
       extremes,
       {{1000, 0},
        {0, 1},
        {-inf, inf, 1000 + std::numbers::ln2},
        {1, -1},
        {1000, 0},
        {1000, -1},
        {1000, 0},
        {1000, 0},
        {1, 0},
        {0, -2000},
        {0, -inf},
        {0},
        {1000, 1000}},
       Tolerance{.relative = 1e-7}},
      {"least_sigmoids", least_sigmoids, {{-87.5, -88.5}}},
      {"least_softmax_weight", least_softmax_weight, {{0, -90}}},
      {"cancelled_half_scores", cancelled_half_scores, {{1, 1}}},
      {"extreme_slopes", extreme_slopes, {{1, 0}, {0, 0}, {0, 0}, {1, 0}, {1, 0}, {1, 0}, {1, 0}, {1, 0}, {0.5, -0.5}}},
      {"masks", fully_masked_row, {{0.5, 0.5, 0, 0, 0, 0}, {-0.25, 0.25, 0, 0, 0, 0}}},
      {"ignored_labels", ignored_labels, {{nan}, zero, {nan}, zero, {0}, zero}, exact},
      {"half_sums",
       half_sums,
       {Line(4096, 1.0 / 4096),
        {1},
        Line(2, 4096),
        Line(2, 4096),
        Line(2, 4096),
        Line(2, 4096),
        Line(4, 4096),
        Line(2, 4096),
        {1024}},
       exact},
      {"cancellation", cancellation, {{1}, {1}, {-1, 0, 1}}},
      {"integers", integer_division, {{-4, -4, 3}, {1, -1, -1}, {-inf, inf, -inf}, {inf, nan}, {1}, {0}}, exact},
      {"equal_large_values", equal_large_values, std::vector<Line>(9, {0}), exact},
      {"rounded_means", rounded_means, std::vector<Line>(9, {1})},
      {"slopes_at_singular_points",
       slopes_at_singular_points,
       {{0, 0}, {0, 0}, {0, 1}, {0, 1}, {0, 1}, {1, 1}, {0, 0}},
       exact},
      {"circles_after_cropping", circles_after_cropping, {{1, 2, 3, 1}, {1, 2, 0, 1, 2}, {1, 2, 3, 2}}, exact},
      {"narrow_sums", narrow_sums, {{300}, {300}, {60000, 30000}, {2}}, exact},
      {"whole_ranges", whole_ranges, {{2, 1, 0, -1, -2}, {0, 1, 2, 3}, {-1, 0, 2, 4}}, exact},
      {"impossible_classes",
       impossible_classes,
       {{std::numbers::ln2}, {0, 0, 0}, {0}, {0}, {std::numbers::ln2}, {0, 0, inf}, {0, 0, -1}}},
  };
}

std::vector<BadIndexCase> bad_index_cases() {
  const auto table = [] { return ones({5, 5}); };
  return {
      {[=] { return gather(table(), 1, tensor({{0, 7}})); }, {"gather", "7", "5"}},
      {[=] { return gather(table(), 0, tensor({{-9}})); }, {"gather", "-9", "5"}},
      {[=] { return index_select(table(), 0, tensor({1, 70})); }, {"index_select", "70", "5"}},
      {[=] { return table()[tensor({-6})]; }, {"index", "5"}},
      {[=] { return scatter(table(), 0, tensor({{8}}), 2); }, {"scatter", "8", "5"}},
      {[=] { return scatter_add(table(), 0, tensor({{8}}), table()); }, {"scatter_add", "8", "5"}},
      {[=] { return index_add(table(), 0, tensor({9}), ones({1, 5})); }, {"index_add", "9", "5"}},
      {[=] { return embedding(tensor({int64_t{1} << 40}), table()); }, {"embedding", "1099511627776", "5"}},
      {[=] { return cross_entropy(table(), tensor({0, 1, 6, 2, 3})); }, {"cross_entropy", "6", "5"}},
      {[=] { return nll_loss(table(), tensor({0, 1, -2, 2, 3})); }, {"nll_loss", "-2", "5"}},
      {[] { return one_hot(tensor({0, 6}), 5); }, {"one_hot", "6", "5"}},
      {[] { return floor_divide(tensor({7}), 0); }, {"floor_divide", "division by zero"}},
      {[] { return floor_divide(7, tensor({1, 0, 2}, {uint8})); }, {"floor_divide", "division by zero"}},
      {[] { return tensor({7, 8}) % tensor({1, 0}); }, {"remainder", "division by zero"}},
      {[] { return Tensor(tensor({7}, {int32}) %= 0); }, {"remainder", "division by zero"}},
  };
}

}  // namespace tenon::test
