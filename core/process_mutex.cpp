#include "core/process_mutex.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <gsl/assert>

namespace tenon::detail {
namespace {

struct alignas(64) PaddedMutex : std::mutex {};

constinit std::array<PaddedMutex, 48> process_mutexes;

/// Threads nest them in more than one order, so it never waits for one while it holds another.
void lock_process_mutexes() {
  for (;;) {
    const auto busy = std::ranges::find_if_not(process_mutexes, &std::mutex::try_lock);
    if (busy == process_mutexes.end()) return;
    for (auto held = process_mutexes.begin(); held != busy; ++held) held->unlock();
    const std::scoped_lock<std::mutex> wait(*busy);
  }
}

void unlock_process_mutexes() {
  for (std::mutex& mutex : process_mutexes) mutex.unlock();
}

constinit std::atomic<int> forks = 0;

}  // namespace

int fork_depth() noexcept {
  [[maybe_unused]] static const int is_counting = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks.load(std::memory_order_relaxed);
}

std::mutex& new_process_mutex() noexcept {
  static constinit std::atomic<std::size_t> taken = 0;
  const std::size_t number = taken++;
  Expects(number < process_mutexes.size());
  if (number == 0) pthread_atfork(lock_process_mutexes, unlock_process_mutexes, unlock_process_mutexes);
  return process_mutexes[number];
}

}  // namespace tenon::detail
