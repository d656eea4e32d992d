// Holds every fork-safe mutex during a `fork`, and counts forks.

#include "core/fork.hpp"

#include <pthread.h>

#include <atomic>

namespace tenon::detail {
namespace {

struct alignas(64) ListedMutex {
  std::mutex mutex;
  ListedMutex* next = nullptr;
};

/// The head's own mutex guards the list, so that none is added while a fork holds the others.
constinit ListedMutex listed_mutexes;

void unlock_mutexes_before(const ListedMutex* end) {
  for (ListedMutex* held = listed_mutexes.next; held != end; held = held->next) held->mutex.unlock();
  listed_mutexes.mutex.unlock();
}

/// Threads nest them in more than one order, so this never waits for one while it holds another.
void lock_all_mutexes() {
  for (;;) {
    listed_mutexes.mutex.lock();
    ListedMutex* busy = listed_mutexes.next;
    while (busy != nullptr && busy->mutex.try_lock()) busy = busy->next;
    if (busy == nullptr) return;
    unlock_mutexes_before(busy);
    const std::scoped_lock wait(busy->mutex);
  }
}

void unlock_all_mutexes() { unlock_mutexes_before(nullptr); }

constinit std::atomic<int> forks = 0;

}  // namespace

int fork_depth() noexcept {
  [[maybe_unused]] static const int is_counting = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks.load(std::memory_order_relaxed);
}

std::mutex& new_fork_safe_mutex() {
  [[maybe_unused]] static const int is_held_in_forks =
      pthread_atfork(lock_all_mutexes, unlock_all_mutexes, unlock_all_mutexes);
  auto* const added = new ListedMutex;
  const std::scoped_lock lock(listed_mutexes.mutex);
  added->next = listed_mutexes.next;
  listed_mutexes.next = added;
  return added->mutex;
}

}  // namespace tenon::detail
