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

/// For each argument that overlaps others or comes twice: the first of those, its distance from it, and its first twin.
void write_aliasing_key(const StepTensors& tensors, std::vector<std::int64_t>& key) {
  struct Place {
    const Storage* storage;
    std::int64_t begin;
    const TensorImpl* tensor;
    std::int64_t position;
    std::int64_t end;

    auto operator<=>(const Place&) const = default;
  };
  SmallVector<Place, 16> places;
  for (std::int64_t i = 0; i < std::ssize(tensors); ++i) {
    if (!tensors[i].defined()) continue;
    const View& view = view_of(tensors[i]);
    const Extent extent = view.byte_extent();
    places.push_back({view.storage.get(), extent.begin, &tensors[i].impl(), i, std::max(extent.end, extent.begin + 1)});
  }
  std::ranges::sort(places);
  const std::size_t start = key.size();
  key.resize(start + 3 * tensors.size());
  for (const Place *first = places.begin(), *last = first; first != places.end(); first = last) {
    for (std::int64_t end = first->end; last != places.end() && last->storage == first->storage && last->begin < end;
         ++last) {
      end = std::max(end, last->end);
    }
    const Place& earliest = *std::ranges::min_element(first, last, {}, &Place::position);
    const Place* twin = first;
    for (const Place& place : std::span(first, last)) {
      if (place.tensor != twin->tensor) twin = &place;
      std::ranges::copy(std::array{earliest.position, place.begin - earliest.begin, twin->position},
                        &key[start + 3 * place.position]);
    }
  }
}

bool has_moved(const Boundary& boundary, const Input& input, const StepTensors& arguments) {
  return !input.lies_at(boundary.view(input, arguments));
}

/// Whether a gradient now meets an input that it was apart from in the recording. The key covers the arguments.
bool is_entangled_gradient(const Boundary& boundary, const Input& input, const StepTensors& arguments) {
  if (!input.is_gradient) return false;
  const TensorImpl& gradient = boundary.tensor(input.tracked, arguments).grad.impl();
  // Its leaf and its slot have handles, and an argument would have two more.
  if (gradient.view.storage->use_count() == 1 && gradient.use_count() <= 2) return false;
  return std::ranges::any_of(boundary.inputs, [&](const Input& other) {
    return &other != &input && may_overlap(gradient.view, boundary.view(other, arguments)) &&
           (has_moved(boundary, input, arguments) || has_moved(boundary, other, arguments));
  });
}

bool meets_capture(const Boundary& boundary, const Input& input, const StepTensors& arguments) {
  const auto capture = boundary.is_capture_written.find(boundary.view(input, arguments).storage.get());
  return capture != boundary.is_capture_written.end() && (capture->second || input.is_written);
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
  key.assign({Word::of(&current_session()).integer, static_cast<std::int64_t>(get_default_dtype()),
              static_cast<std::int64_t>(modes.gradients), static_cast<std::int64_t>(*modes.autocast),
              static_cast<std::int64_t>(modes.autocast.is_chosen()), static_cast<std::int64_t>(modes.phase),
              std::ssize(arguments.values)});
  key.insert(key.end(), arguments.values.begin(), arguments.values.end());
  for (const Tensor& argument : arguments.tensors) {
    key.push_back(argument.defined() ? -1 : -2);
    if (argument.defined()) write_tensor_key(argument.impl(), key);
  }
  write_aliasing_key(arguments.tensors, key);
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
    if (is_entangled_gradient(boundary, input, arguments)) return Fit::No;
    if (!has_moved(boundary, input, arguments)) continue;
    if (input.pin == Input::Pin::Always || meets_capture(boundary, input, arguments)) return Fit::No;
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
