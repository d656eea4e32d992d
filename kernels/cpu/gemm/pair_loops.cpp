// Compiled with AVX512-BF16 and AMX. A pair of bfloat16s travels as the bits of a float, on which nothing computes.

#include "kernels/cpu/gemm/pair_loops.hpp"

#include "kernels/cpu/gemm/micro_kernel.hpp"

namespace tenon::detail::cpu {
namespace {

using std::int64_t;
using Half = std::uint16_t;
constexpr int side = lanes<float>;

struct PairProducts {
  static Vector<float> add_term(Vector<float> total, float left, Vector<float> right) {
    return _mm512_dpbf16_ps(total, __builtin_bit_cast(__m512bh, _mm512_set1_ps(left)),
                            __builtin_bit_cast(__m512bh, right));
  }
};

/// Up to a vector of pairs, from so many neighbouring halves.
Vector<float> load_pairs(const Half* from, int64_t halves) {
  const auto mask = static_cast<__mmask32>((std::uint64_t{1} << at_most(halves, int64_t{2} * side)) - 1);
  return __builtin_bit_cast(Vector<float>, _mm512_maskz_loadu_epi16(mask, from));
}

/// Into the low halves of the words.
Vector<std::uint32_t> load_singles(const Half* from, int count) {
  const __m256i halves = _mm256_maskz_loadu_epi16((1U << count) - 1, from);
  return __builtin_bit_cast(Vector<std::uint32_t>, _mm512_maskz_cvtepu16_epi32(0xffff, halves));
}

void copy_pairs(float* to, int64_t to_step, const Half* from, int64_t from_step, int64_t lines, int64_t depth) {
  for (; lines > 0; --lines, to += to_step, from += from_step) {
    for (int64_t k = 0; k < depth; k += int64_t{2} * side) {
      store_first(to + k / 2, load_pairs(from + k, depth - k), lanes_within<float>((depth - k + 1) / 2));
    }
  }
}

void transpose_pairs(float* to, int64_t to_step, const Half* from, int64_t from_step, int64_t lines, int64_t depth) {
  for (int64_t line = 0; line < lines; line += side) {
    const int height = lanes_within<float>(lines - line);
    for (int64_t k = 0; k < depth; k += int64_t{2} * side) {
      Vector<float> square[side];
#pragma GCC unroll 16
      for (int i = 0; i < side; ++i) {
        square[i] = i < height ? load_pairs(from + (line + i) * from_step + k, depth - k) : Vector<float>{};
        prefetch(from + (line + side + i) * from_step + k);
      }
      transpose_square<float>(square);
#pragma GCC unroll 16
      for (int i = 0; i < side; ++i) {
        if (k + int64_t{2} * i < depth) store_first(to + (k / 2 + i) * to_step + line, square[i], height);
      }
    }
  }
}

/// The pairs of so many neighbouring lines, of which `depth` terms are left.
Vector<float> load_interleaved(const Half* from, int64_t from_step, int count, int64_t depth) {
  Vector<std::uint32_t> words = load_singles(from, count);
  if (depth > 1) words |= load_singles(from + from_step, count) << 16U;
  return __builtin_bit_cast(Vector<float>, words);
}

void interleave_pairs(float* to, int64_t to_step, const Half* from, int64_t from_step, int64_t lines, int64_t depth) {
  for (; depth > 0; depth -= 2, to += to_step, from += 2 * from_step) {
    for (int64_t line = 0; line < lines; line += side) {
      const int count = lanes_within<float>(lines - line);
      store_first(to + line, load_interleaved(from + line, from_step, count, depth), count);
    }
  }
}

/// Into contiguous lines, which have room for whole vectors.
void interleave_into_lines(float* to, int64_t to_step, const Half* from, int64_t from_step, int64_t lines,
                           int64_t depth) {
  for (; depth > 0; depth -= int64_t{2} * side, to += side, from += from_step * 2 * side) {
    for (int64_t line = 0; line < lines; line += side) {
      const int count = lanes_within<float>(lines - line);
      Vector<float> square[side];
#pragma GCC unroll 16
      for (int64_t i = 0; i < side; ++i) {
        const Half* const pair = from + 2 * i * from_step + line;
        square[i] = 2 * i < depth ? load_interleaved(pair, from_step, count, depth - 2 * i) : Vector<float>{};
      }
      transpose_square<float>(square);
#pragma GCC unroll 16
      for (int i = 0; i < side; ++i) {
        if (i < count) store_vector(to + (line + i) * to_step, square[i]);
      }
    }
  }
}

void pack_pairs(MatrixSteps to, MatrixSteps from, int64_t lines, int64_t depth) {
  auto* const words = static_cast<float*>(to.first);
  const auto* const halves = static_cast<const Half*>(from.first);
  if (from.column_step != 1 && to.column_step == 1)
    return interleave_into_lines(words, to.row_step, halves, from.column_step, lines, depth);
  if (from.column_step != 1) return interleave_pairs(words, to.column_step, halves, from.column_step, lines, depth);
  if (to.column_step == 1) return copy_pairs(words, to.row_step, halves, from.row_step, lines, depth);
  transpose_pairs(words, to.column_step, halves, from.row_step, lines, depth);
}

/// The operand of `ldtilecfg`: all eight tiles are squares of words.
struct alignas(64) TileShapes {
  std::uint8_t palette = 1;
  std::uint8_t reserved[15]{};
  std::uint16_t row_bytes[16]{64, 64, 64, 64, 64, 64, 64, 64};
  std::uint8_t rows[16]{side, side, side, side, side, side, side, side};
};
constexpr TileShapes square_tiles;

/// Tiles 0 to 3 hold two by two squares of sums, 4 and 5 are of `a`, and 6 and 7 of `b`.
template <bool has_lower_half>
void multiply_crossing_of_tiles(const GemmBlock<float>& block, const float* a, const float* b, float* out) {
  const int64_t a_bytes = block.a_row_step * int64_t{sizeof(float)};
  const int64_t b_bytes = block.b_depth_step * int64_t{sizeof(float)};
  const int64_t out_bytes = block.out_row_step * int64_t{sizeof(float)};
  float* const lower = out + side * block.out_row_step;
  if (block.addend != nullptr) {
    _tile_loadd(0, out, out_bytes);
    _tile_loadd(1, out + side, out_bytes);
    if constexpr (has_lower_half) {
      _tile_loadd(2, lower, out_bytes);
      _tile_loadd(3, lower + side, out_bytes);
    }
  } else {
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
  }
  for (const float* const end = a + block.depth; a < end; a += side, b += side * block.b_depth_step) {
    _tile_loadd(4, a, a_bytes);
    _tile_stream_loadd(6, b, b_bytes);  // Each is used once, and would push `a` out of L1.
    _tile_dpbf16ps(0, 4, 6);
    _tile_stream_loadd(7, b + side, b_bytes);
    _tile_dpbf16ps(1, 4, 7);
    if constexpr (has_lower_half) {
      _tile_loadd(5, a + side * block.a_row_step, a_bytes);
      _tile_dpbf16ps(2, 5, 6);
      _tile_dpbf16ps(3, 5, 7);
    }
  }
  _tile_stored(0, out, out_bytes);
  _tile_stored(1, out + side, out_bytes);
  if constexpr (has_lower_half) {
    _tile_stored(2, lower, out_bytes);
    _tile_stored(3, lower + side, out_bytes);
  }
}

/// The panels are two tiles wide. An addend must be `out`.
void multiply_tiles(const GemmBlock<float>& block) {
  asm volatile("" ::: "memory");  // GCC's loads of tiles do not say that they read memory.
  _tile_loadconfig(&square_tiles);
  for (int64_t row = 0; row < block.rows; row += int64_t{2} * side) {
    const auto multiply =
        block.rows - row > side ? multiply_crossing_of_tiles<true> : multiply_crossing_of_tiles<false>;
    const float* b = block.b;
    for (int64_t column = 0; column < block.columns; column += int64_t{2} * side, b += block.b_panel_step) {
      multiply(block, block.a + row * block.a_row_step, b, block.out + row * block.out_row_step + column);
    }
  }
  _tile_release();  // Or else every switch of threads would save 8 KiB.
}

}  // namespace

const PackedHalfLoops bfloat16_pairs{2, pack_pairs, multiply_block<PairProducts, float>};
const PackedHalfLoops bfloat16_tiles{2, pack_pairs, multiply_tiles, side};

}  // namespace tenon::detail::cpu
