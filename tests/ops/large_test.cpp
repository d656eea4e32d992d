// Sizes at which kernels split their work over threads and blocks, and at which rounding errors pile up.

#include "tests/support/layouts.hpp"
#include "tests/support/scopes.hpp"
#include "tests/support/test.hpp"

#include <algorithm>
#include <cmath>

namespace tenon::test {
namespace {

Array sample(const Shape& shape) {
  std::mt19937 random(11);
  return mapped(random_array(shape, random), [](double x) { return round_to(float32, x); });
}

TENON_BACKEND_TEST(large, float32_sums_stay_accurate_along_every_axis) {
  constexpr int64_t count = 1'500'000;
  constexpr double expected = count * double{0.1F};
  constexpr Tolerance few_roundings{.relative = 1e-6};  // Adding in order would be off by 1e-2.
  const Tensor tall = full({count, 2}, 0.1F);
  check_values(sum(tall), {2 * expected}, few_roundings);
  check_values(sum(tall, 0), Line(2, expected), few_roundings);
  check_values(sum(tall.reshape({2, count}), 1), Line(2, expected), few_roundings);
  check_values(sum(tall.reshape({1000, 2, -1}), {0, 2}), Line(2, expected), few_roundings);
  check_values(sum(tall.reshape({-1, 100}), 0), Line(100, expected / 50), few_roundings);
  check_values(mean(tall.select(1, 1)), {0.1F}, few_roundings);
  check_values(cumsum(tall, 0)[-1], Line(2, expected), few_roundings);
  check_values(sum(tall[0][0].expand({1 << 25})), {0.1F * (1 << 25)}, few_roundings);
}

TENON_BACKEND_TEST(large, variances_of_long_rows_and_their_derivatives_match_float64) {
  const auto derivatives = [](const Tensor& x, int axis, const Tensor& direction) {
    const Tensor leaf = x.detach().requires_grad_();
    const Tensor spread = var(leaf, axis) + std(leaf, axis, {.correction = 0});
    const Tensor slope = grad(spread.sum() * x.size(axis), {leaf}, {.create_graph = true})[0];
    return std::array{spread, slope, grad((slope * direction).sum(), {leaf})[0]};
  };
  for (const auto& [shape, axis] : {std::pair(Shape{3, 350'003}, 1), std::pair(Shape{2100, 501}, 0)}) {
    BOOST_TEST_INFO_SCOPE(shape);
    const Tensor x = randn(shape);
    const Tensor direction = randn(shape);
    const auto actual = derivatives(x, axis, direction);
    const auto expected = derivatives(x.to(float64), axis, direction);
    for (std::size_t i = 0; i < actual.size(); ++i)
      BOOST_CHECK(allclose(actual[i].to(float64), expected[i], {.atol = 1e-5}));

    if (session.device().is_cpu()) continue;
    // Other devices take one pass, measured from the row's first element, however unlike the others it is.
    const Tensor shifted = x + 1e6;
    shifted.select(axis, 0)[0].fill_(0);
    check_close(var(shifted, axis), to_array(var(shifted.to(float64), axis)), Tolerance{.relative = 2e-7});
    shifted.select(axis, 0)[1].fill_(inf);
    shifted.select(axis, 5)[2].fill_(nan);
    check_values(var(shifted, axis).slice(0, 1, 3), {nan, nan});
  }
}

TENON_BACKEND_TEST(large, transposing_maps_reach_every_element) {
  const ScopedThreadCount threads(4);
  for (const Shape& shape : {Shape{1031, 1033}, Shape{70, 15'013}, Shape{150'001, 7}}) {
    for (const DType dtype : {float32, float64, int32}) {
      BOOST_TEST_INFO_SCOPE(dtype << shape);
      const Tensor crossed = arange(shape[0] * shape[1]).to(dtype).reshape({shape[1], shape[0]}).t();
      const Tensor expected = (arange(shape[0]).unsqueeze(1) + arange(shape[1]) * shape[0]).to(dtype);
      BOOST_CHECK(equal(crossed.contiguous(), expected));
      BOOST_CHECK(equal(expected + crossed, expected * 2));
    }
  }
}

TENON_BACKEND_TEST(large, transposing_copies_past_the_caches_keep_every_bit) {
  const ScopedThreadCount threads(3);
  for (const auto& [shape, dtype] :
       {std::pair(Shape{1, 2903, 2901}, int32), {{3, 33, 85'001}, float32}, {{2, 53'003, 40}, int64}}) {
    BOOST_TEST_INFO_SCOPE(dtype << shape);
    // As floats, the integers would be signalling NaNs.
    const int64_t first = dtype == float32 ? 0 : (dtype == int32 ? 0x7f7f'0000 : 0x7ff0'0000'0000'0001);
    const Tensor crossed = arange(first, first + shape[0] * shape[1] * shape[2]).to(dtype).view(shape).transpose(1, 2);
    BOOST_CHECK(equal(crossed.contiguous(), crossed));
    const Tensor padded = zeros({shape[0], shape[2], shape[1] + 3}, {dtype});
    padded.narrow(2, 1, shape[1]).copy_(crossed);
    BOOST_CHECK(equal(padded, pad(crossed, {1, 2})));
  }
}

TENON_BACKEND_TEST(large, maps_and_rows_in_every_aspect) {
  const ScopedThreadCount threads(4);
  for (const Shape& shape : {Shape{3, 50'021}, Shape{389, 401}, Shape{50'021, 3}}) {
    const Array x = sample(shape);
    const std::array inputs{lay_out(x, float32, Layout::Contiguous), lay_out(x, float32, Layout::Transposed)};
    check_close(inputs[0] * tanh(inputs[1]), mapped(x, [](double value) { return value * std::tanh(value); }));
    for (const int axis : {0, 1}) {
      const Array means = reduced(x, axis, false, average);
      const Array normalized = zipped(x, reduced(x, axis, true, log_sum_exp), std::minus<>());
      const Array highest =
          reduced(x, axis, false, [](const Line& line) { return std::ranges::max_element(line) - line.begin(); });
      for (const Tensor& input : inputs) {
        BOOST_TEST_INFO_SCOPE(shape << ", strides " << input.strides() << ", axis " << axis);
        check_close(mean(input, axis), means);
        check_close(log_softmax(input, axis), normalized);
        check_close(argmax(input, axis), highest);
      }
    }
  }
}

TENON_BACKEND_TEST(large, sorts_scans_and_lookups) {
  const ScopedThreadCount threads(4);
  for (const Shape& shape : {Shape{2, 70'001}, Shape{389, 401}}) {
    const Array x = mapped(sample(shape), [](double value) { return std::floor(value * 100); });
    const Tensor input = to_tensor(x, float32);
    const auto [values, order] = sort(input);
    check_close(values, along(x, 1, [](Line line) { return std::ranges::sort(line), line; }), exact);
    const auto rises = [](const Tensor& y) { return y.slice(1, 1) > y.slice(1, 0, -1); };
    BOOST_CHECK(all(rises(values) | rises(order)).item<bool>());
    check_close(scatter(zeros_like(input), 1, order, values), x, exact);
    check_close(scatter_add(input, 1, zeros_like(order), input).select(1, 0) - input.select(1, 0),
                reduced(x, 1, false, total), exact);
    for (const int axis : {0, 1}) check_close(cumsum(input, axis), along(x, axis, running_totals), exact);
  }
}

TENON_BACKEND_TEST(large, float32_products_are_true_float32) {
  const Array a = sample({2, 67, 129});
  const Array b = sample({129, 45});
  const Array expected = product(a, b);
  for (const Layout layout : {Layout::Contiguous, Layout::Transposed}) {
    // TF32 would be off by 1e-2.
    check_close(matmul(lay_out(a, float32, layout), lay_out(b, float32, layout)), expected,
                Tolerance{.absolute = 1e-4});
  }
}

}  // namespace
}  // namespace tenon::test
