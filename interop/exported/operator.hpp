#pragma once

// A row of the tables that map PyTorch's ops to Tenon's, and the binding of a node to one.

#include "interop/exported/call.hpp"

#include <span>

namespace tenon::detail::exported {

struct Operator {
  enum class Kind : std::uint8_t {
    Value,       ///< PyTorch gives new tensors. The function may return an argument, which is copied where that shows.
    View,        ///< The results may share the elements of the first argument.
    Conversion,  ///< The result may be the first argument itself, history and all.
    Strided,     ///< A `View`, or a number, that depends on the first argument's strides.
    Effect       ///< It runs even if nothing uses its results.
  };
  using Unary = Tensor (*)(const Tensor&);
  using Binary = Tensor (*)(const TensorOrScalar&, const TensorOrScalar&);

  /// `function` takes a `Call&`, and returns what `Call::give` takes, or nothing.
  template <class Function>
  constexpr Operator(const char* all_names, const char* arguments, Function /*function*/, Kind op_kind = Kind::Value)
      : names(all_names), signature(arguments), kind(op_kind), run(&invoke<Function>) {}
  constexpr Operator(const char* all_names, Unary function)
      : names(all_names), signature("self"), run(&run_unary), unary(function) {}
  constexpr Operator(const char* all_names, Binary function)
      : names(all_names), signature("self other"), run(&run_binary), binary(function) {}

  /// With spaces between them. ATen's have no prefix and no overload: the arguments' names choose among rows. A row
  /// also serves the forms `name_`, `name_copy` and `out=`.
  const char* names;
  /// As in `self|input weight? eps=1e-5 dim=[-2,-1] mode='none' stats!`, where `|` gives a second name, `?` a default
  /// of `None`, and `!` an argument that is written to. `*` takes all arguments as they come.
  const char* signature;
  Kind kind = Kind::Value;
  void (*run)(Call& call);
  Unary unary = nullptr;
  Binary binary = nullptr;

 private:
  // Cold, so that the compiler keeps this glue small.
  template <class Function>
  [[gnu::cold]] static void invoke(Call& call) {
    if constexpr (std::is_void_v<std::invoke_result_t<Function, Call&>>) {
      Function{}(call);
    } else {
      call.give(Function{}(call));
    }
  }
  static void run_unary(Call& call);
  static void run_binary(Call& call);
};

using Operators = std::span<const Operator>;

Operators backward_operators();
Operators control_operators();
Operators creation_operators();
Operators fourier_operators();
Operators image_operators();
Operators indexing_operators();
Operators layer_operators();
Operators linalg_operators();
Operators loss_operators();
Operators map_operators();
Operators number_operators();
Operators product_operators();
Operators reduction_operators();
Operators sequence_operators();
Operators shape_operators();

struct NamedArgument {
  std::string name;
  Argument value;
};

/// Gives `node` the operator for its target, and the arguments in that one's order. False if there is none, or if it
/// does not know all of the arguments.
bool bind_operator(Node& node, const std::vector<NamedArgument>& arguments);
void bind_to_function(Node& node, const std::vector<NamedArgument>& arguments, const ExportedOp& function);

/// `aten.add` for `aten.add.Tensor`.
std::string_view without_overload(std::string_view target);
/// Whether `name` is one of `names`, which have spaces between them.
bool is_among(std::string_view name, std::string_view names);
/// With commas between them.
std::string listed(const std::vector<std::string>& words);
/// The words of `text` between separators.
std::vector<std::string_view> words_of(std::string_view text, char separator = ' ');

}  // namespace tenon::detail::exported
