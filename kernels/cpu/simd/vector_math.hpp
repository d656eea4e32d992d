#pragma once

// Arithmetic on single values and on whole vectors. See half.hpp for why all is static.

#include "kernels/cpu/simd/scalar_math.hpp"
#include "kernels/cpu/simd/vector_exp.hpp"

namespace tenon::detail::cpu {

static constexpr auto add_values = [](auto a, auto b) { return add(a, b); };
static constexpr auto subtract_values = [](auto a, auto b) { return subtract(a, b); };
static constexpr auto multiply_values = [](auto a, auto b) { return multiply(a, b); };
static constexpr auto lesser_value = [](auto a, auto b) { return lesser(a, b); };
static constexpr auto greater_value = [](auto a, auto b) { return greater(a, b); };

/// Keeps a product from becoming part of a fused multiply-add.
template <class V>
static inline V uncontracted(V product) {
#if defined(__aarch64__)
  asm("" : "+w"(product));
#elif defined(__x86_64__)
  asm("" : "+v"(product));
#else
  asm("" : "+m"(product));
#endif
  return product;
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
