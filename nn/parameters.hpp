#pragma once

#include "autograd/tensor_impl.hpp"

namespace tenon::detail {

/// In order, with a tied tensor listed once.
TensorList without_duplicates(const TensorList& tensors);

/// Moves the elements that every handle to `x` sees, and its gradient.
void relocate(const Tensor& x, DeviceState& device, DType dtype);

}  // namespace tenon::detail
