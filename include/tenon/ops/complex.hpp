#pragma once

// Complex tensors from real ones, and their parts.

#include <tenon/tensor.hpp>

// As in PyTorch, the gradient of a complex tensor is that of its real part plus i times that of its imaginary part.

namespace tenon {

/// The operands broadcast. Half types give complex64.
TENON_API Tensor complex(const TensorOrScalar& real, const TensorOrScalar& imag);
TENON_API Tensor polar(const TensorOrScalar& magnitude, const TensorOrScalar& angle);

/// Views. `real` of a real tensor is that tensor, and `imag` of one throws `DTypeError`.
TENON_API Tensor real(const Tensor& x);
TENON_API Tensor imag(const Tensor& x);
/// A view with both parts along a new last axis.
TENON_API Tensor view_as_real(const Tensor& x);
/// The reverse, of float32 or float64. The last axis must have size 2 and stride 1, and the other strides be even.
TENON_API Tensor view_as_complex(const Tensor& x);

/// A copy; or a real tensor itself.
TENON_API Tensor conj(const Tensor& x);
/// From -pi to pi.
TENON_API Tensor angle(const Tensor& x);
/// x / |x|, or 0.
TENON_API Tensor sgn(const Tensor& x);
/// `dot`, with the conjugate of `a`.
TENON_API Tensor vdot(const Tensor& a, const Tensor& b);

}  // namespace tenon
