// Drops steps that repeat an earlier step's work.

#include "compiler/lineage.hpp"
#include "compiler/passes/passes.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace tenon::detail {
namespace {

/// Equal for steps that give equal values, laid out alike.
std::vector<std::int64_t> work_key(const Step& step, const std::vector<int>& writes_so_far) {
  std::vector<std::int64_t> key{Word::of(step.session.get()).integer, Word::of(step.device).integer};
  write_key(step, key);
  for (const Access& input : step.inputs) {
    key.insert(key.end(), {input.buffer, input.offset, input.buffer < 0 ? 0 : writes_so_far[input.buffer]});
  }
  for (const Access& output : step.outputs) key.push_back(output.offset);
  key.push_back(static_cast<std::int64_t>(step.size_history));
  return key;
}

/// The operands' own equality follows from their sharing buffers.
void note_equal_work(Lineage& lineage, const Step& step, const Step& twin) {
  lineage.require(same_shape, step.shape_node, twin.shape_node);
  for (std::size_t i = 0; i < step.outputs.size(); ++i)
    lineage.identify(step.outputs[i].buffer, twin.outputs[i].buffer);
}

}  // namespace

void eliminate_common_subexpressions(Graph& graph) {
  std::vector<int> writes(graph.buffers.size());
  for (const Step& step : graph.steps) {
    for (const Access& output : step.outputs) ++writes[output.buffer];
  }
  const auto is_written_once = [&](const Access& output) { return writes[output.buffer] == 1; };
  const auto is_temporary = [&](const Access& output) { return graph.is_temporary(output); };
  const auto fills_buffer = [&](const Access& output) { return graph.fills_buffer(output); };

  std::vector<int> writes_so_far(graph.buffers.size());
  std::vector<int> stand_in(graph.buffers.size());
  std::iota(stand_in.begin(), stand_in.end(), 0);
  std::map<std::vector<std::int64_t>, std::size_t> done;
  std::vector<Step> kept;
  kept.reserve(graph.steps.size());
  for (Step& step : graph.steps) {
    for_each_access(step, [&](Access& access, bool /*writes*/) { access.buffer = stand_in[access.buffer]; });
    if (!traits_of(step.kind).updates && !step.is_recomputed && !step.collective &&
        std::ranges::all_of(step.outputs, is_written_once) && std::ranges::all_of(step.outputs, fills_buffer)) {
      const auto [earlier, is_new] = done.try_emplace(work_key(step, writes_so_far), kept.size());
      if (!is_new && std::ranges::all_of(step.outputs, is_temporary)) {
        const Step& twin = kept[earlier->second];
        for (std::size_t i = 0; i < step.outputs.size(); ++i) stand_in[step.outputs[i].buffer] = twin.outputs[i].buffer;
        if (step.lineage != nullptr) note_equal_work(*step.lineage, step, twin);
        continue;
      }
    }
    for (const Access& output : step.outputs) ++writes_so_far[output.buffer];
    kept.push_back(std::move(step));
  }
  graph.steps = std::move(kept);
}

}  // namespace tenon::detail
