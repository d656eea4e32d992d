// A program of its own, because it stands in for the C library's allocator and locks to count their calls.

#include "tests/compiler/scenario.hpp"
#include "tests/support/child_process.hpp"
#include "tests/support/scopes.hpp"

#include <dlfcn.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <array>
#include <atomic>

namespace {

std::atomic<int> library_calls = 0;

template <auto* own, class... Arguments>
auto count_and_call(const char* name, Arguments... arguments) {
  static constinit decltype(own) next = nullptr;
  if (next == nullptr) next = reinterpret_cast<decltype(own)>(dlsym(RTLD_NEXT, name));
  ++library_calls;
  return next(arguments...);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved ones.
extern "C" {
void* malloc(std::size_t bytes) noexcept { return count_and_call<malloc>("malloc", bytes); }
void free(void* memory) noexcept { count_and_call<free>("free", memory); }
void* aligned_alloc(std::size_t alignment, std::size_t bytes) noexcept {
  return count_and_call<aligned_alloc>("aligned_alloc", alignment, bytes);
}
int posix_memalign(void** memory, std::size_t alignment, std::size_t bytes) noexcept {
  return count_and_call<posix_memalign>("posix_memalign", memory, alignment, bytes);
}
int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  return count_and_call<pthread_mutex_lock>("pthread_mutex_lock", mutex);
}
int pthread_rwlock_rdlock(pthread_rwlock_t* lock) noexcept {
  return count_and_call<pthread_rwlock_rdlock>("pthread_rwlock_rdlock", lock);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace tenon::test {
namespace {

/// Whether `call`, once warm, runs in a child that any system call kills, without allocating or locking.
bool is_real_time(const std::function<void()>& call) {
  const auto guarded = [&] {
    for (int warming = 0; warming < 4; ++warming) call();
    const int before = library_calls;
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) != 0) return false;
    for (int round = 0; round < 1000; ++round) call();
    return syscall(SYS_exit, library_calls == before ? 0 : 1) == 0;  // Strict mode forbids `_exit`.
  };
  return status_of_child(guarded) == 0;
}

TENON_TEST(real_time, the_check_notices_each_offence) {
  BOOST_CHECK(is_real_time([] {}));
  BOOST_CHECK(!is_real_time([] { [[maybe_unused]] const std::string text(100, 'x'); }));
  BOOST_CHECK(!is_real_time([] { std::mutex().lock(); }));
  BOOST_CHECK(!is_real_time([] { sched_yield(); }));
}

TENON_TEST(real_time, a_frozen_policy_on_the_programs_own_arrays) {
  const DeviceSession session("cpu");
  const ScopedThreadCount threads(1);
  const NoGrad inference;
  const nn::Sequential policy{nn::Linear(48, 256), nn::ELU(), nn::Linear(256, 128), nn::ELU(), nn::Linear(128, 12)};
  std::array<float, 48> sensors{};
  std::array<float, 12> torques{};
  const Tensor in = from_blob(sensors.data(), {1, 48});
  const Tensor out = from_blob(torques.data(), {1, 12});
  const auto act = frozen([&](const Tensor& gain) { out.copy_(tanh(policy(in)) * gain); });
  const auto control = [&] {
    sensors[0] = torques[0];
    act(1.0 + sensors[0]);
  };
  BOOST_CHECK(is_real_time(control));
  for (int call = 0; call < 4; ++call) control();
  check_close(out, tanh(policy(in)) * (1.0 + sensors[0]));
}

TENON_TEST(real_time, a_frozen_step_with_state_arguments_and_results) {
  const DeviceSession session("cpu");
  const ScopedThreadCount threads(1);
  const NoGrad inference;
  const nn::Sequential front{nn::Conv1d(2, 16, 5), nn::GELU(), nn::Conv1d(16, 16, 3, {.groups = 16}), nn::MaxPool1d(2)};
  const nn::GRU memory(16, 32, {.batch_first = true});
  const nn::TransformerEncoderLayer mixer(32, 4, {.dim_feedforward = 64, .batch_first = true});
  mixer.eval();
  const Tensor state = zeros({1, 1, 32});
  const auto listen = frozen([&](const Tensor& audio) {
    const nn::GRUResult heard = memory(front(audio).transpose(1, 2), state);
    state.copy_(heard.state);
    return softmax(mixer(heard.output).mean(1), 1);
  });
  const Tensor block = randn({1, 2, 32});
  float sum = 0;
  BOOST_CHECK(is_real_time([&] { sum += *listen(block).data_ptr<const float>(); }));
}

}  // namespace
}  // namespace tenon::test
