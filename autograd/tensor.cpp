// The members of `Tensor` that launch no op of their own.

#include "autograd/host_access.hpp"
#include "autograd/tape.hpp"
#include "core/fail.hpp"
#include "runtime/primitives.hpp"

namespace tenon {

using detail::fail;
using detail::modes;
using detail::TensorImpl;

TensorImpl& TensorImpl::checked(TensorImpl* impl) {
  if (impl == nullptr)
    fail<ValueError>("the tensor is undefined: it was default-constructed, or is a gradient not yet computed");
  if (detail::is_freezing() && impl->trace.recording != modes.recording) modes.recorder->touch(*impl);
  return *impl;
}

Tensor detail::make_tensor(View&& view) { return Tensor(Ref<TensorImpl>::make(std::move(view))); }
Tensor detail::make_tensor(const View& view) { return Tensor(Ref<TensorImpl>::make(view)); }

TensorImpl& Tensor::impl() const { return TensorImpl::of(*this); }

TensorOrScalar::TensorOrScalar(Scalar number) : tensor_(detail::number(number)) {}

const Shape& Tensor::shape() const { return impl().view.shape; }
const Strides& Tensor::strides() const { return impl().view.strides; }
std::int64_t Tensor::dim() const { return std::ssize(shape()); }
std::int64_t Tensor::numel() const { return impl().view.numel(); }
DType Tensor::dtype() const { return impl().view.dtype; }
Device Tensor::device() const { return Device(detail::Ref(impl().view.device())); }
bool Tensor::is_contiguous() const { return impl().view.is_contiguous(); }

Tensor Tensor::detach() const {
  if (modes.host_access != nullptr && requires_grad()) modes.host_access->has_cut = true;
  return detail::make_tensor(impl().view);
}

std::int64_t Tensor::size(std::int64_t axis) const {
  const Shape& sizes = shape();
  if (sizes.empty()) fail<ShapeError>("size: axis {} is out of range for shape []", axis);
  return sizes[detail::checked_axis("size", axis, sizes)];
}

std::int64_t Tensor::stride(std::int64_t axis) const {
  if (shape().empty()) fail<ShapeError>("stride: axis {} is out of range for shape []", axis);
  return strides()[detail::checked_axis("stride", axis, shape())];
}

TensorOptions Tensor::options() const { return {dtype(), device()}; }

void Tensor::check_accessor(std::size_t rank) const {
  if (!device().is_cpu()) fail<DeviceError>("accessor: the tensor is on {}; use cpu()", impl().view.device()->id());
  if (shape().size() != rank) fail<ShapeError>("accessor: shape {} does not have {} axes", shape(), rank);
}

void Tensor::read(void* to, DType dtype, bool single) const {
  const detail::HostRead reading(single ? "item" : "to_vector");
  if (single && numel() != 1) fail<ShapeError>("item: shape {} has {} elements, not one", shape(), numel());
  detail::note_host_access(*this);
  detail::read_values(impl().view, to, dtype);
}

bool Tensor::requires_grad() const { return detail::requires_gradient(impl()); }

bool Tensor::is_leaf() const { return !requires_grad() || !impl().node; }

Tensor Tensor::requires_grad_(bool required) const {
  TensorImpl& self = impl();
  if (!is_leaf()) {
    if (!required) fail<AutogradError>("requires_grad_: only a leaf can stop requiring gradients; use detach()");
    return *this;
  }
  if (required && !detail::is_inexact(dtype())) {
    fail<DTypeError>("requires_grad_: only floating and complex tensors have gradients, and this one is {}", dtype());
  }
  self.requires_grad = required;
  self.is_frozen = !required;
  if (required) {
    self.base = {};
    self.is_untracked_view = false;
  }
  return *this;
}

const Tensor& detail::gradient_of(TensorImpl& x) {
  if (is_freezing()) modes.recorder->touch_gradient(x, true);
  return x.grad;
}

Tensor Tensor::grad() const { return detail::gradient_of(*this); }

void Tensor::set_grad(const Tensor& gradient) const {
  TensorImpl& self = impl();
  if (gradient.defined()) {
    if (gradient.shape() != shape()) {
      fail<ShapeError>("set_grad: gradient {} does not match tensor {}", gradient.shape(), shape());
    }
    if (gradient.dtype() != dtype()) {
      fail<DTypeError>("set_grad: a {} gradient does not match a {} tensor", gradient.dtype(), dtype());
    }
  }
  Tensor kept;
  if (gradient.defined()) {
    // Backward adds to it in place, on the leaf's device.
    detail::View view = detail::view_of(gradient);
    if (view.device() != self.view.device() || detail::is_broadcast(view.shape, view.strides) ||
        detail::overlaps_itself(view.shape, view.strides)) {
      view = detail::current_session().allocate(*self.view.device(), shape(), dtype());
      detail::copy_elements(view, detail::view_of(gradient));
    }
    kept = detail::make_tensor(std::move(view));
  }
  if (modes.recorder != nullptr) modes.recorder->touch_gradient(self, false);
  self.grad = std::move(kept);
}

HookHandle Tensor::register_hook(GradientHook hook) const {
  if (!requires_grad()) fail<AutogradError>("register_hook: the tensor does not require gradients");
  if (!hook) fail<ValueError>("register_hook: the hook is empty");
  TensorImpl& self = impl();
  std::shared_ptr<detail::Hooks>& hooks = self.node ? self.node->hooks(self.output) : self.hooks;
  if (!hooks) hooks = std::make_shared<detail::Hooks>();
  hooks->entries.emplace_back(++hooks->revision, std::move(hook));
  return HookHandle([weak = std::weak_ptr(hooks), id = hooks->revision] {
    if (const std::shared_ptr<detail::Hooks> all = weak.lock()) {
      all->revision += std::erase_if(all->entries, [&](const auto& entry) { return entry.first == id; });
    }
  });
}

void HookHandle::remove() const {
  if (remover_) remover_();
}

}  // namespace tenon
