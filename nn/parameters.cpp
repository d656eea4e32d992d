// Removes duplicate parameters, and moves a tensor under all its handles.

#include "nn/parameters.hpp"

#include "core/address_index.hpp"
#include "runtime/primitives.hpp"

namespace tenon::detail {

TensorList without_duplicates(const TensorList& tensors) {
  AddressIndex seen;
  TensorList distinct;
  distinct.reserve(tensors.size());
  for (int i = 0; i < std::ssize(tensors); ++i) {
    if (seen.insert(&tensors[i].impl(), i) == i) distinct.push_back(tensors[i]);
  }
  return distinct;
}

void relocate(const Tensor& x, DeviceState& device, DType dtype, std::optional<MemoryFormat> format) {
  TensorImpl& impl = x.impl();
  const bool is_there = impl.view.device() == &device && impl.view.dtype == dtype;
  if (is_there && !format) return;
  const Strides strides = format ? format_strides(x.shape(), *format) : dense_strides(x.shape(), x.strides());
  if (is_there && x.strides() == strides) return;
  View moved = current_session().allocate(device, impl.view.shape, strides, dtype);
  copy_elements(moved, impl.view, "to");
  if (const Tensor gradient = x.grad(); gradient.defined()) relocate(gradient, device, dtype, format);
  impl.view = std::move(moved);
  impl.base = {};
  impl.trace.gradient_slot = Tensor();
}

}  // namespace tenon::detail
