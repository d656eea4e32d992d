// Which values share memory, and which writes can be seen.
//
// Tenon's strides differ from PyTorch's, and so does the choice between a view and a copy. That shows only in memory
// that is written to or read by strides, so only there is PyTorch's layout enforced.

#include "interop/exported/operator.hpp"
#include "interop/exported/passes/passes.hpp"

#include <algorithm>
#include <numeric>

namespace tenon::detail::exported {
namespace {

/// The values that may be views of one tensor, which is their root.
struct AliasSet {
  std::size_t last_use = 0;
  bool is_input = false;
  bool is_output = false;
  bool is_written = false;
  bool is_read_by_strides = false;
};

/// For each slot, the position of the last node that reads it; for an output, one past all nodes.
std::vector<std::size_t> last_uses_of(const Graph& graph) {
  std::vector<std::size_t> last(graph.slots);
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for_each_operand(graph.nodes[i], [&](Slot slot) { last[slot] = i; });
  }
  for (const Argument& output : graph.outputs)
    output.for_each_slot([&](Slot slot) { last[slot] = graph.nodes.size(); });
  return last;
}

bool gives_views(const Node& node) {
  const bool is_view = node.op->kind != Operator::Kind::Value && node.op->kind != Operator::Kind::Effect;
  return is_view && !node.arguments.empty() && !node.gives_copies;
}

class Aliasing {
 public:
  /// Also turns each write that nothing can see into a new tensor.
  explicit Aliasing(Graph& graph) : last_uses_(last_uses_of(graph)), roots_(graph.slots), sets_(graph.slots) {
    std::iota(roots_.begin(), roots_.end(), 0);
    for (Slot slot = 0; slot < graph.slots; ++slot) sets_[slot].last_use = last_uses_[slot];
    for (const Result& input : graph.inputs) set_of(input.slot).is_input = true;
    for (std::size_t i = 0; i < graph.nodes.size(); ++i) visit(graph.nodes[i], i);
    for (const Argument& output : graph.outputs)
      output.for_each_slot([&](Slot slot) { set_of(slot).is_output = true; });
  }

  AliasSet& set_of(Slot slot) { return sets_[roots_[slot]]; }
  bool is_root(Slot slot) const { return roots_[slot] == slot; }

 private:
  void join(const Result& result, Slot source) {
    if (result.slot == no_slot || source == no_slot) return;
    roots_[result.slot] = roots_[source];
    set_of(source).last_use = std::max(set_of(source).last_use, last_uses_[result.slot]);
  }

  void visit(Node& node, std::size_t position) {
    for (const Argument& argument : node.arguments) {
      if (argument.is_written) argument.for_each_slot([&](Slot slot) { set_of(slot).is_written = true; });
    }
    if (node.write == Node::Write::Out) {
      const std::size_t first = node.arguments.size() - node.results.size();
      for (std::size_t i = 0; i < node.results.size(); ++i) join(node.results[i], node.arguments[first + i].slot);
      return;
    }
    if (node.arguments.empty()) return;
    const Argument& self = node.arguments[0];
    if (node.op->kind == Operator::Kind::Strided) {
      self.for_each_slot([&](Slot slot) { set_of(slot).is_read_by_strides = true; });
    }
    if (node.write == Node::Write::Self) {
      AliasSet& set = set_of(self.slot);
      // Under `no_grad` the tensor keeps its history, which a new one would lack.
      if (!set.is_input && set.last_use <= position && !node.region.gradients && !set.is_read_by_strides) {
        node.write = Node::Write::Unseen;
        return;
      }
      set.is_written = true;
    } else if (!gives_views(node)) {
      return;
    }
    for (std::size_t i = 0; i < node.results.size(); ++i) {
      join(node.results[i], i < self.items.size() ? self.items[i].slot : self.slot);
    }
  }

  std::vector<std::size_t> last_uses_;
  std::vector<Slot> roots_;
  std::vector<AliasSet> sets_;
};

}  // namespace

std::vector<bool> remove_unseen_writes(Graph& graph) {
  Aliasing aliasing(graph);
  std::vector<bool> is_fixed(graph.slots);
  for (Slot slot = 0; slot < graph.slots; ++slot) {
    is_fixed[slot] = aliasing.set_of(slot).is_written || aliasing.set_of(slot).is_read_by_strides;
  }
  return is_fixed;
}

void mark_memory(Graph& graph) {
  Aliasing aliasing(graph);
  for (Result& input : graph.inputs) {
    const AliasSet& set = aliasing.set_of(input.slot);
    input.needs_order = set.is_read_by_strides && !set.is_written;
  }
  for (Node& node : graph.nodes) {
    bool reads_changing_memory = false;
    for_each_operand(node, [&](Slot slot) {
      reads_changing_memory |= aliasing.set_of(slot).is_written || aliasing.set_of(slot).is_input;
    });
    for (Result& result : node.results) {
      if (result.slot == no_slot || !result.dtype) continue;
      const AliasSet& set = aliasing.set_of(result.slot);
      if (aliasing.is_root(result.slot)) {
        result.needs_order = set.is_written || set.is_read_by_strides;
        result.needs_memory = result.needs_order || set.is_output || reads_changing_memory;
      } else {
        node.is_written_view = set.is_written;
      }
    }
  }
}

}  // namespace tenon::detail::exported
