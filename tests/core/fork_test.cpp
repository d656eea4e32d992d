// Fork-safe mutexes, of which the library exports none.

#include "core/fork.hpp"

#include "tests/support/child_process.hpp"
#include "tests/support/test.hpp"

#include <algorithm>
#include <semaphore>
#include <thread>

namespace tenon::test {
namespace {

TENON_TEST(fork, a_child_finds_any_number_of_mutexes_unlocked) {
  std::vector<std::mutex*> mutexes(200);
  for (std::mutex*& mutex : mutexes) mutex = &detail::new_fork_safe_mutex();
  std::binary_semaphore is_held(0);
  const std::jthread holder([&] {
    const std::scoped_lock lock(*mutexes[100]);
    is_held.release();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  });
  is_held.acquire();
  BOOST_CHECK_EQUAL(status_of_child([&] { return std::ranges::all_of(mutexes, &std::mutex::try_lock); }), 0);
}

}  // namespace
}  // namespace tenon::test
