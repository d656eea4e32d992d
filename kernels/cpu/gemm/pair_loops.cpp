// Compiled with AVX512-BF16. A pair of bfloat16s travels as the bits of a float, on which nothing computes.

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
      }
      transpose_square<float>(square);
#pragma GCC unroll 16
      for (int i = 0; i < side; ++i) {
        if (k + int64_t{2} * i < depth) store_first(to + (k / 2 + i) * to_step + line, square[i], height);
      }
    }
  }
}

void interleave_pairs(float* to, int64_t to_step, const Half* from, int64_t from_step, int64_t lines, int64_t depth) {
  for (; depth > 0; depth -= 2, to += to_step, from += 2 * from_step) {
    for (int64_t line = 0; line < lines; line += side) {
      const int count = lanes_within<float>(lines - line);
      Vector<std::uint32_t> words = load_singles(from + line, count);
      if (depth > 1) words |= load_singles(from + from_step + line, count) << 16U;
      store_first(to + line, __builtin_bit_cast(Vector<float>, words), count);
    }
  }
}

/// Words are neighbours along the depth only where the halves are.
void pack_pairs(MatrixSteps to, MatrixSteps from, int64_t lines, int64_t depth) {
  auto* const words = static_cast<float*>(to.first);
  const auto* const halves = static_cast<const Half*>(from.first);
  if (from.column_step != 1) return interleave_pairs(words, to.column_step, halves, from.column_step, lines, depth);
  if (to.column_step == 1) return copy_pairs(words, to.row_step, halves, from.row_step, lines, depth);
  transpose_pairs(words, to.column_step, halves, from.row_step, lines, depth);
}

}  // namespace

const PackedHalfLoops bfloat16_pairs{2, pack_pairs, multiply_block<PairProducts, float>};

}  // namespace tenon::detail::cpu
