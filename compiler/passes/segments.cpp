// Reorders steps so that each device's kernels form long runs.

#include "compiler/execute/hazards.hpp"
#include "compiler/passes/passes.hpp"

#include <algorithm>
#include <numeric>

namespace tenon::detail {

void gather_segments(Graph& graph) {
  if (std::ranges::all_of(graph.steps, [](const Step& step) { return !step.is_transfer && step.device->is_host(); }))
    return;
  // The host has the even turns and devices the odd ones; each step takes the first turn that it can.
  const std::vector<std::vector<int>> after = dependencies(graph);
  std::vector<int> turns;
  for (const Step& step : graph.steps) {
    const int parity = (step.is_transfer && !step.collective) || step.device->is_host() ? 0 : 1;
    int turn = 0;
    for (const int earlier : after[turns.size()]) turn = std::max(turn, turns[earlier]);
    turns.push_back(turn % 2 == parity ? turn : turn + 1);
  }

  std::vector<std::size_t> order(turns.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t step) { return turns[step]; });
  std::vector<Step> ordered;
  ordered.reserve(order.size());
  for (const std::size_t step : order) ordered.push_back(std::move(graph.steps[step]));
  graph.steps = std::move(ordered);
}

}  // namespace tenon::detail
