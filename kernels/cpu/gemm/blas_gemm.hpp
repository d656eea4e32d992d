#pragma once

// GEMM by OpenBLAS.

#include "kernels/cpu/gemm/gemm.hpp"
#include "kernels/cpu/simd/instruction_set.hpp"

namespace tenon::detail::cpu {

inline constexpr const char* too_large_for_blas = "a size or stride does not fit OpenBLAS's 32-bit integers";

/// That of the kernels which OpenBLAS chose. It falls back on very old ones for a processor that it does not know.
InstructionSet blas_instruction_set();

/// The rows of `out` must be contiguous, and an addend must be `out` itself.
template <class T>
void multiply_with_blas(const Gemm<T>& product);

}  // namespace tenon::detail::cpu
