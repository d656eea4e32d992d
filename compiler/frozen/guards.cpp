// Checks a call's arguments and host state against those of a recording.

#include "compiler/frozen/guards.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

void write_tensor_key(const TensorImpl& tensor, std::vector<std::int64_t>& key) {
  const View& view = tensor.view;
  key.insert(key.end(), {std::ssize(view.shape), static_cast<std::int64_t>(view.dtype), Word::of(view.device()).integer,
                         static_cast<std::int64_t>(autograd_state(tensor))});
  // Fused attention copies half-precision operands that its kernels could not read in place.
  key.push_back(is_half(view.dtype) && !view.device()->is_host() && !view.is_aligned(16) ? 1 : 0);
  key.insert(key.end(), view.shape.begin(), view.shape.end());
  key.insert(key.end(), view.strides.begin(), view.strides.end());
}

bool state_holds(const TrackedTensor& tracked, const TensorImpl& tensor) {
  if (tracked.capture.get() != nullptr && autograd_state(tensor) != tracked.autograd_state) return false;
  if (tracked.gradient == TrackedTensor::Gradient::Undefined) return !tensor.grad.defined();
  if (tracked.gradient != TrackedTensor::Gradient::Defined) return true;
  return tensor.grad.defined() && tensor.grad.strides() == tracked.gradient_strides &&
         tensor.loss_scale == tracked.found_loss_scale;
}

/// Whether an input that has moved now meets something that it was apart from in the recording.
bool is_entangled(const Boundary& boundary, const Input& input, const StepTensors& arguments) {
  const View& view = boundary.view(input, arguments);
  const auto meets_capture = [&](const External& other) {
    return other.storage == view.storage && (other.is_written || input.is_written);
  };
  const auto meets_input = [&](const Input& other) {
    const bool is_in_key = &other == &input || (!other.is_gradient && !input.is_gradient);
    return !is_in_key && may_overlap(view, boundary.view(other, arguments));
  };
  return std::ranges::any_of(boundary.externals, meets_capture) || std::ranges::any_of(boundary.inputs, meets_input);
}

bool is_captured(const Boundary& boundary, const Tensor& argument) {
  if (!argument.defined() || argument.impl().trace.plan_handles == 0) return false;
  return std::ranges::any_of(boundary.tracked_tensors,
                             [&](const TrackedTensor& x) { return x.capture.get() == &argument.impl(); });
}

}  // namespace

std::uint64_t autograd_state(const TensorImpl& tensor) {
  const bool base_has_history = tensor.base && (tensor.base->requires_grad || tensor.base->node);
  const std::array<bool, 8> flags{tensor.requires_grad, static_cast<bool>(tensor.node), tensor.is_untracked_view,
                                  base_has_history, tensor.is_number};
  auto state = std::bit_cast<std::uint64_t>(flags);
  if (!tensor.hooks) return state;
  for (const auto& [id, hook] : tensor.hooks->entries) {
    state = mix_hash(mix_hash(state, static_cast<std::int64_t>(id)),
                     static_cast<std::int64_t>(tensor.view.storage->serial()));
  }
  return state;
}

void write_call_key(const StepArguments& arguments, std::vector<std::int64_t>& key) {
  key.assign({Word::of(&current_session()).integer, static_cast<std::int64_t>(modes.gradients),
              static_cast<std::int64_t>(*modes.autocast), static_cast<std::int64_t>(modes.autocast.is_chosen()),
              static_cast<std::int64_t>(modes.phase), std::ssize(arguments.values)});
  key.insert(key.end(), arguments.values.begin(), arguments.values.end());
  for (const Tensor& argument : arguments.tensors) {
    key.push_back(argument.defined() ? -1 : -2);
    if (!argument.defined()) continue;
    write_tensor_key(argument.impl(), key);
    const View& view = view_of(argument);
    for (const Tensor* earlier = arguments.tensors.begin(); earlier != &argument; ++earlier) {
      if (!earlier->defined() || !(earlier->is_same(argument) || may_overlap(view, view_of(*earlier)))) continue;
      key.insert(key.end(), {earlier - arguments.tensors.begin(), view.offset - view_of(*earlier).offset,
                             static_cast<std::int64_t>(earlier->is_same(argument))});
    }
  }
}

bool has_moved_capture(const Boundary& boundary) {
  return std::ranges::any_of(boundary.tracked_tensors, [](const TrackedTensor& tracked) {
    return tracked.storage_serial != 0 && tracked.capture.get()->view.storage->serial() != tracked.storage_serial;
  });
}

bool has_dropped_capture(const Boundary& boundary) {
  return std::ranges::any_of(boundary.tracked_tensors, [](const TrackedTensor& tracked) {
    return tracked.capture.get() != nullptr && tracked.capture.is_dropped();
  });
}

Fit fit_of(const Boundary& boundary, const StepTensors& arguments) {
  for (const auto& [session, settings] : boundary.sessions) {
    if (settings_of(*session) != settings) return Fit::No;
  }
  for (const FlagUse& use : boundary.flags) {
    if (use.found && *use.found != use.flag->value) return Fit::No;
  }
  for (std::size_t i = 0; i < boundary.tracked_tensors.size(); ++i) {
    if (i < arguments.size() && !arguments[i].defined()) continue;
    if (i < arguments.size() && is_captured(boundary, arguments[i])) return Fit::No;
    if (!state_holds(boundary.tracked_tensors[i], boundary.tensor(i, arguments))) return Fit::No;
  }
  Fit fit = Fit::Yes;
  for (const Input& input : boundary.inputs) {
    if (input.lies_at(boundary.view(input, arguments))) continue;
    if (input.pin == Input::Pin::Always || is_entangled(boundary, input, arguments)) return Fit::No;
    if (input.pin == Input::Pin::UntilSeenElsewhere) fit = Fit::IfRecordedAlike;
  }
  return fit;
}

void unpin_moved_inputs(Boundary& later, const Boundary& earlier) {
  for (std::size_t i = 0; i < later.inputs.size(); ++i) {
    Input& input = later.inputs[i];
    const Input& before = earlier.inputs[i];
    const bool has_moved = input.storage_serial != before.storage_serial || input.offset != before.offset;
    if (input.pin != Input::Pin::Always && (has_moved || before.pin == Input::Pin::None)) input.pin = Input::Pin::None;
  }
}

}  // namespace tenon::detail
