#pragma once

// How a recorded step meets the program around it: what it took for granted, and what it left changed.

#include "autograd/loss_scale.hpp"
#include "compiler/graph.hpp"

#include <tenon/detail/step_values.hpp>

#include <optional>
#include <unordered_map>

namespace tenon::detail {

/// A plan's handle on a tensor that the function reached by itself.
class Capture {
 public:
  Capture() = default;
  explicit Capture(TensorImpl& tensor) noexcept : tensor_(&tensor) { ++tensor.trace.plan_handles; }
  Capture(Capture&&) noexcept = default;
  Capture& operator=(Capture other) noexcept {
    std::swap(tensor_, other.tensor_);
    return *this;
  }
  ~Capture() {
    if (tensor_) --tensor_->trace.plan_handles;
  }

  TensorImpl* get() const noexcept { return tensor_.get(); }
  /// Whether only plans still hold it, so that the function would now reach another tensor.
  bool is_dropped() const noexcept { return tensor_->trace.plan_handles >= tensor_->use_count(); }

 private:
  Ref<TensorImpl> tensor_;
};

/// An argument or a captured tensor.
struct TrackedTensor {
  enum class Gradient : std::uint8_t { Untouched, Replaced, Undefined, Defined };

  Capture capture;  ///< Empty for an argument.
  std::uint64_t storage_serial = 0;
  std::uint64_t autograd_state = 0;
  Gradient gradient = Gradient::Untouched;  ///< What the step first did with it, or found.
  Strides gradient_strides;
  std::shared_ptr<const LossScale> found_loss_scale;  ///< Of a gradient that was defined.

  std::optional<bool> sets_requires_grad;
  std::optional<Access> sets_gradient;               ///< Without a buffer, to undefined.
  std::shared_ptr<const LossScale> sets_loss_scale;  ///< Along with the gradient.
};

/// Elements that each call finds anew: an argument, or a gradient that the step reads.
struct Input {
  /// The function may have reached the same elements by itself, which one recording cannot tell. So a plan is pinned
  /// to where an input lay, until a recording with it elsewhere has matched.
  enum class Pin : std::uint8_t { None, UntilSeenElsewhere, Always };

  std::size_t tracked = 0;
  bool is_gradient = false;
  std::uint64_t storage_serial = 0;
  std::int64_t offset = 0;
  Pin pin = Pin::UntilSeenElsewhere;
  bool is_written = false;

  bool lies_at(const View& view) const { return view.storage->serial() == storage_serial && view.offset == offset; }
};

/// A buffer that outlives the call.
struct External {
  enum class Role : std::uint8_t {
    Captured,  ///< The same storage in every call.
    Constant,  ///< Host values that the step made.
    Input,
    Output,   ///< New in every call, and seen only through results and gradients.
    Escaped,  ///< New, and kept by the program in a way that a replay cannot repeat.
  };

  int buffer = 0;
  Role role = Role::Captured;
  Ref<Storage> storage;    ///< If captured or constant.
  std::size_t input = 0;   ///< If an input, the one that locates it,
  std::int64_t begin = 0;  ///< and its start in elements from that one's first.
  bool is_written = false;
};

struct FlagUse {
  Ref<HostFlag> flag;
  std::optional<bool> found;
  std::optional<bool> sets;
};

struct Boundary {
  std::vector<TrackedTensor> tracked_tensors;  ///< One for each argument, then the captured ones.
  std::vector<Input> inputs;
  std::vector<External> externals;
  std::unordered_map<const Storage*, bool> is_capture_written;  ///< For the externals that have a storage.
  std::vector<FlagUse> flags;
  std::vector<std::pair<Ref<Session>, SessionSettings>> sessions;
  std::vector<Access> results;  ///< Without a buffer if undefined.
  SmallVector<std::size_t, 4> list_sizes;

  TensorImpl& tensor(std::size_t tracked, const StepTensors& arguments) const {
    return tracked < arguments.size() ? arguments[tracked].impl() : *tracked_tensors[tracked].capture.get();
  }
  const View& view(const Input& input, const StepTensors& arguments) const {
    const TensorImpl& owner = tensor(input.tracked, arguments);
    return input.is_gradient ? view_of(owner.grad) : owner.view;
  }
};

}  // namespace tenon::detail
