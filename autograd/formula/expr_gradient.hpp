#pragma once

// Symbolic differentiation of expressions.

#include "autograd/formula/expr.hpp"

#include <optional>

namespace tenon::detail {

/// An output of an expression, and the symbol that stands for its gradient.
struct Seed {
  Expr output;
  Expr gradient;
};

/// The gradient of operand number `operand`, which varies as that operand's symbol does; nothing if it is zero.
std::optional<Expr> differentiate(std::span<const Seed> seeds, std::size_t operand);

}  // namespace tenon::detail
