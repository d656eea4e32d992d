// Forward hooks, and the call that runs them.

#include "core/fail.hpp"
#include "nn/modules/module_state.hpp"

namespace tenon::nn {

using namespace detail;

namespace {

/// Null for none.
std::shared_ptr<const ModuleState::HookList> hooks_of(const ModuleState& state) {
  state.hooks_are_current->get();
  return state.hooks;
}

}  // namespace

void Module::allow_hooks() { state_->runs_hooks = true; }

HookHandle Module::add_hook(std::function<Tensor(const Tensor&)> before,
                            std::function<Tensor(const Tensor&, const Tensor&)> after) const {
  if (!before && !after) fail<ValueError>("register_forward_hook: the hook is empty");
  if (!state_->runs_hooks) {
    fail<ValueError>(
        "register_forward_hook: calling {} would not run the hook; derive its class from nn::UnaryModule, or hook one "
        "of its children",
        state_->description);
  }
  const auto hook = std::make_shared<const ModuleState::Hook>(ModuleState::Hook{std::move(before), std::move(after)});
  ModuleState::HookList list = state_->hooks ? *state_->hooks : ModuleState::HookList();
  list.push_back(hook);
  state_->set_hooks(std::move(list));
  return HookHandle([state = state_, weak = std::weak_ptr(hook)] {
    if (!state->hooks) return;
    ModuleState::HookList rest = *state->hooks;
    if (std::erase(rest, weak.lock()) > 0) state->set_hooks(std::move(rest));
  });
}

Tensor Module::before_call(const Tensor& input) const {
  const auto hooks = hooks_of(*state_);
  Tensor x = input;
  for (std::size_t i = 0; hooks && i < hooks->size(); ++i) {
    const ModuleState::Hook& hook = *(*hooks)[i];
    if (const Tensor replacement = hook.before ? hook.before(x) : Tensor(); replacement.defined()) x = replacement;
  }
  return x;
}

Tensor Module::after_call(const Tensor& input, const Tensor& output) const {
  const auto hooks = hooks_of(*state_);
  Tensor y = output;
  for (std::size_t i = 0; hooks && i < hooks->size(); ++i) {
    const ModuleState::Hook& hook = *(*hooks)[i];
    if (const Tensor replacement = hook.after ? hook.after(input, y) : Tensor(); replacement.defined()) y = replacement;
  }
  return y;
}

UnaryModule::UnaryModule(std::string_view description) : Module(description) { allow_hooks(); }

Tensor UnaryModule::operator()(const Tensor& x) const {
  if (!hooks_of(state())) return forward(x);
  const Tensor input = before_call(x);
  return after_call(input, forward(input));
}

}  // namespace tenon::nn
