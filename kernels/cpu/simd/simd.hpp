#pragma once

// The widest vectors of the instruction set being compiled for. See half.hpp for why all is static.

#include "kernels/cpu/simd/prefetch.hpp"

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__x86_64__)
#include <xmmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include <cstdint>
#include <utility>

namespace tenon::detail::cpu {

#if defined(__AVX512F__)
static constexpr int vector_bytes = 64;
#elif defined(__AVX2__)
static constexpr int vector_bytes = 32;
#else
static constexpr int vector_bytes = 16;
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
static constexpr int vector_registers = 32;
#else
static constexpr int vector_registers = 16;
#endif

/// The width of a product's panels. With six rows, the totals take three quarters of the registers.
static constexpr int panel_vectors = vector_registers / 8;

template <class T>
static constexpr int lanes = vector_bytes / sizeof(T);

/// How many of so many elements one vector holds.
template <class T>
static constexpr int lanes_within(std::int64_t count) {
  return count < lanes<T> ? static_cast<int>(count) : lanes<T>;
}

template <class T>
struct VectorOf {
  using Type [[gnu::vector_size(vector_bytes)]] = T;
};
template <class T>
using Vector = typename VectorOf<T>::Type;

template <class T>
static inline Vector<T> load_vector(const T* from) {
  Vector<T> values;
  __builtin_memcpy(&values, from, sizeof values);
  return values;
}

template <class T>
static inline void store_vector(T* to, Vector<T> values) {
  __builtin_memcpy(to, &values, sizeof values);
}

/// Past the caches, to an aligned address. Arm's processors do so by themselves when whole lines are written.
static inline void stream_vector(float* to, Vector<float> values) {
#if defined(__AVX512F__)
  _mm512_stream_ps(to, values);
#elif defined(__AVX2__)
  _mm256_stream_ps(to, values);
#elif defined(__x86_64__)
  _mm_stream_ps(to, values);
#else
  store_vector(to, values);
#endif
}

template <class T>
static inline Vector<T> repeated(T value) {
  return value - Vector<T>{};  // Unlike adding 0, this keeps the sign of a zero.
}

template <class T, int... lane>
static inline auto lane_numbers(std::integer_sequence<int, lane...> /*lanes*/) {
  return Vector<T>{lane...};
}

/// 0, 1, 2 and so on.
template <class T>
static inline Vector<T> lane_numbers() {
  return lane_numbers<T>(std::make_integer_sequence<int, lanes<T>>());
}

// Partial loads and stores move the first `count` lanes of floats or doubles, and touch no memory beyond them. The
// others load as 0.
#if defined(__AVX512F__)
template <class T>
static inline Vector<T> load_first(const T* from, int count) {
  if constexpr (sizeof(T) == 4) {
    return _mm512_maskz_loadu_ps((1U << count) - 1, from);
  } else {
    return _mm512_maskz_loadu_pd((1U << count) - 1, from);
  }
}

template <class T>
static inline void store_first(T* to, Vector<T> values, int count) {
  if constexpr (sizeof(T) == 4) {
    _mm512_mask_storeu_ps(to, (1U << count) - 1, values);
  } else {
    _mm512_mask_storeu_pd(to, (1U << count) - 1, values);
  }
}
#elif defined(__AVX2__)
static inline __m256i first_words(int count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

template <class T>
static inline Vector<T> load_first(const T* from, int count) {
  if constexpr (sizeof(T) == 4) {
    return _mm256_maskload_ps(from, first_words(count));
  } else {
    return _mm256_maskload_pd(from, first_words(2 * count));
  }
}

template <class T>
static inline void store_first(T* to, Vector<T> values, int count) {
  if constexpr (sizeof(T) == 4) {
    _mm256_maskstore_ps(to, first_words(count), values);
  } else {
    _mm256_maskstore_pd(to, first_words(2 * count), values);
  }
}
#else
template <class T>
static inline Vector<T> load_first(const T* from, int count) {
  if (count == lanes<T>) return load_vector(from);
  // Constant lanes keep the vector in its register.
  Vector<T> values{};
#pragma GCC unroll 3
  for (int lane = 0; lane + 1 < lanes<T>; ++lane) {
    if (lane < count) values[lane] = from[lane];
  }
  return values;
}

template <class T>
static inline void store_first(T* to, Vector<T> values, int count) {
  if (count == lanes<T>) return store_vector(to, values);
#pragma GCC unroll 3
  for (int lane = 0; lane + 1 < lanes<T>; ++lane) {
    if (lane < count) to[lane] = values[lane];
  }
}
#endif

/// Hides from the compiler where a vector came from.
template <class V>
static inline V in_register(V values) {
#if defined(__aarch64__)
  asm("" : "+w"(values));
#elif defined(__x86_64__)
  asm("" : "+v"(values));
#else
  asm("" : "+m"(values));
#endif
  return values;
}

// Partial loads and stores that use plain moves for a whole vector: AVX2's masked ones are slow on AMD's processors.
template <class T>
static inline Vector<T> load_some(const T* from, int count) {
  return count == lanes<T> ? load_vector(from) : load_first(from, count);
}

template <class T>
static inline void store_some(T* to, Vector<T> values, int count) {
  count == lanes<T> ? store_vector(to, values) : store_first(to, values, count);
}

/// The lanes from `first` on, which is 0 or half of them. GCC would take a vector twice as wide through the stack.
static inline Vector<double> as_doubles(Vector<float> values, int first) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtps_pd(
      0xff, first == 0 ? _mm512_maskz_extractf32x8_ps(0xff, values, 0) : _mm512_maskz_extractf32x8_ps(0xff, values, 1));
#elif defined(__AVX2__)
  return _mm256_cvtps_pd(first == 0 ? _mm256_castps256_ps128(values) : _mm256_extractf128_ps(values, 1));
#else
  return first == 0 ? Vector<double>{values[0], values[1]} : Vector<double>{values[2], values[3]};
#endif
}
static inline Vector<double> as_doubles(Vector<double> values, int /*first*/) { return values; }

static inline Vector<float> as_floats(Vector<double> low, Vector<double> high) {
  using Half [[gnu::vector_size(vector_bytes / 2)]] = float;
  return [&]<int... lane>(std::integer_sequence<int, lane...> /*lanes*/) {
    return __builtin_shufflevector(__builtin_convertvector(low, Half), __builtin_convertvector(high, Half), lane...);
  }(std::make_integer_sequence<int, lanes<float>>());
}

/// Both halves of floats, folded into one vector of doubles.
template <auto fold, class V>
static inline Vector<double> folded_as_doubles(V values) {
  return sizeof(values[0]) == 4 ? fold(as_doubles(values, 0), as_doubles(values, lanes<double>))
                                : as_doubles(values, 0);
}

static inline Vector<double> load_as_doubles(const float* from) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtps_pd(0xff, _mm256_loadu_ps(from));
#elif defined(__AVX2__)
  return _mm256_cvtps_pd(_mm_loadu_ps(from));
#else
  return Vector<double>{from[0], from[1]};
#endif
}

/// Whether every lane is less than `limit`; NaN is not.
static inline bool all_less(Vector<float> values, float limit) {
#if defined(__AVX512F__)
  return _mm512_cmp_ps_mask(values, repeated(limit), _CMP_NLT_UQ) == 0;
#elif defined(__AVX2__)
  return _mm256_movemask_ps(_mm256_cmp_ps(values, repeated(limit), _CMP_NLT_UQ)) == 0;
#elif defined(__aarch64__)
  return vminvq_u32(vcltq_f32(values, repeated(limit))) != 0;
#else
  const auto is_less = values < limit;
  return (is_less[0] & is_less[1] & is_less[2] & is_less[3]) != 0;
#endif
}

/// Of `a` and then `b`, from lane `first` on.
template <class T, int first>
static inline Vector<T> every_other_lane(Vector<T> a, Vector<T> b) {
  return [&]<int... lane>(std::integer_sequence<int, lane...> /*lanes*/) {
    return __builtin_shufflevector(a, b, (first + 2 * lane)...);
  }(std::make_integer_sequence<int, lanes<T>>());
}

/// One of `a` and one of `b` in turn, from lane `first` on.
template <class T, int first>
static inline Vector<T> lanes_in_turn(Vector<T> a, Vector<T> b) {
  return [&]<int... lane>(std::integer_sequence<int, lane...> /*lanes*/) {
    return __builtin_shufflevector(a, b, (first + lane / 2 + lane % 2 * lanes<T>)...);
  }(std::make_integer_sequence<int, lanes<T>>());
}

/// Exchanges the odd runs of `run` lanes in `a` with the even ones in `b`.
template <int run, class V, int... lane>
static inline void exchange_runs(V& a, V& b, std::integer_sequence<int, lane...> /*lanes*/) {
  constexpr int count = sizeof...(lane);
  const V low = __builtin_shufflevector(a, b, ((lane & run) != 0 ? count + lane - run : lane)...);
  b = __builtin_shufflevector(a, b, ((lane & run) != 0 ? count + lane : lane + run)...);
  a = low;
}

template <class T, int run = lanes<T> / 2>
[[gnu::always_inline]] static inline void transpose_square(Vector<T>* rows) {
#pragma GCC unroll 16
  for (int row = 0; row < lanes<T>; ++row) {
    if ((row & run) == 0) exchange_runs<run>(rows[row], rows[row + run], std::make_integer_sequence<int, lanes<T>>());
  }
  if constexpr (run > 1) transpose_square<T, run / 2>(rows);
}

/// Folds the lanes in pairs.
template <class T, int run = lanes<T> / 2, class Fold>
static inline T fold_lanes(Vector<T> values, Fold fold) {
  Vector<T> others = values;
  exchange_runs<run>(values, others, std::make_integer_sequence<int, lanes<T>>());
  values = fold(values, others);
  if constexpr (run > 1) return fold_lanes<T, run / 2>(values, fold);
  return values[0];
}

/// `fold_lanes` of a square of vectors, which it overwrites, with a lane for each.
template <class T, int run = lanes<T> / 2, class Fold>
[[gnu::always_inline]] static inline Vector<T> fold_lanes_of_each(Vector<T>* rows, Fold fold) {
#pragma GCC unroll 8
  for (int row = 0; row < run; ++row) {
    exchange_runs<run>(rows[row], rows[row + run], std::make_integer_sequence<int, lanes<T>>());
    rows[row] = fold(rows[row], rows[row + run]);
  }
  if constexpr (run > 1) return fold_lanes_of_each<T, run / 2>(rows, fold);
  return rows[0];
}

}  // namespace tenon::detail::cpu
