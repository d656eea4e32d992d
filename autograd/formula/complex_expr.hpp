#pragma once

// Writes an expression over complex values as expressions over their parts.

#include "autograd/formula/expr.hpp"

namespace tenon::detail {

/// For each output its real part, and then its imaginary part if its bit is set in `complex_outputs`. The parts of
/// operand i are operands 2i and 2i + 1; without a bit in `complex_operands`, it has only the first.
std::vector<Expr> in_reals(const char* op, std::span<const Expr> outputs, std::uint64_t complex_outputs,
                           std::uint64_t complex_operands);

}  // namespace tenon::detail
