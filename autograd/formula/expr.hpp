#pragma once

// The nodes of symbolic expressions, and what only the library's own formulas may use.

#include "kernels/ir/program_builder.hpp"

#include <tenon/expr.hpp>

namespace tenon::detail {

/// An expression is written for no particular dtype. Where two kinds meet, the later one wins.
enum class Kind : std::uint8_t {
  Weak,   ///< A constant.
  Truth,  ///< A bool.
  Index,  ///< An int64.
  Value,  ///< The type that the op computes in.
  Wide,   ///< A float64.
};

/// Whether a value differs along the reduced axes.
enum class Varies : std::uint8_t { ByRow, ByElement };

/// What a `Convert` makes of a value that may be complex.
enum class Part : std::uint8_t { Whole, Real, Imaginary, Conjugate, TimesI };

struct ExprNode final : Counted {
  Opcode opcode = Opcode::Constant;
  Kind kind = Kind::Weak;
  Kind argument_kind = Kind::Weak;  ///< What the arguments are converted to; a condition is always a truth.
  Varies varies = Varies::ByRow;
  int depth = 0;
  SmallVector<Expr, 3> args;
  Scalar constant = 0;
  std::size_t operand = 0;  ///< Of an `Input`.
  Part part = Part::Whole;

  // A `Convert` with either passes its first argument on, and changes only the gradient.
  bool is_detached = false;
  GradientRule rule;  ///< For the second argument.
};

Expr symbol(std::size_t operand, Kind kind = Kind::Value, Varies varies = Varies::ByElement);
Expr operation(Opcode opcode, std::initializer_list<Expr> args);
Expr as_kind(const Expr& x, Kind kind);
/// `node` over other arguments of the same kinds.
Expr with_arguments(const ExprNode& node, const SmallVector<Expr, 3>& args);

/// The symbol `x` as an operand that has one element for each row, or is a number.
inline Expr per_row(const Expr& x, Kind kind = Kind::Value) { return symbol(x.node().operand, kind, Varies::ByRow); }
/// The symbol `x` as an operand of another kind.
inline Expr read_as(const Expr& x, Kind kind) { return symbol(x.node().operand, kind); }

inline Expr row_sum(const Expr& x) { return operation(Opcode::ReduceSum, {x}); }
inline Expr row_max(const Expr& x) { return operation(Opcode::ReduceMax, {x}); }
inline Expr row_min(const Expr& x) { return operation(Opcode::ReduceMin, {x}); }
/// Has no gradient.
inline Expr row_product(const Expr& x) { return operation(Opcode::ReduceProd, {x}); }
inline Expr checked_index(const Expr& index, const Expr& size) { return operation(Opcode::CheckIndex, {index, size}); }
/// 0. Unless `condition` holds, the formula's name is reported as an `IndexError`; see `fail_index`.
inline Expr zero_if_valid(const Expr& condition) { return checked_index(where(condition, 0, -1), 1); }

/// `weight * x`, but 0 where an infinite `x` has no weight, as in the limit of p log p.
inline Expr weighted(const Expr& weight, const Expr& x) {
  return weight * where(weight == 0 && abs(x) == __builtin_inf(), 0, x);
}

// Only for the complex form of a formula.
Expr complex_part(const Expr& z, Part part);
inline Expr real_part(const Expr& z) { return complex_part(z, Part::Real); }
inline Expr imaginary_part(const Expr& z) { return complex_part(z, Part::Imaginary); }
inline Expr conjugate(const Expr& z) {
  return z.node().part == Part::Conjugate ? z.node().args[0] : complex_part(z, Part::Conjugate);
}
inline Expr times_i(const Expr& z) { return complex_part(z, Part::TimesI); }
inline Expr magnitude(const Expr& z) { return hypot(real_part(z), imaginary_part(z)); }

/// The two halves of `clamp`. A value on the bound keeps its whole gradient; NaN stays, and gets none.
Expr at_least(const Expr& x, const Expr& min);
Expr at_most(const Expr& x, const Expr& max);

/// The nodes that `roots` reach, each after its arguments.
std::vector<Expr> in_order(std::span<const Expr> roots);

/// The type of a kind's values when an op computes in `compute`: float32, float64 or int64.
DType type_of(Kind kind, DType compute) noexcept;

std::shared_ptr<Program> lower(std::span<const Expr> outputs, DType compute);

}  // namespace tenon::detail
