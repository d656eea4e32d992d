// Gives attention back what a library such as transformers spells out: that it is causal, and that heads share keys.

#include "interop/exported/operators/attention_mask.hpp"
#include "interop/exported/passes/passes.hpp"
#include "interop/exported/passes/rewriter.hpp"

#include <algorithm>
#include <set>
#include <unordered_map>

namespace tenon::detail::exported {
namespace {

class AttentionRewriter : Rewriter {
 public:
  AttentionRewriter(Graph& graph, std::vector<bool> is_fixed) : Rewriter(graph, std::move(is_fixed)) {}

  void run() {
    for (Node& node : old_nodes_) {
      if (may_rewrite(node)) {
        if (is_op(node, "scaled_dot_product_attention")) {
          share_heads(node);
          classify_mask(node);
        }
        note(node);
      }
      graph_.nodes.push_back(node);
    }
  }

 private:
  void note(const Node& node) {
    const bool is_repeatable =
        is_op(node,
              "arange zeros ones full scalar_tensor new_zeros new_ones new_full zeros_like ones_like full_like fill") ||
        (is_in(node, map_operators()) && node.target.find("rrelu") == std::string::npos) ||
        is_in(node, shape_operators()) || is_in(node, indexing_operators()) || is_in(node, reduction_operators());
    bool needs_only_numbers = is_repeatable;
    for_each_operand(node, [&](Slot slot) { needs_only_numbers &= !is_tensor(slot) || from_numbers_.contains(slot); });
    for (const Result& result : node.results) {
      if (result.slot == no_slot) continue;
      producers_[result.slot] = &node;
      if (needs_only_numbers) from_numbers_.insert(result.slot);
    }
  }

  /// The first operand of what made `slot`, if that is one of `ops`.
  Slot source_of(Slot slot, std::string_view ops) const {
    const auto producer = producers_.find(slot);
    return producer != producers_.end() && is_op(*producer->second, ops) ? producer->second->arguments[0].slot
                                                                         : no_slot;
  }

  /// For [N, H * G, S, E] that repeats each head G times, the [N, H, 1, S, E] that it does.
  Slot distinct_heads(Slot repeated) const {
    const Slot expanded = source_of(repeated, "reshape view"), distinct = source_of(expanded, "expand");
    if (!is_tensor(distinct)) return no_slot;
    const Shape all = shape_of(repeated), few = shape_of(distinct);
    if (all.size() != 4 || few.size() != 5 || all[1] <= 0 || few[1] <= 0) return no_slot;
    const bool fits = few == Shape{all[0], few[1], 1, all[2], all[3]} &&
                      shape_of(expanded) == Shape{all[0], few[1], all[1] / few[1], all[2], all[3]};
    return fits ? distinct : no_slot;
  }

  void share_heads(Node& node) {
    const std::array distinct{distinct_heads(node.arguments[1].slot), distinct_heads(node.arguments[2].slot)};
    if (distinct[0] == no_slot || distinct[1] == no_slot || shape_of(distinct[0])[1] != shape_of(distinct[1])[1])
      return;
    for (std::size_t i = 0; i < distinct.size(); ++i) {
      Shape shape = shape_of(distinct[i]);
      shape.erase_at(2);
      node.arguments[i + 1].slot =
          emit(node, "squeeze", {{"self", tensor_argument(distinct[i])}, {"dim", number_argument(2)}},
               new_value(dtype_of(distinct[i]), shape));
    }
  }

  /// The nodes that compute `mask`, as a graph whose inputs are `numbers`.
  Graph graph_of(Slot mask, Argument& numbers) const {
    Graph part{.outputs = {tensor_argument(mask)}, .slots = graph_.slots};
    std::set<const Node*> nodes;
    std::set<Slot> seen{mask};
    for (std::vector<Slot> waiting{mask}; !waiting.empty();) {
      const Slot slot = waiting.back();
      waiting.pop_back();
      if (!is_tensor(slot)) {
        part.inputs.push_back({slot});
        numbers.items.push_back({.kind = Atom::Kind::Symbol, .slot = slot});
        continue;
      }
      nodes.insert(producers_.at(slot));
      for_each_operand(*producers_.at(slot), [&](Slot operand) {
        if (seen.insert(operand).second) waiting.push_back(operand);
      });
    }
    for (const Node* node : nodes) part.nodes.push_back(*node);  // Addresses are in the order of the graph.
    return part;
  }

  void classify_mask(Node& node) {
    constexpr std::size_t most_masks = 16;
    Slot& mask = node.arguments[3].slot;
    if (!from_numbers_.contains(mask) || (!classified_.contains(mask) && classified_.size() == most_masks)) return;
    if (!classified_.contains(mask)) {
      Argument numbers{{.kind = Atom::Kind::List}};
      Node classify{.results = {new_value(dtype_of(mask), shape_of(mask))},
                    .target = "tenon.attention_mask",
                    .module = node.module};
      classify.graphs.push_back(graph_of(mask, numbers));
      classify.mask_kinds = std::make_shared<MaskKinds>();
      classify.op = &attention_mask_operator();
      classify.arguments = {{{.kind = Atom::Kind::Graph}}, numbers};
      classified_[mask] = classify.results[0].slot;
      graph_.nodes.push_back(std::move(classify));
    }
    mask = classified_[mask];
  }

  std::unordered_map<Slot, const Node*> producers_;
  std::set<Slot> from_numbers_;  ///< The tensors that depend on no input or parameter, and on no random number.
  std::unordered_map<Slot, Slot> classified_;
};

}  // namespace

void restore_attention(Graph& graph, std::vector<bool> is_fixed) {
  AttentionRewriter(graph, std::move(is_fixed)).run();
}

}  // namespace tenon::detail::exported
