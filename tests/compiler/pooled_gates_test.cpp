// A plan may take a ReLU's backward before a max pool's, which no result may show.

#include "tests/compiler/scenario.hpp"

#include <algorithm>

namespace tenon::test {
namespace {

/// Whole numbers, so that windows have ties, and some are all negative.
Tensor images(int64_t count, MemoryFormat format = contiguous_format) {
  return randint(-4, 3, {count, 3, 9, 8}).to(float32).to(format);
}

List gradients_through(const TensorFunction& block, const Tensor& given) {
  const Tensor x = given.detach().requires_grad_();
  const Tensor y = block(x * 2);
  return {grad(sin(y + 1).sum(), {x})[0] * 3};
}

void see_gradients(Trial& trial, const TensorFunction& block) {
  for (const MemoryFormat format : {contiguous_format, channels_last}) {
    const StepFunction step = trial.step([=](const List& x) { return gradients_through(block, x[0]); });
    for (const int64_t count : {2, 2, 2, 3, 5, 1}) trial.see(step({images(count, format)}));
  }
}

TENON_SCENARIO(pooled_gates, windows_of_any_kind) {
  see_gradients(trial, [](const Tensor& x) { return max_pool2d(relu(x), 2); });
  see_gradients(trial,
                [](const Tensor& x) { return max_pool2d(relu(x), 3, {.stride = 2, .padding = 1, .ceil_mode = true}); });
  see_gradients(trial,
                [](const Tensor& x) { return max_pool2d(relu(x), 2, {.stride = 1, .padding = 1, .dilation = 2}); });
  see_gradients(trial, [](const Tensor& x) { return max_pool1d(relu(x.flatten(2)), 5); });
  see_gradients(trial, [](const Tensor& x) { return max_pool2d(relu(max_pool2d(relu(x), 2) - 3), 2); });
}

TENON_SCENARIO(pooled_gates, other_maps_and_other_images) {
  see_gradients(trial, [](const Tensor& x) { return max_pool2d(tanh(x), 2); });
  see_gradients(trial, [](const Tensor& x) { return max_pool2d(leaky_relu(x), 2); });
  see_gradients(trial, [](const Tensor& x) { return max_pool2d(-relu(x), 2); });
  see_gradients(trial, [](const Tensor& x) { return max_pool2d(relu(x).transpose(2, 3), 2); });
  see_gradients(trial, [](const Tensor& x) { return max_pool2d(relu(x), 2).mul_(-1); });
  see_gradients(trial, [](const Tensor& x) {
    const Tensor y = relu(x);
    return max_pool2d(y, 2) + y.mean();
  });
}

TENON_BACKEND_TEST(pooled_gates, the_backward_of_the_relu_has_the_pooled_size) {
  const auto block = [](const Tensor& x) { return max_pool2d(relu(x), 2); };
  const Plan plan = checked_plan([&](const List& x) { return gradients_through(block, x[0]); }, {images(2)});
  if (!has_every_kernel()) return;
  const auto gate = std::ranges::find_if(
      plan.kernels, [](const Plan::Kernel& kernel) { return std::ranges::count(kernel.ops, "relu backward") > 0; });
  BOOST_REQUIRE(gate != plan.kernels.end());
  BOOST_CHECK_EQUAL(gate->shape, Shape({2, 3, 4, 4}));
}

}  // namespace
}  // namespace tenon::test
