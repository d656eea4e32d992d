// Binds a call's tensors to a plan, runs it, and repeats the recording's effects on the host.

#include "compiler/frozen/replay.hpp"

#include <algorithm>
#include <gsl/util>

namespace tenon::detail {
namespace {

using Role = External::Role;

std::int64_t in_bytes(std::int64_t elements, DType dtype) {
  return elements * static_cast<std::int64_t>(element_size(dtype));
}

Tensor tensor_at(const Ref<Storage>& storage, const Access& layout, std::int64_t start = 0) {
  const View view{storage, layout.shape, layout.strides, start + layout.offset, layout.dtype};
  return make_tensor(layout.holds_parts ? complex_view(view) : view);
}

bool is_as_made(const TensorImpl& tensor, const Access& layout) {
  const View& view = tensor.view;
  return !layout.holds_parts && tensor.use_count() == 1 && !tensor.requires_grad && !tensor.node && !tensor.hooks &&
         !tensor.grad.defined() && view.dtype == layout.dtype && view.offset == layout.offset &&
         view.strides == layout.strides;
}

}  // namespace

void run_recorded(const Recording& recording, Executable& executable, Arenas& arenas, const StepTensors& arguments) {
  const Boundary& boundary = recording.boundary;
  for (std::size_t i = 0; i < boundary.tracked_tensors.size(); ++i) {
    if (boundary.tracked_tensors[i].sets_gradient) boundary.tensor(i, arguments).trace.gradient_slot = Tensor();
  }
  executable.start(arenas);
  for (std::size_t i = 0; i < boundary.externals.size(); ++i) {
    const External& external = boundary.externals[i];
    const View& place = recording.places[i];
    const bool is_new = external.role == Role::Output || external.role == Role::Escaped;
    if (is_new) place.storage->allocate(current_session().stream_context(*place.device()).queue());
    executable.bind(external.buffer, *place.storage, in_bytes(place.offset, place.dtype));
  }
  executable.run(false);
}

Replay::Replay(const Recording& recording)
    : boundary_(recording.boundary),
      buffers_(recording.graph.buffers),
      layouts_(boundary_.results),
      targets_(boundary_.externals.size()) {
  std::vector<std::optional<std::size_t>> owners(layouts_.size());
  for (std::size_t i = 0; i < boundary_.tracked_tensors.size(); ++i) {
    const std::optional<Access>& gradient = boundary_.tracked_tensors[i].sets_gradient;
    if (!gradient) continue;
    layouts_.push_back(*gradient);
    owners.emplace_back(i);
  }
  made_.resize(layouts_.size());
  for (std::size_t made = 0; made < layouts_.size(); ++made) {
    const auto external = std::ranges::find(boundary_.externals, layouts_[made].buffer, &External::buffer);
    if (external == boundary_.externals.end()) continue;
    Target& target = targets_[external - boundary_.externals.begin()];
    target.sole_gradient = target.made.empty() ? owners[made] : std::nullopt;
    target.made.push_back(made);
  }
}

bool Replay::is_free(std::span<const Tensor> tensors, const Target& target, const Buffer& buffer) const {
  if (!tensors[0].defined()) return false;
  const Ref<Storage>& storage = view_of(tensors[0]).storage;
  if (storage->use_count() != std::ssize(tensors) || storage->bytes() != buffer.bytes) return false;
  for (std::size_t i = 0; i < target.made.size(); ++i) {
    if (view_of(tensors[i]).storage != storage || !is_as_made(tensors[i].impl(), layouts_[target.made[i]]))
      return false;
  }
  return &storage->device() == buffer.device.get();
}

Replay::OutputTensors Replay::new_outputs(const Target& target, const Buffer& buffer) const {
  const Ref<Storage> storage =
      make_storage(*buffer.device, buffer.bytes, current_session().stream_context(*buffer.device).queue());
  OutputTensors tensors;
  for (const std::size_t made : target.made) tensors.push_back(tensor_at(storage, layouts_[made]));
  if (tensors.empty()) tensors.push_back(tensor_at(storage, {}));
  return tensors;
}

std::span<const Tensor> Replay::outputs_for(Target& target, const Buffer& buffer, const StepTensors& arguments) {
  if (target.sole_gradient) {
    Tensor& slot = boundary_.tensor(*target.sole_gradient, arguments).trace.gradient_slot;
    if (!is_free({&slot, 1}, target, buffer)) {
      slot = Tensor();
      slot = new_outputs(target, buffer)[0];
    }
    return {&slot, 1};
  }
  // Two serve `y = step(x)`, and the third a loop that also keeps the result before.
  constexpr std::size_t max_reusable = 3;
  for (const OutputTensors& known : target.reusable) {
    if (is_free({known.data(), known.size()}, target, buffer)) return {known.data(), known.size()};
  }
  if (target.reusable.size() == max_reusable) target.reusable.erase(target.reusable.begin());
  const OutputTensors& fresh = target.reusable.emplace_back(new_outputs(target, buffer));
  return {fresh.data(), fresh.size()};
}

void Replay::bind(std::size_t external, Executable& executable, const StepTensors& arguments) {
  const auto& [buffer, role, fixed, input, begin, is_written] = boundary_.externals[external];
  Target& target = targets_[external];
  if (role == Role::Output) {
    const std::span<const Tensor> tensors = outputs_for(target, buffers_[buffer], arguments);
    for (std::size_t i = 0; i < target.made.size(); ++i) made_[target.made[i]] = tensors[i];
    return executable.bind(buffer, *view_of(tensors[0]).storage);
  }
  const View* view = role == Role::Input ? &boundary_.view(boundary_.inputs[input], arguments) : nullptr;
  const Ref<Storage>& storage = view != nullptr ? view->storage : fixed;
  const std::int64_t start = view != nullptr ? view->offset * (is_complex(view->dtype) ? 2 : 1) + begin : 0;
  executable.bind(buffer, *storage, view != nullptr ? in_bytes(start, real_dtype(view->dtype)) : 0);
  if (is_written) storage->bump_version();
  for (const std::size_t made : target.made) made_[made] = tensor_at(storage, layouts_[made], start);
}

void Replay::apply_effects(const StepTensors& arguments, StepResults& results) {
  auto made = made_.begin();
  for (std::size_t i = 0; i < boundary_.results.size(); ++i) results.tensors.push_back(std::move(*made++));
  results.list_sizes = boundary_.list_sizes;
  for (std::size_t i = 0; i < boundary_.tracked_tensors.size(); ++i) {
    const TrackedTensor& tracked = boundary_.tracked_tensors[i];
    if (tracked.sets_gradient) {
      TensorImpl& leaf = boundary_.tensor(i, arguments);
      leaf.grad = std::move(*made++);
      leaf.loss_scale = tracked.sets_loss_scale;
    }
    if (tracked.sets_requires_grad)
      Tensor(Ref(&boundary_.tensor(i, arguments))).requires_grad_(*tracked.sets_requires_grad);
  }
  for (const FlagUse& use : boundary_.flags) {
    if (use.sets) use.flag->value = *use.sets;
  }
}

void Replay::run(Executable& executable, Arenas& arenas, const StepTensors& arguments, StepResults& results) {
  const auto let_go = gsl::finally([&] {
    for (Tensor& tensor : made_) tensor = Tensor();
  });
  executable.start(arenas);
  // A gradient that the step discards unread frees its slot for the new one.
  for (std::size_t i = 0; i < boundary_.tracked_tensors.size(); ++i) {
    if (boundary_.tracked_tensors[i].gradient == TrackedTensor::Gradient::Replaced)
      boundary_.tensor(i, arguments).grad = Tensor();
  }
  for (std::size_t external = 0; external < targets_.size(); ++external) bind(external, executable, arguments);
  executable.run(true);
  apply_effects(arguments, results);
}

}  // namespace tenon::detail
