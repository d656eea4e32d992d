// Finds the objects of a module's children, in their own classes.

#include "core/fail.hpp"
#include "nn/modules/module_state.hpp"

#include <bit>
#include <unordered_set>

namespace tenon {

using detail::ModuleState;

nn::Module& ModuleState::variable_with(Membership& member) noexcept {
  static const std::uintptr_t offset = [] {
    const nn::Module any{Ref<ModuleState>()};
    return std::bit_cast<std::uintptr_t>(&any.member_) - std::bit_cast<std::uintptr_t>(&any);
  }();
  return *reinterpret_cast<nn::Module*>(reinterpret_cast<std::byte*>(&member) - offset);
}

std::unique_ptr<nn::Module> ModuleState::stand_in_for(const Ref<ModuleState>& state) {
  struct StandIn final : nn::Module {
    explicit StandIn(const Ref<ModuleState>& of) : Module(of) {}

    const Module& object() const override {
      fail<ValueError>(
          "as: no member holds {}, so its class is unknown; keep the result of register_module in a data member, or "
          "use a ModuleList",
          state().description);
    }
  };
  return std::make_unique<StandIn>(state);
}

namespace nn {
namespace {

const Module& holder_of(const ModuleState::Entry<detail::Ref<ModuleState>>& child) {
  for (detail::Membership* member : child.registration->variables()) {
    const Module& variable = ModuleState::variable_with(*member);
    if (ModuleState::is_handle_to(variable, *child.value)) return variable;
  }
  return *child.stand_in;
}

using SeenModules = std::unordered_set<const ModuleState*>;

void list_from(const NamedModule& parent, SeenModules& seen, std::vector<NamedModule>& all) {
  if (!seen.insert(&parent.module.state()).second) return;
  all.push_back(parent);
  for (const auto& [name, child] : parent.module.named_children()) {
    list_from({parent.name.empty() ? name : parent.name + '.' + name, child}, seen, all);
  }
}

void apply_from(const Module& parent, const std::function<void(const Module&)>& action, SeenModules& seen) {
  if (!seen.insert(&parent.state()).second) return;
  for (const NamedModule& child : parent.named_children()) apply_from(child.module, action, seen);
  action(parent);
}

}  // namespace

std::vector<NamedModule> Module::named_children() const& {
  std::vector<NamedModule> all;
  for (const auto& child : state_->children) all.push_back({child.name, holder_of(child)});
  return all;
}

std::vector<NamedModule> Module::named_modules() const& {
  SeenModules seen;
  std::vector<NamedModule> all;
  list_from({"", *this}, seen, all);
  return all;
}

void Module::apply(const std::function<void(const Module&)>& action) const {
  SeenModules seen;
  apply_from(*this, action, seen);
}

}  // namespace nn

}  // namespace tenon
