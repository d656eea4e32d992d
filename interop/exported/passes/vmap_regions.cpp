// `torch.vmap` leaves the nodes of its function inline, between marks. This makes them the graph of one node.

#include "core/fail.hpp"
#include "interop/exported/passes/passes.hpp"
#include "interop/exported/passes/rewriter.hpp"

#include <algorithm>
#include <set>

namespace tenon::detail::exported {
namespace {

bool is_mark(const Node& node, std::string_view name) {
  return is_op(node, "vmap_mark") && node.target.ends_with(name);
}

/// `nodes` starts with the mark that opens the region. Numbers that the samples share go to `before`, since nodes after
/// the region may use them too.
Node outlined(std::vector<Node> nodes, Slot slots, std::vector<Node>& before) {
  Graph body{.slots = slots};
  Argument samples{{.kind = Atom::Kind::List}}, in_dims = samples, shared = samples, out_dims = samples;
  Node call{.region = nodes[0].region, .target = "higher_order.vmap", .module = nodes[0].module};
  std::set<Slot> inside, captured;
  std::vector<Result> shared_inputs;
  const auto capture = [&](const Atom& atom) {
    if (atom.slot == no_slot || inside.contains(atom.slot) || !captured.insert(atom.slot).second) return;
    shared.items.push_back(atom);
    shared_inputs.push_back({atom.slot});
  };
  for (Node& node : std::span(nodes).subspan(1)) {
    bool is_shared_number = !node.results.empty() && !node.results[0].dtype;
    for_each_operand(node, [&](Slot slot) { is_shared_number &= !inside.contains(slot); });
    const bool has_result = node.results.size() == 1 && node.results[0].slot != no_slot;
    if (is_shared_number) {
      before.push_back(std::move(node));
    } else if (is_mark(node, "_add_batch_dim") && node.arguments.size() == 3 && has_result) {
      samples.items.push_back(node.arguments[0]);
      in_dims.items.push_back(node.arguments[1]);
      body.inputs.push_back(node.results[0]);
      inside.insert(node.results[0].slot);
    } else if (is_mark(node, "_remove_batch_dim") && node.arguments.size() == 4 && has_result) {
      capture(node.arguments[0]);
      body.outputs.push_back(node.arguments[0]);
      out_dims.items.push_back(node.arguments[3]);
      call.results.push_back(node.results[0]);
    } else {
      for (const Argument& argument : node.arguments) {
        capture(argument);
        std::ranges::for_each(argument.items, capture);
      }
      for (const Result& result : node.results) inside.insert(result.slot);
      body.nodes.push_back(std::move(node));
    }
  }
  body.inputs.insert(body.inputs.end(), shared_inputs.begin(), shared_inputs.end());
  call.graphs.push_back(std::move(body));
  const Argument randomness = nodes[0].arguments.size() > 1 ? nodes[0].arguments[1] : Argument();
  bind_operator(call, {{"", {{.kind = Atom::Kind::Graph}}},
                       {"", samples},
                       {"", in_dims},
                       {"", shared},
                       {"", out_dims},
                       {"", randomness}});
  return call;
}

}  // namespace

void outline_vmaps(Graph& graph) {
  constexpr std::size_t deepest = 16;
  constexpr std::ptrdiff_t most = 1024;
  if (std::ranges::count_if(graph.nodes, [](const Node& node) { return is_mark(node, "_vmap_increment_nesting"); }) >
      most) {
    fail<ValueError>("a graph has more than {} vmaps", most);
  }
  std::vector<std::vector<Node>> open(1);
  for (Node& node : graph.nodes) {
    if (is_mark(node, "_vmap_increment_nesting")) open.emplace_back();
    if (open.size() > deepest) fail<ValueError>("vmap is nested more than {} deep", deepest);
    if (is_mark(node, "_vmap_decrement_nesting") && open.size() > 1) {
      std::vector<Node> region = std::move(open.back());
      open.pop_back();
      Node call = outlined(std::move(region), graph.slots, open.back());
      open.back().push_back(std::move(call));
    } else {
      open.back().push_back(std::move(node));
    }
  }
  if (open.size() > 1) fail<ValueError>("a vmap does not end");
  graph.nodes = std::move(open[0]);
}

}  // namespace tenon::detail::exported
