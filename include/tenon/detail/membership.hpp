#pragma once

// Tells the variable that holds a registered parameter, buffer or child module from all other handles to it. Rebinding
// that variable would make a module run one thing, and train and save another.

#include <tenon/detail/api.hpp>
#include <tenon/detail/ref.hpp>

#include <memory>
#include <vector>

namespace tenon::detail {

struct MemberLink;

/// The part of a handle that knows whether it is a module's member. That passes on with a move, and with a copy only
/// if the whole module is being copied.
class TENON_API Membership {
 public:
  Membership() = default;
  Membership(const Membership& other) noexcept {
    if (other.link_ != nullptr) [[unlikely]]
      copy_from(other);
  }
  Membership(Membership&& other) noexcept {
    if (other.link_ != nullptr) [[unlikely]]
      move_from(other);
  }
  Membership& operator=(const Membership&) = delete;
  ~Membership() {
    if (link_ != nullptr) [[unlikely]]
      leave();
  }

  /// Come before the handle's own assignment, and throw `ValueError` if that would rebind a member.
  void assign(const Membership& other, bool has_same_value) {
    if (link_ == nullptr && other.link_ == nullptr) [[likely]]
      return;
    if (gives_up_link(has_same_value, nullptr) && other.link_ != nullptr) copy_from(other);
  }
  void assign(Membership&& other, bool has_same_value) {
    if (link_ == nullptr && other.link_ == nullptr) [[likely]]
      return;
    if (gives_up_link(has_same_value, other.link_) && other.link_ != nullptr) move_from(other);
  }

  bool is_member() const noexcept;
  void join(MemberLink& link) noexcept;

 private:
  void copy_from(const Membership& other) noexcept;
  void move_from(Membership& other) noexcept;
  bool gives_up_link(bool has_same_value, const MemberLink* incoming);
  void leave() noexcept;

  MemberLink* link_ = nullptr;
};

/// The links to the members of one C++ object. A base is copied or moved before the members of the class that derives
/// from it, so this can tell each link where its variable is about to appear.
class TENON_API MemberList {
 public:
  MemberList() = default;
  MemberList(const MemberList& other);
  MemberList(MemberList&& other) noexcept;
  MemberList& operator=(const MemberList& other);
  MemberList& operator=(MemberList&& other) noexcept;
  ~MemberList();

  void add(const Ref<MemberLink>& link);

 private:
  void inherit(const MemberList& other);
  void take(MemberList& other) noexcept;
  void clear() noexcept;

  std::vector<Ref<MemberLink>> links_;
};

/// Whether the calling thread is inside `nn::clone`, where copying a module makes a new one.
TENON_API bool is_cloning() noexcept;

/// What all copies of a module share, such as a container's elements. A clone gets its own.
template <class T>
class SharedPart {
 public:
  SharedPart() = default;
  SharedPart(const SharedPart& other) : part_(is_cloning() ? std::make_shared<T>(*other.part_) : other.part_) {}
  SharedPart(SharedPart&&) noexcept = default;
  SharedPart& operator=(const SharedPart&) = default;
  SharedPart& operator=(SharedPart&&) noexcept = default;
  ~SharedPart() = default;

  T* operator->() const noexcept { return part_.get(); }
  T& operator*() const noexcept { return *part_; }

 private:
  std::shared_ptr<T> part_ = std::make_shared<T>();
};

/// A default argument of a `register_` call, and so alive until the end of the statement. If nothing has kept the
/// call's result by then, as in `register_module("fc", fc);`, the variable that was passed is the member.
struct TENON_API Registering {
  ~Registering();

  bool is_shared = false;  ///< The member lies in memory that all copies of the module share.
  Membership* argument = nullptr;
  Ref<MemberLink> link{};
};

}  // namespace tenon::detail
