#pragma once

// The state behind `Membership`.

#include <tenon/detail/membership.hpp>

#include <functional>
#include <string>
#include <unordered_map>

namespace tenon::detail {

/// One name in one module, with the variables that hold it: one in each copy of the module's object.
struct Registration final : Counted {
  /// For error messages.
  struct Label {
    const char* kind;
    std::string name;
    std::string owner;
  };

  Registration(const void* owner, Label named) : module(owner), label(std::move(named)) {}

  /// Those that are alive.
  std::vector<Membership*> variables() const;
  /// Whether some copy of the module's object has no known variable: a container has taken a copy of it, say.
  bool is_out_of_reach() const;
  /// Calls `assign` with each variable, which may then be given another value.
  void rebind(const std::function<void(Membership&)>& assign);
  [[noreturn]] void refuse_assignment() const;

  const void* const module;
  const Label label;
  bool is_rebinding = false;
  std::vector<Ref<MemberLink>> links;  ///< Each `MemberList` removes its own.
};

/// The registrations of one module as the child of others.
class Parents {
 public:
  void add(Ref<Registration> registration);
  void remove(const Ref<Registration>& registration);
  /// Throws `ValueError` if a parent's member is out of reach, since any variable with the child may then be it.
  void check_may_rebind() const;

 private:
  std::vector<Ref<Registration>> registrations_;
};

/// While a module is cloned on this thread: the registration that takes the place of each one of the original's.
using ClonedRegistrations = std::unordered_map<const Registration*, Ref<Registration>>;
extern constinit thread_local const ClonedRegistrations* cloned_registrations;

/// Ties one variable to its registration.
struct MemberLink final : Counted {
  explicit MemberLink(Ref<Registration> of) : registration(std::move(of)) {}

  const Ref<Registration> registration;
  std::atomic<Membership*> variable = nullptr;
  std::atomic<bool> is_live = true;  ///< Until the module's object is destroyed, or assigned another module.
  bool is_new = false;               ///< The statement that registers it has not ended.

  // While the module's object is copied or moved: the address of the variable in the new one, and a copy's own link.
  std::atomic<std::uintptr_t> expected_at = 0;
  Ref<MemberLink> heir;
};

}  // namespace tenon::detail
