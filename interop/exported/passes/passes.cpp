// The order of the passes, and the one that finds where each value dies.

#include "interop/exported/passes/passes.hpp"

#include "interop/exported/operator.hpp"

#include <algorithm>

namespace tenon::detail::exported {
namespace {

bool has_effect(const Node& node) {
  return node.op->kind == Operator::Kind::Effect || node.write == Node::Write::Self ||
         std::ranges::any_of(node.arguments, &Argument::is_written);
}

}  // namespace

// From the last node to the first, so that the first use met is the last.
void drop_unused(Graph& graph) {
  std::vector<bool> is_used(graph.slots);
  for (const Argument& output : graph.outputs) output.for_each_slot([&](Slot slot) { is_used[slot] = true; });
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    bool is_needed = has_effect(*node);
    for (Result& result : node->results) {
      if (result.slot != no_slot && !is_used[result.slot]) result.slot = no_slot;
      is_needed |= result.slot != no_slot;
    }
    if (!is_needed) {
      node->op = nullptr;
      continue;
    }
    node->last_uses.clear();
    for_each_operand(*node, [&](Slot slot) {
      if (!is_used[slot]) node->last_uses.push_back(slot);
      is_used[slot] = true;
    });
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.op == nullptr; });
}

void prepare(Graph& graph) {
  outline_vmaps(graph);
  drop_unused(graph);
  simplify(graph, remove_unseen_writes(graph));
  restore_attention(graph, remove_unseen_writes(graph));
  drop_unused(graph);
  if (put_edges_last(graph, remove_unseen_writes(graph))) simplify(graph, remove_unseen_writes(graph));
  mark_memory(graph);
  drop_unused(graph);
  graph.nodes.shrink_to_fit();
  for (Node& node : graph.nodes) {
    for (Graph& inner : node.graphs) prepare(inner);
  }
}

}  // namespace tenon::detail::exported
