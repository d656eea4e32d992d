#pragma once

// A recursive mutex for real-time callers.

#include <atomic>

namespace tenon::detail {

/// Unless another thread holds it or waits for it, it costs an atomic exchange each way and calls no library or kernel.
class TurnLock {
 public:
  void lock() noexcept {
    if (owner_.load(std::memory_order_relaxed) != &this_thread) {
      for (int wanted = held; state_.exchange(wanted, std::memory_order_acquire) != vacant; wanted = awaited) {
        state_.wait(awaited, std::memory_order_relaxed);
      }
      owner_.store(&this_thread, std::memory_order_relaxed);
    }
    ++depth_;
  }

  void unlock() noexcept {
    if (--depth_ > 0) return;
    owner_.store(nullptr, std::memory_order_relaxed);
    if (state_.exchange(vacant, std::memory_order_release) == awaited) state_.notify_one();
  }

 private:
  static constexpr int vacant = 0;
  static constexpr int held = 1;
  static constexpr int awaited = 2;
  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local char this_thread = 0;

  std::atomic<int> state_ = vacant;
  std::atomic<const char*> owner_ = nullptr;
  int depth_ = 0;
};

}  // namespace tenon::detail
