// Each of the two buffers is cut into runs of equal length, and the runs alternate in the joint buffer. Matrices that
// are stacked along their outer axis have one run each.

#include "compiler/passes/adjoining.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

std::int64_t run_of(const Access& matrix, std::size_t axis) { return matrix.shape[axis] * matrix.strides[axis]; }

/// Whether none of its axes steps from the middle of one run into the next.
bool keeps_to_runs(const Access& x, std::int64_t run) {
  std::int64_t last = x.offset % run;
  for (std::size_t axis = 0; axis < x.shape.size(); ++axis) {
    if (x.strides[axis] < 0) return false;
    last += (x.shape[axis] - 1) * (x.strides[axis] % run);
  }
  return !x.table && last < run;
}

bool takes_gaps(const Step& step, const Access& x) {
  if (step.kind != OpKind::Attention && step.kind != OpKind::AttentionBackward)
    return step.is_program() || without_epilogue(step.kind) == OpKind::Matmul;
  const auto is_of_heads = [&](const std::vector<Access>& operands) {
    return std::ranges::any_of(std::span(operands).first(3), [&](const Access& each) { return &each == &x; });
  };
  return is_of_heads(step.inputs) || (step.kind == OpKind::AttentionBackward && is_of_heads(step.outputs));
}

bool can_move(const Graph& graph, const StepDag& dag, const Access& matrix, std::size_t axis) {
  if (!graph.is_temporary(matrix) || matrix.strides[axis] <= 0) return false;
  const backend::Speeds speeds = graph.buffers[matrix.buffer].device->backend().speeds();
  const std::int64_t run = run_of(matrix, axis);
  const auto size = static_cast<std::int64_t>(element_size(matrix.dtype));
  const auto bytes = static_cast<std::int64_t>(graph.buffers[matrix.buffer].bytes);
  // Runs of whole lines keep every operand as aligned as it was.
  if (matrix.without_repeats().numel() * size != bytes || run * size % static_cast<int>(speeds.line_bytes) != 0)
    return false;
  bool all_follow = true;
  for (const int user : dag.users(matrix.buffer)) {
    const Step& step = graph.steps[user];
    for_each_access(step, [&](const Access& x, bool /*writes*/) {
      if (x.buffer != matrix.buffer) return;
      all_follow = all_follow && !step.is_transfer && step.fusion_limit != FusionLimit::None && takes_gaps(step, x) &&
                   x.dtype == matrix.dtype && keeps_to_runs(x, run);
    });
  }
  return all_follow;
}

/// Whether `buffer` is in use for about as long as `other`, or is too small to matter.
bool may_live_as_long(const Graph& graph, const StepDag& dag, int buffer, int other, int slack) {
  const StepDag::Steps& own = dag.users(buffer);
  return graph.buffers[buffer].bytes <= Graph::negligible_bytes ||
         (*own.begin() - slack <= *dag.users(other).begin() && *dag.users(other).rbegin() <= *own.rbegin() + slack);
}

/// The joint buffer lives as long as either did. One that is a small part of all temporaries may wait for a few steps.
bool live_together(const Graph& graph, const StepDag& dag, int a, int b) {
  const bool is_small_part = 32 * (graph.buffers[a].bytes + graph.buffers[b].bytes) <= dag.temporary_bytes();
  const int slack = is_small_part ? 16 : 2;
  return may_live_as_long(graph, dag, a, b, slack) && may_live_as_long(graph, dag, b, a, slack);
}

}  // namespace

std::optional<Access> as_one_matrix(const Access& a, const Access& b, std::size_t axis) {
  const bool goes_on = a.buffer == b.buffer && a.dtype == b.dtype && a.strides == b.strides && a.strides[axis] > 0 &&
                       b.offset == a.offset + run_of(a, axis);
  if (!goes_on) return {};
  Access both = a;
  both.shape[axis] += b.shape[axis];
  const std::int64_t other_stride = a.strides[1 - axis];
  return other_stride < a.strides[axis] || other_stride >= run_of(both, axis) ? std::optional(both) : std::nullopt;
}

bool can_adjoin(const Graph& graph, const StepDag& dag, const Access& a, const Access& b, std::size_t axis) {
  if (!a.is_memory() || !b.is_memory()) return false;
  if (a.buffer == b.buffer) return as_one_matrix(a, b, axis).has_value();
  const bool are_alike = a.dtype == b.dtype && a.strides[axis] == b.strides[axis] &&
                         (a.strides[1 - axis] == 0) == (b.strides[1 - axis] == 0);
  return are_alike && can_move(graph, dag, a, axis) && can_move(graph, dag, b, axis) &&
         live_together(graph, dag, a.buffer, b.buffer);
}

void adjoin(Graph& graph, StepDag& dag, const Access& a, const Access& b, std::size_t axis) {
  if (a.buffer == b.buffer) return;
  const int kept = a.buffer;
  const int gone = b.buffer;
  const std::int64_t first_run = run_of(a, axis);
  const std::int64_t second_run = run_of(b, axis);
  graph.buffers[kept].bytes += graph.buffers[gone].bytes;
  dag.merge_users(gone, kept);
  for (const int user : dag.users(kept)) {
    for_each_access(dag[user], [&](Access& x, bool /*writes*/) {
      if (x.buffer != kept && x.buffer != gone) return;
      const std::int64_t run = x.buffer == kept ? first_run : second_run;
      const auto widened = [&](std::int64_t distance) {
        return distance / run * (first_run + second_run) + distance % run;
      };
      x.offset = widened(x.offset) + (x.buffer == kept ? 0 : first_run);
      std::ranges::transform(x.strides, x.strides.begin(), widened);
      x.buffer = kept;
    });
  }
}

}  // namespace tenon::detail
