#pragma once

// What a `Tensor` points to: a view with its history.

#include "runtime/modes.hpp"
#include "runtime/view.hpp"

#include <tenon/tensor.hpp>

namespace tenon::detail {

struct LossScale;
class Node;

struct Hooks {
  std::vector<std::pair<std::uint64_t, GradientHook>> entries;
  std::uint64_t revision = 0;  ///< Counts additions and removals.
};

/// All that frozen steps keep with a tensor. `Recorder::touch` is the only call that a tensor makes into them.
struct TraceState {
  std::uint64_t recording = modes.recording;  ///< The number of the recording that made it, or 0.
  /// How many of the handles are plans', which tells a plan when the program has dropped a captured tensor.
  std::atomic<int> plan_handles = 0;
  Tensor gradient_slot;  ///< Where plans put a leaf's gradient; it outlasts `zero_grad`.
};

struct TensorImpl final : Counted, Recycled<TensorImpl> {
  explicit TensorImpl(View&& elements) noexcept : view(std::move(elements)) {}
  explicit TensorImpl(const View& elements) : view(elements) {}
  /// Over the whole of `storage`, in row-major order.
  TensorImpl(Ref<Storage> storage, const Shape& shape, DType dtype)
      : view{std::move(storage), shape, contiguous_strides(shape), 0, dtype} {}

  /// `Tensor::impl`, inline: every op asks for it many times.
  static TensorImpl& of(const Tensor& x) { return of(x.impl_.get()); }
  static TensorImpl& of(TensorImpl* impl) { return impl != nullptr && !is_freezing() ? *impl : checked(impl); }
  [[gnu::noinline]] static TensorImpl& checked(TensorImpl* impl);
  static const Tensor& unwrap(const TensorOrScalar& value) noexcept { return value.tensor_; }
  static Membership& membership(Tensor& variable) noexcept { return variable.member_; }
  static Tensor& variable_with(Membership& membership) noexcept {
    static_assert(std::is_standard_layout_v<Tensor>);
    return reinterpret_cast<Tensor&>(membership);
  }

  View view;
  TraceState trace;
  bool is_number = false;  ///< Promotes as a number does: a floating argument of a compiled step.

  // The op that made it. A view's is stale once `rewrites` differs from its base's.
  Ref<Node> node;
  int output = 0;
  Ref<TensorImpl> base;
  std::uint64_t rewrites = 0;
  bool is_untracked_view = false;  ///< Of a tensor that requires gradients, made under `NoGrad`.

  // As a leaf.
  bool requires_grad = false;
  bool is_frozen = false;  ///< By `requires_grad_(false)`, which registering it as a parameter does not undo.
  Tensor grad;
  std::shared_ptr<const LossScale> loss_scale;  ///< Of the backward passes that made `grad`, if they had one.
  std::shared_ptr<Hooks> hooks;
};

Tensor make_tensor(View&& view);
Tensor make_tensor(const View& view);
inline const View& view_of(const Tensor& x) { return TensorImpl::of(x).view; }

/// `x.grad()` without a handle of its own.
const Tensor& gradient_of(TensorImpl& x);
inline const Tensor& gradient_of(const Tensor& x) { return gradient_of(TensorImpl::of(x)); }

/// A number as an operand: it has no storage, and only ops may see it.
inline Tensor number(Scalar value) { return make_tensor(View::scalar(value)); }

/// A borrowed tensor, so that listing operands counts no references.
class TensorRef {
 public:
  TensorRef(const Tensor& tensor) noexcept : tensor_(&tensor) {}
  TensorRef(const TensorOrScalar& value) noexcept : tensor_(&TensorImpl::unwrap(value)) {}

  const Tensor& operator*() const noexcept { return *tensor_; }
  const Tensor* operator->() const noexcept { return tensor_; }

 private:
  const Tensor* tensor_;
};

using Operands = SmallVector<TensorRef, 8>;

inline Operands borrow(const TensorList& tensors) {
  Operands operands;
  operands.append(tensors);
  return operands;
}

}  // namespace tenon::detail
