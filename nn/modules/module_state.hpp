#pragma once

// What a `Module` points to.

#include "autograd/member_link.hpp"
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
  };
  /// An undefined value only reserves its name.
  using Tensors = std::vector<Entry<Tensor>>;
  using Collection = Tensors ModuleState::*;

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
  Parents parents;
  MemberList shared_members;  ///< The elements of containers, which outlive the object that registered them.
};

}  // namespace tenon::detail
