#include "autograd/random_state.hpp"

#include "autograd/formula/formula.hpp"
#include "core/process_mutex.hpp"
#include "runtime/primitives.hpp"

#include <random>

namespace tenon {
namespace detail {
namespace {

std::optional<std::uint64_t> last_seed;
std::uint64_t derived_seeds = 0;  ///< Those handed out since `last_seed` was set.
constinit thread_local std::optional<std::uint64_t> own_seed;

std::mutex& seed_mutex() {
  static std::mutex& mutex = new_process_mutex();
  return mutex;
}

View fresh_state(Session& session, DeviceState& device, std::uint64_t seed) {
  const std::array<std::uint64_t, 2> words{seed, 0};
  return session.upload(device, words.data(), {2}, int64);
}

}  // namespace

std::optional<std::uint64_t> seed_for_new_session() {
  if (own_seed) return own_seed;
  const std::scoped_lock lock(seed_mutex());
  if (!last_seed) return std::nullopt;
  // Philox needs keys only to differ. These are far from the neighbouring seeds that other ranks and runs take.
  return *last_seed ^ mix_hash(0, static_cast<std::int64_t>(++derived_seeds));
}

View random_state() {
  Session& session = current_session();
  Session::Random& random = session.random;
  const std::scoped_lock lock(random.mutex);
  if (!random.state.storage) {
    const Unrecorded at_once;
    std::random_device entropy;
    const std::uint64_t seed = random.seed ? *random.seed : std::uniform_int_distribution<std::uint64_t>()(entropy);
    random.state = fresh_state(session, session.device(), seed);
  }
  return random.state;
}

RandomCall next_random_call() {
  static const Formula& advance =
      builtin("random", [](const Expr& counter) { return std::vector{counter, counter + 1}; });
  Session& session = current_session();
  const View state = random_state();
  const View counter = state.selected(0, 1);
  View taken = session.allocate(session.device(), {}, int64);
  const std::scoped_lock lock(session.random.mutex);
  advance.write(int64, {&counter}, {&taken, &counter});
  return {make_tensor(state.selected(0, 0)), make_tensor(std::move(taken))};
}

}  // namespace detail

void manual_seed(std::uint64_t seed) {
  {
    const std::scoped_lock lock(detail::seed_mutex());
    detail::last_seed = detail::own_seed = seed;
    detail::derived_seeds = 0;
  }
  detail::Session& session = detail::current_session();
  // In place, because plans hold the state's address.
  detail::copy_elements(detail::random_state(), detail::fresh_state(session, detail::host_device(), seed));
}

}  // namespace tenon
