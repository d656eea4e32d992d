#include "autograd/recorder.hpp"
#include "kernels/fail.hpp"
#include "nn/parameters.hpp"
#include "nn/state_loading.hpp"

#include <tenon/nn/module.hpp>

#include <algorithm>
#include <ostream>
#include <unordered_set>

namespace tenon {
namespace detail {

struct ModuleState final : Counted {
  struct Child {
    std::string name;
    nn::Module module;
  };

  explicit ModuleState(std::string_view text) : description(text) {}

  std::string description;
  Ref<HostFlag> training = Ref<HostFlag>::make(true);
  std::vector<nn::NamedTensor> parameters;
  std::vector<nn::NamedTensor> buffers;
  std::unordered_set<std::string> transient_buffers;
  std::vector<Child> children;
};

std::vector<nn::NamedTensor> persistent_tensors(const nn::Module& module, const std::string& prefix) {
  const ModuleState& state = module.state();
  std::vector<nn::NamedTensor> found;
  for (const auto& [name, parameter] : state.parameters) found.push_back({prefix + name, parameter});
  for (const auto& [name, buffer] : state.buffers) {
    if (!state.transient_buffers.contains(name)) found.push_back({prefix + name, buffer});
  }
  for (const auto& [name, child] : state.children) {
    std::ranges::move(persistent_tensors(child, prefix + name + '.'), std::back_inserter(found));
  }
  return found;
}

}  // namespace detail

namespace nn {
namespace {

using detail::fail;
using detail::ModuleState;
using Collection = std::vector<NamedTensor> ModuleState::*;

/// Calls `action` with each module, parents first.
template <class Action>
void visit(const Module& module, const Action& action) {
  action(module.state());
  for (const ModuleState::Child& child : module.state().children) visit(child.module, action);
}

void collect(const Module& module, Collection collection, const std::string& prefix,
             std::unordered_set<const detail::TensorImpl*>& seen, std::vector<NamedTensor>& found) {
  for (const auto& [name, tensor] : module.state().*collection) {
    if (seen.insert(&tensor.impl()).second) found.push_back({prefix + name, tensor});
  }
  for (const auto& [name, child] : module.state().children)
    collect(child, collection, prefix + name + '.', seen, found);
}

std::vector<NamedTensor> named(const Module& module, Collection collection) {
  std::unordered_set<const detail::TensorImpl*> seen;
  std::vector<NamedTensor> found;
  collect(module, collection, "", seen, found);
  return found;
}

std::vector<Tensor> unnamed(const Module& module, Collection collection) {
  TensorList all;
  visit(module, [&](const ModuleState& state) {
    for (const NamedTensor& entry : state.*collection) all.push_back(entry.tensor);
  });
  const TensorList distinct = detail::without_duplicates(all);
  return {distinct.begin(), distinct.end()};
}

void check_name(const char* op, const ModuleState& state, std::string_view name) {
  if (name.empty() || name.find('.') != std::string_view::npos) {
    fail<ValueError>("{}: the name \"{}\" must not be empty or hold a dot", op, name);
  }
  const auto is_named = [&](const auto& entry) { return entry.name == name; };
  if (std::ranges::any_of(state.parameters, is_named) || std::ranges::any_of(state.buffers, is_named) ||
      std::ranges::any_of(state.children, is_named)) {
    fail<ValueError>("{}: {} already has a member named \"{}\"", op, state.description, name);
  }
}

void relocate_all(const Module& module, const std::optional<Device>& device, std::optional<DType> dtype) {
  for (const std::vector<Tensor>& tensors : {module.parameters(), module.buffers()}) {
    for (const Tensor& x : tensors) {
      detail::relocate(x, device.value_or(x.device()).state(),
                       is_floating_point(x.dtype()) ? dtype.value_or(x.dtype()) : x.dtype());
    }
  }
}

void print(std::ostream& out, const Module& module, const std::string& indent) {
  const ModuleState& state = module.state();
  out << state.description;
  if (state.children.empty()) return;
  out << "(\n";
  for (const auto& [name, child] : state.children) {
    print(out << indent << "  (" << name << "): ", child, indent + "  ");
    out << '\n';
  }
  out << indent << ')';
}

}  // namespace

Module::Module(std::string_view description) : state_(detail::Ref<ModuleState>::make(description)) {}

ModuleState& Module::state() const noexcept { return *state_; }
std::vector<Tensor> Module::parameters() const { return unnamed(*this, &ModuleState::parameters); }
std::vector<Tensor> Module::buffers() const { return unnamed(*this, &ModuleState::buffers); }
std::vector<NamedTensor> Module::named_parameters() const { return named(*this, &ModuleState::parameters); }
std::vector<NamedTensor> Module::named_buffers() const { return named(*this, &ModuleState::buffers); }
bool Module::is_training() const { return state_->training->get(); }

StateDict Module::state_dict() const {
  StateDict values;
  for (const auto& [name, tensor] : detail::persistent_tensors(*this)) values.emplace(name, tensor.detach());
  return values;
}

IncompatibleKeys Module::load_state_dict(const StateDict& values, const LoadStateOptions& options) const {
  const detail::StateLoading loading(detail::persistent_tensors(*this), values);
  if (const std::string problems = loading.problems(options.strict); !problems.empty()) {
    fail<ValueError>("load_state_dict: the values do not fit {}, which is unchanged:{}", state_->description, problems);
  }
  loading.apply();
  return loading.keys();
}

void Module::train(bool training) const {
  visit(*this, [&](const ModuleState& state) { state.training->set(training); });
}

void Module::zero_grad() const {
  for (const Tensor& parameter : parameters()) parameter.set_grad({});
}

void Module::requires_grad_(bool required) const {
  for (const Tensor& parameter : parameters()) parameter.requires_grad_(required);
}

void Module::to(const Device& device) const { relocate_all(*this, device, {}); }

void Module::to(DType dtype) const {
  if (!is_floating_point(dtype)) fail<DTypeError>("Module::to: parameters must stay floating, and cannot be {}", dtype);
  relocate_all(*this, {}, dtype);
}

void Module::to(MemoryFormat format) const {
  for (const std::vector<Tensor>& tensors : {parameters(), buffers()}) {
    for (const Tensor& x : tensors) {
      if (x.dim() == 4) detail::relocate(x, x.device().state(), x.dtype(), format);
    }
  }
}

Tensor Module::register_parameter(std::string_view name, const Tensor& parameter) {
  check_name("register_parameter", *state_, name);
  if (!parameter.is_leaf())
    fail<ValueError>("register_parameter: \"{}\" is computed from other tensors; detach() it", name);
  state_->parameters.push_back({std::string(name), parameter.requires_grad_()});
  return parameter;
}

Tensor Module::register_buffer(std::string_view name, const Tensor& buffer, const BufferOptions& options) {
  check_name("register_buffer", *state_, name);
  if (!buffer.defined()) fail<ValueError>("register_buffer: \"{}\" is undefined", name);
  state_->buffers.push_back({std::string(name), buffer});
  if (!options.persistent) state_->transient_buffers.emplace(name);
  return buffer;
}

void Module::add_child(std::string_view name, const Module& child) {
  check_name("register_module", *state_, name);
  visit(child, [&](const ModuleState& below) {
    if (&below == state_.get()) fail<ValueError>("register_module: \"{}\" would make a module contain itself", name);
  });
  state_->children.push_back({std::string(name), child});
}

std::ostream& operator<<(std::ostream& out, const Module& module) {
  print(out, module, "");
  return out;
}

}  // namespace nn
}  // namespace tenon
