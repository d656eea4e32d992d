#pragma once

// An exported graph, with its names resolved to slots and its ops to functions.

#include <tenon/nn/exported.hpp>

#include <limits>

namespace tenon::detail::exported {

struct Graph;
struct MaskKinds;
struct Operator;

/// The position of a value in a running graph's `Frame`.
using Slot = std::uint32_t;
inline constexpr Slot no_slot = std::numeric_limits<Slot>::max();

/// An argument that is no list, or one element of a list.
struct Atom {
  /// A `Symbol` is a number that the graph computes, such as a size.
  enum class Kind : std::uint8_t { None, Number, Complex, Tensor, Symbol, Text, Type, List, Graph };

  Kind kind = Kind::None;
  DType dtype = float32;
  Slot slot = no_slot;
  Scalar number = 0;  ///< For a `Graph`, its position in the node's.
  double imaginary = 0;
};

struct Argument : Atom {
  std::vector<Atom> items{};
  std::string text{};
  bool is_written = false;

  template <class Action>
  void for_each_slot(const Action& action) const {
    if (slot != no_slot) action(slot);
    for (const Atom& item : items) {
      if (item.slot != no_slot) action(item.slot);
    }
  }
};

/// What PyTorch's tensor was like, and how closely Tenon's must follow it.
struct Result {
  Slot slot = no_slot;  ///< None if nothing uses it.
  std::optional<DType> dtype{};
  Shape shape{};              ///< Equal negative sizes stand for the same formula.
  Axes order{};               ///< Its axes in PyTorch's memory, outermost first.
  bool needs_order = false;   ///< Something depends on its strides.
  bool needs_memory = false;  ///< Of its own, since a write would show that it shares an argument's.
};

/// The `no_grad` and `autocast` blocks around a node.
struct Region {
  std::optional<bool> gradients{};
  bool sets_autocast = false;
  std::optional<DType> autocast{};
};

struct Node {
  enum class Write : std::uint8_t {
    None,
    Self,    ///< The result replaces the elements of the first argument.
    Unseen,  ///< As `Self`, but nothing reads the old tensor again, so a new one takes its place.
    Out      ///< The results go to the last arguments, as with `out=`.
  };

  const Operator* op = nullptr;
  const Operator* in_place = nullptr;  ///< A faster way to do a `Write::Self`, if there is one.
  const Operator* forward = nullptr;   ///< The op whose backward this is, if it has no operator of its own.
  std::vector<Argument> arguments{};   ///< In the order of the operator's signature.
  std::vector<Result> results{};
  std::vector<Slot> last_uses{};
  Write write = Write::None;
  bool gives_copies = false;     ///< Although its operator gives views.
  bool is_written_view = false;  ///< Its result must not be a copy.
  Region region{};
  std::vector<Graph> graphs;
  std::string target{};  ///< Such as `aten.add.Tensor`.
  std::string module{};  ///< The path of the Python module that ran it.

  std::shared_ptr<MaskKinds> mask_kinds{};

  // For an op that the user supplies.
  std::shared_ptr<const ExportedOp> function{};
  std::vector<std::string> argument_names{};
};

template <class Action>
void for_each_operand(const Node& node, const Action& action) {
  for (const Argument& argument : node.arguments) argument.for_each_slot(action);
}

struct Graph {
  std::vector<Result> inputs{};
  std::vector<Node> nodes{};
  std::vector<Argument> outputs{};
  Slot slots = 0;
};

/// A tensor, or else a number.
struct Value {
  Tensor tensor{};
  std::optional<Scalar> number{};
};

/// What holds for a whole call of a model.
struct Precision {
  std::optional<DType> floating{};  ///< Takes the place of every floating dtype, after `Module::to`.
  bool is_autocast = false;         ///< By the caller, so that floating dtypes need not be those of the export.

  DType of(DType exported) const {
    if (!floating || !is_inexact(exported)) return exported;
    return is_complex(exported) ? complex_dtype(*floating) : *floating;
  }
};

std::vector<Value> run(const Graph& graph, std::vector<Value> inputs, const Precision& precision);

}  // namespace tenon::detail::exported
