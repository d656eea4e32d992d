// After a ReLU, a max pool's gradient is zero except where the pool has chosen, and there the pool's result is the
// ReLU's. So the ReLU's backward can run on the smaller images, where it fuses with what makes their gradient.

#include "compiler/lineage.hpp"
#include "compiler/passes/passes.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

/// Whether the map gives one of its two inputs or zero, as the other decides.
bool is_gate(const Step& map, std::size_t passed) {
  enum Value : std::uint8_t { Free, Zero, Passed, Other };
  std::vector<Value> values;
  for (const Instruction& instruction : map.program->code) {
    const auto argument = [&](int i) { return values[instruction.args.at(i)]; };
    const bool is_free = std::ranges::all_of(arguments(instruction), [&](int x) { return values[x] <= Zero; });
    Value value = is_free && !checks_index(instruction) ? Free : Other;
    if (instruction.opcode == Opcode::Input && operand_of(instruction) == passed) value = Passed;
    if (instruction.opcode == Opcode::Constant && instruction.immediate.integer == 0) value = Zero;
    if (instruction.opcode == Opcode::Select && argument(0) == Free &&
        std::minmax({argument(1), argument(2)}) == std::pair(Zero, Passed))
      value = Passed;
    values.push_back(value);
  }
  return values[map.program->outputs[0]] == Passed;
}

/// `scatter` is the position of a pool's gradient.
void try_to_gate_first(Graph& graph, const std::vector<std::vector<int>>& users, int scatter) {
  const Step& unpool = graph.steps[scatter];
  const Access& wide = unpool.outputs[0];
  if (!graph.is_temporary(wide) || users[wide.buffer].size() != 2) return;
  const int pooling = users[unpool.inputs[1].buffer][0];
  const int gating = users[wide.buffer][1];
  const Step& pool = graph.steps[pooling];
  const Step& gate = graph.steps[gating];
  if (pool.kind != OpKind::MaxPool || pool.outputs[1] != unpool.inputs[1] || pool.attributes != unpool.attributes ||
      !graph.is_temporary(pool.outputs[0]) || !gate.is_map() || !gate.runs_beside(unpool) ||
      gate.fusion_limit != FusionLimit::Any || gate.inputs.size() != 2 || gate.outputs.size() != 1)
    return;
  const std::size_t passed = gate.inputs[0].buffer == wide.buffer ? 0 : 1;
  const Access& gradient = gate.inputs[passed];
  const Access& image = gate.inputs[1 - passed];
  const Access& result = gate.outputs[0];
  const auto has_other_dtype = [&](const Access* x) { return x->dtype != wide.dtype; };
  if (image.buffer != pool.inputs[0].buffer || !graph.fills_buffer(gradient) || !is_gate(gate, passed) ||
      graph.buffers[result.buffer].may_be_borrowed ||
      std::ranges::any_of(std::array{&unpool.inputs[0], &pool.inputs[0], &gradient, &image, &result}, has_other_dtype))
    return;
  for (const int buffer : {image.buffer, pool.outputs[0].buffer, pool.outputs[1].buffer}) {
    const auto changes_it = [&](int user) { return user > pooling && graph.steps[user].writes_to(buffer); };
    if (std::ranges::any_of(users[buffer], changes_it)) return;
  }
  if (!holds(gate, same_layout, pool.inputs[0], wide) || !holds(gate, same_layout, gradient, image) ||
      !holds(gate, same_layout, gradient, result))
    return;

  Access narrow = pool.outputs[0];
  narrow.buffer = static_cast<int>(graph.buffers.size());
  graph.buffers.push_back(Buffer(graph.buffers[pool.outputs[0].buffer]));
  const Access domain = shape_of(pool);
  Step first = gate;
  first.shape = domain.shape;
  first.shape_node = domain.node;
  first.inputs[passed] = fitted(gate, unpool.inputs[0], domain);
  first.inputs[1 - passed] = fitted(gate, pool.outputs[0], domain);
  first.outputs[0] = fitted(gate, narrow, domain);
  Step second = unpool;
  second.inputs[0] = narrow;
  second.outputs[0].buffer = result.buffer;
  if (gate.lineage != nullptr) gate.lineage->identify(wide.buffer, result.buffer);
  graph.steps[scatter] = std::move(first);
  graph.steps[gating] = std::move(second);
}

bool follows_taps(const Step& step) {
  return !step.is_transfer && step.kind == OpKind::SumPoolGradient && step.inputs.size() == 2;
}

}  // namespace

void gate_before_unpooling(Graph& graph) {
  if (std::ranges::none_of(graph.steps, follows_taps)) return;
  const std::vector<std::vector<int>> users = graph.users();
  for (int position = 0; position < std::ssize(graph.steps); ++position) {
    if (follows_taps(graph.steps[position])) try_to_gate_first(graph, users, position);
  }
}

}  // namespace tenon::detail
