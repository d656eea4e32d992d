#pragma once

// From an instruction of the scalar IR to a CUDA expression.

#include "kernels/ir/program_builder.hpp"

#include <array>
#include <string>

namespace tenon::detail::cuda {

/// The CUDA expression for an instruction that only computes: not an input, a reduction or an index check.
std::string expression(const Instruction& instruction, const std::array<std::string, 3>& args);

/// The value of register type `type` that the word named `word` holds.
std::string word_value(const std::string& word, DType type);

}  // namespace tenon::detail::cuda
