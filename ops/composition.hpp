#pragma once

// What ops that are made of other ops share.

#include "autograd/core_ops.hpp"
#include "core/fail.hpp"
#include "ops/elementwise.hpp"

namespace tenon::detail {

inline Tensor with_an_axis(const Tensor& x) { return x.dim() == 0 ? reshaped(x, {1}) : x; }

/// `checked_axis`, as the public ops take it.
inline std::int64_t axis_of(const char* op, std::int64_t axis, const Tensor& x) {
  return static_cast<std::int64_t>(checked_axis(op, axis, x.shape()));
}

inline Shape with_size(Shape shape, std::int64_t axis, std::int64_t size) {
  shape[axis] = size;
  return shape;
}

/// `shape` with `sizes` in the place of `count` axes from `first` on.
inline Shape spliced(const Shape& shape, std::size_t first, std::size_t count, const Shape& sizes) {
  Shape result;
  result.append(std::span(shape.begin(), first));
  result.append(sizes);
  result.append(std::span(shape.begin() + first + count, shape.end()));
  return result;
}

/// `values`, whose last axis lies along `axis` of a tensor of that rank.
inline Tensor aligned_at(const Tensor& values, std::int64_t axis, std::int64_t rank) {
  Shape shape = values.shape();
  shape.resize(shape.size() + rank - 1 - axis, 1);
  return reshaped(values, shape);
}

/// In float32 for the narrower floating types, so that a result is rounded to them only once.
inline Tensor in_register_type(const Tensor& x) { return cast(x, backend::register_type(x.dtype())); }

/// The values of `exact` with the derivatives of `surrogate`, which has the same shape.
inline Tensor with_derivatives_of(const Tensor& exact, const Tensor& surrogate) {
  static const Formula& formula = builtin("copy", [](const Expr& value, const Expr& other) {
    return with_gradient(value, other, [](const Expr&, const Expr&, const Expr& g) { return g; });
  });
  return formula(Domain{exact.shape(), exact.dtype()}, {exact.detach(), surrogate});
}

/// `x`. Unless `condition` holds everywhere, `message` is reported as a bad index is.
template <const char* const& message>
Tensor checked_by(const Tensor& condition, const Tensor& x) {
  static const Formula& formula = complex_builtin(
      message, [](const Expr& holds, const Expr& value) { return value + zero_if_valid(read_as(holds, Kind::Truth)); });
  return formula(Domain{x.shape(), x.dtype()}, {condition, x});
}

}  // namespace tenon::detail
