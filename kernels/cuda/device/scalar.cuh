#pragma once

// What the opcodes do to one element, where C++ has no operator or function that does the same.

#include "base.cuh"

namespace tenon::detail::cuda {

enum class Flag : u8 {};
enum class E4M3 : u8 {};
enum class E5M2 : u8 {};

inline constexpr i64 lowest_integer = -0x7fffffffffffffffLL - 1;

inline bool widen(Flag x) { return x != Flag{}; }
inline i64 widen(u8 x) { return x; }
inline i64 widen(signed char x) { return x; }
inline i64 widen(short x) { return x; }
inline i64 widen(int x) { return x; }
inline i64 widen(u32 x) { return x; }
inline i64 widen(i64 x) { return x; }
inline float widen(float x) { return x; }
inline double widen(double x) { return x; }
inline float widen(BFloat x) { return __uint_as_float(static_cast<u32>(x) << 16); }
inline void widen_pair(BFloat /*type*/, u32 bits, float& low, float& high) {
  low = __uint_as_float(bits << 16);
  high = __uint_as_float(bits & 0xffff0000);
}
inline void widen_pair(Half /*type*/, u32 bits, float& low, float& high) {
  low = widen(static_cast<Half>(bits));
  high = widen(static_cast<Half>(bits >> 16));
}
inline float widen(E5M2 x) { return widen(static_cast<Half>(static_cast<u32>(x) << 8)); }
inline float widen(E4M3 x) {
  const u32 bits = static_cast<u32>(x);
  return widen(static_cast<Half>(((bits & 0x7f) == 0x7f ? 0x7e00 : (bits & 0x7f) << 7) | (bits & 0x80) << 8)) * 256;
}

/// Not by `cvt`, which saturates, and which cards before 8.9 lack. What is too large becomes `Overflow`.
template <int FractionBits, int Bias, int Overflow>
inline u8 to_float8(float x) {
  const float size = fabsf(x);
  const int exponent = max(static_cast<int>(__float_as_uint(size) >> 23) - 127, 1 - Bias);
  const float steps = rintf(ldexpf(size, FractionBits - exponent));
  const float code = fminf(steps + (exponent + Bias - 1) * (1 << FractionBits), Overflow);
  return (x != x ? 0x7f : static_cast<u32>(code)) | (__float_as_uint(x) >> 24 & 0x80);
}

template <class Stored, class Held>
inline Stored narrow(Held x) {
  return static_cast<Stored>(x);
}
template <>
inline Half narrow<Half>(float x) {
  return static_cast<Half>(narrow_pair(Half{}, x, 0));
}
template <>
inline BFloat narrow<BFloat>(float x) {
  return static_cast<BFloat>(narrow_pair(BFloat{}, x, 0));
}
template <>
inline E4M3 narrow<E4M3>(float x) {
  return E4M3{to_float8<3, 7, 0x7f>(x)};
}
template <>
inline E5M2 narrow<E5M2>(float x) {
  return E5M2{to_float8<2, 15, 0x7c>(x)};
}

/// The value that storing and loading again would give.
template <class Stored, class Held>
inline Held rounded(Held x) {
  return widen(narrow<Stored>(x));
}
template <>
inline float rounded<BFloat>(float x) {
  return __uint_as_float(narrow_pair(BFloat{}, 0, x));
}

inline i64 to_integer(bool x) { return x; }
inline i64 to_integer(float x) { return fabsf(x) < 0x1p63F ? static_cast<i64>(x) : lowest_integer; }
inline i64 to_integer(double x) { return fabs(x) < 0x1p63 ? static_cast<i64>(x) : lowest_integer; }

template <class T>
inline T add(T a, T b) {
  return a + b;
}
template <class T>
inline T multiply(T a, T b) {
  return a * b;
}
template <class T>
inline T lesser(T a, T b) {
  return a < b || a != a ? a : b;
}
template <class T>
inline T greater(T a, T b) {
  return a > b || a != a ? a : b;
}

// Beyond this angle the library reduces its argument the long way, whose code is better called than copied.
inline constexpr float far_angle = 105615;
__noinline__ float far_sine(float x) { return sinf(x); }
__noinline__ float far_cosine(float x) { return cosf(x); }
inline float sine(float x) { return fabsf(x) >= far_angle ? far_sine(x) : sinf(x); }
inline float cosine(float x) { return fabsf(x) >= far_angle ? far_cosine(x) : cosf(x); }
inline double sine(double x) { return sin(x); }
inline double cosine(double x) { return cos(x); }

/// The quick reciprocal would flush a subnormal result, so it is given a quarter of the sum.
inline float reciprocal_of_one_plus(float x) { return quick_reciprocal(fma(x, 0.25F, 0.25F)) * 0.25F; }

/// 1 + erf(x), as GELU needs it, within 3e-7 and in half of the library's instructions. The polynomial is a weighted
/// minimax fit of log2(erfc(x)) / x, which goes on falling beyond the fit.
inline float one_plus_erf(float x) {
  const float size = fabsf(x);
  float sum = fma(-4.53585562e-05F, size, 0.000445507321F);
  sum = fma(fma(fma(sum, size, -0.00148944068F), size, -0.000774631102F), size, 0.028253682F);
  sum = fma(fma(fma(sum, size, -0.148481622F), size, -0.918416381F), size, -1.62790859F);
  const float tail = quick_exp2(sum * size);
  return x < 0 ? tail : 2 - tail;
}

// Integers compute without a sign, where overflow wraps.
inline i64 add(i64 a, i64 b) { return static_cast<u64>(a) + b; }
inline i64 subtract(i64 a, i64 b) { return static_cast<u64>(a) - b; }
inline i64 multiply(i64 a, i64 b) { return static_cast<u64>(a) * b; }
inline i64 absolute(i64 x) { return x < 0 ? subtract(0, x) : x; }
inline i64 divide(i64 a, i64 b) { return b == 0 || b == -1 ? multiply(a, b) : a / b; }
inline i64 modulo(i64 a, i64 b) { return b == 0 || b == -1 ? 0 : a % b; }
inline i64 shift_left(i64 a, i64 b) { return static_cast<u64>(a) << (b & 63); }
inline i64 shift_right(i64 a, i64 b) { return static_cast<u64>(a) >> (b & 63); }

/// Of `x - y`. As a square, since the instruction itself gives 0 for a subnormal.
inline float quick_exp(float x, float y) {
  constexpr float half_log2_e = 0.721347520F;
  const float root = quick_exp2(fma(x, half_log2_e, -(y * half_log2_e)));
  return root * root;
}

/// `a - b`, or a negative number if that does not lie in [0, 2^31).
inline int small_difference(i64 a, i64 b) {
  const u64 difference = subtract(a, b);
  return difference >> 32 == 0 ? static_cast<int>(difference) : -1;
}

inline i64 power(i64 base, i64 exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  i64 result = 1;
  for (u64 bits = exponent; bits != 0; bits >>= 1, base = multiply(base, base)) {
    if ((bits & 1) != 0) result = multiply(result, base);
  }
  return result;
}

inline i64 checked(i64 index, i64 size, i64 name, i64 errors) {
  check_index(index, size, name, errors);
  return index;
}

/// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
inline i64 philox(u64 key, u64 low, u64 high) {
  u32 k0 = key, k1 = key >> 32;
  u32 c0 = low, c1 = low >> 32, c2 = high, c3 = high >> 32;
#pragma unroll
  for (int round = 0; round < 10; ++round) {
    const u64 first = u64{c0} * 0xD2511F53U;
    const u64 second = u64{c2} * 0xCD9E8D57U;
    c0 = static_cast<u32>(second >> 32) ^ c1 ^ k0;
    c2 = static_cast<u32>(first >> 32) ^ c3 ^ k1;
    c1 = second;
    c3 = first;
    k0 += 0x9E3779B9U;
    k1 += 0xBB67AE85U;
  }
  return u64{c1} << 32 | c0;
}

}  // namespace tenon::detail::cuda
