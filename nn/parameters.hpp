#pragma once

// What modules, optimizers and averages all do with parameters.

#include "autograd/tensor_impl.hpp"

#include <tenon/state_dict.hpp>

namespace tenon::detail {

/// In order, with a tied tensor listed once.
TensorList without_duplicates(const TensorList& tensors);

/// What is made in this scope lasts as long as `owner`: beyond a compiled step, unless a frozen one has made `owner`.
class LastingAs {
 public:
  explicit LastingAs(const Tensor& owner) {
    if (!is_freezing() || owner.impl().trace.recording != modes.recording) at_once_.emplace();
  }

 private:
  std::optional<Unrecorded> at_once_;
};

/// Moves the elements that every handle to `x` sees, and its gradient.
void relocate(const Tensor& x, DeviceState& device, DType dtype, std::optional<MemoryFormat> format = {});

}  // namespace tenon::detail
