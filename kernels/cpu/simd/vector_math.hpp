#pragma once

// Arithmetic on single values and on whole vectors. See half.hpp for why all is static.

#include "kernels/cpu/simd/scalar_math.hpp"
#include "kernels/cpu/simd/vector_exp.hpp"

namespace tenon::detail::cpu {

static constexpr auto add_values = [](auto a, auto b) { return add(a, b); };
static constexpr auto subtract_values = [](auto a, auto b) { return subtract(a, b); };
static constexpr auto multiply_values = [](auto a, auto b) { return multiply(a, b); };

/// `a > b ? a : b`, or with `<`. GCC makes two instructions of that.
template <bool is_greater, class T>
static inline T chosen_by_order(T a, T b) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<T, Floats>)
    return is_greater ? _mm512_maskz_max_ps(0xffff, a, b) : _mm512_maskz_min_ps(0xffff, a, b);
  if constexpr (std::is_same_v<T, Vector<double>>)
    return is_greater ? _mm512_maskz_max_pd(0xff, a, b) : _mm512_maskz_min_pd(0xff, a, b);
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<T, Floats>) return is_greater ? _mm256_max_ps(a, b) : _mm256_min_ps(a, b);
  if constexpr (std::is_same_v<T, Vector<double>>) return is_greater ? _mm256_max_pd(a, b) : _mm256_min_pd(a, b);
#endif
  return (is_greater ? a > b : a < b) ? a : b;
}

// NaN if either is, and `b` if they are equal.
// NOLINTBEGIN(misc-redundant-expression): tests for NaN.
static constexpr auto lesser_value = [](auto a, auto b) { return a == a ? chosen_by_order<false>(a, b) : a; };
static constexpr auto greater_value = [](auto a, auto b) { return a == a ? chosen_by_order<true>(a, b) : a; };
// NOLINTEND(misc-redundant-expression)

/// Keeps a product from becoming part of a fused multiply-add.
template <class V>
static inline V uncontracted(V product) {
  return in_register(product);
}

/// Whether any is below 2^-100 but not 0.
static inline bool has_tiny_lane(Floats x) {
  // Doubling the bits drops the sign, and the subtraction wraps a zero round to the top.
  const FloatBits sizes = __builtin_bit_cast(FloatBits, x) * 2 - 1;
  constexpr std::uint32_t limit = __builtin_bit_cast(std::uint32_t, 0x1p-100F) * 2 - 1;
#if defined(__AVX512F__)
  return _mm512_cmplt_epu32_mask(__builtin_bit_cast(__m512i, sizes), _mm512_set1_epi32(limit)) != 0;
#else
  return !all_less(sizes < limit ? repeated(1.0F) : Floats{}, 1);
#endif
}

/// Dividing to or from a subnormal, as a confident softmax does, takes the processor a hundred cycles. Doubles have the
/// range to avoid it, and enough digits to round to the same float.
static constexpr auto divide_values = []<class T>(T a, T b) {
  if constexpr (std::is_same_v<T, Floats>) {
    if (has_tiny_lane(a)) [[unlikely]] {
      using Doubles [[gnu::vector_size(2 * vector_bytes)]] = double;
      return __builtin_convertvector(__builtin_convertvector(a, Doubles) / __builtin_convertvector(b, Doubles), Floats);
    }
  }
  return divide(a, b);
};

#if defined(__AVX512F__)
// With a mask, since GCC 12 warns of the undefined vector in the plain forms.
static inline Vector<float> square_roots(Vector<float> x) { return _mm512_maskz_sqrt_ps(0xffff, x); }
static inline Vector<double> square_roots(Vector<double> x) { return _mm512_maskz_sqrt_pd(0xff, x); }
#elif defined(__AVX2__)
static inline Vector<float> square_roots(Vector<float> x) { return _mm256_sqrt_ps(x); }
static inline Vector<double> square_roots(Vector<double> x) { return _mm256_sqrt_pd(x); }
#elif defined(__aarch64__)
static inline Vector<float> square_roots(Vector<float> x) { return vsqrtq_f32(x); }
static inline Vector<double> square_roots(Vector<double> x) { return vsqrtq_f64(x); }
#else
template <class V>
static inline V square_roots(V x) {
  for (unsigned lane = 0; lane < sizeof(V) / sizeof(x[0]); ++lane) x[lane] = __builtin_sqrt(x[lane]);
  return x;
}
#endif

}  // namespace tenon::detail::cpu
