// Lets a result take the memory of an input that is not read again.

#include "compiler/cost_model.hpp"
#include "compiler/lineage.hpp"
#include "compiler/passes/passes.hpp"

#include <algorithm>
#include <numeric>

namespace tenon::detail {
namespace {

bool can_overwrite(const Graph& graph, const Step& step, const Access& input, Access output) {
  if (input.buffer < 0 || !graph.is_temporary(input) || output.shape != step.shape) return false;
  const std::size_t bytes = graph.buffers[input.buffer].bytes;
  // A brief kernel gains more from not waiting for the input's other readers.
  if (bytes != graph.buffers[output.buffer].bytes || CostModel(step).gains_from_running_beside(bytes)) return false;
  output.buffer = input.buffer;
  bool is_point_for_point = true;
  for_each_access(step, [&](const Access& other, bool writes) {
    if (other.buffer == input.buffer && (writes || other != output)) is_point_for_point = false;
  });
  return is_point_for_point;
}

}  // namespace

void overwrite_dead_inputs(Graph& graph) {
  std::vector<std::vector<int>> users = graph.users();
  std::vector<int> stand_in(graph.buffers.size());
  std::iota(stand_in.begin(), stand_in.end(), 0);
  const auto rename = [&](Access& access, bool /*writes*/) { access.buffer = stand_in[access.buffer]; };
  for (int position = 0; position < std::ssize(graph.steps); ++position) {
    Step& step = graph.steps[position];
    for_each_access(step, rename);
    for (Step& member : step.members) for_each_access(member, rename);
    if (!step.is_program() || step.fusion_limit == FusionLimit::None) continue;
    for (Access& output : step.outputs) {
      const auto reads_it = [&](const Access& input) { return input.buffer == output.buffer; };
      if (!graph.is_temporary(output) || !graph.fills_buffer(output) || users[output.buffer].front() != position ||
          std::ranges::any_of(step.inputs, reads_it)) {
        continue;
      }
      const auto dying = std::ranges::find_if(step.inputs, [&](const Access& input) {
        return can_overwrite(graph, step, input, output) && users[input.buffer].back() == position;
      });
      if (dying == step.inputs.end() || !holds(step, same_layout, *dying, output)) continue;
      users[dying->buffer].push_back(users[output.buffer].back());
      output.buffer = stand_in[output.buffer] = dying->buffer;
    }
  }
}

}  // namespace tenon::detail
