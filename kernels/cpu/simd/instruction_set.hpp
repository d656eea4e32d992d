#pragma once

// The choice among the baseline, AVX2 and AVX-512 at run time. On aarch64 the baseline is NEON.

#include "kernels/cpu/attention/attention_loops.hpp"
#include "kernels/cpu/convolution/convolution_loops.hpp"
#include "kernels/cpu/fft/fft_loops.hpp"
#include "kernels/cpu/gemm/gemm_loops.hpp"
#include "kernels/cpu/gemm/matrix_loops.hpp"
#include "kernels/cpu/gemm/pair_loops.hpp"
#include "kernels/cpu/linalg/small_matrix_loops.hpp"
#include "kernels/cpu/map/vector_loops.hpp"
#include "kernels/cpu/pooling/pooling_loops.hpp"

namespace tenon::detail::cpu {

enum class InstructionSet : std::uint8_t { Baseline, Avx2, Avx512 };

/// The best that this processor has and `TENON_CPU_ISA` allows. Throws `ValueError` if that names none.
InstructionSet instruction_set();
/// As people write it, such as "AVX2". Empty for a baseline that has no fused multiply-add.
const char* instruction_set_name();

const VectorLoops& vector_loops();
const GemmLoopSet& gemm_loops();
/// For a floating dtype.
const MatrixLoops& matrix_loops(DType dtype);
/// For a half type. Without tiles, its panels are as wide as those of float32.
PackedHalfLoops packed_half_loops(DType dtype);
const AttentionLoops& attention_loops();
const ConvolutionLoopSet& convolution_loops();
const PoolingLoopSet& pooling_loops();
const FftLoopSet& fft_loops();
const SmallMatrixLoopSet& small_matrix_loops();

/// Of a set that has loops for floats and for doubles.
template <class T, class LoopSet>
const auto& loops_in(const LoopSet& set) {
  if constexpr (sizeof(T) == 4) {
    return set.floats;
  } else {
    return set.doubles;
  }
}

}  // namespace tenon::detail::cpu
