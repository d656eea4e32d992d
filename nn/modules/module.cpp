// What a module does with all that is registered in it and below it.

#include "core/fail.hpp"
#include "nn/modules/module_state.hpp"
#include "nn/parameters.hpp"
#include "nn/state_loading.hpp"

#include <ostream>
#include <unordered_set>

namespace tenon {
namespace {

using detail::ModuleState;

/// Calls `action` with the path and the entry of each tensor in `collections`, a tied one under all of its names.
template <class Action>
void for_each_named(const ModuleState& state, std::initializer_list<ModuleState::Collection> collections,
                    const std::string& prefix, const Action& action) {
  for (const ModuleState::Collection collection : collections) {
    for (const auto& entry : state.*collection) {
      if (entry.value.defined()) action(prefix + entry.name, entry);
    }
  }
  for (const auto& child : state.children) for_each_named(*child.value, collections, prefix + child.name + '.', action);
}

}  // namespace

detail::StateTargets detail::persistent_tensors(const nn::Module& module) {
  StateTargets found;
  for_each_named(module.state(), {&ModuleState::parameters, &ModuleState::buffers}, "",
                 [&](std::string path, const auto& entry) {
                   if (entry.options.persistent)
                     found.push_back({std::move(path), entry.value, entry.options.required});
                 });
  return found;
}

namespace nn {
namespace {

using detail::fail;

std::vector<NamedTensor> named(const Module& module, ModuleState::Collection collection) {
  std::unordered_set<const detail::TensorImpl*> seen;
  std::vector<NamedTensor> found;
  for_each_named(module.state(), {collection}, "", [&](std::string path, const auto& entry) {
    if (seen.insert(&entry.value.impl()).second) found.push_back({std::move(path), entry.value});
  });
  return found;
}

std::vector<Tensor> unnamed(const Module& module, ModuleState::Collection collection) {
  TensorList all;
  module.state().visit([&](const ModuleState& state) {
    for (const auto& entry : state.*collection) {
      if (entry.value.defined()) all.push_back(entry.value);
    }
  });
  const TensorList distinct = detail::without_duplicates(all);
  return {distinct.begin(), distinct.end()};
}

void relocate_all(const Module& module, const std::optional<Device>& device, std::optional<DType> dtype) {
  for (const std::vector<Tensor>& tensors : {module.parameters(), module.buffers()}) {
    for (const Tensor& x : tensors) {
      const DType wanted = detail::is_inexact(x.dtype()) ? dtype.value_or(x.dtype()) : x.dtype();
      detail::relocate(x, device.value_or(x.device()).state(), x.is_complex() ? detail::complex_dtype(wanted) : wanted);
    }
  }
}

void print(std::ostream& out, const ModuleState& state, const std::string& indent) {
  out << state.description;
  if (state.children.empty()) return;
  out << "(\n";
  for (const auto& child : state.children) {
    print(out << indent << "  (" << child.name << "): ", *child.value, indent + "  ");
    out << '\n';
  }
  out << indent << ')';
}

}  // namespace

Module::Module(std::string_view description) : state_(detail::Ref<ModuleState>::make(description)) {}
Module::~Module() = default;

ModuleState& Module::state() const noexcept { return *state_; }
std::vector<Tensor> Module::parameters() const { return unnamed(*this, &ModuleState::parameters); }
std::vector<Tensor> Module::buffers() const { return unnamed(*this, &ModuleState::buffers); }
std::vector<NamedTensor> Module::named_parameters() const { return named(*this, &ModuleState::parameters); }
std::vector<NamedTensor> Module::named_buffers() const { return named(*this, &ModuleState::buffers); }
bool Module::is_training() const { return state_->training->get(); }

StateDict Module::state_dict() const {
  StateDict values;
  for (const auto& target : detail::persistent_tensors(*this)) values.emplace(target.name, target.tensor.detach());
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
  state_->visit([&](const ModuleState& state) { state.training->set(training); });
}

void Module::zero_grad() const {
  for (const Tensor& parameter : parameters()) parameter.set_grad({});
}

void Module::requires_grad_(bool required) const {
  for (const Tensor& parameter : parameters()) parameter.requires_grad_(required);
}

void Module::to(const Device& device) const { relocate_all(*this, device, {}); }

void Module::to(DType dtype) const {
  if (!detail::is_inexact(dtype))
    fail<DTypeError>("Module::to: parameters must stay floating, and cannot be {}", dtype);
  relocate_all(*this, {}, dtype);
}

void Module::to(MemoryFormat format) const {
  for (const std::vector<Tensor>& tensors : {parameters(), buffers()}) {
    for (const Tensor& x : tensors) {
      if (x.dim() == 4) detail::relocate(x, x.device().state(), x.dtype(), format);
    }
  }
}

std::ostream& operator<<(std::ostream& out, const Module& module) {
  print(out, module.state(), "");
  return out;
}

}  // namespace nn
}  // namespace tenon
