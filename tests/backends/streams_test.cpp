// Each session has a stream of its own. The test backend runs them as late as it may, so a missing wait always shows.

#include "tests/support/scopes.hpp"
#include "tests/support/test.hpp"
#include "tests/support/test_backend.hpp"

namespace tenon::test {
namespace {

constexpr int64_t count = 1 << 16;

Tensor in_session(const DeviceSession& session, const std::function<Tensor()>& work) {
  const auto active = session.activate();
  return work();
}

TENON_TEST(streams, a_training_step_never_waits) {
  const TestSession gpu;
  const nn::Linear layer(3, 2);
  const optim::AdamW optimizer(layer.parameters());
  const optim::StepLR schedule(optimizer, 2);
  const TestBackendCounters before = gpu.backend->counters();
  cross_entropy(layer(ones({2, 3}, {.device = Device::cpu()})), tensor({0, 1})).backward();
  clip_grad_norm_(layer.parameters(), 1);
  optimizer.step();
  schedule.step();
  BOOST_CHECK_EQUAL(gpu.backend->counters().executed, before.executed);
  BOOST_CHECK_EQUAL(gpu.backend->counters().synchronizations, before.synchronizations);
  gpu.device.synchronize();
  BOOST_CHECK_EQUAL(gpu.backend->counters().executed, gpu.backend->counters().launches);
}

TENON_BACKEND_TEST(streams, read_waits_for_write) {
  const Tensor x = ones({count}) * 2;
  const DeviceSession other(session.device());
  check_close(x + 1, filled({count}, 3));
}

TENON_BACKEND_TEST(streams, write_waits_for_reads) {
  const Tensor x = ones({count});
  const Tensor copy = x.clone();
  const DeviceSession other(session.device());
  const Tensor second_copy = x.clone();
  const DeviceSession writer(session.device());
  check_close(x.fill_(5), filled({count}, 5));
  check_close(copy + second_copy, filled({count}, 2));
}

TENON_BACKEND_TEST(streams, reuse_waits_for_readers) {
  const DeviceSession other(session.device());
  const auto active = session.activate();
  Tensor x = ones({count});
  const Tensor copy = in_session(other, [&] { return x.clone(); });
  x = Tensor();
  check_close(full({count}, 7.0), filled({count}, 7));
  check_close(copy, filled({count}, 1));
}

TENON_BACKEND_TEST(streams, more_sessions_than_streams) {
  std::vector<DeviceSession> sessions;
  const Tensor total = zeros({4});
  for (int i = 0; i < 70; ++i) {
    sessions.emplace_back(session.device());
    total += 1;
  }
  check_values(total, Line(4, 70));
}

TENON_BACKEND_TEST(streams, host_operands_may_be_overwritten_at_once) {
  // More in all than the staging memory holds, so that it is reused.
  constexpr int64_t large = 1'300'000;
  const Tensor host = zeros({large}, {.device = Device::cpu()});
  const Tensor total = zeros({large});
  for (int i = 1; i <= 8; ++i) total += host.fill_(i);
  check_values(stack({amin(total), amax(total)}), {36, 36}, exact);
}

TENON_TEST(streams, staging_memory_is_reused) {
  const TestSession gpu;
  const Tensor host = zeros({1 << 20}, {.device = Device::cpu()});
  const auto upload_many = [&] {
    for (int i = 0; i < 6; ++i) host.to(gpu.device);
    return gpu.backend->counters().pinned_allocations;
  };
  const int warm = upload_many();
  BOOST_CHECK_GT(warm, 0);
  BOOST_CHECK_EQUAL(upload_many(), warm);
}

TENON_TEST(streams, an_error_stays_with_its_session) {
  const CapturedLog log;
  const TestDevice gpu;
  {
    const DeviceSession careless(gpu.device);
    index_select(ones({2}), 0, tensor({5}));
    const DeviceSession neighbour(gpu.device);
    gpu.device.empty_cache();
    check_values(ones({1}), {1});
  }
  BOOST_REQUIRE_EQUAL(log.messages.size(), 1);
  check_mentions(log.messages[0], {"index_select", "5"});
  const DeviceSession successor(gpu.device);
  check_values(ones({1}), {1});
}

}  // namespace
}  // namespace tenon::test
