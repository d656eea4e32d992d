// An equivariant network computes on tensors such as [edges, channels, 3], whose short last axes leave vector units
// idle and make each product a batch of tiny ones. As [channels, 3, edges], every map runs along the long axis, and
// each tiny product is a map and a sum, which fuse with their neighbours.

#include "core/layout.hpp"
#include "interop/exported/passes/passes.hpp"
#include "interop/exported/passes/rewriter.hpp"

#include <algorithm>
#include <unordered_map>

namespace tenon::detail::exported {
namespace {

/// The longest axis that counts as short: the components of degree 4, or all up to degree 2.
constexpr std::int64_t short_axis = 9;

std::span<const std::int64_t> after_first(const Shape& shape) { return std::span(shape).subspan(1); }

Shape rotated_shape(const Shape& shape) {
  Shape result;
  result.append(after_first(shape));
  result.push_back(shape[0]);
  return result;
}

/// For `reshape` and `expand`, with -1 for the edges.
Argument rotated_sizes(const Shape& shape) {
  Shape sizes = rotated_shape(shape);
  sizes.back() = -1;
  return sizes_argument(sizes);
}

bool is_gather(const Node& node) { return is_op(node, "index index_select gather"); }

class EdgesLast : Rewriter {
 public:
  EdgesLast(Graph& graph, std::vector<bool> is_fixed, std::int64_t edges)
      : Rewriter(graph, std::move(is_fixed)), edges_(edges) {}

  /// Whether the maps that have become faster outweigh the transposes around the ops that have no rule.
  bool run() {
    for (Node& node : old_nodes_) {
      if (!may_rewrite(node) || !(has_edges(node.results[0].shape) ? rewrite(node) : rewrite_scatter(node))) {
        graph_.nodes.push_back(std::move(node));
      }
    }
    drop_unused(graph_);
    std::int64_t cost = 0;
    for (const Node& node : graph_.nodes) {
      if (!node.results.empty() && transposes_.contains(node.results[0].slot))
        cost += transposes_[node.results[0].slot];
    }
    return 2 * cost < gain_;
  }

 private:
  bool has_edges(const Shape& shape) const {
    return !shape.empty() && shape[0] == edges_ && is_constant_shape(after_first(shape));
  }
  bool has_edges(const Atom& operand) const { return is_tensor(operand.slot) && has_edges(shape_of(operand.slot)); }
  bool has_edges(const Atom& operand, std::size_t rank) const {
    return has_edges(operand) && shape_of(operand.slot).size() == rank;
  }
  static std::int64_t per_edge(const Shape& shape) { return reduced_count(shape, ~axis_bit(0)); }

  Slot emit_like(const Node& node, std::string_view name, const std::vector<NamedArgument>& arguments, Slot like,
                 const Shape& shape) {
    return emit(node, name, arguments, new_value(dtype_of(like), shape));
  }

  Slot emit_reshape(const Node& node, Slot slot, const Shape& shape) {
    Shape sizes = shape;
    std::ranges::replace(sizes, edges_, -1);
    return emit_like(node, "reshape", {{"self", tensor_argument(slot)}, {"shape", sizes_argument(sizes)}}, slot, shape);
  }

  /// A copy with the first axis last, or with the last first.
  void emit_transpose(const Node& node, Slot from, bool to_last, const Result& result) {
    const Slot view = emit_like(node, "movedim",
                                {{"self", tensor_argument(from)},
                                 {"source", number_argument(to_last ? 0 : -1)},
                                 {"destination", number_argument(to_last ? -1 : 0)}},
                                from, result.shape);
    emit(node, "contiguous", {{"self", tensor_argument(view)}}, result);
    const Shape plain = to_last ? shape_of(from) : result.shape;
    if (has_edges(plain)) transposes_[result.slot] = per_edge(plain);
  }

  /// The value with its first axis last.
  Slot rotated(const Node& node, Slot slot) {
    if (shape_of(slot).size() == 1) return slot;
    if (!rotated_.contains(slot)) {
      const Result result = new_value(dtype_of(slot), rotated_shape(shape_of(slot)));
      emit_transpose(node, slot, true, result);
      rotated_[slot] = result.slot;
    }
    return rotated_[slot];
  }

  /// The old slot gets its value too. That is dropped unless an op without a rule reads it.
  bool define(const Node& node, const Result& result, Slot value) {
    rotated_[result.slot] = value;
    emit_transpose(node, value, false, result);
    return true;
  }

  /// Appends `node`, whose arguments have been changed so that it gives the rotated results.
  bool emit_rotated(Node node) {
    const std::vector<Result> results = node.results;
    for (Result& result : node.results) {
      if (result.slot != no_slot && result.shape.size() > 1)
        result = new_value(*result.dtype, rotated_shape(result.shape));
    }
    graph_.nodes.push_back(node);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (results[i].slot != node.results[i].slot) define(node, results[i], node.results[i].slot);
    }
    return true;
  }

  bool rewrite(const Node& node) {
    if (std::ranges::any_of(node.results, [&](const Result& result) { return !has_edges(result.shape); })) return false;
    if (rewrite_along_axis(node)) return true;
    if (node.results.size() != 1 || node.results[0].slot == no_slot) return false;
    return rewrite_map(node) || rewrite_view(node) || rewrite_product(node) || rewrite_gather(node);
  }

  bool rewrite_map(Node node) {
    const bool is_in_table = is_in(node, map_operators());
    if (is_in_table
            ? is_op(node, "prelu glu")
            : !is_op(node, "_to_copy to clone contiguous detach copy masked_fill zeros_like ones_like full_like")) {
      return false;
    }
    const Shape shape = node.results[0].shape;
    for (Argument& argument : node.arguments) {
      if (!is_tensor(argument.slot) || shape_of(argument.slot).empty()) continue;
      if (has_edges(argument, shape.size())) {
        argument.slot = rotated(node, argument.slot);
        continue;
      }
      Shape shared = shape_of(argument.slot);
      if (!is_constant_shape(shared) || shared.size() > shape.size()) return false;
      if (shared.size() == shape.size()) shared.erase_at(0);
      shared.push_back(1);
      argument.slot = emit_reshape(node, argument.slot, shared);
    }
    // The format that it asks for is one of the old axes.
    constexpr std::int64_t preserve_format = 4;
    if (is_op(node, "_to_copy to clone contiguous")) node.arguments.back() = number_argument(preserve_format);
    const auto last = std::find_if(std::reverse_iterator(shape.end()), std::reverse_iterator(shape.begin()),
                                   [](std::int64_t size) { return size != 1; });
    if (is_in_table && *last > 0 && *last <= short_axis) gain_ += per_edge(shape);
    return emit_rotated(std::move(node));
  }

  bool rewrite_view(Node node) {
    const Shape shape = node.results[0].shape;
    Argument& first = node.arguments[0];
    if (is_op(node, "full zeros ones") && first.items.size() == shape.size()) {
      std::ranges::rotate(first.items, first.items.begin() + 1);
      return emit_rotated(std::move(node));
    }
    if (!has_edges(first) || dtype_of(first.slot) != node.results[0].dtype) return false;
    const bool is_expand = is_op(node, "expand") && has_edges(first, shape.size());
    if (is_expand || is_op(node, "view reshape view_as flatten unflatten squeeze unsqueeze")) {
      Node view{.results = node.results, .target = is_expand ? "aten.expand" : "aten.reshape", .module = node.module};
      bind_operator(view, {{"self", tensor_argument(rotated(node, first.slot))}, {"size", rotated_sizes(shape)}});
      return emit_rotated(std::move(view));
    }
    if (!is_op(node, "permute") || node.arguments[1].items.size() != shape.size()) return false;
    Shape order;
    for (const Atom& item : node.arguments[1].items) {
      order.push_back(static_cast<std::int64_t>(constant_axis(item, shape.size()).value_or(0)) - 1);
    }
    if (order[0] != -1) return false;
    node.arguments = {tensor_argument(rotated(node, first.slot)), sizes_argument(rotated_shape(order))};
    return emit_rotated(std::move(node));
  }

  /// An op along some other axes, whose tensors all have the edges.
  bool rewrite_along_axis(Node node) {
    const bool is_second = is_op(node, "slice select narrow cat stack sum mean amax amin unbind softmax transpose");
    const bool is_third =
        is_op(node, "split chunk linalg_vector_norm linalg_cross slice_scatter select_scatter transpose");
    if (!is_second && !is_third) return false;
    const Argument& first = node.arguments[0];
    const Atom& example = first.items.empty() ? first : first.items[0];
    if (!has_edges(example)) return false;
    const std::size_t rank = shape_of(example.slot).size() + (is_op(node, "stack") ? 1 : 0);
    bool fits = true;
    const auto shift = [&](Atom& atom) {
      const std::size_t axis = constant_axis(atom, rank).value_or(0);
      fits &= axis > 0;
      atom.number = static_cast<std::int64_t>(axis) - 1;
    };
    for (std::size_t i = is_second ? 1 : 2; i <= (is_third ? 2 : 1); ++i) {
      if (node.arguments[i].items.empty()) shift(node.arguments[i]);
      std::ranges::for_each(node.arguments[i].items, shift);
    }
    const auto rotate = [&](Atom& atom) {
      if (!is_tensor(atom.slot)) return;
      fits &= has_edges(atom);
      if (fits) atom.slot = rotated(node, atom.slot);
    };
    for (Argument& argument : node.arguments) {
      rotate(argument);
      std::ranges::for_each(argument.items, rotate);
    }
    return fits && emit_rotated(std::move(node));
  }

  bool rewrite_product(const Node& node) {
    const bool is_linear = is_op(node, "linear"), has_addend = is_op(node, "addmm");
    if (!is_linear && !has_addend && !is_op(node, "matmul")) return false;
    const Result& result = node.results[0];
    const Argument &a = node.arguments[has_addend ? 1 : 0], &b = node.arguments[has_addend ? 2 : 1];
    if (result.shape.size() < 2 || !has_edges(a, result.shape.size()) || !is_tensor(b.slot)) return false;
    if (has_edges(b, 3) && result.shape.size() == 3 && is_op(node, "matmul")) return rewrite_batched_product(node);

    const Shape matrix = shape_of(b.slot);
    const Slot bias = is_linear ? node.arguments[2].slot : has_addend ? node.arguments[0].slot : no_slot;
    if (matrix.size() != 2 || !is_constant_shape(matrix) ||
        (bias != no_slot && shape_of(bias) != Shape{result.shape.back()}) ||
        (has_addend && (constant_integer(node.arguments[3]) != 1 || constant_integer(node.arguments[4]) != 1))) {
      return false;
    }
    const Shape shape = rotated_shape(result.shape);
    const Slot weight = is_linear ? b.slot : emit_like(node, "t", {{"self", b}}, b.slot, {matrix[1], matrix[0]});
    Slot y = emit_like(node, "matmul",
                       {{"self", tensor_argument(weight)}, {"other", tensor_argument(rotated(node, a.slot))}},
                       result.slot, shape);
    if (bias != no_slot) {
      const Slot column = emit_reshape(node, bias, {result.shape.back(), 1});
      y = emit_like(node, "add", {{"self", tensor_argument(y)}, {"other", tensor_argument(column)}}, y, shape);
    }
    return define(node, result, y);
  }

  bool rewrite_batched_product(const Node& node) {
    const Result& result = node.results[0];
    const std::int64_t rows = result.shape[1], columns = result.shape[2], terms = shape_of(node.arguments[0].slot)[2];
    if (std::min({rows, columns, terms}) > short_axis) return false;
    const Slot a = emit_reshape(node, rotated(node, node.arguments[0].slot), {rows, terms, 1, edges_});
    const Slot b = rotated(node, node.arguments[1].slot);
    const Shape shape = rotated_shape(result.shape);
    const auto combine = [&](std::string_view name, Slot x, Slot y, const Shape& sizes) {
      return emit_like(node, name, {{"self", tensor_argument(x)}, {"other", tensor_argument(y)}}, result.slot, sizes);
    };
    gain_ += per_edge(result.shape);
    if (terms > short_axis) {
      const Slot products = combine("mul", a, b, {rows, terms, columns, edges_});
      return define(
          node, result,
          emit_like(node, "sum", {{"self", tensor_argument(products)}, {"dim", number_argument(1)}}, products, shape));
    }
    // Term by term it is one map, where a sum would be a reduction.
    Slot total = no_slot;
    for (std::int64_t k = 0; k < terms; ++k) {
      const auto term = [&](Slot x, int axis, const Shape& sizes) {
        return emit_like(node, "select",
                         {{"self", tensor_argument(x)}, {"dim", number_argument(axis)}, {"index", number_argument(k)}},
                         x, sizes);
      };
      const Slot product = combine("mul", term(a, 1, {rows, 1, edges_}), term(b, 0, {columns, edges_}), shape);
      total = k == 0 ? product : combine("add", total, product, shape);
    }
    return define(node, result, total);
  }

  /// Rewrites `self dim index [source]` or `self [index] [source]` along the first axis, which is that of the nodes.
  bool rewrite_indexing(Node node, std::size_t rank) {
    const Slot table = node.arguments[0].slot;
    if (!is_tensor(table) || shape_of(table).size() != rank || rank < 2 ||
        !is_constant_shape(after_first(shape_of(table)))) {
      return false;
    }
    Argument& place = node.arguments[1];
    if (is_op(node, "index index_put")) {
      if (place.items.size() != 1 || !has_edges(place.items[0], 1) || dtype_of(place.items[0].slot) != int64)
        return false;
      place.items.insert(place.items.begin(), rank - 1, Atom{});
    } else {
      if (constant_axis(place, rank) != 0 || !has_edges(node.arguments[2])) return false;
      place = number_argument(-1);
    }
    for (Argument& argument : node.arguments) {
      if (is_tensor(argument.slot) && !shape_of(argument.slot).empty()) argument.slot = rotated(node, argument.slot);
    }
    return emit_rotated(std::move(node));
  }

  bool rewrite_gather(const Node& node) {
    return is_gather(node) && rewrite_indexing(node, node.results[0].shape.size());
  }

  bool rewrite_scatter(const Node& node) {
    const bool is_put = is_op(node, "index_put");
    const std::size_t rank = node.results[0].shape.size();
    return (is_put || is_op(node, "scatter_add index_add")) && has_edges(node.arguments[is_put ? 2 : 3], rank) &&
           rewrite_indexing(node, rank);
  }

  std::int64_t edges_;                                 ///< The negative size that stands for their number.
  std::unordered_map<Slot, Slot> rotated_;             ///< By the old slot.
  std::unordered_map<Slot, std::int64_t> transposes_;  ///< The elements for each edge that they copy.
  std::int64_t gain_ = 0;                              ///< The elements for each edge of maps with a short last axis.
};

/// The size that changes from call to call, and that most gathers give as their first.
std::int64_t edge_count(const Graph& graph) {
  std::map<std::int64_t, int> gathers;
  for (const Node& node : graph.nodes) {
    if (!is_gather(node) || node.results.empty()) continue;
    const Shape& shape = node.results[0].shape;
    if (shape.size() > 1 && shape[0] < 0) ++gathers[shape[0]];
  }
  return gathers.empty() ? 0
                         : std::ranges::max_element(gathers, {}, [](const auto& entry) { return entry.second; })->first;
}

}  // namespace

bool put_edges_last(Graph& graph, std::vector<bool> is_fixed) {
  const std::int64_t edges = edge_count(graph);
  if (edges == 0) return false;
  Graph rewritten = graph;
  if (!EdgesLast(rewritten, std::move(is_fixed), edges).run()) return false;
  graph = std::move(rewritten);
  return true;
}

}  // namespace tenon::detail::exported
