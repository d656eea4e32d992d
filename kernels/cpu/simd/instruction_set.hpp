#pragma once

// The choice among the baseline, AVX2 and AVX-512 at run time.

#include "kernels/cpu/attention_loops.hpp"
#include "kernels/cpu/gemm/gemm_loops.hpp"
#include "kernels/cpu/map/vector_loops.hpp"

namespace tenon::detail::cpu {

enum class InstructionSet : std::uint8_t { Baseline, Avx2, Avx512 };

/// The best that this processor has and `TENON_CPU_ISA` allows. Throws `ValueError` if that names none.
InstructionSet instruction_set();

const VectorLoops& vector_loops();
/// A table of loops is null for the baseline, which leaves products to OpenBLAS.
const GemmLoopSet* gemm_loops();
const AttentionLoops* attention_loops();

}  // namespace tenon::detail::cpu
