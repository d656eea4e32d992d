// Bitwise logic and shifts.

#include "core/fail.hpp"
#include "ops/elementwise.hpp"

#include <tenon/ops/maps.hpp>

namespace tenon {

using namespace detail;

namespace {

template <Opcode opcode>
Expr bit_operation(const Expr& a, const Expr& b) {
  return operation(opcode, {a, b});
}

Expr is_shift_count(const Expr& count) { return count >= 0 && count < 64; }

Expr shifted_left(const Expr& x, const Expr& count) {
  return where(is_shift_count(count), operation(Opcode::ShiftLeft, {x, count}), 0);
}

/// The opcode shifts zeros in, so a negative number goes through it inverted.
Expr shifted_with_sign(const Expr& x, const Expr& count) {
  const Expr signs = where(x < 0, -1, as_kind(0, Kind::Index));
  const Expr rest = operation(Opcode::ShiftRight, {operation(Opcode::BitXor, {x, signs}), count});
  return operation(Opcode::BitXor, {where(is_shift_count(count), rest, 0), signs});
}

template <auto function>
Tensor on_bits(const char* op, const TensorOrScalar& a, const TensorOrScalar& b,
               decltype(&logical_and) on_bools = nullptr) {
  const DType dtype = result_type({a, b});
  if (dtype == bool_ && on_bools != nullptr) return on_bools(a, b);
  require_integer(op, dtype, "the operands");
  return mapped_by<function>(op, Gives::Promoted, a, b);
}

}  // namespace

Tensor bitwise_and(const TensorOrScalar& a, const TensorOrScalar& b) {
  return on_bits<bit_operation<Opcode::BitAnd>>("bitwise_and", a, b, logical_and);
}

Tensor bitwise_or(const TensorOrScalar& a, const TensorOrScalar& b) {
  return on_bits<bit_operation<Opcode::BitOr>>("bitwise_or", a, b, logical_or);
}

Tensor bitwise_xor(const TensorOrScalar& a, const TensorOrScalar& b) {
  return on_bits<bit_operation<Opcode::BitXor>>("bitwise_xor", a, b, logical_xor);
}

Tensor bitwise_left_shift(const TensorOrScalar& a, const TensorOrScalar& b) {
  return on_bits<shifted_left>("bitwise_left_shift", a, b);
}

Tensor bitwise_right_shift(const TensorOrScalar& a, const TensorOrScalar& b) {
  return on_bits<shifted_with_sign>("bitwise_right_shift", a, b);
}

Tensor bitwise_not(const Tensor& x) {
  static const Formula& formula = builtin("bitwise_not", [](const Expr& a) { return -1 - a; });
  if (x.dtype() == bool_) return logical_not(x);
  require_integer("bitwise_not", x.dtype(), "the operand");
  return map(formula, Gives::Promoted, {x});
}

}  // namespace tenon
