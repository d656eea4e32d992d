// backward, grad and hooks.

#include "tests/support/test.hpp"

#include <algorithm>
#include <cmath>

namespace tenon::test {
namespace {

TENON_BACKEND_TEST(backward, accumulates_into_leaves_only) {
  const Tensor x = leaf({1, 2});
  const Tensor constant = tensor({3, 4});
  BOOST_CHECK(!x.grad().defined());
  const Tensor middle = x * constant;
  BOOST_CHECK(x.is_leaf() && constant.is_leaf() && !middle.is_leaf());
  middle.sum().backward();
  (x * x).backward({.gradient = tensor({10, 100})});
  check_values(x.grad(), {23, 404});
  BOOST_CHECK(!x.grad().requires_grad());
  BOOST_CHECK(!middle.grad().defined() && !constant.grad().defined());
  x.set_grad({});
  x.backward({.gradient = constant});
  check_values(x.grad(), {3, 4});
}

TENON_BACKEND_TEST(backward, gradients_share_no_memory) {
  const Tensor a = leaf({1, 2});
  const Tensor b = leaf({1, 2});
  const Tensor seed = to_tensor({{2}, {5, 6}});
  (a + b).backward({.gradient = seed});
  a.grad().zero_();
  check_values(b.grad(), {5, 6});
  b.sum().backward();
  check_values(seed, {5, 6});
  a.set_grad({});
  a.sum().backward();
  a.grad()[0].add_(1);
  check_values(a.grad(), {2, 1});
}

TENON_BACKEND_TEST(backward, gradients_take_the_dtype_and_shape_of_their_leaf) {
  const Tensor narrow = ones({2, 1}, {.dtype = bfloat16, .requires_grad = true});
  sum(narrow * leaf({1, 2, 3})).backward();
  BOOST_CHECK_EQUAL(narrow.grad().dtype(), bfloat16);
  check_close(narrow.grad(), filled({2, 1}, 6));
  BOOST_CHECK(!narrow.to(int32).requires_grad() && !(narrow > 0).requires_grad() && !argmax(narrow).requires_grad());
}

TENON_BACKEND_TEST(backward, to_chosen_inputs) {
  const Tensor a = leaf({2});
  const Tensor b = leaf({3});
  (a * b).backward({.inputs = {b}});
  BOOST_CHECK(!a.grad().defined());
  check_values(b.grad(), {2});
  const Tensor middle = a * b;
  TENON_CHECK_THROWS(AutogradError, middle.backward({.inputs = {middle}}), "backward", "leaves");
}

TENON_BACKEND_TEST(backward, skips_gradients_that_nobody_needs) {
  const Tensor x = leaf({1, 2, 3, 4}, {2, 2});
  const Tensor weight = leaf({1, 2, 3, 4}, {2, 2});
  const Tensor y = matmul(sin(x), weight);
  const Tensor seed = ones_like(y);
  session.reset_report();
  grad(y, {weight}, {.grad_outputs = {seed}});
  if (has_every_kernel()) BOOST_CHECK_EQUAL(session.report().device_launches, 1);
}

TENON_BACKEND_TEST(backward, slices_write_into_one_buffer) {
  constexpr std::size_t bytes = std::size_t{64} * 4096 * sizeof(float);
  const Tensor x = ones({64, 4096}, {.requires_grad = true});
  Tensor total = zeros({});
  for (const Tensor& row : x.split(1)) total = total + row.sum();
  session.device().reset_peak_stats();
  const std::size_t before = session.device().pool_stats().allocated_bytes;
  total.backward();
  BOOST_CHECK_LT(session.device().pool_stats().peak_allocated_bytes - before, bytes * 3 / 2);
  check_close(x.grad(), filled(x.shape(), 1));
}

TENON_BACKEND_TEST(backward, frees_the_graph_unless_retained) {
  const Tensor x = leaf({3});
  const std::size_t before = session.device().pool_stats().allocated_blocks;
  const Tensor y = square(x + 1);
  y.backward({.retain_graph = true});
  y.backward();
  check_values(x.grad(), {16});
  BOOST_CHECK_EQUAL(session.device().pool_stats().allocated_blocks, before + 2);  // y and the gradient.
  TENON_CHECK_THROWS(AutogradError, y.backward(), "square", "retain_graph");
}

TENON_BACKEND_TEST(backward, mistakes) {
  const Tensor x = leaf({1, 2});
  TENON_CHECK_THROWS(AutogradError, (x * 2).backward(), "backward", "[2]", "sum()");
  TENON_CHECK_THROWS(AutogradError, ones({}).backward(), "backward", "does not require gradients");
  TENON_CHECK_THROWS(ShapeError, x.backward({.gradient = ones({3})}), "backward", "[3]", "[2]");
  TENON_CHECK_THROWS(AutogradError, grad(x.sum(), {ones({2})}), "grad", "does not require gradients");
  TENON_CHECK_THROWS(ValueError, grad(x.sum(), {}), "grad", "no inputs");
  TENON_CHECK_THROWS(ValueError, grad(x, {x}, {.grad_outputs = {x, x}}), "grad", "1 outputs", "2 grad_outputs");
  TENON_CHECK_THROWS(DTypeError, tensor({1}).requires_grad_(), "requires_grad_", "int64");
  TENON_CHECK_THROWS(AutogradError, (x * 2).requires_grad_(false), "leaf", "detach");
  TENON_CHECK_THROWS(ShapeError, x.set_grad(ones({3}, {float64})), "set_grad", "[3]", "[2]");
  TENON_CHECK_THROWS(DTypeError, x.set_grad(ones({2})), "set_grad", "float32", "float64");
  BOOST_CHECK(!x.grad().defined());
}

TENON_BACKEND_TEST(grad, of_several_outputs_for_any_tensor) {
  const Tensor x = leaf({1, 2});
  const Tensor middle = x * 3;
  const auto found = grad({sum(square(middle)), middle}, {x, middle}, {.grad_outputs = {tensor(1), tensor({10, 20})}});
  check_values(found[0], {48, 96});
  check_values(found[1], {16, 32});
  BOOST_CHECK(!x.grad().defined() && !found[0].requires_grad());
}

TENON_BACKEND_TEST(grad, unused_inputs) {
  const Tensor used = leaf({1});
  const Tensor unused = leaf({1});
  TENON_CHECK_THROWS(AutogradError, grad(used * 2, {used, unused}), "input 1", "allow_unused");
  const auto found = grad(used * 2, {used, unused}, {.allow_unused = true});
  check_values(found[0], {2});
  BOOST_CHECK(!found[1].defined());
}

TENON_BACKEND_TEST(grad, to_the_fifth_order) {
  const Tensor x = leaf({0.5});
  Tensor derivative = exp(x) * sin(x);
  for (int order = 1; order <= 5; ++order) {
    derivative = grad(derivative, {x}, {.create_graph = true})[0];
    check_values(derivative, {std::pow(2, order / 2.0) * std::exp(0.5) * std::sin(0.5 + order * std::atan(1))});
  }
}

TENON_BACKEND_TEST(grad, to_the_third_order_through_fused_ops) {
  const Tensor x = leaf({0.3, -1, 2, 0.5, 0.1, -0.7}, {2, 3});
  const auto third = [&](const Tensor& y) {
    Tensor derivative = y;
    for (int order = 0; order < 3; ++order) {
      derivative = grad(sum(derivative * tensor({1, -2, 4})), {x}, {.create_graph = true})[0];
    }
    return derivative;
  };
  const Tensor centred = x - mean(x, 1, {.keepdim = true});
  const Tensor probabilities = exp(x) / sum(exp(x), 1, {.keepdim = true});
  const Tensor variance = mean(square(centred), 1, {.keepdim = true});
  check_close(third(softmax(x, 1)), third(probabilities), within(1e-10));
  check_close(third(layer_norm(x, {3})), third(centred / sqrt(variance + 1e-5)), within(1e-10));
  check_close(third(cross_entropy(x, tensor({1, 1}))), third(-mean(log(probabilities.select(1, 1)))), within(1e-10));
}

TENON_BACKEND_TEST(grad, detach_and_no_grad_cut_the_graph) {
  const Tensor x = leaf({3});
  check_values(grad(x * x.detach(), {x})[0], {3});
  {
    const NoGrad no_grad;
    BOOST_CHECK(!(x * x).requires_grad());
    const GradMode again(true);
    BOOST_CHECK((x * x).requires_grad());
  }
  BOOST_CHECK(is_grad_enabled());
  x.detach().fill_(4);
  check_values(x, {4});
}

TENON_BACKEND_TEST(hooks, see_and_replace_gradients_in_order) {
  const Tensor x = leaf({1, 2});
  const Tensor middle = x * 2;
  std::vector<Tensor> seen;
  const auto watch = [&](const Tensor& gradient) {
    seen.push_back(gradient);
    return Tensor();
  };
  middle.register_hook(watch);
  middle.register_hook([](const Tensor& gradient) { return gradient + 1; });
  middle.register_hook([](const Tensor& gradient) { return gradient * 10; });
  x.register_hook(watch);
  sum(middle + middle * 3 + x).backward();
  BOOST_REQUIRE_EQUAL(seen.size(), 2);
  x.grad().add_(1);
  check_values(seen[0], {4, 4});
  check_values(seen[1], {101, 101});
  check_values(x.grad(), {102, 102});
}

/// Uses the weight in each way that a product can, on states of two rows.
Tensor unrolled(const Tensor& weight, Tensor state, int steps, const TensorFunction& between = &Tensor::tanh) {
  for (int step = 0; step < steps; ++step) {
    if (step % 3 == 0) state = between(linear(state, weight));
    if (step % 3 == 1) state = between(matmul(state, weight));
    if (step % 3 == 2) state = between(matmul(weight, state.t()).t());
  }
  return state;
}

TENON_BACKEND_TEST(backward, a_loop_adds_to_a_shared_weight_with_few_products) {
  const Tensor weight = (randn({4, 4}, {float64}) / 2).requires_grad_();
  const Tensor start = randn({2, 4}, {.dtype = float64, .requires_grad = true});
  const auto through_history = [](const TensorList& x) { return unrolled(x[0] * 2, x[1], 5); };
  BOOST_CHECK(gradcheck(through_history, {weight, start}));
  BOOST_CHECK(gradgradcheck(through_history, {weight, start}));

  const Tensor loss = unrolled(weight, start.detach(), 30).sum();
  const auto step = compile([&] { return grad(loss, {weight})[0]; });
  step();
  const auto is_product = [](const Plan::Kernel& kernel) { return kernel.kind.starts_with("matmul"); };
  BOOST_CHECK_EQUAL(std::ranges::count_if(step.plan().kernels, is_product), 29 + 2);
}

TENON_BACKEND_TEST(backward, a_loop_may_hand_on_its_gradients_in_one_buffer) {
  const Tensor weight = randn({4, 4}, {.dtype = float64, .requires_grad = true});
  const Tensor start = randn({2, 4}, {float64});
  const Tensor expected = grad(unrolled(weight, start, 6, [](const Tensor& x) { return x; }).sum(), {weight})[0];
  const Tensor buffer = zeros_like(start);
  const CustomOp reusing(
      "reusing", [](const TensorList& x) { return TensorList{x[0].clone()}; },
      [&](const CustomOp::Context& context) { return TensorList{buffer.copy_(context.grad_outputs[0].clone())}; });
  const auto hooked = [&](const Tensor& x) {
    x.register_hook([&](const Tensor& gradient) { return buffer.copy_(gradient.clone()); });
    return x;
  };
  check_close(grad(unrolled(weight, start, 6, [&](const Tensor& x) { return reusing({x})[0]; }).sum(), {weight})[0],
              expected);
  check_close(grad(unrolled(weight, start, 6, hooked).sum(), {weight})[0], expected);
}

TENON_BACKEND_TEST(hooks, can_be_removed) {
  const Tensor x = leaf({1});
  HookHandle once;
  once = x.register_hook([&](const Tensor& gradient) {
    once.remove();
    return gradient * 10;
  });
  check_values(grad(x * 2, {x})[0], {20});
  check_values(grad(x * 2, {x})[0], {2});
}

TENON_BACKEND_TEST(hooks, mistakes) {
  const Tensor x = leaf({1, 2});
  const GradientHook shrink = [](const Tensor& gradient) { return gradient[0]; };
  TENON_CHECK_THROWS(AutogradError, ones({2}).register_hook(shrink), "register_hook");
  TENON_CHECK_THROWS(ValueError, x.register_hook({}), "register_hook", "empty");
  x.register_hook(shrink);
  TENON_CHECK_THROWS(ShapeError, x.sum().backward(), "hook", "[]", "[2]");
  BOOST_CHECK(is_grad_enabled());
}

}  // namespace
}  // namespace tenon::test
