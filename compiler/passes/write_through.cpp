// Removes a copy by writing its source straight to its destination.

#include "compiler/lineage.hpp"
#include "compiler/passes/fusion.hpp"
#include "compiler/passes/passes.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

bool is_matrix(const Access& x, const Access& /*same*/) { return matrix_layout(x.shape, x.strides).has_value(); }

bool has_aligned_rows(const Access& x, const Access& /*same*/) {
  const auto is_aligned = [](std::int64_t elements) { return elements >= 0 && elements % 8 == 0; };
  return x.strides.back() == 1 && is_aligned(x.offset) &&
         std::all_of(x.strides.begin(), x.strides.end() - 1, is_aligned);
}

/// Whether the step's kind of op can write to that layout.
bool suits(const Step& producer, const Access& destination, const Buffer& buffer) {
  if (producer.kind == OpKind::Matmul) return holds(producer, is_matrix, destination, destination);
  return producer.kind == OpKind::AttentionBackward && !buffer.may_be_borrowed &&
         holds(producer, has_aligned_rows, destination, destination);
}

bool touches(const Step& step, const Access& elements) {
  bool found = false;
  for_each_access(step, [&](const Access& access, bool /*writes*/) {
    found = found || (overlap(access, elements) && !holds(step, lie_apart, access, elements));
  });
  return found;
}

}  // namespace

void write_through_copies(Graph& graph) {
  std::vector<std::vector<int>> users = graph.users();
  for (int position = 0; position < std::ssize(graph.steps); ++position) {
    Step& copy = graph.steps[position];
    if (!copy.is_plain_copy() || copy.fusion_limit == FusionLimit::None || !graph.is_temporary(copy.inputs[0]))
      continue;
    const Access& source = copy.inputs[0];
    const int start = std::ranges::min(users[source.buffer]);
    Step& producer = graph.steps[start];
    if (users[source.buffer].size() != 2 || producer.fusion_limit != FusionLimit::Any || !producer.runs_beside(copy))
      continue;
    const auto output = std::ranges::find(producer.outputs, source.buffer, &Access::buffer);
    if (output == producer.outputs.end() || !graph.fills_buffer(*output) ||
        !holds(copy, same_count, *output, shape_of(copy)))
      continue;

    const std::optional<Step> moved = rebased(copy, source, *output, fitted(copy, *output, *output));
    if (!moved) continue;
    const Access& destination = moved->outputs[0];
    std::vector<int>& others = users[destination.buffer];
    const auto is_in_the_way = [&](int other) {
      return other >= start && other < position && touches(graph.steps[other], destination);
    };
    if (!suits(producer, destination, graph.buffers[destination.buffer]) || std::ranges::any_of(others, is_in_the_way))
      continue;

    *output = destination;
    producer.origins.insert(producer.origins.end(), copy.origins.begin(), copy.origins.end());
    others.push_back(start);
    users[source.buffer].clear();
    copy.inputs.clear();
    copy.outputs.clear();
  }
  std::erase_if(graph.steps, [](const Step& step) { return step.outputs.empty(); });
}

}  // namespace tenon::detail
