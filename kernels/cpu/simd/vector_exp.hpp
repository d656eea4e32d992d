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

static constexpr float rounder = 0x1.8p23F;  ///< Adding it leaves the nearest integer in the low bits.

/// `shifted` is the exponent plus `rounder`, and `rest` is the mantissa's logarithm.
static inline SplitExp with_series(Floats shifted, Floats rest) {
  // Fitted for the least relative error, which is 4e-9.
  Floats series = rest * 0.0013814599F + 0.008368717F;
  series = series * rest + 0.04166839F;
  series = series * rest + 0.16666521F;
  series = series * rest + 0.49999994F;
  series = series * rest + 1;
  return {series * rest + 1, __builtin_bit_cast(FloatBits, shifted) << 23U};
}

static inline SplitExp split_exp(Floats x) {
  const Floats shifted = x * 0x1.715476p0F + rounder;
  const Floats power = shifted - rounder;
  // ln 2 in two parts, of which the first multiplies exactly.
  return with_series(shifted, x - power * 0x1.62e4p-1F - power * 0x1.7f7d1cp-20F);
}

static inline SplitExp split_exp2(Floats x) {
  const Floats shifted = x + rounder;
  return with_series(shifted, (x - (shifted - rounder)) * 0x1.62e43p-1F);
}

/// The result must be a normal float.
static inline Floats joined(const SplitExp& parts, std::uint32_t extra_power = 0) {
  return __builtin_bit_cast(Floats,
                            __builtin_bit_cast(FloatBits, parts.mantissa) + parts.exponent + (extra_power << 23U));
}

/// The power is normal for |x| below `safe`, subnormal below `tiny`, and 0 or infinite beyond `lowest` and `highest`.
template <SplitExp (*split)(Floats)>
[[gnu::always_inline]] static inline Floats power_of(Floats x, float safe, float tiny, float lowest, float highest) {
  if (all_less(magnitudes(x), safe)) return joined(split(x));
  const Floats bounded = x < lowest ? repeated(lowest) : (x > highest ? repeated(highest) : x);
  const SplitExp parts = split(bounded);
  // Multiplying down to a subnormal takes the processor a hundred cycles. Its bits are the value times 2^149, rounded.
  const Floats units = joined(parts, 149);
  const auto is_tiny = bounded < tiny;
  const FloatBits subnormal = __builtin_bit_cast(FloatBits, (is_tiny ? units : Floats{}) + 0x1p23F) - 0x4b000000U;
  const Floats huge = (bounded > 0 ? joined(parts, -1U) : Floats{}) * 2;
  const Floats value = is_tiny ? __builtin_bit_cast(Floats, subnormal) : (bounded > 0 ? huge : joined(parts));
  return x == x ? value : x;  // NOLINT(misc-redundant-expression): a test for NaN.
}

static inline Floats vector_exp(Floats x) { return power_of<split_exp>(x, 87, -87.33655F, -104, 89); }
static inline Floats vector_exp2(Floats x) { return power_of<split_exp2>(x, 125, -126, -151, 128.25F); }

}  // namespace tenon::detail::cpu
