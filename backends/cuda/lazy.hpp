#pragma once

// Thread-safe initialisation on first use.

#include <atomic>
#include <mutex>

namespace tenon::detail::cuda {

/// A value made by the first thread that wants it. If making it throws, the next one tries again, where
/// `std::call_once` hangs on some platforms.
template <class T>
class Lazy {
 public:
  template <class Make>
  const T& get(const Make& make) const {
    if (!is_made()) {
      const std::scoped_lock lock(mutex_);
      if (!is_made()) value_ = make();
      made_.store(true, std::memory_order_release);
    }
    return value_;
  }

  bool is_made() const noexcept { return made_.load(std::memory_order_acquire); }
  const T& made() const noexcept { return value_; }

 private:
  mutable std::mutex mutex_;
  mutable std::atomic<bool> made_ = false;
  mutable T value_{};
};

}  // namespace tenon::detail::cuda
