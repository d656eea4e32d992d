// Chooses which programs to fuse with their readers and their siblings.

#include "compiler/cost_model.hpp"
#include "compiler/passes/fusion.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/passes/step_dag.hpp"
#include "kernels/ir/crosswise.hpp"
#include "kernels/ir/schedule.hpp"

#include <algorithm>
#include <numeric>

namespace tenon::detail {
namespace {

bool can_merge(const Step& step) { return step.is_program() && step.fusion_limit == FusionLimit::Any; }

/// Whether `joint` is a better kernel than its two parts.
using Verdict = bool (*)(const Step& joint, const Step& a, const Step& b);

/// An interpreter has room for few short rows in a tile, so a map over the rows takes more steps there than alone.
bool slows_map_over_rows(const Step& joint, const Step& map) {
  constexpr std::int64_t many_rows = 1 << 12;
  constexpr std::int64_t short_row = 16;
  const std::int64_t rows = element_count(map.shape);
  const std::int64_t elements = element_count(joint.shape);
  return map.is_map() && rows >= many_rows && elements > rows && elements < short_row * rows &&
         CostModel(map).stays_in_cache(map.outputs[0]);
}

/// A map's tiles turn its inputs round, but it would write one of such outputs an element at a time.
bool writes_crosswise(const Step& step) {
  return std::popcount(axes_along_memory(step.outputs, step.shape, CostModel(step).most_elements_to_cross())) > 1;
}

/// Other maps and reductions only gain by merging. A `Rows` kernel gives each row to one worker, and may repeat work.
bool keeps_rows_efficient(const Step& joint, const Step& a, const Step& b) {
  if (slows_map_over_rows(joint, a) || slows_map_over_rows(joint, b)) return false;
  if (joint.is_map()) return !writes_crosswise(joint) || writes_crosswise(a) || writes_crosswise(b);
  constexpr std::int64_t fits_any_cache = 1 << 12;
  if (joint.kind != OpKind::Rows || element_count(joint.shape) <= fits_any_cache) return true;
  const bool is_new = a.kind != OpKind::Rows && b.kind != OpKind::Rows;
  if (is_new && LoopNest(describe(joint)).rows_adjacent) return false;  // Left to `fold_reductions_into_maps`.
  const CostModel model(joint);
  return (is_new ? model.seconds_by_rows(joint) : model.seconds(joint)) <= model.seconds(a) + model.seconds(b);
}

/// One sweep can be split among workers along any axis, however long its rows are.
bool takes_one_sweep(const Step& joint, const Step& /*a*/, const Step& /*b*/) {
  const Op op = describe(joint);
  return Schedule(op, LoopNest(op), false).splittable();
}

/// As for the terms of a bias's gradient in an unrolled loop, whose merging would save only a launch.
bool would_wait_in_vain(const Graph& graph, const Step& first, const Step& second) {
  const auto is_shared = [&](const Access& x) {
    return x.buffer >= 0 && x.shape == first.shape && std::ranges::count(second.inputs, x.buffer, &Access::buffer) > 0;
  };
  return first.kind == OpKind::Reduce && first.device->is_host() && std::ranges::none_of(first.inputs, is_shared) &&
         graph.is_costly_to_delay(first, second.origins.back() - first.origins.back());
}

bool is_large_reduction(const Step& step) { return step.kind == OpKind::Reduce && gains_from_summing_beside(step); }

/// As for a bias's gradient under autocast. Only bare sums can be taken beside rows, and the cast can join its readers.
bool would_hide_column_sum(const Step& first, const Step& second) {
  return second.is_map() && second.program->code.size() == 1 && is_large_reduction(first) &&
         LoopNest(describe(first)).rows_adjacent;
}

bool try_to_merge(const Graph& graph, StepDag& dag, int other, int step, Verdict pays) {
  if (!can_merge(dag[other]) || !dag[other].runs_beside(dag[step]) || !dag.can_join(other, step)) return false;
  const auto [first, second] = dag.comes_before(step, other) ? std::pair(step, other) : std::pair(other, step);
  if (would_wait_in_vain(graph, dag[first], dag[second]) || would_hide_column_sum(dag[first], dag[second]))
    return false;
  std::optional<Step> joint = merged(dag[first], dag[second]);
  if (!joint) return false;
  drop_outputs(*joint, [&](const Access& output) { return dag.is_private(output, other, step); });
  if (!fits_one_kernel(*joint) || !pays(*joint, dag[other], dag[step])) return false;
  dag.join(other, step, std::move(*joint));
  return true;
}

/// Siblings from far apart would keep each other's operands alive, which only small ones can afford.
bool may_pair(const Step& a, const Step& b) {
  constexpr int nearby_launches = 8;
  return element_count(a.shape) * std::int64_t{sizeof(float)} <= Graph::negligible_bytes ||
         std::abs(a.origins.back() - b.origins.back()) <= nearby_launches;
}

/// The latest few earlier steps that read one of the step's large inputs just as it does, and reduce if it does.
std::vector<int> siblings_of(StepDag& dag, int step) {
  constexpr int most_tried = 8;
  std::vector<int> siblings;
  for (const Access& input : dag[step].inputs) {
    if (input.buffer < 0 || input.shape != dag[step].shape) continue;
    const StepDag::Steps& users = dag.users(input.buffer);
    auto user = users.find(step);
    for (int tried = 0; tried < most_tried && user != users.begin(); ++tried) {
      const Step& other = dag[*--user];
      const bool is_sibling = other.is_map() == dag[step].is_map() && std::ranges::count(other.inputs, input) > 0;
      if (is_sibling && may_pair(other, dag[step])) siblings.push_back(*user);
    }
  }
  return siblings;
}

std::vector<int> maps_before_large_reduction(StepDag& dag, int step) {
  if (!is_large_reduction(dag[step])) return {};
  std::vector<int> maps = dag.predecessors(step);
  std::erase_if(maps, [&](int map) { return !dag[map].is_map() || !gains_from_summing_beside(dag[map]); });
  return maps;
}

template <class Candidates>
void merge_all(Graph& graph, const Candidates& candidates, Verdict pays = keeps_rows_efficient) {
  StepDag dag(graph);
  // Largest first: one merge can rule another out, and a large one saves more.
  std::vector<int> order(dag.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int step) { return element_count(dag[step].shape); });
  std::vector<bool> has_had_turn(order.size());
  for (std::size_t turn = 0; turn < order.size(); ++turn) {
    const int step = order[turn];
    if (!dag.is_alive(step) || !can_merge(dag[step])) continue;
    has_had_turn[step] = true;
    const bool was_map = dag[step].is_map();
    while (std::ranges::any_of(candidates(dag, step),
                               [&](int other) { return try_to_merge(graph, dag, other, step, pays); })) {
    }
    // A small map may have stood between a reduction and its large readers, as in a norm that is written out.
    if (!was_map || dag[step].is_map()) continue;
    for (const int reader : dag.successors(step)) {
      if (has_had_turn[reader]) order.push_back(reader);
      has_had_turn[reader] = false;
    }
  }
  dag.finish();
}

}  // namespace

void merge_with_readers(Graph& graph) {
  merge_all(graph, [](const StepDag& dag, int step) { return dag.predecessors(step); });
}

void merge_siblings(Graph& graph) { merge_all(graph, siblings_of); }

void fold_reductions_into_maps(Graph& graph) {
  if (std::ranges::any_of(graph.steps, is_large_reduction))
    merge_all(graph, maps_before_large_reduction, takes_one_sweep);
}

}  // namespace tenon::detail
