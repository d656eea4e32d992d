// A norm's backward works along rows, while the gradients of its weight and of the bias before it are sums down the
// columns of the same elements. Taken beside the rows, they cost no second reading.

#include "compiler/cost_model.hpp"
#include "compiler/lineage.hpp"
#include "compiler/passes/fusion.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/passes/step_dag.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

bool may_take_part(const Step& step) {
  return step.program != nullptr && step.fusion_limit == FusionLimit::Any && step.may_sum_columns &&
         gains_from_summing_beside(step);
}

bool is_one_run(const Access& x, const Access& /*same*/) {
  return x.extent().size() == x.numel() && x.extent().begin == x.offset;
}

/// A reduction whose outputs are plain sums, as the map that gives each term to its output.
std::optional<Step> terms_of(const Step& reduction) {
  auto terms = std::make_shared<Program>();
  terms->code = reduction.program->code;
  for (std::size_t i = 0; i < reduction.outputs.size(); ++i) {
    const Instruction& sum = terms->code[reduction.program->outputs[i]];
    const Access& output = reduction.outputs[i];
    if (sum.opcode != Opcode::ReduceSum || !is_floating_point(sum.type) ||
        sum.type != backend::register_type(output.dtype) || !holds(reduction, is_one_run, output, output)) {
      return {};
    }
    if (reduction_depths(*reduction.program)[sum.args[0]] > 0) return {};
    terms->outputs.push_back(sum.args[0]);
  }
  Step map = reduction;
  map.kind = OpKind::Map;
  map.attributes = {};
  map.set_program(terms);
  return map;
}

std::vector<Access> sums_of(const Step& step) {
  std::vector<Access> sums;
  const Shape columns = reduced_shape(step.shape, ~step.reduced_axes());
  std::ranges::copy_if(step.outputs, std::back_inserter(sums), [&](const Access& x) { return x.shape == columns; });
  return sums;
}

bool touches_any(const Step& step, const std::vector<Access>& accesses) {
  bool found = false;
  for_each_access(step, [&](const Access& own, bool /*writes*/) {
    found = found || std::ranges::any_of(accesses, [&](const Access& other) { return overlap(own, other); });
  });
  return found;
}

bool try_to_fold(StepDag& dag, int host, int reduction, const Step& terms) {
  const Step& rows = dag[host];
  if ((rows.kind != OpKind::Rows && rows.kind != OpKind::RowsAndColumnSums) || !may_take_part(rows) ||
      !rows.runs_beside(terms) || LoopNest(describe(rows)).rows_adjacent) {
    return false;
  }
  // A sum is not there until the kernel ends.
  const std::vector<Access> earlier_sums = sums_of(rows);
  if (touches_any(rows, terms.outputs) || touches_any(terms, earlier_sums) || !dag.can_join(host, reduction))
    return false;
  std::optional<Step> joint = dag.comes_before(host, reduction) ? merged(rows, terms) : merged(terms, rows);
  if (!joint || !fits_one_kernel(*joint) || sums_of(*joint).size() != earlier_sums.size() + terms.outputs.size())
    return false;
  drop_outputs(*joint, [&](const Access& output) { return dag.is_private(output, host, reduction); });
  joint->kind = OpKind::RowsAndColumnSums;
  joint->decomposition = nullptr;
  dag.join(reduction, host, std::move(*joint));
  return true;
}

/// The steps that touch one of its large inputs, nearest first.
std::vector<int> neighbours_of(StepDag& dag, int step) {
  constexpr int nearby = 16;
  std::vector<int> found;
  for (const Access& input : dag[step].inputs) {
    if (input.buffer < 0 || input.shape != dag[step].shape) continue;
    const StepDag::Steps& users = dag.users(input.buffer);
    found.insert(found.end(), users.lower_bound(step - nearby), users.upper_bound(step + nearby));
  }
  std::ranges::stable_sort(found, {}, [&](int other) { return std::abs(other - step); });
  return found;
}

}  // namespace

void fold_column_sums_into_rows(Graph& graph) {
  StepDag dag(graph);
  for (int step = 0; step < dag.size(); ++step) {
    if (dag[step].kind != OpKind::Reduce || !may_take_part(dag[step])) continue;
    const std::optional<Step> terms = terms_of(dag[step]);
    if (!terms) continue;
    for (const int host : neighbours_of(dag, step)) {
      if (try_to_fold(dag, host, step, *terms)) break;
    }
  }
  dag.finish();
}

}  // namespace tenon::detail
