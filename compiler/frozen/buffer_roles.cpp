// Sorts a recording's storages into inputs, results, constants and temporaries.

#include "compiler/frozen/buffer_roles.hpp"

#include <algorithm>
#include <map>

namespace tenon::detail {
namespace {

using Role = External::Role;

/// The part of a storage that some overlapping inputs reach. It moves with them from call to call.
struct Stretch {
  Extent range;
  std::vector<std::size_t> inputs{};  ///< The earliest comes first, and the latest last.
  int buffer = -1;
};

struct Parts {
  std::map<std::int64_t, Stretch> stretches;  ///< By where they end.
  int whole_buffer = -1;
  int handed_out = 0;
  bool is_written = false;
  bool is_reached_otherwise = false;

  Stretch* stretch_around(const Access& access) {
    const auto found = stretches.lower_bound(access.extent().end);
    return found != stretches.end() && found->second.range.contains(access.extent()) ? &found->second : nullptr;
  }
};

class BufferAssigner {
 public:
  BufferAssigner(Recording& recording, StepLog& log, const std::vector<View>& input_views)
      : recording_(recording), boundary_(recording.boundary), log_(log), input_views_(input_views) {}

  void run(const std::vector<int>& handed_out) {
    recording_.graph.steps = std::move(log_.steps);
    for (std::size_t input = 0; input < input_views_.size(); ++input) add_stretch(input);
    parts_.resize(log_.storages.size());
    for (const int storage : handed_out) ++parts_[storage].handed_out;
    visit_all([&](const Access& access, bool writes) {
      if (access.numel() == 0) return;
      Parts& parts = parts_[access.buffer];
      parts.is_written |= writes;
      parts.is_reached_otherwise |= parts.stretch_around(access) == nullptr;
    });
    for (Parts& parts : parts_) pin_if_entangled(parts);
    visit_all([&](Access& access, bool writes) { assign(access, writes); });
    // What the program has kept needs memory even if no launch uses it.
    for (int storage = 0; storage < std::ssize(parts_); ++storage) {
      if (role_of(storage) == Role::Escaped) whole_buffer(storage);
    }
    for (const External& external : boundary_.externals) {
      if (external.storage) boundary_.is_capture_written[external.storage.get()] = external.is_written;
    }
  }

 private:
  template <class Visitor>
  void visit_all(const Visitor& visit) {
    for (Step& step : recording_.graph.steps) for_each_access(step, visit);
    for (Access& result : boundary_.results) {
      if (result.buffer >= 0) visit(result, false);
    }
    for (TrackedTensor& tracked : boundary_.tracked_tensors) {
      if (tracked.sets_gradient && tracked.sets_gradient->buffer >= 0) visit(*tracked.sets_gradient, false);
    }
  }

  void add_stretch(std::size_t input) {
    const Access access = log_.access_to(input_views_[input]);
    if (access.numel() == 0) return;
    parts_.resize(log_.storages.size());
    std::map<std::int64_t, Stretch>& stretches = parts_[access.buffer].stretches;
    Stretch joint{access.extent()};
    auto other = stretches.upper_bound(joint.range.begin);
    for (; other != stretches.end() && other->second.range.overlaps(access.extent()); other = stretches.erase(other)) {
      joint.range.include(other->second.range);
      std::vector<std::size_t>& theirs = other->second.inputs;
      if (joint.inputs.empty() || theirs[0] < joint.inputs[0]) joint.inputs.swap(theirs);
      joint.inputs.insert(joint.inputs.end(), theirs.begin(), theirs.end());
    }
    joint.inputs.push_back(input);
    const std::int64_t end = joint.range.end;
    stretches.emplace(end, std::move(joint));
  }

  /// The key says how arguments overlap each other. Any other overlap that matters holds only where it was recorded.
  void pin_if_entangled(Parts& parts) {
    const auto shares_gradient = [&](const auto& entry) {
      const std::vector<std::size_t>& inputs = entry.second.inputs;
      return inputs.size() > 1 && boundary_.inputs[inputs.back()].is_gradient;
    };
    if (!(parts.is_written && parts.is_reached_otherwise) && std::ranges::none_of(parts.stretches, shares_gradient))
      return;
    for (const auto& [end, stretch] : std::exchange(parts.stretches, {})) {
      for (const std::size_t input : stretch.inputs) boundary_.inputs[input].pin = Input::Pin::Always;
    }
  }

  /// Nothing for a temporary.
  std::optional<Role> role_of(int number) const {
    const auto& [storage, is_adopted] = log_.storages[number];
    if (!is_adopted) return Role::Captured;
    if (storage->has_memory()) return Role::Constant;
    if (storage->use_count() > 1 + parts_[number].handed_out) return Role::Escaped;
    return parts_[number].handed_out > 0 ? std::optional(Role::Output) : std::nullopt;
  }

  int add_buffer(DeviceState& device, std::size_t bytes) {
    recording_.graph.buffers.push_back({Ref(&device), bytes});
    return static_cast<int>(recording_.graph.buffers.size()) - 1;
  }

  int add_external(External external, const View& place, std::size_t bytes) {
    external.buffer = add_buffer(*place.device(), bytes);
    recording_.graph.buffers.back().is_temporary = false;
    recording_.graph.buffers.back().may_be_borrowed = external.role == Role::Input || place.storage->is_borrowed();
    recording_.graph.buffers.back().is_new_result = external.role == Role::Output;
    external_of_[external.buffer] = boundary_.externals.size();
    recording_.places.push_back(place);
    return boundary_.externals.emplace_back(std::move(external)).buffer;
  }

  int whole_buffer(int number) {
    int& buffer = parts_[number].whole_buffer;
    if (buffer >= 0) return buffer;
    const std::optional<Role> role = role_of(number);
    const Ref<Storage>& storage = log_.storages[number].storage;
    if (!role) return buffer = add_buffer(storage->device(), storage->bytes());
    const bool is_fixed = role == Role::Captured || role == Role::Constant;
    return buffer = add_external({.role = *role, .storage = is_fixed ? storage : Ref<Storage>()}, {storage},
                                 storage->bytes());
  }

  int stretch_buffer(Stretch& stretch) {
    if (stretch.buffer >= 0) return stretch.buffer;
    const View& first = input_views_[stretch.inputs[0]];
    return stretch.buffer = add_external(
               {.role = Role::Input, .input = stretch.inputs[0], .begin = stretch.range.begin - first.offset},
               first.span(stretch.range), stretch.range.size() * element_size(first.dtype));
  }

  void assign(Access& access, bool writes) {
    const auto& [storage, is_adopted] = log_.storages[access.buffer];
    if (access.numel() == 0 && !is_adopted) {
      // Where no elements lie must not tell two recordings apart.
      access.offset = 0;
      access.buffer = add_external({.role = Role::Output}, {Ref<Storage>::make(storage->device(), 0)}, 0);
    } else if (Stretch* stretch = parts_[access.buffer].stretch_around(access)) {
      access.offset -= stretch->range.begin;
      access.buffer = stretch_buffer(*stretch);
      for (const std::size_t input : stretch->inputs) boundary_.inputs[input].is_written |= writes;
    } else {
      access.buffer = whole_buffer(access.buffer);
    }
    if (writes && !recording_.graph.is_temporary(access))
      boundary_.externals[external_of_[access.buffer]].is_written = true;
  }

  Recording& recording_;
  Boundary& boundary_;
  StepLog& log_;
  const std::vector<View>& input_views_;
  std::vector<Parts> parts_;  ///< For each of the log's storages.
  std::map<int, std::size_t> external_of_;
};

}  // namespace

void assign_buffers(Recording& recording, StepLog& log, const std::vector<View>& input_views,
                    const std::vector<int>& handed_out) {
  BufferAssigner(recording, log, input_views).run(handed_out);
}

}  // namespace tenon::detail
