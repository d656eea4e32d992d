// Chooses an op's device, and moves its operands there and its results back.

#include "runtime/routing.hpp"

#include "core/fail.hpp"
#include "runtime/complex_launches.hpp"
#include "runtime/primitives.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <ranges>

namespace tenon::detail {
namespace {

DeviceState& device_of_operands(const Session& session, const ViewList& inputs) {
  DeviceState* chosen = nullptr;
  for (const View* input : inputs) {
    DeviceState* device = input->device();
    if (device == &session.device()) return *device;
    if (device != nullptr && (chosen == nullptr || chosen->is_host())) chosen = device;
  }
  return chosen != nullptr ? *chosen : session.device();
}

bool is_pinned_to_cpu(const SessionOptions& options) {
  if (modes.phase == Phase::Forward) return options.forward_on_cpu;
  return modes.phase == Phase::Backward ? options.backward_on_cpu : options.optimizer_on_cpu;
}

bool is_elsewhere(const View* view, const DeviceState& device) { return view->storage && view->device() != &device; }

/// Stands in for the operands that share a part of one storage, so that they still alias each other.
struct Mirror {
  View original;
  bool needs_values = false;
  View copy;
};

Mirror& mirror_for(std::vector<Mirror>& mirrors, const View& view) {
  const auto known = std::ranges::find(mirrors, view.storage, [](const Mirror& m) { return m.original.storage; });
  if (known == mirrors.end()) return mirrors.emplace_back(Mirror{view.span(view.extent())});
  Extent range = known->original.extent();
  range.include(view.extent());
  known->original = view.span(range);
  return *known;
}

bool has_gaps(const View& x) { return x.extent().size() > x.without_repeats().numel(); }

/// Copies `from` to `to`, which has the same layout on another device, a contiguous run at a time.
void transfer_runs(Session& session, const View& to, const View& from) {
  if (!has_gaps(to)) return session.transfer(to.span(to.extent()), from.span(from.extent()));
  const auto step = [&](std::size_t axis) { return to.shape[axis] > 1 ? std::abs(to.strides[axis]) : 0; };
  const std::size_t outermost = std::ranges::max(std::views::iota(std::size_t{0}, to.shape.size()), {}, step);
  for (std::int64_t i = 0; i < to.shape[outermost]; ++i) {
    transfer_runs(session, to.selected(outermost, i), from.selected(outermost, i));
  }
}

/// Copies a result to its own device. Its gaps may be the host program's, and in use, so they are left alone.
void write_back(Session& session, const View& to, const View& from) {
  if (!has_gaps(to)) return transfer_runs(session, to, from);
  const View layout{{}, to.shape, contiguous_strides(to.shape), 0, to.dtype};
  if (session.stream_context(*to.device()).prepare(copy_launch(to, layout))->prepared.kernel) {
    const View sent = session.allocate(*from.device(), to.shape, to.dtype);
    const View received = session.allocate(*to.device(), to.shape, to.dtype);
    session.run(*from.device(), copy_launch(sent, from));
    transfer_runs(session, received, sent);
    return session.run(*to.device(), copy_launch(to, received));
  }
  if (to.storage->may_be_borrowed()) return transfer_runs(session, to, from);
  // The device cannot place elements itself, and the gaps are Tenon's own: two transfers serve for any number of runs.
  const View whole = to.span(to.extent());
  const View patched = session.allocate(*from.device(), whole.shape, to.dtype);
  const View inside{patched.storage, to.shape, to.strides, to.offset - whole.offset, to.dtype};
  session.transfer(patched, whole);
  session.run(*from.device(), copy_launch(inside, from));
  session.transfer(whole, patched);
}

/// Apart from `run_with_transfers`, whose frame would otherwise be large for every launch.
[[gnu::noinline]] void run_with_mirrors(Session& session, DeviceState& device, const Launch& launch) {
  const auto is_remote = [&](const View* view) { return is_elsewhere(view, device); };
  Launch local = launch;
  std::deque<View> replacements;
  std::vector<Mirror> mirrors;
  for (const View*& input : local.inputs) {
    if (!is_remote(input)) continue;
    if (input->device()->is_host() && is_sparse(*input)) input = &replacements.emplace_back(packed(*input));
    mirror_for(mirrors, *input).needs_values = true;
  }
  for (const View* output : local.outputs) {
    if (!is_remote(output)) continue;
    mirror_for(mirrors, *output).needs_values |= traits_of(launch.kind).updates;
  }
  for (Mirror& mirror : mirrors) {
    mirror.copy = session.allocate(device, mirror.original.shape, mirror.original.dtype);
    if (mirror.needs_values) session.transfer(mirror.copy, mirror.original);
  }
  for (ViewList* views : {&local.inputs, &local.outputs}) {
    for (const View*& view : *views) {
      if (!is_remote(view)) continue;
      const Mirror& mirror = mirror_for(mirrors, *view);
      View& moved = replacements.emplace_back(*view);
      moved.storage = mirror.copy.storage;
      moved.offset = view->numel() == 0 ? 0 : view->offset - mirror.original.offset;
      view = &moved;
    }
  }
  session.run(device, local);
  for (std::size_t i = 0; i < launch.outputs.size(); ++i) {
    if (is_remote(launch.outputs[i])) write_back(session, *launch.outputs[i], *local.outputs[i]);
  }
}

void check_for_nan(const Launch& launch) {
  const Override unchecked(modes.detect_anomaly, false);
  for (const View* output : launch.outputs) {
    if (!is_inexact(output->dtype)) continue;
    std::vector<double> values(output->as_reals().numel());
    read_values(output->as_reals(), values.data(), float64);
    if (std::ranges::none_of(values, [](double value) { return std::isnan(value); })) continue;
    const char* backward_of = modes.differentiating;
    fail<AutogradError>("anomaly: {} gave the first NaN, in a result of shape {}",
                        backward_of != nullptr ? text("the backward of {}", backward_of) : launch.name, output->shape);
  }
}

}  // namespace

Route::Route(Session& session, DeviceState& natural, bool in_place)
    : session_(session), where_(&natural), home_(where_) {
  if (natural.is_host()) return;
  const SessionOptions options = session.options();
  if (is_pinned_to_cpu(options)) where_ = &host_device();
  if (!in_place) home_ = options.activations_on_host && modes.phase == Phase::Forward ? &host_device() : where_;
}

Route::Route(const ViewList& inputs) : Route(current_session(), device_of_operands(current_session(), inputs), false) {}
Route Route::for_matmul() { return {current_session(), current_session().device(), false}; }
Route Route::for_destination(DeviceState& device) { return {current_session(), device, true}; }

void Route::run(const Launch& launch) const {
  run_with_transfers(session_, *where_, launch);
  if (modes.detect_anomaly && !is_freezing()) [[unlikely]]
    check_for_nan(launch);
}

void run_with_transfers(Session& session, DeviceState& device, const Launch& launch) {
  bool has_remote = false;
  for (const ViewList* views : {&launch.inputs, &launch.outputs}) {
    for (const View* view : *views) {
      if (is_complex(view->dtype)) return run_on_parts(session, device, launch);
      has_remote |= is_elsewhere(view, device);
    }
  }
  has_remote ? run_with_mirrors(session, device, launch) : session.run(device, launch);
}

}  // namespace tenon::detail
