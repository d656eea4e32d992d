// Sizes past what 32-bit offsets and a GPU's grid limits hold. Only the last rows differ, and they are what is checked.

#include "tests/support/test.hpp"

#include <cmath>

namespace tenon::test {
namespace {

constexpr int64_t width = 1024;
constexpr int64_t rows = (int64_t{1} << 32) / width + 3;

/// Zeros, except that the last row alternates between 1 and 3.
Tensor past_32_bits() {
  Tensor x = zeros({rows, width}, {float16});
  x[-1] = arange(width) % 2 * 2 + 1;
  return x;
}

Array alternating(double even, double odd) {
  return generate({width}, [=](const Position& at) { return at[0] % 2 == 0 ? even : odd; });
}

TENON_BACKEND_TEST(huge, softmax) {
  const Tensor y = softmax(past_32_bits(), 1);
  const double low = 2 / (width * (1 + std::exp(2)));
  check_close(y[-1], alternating(low, low * std::exp(2)), Tolerance{.relative = 2e-3});
  check_close(y[-2], filled({width}, 1.0 / width), exact);
}

TENON_BACKEND_TEST(huge, layer_norm) { check_close(layer_norm(past_32_bits(), {width})[-1], alternating(-1, 1)); }

TENON_BACKEND_TEST(huge, sum) {
  const Tensor x = past_32_bits();
  check_values(sum(x), {2 * width}, exact);
  check_values(sum(x, 1)[Slice{-2}], {0, 2 * width}, exact);
  check_close(sum(x, 0), alternating(1, 3), exact);
  check_values(argmax(x), {(rows - 1) * width + 1});
}

TENON_BACKEND_TEST(huge, copy) {
  const Tensor x = past_32_bits();
  check_close(x.clone()[-1], alternating(1, 3), exact);
  check_close(x.t().contiguous().select(1, -1), alternating(1, 3), exact);
  check_close(index_select(x, 0, tensor({rows - 1}))[0], alternating(1, 3), exact);
}

TENON_BACKEND_TEST(huge, pooling) {
  const Tensor x = past_32_bits().view({rows, 1, 2, width / 2}).requires_grad_();
  const Tensor largest = max_pool2d(x, 2);
  check_close(largest[-1].flatten(), filled({width / 4}, 3), exact);
  check_close(avg_pool2d(x, 2)[-1].flatten(), filled({width / 4}, 2), exact);
  check_close(grad(largest, {x}, {.grad_outputs = {ones_like(largest)}})[0][-1][0].sum(0),
              generate({width / 2}, [](const Position& at) { return at[0] % 2; }), exact);
}

// This one is small in bytes, so it always runs.
TENON_BACKEND_TEST(edge_cases, batch_past_65535) {
  constexpr int64_t count = 70'000;
  const Tensor x = zeros({count, 2, 2});
  x[-1] = tensor({{1, 2}, {4, 3}});
  check_values(matmul(x, x)[-1], {9, 8, 16, 17}, exact);
  check_values(matmul(x.unsqueeze(0).expand({2, count, 2, 2}), x)[-1][-1], {9, 8, 16, 17}, exact);
  check_values(log_softmax(x, -1)[-1][0], {-std::log1p(std::exp(1)), -std::log1p(std::exp(-1))});
  check_values(sum(x, 1)[-1], {5, 5}, exact);
  check_values(cumsum(x, 1)[-1], {1, 2, 5, 5}, exact);
  check_values(argsort(x)[-1], {0, 1, 1, 0});
}

}  // namespace
}  // namespace tenon::test
