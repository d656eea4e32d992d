#pragma once

// GEMM of bfloat16 with AVX512-BF16 or AMX, which multiply two neighbouring terms of each sum at once.

#include "kernels/cpu/gemm/gemm_loops.hpp"
#include "kernels/cpu/gemm/matrix_loops.hpp"

namespace tenon::detail::cpu {

/// How the blocks of a half type are packed into 32-bit words, and multiplied.
struct PackedHalfLoops {
  std::int64_t terms_per_word;
  /// From [lines, depth] to [lines, words], each with a unit step on one axis. A missing term is 0.
  MatrixCopy pack;
  void (*multiply)(const GemmBlock<float>& block);  ///< Its depth counts words.
  /// With tiles of this side, rows of `a` are contiguous, and all three sizes are padded to whole ones. Else 0.
  std::int64_t tile_side = 0;
};

extern const PackedHalfLoops bfloat16_pairs;
extern const PackedHalfLoops bfloat16_tiles;

}  // namespace tenon::detail::cpu
