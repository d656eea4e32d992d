// Reads a program's signature: what each input and output of its graph is, their names, and the sizes they may have.

#include "interop/exported/program.hpp"

#include "core/layout.hpp"
#include "interop/exported/graph_reader.hpp"
#include "interop/exported/passes/passes.hpp"

#include <algorithm>
#include <set>

namespace tenon::detail::exported {
namespace {

/// A leaf of nested arguments or results.
struct Path {
  std::string dotted;  ///< Such as `batch.pos`.
  std::string python;  ///< As the guards have it: `L['batch']['pos']`.
};

/// The keys of a dict, or of a class that is flattened as one; otherwise null.
Json keys_of(const Json& tree, const InputFile& file) {
  const Json& context = tree.at("context");
  Json keys =
      context.is_string() && string_of(context).starts_with('[') ? parse_json(string_of(context), file) : context;
  if (keys.is_array() && !keys.empty() && keys[0].is_array()) keys = Json(keys[0]);  // A dataclass's fields.
  return keys.is_array() && keys.size() == tree.at("children_spec").size() ? keys : Json();
}

void list_leaves(const Json& tree, const Path& path, const InputFile& file, std::vector<Path>& leaves) {
  if (tree.at("type").is_null()) return leaves.push_back(path);
  const Json keys = keys_of(tree, file);
  const Json::array_t& children = items_of(tree.at("children_spec"));
  for (std::size_t i = 0; i < children.size(); ++i) {
    const bool is_word = keys.is_array() && keys[i].is_string();
    const bool is_number = keys.is_array() && keys[i].is_number_integer();
    const std::string key = is_word ? excerpt(string_of(keys[i])) : std::to_string(is_number ? integer_of(keys[i]) : i);
    const std::string dotted = path.dotted.empty() ? (is_word ? key : "output." + key) : path.dotted + '.' + key;
    list_leaves(children[i], {dotted, text("{0}[{1}{2}{1}]", path.python, is_word ? "'" : "", key)}, file, leaves);
  }
}

class ProgramReader {
 public:
  explicit ProgramReader(const Archive& archive)
      : archive_(archive), model_(archive.model()), module_(model_.at("graph_module")), graph_(module_.at("graph")) {}

  Program read(const std::map<std::string, ExportedOp>& supplied) {
    program_.info.torch_version = excerpt(model_.value("torch_version", ""));
    read_inputs();
    read_other_names();
    read_free_sizes();
    read_guards();
    read_outputs();

    Findings findings;
    program_.graph = read_graph(graph_, supplied, findings);
    program_.runs_users_code = !supplied.empty();
    program_.info.unsupported_ops = std::move(findings.unsupported_ops);
    // A model in training may hold a frozen part, but not the other way round.
    program_.mode_op = findings.training_op.empty() ? findings.evaluation_op : findings.training_op;
    if (!program_.mode_op.empty()) program_.info.training = !findings.training_op.empty();
    if (program_.info.unsupported_ops.empty()) {
      defer_assignments();
      prepare(program_.graph);
    }
    return std::move(program_);
  }

 private:
  const Json::array_t& specs(const char* side, const char* values) const {
    const Json::array_t& list = items_of(module_.at("signature").at(side));
    if (list.size() != items_of(graph_.at(values)).size())
      fail<ValueError>("its signature does not fit its {}", values);
    return list;
  }

  const Json& call_signature() const { return module_.at("module_call_graph").at(0).at("signature"); }
  Json tree(const char* name) const { return parse_json(string_of(call_signature().at(name)), archive_.file()).at(1); }

  std::vector<Path> input_paths() const {
    const Json arguments = tree("in_spec");
    const Json names = call_signature().value("forward_arg_names", Json());
    std::vector<Path> paths;
    std::size_t i = 0;
    for (const Json& group : items_of(arguments.at("children_spec"))) {
      for (const Json& argument : items_of(group.at("children_spec"))) {
        const std::string name = i < names.size() ? excerpt(string_of(names.at(i))) : text("input{}", i);
        list_leaves(argument, {name, text("L['{}']", name)}, archive_.file(), paths);
        ++i;
      }
    }
    return paths;
  }

  void read_inputs() {
    const std::vector<Path> paths = input_paths();
    std::size_t leaf = 0;
    const Json::array_t& all = specs("input_specs", "inputs");
    for (std::size_t i = 0; i < all.size(); ++i) {
      const Tagged spec(all[i]);
      const Json& argument = graph_.at("inputs").at(i);
      const std::string* const name = value_name(argument);
      if (spec.tag == "user_input" || spec.tag == "constant_input") {
        if (leaf == paths.size()) fail<ValueError>("it has more inputs than arguments");
        if (name != nullptr) add_input(argument, paths[leaf]);
        ++leaf;
      } else if (name != nullptr &&
                 (spec.tag == "parameter" || spec.tag == "buffer" || spec.tag == "tensor_constant")) {
        const std::string& path = string_of(spec.value.at(spec.tag + "_name"));
        sources_[path] = program_.sources.size();
        program_.sources.push_back({Program::Source::Kind::State, program_.state.size()});
        add_state(path, spec.tag == "parameter", spec.tag == "parameter" || spec.value.value("persistent", false));
      } else if (name != nullptr && spec.tag == "token") {
        program_.sources.emplace_back();
      } else {
        archive_.file().refuse(
            "has an input of the kind {}, such as a TorchScript object, which only PyTorch can run; export the model "
            "without it",
            excerpt(spec.tag));
      }
    }
  }

  void add_input(const Json& argument, const Path& path) {
    const std::size_t input = program_.info.inputs.size();
    const bool is_number = !argument.contains("as_tensor");
    InputChecks& checks = program_.checks;
    checks.inputs.push_back({checks.variable_names.size(), is_number});
    sources_[*value_name(argument)] = program_.sources.size();
    program_.sources.push_back({Program::Source::Kind::Input, input});
    program_.info.inputs.push_back({path.dotted});
    input_arguments_.push_back(&argument);
    const std::size_t count = is_number ? 1 : sizes_of(argument).size();
    for (std::size_t axis = 0; axis < count; ++axis) {
      variables_[is_number ? path.python : text("{}.size()[{}]", path.python, axis)] = checks.variable_names.size();
      checks.variable_names.push_back(is_number ? path.dotted : text("{}.size({})", path.dotted, axis));
    }
  }

  /// A strict export leaves the other names of a tied weight out of the graph, but `load_state_dict` wants them all.
  void read_other_names() {
    for (const auto& [name, is_parameter] : archive_.saved_names()) {
      if (!sources_.contains(name)) add_state(name, is_parameter, true);
    }
  }

  void add_state(const std::string& name, bool was_parameter, bool is_persistent) {
    constexpr std::size_t most_tensors = 65'536;
    if (program_.state.size() == most_tensors)
      archive_.file().refuse("has more than {} parameters and buffers", most_tensors);
    const SavedTensor& stored = archive_.stored(name);
    // Tenon's parameters cannot be integers, and a buffer is saved and loaded all the same.
    const bool is_parameter = was_parameter && is_inexact(stored.dtype);
    program_.state.push_back({name, is_parameter, is_persistent, stored.dtype});

    const auto [first, last] = listed_.equal_range(stored.entry);
    if (std::any_of(first, last, [&](const auto& other) { return *other.second == stored; })) return;
    if (element_count(stored.shape) > 0) listed_.emplace(stored.entry, &stored);
    ExportedTensor& listed = (is_parameter ? program_.info.parameters : program_.info.buffers).emplace_back();
    listed = {excerpt(name), stored.dtype, stored.shape};
    for (const std::int64_t size : stored.shape) listed.sizes.push_back(std::to_string(size));
  }

  Unpacked meta_of(const Json& argument) const {
    return Unpacked(graph_.at("tensor_values").at(*value_name(argument)));
  }
  Json::array_t sizes_of(const Json& argument) const { return items_of(meta_of(argument)->at("sizes")); }

  /// Symbols get short names as they first appear: `s0` for one from an input, and `u0` for one from data.
  std::optional<SizeFormula> formula_of(const Json& size) {
    if (!size.contains("as_expr")) return {};
    return SizeFormula::parse(string_of(size.at("as_expr").at("expr_str")), [&](std::string_view symbol) {
      std::vector<std::string>& names = program_.checks.variable_names;
      const auto [known, is_new] = variables_.try_emplace(std::string(symbol), names.size());
      const bool is_from_input = symbol.starts_with('s');
      if (is_new) names.push_back(text("{}{}", is_from_input ? 's' : 'u', symbol_counts_[is_from_input]++));
      if (is_new) symbols_[known->second] = known->first;
      return known->second;
    });
  }

  void describe(const Json& argument, ExportedTensor& tensor) {
    const Tagged given(argument);
    if (given.tag != "as_tensor") {
      tensor.dtype = given.tag.ends_with("float") ? float64 : given.tag.ends_with("bool") ? bool_ : int64;
      return;
    }
    const std::int64_t code = integer_of(meta_of(argument)->at("dtype"));
    const std::optional<DType> dtype = dtype_of_code(code);
    if (!dtype) archive_.file().refuse("has \"{}\" of {}, which Tenon lacks", tensor.name, name_of_dtype_code(code));
    tensor.dtype = *dtype;
    for (const Json& size : sizes_of(argument)) {
      const std::optional<SizeFormula> formula = formula_of(size);
      const bool is_constant = formula ? formula->variables().empty() : size.contains("as_int");
      tensor.shape.push_back(!is_constant ? -1
                             : formula    ? (*formula)({}).to<std::int64_t>()
                                          : integer_of(size.at("as_int")));
      tensor.sizes.push_back(is_constant ? std::to_string(tensor.shape.back())
                             : formula   ? formula->text(program_.checks.variable_names)
                                         : "?");
    }
  }

  void read_free_sizes() {
    std::vector<InputChecks::FreeSize> sizes;
    for (std::size_t input = 0; input < input_arguments_.size(); ++input) {
      const Json& argument = *input_arguments_[input];
      describe(argument, program_.info.inputs[input]);
      const auto add = [&](const Json& size, std::size_t axis) {
        if (const std::optional<SizeFormula> formula = formula_of(size)) sizes.push_back({input, axis, *formula});
      };
      if (argument.contains("as_sym_int")) add(graph_.at("sym_int_values").at(*value_name(argument)), 0);
      if (!argument.contains("as_tensor")) continue;
      for (std::size_t axis = 0; const Json& size : sizes_of(argument)) add(size, axis++);
    }
    std::set<std::size_t> defined;
    for (const bool takes_symbols : {true, false}) {
      for (InputChecks::FreeSize& size : sizes) {
        if (size.formula.is_variable() != takes_symbols) continue;
        std::vector<std::size_t> unknown = size.formula.variables();
        std::erase_if(unknown,
                      [&](std::size_t symbol) { return defined.contains(symbol) || !symbols_.contains(symbol); });
        if (unknown.size() > 1) continue;
        if (!unknown.empty()) define(size, *defined.insert(unknown[0]).first);
        program_.checks.free_sizes.push_back(size);
      }
    }
  }

  void define(InputChecks::FreeSize& size, std::size_t symbol) {
    size.defines = symbol;
    if (program_.checks.inputs[size.input].is_number) size.min = std::numeric_limits<std::int64_t>::min();
    const auto range = model_.at("range_constraints").find(symbols_.at(symbol));
    if (range == model_.at("range_constraints").end()) return;
    const std::string& name = program_.checks.variable_names[symbol];
    // PyTorch records 2 for a size that may be anything, and lets 0 and 1 through.
    if (!range->at("min_val").is_null() && integer_of(range->at("min_val")) > 2) {
      size.min = integer_of(range->at("min_val"));
      program_.info.constraints.push_back(text("{} >= {}", name, size.min));
    }
    if (!range->at("max_val").is_null() && integer_of(range->at("max_val")) < size.max - 1) {
      size.max = integer_of(range->at("max_val"));
      program_.info.constraints.push_back(text("{} <= {}", name, size.max));
    }
  }

  /// Those that speak of anything but sizes, such as strides, hold for Tenon whatever the input.
  void read_guards() {
    if (!model_.contains("guards_code")) return;
    for (const Json& code : items_of(model_.at("guards_code"))) {
      const std::optional<SizeFormula> guard = SizeFormula::parse(string_of(code), [&](std::string_view name) {
        const auto found = variables_.find(name);
        return found == variables_.end() ? std::nullopt : std::optional(found->second);
      });
      if (!guard) continue;
      program_.checks.guards.push_back(*guard);
      program_.info.constraints.push_back(guard->text(program_.checks.variable_names));
    }
  }

  /// `self.state = ...` is exported as a `copy_` at the graph's end, which would spoil what backward has saved of the
  /// old state. As an output that overwrites it, it does not.
  void defer_assignments() {
    Graph& graph = program_.graph;
    while (!graph.nodes.empty() && graph.nodes.back().target == "aten.copy_.default" &&
           graph.nodes.back().in_place != nullptr) {
      const Node& copy = graph.nodes.back();
      const std::size_t input =
          std::ranges::find(graph.inputs, copy.arguments[0].slot, &Result::slot) - graph.inputs.begin();
      const auto is_touched = [&](const Argument& output) {
        return output.slot == copy.arguments[0].slot || (!copy.results.empty() && output.slot == copy.results[0].slot);
      };
      if (input >= program_.sources.size() || program_.sources[input].kind != Program::Source::Kind::State ||
          program_.sources[input].is_overwritten || std::ranges::any_of(graph.outputs, is_touched)) {
        return;
      }
      program_.sources[input].is_overwritten = true;
      program_.destinations.emplace_back(program_.sources[input]);
      graph.outputs.push_back(copy.arguments[1]);
      graph.nodes.pop_back();
    }
  }

  void read_outputs() {
    std::vector<Path> paths;
    list_leaves(tree("out_spec"), {}, archive_.file(), paths);
    const Json::array_t& all = specs("output_specs", "outputs");
    for (std::size_t i = 0; i < all.size(); ++i) {
      const Tagged spec(all[i]);
      std::optional<Program::Source>& destination = program_.destinations.emplace_back();
      if (spec.tag == "token") {
        destination.emplace();
        continue;
      }
      if (spec.tag.ends_with("_mutation")) {
        const std::string& name = string_of(spec.value.at(spec.tag.substr(0, spec.tag.size() - 8) + "name"));
        if (!sources_.contains(name)) fail<ValueError>("it writes to \"{}\", which it lacks", excerpt(name));
        program_.sources[sources_.at(name)].is_overwritten = true;
        destination = program_.sources[sources_.at(name)];
        continue;
      }
      const std::size_t position = program_.info.outputs.size();
      const std::string name = position < paths.size() ? paths[position].dotted : text("output.{}", position);
      describe(graph_.at("outputs").at(i),
               program_.info.outputs.emplace_back(ExportedTensor{name.empty() ? "output" : name}));
    }
  }

  const Archive& archive_;
  const Json model_;
  const Json& module_;
  const Json& graph_;
  Program program_;
  std::vector<const Json*> input_arguments_;
  std::map<std::string, std::size_t> sources_;                 ///< By the names that mutations use.
  std::map<std::string, std::size_t, std::less<>> variables_;  ///< By the names that formulas use.
  std::map<std::size_t, std::string> symbols_;                 ///< PyTorch's names for the variables that are symbols.
  std::array<int, 2> symbol_counts_{};
  std::multimap<const ZipEntry*, const SavedTensor*> listed_;
};

}  // namespace

Program read_program(const Archive& archive, const std::map<std::string, ExportedOp>& supplied) {
  Program program = ProgramReader(archive).read(supplied);
  // These have an entry for each weight, and last as long as the model.
  program.graph.inputs.shrink_to_fit();
  program.state.shrink_to_fit();
  program.info.parameters.shrink_to_fit();
  program.info.buffers.shrink_to_fit();
  return program;
}

}  // namespace tenon::detail::exported
