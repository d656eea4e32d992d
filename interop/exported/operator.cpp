// Finds the operator for a node, and fills in the defaults that PyTorch leaves out.

#include "interop/exported/operator.hpp"

#include "interop/exported/operators/backward.hpp"

#include <algorithm>
#include <charconv>

namespace tenon::detail::exported {
namespace {

using OperatorIndex = std::multimap<std::string_view, const Operator*>;

const OperatorIndex& operator_index() {
  static const OperatorIndex index = [] {
    OperatorIndex all;
    for (const Operators table :
         {backward_operators(), control_operators(), creation_operators(), fourier_operators(), image_operators(),
          indexing_operators(), layer_operators(), linalg_operators(), loss_operators(), map_operators(),
          number_operators(), product_operators(), reduction_operators(), sequence_operators(), shape_operators()}) {
      for (const Operator& op : table) {
        for (const std::string_view name : words_of(op.names)) all.emplace(name, &op);
      }
    }
    return all;
  }();
  return index;
}

/// These choose a device, a kernel or a layout, and change no value.
bool is_ignored(std::string_view name) {
  return is_among(
      name,
      "device layout pin_memory non_blocking memory_format generator implicit sparse sparse_grad cudnn_enable "
      "cudnn_enabled benchmark deterministic allow_tf32 requires_grad compute_mode driver unsafe stable sorted "
      "assume_unique half_to_float");
}

Atom default_number(std::string_view text) {
  if (text == "True" || text == "False") return {.kind = Atom::Kind::Number, .number = text == "True"};
  double real = 0;
  std::from_chars(text.data(), text.data() + text.size(), real);
  const bool is_real = text.find_first_of(".e") != text.npos;
  return {.kind = Atom::Kind::Number, .number = is_real ? Scalar(real) : Scalar(static_cast<std::int64_t>(real))};
}

Argument default_argument(std::string_view text) {
  const std::string_view inside = text.substr(1, text.size() - 2);
  if (text.starts_with('\'')) return {{.kind = Atom::Kind::Text}, {}, std::string(inside)};
  if (!text.starts_with('[')) return {default_number(text)};
  Argument list{{.kind = Atom::Kind::List}};
  for (const std::string_view item : words_of(inside, ',')) list.items.push_back(default_number(item));
  return list;
}

std::optional<std::vector<Argument>> arranged(std::string_view signature, const std::vector<NamedArgument>& given) {
  std::vector<Argument> arguments;
  if (signature == "*") {
    for (const NamedArgument& argument : given) arguments.push_back(argument.value);
    return arguments;
  }
  std::vector<bool> is_taken(given.size());
  for (const std::string_view parameter : words_of(signature)) {
    const std::vector<std::string_view> names = words_of(parameter.substr(0, parameter.find_first_of("=?!")), '|');
    const auto found = std::ranges::find_first_of(given, names, {}, &NamedArgument::name);
    const std::size_t equals = parameter.find('=');
    if (found != given.end()) is_taken[found - given.begin()] = true;
    if (found != given.end() && (found->value.kind != Atom::Kind::None || equals == parameter.npos)) {
      arguments.push_back(found->value);
    } else if (equals != parameter.npos) {
      arguments.push_back(default_argument(parameter.substr(equals + 1)));
    } else if (parameter.find('?') != parameter.npos) {
      arguments.emplace_back();
    } else {
      return {};
    }
    arguments.back().is_written = parameter.ends_with('!');
  }
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (!is_taken[i] && !is_ignored(given[i].name)) return {};
  }
  return arguments;
}

bool bind_as(std::string_view name, Node& node, const std::vector<NamedArgument>& given) {
  for (auto [row, end] = operator_index().equal_range(name); row != end; ++row) {
    if (auto arguments = arranged(row->second->signature, given)) {
      node.op = row->second;
      node.arguments = std::move(*arguments);
      return true;
    }
  }
  return false;
}

/// `add` for `add_`, and `__and__` for `__iand__`; empty for an op that is not in place.
std::string functional_name(std::string_view name) {
  if (name.starts_with("__i")) return "__" + std::string(name.substr(3));
  return name.ends_with('_') && !name.ends_with("__") ? std::string(name.substr(0, name.size() - 1)) : "";
}

/// PyTorch then gives the input itself, which a later write would show.
bool bind_idle_dropout(std::string_view name, Node& node, const std::vector<NamedArgument>& given) {
  static constexpr Operator idle{"", "*", [](Call& c) { return c[0]; }, Operator::Kind::Conversion};
  const auto is_zero = [](const NamedArgument& argument) {
    return argument.value.kind == Atom::Kind::Number && !argument.value.number.to<bool>();
  };
  if (name.ends_with('_')) name.remove_suffix(1);
  if (!is_among(name, "dropout feature_dropout alpha_dropout feature_alpha_dropout") || given.size() != 3 ||
      (!is_zero(given[1]) && !is_zero(given[2]))) {
    return false;
  }
  node.op = &idle;
  node.arguments = {given[0].value};
  return true;
}

bool bind_in_place(std::string_view name, Node& node, const std::vector<NamedArgument>& given) {
  if (!bind_as(functional_name(name), node, given) || node.arguments.empty()) return false;
  // One such as `unsqueeze_` changes no element, and the graph goes on with its result.
  if (node.op->kind != Operator::Kind::Value) return true;
  node.write = Node::Write::Self;
  for (auto [row, end] = operator_index().equal_range(name); row != end; ++row) {
    if (std::string_view(row->second->signature) == node.op->signature) node.in_place = row->second;
  }
  return node.arguments[0].kind == Atom::Kind::Tensor;
}

bool bind_with_out(std::string_view name, Node& node, const std::vector<NamedArgument>& given) {
  if (node.results.empty() || given.size() <= node.results.size()) return false;
  const auto first_out = given.end() - std::ssize(node.results);
  if (!bind_as(name, node, {given.begin(), first_out})) return false;
  node.write = Node::Write::Out;
  for (auto out = first_out; out != given.end(); ++out) {
    if (out->value.kind != Atom::Kind::Tensor) return false;
    node.arguments.emplace_back(out->value).is_written = true;
  }
  return true;
}

/// The function of a view op, under the contract of one that gives new tensors.
bool bind_view_copy(std::string_view name, Node& node, const std::vector<NamedArgument>& given) {
  if (!name.ends_with("_copy") || !bind_as(name.substr(0, name.size() - 5), node, given)) return false;
  node.gives_copies = true;
  return true;
}

/// Any `name_backward` that gives one gradient, and takes the forward op's arguments, or its input's shape.
bool bind_backward(std::string_view name, Node& node, const std::vector<NamedArgument>& given) {
  static constexpr Operator backward{"", "*", [](Call& c) { run_backward_of_forward(c); }};
  constexpr std::string_view suffix = "_backward";
  if (!name.ends_with(suffix) || given.empty() || !given[0].name.starts_with("grad") || node.results.size() != 1) {
    return false;
  }
  std::vector<NamedArgument> forward;
  for (const NamedArgument& argument : std::span(given).subspan(1)) {
    if (is_among(argument.name, "indices buffer self_is_result total_weight")) continue;
    const bool is_shape = is_among(argument.name, "input_size input_sizes self_sizes sizes");
    forward.push_back({is_shape ? "self" : argument.name, argument.value});
  }
  if (!bind_as(name.substr(0, name.size() - suffix.size()), node, forward)) return false;
  node.forward = std::exchange(node.op, &backward);
  node.arguments.push_back(given[0].value);
  return true;
}

}  // namespace

void Operator::run_unary(Call& call) {
  const Tensor& x = call[0];
  call.give(call.op().unary(call.result_dtype() == float64 && !is_inexact(x.dtype()) ? x.to(float64) : x));
}

void Operator::run_binary(Call& call) { call.give(call.op().binary(call.widened(0), call.widened(1))); }

std::vector<std::string_view> words_of(std::string_view text, char separator) {
  std::vector<std::string_view> words;
  while (!text.empty()) {
    words.push_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(text.size(), words.back().size() + 1));
  }
  return words;
}

bool is_among(std::string_view name, std::string_view names) {
  const std::vector<std::string_view> words = words_of(names);
  return std::ranges::find(words, name) != words.end();
}

std::string listed(const std::vector<std::string>& words) {
  std::string list;
  for (const std::string& word : words) list += (list.empty() ? "" : ", ") + word;
  return list;
}

std::string_view without_overload(std::string_view target) {
  return target.substr(0, target.find('.', target.find('.') + 1));
}

bool bind_operator(Node& node, const std::vector<NamedArgument>& arguments) {
  std::string_view name = without_overload(node.target);
  if (!name.starts_with("aten.")) {
    return name.find('.') != name.npos && (bind_as(node.target, node, arguments) || bind_as(name, node, arguments));
  }
  name.remove_prefix(5);
  if (bind_idle_dropout(name, node, arguments)) return true;
  if (!functional_name(name).empty()) return bind_in_place(name, node, arguments);
  const std::string_view overload = std::string_view(node.target).substr(node.target.rfind('.') + 1);
  if (overload.ends_with("_out") || is_among(overload, "out values values_stable dim_max dim_min")) {
    return bind_with_out(name, node, arguments);
  }
  return bind_as(name, node, arguments) || bind_view_copy(name, node, arguments) ||
         bind_backward(name, node, arguments);
}

void bind_to_function(Node& node, const std::vector<NamedArgument>& arguments, const ExportedOp& function) {
  static constexpr Operator supplied{"", "*", [](Call& c) { return (*c.node().function)(ExportedArguments(c)); },
                                     Operator::Kind::Effect};
  node.op = &supplied;
  node.function = std::make_shared<const ExportedOp>(function);
  node.arguments = *arranged("*", arguments);
  for (const NamedArgument& argument : arguments) node.argument_names.push_back(argument.name);
  const bool is_in_place = !functional_name(without_overload(node.target)).empty();
  if (is_in_place && !arguments.empty() && arguments[0].value.kind == Atom::Kind::Tensor) {
    node.write = Node::Write::Self;
  }
}

}  // namespace tenon::detail::exported
