// Removes views that change nothing, and joins the gradients of slices.
//
// A traced backward pass pads the gradient of each slice with zeros and adds them all up, which for n slices moves n
// times the memory of one `cat`.

#include "interop/exported/passes/passes.hpp"
#include "interop/exported/passes/rewriter.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>

namespace tenon::detail::exported {
namespace {

/// A tensor that is zero outside some ranges of one axis.
struct Padded {
  std::size_t axis = 0;
  std::map<std::int64_t, Slot> pieces{};  ///< By where they start.
};

class Simplifier : Rewriter {
 public:
  Simplifier(Graph& graph, std::vector<bool> is_fixed) : Rewriter(graph, std::move(is_fixed)), same_as_(graph.slots) {
    std::iota(same_as_.begin(), same_as_.end(), 0);
    is_output_.resize(graph.slots);
    for (const Argument& output : graph.outputs) output.for_each_slot([&](Slot slot) { is_output_[slot] = true; });
  }

  void run() {
    for (Node& node : old_nodes_) {
      for (Argument& argument : node.arguments) {
        rename(argument);
        for (Atom& item : argument.items) rename(item);
      }
      if (!may_rewrite(node) || node.results.size() != 1 || node.results[0].slot == no_slot || !simplified(node)) {
        graph_.nodes.push_back(std::move(node));
      }
    }
  }

 private:
  void rename(Atom& atom) const {
    if (atom.slot != no_slot) atom.slot = same_as_[atom.slot];
  }

  bool is_like(const Atom& operand, const Result& result) const {
    return is_tensor(operand.slot) && shape_of(operand.slot) == result.shape && dtype_of(operand.slot) == result.dtype;
  }

  bool is_zeros(const Atom& operand) const {
    return padded_.contains(operand.slot) && padded_.at(operand.slot).pieces.empty();
  }

  static bool keeps_order(const Argument& axes) {
    for (std::size_t i = 0; i < axes.items.size(); ++i) {
      if (constant_axis(axes.items[i], axes.items.size()) != i) return false;
    }
    return true;
  }

  /// The operand that the result equals, if there is one.
  const Argument* unchanged_operand(const Node& node) const {
    const std::vector<Argument>& arguments = node.arguments;
    const Result& result = node.results[0];
    if (is_op(node, "slice_scatter") && is_like(arguments[1], result)) return &arguments[1];
    const bool keeps_elements =
        is_op(node, "view reshape expand slice alias") || (is_op(node, "permute") && keeps_order(arguments[1]));
    return keeps_elements && is_like(arguments[0], result) ? arguments.data() : nullptr;
  }

  static Shape without_ones(const Shape& shape) {
    Shape sizes;
    for (const std::int64_t size : shape) {
      if (size != 1) sizes.push_back(size);
    }
    return sizes;
  }

  bool is_reshape(const Node& node) const {
    const Slot input = node.arguments[0].slot;
    if (!is_tensor(input) || dtype_of(input) != node.results[0].dtype) return false;
    if (!is_op(node, "permute")) return is_op(node, "view reshape squeeze unsqueeze");
    const Shape shape = shape_of(input);
    std::optional<std::size_t> last;
    for (const Atom& item : node.arguments[1].items) {
      const std::optional<std::size_t> axis = constant_axis(item, shape.size());
      if (!axis || (shape[*axis] != 1 && axis <= std::exchange(last, axis))) return false;
    }
    return true;
  }

  /// `einsum` decomposes into long runs of views that only move axes of size 1. One reshape does as well.
  bool shortened_reshape(const Node& node) {
    if (!is_reshape(node)) return false;
    const Result& result = node.results[0];
    const Slot input = node.arguments[0].slot, origin = origins_.contains(input) ? origins_.at(input) : input;
    if (without_ones(result.shape) == without_ones(shape_of(origin))) origins_[result.slot] = origin;
    if (origin == input || is_output_[result.slot]) return false;
    if (shape_of(origin) == result.shape) {
      same_as_[result.slot] = origin;
      return true;
    }
    Shape sizes = result.shape;
    for (std::int64_t& size : sizes) size = std::max<std::int64_t>(size, -1);
    if (std::ranges::count(sizes, -1) > 1 || std::ranges::count(sizes, 0) > 0) return false;
    emit(node, "reshape", {{"self", tensor_argument(origin)}, {"shape", sizes_argument(sizes)}}, result);
    return true;
  }

  bool simplified(const Node& node) {
    const Result& result = node.results[0];
    if (const Argument* same = unchanged_operand(node); same != nullptr && !is_output_[result.slot]) {
      // `slice_scatter` gives a new tensor, which matters if that is returned. `clone` makes one only then.
      if (is_op(node, "slice_scatter") && !padded_.contains(same->slot)) {
        emit(node, "clone", {{"self", *same}}, result);
      } else {
        same_as_[result.slot] = same->slot;
      }
      return true;
    }
    if (shortened_reshape(node)) return true;
    if (is_op(node, "zeros zeros_like new_zeros") ||
        (is_op(node, "full") && constant_integer(node.arguments[1]) == 0)) {
      padded_[result.slot] = {};
      return false;
    }
    std::optional<Padded> padded = is_op(node, "add") ? sum_of_padded(node) : scattered_into_zeros(node);
    if (!padded) return false;
    emit_joined(node, *padded);
    padded_[result.slot] = std::move(*padded);
    return true;
  }

  /// Also for `slice_backward` and `select_backward`, whose forward op has the same arguments but the source.
  std::optional<Padded> scattered_into_zeros(const Node& node) {
    const bool is_backward = node.forward != nullptr;
    const std::string_view name = is_backward ? node.forward->names : node.op->names;
    if (!is_among(name, is_backward ? "slice select" : "slice_scatter select_scatter")) return {};
    if (!is_backward && !is_zeros(node.arguments[0])) return {};
    const Result& result = node.results[0];
    const std::span<const Argument> place = std::span(node.arguments).subspan(is_backward ? 1 : 2);
    Slot source = (is_backward ? node.arguments.back() : node.arguments[1]).slot;
    const std::optional<std::size_t> axis = constant_axis(place[0], result.shape.size());
    const std::optional<std::int64_t> start = place[1].kind == Atom::Kind::None ? 0 : constant_integer(place[1]);
    if (!axis || !start || !is_tensor(source) || dtype_of(source) != result.dtype) return {};

    const std::int64_t size = result.shape[*axis];
    Shape shape = shape_of(source);
    const bool is_select = name.starts_with("select");
    if (shape.size() + (is_select ? 1 : 0) != result.shape.size()) return {};
    if (is_select) shape.insert_at(*axis, 1);
    if (size <= 0 || *start < -size || *start >= size || (!is_select && constant_integer(place[3]) != 1)) return {};
    const std::int64_t first = *start < 0 ? *start + size : *start;
    if (shape[*axis] <= 0 || shape[*axis] > size - first) return {};
    if (is_select) {
      source = emit(node, "unsqueeze", {{"self", tensor_argument(source)}, {"dim", number_argument(*axis)}},
                    new_value(*result.dtype, shape));
    }
    return Padded{*axis, {{first, source}}};
  }

  std::optional<Padded> sum_of_padded(const Node& node) {
    const Argument &a = node.arguments[0], &b = node.arguments[1];
    if (constant_integer(node.arguments[2]) != 1 || !is_like(a, node.results[0]) || !is_like(b, node.results[0]) ||
        !padded_.contains(a.slot) || !padded_.contains(b.slot) || is_zeros(a) || is_zeros(b)) {
      return {};
    }
    constexpr std::size_t most_pieces = 64;
    Padded sum = padded_.at(a.slot);
    const Padded& other = padded_.at(b.slot);
    if (sum.axis != other.axis || sum.pieces.size() + other.pieces.size() > most_pieces) return {};
    for (const auto& [start, piece] : other.pieces) {
      const auto [place, is_new] = sum.pieces.try_emplace(start, piece);
      if (is_new) continue;
      if (shape_of(place->second) != shape_of(piece)) return {};
      place->second = emit(node, "add", {{"self", tensor_argument(place->second)}, {"other", tensor_argument(piece)}},
                           new_value(dtype_of(piece), shape_of(piece)));
    }
    std::int64_t end = 0;
    for (const auto& [start, piece] : sum.pieces) {
      if (start < std::exchange(end, start + shape_of(piece)[sum.axis])) return {};
    }
    return sum;
  }

  /// Most of these are unused in the end, since a later sum takes the pieces instead.
  void emit_joined(const Node& node, const Padded& padded) {
    const Result& result = node.results[0];
    const Argument axis = number_argument(padded.axis);
    const Slot first = padded.pieces.begin()->second;
    std::vector<Slot> parts;
    std::int64_t end = 0;
    const auto fill_up_to = [&](std::int64_t start) {
      if (start == end) return;
      // From a piece, since the other sizes may be known only at run time.
      Shape shape = shape_of(first), sizes;
      shape[padded.axis] = 1;
      const Slot line =
          emit(node, "slice", {{"self", tensor_argument(first)}, {"dim", axis}, {"end", number_argument(1)}},
               new_value(*result.dtype, shape));
      sizes.resize(shape.size(), -1);
      shape[padded.axis] = sizes[padded.axis] = start - end;
      const Slot gap = emit(node, "expand", {{"self", tensor_argument(line)}, {"size", sizes_argument(sizes)}},
                            new_value(*result.dtype, shape));
      parts.push_back(emit(node, "zeros_like", {{"self", tensor_argument(gap)}}, new_value(*result.dtype, shape)));
    };
    for (const auto& [start, piece] : padded.pieces) {
      fill_up_to(start);
      parts.push_back(piece);
      end = start + shape_of(piece)[padded.axis];
    }
    fill_up_to(result.shape[padded.axis]);
    emit(node, "cat", {{"tensors", tensors_argument(parts)}, {"dim", axis}}, result);
  }

  std::vector<Slot> same_as_;
  std::vector<bool> is_output_;
  std::unordered_map<Slot, Padded> padded_;
  std::unordered_map<Slot, Slot> origins_;  ///< Of a value that differs from another only in axes of size 1.
};

}  // namespace

void simplify(Graph& graph, std::vector<bool> is_fixed) { Simplifier(graph, std::move(is_fixed)).run(); }

}  // namespace tenon::detail::exported
