// Turns gathers and scatters into maps, which the other passes then fuse as they do any map.

#include "kernels/ir/tables.hpp"
#include "compiler/cost_model.hpp"
#include "compiler/lineage.hpp"
#include "compiler/passes/fusion.hpp"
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
  if (loops.sizes.size() == 1) return true;
  // Where each element has its own index, that kernel also stays with one plane while it is in the cache, and checks
  // an index once for all planes.
  const bool takes_singly = loops.strides[2].back() != 0;
  return loops.sizes.back() >= shortest_line && loops.strides[1].back() == 1 && !takes_singly;
}

/// Of a gather or a scatter. False, with no change, if it indexes an empty axis.
bool become_map(Step& step) {
  const auto [axis, accumulates] = std::get<backend::IndexingAttributes>(step.attributes);
  const bool gathers = step.kind == OpKind::Gather;
  Access domain = shape_of(step);
  Access& source = step.inputs[0];
  Access& output = step.outputs[0];
  const std::array operands{&domain, gathers ? &source : &output, &step.inputs[1], gathers ? &output : &source};
  if (!transform(step, index_as_table, operands, axis)) return false;
  step.become_program(indexing_program(step.kind, accumulates, output.dtype, step.name), OpKind::Map);
  return true;
}

/// The scatter at `position` with the step that makes its terms, which is at `maker`.
std::optional<Step> with_its_terms(const Graph& graph, int maker, int position,
                                   std::span<const std::vector<int>> users) {
  Step terms = graph.steps[maker];
  Step scatter = graph.steps[position];
  if (terms.outputs.size() != 1 || terms.fusion_limit != FusionLimit::Any || !terms.runs_beside(scatter)) return {};
  for (const Access& input : terms.inputs) {
    const auto changes_it = [&](int user) {
      return user >= maker && user <= position && graph.steps[user].writes_to(input.buffer);
    };
    if (input.buffer >= 0 && std::ranges::any_of(users[input.buffer], changes_it)) return {};
  }
  if (graph.is_costly_to_delay(terms, position - maker) || !become_map(scatter)) return {};
  if (terms.kind == OpKind::Gather ? !become_map(terms) : !terms.is_map()) return {};
  // Every index must still be checked.
  if (!holds(terms, visits_once, scatter.inputs[0], shape_of(terms))) return {};
  const std::optional<Step> joint = inlined_at(terms, scatter, scatter.inputs[0]);
  return joint && adds_whole_rows(describe(*joint)) ? joint : std::nullopt;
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
    const auto is_program = [&](int user) { return graph.steps[user].is_program(); };
    if (step->kind == OpKind::Gather
            ? std::ranges::any_of(users[step->outputs[0].buffer], is_program) && may_take(*step, axis)
            : may_put(*step, accumulates))
      become_map(*step);
  }
}

void fuse_scatters_on_host(Graph& graph) {
  const auto may_fuse = [&](const Step& step) {
    if (step.is_transfer || step.kind != OpKind::Scatter || !step.device->is_host()) return false;
    // After a bad index, some rows may have been added.
    const Buffer& table = graph.buffers[step.outputs[0].buffer];
    const Access& terms = step.inputs[0];
    return step.fusion_limit == FusionLimit::Any && (table.is_temporary || table.is_new_result) && terms.buffer >= 0 &&
           graph.is_temporary(terms) &&
           CostModel(step).in_launches(static_cast<double>(terms.byte_extent().size())) > 32;
  };
  if (std::ranges::none_of(graph.steps, may_fuse)) return;
  const std::vector<std::vector<int>> users = graph.users();
  for (int position = 0; position < std::ssize(graph.steps); ++position) {
    if (!may_fuse(graph.steps[position])) continue;
    const std::vector<int>& of_terms = users[graph.steps[position].inputs[0].buffer];
    if (of_terms.size() != 2 || of_terms[1] != position) continue;
    std::optional<Step> joint = with_its_terms(graph, of_terms[0], position, users);
    if (!joint) continue;
    joint->may_batch = false;
    graph.steps[position] = std::move(*joint);
    graph.steps[of_terms[0]] = {};
  }
  erase_emptied_steps(graph);
}

}  // namespace tenon::detail
