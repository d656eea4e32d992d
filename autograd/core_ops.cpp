// The few differentiable ops that autograd itself needs: casts, copies, reshapes and sums.

#include "autograd/core_ops.hpp"

#include "autograd/aliasing.hpp"
#include "autograd/formula/formula.hpp"
#include "runtime/primitives.hpp"

namespace tenon::detail {
namespace {

Tensor unchanged(const Tensor& grad) { return grad; }

Strides dense_strides(const View& like) { return detail::dense_strides(like.shape, like.strides); }

}  // namespace

Tensor copy_of(const char* op, const Tensor& x, const Strides& strides, DType dtype) {
  const View& from = view_of(x);
  const Route route = Route::for_destination(*from.device());
  View to = route.allocate(from.shape, strides, dtype);
  route.run(copy_launch(to, from, op));
  return taped(make_tensor(std::move(to)), op, x, unchanged);
}

Tensor cast(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x : copy_of("to", x, dense_strides(view_of(x)), dtype);
}

Tensor as_reals(const Tensor& x) {
  if (!x.is_complex()) return x;
  return rearranged("view_as_real", x, view_of(x).as_reals(), [](const Tensor& grad) { return as_complex(grad); });
}

Tensor as_complex(const Tensor& x) {
  std::optional<View> view = view_of(x).as_complex();
  if (!view) return as_complex(copy_of("contiguous", x, contiguous_strides(x.shape()), x.dtype()));
  return rearranged("view_as_complex", x, *std::move(view), [](const Tensor& grad) { return as_reals(grad); });
}

Tensor cast_gradient(const Tensor& gradient, DType dtype) {
  static const Formula& real = complex_builtin("real", real_part);
  if (is_complex(dtype) || !gradient.is_complex()) return cast(gradient, dtype);
  return real(Domain{.shape = gradient.shape(), .dtype = dtype, .operand_dtype = gradient.dtype()}, {gradient});
}

Tensor cloned(const Tensor& x) { return copy_of("clone", x, dense_strides(view_of(x)), x.dtype()); }

Tensor as_contiguous(const Tensor& x) {
  return x.is_contiguous() ? x : copy_of("contiguous", x, contiguous_strides(x.shape()), x.dtype());
}

Tensor in_format(const Tensor& x, MemoryFormat format) {
  const View& from = view_of(x);
  const Strides strides = format_strides(from.shape, format);
  if (from.strides == strides) return x;
  if (!same_steps(from.shape, from.strides, strides)) return copy_of("contiguous", x, strides, x.dtype());
  // The stride of a single channel is all that tells its format.
  return rearranged("contiguous", x, {from.storage, from.shape, strides, from.offset, from.dtype}, unchanged);
}

Tensor moved(const Tensor& x, DeviceState& device) {
  const View& from = view_of(x);
  if (from.device() == &device) return x;
  View to = current_session().allocate(device, from.shape, dense_strides(from), from.dtype);
  copy_elements(to, from, "to");
  return taped(make_tensor(std::move(to)), "to", x,
               [origin = Ref(from.device())](const Tensor& grad) { return moved(grad, *origin); });
}

Tensor reshaped(const Tensor& x, const Shape& shape) {
  const View& from = view_of(x);
  if (from.shape == shape) return x;
  std::optional<Strides> strides = reshaped_strides(from.shape, from.strides, shape);
  if (!strides) return reshaped(as_contiguous(x), shape);
  return rearranged("reshape", x, {from.storage, shape, *std::move(strides), from.offset, from.dtype, from.source},
                    reshaping_to(from.shape));
}

Tensor expanded(const Tensor& x, const Shape& shape) {
  return x.shape() == shape ? x : rearranged("expand", x, view_of(x).expanded(shape), unchanged);
}

Tensor sum_to(const Tensor& x, const Shape& shape) {
  static const Formula& total = complex_builtin("sum", [](const Expr& term) { return row_sum(term); });
  const AxisMask axes = broadcast_axes(shape, x.shape());
  if (axes == 0) return reshaped(x, shape);
  return total(Domain{x.shape(), x.dtype(), axes, shape}, {x});
}

const Formula& addition() {
  static const Formula& formula = complex_builtin("add", [](const Expr& a, const Expr& b) { return a + b; });
  return formula;
}

Tensor added(const Tensor& a, const Tensor& b) { return addition()(Domain{a.shape(), a.dtype()}, {a, b}); }

void add_into(const View& total, const View& term) { addition().write(total.dtype, {&total, &term}, {&total}); }

Tensor zeros_beside(const Tensor& x, const Shape& shape) {
  return make_tensor(filled(*view_of(x).device(), shape, 0, x.dtype()));
}

}  // namespace tenon::detail
