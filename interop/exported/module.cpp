// `nn::Exported`: registers a program's state under PyTorch's names, and hands it to the graph on each call.

#include "autograd/tape.hpp"
#include "interop/exported/archive.hpp"
#include "interop/exported/operator.hpp"
#include "interop/exported/program.hpp"
#include "nn/modules/module_state.hpp"

#include <tenon/autograd.hpp>
#include <tenon/ops/creation.hpp>

#include <algorithm>
#include <set>

namespace tenon {
namespace detail::exported {
namespace {

constexpr std::string_view submodule_description = "ExportedPart";
constexpr std::size_t max_name_parts = 100;

/// Registers in any module. No variable holds what it registers, since a call looks the tensors up by position.
class Registrar : public nn::Module {
 public:
  explicit Registrar(const Module& module) : Module(module) {}

  std::size_t add_module(std::string_view name, const Module& child) {
    register_module(name, Module(child));
    return state().children.size() - 1;
  }

  std::size_t add_tensor(std::string_view name, const Tensor& tensor, const Program::State& role) {
    if (role.is_parameter) {
      register_parameter(name, tensor);
    } else {
      register_buffer(name, tensor, {.persistent = role.is_persistent});
    }
    return (role.is_parameter ? state().parameters : state().buffers).size() - 1;
  }
};

void register_state(Program& program, const nn::Module& root, const std::vector<Tensor>& tensors) {
  std::vector<nn::Module> modules{root};
  std::map<std::string_view, std::size_t> by_path;
  program.submodules.emplace_back();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    Program::State& state = program.state[i];
    const std::vector<std::string_view> parts = words_of(state.name, '.');
    if (parts.empty() || parts.size() > max_name_parts) fail<ValueError>("\"{}\" is no name", excerpt(state.name));
    for (const std::string_view part : std::span(parts).first(parts.size() - 1)) {
      const auto [known, is_new] = by_path.try_emplace({state.name.data(), part.data() + part.size()}, modules.size());
      if (is_new) {
        modules.emplace_back(submodule_description);
        program.submodules.push_back({state.module, Registrar(modules[state.module]).add_module(part, modules.back())});
      }
      state.module = known->second;
    }
    state.position = Registrar(modules[state.module]).add_tensor(parts.back(), tensors[i], state);
  }
}

/// As they are now, which `replace_parameter`, `functional_call` and `clone` may have changed.
std::vector<Tensor> current_state(const Program& program, const ModuleState& root) {
  std::vector<const ModuleState*> modules{&root};
  for (const Program::Submodule& place : std::span(program.submodules).subspan(1)) {
    const auto& child = modules[place.parent]->children[place.position];
    if (child.value->description != submodule_description) {
      fail<ValueError>("Exported: \"{}\" has been replaced by {}, which the graph cannot run; use replace_parameter",
                       child.name, child.value->description);
    }
    modules.push_back(child.value.get());
  }
  std::vector<Tensor> tensors;
  tensors.reserve(program.state.size());
  for (const Program::State& state : program.state) {
    const ModuleState& owner = *modules[state.module];
    tensors.push_back((state.is_parameter ? owner.parameters : owner.buffers).at(state.position).value);
  }
  return tensors;
}

/// The dtype that `Module::to` has given to all floating tensors, if it has changed any.
std::optional<DType> converted_dtype(const Program& program, const std::vector<Tensor>& state) {
  std::optional<DType> common;
  bool has_changed = false;
  for (std::size_t i = 0; i < state.size(); ++i) {
    if (!is_floating_point(program.state[i].dtype)) continue;
    const DType dtype = state[i].dtype();
    if (common.value_or(dtype) != dtype) return {};
    common = dtype;
    has_changed |= dtype != program.state[i].dtype;
  }
  return has_changed ? common : std::nullopt;
}

void check_mode(const char* op, const Program& program, bool training, const char* remedy) {
  if (program.info.training.value_or(training) == training) return;
  fail<ValueError>("{}: this model was exported for {}, which has fixed {}; {}export it again after model.{}()", op,
                   training ? "evaluation" : "training", program.mode_op, remedy, training ? "train" : "eval");
}

/// False unless the call's launches depend on nothing else, and leave no history.
bool describe(LibraryLoop& loop, const Program& program, const std::vector<Value>& values) {
  if (program.runs_users_code || modes.checkpoint != nullptr || modes.host_access != nullptr) return false;
  loop.add_to_key(Word::of("Exported").integer, program.serial, modes.gradients, get_default_dtype(),
                  static_cast<bool>(modes.autocast), *modes.autocast);
  for (const auto& [tensor, number] : values) {
    if (number) loop.add_view(View::scalar(*number));
    if (!tensor.defined()) continue;
    if (tensor.impl().is_number || is_taped({tensor})) return false;
    loop.add_to_key(tensor.requires_grad());
    loop.add_view(view_of(tensor));
  }
  return true;
}

/// Whether each result is a tensor that a view of it alone can stand for.
bool are_apart(const std::vector<Value>& results, const LibraryLoop& loop) {
  std::set<const Storage*> storages;
  for (const View* operand : loop.operands) storages.insert(operand->storage.get());
  return std::ranges::all_of(results, [&](const Value& result) {
    return result.tensor.defined() && !result.tensor.requires_grad() &&
           storages.insert(view_of(result.tensor).storage.get()).second;
  });
}

/// A compiled step that has seen this call adds its launches without walking the graph.
std::vector<Value> run_or_repeat(const Program& program, const std::vector<Value>& values, const Precision& precision) {
  LibraryLoop loop;
  if (!may_repeat_loops() || !describe(loop, program, values)) return run(program.graph, values, precision);
  std::vector<Value> results;
  if (modes.recorder->repeat_loop(loop)) {
    for (View& result : loop.results) results.push_back({make_tensor(std::move(result))});
    return results;
  }
  results = run(program.graph, values, precision);
  if (!are_apart(results, loop)) return results;
  for (const Value& result : results) loop.results.push_back(view_of(result.tensor));
  modes.recorder->end_loop(loop);
  return results;
}

Tensor as_tensor(const Value& value) {
  return value.number ? full({}, *value.number, {.dtype = value.number->dtype()}) : value.tensor;
}

}  // namespace

nn::Exported Program::load(Program program, const Archive& archive, const Device& device) {
  std::vector<SavedTensor> stored;
  stored.reserve(program.state.size());
  for (const State& state : program.state) stored.push_back(archive.stored(state.name));
  static std::atomic<std::uint64_t> last_serial = 0;
  program.serial = ++last_serial;
  const auto shared = std::make_shared<Program>(std::move(program));
  const nn::Exported model(shared);
  register_state(*shared, model, archive.read(stored, device));
  model.Module::train(shared->info.training.value_or(false));
  return model;
}

}  // namespace detail::exported

namespace nn {

Exported::Exported(std::shared_ptr<const detail::exported::Program> program)
    : Module("Exported"), program_(std::move(program)) {}

const ExportedInfo& Exported::info() const noexcept { return program_->info; }

void Exported::train(bool training) const {
  detail::exported::check_mode(training ? "train" : "eval", *program_, training,
                               training ? "it can be fine-tuned as it is, or else " : "");
  Module::train(training);
}

TensorList Exported::in_order(const StateDict& inputs) const {
  const std::vector<ExportedTensor>& expected = info().inputs;
  for (const auto& [name, input] : inputs) {
    if (std::ranges::find(expected, name, &ExportedTensor::name) != expected.end()) continue;
    detail::fail<ValueError>("Exported: the model has no input \"{}\"; info() lists those that it has", name);
  }
  TensorList ordered;
  for (const ExportedTensor& input : expected) {
    if (!inputs.contains(input.name)) detail::fail<ValueError>("Exported: input \"{}\" is missing", input.name);
    ordered.push_back(inputs.at(input.name));
  }
  return ordered;
}

std::vector<Tensor> Exported::operator()(const TensorList& inputs) const {
  namespace exported = detail::exported;
  using enum exported::Program::Source::Kind;
  const exported::Program& program = *program_;
  exported::check_mode("Exported", program, is_training(),
                       is_training() ? "call eval() on it after train() on its parent, or "
                                     : "call train() on it after eval() on its parent, or ");
  const std::vector<Tensor> tensors = exported::current_state(program, state());
  const exported::Precision precision{exported::converted_dtype(program, tensors), bool(detail::modes.autocast)};
  const std::vector<exported::Value> given = program.checks.check(program.info.inputs, inputs, precision);

  std::vector<exported::Value> values;
  values.reserve(program.sources.size());
  for (const exported::Program::Source& source : program.sources) {
    values.emplace_back();
    if (source.kind == State) values.back().tensor = tensors[source.index];
    if (source.kind == Input) values.back() = given[source.index];
    // A result, or the backward pass, may still need the elements that the end of the call overwrites.
    if (source.is_overwritten) values.back().tensor = values.back().tensor.clone();
  }
  const std::vector<exported::Value> results = exported::run_or_repeat(program, values, precision);

  std::vector<Tensor> outputs;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const std::optional<exported::Program::Source>& destination = program.destinations[i];
    if (!destination) {
      outputs.push_back(exported::as_tensor(results[i]));
    } else if (destination->kind == State) {
      const NoGrad no_grad;
      tensors[destination->index].copy_(results[i].tensor);
    } else if (destination->kind == Input) {
      inputs[destination->index].copy_(results[i].tensor);
    }
  }
  return outputs;
}

}  // namespace nn
}  // namespace tenon
