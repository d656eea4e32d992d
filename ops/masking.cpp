// Ops that choose elements by a condition.

#include "autograd/core_ops.hpp"
#include "core/fail.hpp"
#include "ops/elementwise.hpp"
#include "ops/gathering.hpp"
#include "ops/in_place.hpp"
#include "runtime/primitives.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/reductions.hpp>

#include <algorithm>

namespace tenon {

using namespace detail;

namespace {

Expr choose(const Expr& condition, const Expr& a, const Expr& b) {
  return where(read_as(condition, Kind::Truth), a, b);
}

const Formula& mask_filler() {
  static const Formula& formula = complex_builtin("masked_fill", choose);
  return formula;
}

/// The value in the dtype of `x`, which it must not promote.
Tensor fill_value(const char* op, const Tensor& x, const Tensor& mask, TensorRef value) {
  require_bool(op, mask.dtype(), "the mask");
  if (value->dim() > 0) fail<ShapeError>("{}: the value must have no axes, but has shape {}", op, value->shape());
  if (!is_number(*value)) return cast(*value, x.dtype());
  const Scalar filler = view_of(*value).scalar_value();
  require_fits(op, filler, x.dtype());
  if (is_inexact(x.dtype())) return *value;
  return x.dtype() == bool_ ? number(filler.to<bool>()) : number(filler.to<std::int64_t>());
}

Tensor triangle(const Formula& formula, const Tensor& x, std::int64_t diagonal) {
  if (x.dim() < 2) fail<ShapeError>("{}: shape {} needs at least 2 axes", formula.name(), x.shape());
  const std::int64_t shift = std::clamp(diagonal, -x.size(-2), x.size(-1));
  return formula(Domain{x.shape(), x.dtype()}, {x, position_operand({x.size(-2), x.size(-1)}, {-1, 1}, -shift)});
}

}  // namespace

Tensor detail::true_positions(const char* op, const Tensor& mask) {
  static const Formula& slot = builtin("nonzero", [](const Expr& is_kept, const Expr& seen, const Expr& spare) {
    return choose(is_kept, seen - 1, spare);
  });
  const HostRead reading(op);
  const Tensor flat = mask.flatten();
  const Tensor seen = cumsum(flat, 0);
  const std::int64_t count = flat.numel() == 0 ? 0 : seen[-1].item<std::int64_t>();
  // All other positions land in one spare slot at the end.
  const TensorOptions options{.dtype = int64, .device = seen.device()};
  const Tensor slots = slot(Domain{flat.shape(), int64}, {flat, seen, number(count)});
  return empty({count + 1}, options).scatter_(0, slots, arange(flat.numel(), options)).narrow(0, 0, count);
}

Tensor where(const Tensor& condition, const TensorOrScalar& a, const TensorOrScalar& b) {
  static const Formula& formula = complex_builtin("where", choose);
  require_bool("where", condition.dtype(), "the condition");
  return formula(Domain{broadcast_shape("where", {condition, a, b}), result_type({a, b})}, {condition, a, b});
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, const TensorOrScalar& value) {
  const Tensor filler = fill_value("masked_fill", x, mask, value);
  return mask_filler()(Domain{broadcast_shape("masked_fill", {x, mask}), x.dtype()}, {mask, filler, x});
}

const Tensor& detail::masked_fill_(const Tensor& x, const Tensor& mask, const TensorOrScalar& value) {
  const Tensor filler = fill_value("masked_fill_", x, mask, value);
  return map_in_place("masked_fill_", mask_filler(), Gives::Promoted, x, {mask, filler, x});
}

Tensor tril(const Tensor& x, std::int64_t diagonal) {
  static const Formula& formula = complex_builtin(
      "tril", [](const Expr& a, const Expr& above) { return where(read_as(above, Kind::Index) <= 0, a, 0); });
  return triangle(formula, x, diagonal);
}

Tensor triu(const Tensor& x, std::int64_t diagonal) {
  static const Formula& formula = complex_builtin(
      "triu", [](const Expr& a, const Expr& above) { return where(read_as(above, Kind::Index) >= 0, a, 0); });
  return triangle(formula, x, diagonal);
}

Tensor Tensor::where(const Tensor& condition, const TensorOrScalar& other) const {
  return tenon::where(condition, *this, other);
}

Tensor masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& source) {
  const char* const op = "masked_scatter: the source has too few elements";
  require_bool("masked_scatter", mask.dtype(), "the mask");
  require_same_dtype("masked_scatter", x, source);
  const Shape shape = broadcast_shape("masked_scatter", {x, mask});
  const Tensor chosen = expanded(mask, shape).flatten();
  // The other places read a spare first element, so that even an empty source has one for them.
  const Tensor values =
      gathered(op, cat({source.new_zeros({1}), source.flatten()}), 0, where(chosen, cumsum(chosen, 0), 0));
  return where(mask, reshaped(values, shape), x);
}

Tensor masked_select(const Tensor& x, const Tensor& mask) {
  require_bool("masked_select", mask.dtype(), "the mask");
  const Shape shape = broadcast_shape("masked_select", {x, mask});
  const Tensor positions = true_positions("masked_select", expanded(mask, shape));
  return gathered("masked_select", expanded(x, shape).flatten(), 0, positions);
}

Tensor nonzero(const Tensor& x) {
  static const Formula& coordinate = builtin("nonzero", [](const Expr& position, const Expr& step, const Expr& size) {
    return operation(Opcode::Mod, {position / step, size});
  });
  const Tensor positions = true_positions("nonzero", cast(x, bool_));
  const TensorOptions beside{.device = positions.device()};
  return coordinate(Domain{{positions.numel(), x.dim()}, int64},
                    {positions.unsqueeze(1), tensor(contiguous_strides(x.shape()), {x.dim()}, beside),
                     tensor(x.shape(), {x.dim()}, beside)});
}

}  // namespace tenon
