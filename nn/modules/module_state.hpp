#pragma once

// What a `Module` points to.

#include "autograd/member_link.hpp"
#include "autograd/tensor_impl.hpp"
#include "runtime/recorder.hpp"

#include <tenon/nn/module.hpp>

namespace tenon::detail {

struct ModuleState final : Counted {
  template <class Value>
  struct Entry {
    std::string name;
    Value value;
    Ref<Registration> registration;
    nn::BufferOptions options{};
    std::shared_ptr<const nn::Module> stand_in{};  ///< For a child, should no member hold it.
  };
  /// An undefined value only reserves its name.
  using Tensors = std::vector<Entry<Tensor>>;
  using Collection = Tensors ModuleState::*;

  struct Hook {
    std::function<Tensor(const Tensor&)> before;
    std::function<Tensor(const Tensor&, const Tensor&)> after;
  };
  using HookList = std::vector<std::shared_ptr<const Hook>>;

  static nn::Module& variable_with(Membership& member) noexcept;
  /// False also for one that has been moved from.
  static bool is_handle_to(const nn::Module& module, const ModuleState& state) noexcept {
    return module.state_.get() == &state;
  }
  /// A handle without a class, which `as` refuses.
  static std::unique_ptr<nn::Module> stand_in_for(const Ref<ModuleState>& state);

  /// Makes frozen steps that have called the module record again.
  void set_hooks(HookList list) {
    hooks = list.empty() ? nullptr : std::make_shared<const HookList>(std::move(list));
    std::exchange(hooks_are_current, Ref<HostFlag>::make(true))->value = false;
  }

  explicit ModuleState(std::string_view text) : description(text) {}

  /// Calls `action` with this module and each one below it, parents first.
  template <class Action>
  void visit(const Action& action) const {
    action(*this);
    for (const auto& child : children) child.value->visit(action);
  }

  std::string description;
  Ref<HostFlag> training = Ref<HostFlag>::make(true);
  Tensors parameters;
  Tensors buffers;
  std::vector<Entry<Ref<ModuleState>>> children;
  bool runs_hooks = false;
  std::shared_ptr<const HookList> hooks;  ///< Null for none. A hook may replace the list while it runs.
  Ref<HostFlag> hooks_are_current = Ref<HostFlag>::make(true);
  Parents parents;
  MemberList shared_members;  ///< The elements of containers, which outlive the object that registered them.
};

/// By value, since `x` may be one of the members that change.
inline Tensor rebind_tensor(ModuleState::Entry<Tensor>& entry, Tensor x) {
  entry.registration->rebind([&](Membership& member) { TensorImpl::variable_with(member) = x; });
  entry.value = x;
  return x;
}

}  // namespace tenon::detail
