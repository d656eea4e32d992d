// Making tensors, reading them back, and converting between dtypes.

#include "tests/support/test.hpp"

#include <cmath>

namespace tenon::test {
namespace {

TENON_BACKEND_TEST(tensor, dtypes_follow_the_source) {
  const std::array<std::int32_t, 4> integers{1, 2, 3, 4};
  const std::vector<std::pair<Tensor, DType>> made{{tensor(true), bool_},
                                                   {tensor({1, 2}), int64},
                                                   {tensor({1, 2.5}), float32},
                                                   {tensor(std::vector{1.0}), float64},
                                                   {tensor(std::vector{1U}), uint32},
                                                   {tensor(std::vector{true, false}), bool_},
                                                   {tensor(std::span(integers)), int32},
                                                   {zeros({1}), float32},
                                                   {full({1}, 1), int64},
                                                   {full({1}, true), bool_},
                                                   {arange(2), int64},
                                                   {arange(0, 1, 0.5), float32},
                                                   {linspace(0, 1, 2), float32},
                                                   {eye(2), float32},
                                                   {randperm(2), int64}};
  for (const auto& [x, dtype] : made) {
    BOOST_CHECK_EQUAL(x.dtype(), dtype);
    BOOST_CHECK_EQUAL(x.device(), session.device());
  }
  check_close(tensor(integers, {-1, 2}), Array{{2, 2}, {1, 2, 3, 4}});
  check_close(tensor({{1}, {2}}), Array{{2, 1}, {1, 2}});
  check_close(one_hot(tensor({2, 0})), Array{{2, 3}, {0, 0, 1, 1, 0, 0}});
}

TENON_BACKEND_TEST(tensor, describes_itself) {
  const std::size_t rows = 2;
  const Tensor x = zeros({rows, 3, 4}).transpose(0, 1);
  BOOST_CHECK_EQUAL(x.shape(), (Shape{3, 2, 4}));
  BOOST_CHECK_EQUAL(x.strides(), (Strides{4, 12, 1}));
  BOOST_CHECK(x.dim() == 3 && x.size(-1) == 4 && x.numel() == 24);
  BOOST_CHECK(!x.is_contiguous() && x[0][1].is_contiguous());
}

TENON_BACKEND_TEST(tensor, many_axes) {
  const Shape shape{2, 1, 2, 2, 2, 2, 2, 2, 2, 3};
  const Axes reversed{9, 8, 7, 6, 5, 4, 3, 2, 1, 0};
  std::mt19937 random(1);
  const Array x = random_array(shape, random);
  check_close(to_tensor(x).permute(reversed).contiguous(), permuted(x, reversed));
  check_close(sum(to_tensor(x), {0, 3, 5, 7, 9}), reduced(x, {0, 3, 5, 7, 9}, false, total));
}

TENON_BACKEND_TEST(tensor, reads_convert) {
  BOOST_CHECK_EQUAL(tensor(-2.75).item<int>(), -2);
  BOOST_CHECK_EQUAL(tensor({{300}}).item<short>(), 300);
  BOOST_CHECK_EQUAL(tensor(0.5, {bfloat16}).item<double>(), 0.5);
  BOOST_CHECK(tensor({0.0, 0.25, nan}).to_vector<bool>() == (std::vector{false, true, true}));
}

TENON_BACKEND_TEST(tensor, int64_is_exact_past_53_bits) {
  constexpr int64_t big = (int64_t{1} << 60) + 1;
  const Tensor x = tensor({big, big + 1});
  const Tensor results = stack({amax(x), amin(x), sum(x), cumsum(x, 0)[1], dot(x, tensor({1, 1})), full({}, big),
                                arange(big, big + 2)[1], floor_divide(x, 1)[0], clamp(x, 0, big)[1], abs(-x)[0],
                                sort(x, 0, {.descending = true}).values[0], pow(tensor(3), 39), round(x)[0]});
  const std::vector<int64_t> expected{big + 1, big, 2 * big + 1, 2 * big + 1, 2 * big + 1,         big, big + 1,
                                      big,     big, big,         big + 1,     4052555153018976267, big};
  BOOST_TEST(results.to_vector<int64_t>() == expected, boost::test_tools::per_element());
  check_values(x == big, {1, 0});
  check_values(argmax(x), {1});
}

TENON_BACKEND_TEST(tensor, casts_between_all_dtypes) {
  const Array values{{5}, {0, 0.25, 1, 2.75, 201}};
  for (const DType from : all_dtypes) {
    for (const DType to : all_dtypes) {
      BOOST_TEST_INFO_SCOPE(from << " to " << to);
      const Array expected = mapped(values, [&](double x) { return round_to(to, round_to(from, x)); });
      check_close(to_tensor(values, from).to(to), expected, exact);
    }
  }
  check_values(tensor({-1, 256, 257}).to(uint8), {255, 0, 1});
}

TENON_BACKEND_TEST(tensor, half_types_round_to_even) {
  Line values{0, inf, -inf, nan, 65519, 65520, 3.4e38F};
  for (int exponent = -27; exponent < 17; ++exponent) {
    for (const double above : {0.0, 0x1p-11, 0x3p-11, 0x1.001p-11, 0x1p-8, 0x3p-8, 0x1.001p-8, 0.5, 0x1.ffep-1}) {
      values.push_back(std::ldexp(exponent % 2 == 0 ? 1 + above : -1 - above, exponent));
    }
  }
  const Array x{{values.size()}, values};
  for (const DType half : {float16, bfloat16}) {
    check_close(to_tensor(x, float32).to(half), mapped(x, [&](double value) { return round_to(half, value); }), exact);
  }
}

}  // namespace
}  // namespace tenon::test
