// Removes duplicate parameters, and moves a tensor under all its handles.

#include "nn/parameters.hpp"

#include "runtime/primitives.hpp"

#include <memory_resource>
#include <unordered_set>

namespace tenon::detail {

TensorList without_duplicates(const TensorList& tensors) {
  std::array<std::byte, 2048> first_block;
  std::pmr::monotonic_buffer_resource memory(first_block.data(), first_block.size());
  std::pmr::unordered_set<const TensorImpl*> seen(tensors.size(), &memory);
  TensorList distinct;
  distinct.reserve(tensors.size());
  for (const Tensor& x : tensors) {
    if (seen.insert(&x.impl()).second) distinct.push_back(x);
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
