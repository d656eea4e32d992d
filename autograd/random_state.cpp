// Seeds and advances a session's generator on its device.

#include "autograd/random_state.hpp"

#include "autograd/formula/formula.hpp"
#include "runtime/current_session.hpp"
#include "runtime/primitives.hpp"
#include "runtime/recorder.hpp"

#include <random>

namespace tenon {
namespace detail {
namespace {

View fresh_state(Session& session, DeviceState& device, std::uint64_t seed) {
  const std::array<std::uint64_t, 2> words{seed, 0};
  return session.upload(device, words.data(), {2}, int64);
}

/// `advance` makes a result and the next counter from the key and the counter.
Tensor advanced_by(const Formula& advance) {
  Session& session = current_session();
  const View state = random_state();
  const View key = state.selected(0, 0);
  const View counter = state.selected(0, 1);
  View taken = session.allocate(session.device(), {}, int64);
  const std::scoped_lock lock(session.random.mutex);
  advance.write(int64, {&key, &counter}, {&taken, &counter});
  return make_tensor(std::move(taken));
}

}  // namespace

View random_state() {
  if (const View* own = modes.recorder != nullptr ? modes.recorder->random_state() : nullptr) return *own;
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
      builtin("random", [](const Expr& /*key*/, const Expr& counter) { return std::vector{counter, counter + 1}; });
  return {make_tensor(random_state().selected(0, 0)), advanced_by(advance)};
}

Tensor next_random_bits() {
  static const Formula& advance = builtin("random", [](const Expr& key, const Expr& counter) {
    return std::vector{operation(Opcode::Philox, {key, 0, counter}), counter + 1};
  });
  return advanced_by(advance);
}

}  // namespace detail

void manual_seed(std::uint64_t seed) {
  detail::seed_later_sessions(seed);
  detail::Session& session = detail::current_session();
  // In place, because plans hold the state's address.
  detail::copy_elements(detail::random_state(), detail::fresh_state(session, detail::host_device(), seed));
}

}  // namespace tenon
