#pragma once

// Work that a compiled step has put off, and how any thread that needs its storages makes it run.

#include <tenon/detail/ref.hpp>

#include <atomic>
#include <cstdint>
#include <mutex>

namespace tenon::detail {

/// A storage's claims: one bit for each `Claimant` whose pending work uses it, and `claimed_for_writing`.
using Claims = std::uint64_t;
inline constexpr Claims claimed_for_writing = Claims{1} << 63U;

/// Its thread takes it for every launch and others hardly ever do, so it costs one atomic instruction, and sleeps to
/// wait.
class ClaimantLock {
 public:
  void lock() noexcept {
    if (is_held_.exchange(true, std::memory_order_acquire)) [[unlikely]]
      wait_and_lock();
  }
  void unlock() noexcept { is_held_.store(false, std::memory_order_release); }

 private:
  void wait_and_lock() noexcept;

  std::atomic<bool> is_held_ = false;
};

/// A thread's pending work. It holds `mutex()` whenever it changes that, since another thread may run it.
class Claimant : Scope {
 public:
  /// Runs the pending work of each claimant in `claims`. Only the calling thread's own errors are thrown.
  static void settle(Claims claims);
  /// Runs the calling thread's, if it has any. `reason` lasts as long as the process.
  static void settle_own(const char* reason);
  /// `settle_own` for a destructor. The claimant keeps an error for its step to throw.
  static void settle_own_quietly(const char* reason) noexcept;

  /// The call that is reading values on this thread, if any: the reason that `settle` gives.
  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local const char* reader = nullptr;

 protected:
  Claimant() = default;
  ~Claimant() = default;

  /// Becomes the calling thread's claimant. False if it has one, or if too many other threads have.
  bool enter();
  void leave() noexcept;
  Claims bit() const noexcept { return Claims{1} << seat_; }
  ClaimantLock& mutex() const noexcept { return *mutex_; }

  /// Runs the pending work and drops its claims, with `mutex()` held. It keeps an error for `throw_kept_error`.
  virtual void run_pending(const char* reason) noexcept = 0;
  virtual void throw_kept_error() = 0;

 private:
  void run_with_lock_held(const char* reason) noexcept;

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local Claimant* own = nullptr;

  int seat_ = 0;
  ClaimantLock* mutex_ = nullptr;
};

}  // namespace tenon::detail
