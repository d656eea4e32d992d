#pragma once

#include "autograd/tensor_impl.hpp"

#include <tenon/state_dict.hpp>

namespace tenon::detail {

/// In order, with a tied tensor listed once.
TensorList without_duplicates(const TensorList& tensors);

/// Moves the elements that every handle to `x` sees, and its gradient.
void relocate(const Tensor& x, DeviceState& device, DType dtype, std::optional<MemoryFormat> format = {});

/// Copies `values` into `live` if they match key for key; otherwise throws a `ValueError` that names `owner`.
void load_whole_state(const char* owner, const StateDict& live, const StateDict& values);

}  // namespace tenon::detail
