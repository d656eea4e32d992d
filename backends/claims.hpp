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

/// The claims on one storage. Those of the first seat, which is normally the only one, lie apart from the others, so
/// that they change without a locked instruction. A claimant's `mutex()` is held for each change.
class StorageClaims {
 public:
  Claims load() const noexcept {
    return of_first_seat_.load(std::memory_order_acquire) | of_others_.load(std::memory_order_acquire);
  }
  /// `claim` has one seat's bit, and perhaps `claimed_for_writing`.
  void add(Claims claim) noexcept {
    if ((claim & 1U) == 0) return static_cast<void>(of_others_.fetch_or(claim, std::memory_order_acq_rel));
    of_first_seat_.store(claim, std::memory_order_release);
  }
  /// Takes the last one that was added for its seat.
  void drop(Claims claim) noexcept {
    if ((claim & 1U) == 0) return static_cast<void>(of_others_.fetch_and(~claim, std::memory_order_acq_rel));
    of_first_seat_.store(0, std::memory_order_release);
  }

 private:
  std::atomic<Claims> of_first_seat_ = 0;
  std::atomic<Claims> of_others_ = 0;
};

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
  Claims bit() const noexcept { return bit_; }
  ClaimantLock& mutex() const noexcept { return *mutex_; }

  /// Runs the pending work and drops its claims, with `mutex()` held. It keeps an error for `throw_kept_error`.
  virtual void run_pending(const char* reason) noexcept = 0;
  virtual void throw_kept_error() = 0;

 private:
  void run_with_lock_held(const char* reason) noexcept;

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local Claimant* own = nullptr;

  Claims bit_ = 0;
  ClaimantLock* mutex_ = nullptr;
};

}  // namespace tenon::detail
