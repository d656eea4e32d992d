// Lends a module other tensors for one call.

#include "autograd/tensor_impl.hpp"
#include "core/fail.hpp"
#include "nn/modules/module_state.hpp"

#include <map>
#include <unordered_map>

namespace tenon::detail {

namespace {

using TensorEntries = std::map<std::string, ModuleState::Entry<Tensor>*>;

void list_entries(ModuleState& state, const std::string& prefix, TensorEntries& entries) {
  for (ModuleState::Tensors* tensors : {&state.parameters, &state.buffers}) {
    for (auto& entry : *tensors) {
      if (entry.value.defined()) entries.emplace(prefix + entry.name, &entry);
    }
  }
  for (const auto& child : state.children) list_entries(*child.value, prefix + child.name + '.', entries);
}

}  // namespace

Substitution::Substitution(const nn::Module& module, const StateDict& values) {
  TensorEntries entries;
  list_entries(module.state(), "", entries);
  std::unordered_map<const TensorImpl*, Tensor> substitutes;
  for (const auto& [name, value] : values) {
    const auto entry = entries.find(name);
    if (entry == entries.end() || !value.defined()) {
      fail<ValueError>("functional_call: {} has no parameter or buffer \"{}\", or its value is undefined",
                       module.state().description, name);
    }
    substitutes.emplace(&entry->second->value.impl(), value);
  }
  // All are looked up first, since a shared module is listed twice, and a value may be another of the parameters.
  std::vector<std::tuple<ModuleState::Entry<Tensor>*, Tensor, Tensor>> changes;
  for (const auto& [name, entry] : entries) {
    const auto substitute = substitutes.find(&entry->value.impl());
    if (substitute != substitutes.end()) changes.emplace_back(entry, entry->value, substitute->second);
  }
  try {
    for (const auto& [entry, own, substitute] : changes) {
      rebind_tensor(*entry, substitute);
      undoings_.emplace_back([changed = entry, original = own] { rebind_tensor(*changed, original); });
    }
  } catch (...) {
    for (const auto& undo : undoings_) undo();
    throw;
  }
}

Substitution::~Substitution() {
  for (const auto& undo : undoings_) undo();
}

}  // namespace tenon::detail
