// Turns gathers and scatters into maps, which the other passes then fuse as they do any map.

#include "kernels/ir/tables.hpp"
#include "compiler/cost_model.hpp"
#include "compiler/lineage.hpp"
#include "compiler/passes/passes.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

/// From the axis, for the step's shape, the indexed operand, and the other two.
bool index_as_table(std::span<const Access* const> given, std::span<Access> results) {
  const Shape& domain = results[0].shape;
  const auto axis = static_cast<std::size_t>(given[0]->offset);
  if (results[1].shape[axis] == 0) return false;
  make_table(results[1], axis, domain);
  for (Access& operand : results.subspan(1)) operand.fit(domain);
  return true;
}

bool may_put(const Step& scatter, bool accumulates) {
  const DType dtype = scatter.outputs[0].dtype;
  return CostModel(scatter).speeds().has_atomic_adds && !scatter.options.deterministic &&
         (!accumulates || dtype == float32 || dtype == float64 || dtype == int64);
}

/// An interpreter pays for each line that it takes from a table, which the kernel that only gathers does not.
bool may_take(const Step& gather, int axis) {
  constexpr std::int64_t shortest_line = 16;
  constexpr std::int64_t negligible = 1 << 10;
  if (!CostModel(gather).speeds().interprets_programs || element_count(gather.shape) <= negligible) return true;
  Access table = gather.inputs[0];
  make_table(table, axis, gather.shape);
  const Loops loops = make_loops(
      gather.shape, ~AxisMask{0},
      {gather.outputs[0].strides, table.fitted(gather.shape).strides, gather.inputs[1].fitted(gather.shape).strides});
  return loops.sizes.size() == 1 || loops.sizes.back() >= shortest_line;
}

}  // namespace

void index_by_tables(Graph& graph) {
  const auto indexes = [](const Step& step) {
    return !step.is_transfer && (step.kind == OpKind::Gather || step.kind == OpKind::Scatter);
  };
  if (std::ranges::none_of(graph.steps, indexes)) return;
  const std::vector<std::vector<int>> users = graph.users();
  // From the back, so that a gather knows whether the scatter that reads it has become a map.
  for (auto step = graph.steps.rbegin(); step != graph.steps.rend(); ++step) {
    if (!indexes(*step) || step->fusion_limit == FusionLimit::None) continue;
    const auto [axis, accumulates] = std::get<backend::IndexingAttributes>(step->attributes);
    const bool gathers = step->kind == OpKind::Gather;
    Access& output = step->outputs[0];
    const auto is_program = [&](int user) { return graph.steps[user].is_program(); };
    if (gathers ? std::ranges::none_of(users[output.buffer], is_program) || !may_take(*step, axis)
                : !may_put(*step, accumulates))
      continue;

    Access domain = shape_of(*step);
    Access& source = step->inputs[0];
    const std::array operands{&domain, gathers ? &source : &output, &step->inputs[1], gathers ? &output : &source};
    if (!transform(*step, index_as_table, operands, axis)) continue;
    step->become_program(indexing_program(step->kind, accumulates, output.dtype, step->name), OpKind::Map);
  }
}

}  // namespace tenon::detail
