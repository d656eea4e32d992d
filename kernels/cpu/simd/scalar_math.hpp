#pragma once

// What each opcode does to one element. Included by vector_loops.cpp alone; see half.hpp for why all is static.

#include <cstdint>
#include <type_traits>

// glibc declares its vector maths only under -ffast-math, which would also discard NaN and infinity.
#if defined(__x86_64__) && !defined(__clang__)
#define TENON_VECTOR_MATH __attribute__((simd("notinbranch")))
#else
#define TENON_VECTOR_MATH
#endif

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TENON_UNARY_MATH(name)                                    \
  extern "C" TENON_VECTOR_MATH float name##f(float) noexcept;     \
  extern "C" TENON_VECTOR_MATH double name(double) noexcept;      \
  static inline float math_##name(float x) { return name##f(x); } \
  static inline double math_##name(double x) { return name(x); }
#define TENON_BINARY_MATH(name)                                               \
  extern "C" TENON_VECTOR_MATH float name##f(float, float) noexcept;          \
  extern "C" TENON_VECTOR_MATH double name(double, double) noexcept;          \
  static inline float math_##name(float a, float b) { return name##f(a, b); } \
  static inline double math_##name(double a, double b) { return name(a, b); }
// NOLINTEND(bugprone-macro-parentheses)

TENON_UNARY_MATH(exp)
TENON_UNARY_MATH(expm1)
TENON_UNARY_MATH(log)
TENON_UNARY_MATH(log1p)
TENON_UNARY_MATH(sin)
TENON_UNARY_MATH(cos)
TENON_UNARY_MATH(tan)
TENON_UNARY_MATH(asin)
TENON_UNARY_MATH(acos)
TENON_UNARY_MATH(atan)
TENON_UNARY_MATH(sinh)
TENON_UNARY_MATH(cosh)
TENON_UNARY_MATH(tanh)
TENON_UNARY_MATH(erf)
TENON_UNARY_MATH(erfc)
TENON_UNARY_MATH(exp2)
TENON_UNARY_MATH(log2)
TENON_UNARY_MATH(log10)
TENON_UNARY_MATH(asinh)
TENON_UNARY_MATH(acosh)
TENON_UNARY_MATH(atanh)
TENON_BINARY_MATH(hypot)
TENON_BINARY_MATH(pow)
TENON_BINARY_MATH(atan2)

extern "C" double lgamma_r(double, int*) noexcept;

namespace tenon::detail::cpu {

using Mask = std::int32_t;

/// Integers compute without a sign, where overflow wraps.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;

template <class T>
static T add(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}
template <class T>
static T subtract(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
}
template <class T>
static T multiply(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
}
template <class T>
static T negate(T x) {
  return static_cast<T>(-static_cast<Wrapping<T>>(x));
}

// The processor traps on a zero divisor, and on the lowest integer over -1.
template <class T>
static T divide(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0 || b == -1) return multiply(a, b);
  }
  return a / b;
}
static inline std::int64_t modulo(std::int64_t a, std::int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }
static inline float modulo(float a, float b) { return __builtin_fmodf(a, b); }
static inline double modulo(double a, double b) { return __builtin_fmod(a, b); }

static inline std::int64_t absolute(std::int64_t x) { return x < 0 ? negate(x) : x; }
static inline float absolute(float x) { return __builtin_fabsf(x); }
static inline double absolute(double x) { return __builtin_fabs(x); }

static inline float round_down(float x) { return __builtin_floorf(x); }
static inline double round_down(double x) { return __builtin_floor(x); }
static inline float with_sign(float magnitude, float sign) { return __builtin_copysignf(magnitude, sign); }
static inline double with_sign(double magnitude, double sign) { return __builtin_copysign(magnitude, sign); }
/// With one rounding.
static inline float multiply_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
static inline double multiply_add(double a, double b, double c) { return __builtin_fma(a, b, c); }

static inline std::int64_t integer_power(std::int64_t base, std::int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  std::int64_t result = 1;
  for (auto bits = static_cast<std::uint64_t>(exponent); bits != 0; bits >>= 1U, base = multiply(base, base)) {
    if ((bits & 1U) != 0) result = multiply(result, base);
  }
  return result;
}

/// The vector exp is many times slower where the result is 0, as it is for every masked logit.
static inline double exponential(double x) {
  const bool vanishes = x < -746;
  return math_exp(vanishes ? 0.0 : x) * (vanishes ? 0.0 : 1.0);
}

/// Plain `lgamma` writes the sign to a global variable.
static inline double log_gamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

template <class To, class From>
static To convert(From x) {
  if constexpr (std::is_same_v<To, Mask>) {
    return x != 0;
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    return absolute(x) < static_cast<From>(0x1p63) ? static_cast<To>(x) : INT64_MIN;
  } else {
    return static_cast<To>(x);
  }
}

}  // namespace tenon::detail::cpu
