#pragma once

// The differentiable ops that the tape itself needs. They check nothing.

#include "autograd/tensor_impl.hpp"

namespace tenon::detail {

/// On the device of `x`, with those strides and that dtype.
Tensor copy_of(const char* op, const Tensor& x, const Strides& strides, DType dtype);

class Formula;

/// A conversion returns `x` itself if nothing has to change.
Tensor cast(const Tensor& x, DType dtype);
Tensor moved(const Tensor& x, DeviceState& device);
Tensor as_contiguous(const Tensor& x);
Tensor in_format(const Tensor& x, MemoryFormat format);
Tensor reshaped(const Tensor& x, const Shape& shape);
Tensor expanded(const Tensor& x, const Shape& shape);
/// Undoes broadcasting from `shape`.
Tensor sum_to(const Tensor& x, const Shape& shape);

/// The parts of a complex tensor, as a view; any other tensor itself.
Tensor as_reals(const Tensor& x);
/// The reverse, which copies only if the layout allows no view.
Tensor as_complex(const Tensor& x);
/// `cast`, where the real tensor that a complex gradient is for takes its real part.
Tensor cast_gradient(const Tensor& gradient, DType dtype);

Tensor cloned(const Tensor& x);
const Formula& addition();
/// The two terms have one shape and dtype.
Tensor added(const Tensor& a, const Tensor& b);
void add_into(const View& total, const View& term);

/// With the dtype and device of `x`.
Tensor zeros_beside(const Tensor& x, const Shape& shape);

}  // namespace tenon::detail
