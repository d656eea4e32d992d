#pragma once

// What the passes that rewrite a graph share: the shape of each value, and the making of nodes.

#include "interop/exported/operator.hpp"

namespace tenon::detail::exported {

Argument tensor_argument(Slot slot);
Argument tensors_argument(std::span<const Slot> slots);
Argument number_argument(Scalar number);
Argument sizes_argument(const Shape& sizes);

/// Whether the first name of the node's operator is one of `names`, which have spaces between them.
bool is_op(const Node& node, std::string_view names);
bool is_in(const Node& node, Operators table);
/// Empty unless the argument is an integer that is known at load.
std::optional<std::int64_t> constant_integer(const Atom& argument);
/// From 0; empty unless it is a constant, and an axis of that rank.
std::optional<std::size_t> constant_axis(const Atom& argument, std::size_t rank);
/// The sizes are known at load, and their product is not absurd.
bool is_constant_shape(std::span<const std::int64_t> shape);

/// Builds a graph's nodes anew. Its slots keep their meaning, and more may be added.
class Rewriter {
 protected:
  /// Takes the nodes out of `graph`.
  Rewriter(Graph& graph, std::vector<bool> is_fixed);

  bool is_tensor(Slot slot) const { return slot != no_slot && values_[slot].dtype; }
  Shape shape_of(Slot slot) const { return values_[slot].shape; }
  DType dtype_of(Slot slot) const { return values_[slot].dtype.value_or(float32); }
  /// It gives tensors and has no other effect, outside any block, and no write can change its operands or results.
  bool may_rewrite(const Node& node) const;

  Result new_value(DType dtype, const Shape& shape);
  /// Appends `aten.name`, as a part of `origin`, and returns the result's slot.
  Slot emit(const Node& origin, std::string_view name, const std::vector<NamedArgument>& arguments,
            const Result& result);

  Graph& graph_;
  std::vector<Node> old_nodes_;

 private:
  std::vector<Result> values_;
  std::vector<bool> is_fixed_;
};

}  // namespace tenon::detail::exported
