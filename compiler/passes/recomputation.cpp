// An activation function's backward reads its input, and the next layer's reads its output. Keeping only the input
// halves that memory for the price of one more write.

#include "compiler/passes/fusion.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/passes/step_dag.hpp"
#include "runtime/profile_log.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace tenon::detail {
namespace {

constexpr std::size_t least_saving = 16 << 20;
constexpr int nearby_steps = 4;

struct Repetition {
  int host;  ///< The later map that takes its work on.
  int first_late_use;
};

std::optional<Repetition> find_repetition(const Graph& graph, const std::vector<std::vector<int>>& users,
                                          int position) {
  const Step& map = graph.steps[position];
  if (!map.is_map() || map.fusion_limit != FusionLimit::Any || map.outputs.size() != 1 || map.checks_indices())
    return {};
  const Access& output = map.outputs[0];
  if (!graph.is_temporary(output) || !graph.fills_buffer(output) || graph.buffers[output.buffer].bytes < least_saving)
    return {};
  const auto is_large = [&](const Access& input) { return input.is_memory() && input.shape == map.shape; };
  const auto is_repeat = [&](const Access& input) { return input.buffer >= std::ssize(users); };
  if (std::ranges::count_if(map.inputs, is_large) != 1 || std::ranges::any_of(map.inputs, is_repeat)) return {};

  bool is_rewritten = false;
  for_each_access(map, [&](const Access& access, bool writes) {
    for (const int user : users[access.buffer]) {
      is_rewritten |= (user > position || (user == position && !writes)) && graph.steps[user].writes_to(access.buffer);
    }
  });
  const Access& source = *std::ranges::find_if(map.inputs, is_large);
  const int host = users[source.buffer].back();
  const Step& later = graph.steps[host];
  if (is_rewritten || !later.is_map() || later.fusion_limit != FusionLimit::Any || !later.runs_beside(map) ||
      std::ranges::count(later.inputs, source) == 0) {
    return {};
  }
  const std::vector<int>& readers = users[output.buffer];
  const auto late = std::ranges::lower_bound(readers, host - nearby_steps);
  const bool has_idle_time =
      late != readers.end() && late != readers.begin() && *late - *std::prev(late) > 2 * nearby_steps;
  return has_idle_time ? std::optional(Repetition{host, *late}) : std::nullopt;
}

std::int64_t bytes_moved(const Graph& graph) {
  std::int64_t bytes = 0;
  for (const Step& step : graph.steps) {
    for_each_access(step,
                    [&](const Access& x, bool /*writes*/) { bytes += static_cast<std::int64_t>(bytes_touched(x)); });
  }
  return bytes;
}

std::int64_t peak_of_temporaries(const Graph& graph, const std::vector<std::vector<int>>& users) {
  std::vector<std::int64_t> changes(graph.steps.size() + 1);
  for (std::size_t buffer = 0; buffer < users.size(); ++buffer) {
    if (!graph.buffers[buffer].is_temporary || users[buffer].empty()) continue;
    changes[users[buffer].front()] += static_cast<std::int64_t>(graph.buffers[buffer].bytes);
    changes[users[buffer].back() + 1] -= static_cast<std::int64_t>(graph.buffers[buffer].bytes);
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return std::ranges::max(changes);
}

/// How many bytes may be written again. While the device has memory to spare, they must hardly slow the step.
std::int64_t allowance(const Graph& graph, const std::vector<std::vector<int>>& users, const DeviceState& device) {
  const auto memory = static_cast<std::int64_t>(device.backend().info().total_memory);
  return peak_of_temporaries(graph, users) > memory / 4 ? INT64_MAX : bytes_moved(graph) / 80;
}

}  // namespace

void recompute_saved_maps(Graph& graph) {
  const std::vector<std::vector<int>> users = graph.users();
  std::multimap<int, std::pair<Step, int>> repeats;  // By the position that each goes before, with its host.
  std::optional<std::int64_t> bytes_left;
  for (int position = 0; position < std::ssize(graph.steps); ++position) {
    const std::optional<Repetition> found = find_repetition(graph, users, position);
    if (!found) continue;
    Step again = graph.steps[position];
    if (!bytes_left) bytes_left = allowance(graph, users, *again.device);
    *bytes_left -= again.outputs[0].byte_extent().size();
    if (*bytes_left < 0) break;
    const int saved = again.outputs[0].buffer;
    const int fresh = again.outputs[0].buffer = static_cast<int>(graph.buffers.size());
    graph.buffers.push_back(graph.buffers[saved]);
    for (const int user : users[saved]) {
      if (user < found->first_late_use) continue;
      for (Access& input : graph.steps[user].inputs) input.buffer = input.buffer == saved ? fresh : input.buffer;
    }
    repeats.emplace(std::min(found->first_late_use, found->host), std::pair(std::move(again), found->host));
  }
  if (repeats.empty()) return;

  std::vector<Step> steps;
  std::vector<int> new_position;
  std::vector<std::pair<int, int>> pairs;
  for (int position = 0; position < std::ssize(graph.steps); ++position) {
    for (auto [repeat, end] = repeats.equal_range(position); repeat != end; ++repeat) {
      pairs.emplace_back(steps.size(), repeat->second.second);
      steps.push_back(std::move(repeat->second.first));
    }
    new_position.push_back(static_cast<int>(steps.size()));
    steps.push_back(std::move(graph.steps[position]));
  }
  graph.steps = std::move(steps);

  StepDag dag(graph);
  for (const auto& [again, old_host] : pairs) {
    const int host = new_position[old_host];
    std::optional<Step> joint = dag.can_join(again, host) ? merged(dag[again], dag[host]) : std::nullopt;
    if (joint && fits_one_kernel(*joint)) dag.join(again, host, std::move(*joint));
  }
  dag.finish();
}

}  // namespace tenon::detail
