// Ops from a user's kernel. The test backend runs the cpu function in stream order; CUDA's own is in an example.

#include "tests/support/test.hpp"
#include "tests/support/test_backend.hpp"

#include <numeric>

namespace tenon::test {
namespace {

TensorList like_the_first(const TensorList& inputs) { return {empty(inputs[0].shape(), {inputs[0].dtype()})}; }

/// x to the power of a number.
const KernelOp& power_op() {
  static const KernelOp op(
      "power", {.outputs = like_the_first,
                .cpu =
                    [](const KernelArguments& call) {
                      for (int64_t i = 0; i < call.input_shape(0)[0]; ++i) {
                        call.output<double>(0)[i] = std::pow(call.input<double>(0)[i], call.number(1).to<double>());
                      }
                    },
                .backward =
                    [](const CustomOp::Context& context) {
                      const Tensor& n = context.inputs[1];
                      return TensorList{context.grad_outputs[0] * n * pow(context.inputs[0], n - 1), {}};
                    }});
  return op;
}

void on_each_kind_of_device(const std::function<void()>& action) {
  for (const Device& device : {Device::cpu(), TestDevice().device}) {
    const DeviceSession session(device, {.strict = true});
    action();
  }
}

TENON_TEST(kernel_op, values_and_derivatives) {
  on_each_kind_of_device([] {
    check_values(power_op()({leaf({1, 9, 2, 9, 3}).slice(0, 0, {}, 2), 3})[0], {1, 8, 27});
    BOOST_CHECK(gradgradcheck([](const TensorList& x) { return power_op()({x[0], 2.5})[0]; }, {leaf({1, 2})}));
  });
}

TENON_TEST(kernel_op, splits_nothing_and_follows_numbers_and_sizes) {
  on_each_kind_of_device([] {
    double exponent = 0;
    const auto step = compile([&](const Tensor& x) { return power_op()({x + 1, exponent})[0].sum() - 1; });
    for (int call = 0; call < 24; ++call, ++exponent) {
      const int count = call < 16 ? 2 : call;
      check_values(step(ones({count}, {float64})), {count * std::exp2(exponent) - 1});
    }
    BOOST_CHECK(step.stats().splits.empty());
    BOOST_CHECK_EQUAL(step.plan().segments, 1);
    BOOST_CHECK_LE(step.stats().plannings, 3);
  });
}

TENON_TEST(kernel_op, adds_to_zeros_and_has_a_workspace) {
  const KernelOp total("total", {.outputs = [](const TensorList&) { return TensorList{zeros({})}; },
                                 .cpu =
                                     [](const KernelArguments& call) {
                                       auto* const copy = static_cast<float*>(call.workspace());
                                       float* const end =
                                           std::copy_n(call.input<float>(0), call.input_shape(0)[0], copy);
                                       *call.output<float>(0) += std::reduce(copy, end);
                                     },
                                 .workspace_bytes = [](const TensorList& x) { return x[0].numel() * sizeof(float); }});
  on_each_kind_of_device([&] {
    const auto step = compile([&](const Tensor& x) { return total({x})[0] * total({x * 2})[0]; });
    for (int call = 0; call < 4; ++call) check_values(step(arange(4.0)), {72});
  });
}

TENON_TEST(kernel_op, captured_variables_are_read_when_the_op_is_called) {
  const DeviceSession session("cpu");
  float value = 0;
  const KernelOp fill(
      "fill", {.outputs = like_the_first, .cpu = [&](const KernelArguments& call) { *call.output<float>(0) = value; }});
  const auto step = compile([&](const Tensor& x) {
    ++value;
    const Tensor first = fill({x * 2})[0];
    ++value;
    return first * 100 + fill({x})[0];
  });
  for (const double expected : {102, 304, 506}) check_values(step(ones({})), {expected});
  BOOST_CHECK_EQUAL(step.stats().splits.at(0).reason, "fill");
}

TENON_TEST(kernel_op, an_exception_stops_the_step_there) {
  const DeviceSession session("cpu");
  const KernelOp fails(
      "fails", {.outputs = like_the_first, .cpu = [](const KernelArguments&) { throw std::logic_error("mine"); }});
  const Tensor count = zeros({});
  const auto step = compile([&] { count.add_(fails({count.add_(1)})[0]).add_(10); });
  for (int call = 0; call < 3; ++call) TENON_CHECK_THROWS(std::logic_error, step(), "mine");
  check_values(count, {3});
}

TENON_TEST(kernel_op, misuse) {
  const DeviceSession session("cpu");
  const auto nothing = [](const KernelArguments&) {};
  TENON_CHECK_THROWS(ValueError, KernelOp("bare", {.cpu = nothing}), "bare", "outputs");
  TENON_CHECK_THROWS(DTypeError, power_op()({ones({2}), 2}), "power", "float32, not float64");
  TENON_CHECK_THROWS(ValueError, power_op()({leaf({1})}), "input 1, but has 1");
  TENON_CHECK_THROWS(ValueError, power_op()({leaf({1}), leaf({1})}), "use input()");
  const KernelOp same("same", {.outputs = [](const TensorList& x) { return x; }, .cpu = nothing});
  TENON_CHECK_THROWS(ValueError, same({ones({2})}), "new, contiguous");
  const KernelOp forward_only("forward_only", {.outputs = like_the_first, .cpu = nothing});
  TENON_CHECK_THROWS(AutogradError, forward_only({leaf({1})})[0].backward(), "forward_only", "no backward");
  TENON_CHECK_THROWS(DeviceError, KernelOp("gpu", {.outputs = like_the_first, .cuda = nothing})({ones({1})}),
                     "no cpu function");
}

}  // namespace
}  // namespace tenon::test
