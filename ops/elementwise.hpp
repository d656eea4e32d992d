#pragma once

// What all elementwise ops share: broadcasting, promotion, and their in-place forms.

#include "autograd/formula/formula.hpp"
#include "ops/typing.hpp"

namespace tenon::detail {

/// How the result's dtype follows from the promoted operands.
enum class Gives : std::uint8_t { Promoted, Floating, Bool };

Shape broadcast_shape(const char* op, const Operands& operands);
Domain map_domain(const char* op, Gives gives, const Operands& operands);

inline Tensor map(const Formula& formula, Gives gives, const Operands& operands) {
  return formula(map_domain(formula.name(), gives, operands), operands);
}

/// One formula for each function, made on its first call.
template <auto function, class... Tensors>
Tensor mapped_by(const char* name, Gives gives, const Tensors&... operands) {
  static const Formula& formula = builtin(name, function);
  return map(formula, gives, {operands...});
}

/// Writes the formula's result into `x`, which is among the operands.
const Tensor& map_in_place(const char* op, const Formula& formula, Gives gives, const Tensor& x,
                           const Operands& operands);

/// Copies `source`, a tensor that broadcasts to `x` or a number, over it.
const Tensor& overwrite(const char* op, const Tensor& x, Tensor source);

/// An operand that reads no memory: `first` plus coordinates times `strides`.
inline Tensor position_operand(const Shape& shape, const Strides& strides, std::int64_t first = 0) {
  return make_tensor(View::positions(shape, strides, first));
}
/// Each element's row-major position.
inline Tensor position_operand(const Shape& shape) { return make_tensor(View::positions(shape)); }
/// Each element's coordinate along one axis.
Tensor coordinate_operand(const Shape& shape, std::size_t axis);

/// For an optional operand.
inline Tensor or_number(const Tensor& x, Scalar otherwise) { return x.defined() ? x : number(otherwise); }

inline bool is_number(const Tensor& x) { return view_of(x).source == Source::Scalar; }

}  // namespace tenon::detail
