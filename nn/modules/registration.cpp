// Registering and replacing the parameters, buffers and children of a module.

#include "autograd/tensor_impl.hpp"
#include "core/fail.hpp"
#include "nn/modules/module_state.hpp"

#include <algorithm>
#include <typeinfo>

namespace tenon::nn {

using namespace detail;

namespace {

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

void check_no_cycle(const char* op, const ModuleState& parent, std::string_view name, const Module& child) {
  child.state().visit([&](const ModuleState& below) {
    if (&below == &parent) fail<ValueError>("{}: \"{}\" would make a module contain itself", op, name);
  });
}

const Tensor& as_parameter(const char* op, std::string_view name, const Tensor& x) {
  if (!x.defined()) return x;
  if (!x.is_leaf()) fail<ValueError>("{}: \"{}\" is computed from other tensors; detach() it", op, name);
  const TensorImpl& impl = x.impl();
  const bool is_frozen = impl.is_frozen || (impl.base && impl.base->is_frozen);
  if (!is_frozen || !is_inexact(x.dtype())) x.requires_grad_();
  return x;
}

const Tensor& as_buffer(const char* op, std::string_view name, const Tensor& x) {
  if (!x.defined()) fail<ValueError>("{}: \"{}\" is undefined", op, name);
  return x;
}

/// Makes `variable` the member that holds `name`, which is a `kind` of the module.
Ref<Registration> enrol(ModuleState& state, MemberList& members, const char* kind, std::string_view name,
                        Membership& variable, Registering& call) {
  auto registration = Ref<Registration>::make(&state, Registration::Label{kind, std::string(name), state.description});
  call.link = Ref<MemberLink>::make(registration);
  call.link->is_new = true;
  (call.is_shared ? state.shared_members : members).add(call.link);
  variable.join(*call.link);
  return registration;
}

template <class Entry>
struct Found {
  ModuleState& owner;
  Entry& entry;
};

/// `path` leads through children to an entry of `collection`.
template <class Entry>
Found<Entry> find_entry(const char* op, ModuleState& root, std::vector<Entry> ModuleState::* collection,
                        std::string_view path) {
  ModuleState* owner = &root;
  const auto named = [&](auto& entries, std::string_view name) -> auto& {
    std::string others;
    for (auto& entry : entries) {
      if (entry.name == name) return entry;
      others += text("{}{}", others.empty() ? "; it has " : ", ", entry.name);
    }
    fail<ValueError>("{}: \"{}\" leads nowhere, since {} has no such \"{}\"{}", op, path, owner->description, name,
                     others);
  };
  std::string_view rest = path;
  for (std::size_t dot = rest.find('.'); dot != std::string_view::npos; dot = rest.find('.')) {
    owner = named(owner->children, rest.substr(0, dot)).value.get();
    rest.remove_prefix(dot + 1);
  }
  Entry& entry = named(owner->*collection, rest);
  if (entry.registration->is_out_of_reach()) {
    fail<ValueError>("{}: {} holds \"{}\" where Tenon cannot change it; make it a data member, or use a ModuleList", op,
                     owner->description, rest);
  }
  return {*owner, entry};
}

void check_may_rebind(const Membership& variable, const Ref<ModuleState>& from, const Ref<ModuleState>& to) {
  if (from && from != to && !variable.is_member()) from->parents.check_may_rebind();
}

}  // namespace

Module& Module::operator=(const Module& other) {
  if (this == &other) return *this;
  check_may_rebind(member_, state_, other.state_);
  member_.assign(other.member_, state_ == other.state_);
  if (state_ != other.state_) members_ = other.members_;
  state_ = other.state_;
  return *this;
}

Module& Module::operator=(Module&& other) noexcept(false) {
  check_may_rebind(member_, state_, other.state_);
  member_.assign(std::move(other.member_), state_ == other.state_);
  if (state_ != other.state_) members_ = std::move(other.members_);
  state_ = std::move(other.state_);
  return *this;
}

Tensor Module::register_parameter(std::string_view name, const Tensor& parameter, Registering&& call) {
  const char* const op = "register_parameter";
  check_name(op, *state_, name);
  Tensor kept = as_parameter(op, name, parameter);
  state_->parameters.push_back(
      {std::string(name), kept, enrol(*state_, members_, "parameter", name, TensorImpl::membership(kept), call)});
  return kept;
}

Tensor Module::register_parameter(std::string_view name, Tensor& parameter, Registering&& call) {
  call.argument = &TensorImpl::membership(parameter);
  return register_parameter(name, std::as_const(parameter), std::move(call));
}

Tensor Module::register_buffer(std::string_view name, const Tensor& buffer, const BufferOptions& options,
                               Registering&& call) {
  const char* const op = "register_buffer";
  check_name(op, *state_, name);
  Tensor kept = as_buffer(op, name, buffer);
  state_->buffers.push_back(
      {std::string(name), kept, enrol(*state_, members_, "buffer", name, TensorImpl::membership(kept), call), options});
  return kept;
}

Tensor Module::register_buffer(std::string_view name, Tensor& buffer, const BufferOptions& options,
                               Registering&& call) {
  call.argument = &TensorImpl::membership(buffer);
  return register_buffer(name, std::as_const(buffer), options, std::move(call));
}

void Module::add_child(std::string_view name, Module& child, Registering& call) {
  check_name("register_module", *state_, name);
  check_no_cycle("register_module", *state_, name, child);
  state_->children.push_back({std::string(name),
                              child.state_,
                              enrol(*state_, members_, "module", name, child.member_, call),
                              {},
                              ModuleState::stand_in_for(child.state_)});
  child.state_->parents.add(state_->children.back().registration);
}

Tensor Module::replace_parameter(std::string_view path, const Tensor& parameter) const {
  const char* const op = "replace_parameter";
  auto& entry = find_entry(op, *state_, &ModuleState::parameters, path).entry;
  return rebind_tensor(entry, as_parameter(op, path, parameter));
}

Tensor Module::replace_buffer(std::string_view path, const Tensor& buffer) const {
  const char* const op = "replace_buffer";
  return rebind_tensor(find_entry(op, *state_, &ModuleState::buffers, path).entry, as_buffer(op, path, buffer));
}

void Module::replace_child(std::string_view path, const Module& child, Assign assign, const AnyModule* layer) const {
  const char* const op = "replace_module";
  const auto [owner, entry] = find_entry(op, *state_, &ModuleState::children, path);
  check_no_cycle(op, owner, path, child);
  for (Membership* member : entry.registration->variables()) {
    const Module& variable = ModuleState::variable_with(*member);
    if (typeid(variable) == typeid(AnyModule) ? layer != nullptr
                                              : typeid(variable) == typeid(child) && assign != nullptr) {
      continue;
    }
    fail<ValueError>(
        "{}: the member \"{}\", now {}, cannot hold {}; that needs the member's own class, without const members, or "
        "else an nn::AnyModule member and a module from a tensor to a tensor",
        op, path, entry.value->description, child.state_->description);
  }
  entry.registration->rebind([&](Membership& member) {
    Module& variable = ModuleState::variable_with(member);
    if (auto* any = dynamic_cast<AnyModule*>(&variable)) {
      *any = *layer;
    } else {
      assign(variable, child);
    }
  });
  entry.value->parents.remove(entry.registration);
  entry.value = child.state_;
  entry.stand_in = ModuleState::stand_in_for(child.state_);
  entry.value->parents.add(entry.registration);
}

}  // namespace tenon::nn
