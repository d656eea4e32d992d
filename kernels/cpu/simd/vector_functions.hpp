#pragma once

// The other functions of floats that networks spend their time in. glibc has vector forms only for some processors and
// compilers. The polynomials are weighted minimax fits, whose own error is under a tenth of a float's rounding.

#include "kernels/cpu/simd/vector_exp.hpp"

namespace tenon::detail::cpu {

/// Highest power first.
template <class... Lower>
static inline Floats polynomial(Floats x, float highest, Lower... lower) {
  Floats sum = repeated(highest);
  ((sum = sum * x + lower), ...);
  return sum;
}

/// `magnitude` must not be negative.
static inline Floats with_sign_of(Floats x, Floats magnitude) {
  return __builtin_bit_cast(
      Floats, __builtin_bit_cast(FloatBits, magnitude) | (__builtin_bit_cast(FloatBits, x) & 0x80000000U));
}

/// Keeps NaN.
static inline Floats capped(Floats x, float limit) { return x > limit ? repeated(limit) : x; }

/// For a series in which a square this small changes nothing, where a subnormal one would take a hundred cycles.
static inline Floats normal_square(Floats magnitude) {
  const Floats bounded = magnitude < 0x1p-30F ? repeated(0x1p-30F) : magnitude;
  return bounded * bounded;
}

static inline Floats vector_tanh(Floats x) {
  const Floats a = capped(magnitudes(x), 10);
  const Floats square = normal_square(a);
  const Floats near_zero = a + a * (square * polynomial(square, -0.00569581287F, 0.0206308253F, -0.0537371412F,
                                                        0.133314103F, -0.333332807F));
  const Floats far = 1 - 2 / (joined(split_exp(a + a)) + 1);
  return with_sign_of(x, a > 0.625F ? far : near_zero);
}

static inline Floats vector_erf(Floats x) {
  const Floats a = capped(magnitudes(x), 4);
  const Floats near_zero = a + a * polynomial(normal_square(a), 7.80690316e-05F, -0.00079978531F, 0.0051871622F,
                                              -0.0268533472F, 0.112835787F, -0.37612626F, 0.128379166F);
  const Floats log_of_rest =
      a * polynomial(a, 0.000210179205F, -0.00318309432F, 0.0227860119F, -0.105096549F, -0.635846496F, -1.12847555F);
  return with_sign_of(x, a > 1 ? 1 - joined(split_exp(log_of_rest)) : near_zero);
}

/// Of a positive normal float, divided by two to the power of `shift`.
static inline Floats log_of_normal(Floats x, Floats shift) {
  constexpr auto root_of_half = __builtin_bit_cast(std::uint32_t, 0.70710678F);
  const FloatBits bits = __builtin_bit_cast(FloatBits, x) - root_of_half;
  const Floats power = __builtin_convertvector(__builtin_bit_cast(Vector<std::int32_t>, bits) >> 23, Floats) - shift;
  const Floats rest = __builtin_bit_cast(Floats, (bits & 0x7fffffU) + root_of_half) - 1;
  // log(1 + rest) is 2 atanh(ratio), and twice the ratio is rest - rest * ratio.
  const Floats ratio = rest / (2 + rest);
  const Floats square = ratio * ratio;
  const Floats series = square * polynomial(square, 2 * 0.149354711F, 2 * 0.199887902F, 2 * 0.33333388F);
  return power * 0x1.62e4p-1F + (rest - (ratio * (rest - series) - power * 0x1.7f7d1cp-20F));
}

static inline Floats vector_log(Floats x) {
  constexpr float infinity = __builtin_inff();
  const auto is_subnormal = x < 0x1p-126F;
  if (all_less(is_subnormal ? repeated(infinity) : x, infinity)) return log_of_normal(x, Floats{});
  // The bits of a subnormal are its value times 2^149.
  const Floats scaled = __builtin_convertvector(__builtin_bit_cast(Vector<std::int32_t>, x), Floats);
  const Floats value = log_of_normal(is_subnormal ? scaled : x, is_subnormal ? repeated(149.0F) : Floats{});
  const Floats beyond = x == 0 ? repeated(-infinity) : (x < 0 ? repeated(__builtin_nanf("")) : x);
  return (x > 0 ? x : repeated(infinity)) < infinity ? value : beyond;
}

}  // namespace tenon::detail::cpu
