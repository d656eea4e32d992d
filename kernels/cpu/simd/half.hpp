#pragma once

// Conversions between float32 and the narrower floating types.

#include <cstdint>

// Branch-free, so that loops over them vectorise. They are static because this header is compiled for several
// instruction sets, and the linker must not pick one copy for all.

namespace tenon::detail::cpu {

static inline std::uint32_t bits_of(float value) noexcept { return __builtin_bit_cast(std::uint32_t, value); }
static inline float float_of(std::uint32_t bits) noexcept { return __builtin_bit_cast(float, bits); }

static inline float from_bfloat16(std::uint16_t half) noexcept { return float_of(std::uint32_t{half} << 16U); }

static inline std::uint16_t to_bfloat16(float value) noexcept {
  const std::uint32_t bits = bits_of(value);
  const std::uint32_t rounded = (bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U;
  return static_cast<std::uint16_t>(value != value ? 0x7fc0U : rounded);
}

static inline float from_float16(std::uint16_t half) noexcept {
  const std::uint32_t magnitude = half & 0x7fffU;
  const std::uint32_t rebias = magnitude >= 0x7c00U ? 224U << 23U : 112U << 23U;
  const std::uint32_t subnormal = bits_of(static_cast<float>(static_cast<std::int32_t>(magnitude)) * 0x1p-24F);
  return float_of((magnitude < 0x400U ? subnormal : (magnitude << 13U) + rebias) | ((half & 0x8000U) << 16U));
}

static inline std::uint16_t to_float16(float value) noexcept {
  const std::uint32_t magnitude = bits_of(value) & 0x7fffffffU;
  const std::uint32_t normal = (magnitude - (112U << 23U) + 0xfffU + ((magnitude >> 13U) & 1U)) >> 13U;
  // At 0.5 a float's last bit is worth 2^-24, so the addition rounds to the subnormal grid.
  const std::uint32_t subnormal = bits_of(float_of(magnitude) + 0.5F) - bits_of(0.5F);
  const std::uint32_t finite = magnitude < bits_of(0x1p-14F) ? subnormal : normal;
  const std::uint32_t beyond = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
  return static_cast<std::uint16_t>((magnitude < bits_of(0x1p16F) ? finite : beyond) |
                                    ((bits_of(value) >> 16U) & 0x8000U));
}

static inline float from_float8_e5m2(std::uint8_t bits) noexcept { return from_float16(bits << 8U); }

static inline float from_float8_e4m3fn(std::uint8_t bits) noexcept {
  const std::uint32_t magnitude = bits & 0x7fU;
  return from_float16((magnitude == 0x7fU ? 0x7e00U : magnitude << 7U) | ((bits & 0x80U) << 8U)) * 256;
}

/// What is too large becomes `overflow`: infinity, or NaN in a format that has none.
template <unsigned fraction_bits, unsigned bias, unsigned overflow>
static inline std::uint8_t to_float8(float value) noexcept {
  constexpr unsigned dropped = 23 - fraction_bits;
  constexpr std::uint32_t smallest_normal = (128 - bias) << 23U;
  constexpr std::uint32_t rounder = smallest_normal + (dropped << 23U);  // Its last bit is worth one subnormal step.
  const std::uint32_t magnitude = bits_of(value) & 0x7fffffffU;
  const std::uint32_t normal =
      (magnitude - ((127 - bias) << 23U) + (1U << (dropped - 1)) - 1 + ((magnitude >> dropped) & 1U)) >> dropped;
  const std::uint32_t subnormal = bits_of(float_of(magnitude) + float_of(rounder)) - rounder;
  const std::uint32_t rounded = magnitude < smallest_normal ? subnormal : (normal < overflow ? normal : overflow);
  return static_cast<std::uint8_t>((magnitude > 0x7f800000U ? 0x7fU : rounded) | ((bits_of(value) >> 24U) & 0x80U));
}
static inline std::uint8_t to_float8_e5m2(float value) noexcept { return to_float8<2, 15, 0x7c>(value); }
static inline std::uint8_t to_float8_e4m3fn(float value) noexcept { return to_float8<3, 7, 0x7f>(value); }

}  // namespace tenon::detail::cpu
