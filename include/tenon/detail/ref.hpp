#pragma once

// Intrusive reference counting.

#include <atomic>
#include <utility>

namespace tenon::detail {

/// The base of objects that carry their own reference count: one allocation and one word for each handle.
class Counted {
 public:
  Counted() = default;
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;

  void retain() const noexcept { count_.fetch_add(1, std::memory_order_relaxed); }
  /// For an object that no other thread knows yet.
  void retain_unshared() const noexcept { count_.store(use_count() + 1, std::memory_order_relaxed); }
  void release() const noexcept {
    // A sole owner has nobody to race with, and skips the locked instruction.
    if (use_count() == 1 || count_.fetch_sub(1, std::memory_order_acq_rel) == 1) destroy();
  }
  int use_count() const noexcept { return count_.load(std::memory_order_acquire); }

 protected:
  virtual ~Counted() = default;
  virtual void destroy() const noexcept { delete this; }

  /// For an object that a table finds without holding a handle. Both need the table's lock, and `destroy` must go on
  /// only if `is_last_handle`, since a sole owner's `release` cannot know that the table is handing out another.
  bool try_retain() const noexcept {
    int count = use_count();
    while (count != 0 && !count_.compare_exchange_weak(count, count + 1, std::memory_order_acq_rel)) {
    }
    return count != 0;
  }
  bool is_last_handle() const noexcept {
    return use_count() == 0 || count_.fetch_sub(1, std::memory_order_acq_rel) == 1;
  }

 private:
  mutable std::atomic<int> count_{1};
};

/// A handle to a `Counted`. `T` may be incomplete wherever the handle is only copied and destroyed.
template <class T>
class Ref {
 public:
  Ref() = default;
  explicit Ref(T* shared) noexcept : object_(shared) {
    if (object_ != nullptr) object_->retain();
  }
  Ref(const Ref& other) noexcept : object_(other.object_) {
    if (object_ != nullptr) object_->retain();
  }
  Ref(Ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_ != nullptr) object_->release();
  }

  template <class Derived = T, class... Args>
  static Ref make(Args&&... args) {
    Ref made;
    made.object_ = new Derived(std::forward<Args>(args)...);
    return made;
  }

  /// Another handle, to an object that no other thread knows yet.
  Ref unshared_copy() const noexcept {
    object_->retain_unshared();
    return uncounted_copy();
  }

  /// A handle that is not counted. Unless the caller counts it, it must `forget` before it ends.
  Ref uncounted_copy() const noexcept {
    Ref copy;
    copy.object_ = object_;
    return copy;
  }
  void forget() noexcept { object_ = nullptr; }

  T* get() const noexcept { return static_cast<T*>(const_cast<Counted*>(object_)); }
  T* operator->() const noexcept { return get(); }
  T& operator*() const noexcept { return *get(); }
  explicit operator bool() const noexcept { return object_ != nullptr; }
  friend bool operator==(const Ref& a, const Ref& b) noexcept { return a.object_ == b.object_; }

 private:
  const Counted* object_ = nullptr;
};

/// The base of RAII scopes, which can be neither copied nor moved.
struct Scope {
  Scope() = default;
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
};

}  // namespace tenon::detail
