// Reads the nodes of a graph, and takes the bodies of `no_grad` and `autocast` blocks into it.

#include "interop/exported/graph_reader.hpp"

#include "core/layout.hpp"
#include "interop/exported/operator.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_map>

namespace tenon::detail::exported {
namespace {

double real_of(const Json& value) {
  if (!value.is_string()) return value.get<double>();
  const std::string& word = string_of(value);
  if (word != "Infinity" && word != "-Infinity" && word != "NaN") fail<ValueError>("{} is no number", excerpt(word));
  return word == "NaN" ? std::nan("") : word == "Infinity" ? HUGE_VAL : -HUGE_VAL;
}

/// A symbolic size counts as it was in the example. Empty if it came from data.
std::optional<std::int64_t> example_size(const Json& size) {
  const Tagged given(size);
  if (given.tag == "as_int") return integer_of(given.value);
  const auto hint = given.value.find("hint");
  if (hint == given.value.end() || !hint->contains("as_int")) return {};
  return integer_of(hint->at("as_int"));
}

Axes memory_order(const Json& strides) {
  std::vector<std::int64_t> steps;
  Axes order;
  for (const Json& stride : items_of(strides)) {
    order.push_back(std::ssize(steps));
    steps.push_back(example_size(stride).value_or(-1));
  }
  if (std::ranges::find(steps, -1) == steps.end()) {
    std::ranges::sort(order, [&](auto a, auto b) { return steps[a] != steps[b] ? steps[a] > steps[b] : a < b; });
  }
  return order;
}

std::string_view metadata_of(const Json& node, const char* key) {
  const auto metadata = node.find("metadata");
  if (metadata == node.end() || !metadata->contains(key)) return {};
  return string_of(metadata->at(key));
}

/// Whether the op was exported as in training; empty if it is the same in both modes.
std::optional<bool> mode_of(std::string_view target, const std::vector<NamedArgument>& arguments,
                            std::string_view python_function) {
  const auto mentions = [&](std::string_view word) { return target.find(word) != target.npos; };
  const auto named = [&](std::string_view names) {
    const auto found = std::ranges::find_first_of(arguments, words_of(names), {}, &NamedArgument::name);
    return found == arguments.end() || found->value.kind == Atom::Kind::None ? nullptr : &found->value;
  };
  const auto is_set = [](const Argument* flag) { return flag != nullptr && flag->number.to<double>() != 0; };
  if (!target.starts_with("aten.") || mentions("backward")) return {};
  const bool is_on = is_set(named("train training use_input_stats"));
  if (mentions("batch_norm") || mentions("instance_norm")) {
    if (named("running_mean") == nullptr) return {};
    return is_on || mentions("with_update");
  }
  if (mentions("rrelu")) return is_on;
  if (mentions("dropout") || mentions(".lstm.") || mentions(".gru.") || mentions(".rnn_")) {
    return is_set(named("p dropout")) ? std::optional(is_on) : std::nullopt;
  }
  if (is_set(named("dropout_p"))) return true;
  // The Core ATen form keeps only a copy of a dropout that is off, and the draw of some that are on.
  if (python_function.find("dropout") == target.npos) return {};
  if (mentions(".clone.")) return false;
  if (mentions(".bernoulli") || mentions(".rand")) return true;
  return {};
}

class GraphReader {
 public:
  GraphReader(const std::map<std::string, ExportedOp>& supplied, Findings& findings)
      : supplied_(supplied), findings_(findings) {}

  Graph read(const Json& graph, const Region& region) {
    Names names{graph};
    for (const Json& input : items_of(graph.at("inputs"))) {
      if (value_name(input) != nullptr) graph_.inputs.push_back(define(input, names));
    }
    graph_.outputs = read_body(names, region);
    return std::move(graph_);
  }

 private:
  /// The values of one JSON graph, which may be a block within `graph_`.
  struct Names {
    const Json& graph;
    std::unordered_map<std::string, Atom> atoms{};
  };

  std::vector<Argument> read_body(Names& names, const Region& region) {
    for (const Json& node : items_of(names.graph.at("nodes"))) read_node(*Unpacked(node), names, region);
    std::vector<Argument> outputs;
    for (const Json& output : items_of(names.graph.at("outputs"))) {
      const Tagged given(output);
      outputs.push_back({read_atom(given.tag, given.value, names)});
    }
    return outputs;
  }

  DType read_dtype(const Json& code) {
    const std::optional<DType> dtype = dtype_of_code(integer_of(code));
    if (!dtype) lacking_ = name_of_dtype_code(integer_of(code));
    return dtype.value_or(float32);
  }

  Shape read_shape(const Json& sizes) {
    Shape shape;
    for (const Json& size : items_of(sizes)) {
      const Tagged given(size);
      const std::int64_t next = -1 - std::ssize(formulas_);
      shape.push_back(given.tag == "as_int"
                          ? std::max<std::int64_t>(integer_of(given.value), 0)
                          : formulas_.try_emplace(string_of(given.value.at("expr_str")), next).first->second);
    }
    if (shape.size() > max_rank) fail<ValueError>("a tensor has {} axes", shape.size());
    return shape;
  }

  Result define_tensor(const std::string& name, Names& names) {
    const Unpacked meta(names.graph.at("tensor_values").at(name));
    constexpr std::int64_t strided = 7;
    if (integer_of(meta->at("layout")) != strided) lacking_ = "a sparse tensor";
    names.atoms[name] = {.kind = Atom::Kind::Tensor, .slot = graph_.slots};
    return {graph_.slots++, read_dtype(meta->at("dtype")), read_shape(meta->at("sizes")),
            memory_order(meta->at("strides"))};
  }

  Result define(const Json& argument, Names& names) {
    const std::string* const name = value_name(argument);
    if (name == nullptr) return {};
    if (argument.contains("as_tensor")) return define_tensor(*name, names);
    names.atoms[*name] = {.kind = Atom::Kind::Symbol, .slot = graph_.slots};
    return {graph_.slots++};
  }

  Atom read_atom(std::string_view tag, const Json& value, const Names& names) {
    const auto number = [](Scalar x) { return Atom{.kind = Atom::Kind::Number, .number = x}; };
    if (tag == "as_tensor" || tag == "as_name") {
      const std::string& name = string_of(tag == "as_name" ? value : value.at("name"));
      const auto found = names.atoms.find(name);
      if (found == names.atoms.end()) fail<ValueError>("\"{}\" is used before it is defined", excerpt(name));
      return found->second;
    }
    if (tag.starts_with("as_sym_") || tag == "as_optional_tensor") {
      const Tagged inner(value);
      return read_atom(inner.tag, inner.value, names);
    }
    if (tag == "as_int" || tag == "as_memory_format" || tag == "as_layout") return number(integer_of(value));
    if (tag == "as_float") return number(real_of(value));
    if (tag == "as_complex") {
      return {.kind = Atom::Kind::Complex, .number = real_of(value.at("real")), .imaginary = real_of(value.at("imag"))};
    }
    if (tag == "as_bool") return number(value.get<bool>());
    if (tag == "as_scalar_type") return {.kind = Atom::Kind::Type, .dtype = read_dtype(value)};
    if (tag != "as_none" && tag != "as_device" && tag != "as_string") lacking_ = "an argument " + excerpt(tag, 40);
    return {};
  }

  Argument read_argument(const Json& argument, const Names& names, Node& node) {
    const Tagged given(argument);
    if (given.tag == "as_string") return {{.kind = Atom::Kind::Text}, {}, string_of(given.value)};
    if (given.tag == "as_graph") {
      node.graphs.push_back(GraphReader(supplied_, findings_).read(given.value.at("graph"), {}));
      return {{.kind = Atom::Kind::Graph, .number = node.graphs.size() - 1}};
    }
    if (!given.value.is_array()) return {read_atom(given.tag, given.value, names)};
    Argument list{{.kind = Atom::Kind::List}};
    const std::string_view item_tag = std::string_view(given.tag).substr(0, given.tag.size() - 1);
    for (const Json& item : given.value) list.items.push_back(read_atom(item_tag, item, names));
    return list;
  }

  void read_node(const Json& json, Names& names, const Region& region) {
    std::string_view target = string_of(json.at("target"));
    std::span<const Json> inputs = items_of(json.at("inputs")), outputs = items_of(json.at("outputs"));
    // A token only keeps side effects in order, and nodes run in order anyway.
    if (target == "torch.ops.higher_order.with_effects" && inputs.size() >= 2 && !outputs.empty()) {
      target = string_of(inputs[1].at("arg").at("as_operator"));
      if (const std::string* token = value_name(outputs[0])) names.atoms[*token] = {};
      inputs = inputs.subspan(2);
      outputs = outputs.subspan(1);
    }
    if (target.starts_with("torch.ops.")) target.remove_prefix(10);
    if (read_block(target, json, names, region)) return;

    Node node{.region = region, .target = excerpt(target)};
    // Entries of `key,path,class`, from the outermost module in.
    const std::string_view stack = metadata_of(json, "nn_module_stack");
    const std::vector<std::string_view> innermost = words_of(stack.substr(stack.rfind(';') + 1), ',');
    if (innermost.size() > 1) node.module = excerpt(innermost[1]);

    lacking_.clear();
    std::vector<NamedArgument> arguments;
    for (const Json& input : inputs) {
      const std::string& name = string_of(input.at("name"));
      arguments.push_back(
          {name.empty() ? std::to_string(arguments.size()) : name, read_argument(input.at("arg"), names, node)});
    }
    for (const Json& output : outputs) {
      if (!output.contains("as_tensors")) {
        node.results.push_back(define(output, names));
        continue;
      }
      for (const Json& item : items_of(output.at("as_tensors"))) {
        node.results.push_back(define_tensor(string_of(item.at("name")), names));
      }
    }
    if (const std::optional<bool> mode = mode_of(target, arguments, metadata_of(json, "torch_fn"))) {
      std::string& first = *mode ? findings_.training_op : findings_.evaluation_op;
      const std::string_view op =
          metadata_of(json, "torch_fn").find("dropout") != target.npos ? "dropout" : without_overload(node.target);
      if (first.empty()) first = text("{}{}{}", op, node.module.empty() ? "" : " of ", node.module);
    }
    bind_node(node, arguments);
    graph_.nodes.push_back(std::move(node));
  }

  void bind_node(Node& node, const std::vector<NamedArgument>& arguments) {
    auto function = supplied_.find(node.target);
    if (function == supplied_.end()) function = supplied_.find(std::string(without_overload(node.target)));
    if (function != supplied_.end()) {
      bind_to_function(node, arguments, function->second);
    } else if (!lacking_.empty()) {
      ++findings_.unsupported_ops[text("{} with {}", node.target, lacking_)];
    } else if (!bind_operator(node, arguments)) {
      ++findings_.unsupported_ops[node.target];
    }
  }

  /// False unless the node only wraps a graph, which then becomes part of this one.
  bool read_block(std::string_view target, const Json& json, Names& names, Region region) {
    const Json::array_t& inputs = items_of(json.at("inputs"));
    const auto argument = [&](std::size_t i) -> const Json& { return json.at("inputs").at(i).at("arg"); };
    std::size_t body_at = 0;
    if (target == "higher_order.wrap_with_set_grad_enabled") {
      region.gradients = argument(0).at("as_bool").get<bool>();
      body_at = 1;
    } else if (target == "higher_order.wrap_with_autocast") {
      body_at = 4;
      // A block for another kind of device than the model's did nothing in PyTorch either.
      if (runs_on(argument(body_at).at("as_graph").at("graph"), string_of(argument(0).at("as_string")))) {
        region.sets_autocast = true;
        region.autocast = argument(2).at("as_bool").get<bool>() ? autocast_dtype(argument(1)) : std::nullopt;
      }
    } else if (target != "higher_order.invoke_subgraph" && target != "higher_order.tag_activation_checkpoint" &&
               target != "higher_order.wrap") {
      return false;
    }
    Names inner{argument(body_at).at("as_graph").at("graph")};
    std::size_t next = body_at + (target == "higher_order.invoke_subgraph" ? 2 : 1);
    for (const Json& input : items_of(inner.graph.at("inputs"))) {
      if (next >= inputs.size()) fail<ValueError>("{} has too few operands", excerpt(target));
      const Tagged operand(argument(next++));
      if (const std::string* name = value_name(input))
        inner.atoms[*name] = read_atom(operand.tag, operand.value, names);
    }
    name_results(json, read_body(inner, region), names);
    return true;
  }

  static void name_results(const Json& node, const std::vector<Argument>& results, Names& names) {
    std::size_t next = 0;
    const auto name_next = [&](const std::string* name) {
      if (name != nullptr && next >= results.size()) fail<ValueError>("a block has too few results");
      if (name != nullptr) names.atoms[*name] = static_cast<const Atom&>(results[next]);
      ++next;
    };
    for (const Json& output : items_of(node.at("outputs"))) {
      if (!output.contains("as_tensors")) {
        name_next(value_name(output));
        continue;
      }
      for (const Json& item : items_of(output.at("as_tensors"))) name_next(&string_of(item.at("name")));
    }
  }

  static bool runs_on(const Json& graph, const std::string& device) {
    return std::ranges::any_of(graph.at("tensor_values"), [&](const Json& meta) {
      return string_of(Unpacked(meta)->at("device").at("type")) == device;
    });
  }

  std::optional<DType> autocast_dtype(const Json& argument) {
    const DType dtype = argument.contains("as_scalar_type") ? read_dtype(argument.at("as_scalar_type")) : bfloat16;
    return is_half(dtype) ? std::optional(dtype) : std::nullopt;
  }

  const std::map<std::string, ExportedOp>& supplied_;
  Findings& findings_;
  Graph graph_;
  std::unordered_map<std::string, std::int64_t> formulas_;  ///< The negative size that stands for each.
  std::string lacking_;  ///< What the node that is being read has, and Tenon does not.
};

}  // namespace

const std::string* value_name(const Json& argument) {
  const Tagged given(argument);
  if (given.tag == "as_tensor") return &string_of(given.value.at("name"));
  const bool is_computed = given.tag.starts_with("as_sym_") && given.value.contains("as_name");
  return is_computed ? &string_of(given.value.at("as_name")) : nullptr;
}

Graph read_graph(const Json& graph, const std::map<std::string, ExportedOp>& supplied, Findings& findings) {
  return GraphReader(supplied, findings).read(graph, {});
}

}  // namespace tenon::detail::exported
