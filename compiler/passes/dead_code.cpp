// Drops steps whose results nothing reads.

#include "compiler/passes/fusion.hpp"
#include "compiler/passes/passes.hpp"

#include <algorithm>

namespace tenon::detail {

void eliminate_dead_code(Graph& graph) {
  std::vector<bool> is_needed;
  is_needed.reserve(graph.buffers.size());
  for (const Buffer& buffer : graph.buffers) is_needed.push_back(!buffer.is_temporary);
  const auto is_dead = [&](const Access& output) { return !is_needed[output.buffer]; };

  std::vector<Step> kept;
  for (auto step = graph.steps.rbegin(); step != graph.steps.rend(); ++step) {
    const auto has_effects = [&] {
      return step->collective || (step->checks_indices() && !step->is_checked_elsewhere);
    };
    if (std::ranges::all_of(step->outputs, is_dead) && !has_effects()) continue;
    if (step->is_program() && step->fusion_limit != FusionLimit::None) drop_outputs(*step, is_dead);
    for (const Access& output : step->outputs) {
      if (!traits_of(step->kind).updates && graph.fills_buffer(output)) is_needed[output.buffer] = false;
    }
    for (const Access& input : step->inputs) {
      if (input.buffer >= 0) is_needed[input.buffer] = true;
    }
    kept.push_back(std::move(*step));
  }
  std::ranges::reverse(kept);
  graph.steps = std::move(kept);
}

}  // namespace tenon::detail
