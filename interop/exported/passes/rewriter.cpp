// Looking at nodes, and making new ones.

#include "interop/exported/passes/rewriter.hpp"

#include "core/fail.hpp"

#include <algorithm>

namespace tenon::detail::exported {

Argument tensor_argument(Slot slot) { return {{.kind = Atom::Kind::Tensor, .slot = slot}}; }
Argument number_argument(Scalar number) { return {{.kind = Atom::Kind::Number, .number = number}}; }

Argument tensors_argument(std::span<const Slot> slots) {
  Argument list{{.kind = Atom::Kind::List}};
  for (const Slot slot : slots) list.items.push_back({.kind = Atom::Kind::Tensor, .slot = slot});
  return list;
}

Argument sizes_argument(const Shape& sizes) {
  Argument list{{.kind = Atom::Kind::List}};
  for (const std::int64_t size : sizes) list.items.push_back({.kind = Atom::Kind::Number, .number = size});
  return list;
}

bool is_op(const Node& node, std::string_view names) {
  const std::string_view all = node.op->names;
  return !all.empty() && is_among(all.substr(0, all.find(' ')), names);
}

bool is_in(const Node& node, Operators table) {
  return std::ranges::any_of(table, [&](const Operator& op) { return &op == node.op; });
}

std::optional<std::int64_t> constant_integer(const Atom& argument) {
  if (argument.kind != Atom::Kind::Number || argument.number.dtype() == float64) return {};
  return argument.number.to<std::int64_t>();
}

std::optional<std::size_t> constant_axis(const Atom& argument, std::size_t rank) {
  const std::optional<std::int64_t> axis = constant_integer(argument);
  const auto count = static_cast<std::int64_t>(rank);
  if (!axis || *axis < -count || *axis >= count) return {};
  return (*axis + count) % count;
}

bool is_constant_shape(std::span<const std::int64_t> shape) {
  double count = 1;
  for (const std::int64_t size : shape) count *= static_cast<double>(std::max<std::int64_t>(size, 0));
  return count > 0 && count < 0x1p32;
}

Rewriter::Rewriter(Graph& graph, std::vector<bool> is_fixed)
    : graph_(graph), old_nodes_(std::exchange(graph.nodes, {})), values_(graph.slots), is_fixed_(std::move(is_fixed)) {
  for (const Result& input : graph.inputs) values_[input.slot] = input;
  for (const Node& node : old_nodes_) {
    for (const Result& result : node.results) {
      if (result.slot != no_slot) values_[result.slot] = result;
    }
  }
}

bool Rewriter::may_rewrite(const Node& node) const {
  bool may = (node.write == Node::Write::None || node.write == Node::Write::Unseen) && !node.region.gradients &&
             !node.region.sets_autocast && !node.gives_copies && !node.arguments.empty() && !node.results.empty() &&
             node.op->kind != Operator::Kind::Effect;
  for_each_operand(node, [&](Slot slot) { may &= !is_fixed_[slot]; });
  for (const Result& result : node.results) may &= result.dtype && (result.slot == no_slot || !is_fixed_[result.slot]);
  return may;
}

Result Rewriter::new_value(DType dtype, const Shape& shape) {
  is_fixed_.push_back(false);
  return values_.emplace_back(Result{graph_.slots++, dtype, shape});
}

Slot Rewriter::emit(const Node& origin, std::string_view name, const std::vector<NamedArgument>& arguments,
                    const Result& result) {
  Node node{.results = {result}, .target = "aten." + std::string(name), .module = origin.module};
  if (!bind_operator(node, arguments))
    fail<Error>("load_exported: a rewrite has made a node that {} does not take", name);
  graph_.nodes.push_back(std::move(node));
  return result.slot;
}

}  // namespace tenon::detail::exported
