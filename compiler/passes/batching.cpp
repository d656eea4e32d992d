// Runs one program over many tensors, or two recurrences, in one launch.

#include "compiler/cost_model.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/passes/step_dag.hpp"

#include <algorithm>
#include <map>

namespace tenon::detail {
namespace {

constexpr std::size_t max_members = 256;

std::vector<std::int64_t> program_key(const Step& step) {
  std::vector<std::int64_t> key{Word::of(step.session.get()).integer, Word::of(step.device).integer,
                                Word::of(step.program).integer, static_cast<std::int64_t>(step.kind),
                                static_cast<std::int64_t>(step.is_recomputed)};
  for_each_access(step, [&](const Access& x, bool /*writes*/) { key.push_back(static_cast<std::int64_t>(x.dtype)); });
  return key;
}

/// Waiting for the rest of a batch keeps a step's temporaries alive, which is harmless if they are small.
bool may_wait(const Graph& graph, const Step& step) {
  return !graph.has_large_temporary(step.inputs) && !graph.has_large_temporary(step.outputs);
}

/// Where kernels run in turn, a step that moves away from its neighbours loses more in the cache than a launch costs.
bool gains_from_batching(const Step& step) {
  const CostModel model(step);
  return model.speeds().runs_side_by_side || model.seconds(step) < 4 * model.speeds().launch_seconds;
}

}  // namespace

// Each step of a recurrence waits for the last, so two that share the device take little longer than one.
void pair_recurrences(Graph& graph) {
  const auto may_pair = [](const Step& step) {
    return !step.is_transfer && step.kind == OpKind::Recurrence && step.may_batch &&
           CostModel(step).speeds().runs_side_by_side;
  };
  if (std::ranges::count_if(graph.steps, may_pair) < 2) return;
  StepDag dag(graph);
  constexpr int most_between = 24;  // Room for the gradients of one direction's weights, which wait with it.
  int single = -1;
  for (int step = 0; step < dag.size(); ++step) {
    if (!may_pair(dag[step])) continue;
    const int other = std::exchange(single, step);
    if (other < 0 || step - other > most_between || dag[other].shape != dag[step].shape ||
        program_key(dag[other]) != program_key(dag[step]))
      continue;
    if (dag.waits_for(step, other) || dag.waits_for(other, step) || !dag.can_join_at_any_cost(other, step)) continue;
    dag.add_to_batch(other, step);
    single = -1;
  }
  dag.finish();
}

void batch_programs(Graph& graph) {
  StepDag dag(graph);
  struct Batch {
    int number;
    int last_member;
  };
  std::map<std::vector<std::int64_t>, Batch> latest;
  for (int step = 0; step < dag.size(); ++step) {
    const Step& member = dag[step];
    if (!member.is_program() || !member.may_batch || element_count(member.shape) == 0) continue;
    std::vector<std::int64_t> key = program_key(member);
    const bool may_move = gains_from_batching(member);
    key.push_back(static_cast<std::int64_t>(may_move));
    const auto [entry, is_first] = latest.try_emplace(std::move(key), Batch{step, step});
    const auto [batch, last_member] = std::exchange(entry->second, {step, step});
    if (is_first || dag[batch].members.size() >= max_members) continue;
    const bool is_close = last_member == step - 1 || dag.memory_stays_level(batch, step);
    if (!may_move && last_member != step - 1) continue;
    if (!is_close && !(may_wait(graph, member) && may_wait(graph, dag[batch]))) continue;
    if (dag.waits_for(step, batch) || dag.waits_for(batch, step) || !dag.can_join(batch, step)) continue;
    dag.add_to_batch(batch, step);
    entry->second.number = batch;
  }
  dag.finish();
}

}  // namespace tenon::detail
