#pragma once

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), with each word in a 64-bit lane. See half.hpp for why all is
// static.

#include "kernels/cpu/simd/simd.hpp"

namespace tenon::detail::cpu {

using WideBits = Vector<std::uint64_t>;

/// Of the low half of each lane. GCC would multiply all 64 bits, in three to ten times as long.
static inline WideBits low_halves_times(WideBits x, std::uint64_t factor) {
#if defined(__AVX512F__)
  return __builtin_bit_cast(WideBits, _mm512_maskz_mul_epu32(0xff, __builtin_bit_cast(__m512i, x),
                                                             __builtin_bit_cast(__m512i, repeated(factor))));
#elif defined(__AVX2__)
  return __builtin_bit_cast(
      WideBits, _mm256_mul_epu32(__builtin_bit_cast(__m256i, x), __builtin_bit_cast(__m256i, repeated(factor))));
#else
  return WideBits{(x[0] & 0xffffffffU) * factor, (x[1] & 0xffffffffU) * factor};
#endif
}

/// The first two words of the block for the counter `low`, `high`.
static inline WideBits philox(WideBits key, WideBits low, WideBits high) {
  WideBits k0 = key;
  WideBits k1 = key >> 32U;
  WideBits c0 = low;
  WideBits c1 = low >> 32U;
  WideBits c2 = high;
  WideBits c3 = high >> 32U;
#pragma GCC unroll 10
  for (int round = 0; round < 10; ++round) {
    const WideBits first = low_halves_times(c0, 0xD2511F53U);
    const WideBits second = low_halves_times(c2, 0xCD9E8D57U);
    c0 = (second >> 32U) ^ (c1 ^ k0);
    c2 = (first >> 32U) ^ (c3 ^ k1);
    c1 = second;
    c3 = first;
    k0 += 0x9E3779B9U;
    k1 += 0xBB67AE85U;
  }
  return (c0 & 0xffffffffU) | (c1 << 32U);
}

}  // namespace tenon::detail::cpu
