// Which session is current, where it sends work, and what it reports.

#include "tests/support/scopes.hpp"
#include "tests/support/test.hpp"
#include "tests/support/test_backend.hpp"

#include <thread>

namespace tenon::test {
namespace {

using backend::OpKind;

Tensor on_host(const Line& values, const Shape& shape = {-1}) {
  return tensor(values, shape, {.device = Device::cpu()});
}

TENON_TEST(session, newest_live_one_is_current) {
  const DeviceSession oldest("cpu");
  std::optional<DeviceSession> middle(std::in_place, "cpu");
  std::optional<DeviceSession> newest(std::in_place, TestDevice().device);
  BOOST_CHECK(DeviceSession::current() == *newest);
  middle.reset();
  BOOST_CHECK_EQUAL(zeros({1}).device(), newest->device());
  std::optional<DeviceSession> copy = newest;
  newest.reset();
  BOOST_CHECK(DeviceSession::current() == *copy);
  copy.reset();
  BOOST_CHECK(DeviceSession::current() == oldest);
}

TENON_TEST(session, activation_is_a_scope) {
  const TestSession gpu;
  const DeviceSession host("cpu");
  {
    const auto active = gpu.session.activate();
    BOOST_CHECK_EQUAL(zeros({1}).device(), gpu.device);
  }
  BOOST_CHECK(DeviceSession::current() == host);
}

TENON_TEST(session, each_thread_has_its_own) {
  const ScopedVariable variable("TENON_DEVICE", "cpu");
  const DeviceSession host("cpu");
  std::optional<TestSession> gpu(std::in_place);
  std::vector<std::string> devices;
  std::jthread([&] {
    devices.push_back(zeros({1}).device().id());
    {
      const auto active = gpu->session.activate();
      devices.push_back(zeros({1}).device().id());
    }
    gpu.reset();
  }).join();
  BOOST_CHECK(devices == (Words{"cpu", "test:0"}));
  BOOST_CHECK(DeviceSession::current() == host);
}

TENON_TEST(session, options_read_back) {
  const SessionOptions first{.strict = true, .allow_tf32 = true, .backward_on_cpu = true, .activations_on_host = true};
  const SessionOptions second{.deterministic = true, .forward_on_cpu = true, .optimizer_on_cpu = true};
  DeviceSession session("cpu", first);
  BOOST_CHECK(session.options() == first);
  session.set_options(second);
  BOOST_CHECK(DeviceSession::current().options() == second);
}

TENON_TEST(session, options_reach_the_backend) {
  std::vector<backend::OpAttributes> seen;
  const auto observe = [&](const backend::Op& op) {
    if (op.kind == OpKind::Matmul || op.kind == OpKind::Scatter) seen.push_back(op);
  };
  TestSession gpu({}, {.on_prepare = observe});
  const Tensor x = ones({2, 2});
  for (const bool wanted : {false, true}) {
    gpu.session.set_options({.deterministic = wanted, .allow_tf32 = wanted});
    seen.clear();
    index_add(matmul(x, x), 0, tensor({0, 0}), x);
    BOOST_REQUIRE_EQUAL(seen.size(), 2);
    BOOST_CHECK_EQUAL(seen[0].allow_tf32, wanted);
    BOOST_CHECK_EQUAL(seen[1].deterministic, wanted);
  }
}

TENON_TEST(session, report) {
  TestSession gpu;
  const Tensor x = tensor({1.0, 2.0, 3.0});
  check_values(on_host({1}) + 1, {2});
  BOOST_CHECK_EQUAL((x * x).to_vector<float>()[2], 9);
  const SessionReport report = gpu.session.report();
  BOOST_CHECK_EQUAL(report.device, "test:0");
  BOOST_CHECK_EQUAL(report.reason, gpu.session.reason());
  BOOST_CHECK_EQUAL(report.device_launches, gpu.backend->counters().launches);
  BOOST_CHECK_GT(report.other_launches, 0);
  check_mentions(printed(report), {"test:0", "1 on the device", "1 up (12 B)", "1 down (12 B)", "fallbacks: none"});
  gpu.session.reset_report();
  check_mentions(printed(gpu.session.report()), {"0 on the device, 0 elsewhere", "0 up (0 B)", "0 down (0 B)"});
}

TENON_TEST(routing, maps_follow_their_operands) {
  const TestSession gpu;
  const Tensor host = on_host({1, 2});
  BOOST_CHECK(sum(host * host).device().is_cpu());
  BOOST_CHECK_EQUAL(gpu.backend->counters().launches, 0);
  const Tensor mixed = host + ones({2});
  BOOST_CHECK_EQUAL(mixed.device(), gpu.device);
  BOOST_CHECK_EQUAL(cat({host, mixed}).device(), gpu.device);
  BOOST_CHECK_EQUAL(index_select(host, 0, tensor({1})).device(), gpu.device);
  BOOST_CHECK(zeros_like(host).device().is_cpu());
  check_values(mixed, {2, 3});
}

TENON_TEST(routing, products_go_to_the_device_and_stay) {
  const TestSession gpu;
  const Tensor host = on_host({1, 2, 3, 4}, {2, 2});
  const Tensor hidden = linear(host, host);
  const Tensor y = matmul(relu(hidden), host);
  BOOST_CHECK_EQUAL(hidden.device(), gpu.device);
  BOOST_CHECK_EQUAL(y.device(), gpu.device);
  BOOST_CHECK_EQUAL(gpu.backend->counters().downloads, 0);
  check_values(y, {38, 54, 86, 122});
}

TENON_TEST(routing, results_in_place_stay_with_their_destination) {
  const TestSession gpu;
  const Tensor host = on_host({1, 2, 3, 4}, {2, 2});
  host.select(1, 0).add_(tensor({10, 20}));
  BOOST_CHECK(host.device().is_cpu());
  check_values(host, {11, 2, 23, 4});
  matmul_out(host.t(), eye(2, {float64}), host);
  check_values(host, {11, 23, 2, 4});
}

TENON_TEST(routing, gradients_stay_with_their_leaf) {
  const TestSession gpu;
  const Tensor host = on_host({1, 2}).requires_grad_();
  const Tensor device = leaf({3, 4});
  for (int pass = 0; pass < 2; ++pass) dot(host, device).backward();
  BOOST_CHECK(host.grad().device().is_cpu());
  BOOST_CHECK_EQUAL(device.grad().device(), gpu.device);
  BOOST_CHECK(grad(dot(host, device), {host})[0].device().is_cpu());
  check_values(host.grad(), {6, 8});
  check_values(device.grad(), {2, 4});
}

TENON_TEST(routing, between_two_devices) {
  const TestSession first;
  const Tensor x = leaf({1, 2, 3, 4}, {2, 2});
  const TestSession second;
  const Tensor y = x.t().to(second.device) * x;
  BOOST_CHECK_EQUAL(y.device(), second.device);
  y.sum().backward();
  BOOST_CHECK_EQUAL(x.grad().device(), first.device);
  check_values(x.grad(), {2, 6, 4, 8});
}

TENON_TEST(routing, backward_runs_in_the_session_of_forward) {
  TestSession gpu;
  const Tensor x = leaf({1, 2});
  const Tensor loss = sum(x * x);
  gpu.session.reset_report();
  const DeviceSession other("cpu");
  loss.backward();
  BOOST_CHECK_GT(gpu.session.report().device_launches, 0);
  BOOST_CHECK_EQUAL(other.report().device_launches + other.report().other_launches, 0);
  BOOST_CHECK(DeviceSession::current() == other);
  check_values(x.grad(), {2, 4});
}

TENON_TEST(routing, the_tape_keeps_its_session_alive) {
  const DeviceSession host("cpu");
  const Tensor x = leaf({1, 2});
  const TestDevice gpu;
  const Tensor loss = [&] {
    const DeviceSession brief(gpu.device);
    return dot(x, x);
  }();
  BOOST_CHECK(DeviceSession::current() == host);
  const int launches = gpu.backend->counters().launches;
  loss.backward();
  BOOST_CHECK_GT(gpu.backend->counters().launches, launches);
  check_values(x.grad(), {2, 4});
}

TENON_TEST(fallback, is_counted_and_warns_once) {
  const CapturedLog log;
  TestSession gpu({}, {.refused = {OpKind::Scan}});
  const Tensor x = tensor({1.0, 2.0});
  const Tensor y = cumsum(cumsum(x, 0), 0);
  BOOST_CHECK_EQUAL(y.device(), gpu.device);
  const SessionReport report = gpu.session.report();
  BOOST_REQUIRE_EQUAL(report.fallbacks.size(), 1);
  BOOST_CHECK_EQUAL(report.downloads.count, 2);
  check_mentions(printed(report), {"cumsum x2: the test backend refuses"});
  check_values(y, {1, 4});

  gpu.session.reset_report();
  BOOST_CHECK(gpu.session.report().fallbacks.empty());
  cumsum(x, 0);
  BOOST_CHECK_EQUAL(gpu.session.report().fallbacks.at(0).count, 1);
  BOOST_REQUIRE_EQUAL(log.messages.size(), 1);
  check_mentions(log.messages[0], {"cumsum", "test:0", "refuses"});
}

TENON_TEST(fallback, strict_mode_throws) {
  const TestSession gpu({.strict = true}, {.refused = {OpKind::Scan}});
  const Tensor x = tensor({1.0, 2.0});
  TENON_CHECK_THROWS(DeviceError, cumsum(x, 0), "cumsum", "test:0", "refuses", "strict");
  check_values(x + 1, {2, 3});
}

TENON_TEST(fallback, composites_decompose_on_the_device) {
  const TestSession gpu({.strict = true}, {.refused = composite_kinds()});
  const Tensor y = softmax(zeros({1, 4}), 1);
  BOOST_CHECK_EQUAL(gpu.session.report().decompositions, 1);
  BOOST_CHECK_EQUAL(gpu.session.report().downloads.count, 0);
  check_values(y, Line(4, 0.25));
}

TENON_TEST(fallback, device_errors_are_thrown_instead) {
  const TestSession gpu;
  const Tensor x = leaf({1, 2});
  gpu.backend->fail_launch_after(0);
  TENON_CHECK_THROWS(DeviceError, x + 1, "injected");
  const Tensor loss = sum(sin(x) * x);
  gpu.backend->fail_launch_after(2);
  TENON_CHECK_THROWS(DeviceError, loss.backward(), "injected");
  BOOST_CHECK(gpu.session.report().fallbacks.empty());
  BOOST_CHECK(is_grad_enabled());
  sum(x * x).backward();
  check_values(x.grad(), {2, 4});
}

}  // namespace
}  // namespace tenon::test
