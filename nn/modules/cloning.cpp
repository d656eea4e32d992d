// Clones a module by copying its object while each handle in it is led to a new module or tensor.

#include "core/fail.hpp"
#include "nn/modules/module_state.hpp"

#include <tenon/autograd.hpp>

#include <unordered_map>

namespace tenon {

namespace detail {

struct Cloning::State {
  struct Original {
    const Counted* part;
    int handles;  ///< Before the copy. One more afterwards is in the clone.
    std::string name;
  };

  Ref<ModuleState> module_for(const ModuleState& original) {
    if (const auto known = modules.find(&original); known != modules.end()) return known->second;
    const auto copy = modules[&original] = Ref<ModuleState>::make(original.description);
    copy->training->value = original.training->value.load();
    copy->runs_hooks = original.runs_hooks;
    copy->hooks = original.hooks;
    const auto registered = [&](const auto& entry) {
      const Registration& old = *entry.registration;
      if (!old.variables().empty()) held.emplace_back(&old, text("\"{}\" of {}", entry.name, original.description));
      return registrations[&old] = Ref<Registration>::make(copy.get(), old.label);
    };
    for (const ModuleState::Collection collection : {&ModuleState::parameters, &ModuleState::buffers}) {
      for (const auto& entry : original.*collection) {
        ((*copy).*collection)
            .push_back({entry.name, tensor_for(entry.value, entry.name), registered(entry), entry.options});
      }
    }
    for (const auto& entry : original.children) {
      const Ref<ModuleState> child = module_for(*entry.value);
      copy->children.push_back({entry.name, child, registered(entry), {}, ModuleState::stand_in_for(child)});
      child->parents.add(copy->children.back().registration);
    }
    copy->shared_members = original.shared_members;
    return copy;
  }

  Tensor tensor_for(const Tensor& original, const std::string& name) {
    if (!original.defined()) return {};
    const TensorImpl& impl = original.impl();
    const auto [known, is_new] = tensors.try_emplace(&impl);
    if (!is_new) return known->second;
    const Tensor copy = known->second = original.detach().clone();
    copy.impl().requires_grad = impl.requires_grad;
    copy.impl().is_frozen = impl.is_frozen;
    originals.push_back({&impl, impl.use_count(), name});
    return copy;
  }

  std::unordered_map<const ModuleState*, Ref<ModuleState>> modules;
  std::unordered_map<const TensorImpl*, Tensor> tensors;
  ClonedRegistrations registrations;
  std::vector<std::pair<const Registration*, std::string>> held;  ///< Those that a variable of the original holds.
  std::vector<Original> originals;
};

namespace {
constinit thread_local Cloning::State* cloning = nullptr;
}

Cloning::Cloning() : state_(std::make_unique<State>()) {
  if (cloning != nullptr) fail<ValueError>("clone: a module's copy constructor must not call clone");
  cloning = state_.get();
  cloned_registrations = &state_->registrations;
}

Cloning::~Cloning() {
  cloning = nullptr;
  cloned_registrations = nullptr;
}

void Cloning::finish() {
  cloning = nullptr;
  cloned_registrations = nullptr;
  for (const auto& [original, name] : state_->held) {
    if (!state_->registrations.at(original)->variables().empty()) continue;
    fail<ValueError>(
        "clone: the copy has no variable of its own for {}; pass the module as its own class, and hold that in a data "
        "member, a ModuleList or a ParameterList, not through a pointer",
        name);
  }
  for (const auto& [original, copy] : state_->modules) {
    for (const ModuleState::Collection collection : {&ModuleState::parameters, &ModuleState::buffers}) {
      for (auto& entry : (*copy).*collection) rebind_tensor(entry, entry.value);
    }
  }
  for (const auto& [part, handles, name] : state_->originals) {
    if (part->use_count() <= handles) continue;
    fail<ValueError>(
        "clone: the copy would still use the original's \"{}\", which a second variable holds; keep it only in the "
        "member that registered it, or in a ParameterList",
        name);
  }
}

}  // namespace detail

namespace nn {

detail::Ref<detail::ModuleState> Module::shared_or_cloned(const detail::Ref<detail::ModuleState>& state) {
  return detail::cloning != nullptr && state ? detail::cloning->module_for(*state) : state;
}

// The state comes first, since the list of members needs the registrations that cloning it makes.
Module::Module(const Module& other)
    : member_(other.member_), state_(shared_or_cloned(other.state_)), members_(other.members_) {}

AnyModule::AnyModule(const AnyModule& other)
    : Module(static_cast<const Module&>(other)),
      held_(detail::is_cloning() ? other.class_->copy(*other.held_) : other.held_),
      class_(other.class_) {}

AnyModule::~AnyModule() = default;

}  // namespace nn

}  // namespace tenon
