// Copies: into new elements of another dtype or device, or over existing ones.

#include "autograd/aliasing.hpp"
#include "autograd/core_ops.hpp"
#include "core/fail.hpp"
#include "ops/elementwise.hpp"
#include "ops/in_place.hpp"

namespace tenon {

using namespace detail;

const Tensor& detail::overwrite(const char* op, const Tensor& x, Tensor source) {
  while (source.dim() > x.dim() && source.shape()[0] == 1) source = source[0];
  if (!broadcasts_to(source.shape(), x.shape())) {
    fail<ShapeError>("{}: shape {} does not broadcast to {}", op, source.shape(), x.shape());
  }
  if (is_number(source)) require_fits(op, view_of(source).scalar_value(), x.dtype());
  check_writable(op, x);
  assign(op, x, source, OldValue::Discarded);
  return x;
}

Tensor Tensor::to(DType dtype) const { return cast(*this, dtype); }
Tensor Tensor::to(const Device& device) const { return moved(*this, device.state()); }
Tensor Tensor::cpu() const { return moved(*this, host_device()); }
Tensor Tensor::contiguous() const { return as_contiguous(*this); }
Tensor Tensor::clone() const { return cloned(*this); }

Tensor Tensor::contiguous(MemoryFormat format) const {
  if (format == channels_last && dim() != 4) {
    fail<ShapeError>("contiguous: channels_last is for shapes [N, C, H, W], not {}", shape());
  }
  return in_format(*this, format);
}

bool Tensor::is_contiguous(MemoryFormat format) const {
  if (format == contiguous_format) return is_contiguous();
  return dim() == 4 && (numel() == 0 || same_steps(shape(), strides(), format_strides(shape(), format)));
}

const Tensor& detail::copy_(const Tensor& x, const Tensor& source) { return overwrite("copy_", x, source); }
const Tensor& detail::zero_(const Tensor& x) { return overwrite("zero_", x, number(0)); }

const Tensor& detail::fill_(const Tensor& x, const TensorOrScalar& value) {
  const Tensor& filler = TensorImpl::unwrap(value);
  if (filler.dim() > 0) fail<ShapeError>("fill_: the value must have no axes, but has shape {}", filler.shape());
  return overwrite("fill_", x, filler);
}

Tensor& Tensor::operator=(const Tensor& source) && {
  copy_(source);
  return *this;
}

Tensor& Tensor::operator=(Scalar value) && {
  fill_(value);
  return *this;
}

}  // namespace tenon
