// A loss is a sum over everything, while its backward reads the same elements and sums them along some axes only, for a
// bias's gradient. That kernel can take the loss along those axes too, and leave a small sum of the rest.

#include "compiler/cost_model.hpp"
#include "compiler/passes/fusion.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/passes/step_dag.hpp"
#include "kernels/ir/schedule.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

bool may_share_a_sweep(const Step& step) {
  return step.is_program() && !step.is_map() && step.fusion_limit == FusionLimit::Any && step.lineage == nullptr &&
         !step.checks_indices() && gains_from_summing_beside(step);
}

bool is_total(const Step& step) {
  const auto is_other_reduction = [](const Instruction& x) {
    return backend::is_reduction(x.opcode) && (x.opcode != Opcode::ReduceSum || !is_floating_point(x.type));
  };
  return step.kind == OpKind::Reduce && reduced_count(step.shape, ~step.reduced_axes()) == 1 &&
         may_share_a_sweep(step) && std::ranges::none_of(step.program->code, is_other_reduction);
}

bool may_host(const Step& host, const Step& total) {
  constexpr std::int64_t least_terms = 64;  // Of each partial total, which is written and read.
  const auto is_shared = [&](const Access& x) {
    return x.buffer >= 0 && x.shape == total.shape && std::ranges::count(host.inputs, x) > 0;
  };
  return host.shape == total.shape && std::ranges::any_of(total.inputs, is_shared) && may_share_a_sweep(host) &&
         host.runs_beside(total) && reduced_count(host.shape, host.reduced_axes()) >= least_terms &&
         reduced_count(host.shape, ~host.reduced_axes()) > 1;
}

struct SplitTotal {
  /// Adds a buffer for each sum.
  SplitTotal(Graph& graph, const Step& total, AxisMask axes) : parts(total), rest(total) {
    rest.shape = reduced_shape(total.shape, axes);
    parts.outputs.clear();
    Program terms = *total.program;
    terms.outputs.clear();
    ProgramBuilder builder;
    std::vector<int> values;
    for (Instruction instruction : total.program->code) {
      for (int i = 0; i < backend::arity(instruction.opcode); ++i) instruction.args[i] = values[instruction.args[i]];
      if (instruction.opcode == Opcode::ReduceSum) {
        terms.outputs.push_back(static_cast<int>(values.size()));
        Access sums{{{}, rest.shape, contiguous_strides(rest.shape), 0, instruction.type}};
        sums.buffer = static_cast<int>(graph.buffers.size());
        sums.fit(total.shape);
        graph.buffers.push_back({Ref(total.device), static_cast<std::size_t>(sums.numel()) * element_size(sums.dtype)});
        instruction.args[0] = builder.input(rest.inputs.size(), instruction.type);
        parts.outputs.push_back(sums);
        rest.inputs.push_back(sums);
      }
      values.push_back(builder.add(instruction));
    }
    ProgramBuilder of_terms;
    become_reduction(parts, of_terms.finish(of_terms.splice(terms)), axes);
    std::vector<int> results = total.program->outputs;
    for (int& result : results) result = values[result];
    become_reduction(rest, builder.finish(results), total.reduced_axes());
  }

  static void become_reduction(Step& step, const std::shared_ptr<Program>& program, AxisMask axes) {
    std::vector<Access> read;
    for (const std::size_t operand : compact_inputs(*program)) read.push_back(step.inputs[operand]);
    step.inputs = std::move(read);
    step.become_program(program, OpKind::Reduce, axes);
  }

  Step parts;
  Step rest;
};

bool try_to_share(Graph& graph, int total, int host) {
  const std::size_t first_buffer = graph.buffers.size();
  SplitTotal split(graph, graph.steps[total], graph.steps[host].reduced_axes());
  StepDag dag(graph);
  std::optional<Step> joint =
      !dag.waits_for(host, total) && dag.can_join(total, host) ? merged(split.parts, dag[host]) : std::nullopt;
  const Op op = joint ? describe(*joint) : Op();
  if (!joint || !fits_one_kernel(*joint) || !Schedule(op, LoopNest(op), false).splittable()) {
    graph.buffers.resize(first_buffer);
    return false;
  }
  // The joint step takes over the order of both, so the rest may follow it at once.
  dag.join(total, host, std::move(*joint));
  dag.finish();
  const auto writes_parts = [&](const Step& step) { return step.writes_to(static_cast<int>(first_buffer)); };
  graph.steps.insert(std::ranges::find_if(graph.steps, writes_parts) + 1, std::move(split.rest));
  return true;
}

}  // namespace

void take_totals_in_parts(Graph& graph) {
  for (int total = 0; total < std::ssize(graph.steps); ++total) {
    if (!is_total(graph.steps[total])) continue;
    for (int host = total + 1; host < std::ssize(graph.steps) && host <= total + Graph::nearby_steps; ++host) {
      if (may_host(graph.steps[host], graph.steps[total]) && try_to_share(graph, total, host)) break;
    }
  }
}

}  // namespace tenon::detail
