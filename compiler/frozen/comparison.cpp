// Finds and words the first difference between two recordings.

#include "compiler/frozen/comparison.hpp"

#include "core/fail.hpp"

#include <tenon/detail/collective.hpp>

#include <algorithm>
#include <cstring>

namespace tenon::detail {
namespace {

using Role = External::Role;

constexpr std::string_view pass_it =
    "pass what changes as an argument, or keep it in a tensor and change that in place";
constexpr std::string_view keep_it = "pass it as an argument, or keep one tensor and update it with copy_";

/// `launch 3 (mul)`, for the first step that touches the buffer.
std::string first_user(const Graph& graph, int buffer) {
  for (std::size_t position = 0; position < graph.steps.size(); ++position) {
    bool uses = false;
    for_each_access(graph.steps[position], [&](const Access& x, bool /*writes*/) { uses |= x.buffer == buffer; });
    if (uses) return text("launch {} ({})", position + 1, graph.steps[position].name);
  }
  return "the step";
}

std::string number_text(const Access& scalar) {
  const Scalar value = scalar.scalar_value();
  return scalar.dtype == float64 ? text("{}", value.to<double>()) : text("{}", value.to<std::int64_t>());
}

std::string operand_difference(const Access& a, const Access& b) {
  if (a.source == Source::Scalar && b.source == Source::Scalar) {
    return text("used the number {}, then {}; {}", number_text(a), number_text(b), pass_it);
  }
  if (a.buffer == b.buffer) return text("used other elements of a tensor; {}", pass_it);
  return text("used another tensor; {}", keep_it);
}

std::string step_difference(const Step& a, const Step& b) {
  if (a.session != b.session || a.device != b.device) return "ran in another DeviceSession; make it outside the step";
  if (a.shape != b.shape) return text("had shape {}, then {}; {}", a.shape, b.shape, pass_it);
  const bool is_same_op = a.is_transfer == b.is_transfer && a.kind == b.kind && a.program == b.program &&
                          a.attributes == b.attributes && a.options == b.options &&
                          a.inputs.size() == b.inputs.size() && a.outputs.size() == b.outputs.size();
  const bool is_same_exchange =
      a.collective && b.collective ? a.collective->equals(*b.collective) : a.collective == b.collective;
  if (!is_same_op || !is_same_exchange)
    return text("was then another op ({}); pass what decides that as a bool or integer argument", b.name);
  for (const auto side : {&Step::inputs, &Step::outputs}) {
    const auto [first, second] = std::ranges::mismatch(a.*side, b.*side);
    if (first != (a.*side).end()) return operand_difference(*first, *second);
  }
  return {};
}

std::string launch_difference(const Graph& a, const Graph& b) {
  for (std::size_t i = 0; i < std::min(a.steps.size(), b.steps.size()); ++i) {
    const std::string difference = step_difference(a.steps[i], b.steps[i]);
    if (!difference.empty()) return text("launch {} ({}) {}", i + 1, a.steps[i].name, difference);
  }
  if (a.steps.size() == b.steps.size()) return {};
  return text("it made {} launches, then {}; pass what decides that as a bool or integer argument", a.steps.size(),
              b.steps.size());
}

std::string escape_in(const Recording& recording) {
  const auto& externals = recording.boundary.externals;
  const auto escaped = std::ranges::find(externals, Role::Escaped, &External::role);
  if (escaped == externals.end()) return {};
  return text("a tensor that {} makes is kept outside the step; return it, or copy_ it into a tensor made beforehand",
              first_user(recording.graph, escaped->buffer));
}

bool same_bytes(const Storage& a, const Storage& b) {
  return a.bytes() == b.bytes() && std::memcmp(a.data(), b.data(), a.bytes()) == 0;
}

std::string memory_difference(const Recording& earlier, const Recording& later) {
  const auto [a, b] =
      std::ranges::mismatch(earlier.boundary.externals, later.boundary.externals, [](const auto& x, const auto& y) {
        if (x.buffer != y.buffer || x.role != y.role || x.input != y.input || x.begin != y.begin) return false;
        return x.role == Role::Constant ? same_bytes(*x.storage, *y.storage) : x.storage == y.storage;
      });
  if (a != earlier.boundary.externals.end()) {
    const std::string user = first_user(earlier.graph, a->buffer);
    if (a->role == Role::Constant) return text("{} made a tensor from other host values; {}", user, pass_it);
    return text("{} used another captured tensor; {}", user, keep_it);
  }
  const bool same_sizes =
      std::ranges::equal(earlier.graph.buffers, later.graph.buffers, {}, &Buffer::bytes, &Buffer::bytes);
  return same_sizes && b == later.boundary.externals.end() ? "" : text("it used other tensors; {}", keep_it);
}

/// The tracked tensors that the step changes or takes an input from, by position if arguments, else by address.
auto changes_of(const Boundary& boundary) {
  std::vector<std::tuple<std::int64_t, bool, std::optional<bool>, std::optional<Access>>> changes;
  const auto identity = [&](std::size_t tracked) {
    const TensorImpl* captured = boundary.tracked_tensors[tracked].capture.get();
    return captured != nullptr ? Word::of(captured).integer : static_cast<std::int64_t>(tracked);
  };
  for (const Input& input : boundary.inputs)
    changes.emplace_back(identity(input.tracked), input.is_gradient, std::nullopt, std::nullopt);
  for (std::size_t i = 0; i < boundary.tracked_tensors.size(); ++i) {
    const TrackedTensor& tracked = boundary.tracked_tensors[i];
    if (!tracked.sets_requires_grad && !tracked.sets_gradient) continue;
    changes.emplace_back(identity(i), false, tracked.sets_requires_grad, tracked.sets_gradient);
  }
  return changes;
}

std::string effect_difference(const Boundary& a, const Boundary& b) {
  if (a.results != b.results || a.list_sizes != b.list_sizes) return text("it returned other tensors; {}", pass_it);
  if (changes_of(a) != changes_of(b)) return text("it changed the gradients of other tensors; {}", keep_it);
  const auto same_flag = [](const FlagUse& x, const FlagUse& y) { return x.flag == y.flag && x.sets == y.sets; };
  if (!std::ranges::equal(a.flags, b.flags, same_flag))
    return "it used other modules, or set train or eval differently; decide that by a bool argument";
  return {};
}

}  // namespace

std::string first_difference(const Recording& earlier, const Recording& later) {
  std::string difference = escape_in(later);
  if (difference.empty()) difference = escape_in(earlier);
  if (difference.empty()) difference = launch_difference(earlier.graph, later.graph);
  if (difference.empty()) difference = memory_difference(earlier, later);
  if (difference.empty()) difference = effect_difference(earlier.boundary, later.boundary);
  return difference;
}

}  // namespace tenon::detail
