#pragma once

// The exponential of floats. glibc's leaves vectors for scalar code beyond 87, as a confident softmax's logits are.

#include "kernels/cpu/simd/simd.hpp"

namespace tenon::detail::cpu {

using Floats = Vector<float>;
using FloatBits = Vector<std::uint32_t>;

static inline Floats magnitudes(Floats x) {
  return __builtin_bit_cast(Floats, __builtin_bit_cast(FloatBits, x) & 0x7fffffffU);
}

/// exp(x) as `mantissa`, within a factor of sqrt(2) of 1, times two to the power of `exponent`. For |x| up to 200.
struct SplitExp {
  Floats mantissa;
  FloatBits exponent;  ///< Where a float has its own, and so modulo 512.
};

static inline SplitExp split_exp(Floats x) {
  constexpr float rounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
  const Floats shifted = x * 0x1.715476p0F + rounder;
  const Floats power = shifted - rounder;
  // ln 2 in two parts, of which the first multiplies exactly.
  const Floats rest = x - power * 0x1.62e4p-1F - power * 0x1.7f7d1cp-20F;
  Floats series = rest * (1.0F / 5040) + 1.0F / 720;
  series = series * rest + 1.0F / 120;
  series = series * rest + 1.0F / 24;
  series = series * rest + 1.0F / 6;
  series = series * rest + 0.5F;
  series = series * rest + 1;
  return {series * rest + 1, __builtin_bit_cast(FloatBits, shifted) << 23U};
}

/// The result must be a normal float.
static inline Floats joined(const SplitExp& parts, std::uint32_t extra_power = 0) {
  return __builtin_bit_cast(Floats,
                            __builtin_bit_cast(FloatBits, parts.mantissa) + parts.exponent + (extra_power << 23U));
}

static inline Floats vector_exp(Floats x) {
  if (all_less(magnitudes(x), 87)) return joined(split_exp(x));
  const Floats bounded = x < -104 ? repeated(-104.0F) : (x > 89 ? repeated(89.0F) : x);
  const SplitExp parts = split_exp(bounded);
  // Multiplying down to a subnormal takes the processor a hundred cycles. Its bits are the value times 2^149, rounded.
  const Floats units = joined(parts, 149);
  const auto is_tiny = bounded < -87.33655F;
  const FloatBits subnormal = __builtin_bit_cast(FloatBits, (is_tiny ? units : Floats{}) + 0x1p23F) - 0x4b000000U;
  const Floats huge = (bounded > 0 ? joined(parts, -1U) : Floats{}) * 2;
  const Floats value = is_tiny ? __builtin_bit_cast(Floats, subnormal) : (bounded > 0 ? huge : joined(parts));
  return x == x ? value : x;  // NOLINT(misc-redundant-expression): a test for NaN.
}

}  // namespace tenon::detail::cpu
