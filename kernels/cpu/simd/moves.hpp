#pragma once

// Moves between memory of any floating dtype and vectors of its register type. See half.hpp for why all is static.

#include "kernels/cpu/simd/half.hpp"
#include "kernels/cpu/simd/simd.hpp"

#include <type_traits>

namespace tenon::detail::cpu {

struct Float16 {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

/// The type that values of a stored type are computed in.
template <class Stored>
using Widened = std::conditional_t<sizeof(Stored) == 2, float, Stored>;

using Halves [[gnu::vector_size(vector_bytes / 2)]] = std::uint16_t;

static inline Halves load_halves(const void* from, int count) {
  Halves values{};
  if (count == lanes<float>) {
    __builtin_memcpy(&values, from, sizeof values);
    return values;
  }
#if defined(__AVX512F__)
  return __builtin_bit_cast(Halves, _mm256_maskz_loadu_epi16((1U << count) - 1, from));
#else
  for (int lane = 0; lane < count; ++lane) values[lane] = static_cast<const std::uint16_t*>(from)[lane];
  return values;
#endif
}

static inline void store_halves(void* to, Halves values, int count) {
  if (count == lanes<float>) return static_cast<void>(__builtin_memcpy(to, &values, sizeof values));
#if defined(__AVX512F__)
  _mm256_mask_storeu_epi16(to, (1U << count) - 1, __builtin_bit_cast(__m256i, values));
#else
  for (int lane = 0; lane < count; ++lane) static_cast<std::uint16_t*>(to)[lane] = values[lane];
#endif
}

// AVX-512's conversions take a mask, since GCC 12 warns of the undefined vector in the plain forms.
static inline Vector<float> widened(Halves x, BFloat16 /*format*/) {
#if defined(__AVX512F__)
  const auto words = _mm512_maskz_cvtepu16_epi32(0xffff, __builtin_bit_cast(__m256i, x));
#elif defined(__AVX2__)
  const auto words = _mm256_cvtepu16_epi32(__builtin_bit_cast(__m128i, x));
#else
  const auto words = __builtin_convertvector(x, Vector<std::uint32_t>);
#endif
  return __builtin_bit_cast(Vector<float>, __builtin_bit_cast(Vector<std::uint32_t>, words) << 16U);
}

static inline Vector<float> widened(Halves x, Float16 /*format*/) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xffff, __builtin_bit_cast(__m256i, x));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(__builtin_bit_cast(__m128i, x));
#elif defined(__aarch64__)
  return vcvt_f32_f16(__builtin_bit_cast(float16x4_t, x));
#else
  return Vector<float>{from_float16(x[0]), from_float16(x[1]), from_float16(x[2]), from_float16(x[3])};
#endif
}

static inline Halves narrowed(Vector<float> x, BFloat16 /*format*/) {
  const auto bits = __builtin_bit_cast(Vector<std::uint32_t>, x);
  const Vector<std::uint32_t> rounded = (bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U;
  return __builtin_convertvector(x == x ? rounded : repeated(0x7fc0U), Halves);  // NOLINT(misc-redundant-expression)
}

static inline Halves narrowed(Vector<float> x, Float16 /*format*/) {
#if defined(__AVX512F__)
  return __builtin_bit_cast(Halves, _mm512_maskz_cvtps_ph(0xffff, x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
  return __builtin_bit_cast(Halves, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__)
  return __builtin_bit_cast(Halves, vcvt_f16_f32(x));
#else
  return Halves{to_float16(x[0]), to_float16(x[1]), to_float16(x[2]), to_float16(x[3])};
#endif
}

/// The first `count` lanes; the others are 0. With AVX-512, a move that `is_masked` does not branch on the count.
template <bool is_masked = false, class Stored>
static inline Vector<Widened<Stored>> load_widened(const Stored* from, int count = lanes<Widened<Stored>>) {
  if constexpr (sizeof(Stored) == 2) {
    return widened(load_halves(from, count), Stored{});
  } else {
    return is_masked ? load_first(from, count) : load_some(from, count);
  }
}

template <bool is_masked = false, class Stored>
static inline void store_narrowed(Stored* to, Vector<Widened<Stored>> values, int count = lanes<Widened<Stored>>) {
  if constexpr (sizeof(Stored) == 2) {
    store_halves(to, narrowed(values, Stored{}), count);
  } else {
    is_masked ? store_first(to, values, count) : store_some(to, values, count);
  }
}

/// Keeps a running pointer in one register. GCC would set up an address for each row of a square, on the stack.
template <class T>
[[gnu::always_inline]] static inline void advance(T*& pointer, std::int64_t step) {
  pointer += step;
  asm volatile("" : "+r"(pointer));
}

/// Of at most a square of vectors, whose rows start at `row_at(0)`, `row_at(1)` and so on, asked for in that order.
template <bool is_masked, class To, class RowAt>
[[gnu::always_inline]] static inline void transpose_rows(To* to, std::int64_t to_step, const RowAt& row_at, int rows,
                                                         int columns) {
  using T = Widened<To>;
  Vector<T> square[lanes<T>];
#pragma GCC unroll 16
  for (int i = 0; i < lanes<T>; ++i) {
    square[i] = i < rows ? load_widened<is_masked>(row_at(i), columns) : Vector<T>{};
  }
  transpose_square<T>(square);
#pragma GCC unroll 16
  for (int i = 0; i < lanes<T>; ++i) {
    if (i == columns) break;
    store_narrowed<is_masked>(to, square[i], rows);
    advance(to, to_step);
  }
}

/// to[column * to_step + row] = from[row * from_step + column], a square of vectors at a time.
template <class To, class From>
static void copy_transposed(To* to, std::int64_t to_step, const From* from, std::int64_t from_step, std::int64_t rows,
                            std::int64_t columns) {
  constexpr int side = lanes<Widened<To>>;
  for (std::int64_t row = 0; row < rows; row += side) {
    const int height = lanes_within<Widened<To>>(rows - row);
    for (std::int64_t column = 0; column < columns; column += side) {
      const int width = lanes_within<Widened<To>>(columns - column);
      const From* source = from + row * from_step + column;
      const auto row_at = [&](int i) {
        if (i > 0) advance(source, from_step);
        return source;
      };
      To* target = to + column * to_step + row;
      // With AVX-512, masked moves of floats measure faster even for a whole square.
      if ((vector_bytes < 64 || !std::is_same_v<To, From>) && height == side && width == side) {
        transpose_rows<false>(target, to_step, row_at, side, side);
      } else {
        transpose_rows<true>(target, to_step, row_at, height, width);
      }
    }
  }
}

/// Transposes between `count` long lines and the short rows that follow each other in memory, so many elements of each
/// line as make whole vectors. `count` is a power of two, and each round of shuffles moves one bit of a position.
template <int count, bool to_lines, class T>
static void transpose_short_rows(T* to, const T* from, std::int64_t length, std::int64_t line_step) {
  for (std::int64_t done = 0; done + lanes<T> <= length; done += lanes<T>) {
    const auto in_lines = [=](int i) { return i * line_step + done; };
    const auto in_rows = [=](int i) { return done * count + i * lanes<T>; };
    Vector<T> values[count];
#pragma GCC unroll 8
    for (int i = 0; i < count; ++i) values[i] = load_vector(from + (to_lines ? in_rows(i) : in_lines(i)));
#pragma GCC unroll 3
    for (int round = 1; round < count; round *= 2) {
      Vector<T> next[count];
#pragma GCC unroll 4
      for (int i = 0; i < count / 2; ++i) {
        if constexpr (to_lines) {
          next[i] = every_other_lane<T, 0>(values[2 * i], values[2 * i + 1]);
          next[count / 2 + i] = every_other_lane<T, 1>(values[2 * i], values[2 * i + 1]);
        } else {
          next[2 * i] = lanes_in_turn<T, 0>(values[i], values[count / 2 + i]);
          next[2 * i + 1] = lanes_in_turn<T, lanes<T> / 2>(values[i], values[count / 2 + i]);
        }
      }
#pragma GCC unroll 8
      for (int i = 0; i < count; ++i) values[i] = next[i];
    }
#pragma GCC unroll 8
    for (int i = 0; i < count; ++i) store_vector(to + (to_lines ? in_lines(i) : in_rows(i)), values[i]);
  }
}

/// False, having done nothing, unless so many lines of this length can be moved so.
template <bool to_lines, class T>
[[gnu::always_inline]] static inline bool transpose_if_short(T* to, const T* from, std::int64_t count,
                                                             std::int64_t length, std::int64_t line_step) {
  if (count >= lanes<T> || length % lanes<T> != 0) return false;
  if (count == 2) transpose_short_rows<2, to_lines>(to, from, length, line_step);
  if (count == 4) transpose_short_rows<4, to_lines>(to, from, length, line_step);
  if (count == 8) transpose_short_rows<8, to_lines>(to, from, length, line_step);
  return count == 2 || count == 4 || count == 8;
}

/// Copies contiguous lines as whole or masked vectors, which matters for short ones.
template <class To, class From>
static void copy_lines(To* to, std::int64_t to_step, const From* from, std::int64_t from_step, std::int64_t lines,
                       std::int64_t length) {
  constexpr int width = lanes<Widened<To>>;
  const std::int64_t body = length / width * width;
  const auto tail = static_cast<int>(length % width);
  for (; lines > 0; --lines, to += to_step, from += from_step) {
    for (std::int64_t i = 0; i < body; i += width) store_narrowed(to + i, load_widened(from + i));
    if (tail > 0) store_narrowed<true>(to + body, load_widened<true>(from + body, tail), tail);
  }
}

}  // namespace tenon::detail::cpu
