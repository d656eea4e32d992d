// State, tying and bad settings. The update rules themselves are compared with PyTorch's.

#include "tests/support/test.hpp"

#include <cmath>

namespace tenon::test {
namespace {

using Factory = std::function<optim::Optimizer(const TensorList&)>;

std::vector<Factory> stateful_optimizers() {
  return {[](const TensorList& x) { return optim::AdamW(x, {.lr = 0.1}); },
          [](const TensorList& x) { return optim::SGD(x, {.lr = 0.1, .momentum = 0.9}); }};
}

void descend(const optim::Optimizer& optimizer, const Tensor& x, int steps) {
  for (int step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    sum(square(x)).backward();
    optimizer.step();
  }
}

Tensor after_steps(const Factory& make, Tensor x, int steps) {
  descend(make({x}), x, steps);
  return x;
}

TENON_BACKEND_TEST(optimizers, reset_clears_count_and_moments) {
  for (const Factory& make : stateful_optimizers()) {
    const Tensor x = leaf({1, -2});
    const optim::Optimizer optimizer = make({x});
    BOOST_CHECK_EQUAL(optimizer.step_count(), 0);
    descend(optimizer, x, 3);
    BOOST_CHECK_EQUAL(optimizer.step_count(), 3);
    optimizer.reset();
    BOOST_CHECK_EQUAL(optimizer.step_count(), 0);
    const Tensor fresh = after_steps(make, leaf(x.to_vector<double>()), 2);
    descend(optimizer, x, 2);
    check_close(x, fresh, exact);
  }
}

TENON_BACKEND_TEST(optimizers, a_tied_weight_is_updated_once) {
  for (const Factory& make : stateful_optimizers()) {
    const Tensor x = leaf({1, -2});
    descend(make({x, x}), x, 3);
    check_close(x, after_steps(make, leaf({1, -2}), 3), exact);
  }
}

TENON_BACKEND_TEST(optimizers, a_parameter_without_a_gradient_waits) {
  for (const Factory& make : stateful_optimizers()) {
    const Tensor early = leaf({1});
    const Tensor late = leaf({1, -2});
    const optim::Optimizer optimizer = make({early, late});
    descend(optimizer, early, 2);
    check_values(late, {1, -2}, exact);
    descend(optimizer, late, 2);
    check_close(late, after_steps(make, leaf({1, -2}), 2));
  }
}

TENON_BACKEND_TEST(optimizers, state_follows_a_parameter_that_moves) {
  for (const Factory& make : stateful_optimizers()) {
    const nn::Linear layer(2, 2, {.dtype = float64, .device = Device::cpu()});
    const Tensor expected = after_steps(make, leaf(layer.weight.to_vector<double>(), {2, 2}), 5);
    const optim::Optimizer optimizer = make(layer.parameters());
    descend(optimizer, layer.weight, 2);
    layer.to(session.device());
    descend(optimizer, layer.weight, 1);
    session.reset_report();
    descend(optimizer, layer.weight, 2);
    if (has_every_kernel()) BOOST_CHECK_EQUAL(session.report().uploads.count + session.report().downloads.count, 0);
    check_close(layer.weight, expected);
  }
}

TENON_BACKEND_TEST(optimizers, narrow_parameters) {
  for (const DType dtype : {float32, float16, bfloat16}) {
    // The square of the second gradient, and eps, are both zero in float16.
    const Tensor x = tensor({1.0, 1.0, 1.0}, {.dtype = dtype, .requires_grad = true});
    x.set_grad(tensor({2.0, -0x1p-10, 0.0}, {dtype}));
    optim::AdamW({x}, {.lr = 0.25, .weight_decay = 0}).step();
    check_values(x, {0.75, 1.25, 1});
  }
}

TENON_BACKEND_TEST(optimizers, learning_rate_can_change) {
  const Tensor x = leaf({1});
  const optim::SGD optimizer({x}, {.lr = 0.1});
  x.backward();
  optimizer.step();
  optim::Optimizer(optimizer).set_lr(0.01);
  optimizer.step();
  BOOST_CHECK_EQUAL(optimizer.lr(), 0.01);
  check_values(x, {0.89});
}

TENON_BACKEND_TEST(optimizers, a_step_makes_the_old_graph_stale) {
  const Tensor x = leaf({1});
  const Tensor loss = square(x);
  loss.backward({.retain_graph = true});
  optim::SGD({x}).step();
  TENON_CHECK_THROWS(AutogradError, loss.backward(), "in place");
}

TENON_BACKEND_TEST(optimizers, mistakes) {
  const Tensor x = leaf({1});
  TENON_CHECK_THROWS(ValueError, optim::SGD(TensorList()), "SGD");
  TENON_CHECK_THROWS(ValueError, optim::SGD({x * 2}), "SGD", "leaf");
  TENON_CHECK_THROWS(ValueError, optim::SGD({x}, {.lr = -1}), "lr", "-1");
  TENON_CHECK_THROWS(ValueError, optim::SGD({x}, {.momentum = -0.5}), "momentum", "-0.5");
  TENON_CHECK_THROWS(ValueError, optim::SGD({x}, {.nesterov = true}), "nesterov", "momentum");
  TENON_CHECK_THROWS(ValueError, optim::AdamW({x}, {.beta2 = 1}), "beta2", "1");
  TENON_CHECK_THROWS(ValueError, optim::AdamW({x}, {.eps = nan}), "eps", "nan");
  const optim::AdamW optimizer({x}, {.lr = 0.5});
  for (const double lr : {-1.0, inf, nan}) TENON_CHECK_THROWS(ValueError, optimizer.set_lr(lr), "set_lr");
  BOOST_CHECK_EQUAL(optimizer.lr(), 0.5);
  TENON_CHECK_THROWS(ValueError, clip_grad_norm_({x}, -2), "clip_grad_norm_", "-2");
  TENON_CHECK_THROWS(ValueError, optim::StepLR(optimizer, 0), "StepLR", "0");
}

TENON_BACKEND_TEST(clipping, covers_each_gradient_once_wherever_it_is) {
  const Tensor tied = leaf({0});
  const Tensor on_host = zeros({4}, {.dtype = float16, .device = Device::cpu(), .requires_grad = true});
  const Tensor unused = leaf({0});
  (tied * 600 + sum(on_host * 400)).backward();
  check_values(clip_grad_norm_({tied, on_host, tied, unused}, 10), {1000});
  check_values(tied.grad(), {6}, within(1e-6));
  check_values(on_host.grad(), Line(4, 4));
  BOOST_CHECK(!unused.grad().defined());
  check_values(clip_grad_norm_({unused}, 1), {0});
}

TENON_BACKEND_TEST(schedules, step_lr) {
  const Tensor x = leaf({0});
  const optim::SGD optimizer({x}, {.lr = 1});
  const optim::StepLR schedule(optimizer, 2, 0.5);
  x.backward();
  for (const double expected : {1.0, 1.0, 0.5, 0.5, 0.25}) {
    check_near(optimizer.lr(), expected, 1e-15);
    optimizer.step();
    schedule.step();
  }
  check_values(x, {-3.25});
}

TENON_BACKEND_TEST(schedules, any_factor_and_copies_share_the_count) {
  const optim::AdamW optimizer({leaf({0})}, {.lr = 2});
  const optim::Schedule warm_up(optimizer, [](const Tensor& steps) { return minimum((steps + 1) / 4, 1); });
  for (const double expected : {0.5, 1.0, 1.5, 2.0, 2.0}) {
    BOOST_CHECK_EQUAL(optimizer.lr(), expected);
    optim::Schedule(warm_up).step();
  }
}

}  // namespace
}  // namespace tenon::test
