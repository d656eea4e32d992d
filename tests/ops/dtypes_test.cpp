// The eight-bit floats, the default dtype, limits, and views of bits.

#include "tests/support/test.hpp"

namespace tenon::test {

namespace {

TENON_BACKEND_TEST(dtypes, every_float8_survives_a_round_trip) {
  for (const DType dtype : {float8_e4m3fn, float8_e5m2}) {
    const Tensor bytes = arange(256).to(uint8);
    const Tensor wide = bytes.view(dtype).to(float32);
    check_close(wide.to(dtype).view(uint8)[~wide.isnan()], bytes[~wide.isnan()], exact);
    BOOST_CHECK_EQUAL(wide.isnan().sum().item<int>(), dtype == float8_e5m2 ? 6 : 2);
    BOOST_CHECK_EQUAL(wide[wide.isfinite()].max().item<double>(), finfo(dtype).max);
  }
}

TENON_BACKEND_TEST(dtypes, float8_rounds_to_even_and_overflows_as_in_pytorch) {
  const Tensor x = tensor({1.0625, 1.1875, -0x1p-9, 0x1p-10, 0x1.8p-10, 464.0, 465.0, inf, nan});
  check_values(x.to(float8_e4m3fn).to(float32), {1, 1.25, -0x1p-9, 0, 0x1p-9, 448, nan, nan, nan}, exact);
  const Tensor y = tensor({1.125, 1.375, 0x1p-16, 0x1p-17, 61439.0, 61440.0, -inf, nan});
  check_values(y.to(float8_e5m2).to(float32), {1, 1.5, 0x1p-16, 0, 57344, inf, -inf, nan}, exact);
}

TENON_BACKEND_TEST(dtypes, float8_is_moved_as_any_other) {
  const Tensor x = arange(6).view(2, 3).to(float8_e4m3fn);
  check_values(cat({x.t()[tensor({2, 0})], x.slice(1, 1)}).to(float32), {2, 5, 0, 3, 1, 2, 4, 5}, exact);
  TENON_CHECK_THROWS(DTypeError, softmax(x, 1), "float8_e4m3fn");
}

TENON_TEST(dtypes, limits) {
  BOOST_CHECK_EQUAL(finfo().eps, std::numeric_limits<float>::epsilon());
  BOOST_CHECK_EQUAL(finfo(float64).max, std::numeric_limits<double>::max());
  BOOST_CHECK_EQUAL(finfo(float64).tiny, std::numeric_limits<double>::min());
  BOOST_CHECK_EQUAL(finfo(float16).min, -65504);
  BOOST_CHECK_EQUAL(finfo(bfloat16).eps, 0x1p-7);
  BOOST_CHECK_EQUAL(finfo(float8_e4m3fn).tiny, 0x1p-6);
  BOOST_CHECK_EQUAL(iinfo(int8).min, -128);
  BOOST_CHECK_EQUAL(iinfo(uint32).max, std::numeric_limits<std::uint32_t>::max());
  BOOST_CHECK_EQUAL(iinfo(int64).min, std::numeric_limits<int64_t>::min());
  TENON_CHECK_THROWS(DTypeError, finfo(int32), "int32");
  TENON_CHECK_THROWS(DTypeError, iinfo(float32), "float32");
}

TENON_BACKEND_TEST(dtypes, the_default_reaches_tensors_layers_and_promotion) {
  const auto halve = compile([](const Tensor& x) { return x / 2; });
  for (const DType dtype : {float64, bfloat16, float32}) {
    set_default_dtype(dtype);
    for (const Tensor& x : {zeros(2), tensor({0.5}), randn({2}), linspace(0, 1, 3), arange(2) * 0.5, sqrt(arange(2)),
                            halve(arange(2)), nn::Linear(2, 2).weight, nn::LayerNorm(2).bias}) {
      BOOST_CHECK_EQUAL(x.dtype(), dtype);
    }
  }
  TENON_CHECK_THROWS(DTypeError, set_default_dtype(int32), "int32");
}

TENON_BACKEND_TEST(dtypes, shifts_past_the_width_leave_only_the_sign) {
  const Tensor counts = tensor({7, 8, 100, -1}, int8);
  check_values(tensor({1}, int8) << counts, {-128, 0, 0, 0});
  check_values(tensor({-128}, int8) >> counts, {-1, -1, -1, -1});
  check_values(tensor({255}, uint8) >> counts.to(uint8), {1, 0, 0, 0});
  BOOST_CHECK_EQUAL((tensor(1) << 62).item<int64_t>(), int64_t{1} << 62);
}

TENON_BACKEND_TEST(dtypes, a_view_of_bits_shares_them) {
  const auto negate = [](const Tensor& x) {
    const Tensor y = x + 1;
    y.view(int32) ^= std::numeric_limits<std::int32_t>::min();
    return y * 2;
  };
  const auto compiled = compile(negate);
  for (const double value : {1.0, 2.0, 3.0}) {
    check_values(negate(full({2}, value)), Line(2, -2 * (value + 1)));
    check_values(compiled(full({2}, value)), Line(2, -2 * (value + 1)));
  }
  check_values(tensor({1.0}).view(uint8), {0, 0, 128, 63});
  check_values(tensor({{0, 0, 128, 63}}, uint8).view(float32), {1});
  TENON_CHECK_THROWS(ShapeError, zeros({3}, uint8).view(int16), "view");
}

}  // namespace

}  // namespace tenon::test
