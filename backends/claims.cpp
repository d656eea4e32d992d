// Gives each claimant a seat, by which other threads find it.

#include "backends/claims.hpp"

#include "core/fork.hpp"

#include <array>
#include <bit>
#include <thread>

namespace tenon::detail {
namespace {

/// It outlasts its claimants, so that another thread can lock it at any time.
struct alignas(64) Seat {
  ClaimantLock mutex;
  Claimant* claimant = nullptr;
  std::atomic<int> taken_at = 0;  ///< The fork depth. A thread that a fork has left behind may hold the lock for ever.
};

constinit std::array<Seat, 63> seats;
constinit std::atomic<Claims> taken_seats = claimed_for_writing;
/// Work that is running settles nothing: its storages are its own, and waiting for another seat could deadlock.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool is_running_work = false;

}  // namespace

void ClaimantLock::wait_and_lock() noexcept {
  while (is_held_.exchange(true, std::memory_order_acquire)) std::this_thread::sleep_for(std::chrono::microseconds(20));
}

bool Claimant::enter() {
  if (own != nullptr || is_running_work) return false;
  Claims taken = taken_seats.load(std::memory_order_relaxed);
  do {
    if (taken == ~Claims{0}) return false;
    bit_ = Claims{1} << std::countr_one(taken);
  } while (!taken_seats.compare_exchange_weak(taken, taken | bit()));
  Seat& seat = seats[std::countr_zero(bit_)];
  seat.taken_at.store(fork_depth(), std::memory_order_relaxed);
  mutex_ = &seat.mutex;
  const std::scoped_lock lock(seat.mutex);
  seat.claimant = own = this;
  return true;
}

void Claimant::leave() noexcept {
  {
    const std::scoped_lock lock(mutex());
    seats[std::countr_zero(bit_)].claimant = own = nullptr;
  }
  taken_seats &= ~bit();
}

void Claimant::run_with_lock_held(const char* reason) noexcept {
  is_running_work = true;
  run_pending(reason);
  is_running_work = false;
}

void Claimant::settle(Claims claims) {
  if (is_running_work) return;
  const Claims own_bit = own != nullptr ? own->bit() : 0;
  for (Claims others = claims & ~(own_bit | claimed_for_writing); others != 0; others &= others - 1) {
    Seat& seat = seats[std::countr_zero(others)];
    if (seat.taken_at.load(std::memory_order_relaxed) != fork_depth()) continue;
    const std::scoped_lock lock(seat.mutex);
    if (seat.claimant != nullptr) seat.claimant->run_with_lock_held("another thread");
  }
  if ((claims & own_bit) != 0) settle_own(reader != nullptr ? reader : "a use on the host");
}

void Claimant::settle_own(const char* reason) {
  if (own == nullptr || is_running_work) return;
  const std::scoped_lock lock(own->mutex());
  own->run_with_lock_held(reason);
  own->throw_kept_error();
}

void Claimant::settle_own_quietly(const char* reason) noexcept {
  if (own == nullptr || is_running_work) return;
  const std::scoped_lock lock(own->mutex());
  own->run_with_lock_held(reason);
}

}  // namespace tenon::detail
