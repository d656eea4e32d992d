// Follows the members of a module through copies, moves and assignments of its object.

#include "autograd/member_link.hpp"
#include "core/fail.hpp"
#include "core/fork.hpp"

#include <algorithm>
#include <bit>
#include <gsl/util>

namespace tenon::detail {
namespace {

/// Guards heirs and the lists of links, since several threads may copy one module.
std::mutex& member_mutex() {
  static std::mutex& mutex = new_fork_safe_mutex();
  return mutex;
}

std::uintptr_t address_of(const void* object) { return std::bit_cast<std::uintptr_t>(object); }

bool has_no_variable(const Ref<MemberLink>& link) { return link->variable == nullptr; }

/// Says that the link's variable will lie as far from `to` as it now does from `from`.
void expect_at(MemberLink& link, const MemberList& from, const MemberList& to, Ref<MemberLink> heir) {
  const std::scoped_lock lock(member_mutex());
  link.expected_at = address_of(link.variable) + (address_of(&to) - address_of(&from));
  link.heir = std::move(heir);
}

}  // namespace

constinit thread_local const ClonedRegistrations* cloned_registrations = nullptr;

bool is_cloning() noexcept { return cloned_registrations != nullptr; }

std::vector<Membership*> Registration::variables() const {
  const std::scoped_lock lock(member_mutex());
  std::vector<Membership*> found;
  for (const Ref<MemberLink>& link : links) {
    if (Membership* variable = link->variable) found.push_back(variable);
  }
  return found;
}

bool Registration::is_out_of_reach() const {
  const std::scoped_lock lock(member_mutex());
  return std::ranges::any_of(links, has_no_variable);
}

void Registration::rebind(const std::function<void(Membership&)>& assign) {
  is_rebinding = true;
  const auto end = gsl::finally([this] { is_rebinding = false; });
  for (Membership* variable : variables()) assign(*variable);
}

void Registration::refuse_assignment() const {
  fail<ValueError>(
      "cannot assign to \"{0}\", a registered {1} of {2}: the module would run the new one, but train and save the "
      "old; call replace_{1}(\"{0}\", ...) on it{3}",
      label.name, label.kind, label.owner,
      std::string_view(label.kind) == "module" ? "" : ", or write the values with copy_ under NoGrad");
}

void Parents::add(Ref<Registration> registration) {
  const std::scoped_lock lock(member_mutex());
  std::erase_if(registrations_, [](const Ref<Registration>& old) { return old->use_count() == 1; });
  registrations_.push_back(std::move(registration));
}

void Parents::remove(const Ref<Registration>& registration) {
  const std::scoped_lock lock(member_mutex());
  std::erase(registrations_, registration);
}

void Parents::check_may_rebind() const {
  const std::scoped_lock lock(member_mutex());
  for (const Ref<Registration>& registration : registrations_) {
    if (std::ranges::any_of(registration->links, has_no_variable)) registration->refuse_assignment();
  }
}

bool Membership::is_member() const noexcept { return link_ != nullptr && link_->is_live; }

void Membership::join(MemberLink& link) noexcept {
  link.retain();
  if (link_ != nullptr) leave();
  link_ = &link;
  link.variable = this;
}

void Membership::leave() noexcept {
  Membership* self = this;
  link_->variable.compare_exchange_strong(self, nullptr);
  std::exchange(link_, nullptr)->release();
}

void Membership::copy_from(const Membership& other) noexcept {
  MemberLink& source = *other.link_;
  if (source.expected_at.load(std::memory_order_relaxed) != address_of(this) && !is_cloning()) return;
  const std::scoped_lock lock(member_mutex());
  // A clone copies each variable once, so it also finds those in containers.
  if (is_cloning() ? !source.heir : source.expected_at != address_of(this)) return;
  source.expected_at = 0;
  // Without an heir the module is being moved, and this member is const.
  const Ref<MemberLink> heir = std::exchange(source.heir, {});
  join(heir ? *heir : source);
}

void Membership::move_from(Membership& other) noexcept {
  MemberLink& link = *other.link_;
  if (!link.is_live || link.variable != &other) return;
  join(link);
  // A member that is moved out on its own stays guarded, or `std::swap` would exchange two of them unnoticed.
  if (link.expected_at.exchange(0) == address_of(this)) other.leave();
}

bool Membership::gives_up_link(bool has_same_value, const MemberLink* incoming) {
  if (is_member()) {
    const Registration& own = *link_->registration;
    const bool is_registered_anew =
        incoming != nullptr && incoming->is_new && incoming->registration->module == own.module;
    if (!is_registered_anew) {
      if (has_same_value || own.is_rebinding) return false;
      own.refuse_assignment();
    }
  }
  if (link_ != nullptr) leave();
  return true;
}

MemberList::MemberList(const MemberList& other) : MemberList() { inherit(other); }
MemberList::MemberList(MemberList&& other) noexcept { take(other); }
MemberList::~MemberList() { clear(); }

MemberList& MemberList::operator=(const MemberList& other) {
  if (this == &other) return *this;
  clear();
  inherit(other);
  return *this;
}

MemberList& MemberList::operator=(MemberList&& other) noexcept {
  clear();
  take(other);
  return *this;
}

void MemberList::add(const Ref<MemberLink>& link) {
  links_.push_back(link);
  const std::scoped_lock lock(member_mutex());
  link->registration->links.push_back(link);
}

void MemberList::inherit(const MemberList& other) {
  for (const Ref<MemberLink>& link : other.links_) {
    add(Ref<MemberLink>::make(is_cloning() ? cloned_registrations->at(link->registration.get()) : link->registration));
    expect_at(*link, other, *this, links_.back());
  }
}

void MemberList::take(MemberList& other) noexcept {
  links_.swap(other.links_);
  for (const Ref<MemberLink>& link : links_) expect_at(*link, other, *this, {});
}

void MemberList::clear() noexcept {
  if (links_.empty()) return;
  const std::scoped_lock lock(member_mutex());
  for (const Ref<MemberLink>& link : links_) {
    link->is_live = false;
    link->heir = {};
    std::erase(link->registration->links, link);
  }
  links_.clear();
}

Registering::~Registering() {
  if (!link) return;
  link->is_new = false;
  if (link->variable == nullptr && argument != nullptr && !argument->is_member()) argument->join(*link);
}

}  // namespace tenon::detail
