// How plans are kept, launched and shown.

#include "tests/compiler/scenario.hpp"
#include "tests/support/scopes.hpp"
#include "tests/support/test_backend.hpp"

namespace tenon::test {
namespace {

TENON_BACKEND_TEST(replay, a_training_step_is_one_segment) {
  const Learner learner;
  const auto step = compile(learner.training());
  const List batch = Learner::batch();
  for (int call = 0; call < 4; ++call) step(batch);
  const Plan plan = step.plan();
  BOOST_CHECK_EQUAL(step.stats().replays, 3);
  if (!has_every_kernel()) return;
  BOOST_CHECK_EQUAL(plan.segments, 1);
  BOOST_CHECK_LT(plan.kernels.size(), plan.recorded_launches / 2);

  session.reset_report();
  const PoolStats before = session.device().pool_stats();
  for (int call = 0; call < 10; ++call) step(batch);
  const SessionReport report = session.report();
  BOOST_CHECK_EQUAL(report.device_launches, 10 * plan.kernels.size());
  BOOST_CHECK_EQUAL(report.graph_launches, session.device() == Device::cpu() ? 0 : 10);
  BOOST_CHECK_EQUAL(report.uploads.count + report.downloads.count, 0);
  const PoolStats after = session.device().pool_stats();
  BOOST_CHECK_EQUAL(after.hits + after.misses, before.hits + before.misses);
}

TENON_TEST(replay, host_inputs_do_not_wait_for_the_device) {
  const TestSession test;
  const Tensor total = zeros({3});
  const Tensor host = zeros({3}, {.device = Device::cpu()});
  const auto step = frozen([&](const Tensor& x) { total.add_(1).add_(x * total); });
  const TestBackendCounters before = test.backend->counters();
  for (const double value : {1.0, 2.0, 0.0, 3.0, 1.0}) step(host.fill_(value));
  host.fill_(99);
  BOOST_CHECK_EQUAL(test.backend->counters().synchronizations, before.synchronizations);
  BOOST_CHECK_EQUAL(test.backend->counters().segment_launches, 3);
  BOOST_CHECK_EQUAL(kinds_of(step.plan()), "transfer map");
  check_values(total, {90, 90, 90});
}

TENON_TEST(replay, moving_inputs_and_results_stop_causing_captures) {
  const TestSession test;
  const Tensor data = arange(400).reshape({100, 4});
  const auto step = compile([](const Tensor& row) { return row.add_(1).sum(); });
  List sums;
  for (int i = 0; i < 100; ++i) sums.push_back(step(data.select(0, i)));
  BOOST_CHECK_LE(test.backend->counters().captures, 8);
  BOOST_CHECK_EQUAL(test.backend->counters().segment_launches, 99);
  check_close(stack(sums), arange(100) * 16 + 10);
  check_close(data.flatten(), arange(400) + 1);
}

TENON_TEST(replay, a_backend_without_segments) {
  run_in_session(TestDevice({.captures = false}).device, {.strict = true}, [](DeviceSession& session) {
    checked_plan([](const List& x) { return List{cumsum(exp(x[0]), 0)}; }, {randn({5})});
    BOOST_CHECK_EQUAL(session.report().graph_launches, 0);
  });
}

TENON_TEST(replay, a_fallback_is_counted_and_splits_the_plan) {
  const CapturedLog log;
  TestSession test({}, {.refused = {backend::OpKind::Scan}});
  const auto step = compile([](const Tensor& x) { return List{cumsum(x * 2, 0) + 1, cumsum(exp(x * 0), 0) - 1}; });
  for (int call = 0; call < 4; ++call) check_values(cat(step(ones({2}))), {3, 5, 0, 1});
  BOOST_CHECK_EQUAL(test.session.report().fallbacks.at(0).count, 8);
  BOOST_CHECK_EQUAL(log.messages.size(), 1);
  BOOST_CHECK_EQUAL(kinds_of(step.plan()), "map transfer scan transfer transfer scan transfer map map");
  test.session.set_options({.strict = true});
  TENON_CHECK_THROWS(DeviceError, step(ones({2})), "cumsum", "strict");
}

TENON_BACKEND_TEST(replay, waits_for_other_streams) {
  const Tensor state = zeros({4});
  const auto step = compile([&](const Tensor& x) { return state.add_(x) * 1; });
  const DeviceSession other(session.device());
  for (int call = 1; call <= 6; ++call) {
    const Tensor x = full({4}, 1.0 * call);
    state.mul_(-1);
    Tensor result;
    {
      const auto scope = session.activate();
      result = step(x);
    }
    check_values(result - state, {0, 0, 0, 0});
  }
  check_values(state, {3, 3, 3, 3});
}

TENON_BACKEND_TEST(replay, a_plan_for_each_shape_in_a_bounded_cache) {
  const CapturedLog log;
  const auto step = frozen([](const Tensor& x) { return exp(x * 0).sum(); }, {.max_plans = 2});
  for (int epoch = 0; epoch < 4; ++epoch) {
    for (const int rows : {8, 8, 8, 3}) check_values(step(ones({rows})), {1.0 * rows});
  }
  BOOST_CHECK_EQUAL(step.stats().recordings, 4);
  const std::size_t fallback_warnings = log.messages.size();
  BOOST_CHECK(fallback_warnings == 0 || !has_every_kernel());
  for (int rows = 10; rows < 20; ++rows) check_values(step(ones({rows})), {1.0 * rows});
  BOOST_CHECK_EQUAL(step.stats().plans, 2);
  BOOST_REQUIRE_EQUAL(log.messages.size(), fallback_warnings + 1);
  check_mentions(log.messages.back(), {"max_plans"});
}

TENON_BACKEND_TEST(replay, clear_frees_the_plans) {
  const Tensor x = ones({1000});
  const std::size_t before = session.device().pool_stats().allocated_bytes;
  const auto step = compile([&] { return cumsum(x * 2, 0) + 1; });
  for (int call = 0; call < 4; ++call) step();
  BOOST_CHECK_GT(session.device().pool_stats().allocated_bytes, before);
  step.clear();
  BOOST_CHECK_EQUAL(session.device().pool_stats().allocated_bytes, before);
  BOOST_CHECK_EQUAL(step.stats().plans, 0);
}

TENON_TEST(plan_text, stats_print_their_counts_and_reasons) {
  const DeviceSession session("cpu");
  const auto step = compile([](const Tensor& x) { return x * x.sum().item<float>(); });
  for (const int size : {3, 3, 4}) step(ones({size}));
  check_mentions(printed(step.stats()),
                 {"1 replayed, 2 recorded, 0 eager", "4 made", "split by item: 3", "other sizes"});
}

TENON_TEST(plan_text, listing) {
  const DeviceSession session("cpu");
  const auto step = compile([](const Tensor& x) { return cumsum(x * x * 2 + 1, 0); });
  step(ones({64}));
  BOOST_CHECK_EQUAL(printed(step.plan()),
                    "kernels: 2 (map, scan), recorded launches: 4, segments: 1, arena: 256 B\n"
                    "   0 cpu     map [64]                     mul x2, add\n"
                    "   1 cpu     scan [1, 64, 1]              cumsum");
}

TENON_TEST(plan_text, graphviz_keeps_names_as_text) {
  const Plan plan{{{"map", {"say \"hi\"\n\\N &lt;"}, "cpu", {2}}, {"scan", {"cumsum"}, "cpu", {}, {0}}}};
  BOOST_CHECK_EQUAL(to_graphviz(plan), R"(digraph plan {
  node [shape=box];
  k0 [label="map [2] on cpu\nsay \"hi\" \\N &amp;lt;"];
  k1 [label="scan [] on cpu\ncumsum"];
  k0 -> k1;
}
)");
}

}  // namespace
}  // namespace tenon::test
