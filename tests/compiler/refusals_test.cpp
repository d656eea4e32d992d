// Frozen steps that cannot be replayed faithfully, and their calls that fail.

#include "tests/compiler/scenario.hpp"
#include "tests/edge_cases/edge_cases.hpp"
#include "tests/support/test_backend.hpp"

namespace tenon::test {
namespace {

void check_never_settles(const std::function<void()>& function, const Words& words) {
  const auto step = frozen(function);
  for (int call = 0; call < 3; ++call) step();
  check_throws(typeid(CompileError), step, words);
}

TENON_BACKEND_TEST(compile_refusals, reading_values) {
  const Tensor x = ones({2});
  TENON_CHECK_THROWS(CompileError, frozen([&] { x.sum().item<float>(); })(), "item", "return the tensor");
  TENON_CHECK_THROWS(CompileError, frozen([&] { printed(x); })(), "printing");
  TENON_CHECK_THROWS(CompileError, frozen([&] { return nonzero(x); })(), "nonzero");
}

TENON_BACKEND_TEST(compile_refusals, graph_that_crosses_the_boundary) {
  const Tensor w = leaf({1, 2});
  const Tensor made_outside = w * 2;
  const Tensor state = zeros({2}, {float64});
  const char* remedy = "call backward inside the step, or use NoGrad";
  TENON_CHECK_THROWS(CompileError, frozen([&] { return w * 2; })(), remedy);
  TENON_CHECK_THROWS(CompileError, frozen([&] { made_outside.sum().backward(); })(), remedy);
  TENON_CHECK_THROWS(CompileError, frozen([](const Tensor& x) { return x; })(made_outside), remedy);
  TENON_CHECK_THROWS(CompileError, frozen([&] { state += w; })(), remedy);
  const NoGrad no_grad;
  check_values(frozen([&] { return w * made_outside; })(), {2, 8});
}

TENON_BACKEND_TEST(compile_refusals, captured_tensor_rebound_inside) {
  Tensor state = zeros({1});
  check_never_settles([&] { state = state + 1; }, {"(add)", "copy_"});
  check_values(state, {4});

  Tensor other = ones({1});
  check_never_settles([&] { state += other, std::swap(state, other); }, {"another captured tensor", "copy_"});
}

TENON_BACKEND_TEST(compile_refusals, host_values_that_change_on_every_call) {
  const Tensor x = zeros({8});
  int count = 0;
  check_never_settles([&] { x += ++count + 0.5; }, {"launch 1 (add", "3.5, then 4.5", "argument", "has taken effect"});
  check_values(x, Line(8, 12));
  check_never_settles([&] { x.select(0, ++count % 8).zero_(); }, {"other elements"});
  check_never_settles([&] { x.slice(0, 0, ++count % 8).zero_(); }, {"had shape"});
  check_never_settles([&] { x.copy_(tensor(std::vector<int>{++count})); }, {"other host values"});
  check_never_settles([&] { x.copy_(++count % 2 == 0 ? sin(x) : cos(x)); }, {"another op"});
}

TENON_BACKEND_TEST(compile_refusals, checking_mode_finds_a_rare_change) {
  double factor = 2;
  const auto step = frozen([&](const Tensor& x) { return x * factor; }, {.check_every = 3});
  for (int call = 0; call < 8; ++call) check_values(step(ones({1})), {2});
  BOOST_CHECK_EQUAL(step.stats().replays, 4);
  factor = 3;
  step(ones({1}));
  step(ones({1}));
  TENON_CHECK_THROWS(CompileError, step(ones({1})), "stale", "2, then 3");
  for (int call = 0; call < 4; ++call) check_values(step(ones({1})), {3});
}

TENON_BACKEND_TEST(compile_refusals, exception_during_recording) {
  const Tensor state = zeros({1});
  Tensor kept;
  bool fails = true;
  const auto step = frozen([&] {
    state += 1;
    if (fails) {
      kept = state * 10;
      throw std::logic_error("the user's own");
    }
    state += 100;
  });
  TENON_CHECK_THROWS(std::logic_error, step(), "the user's own");
  check_values(state, {1});
  check_values(kept, {10});
  BOOST_CHECK_EQUAL(step.stats().plans, 0);
  fails = false;
  for (int call = 0; call < 3; ++call) step();
  check_values(state, {304});
}

TENON_BACKEND_TEST(compile_refusals, bad_index) {
  for (const BadIndexCase& bad : bad_index_cases()) {
    check_throws(typeid(IndexError), [&] { to_array(frozen(bad.compute)()); }, bad.words);
    check_throws(typeid(IndexError), [&] { frozen([&] { bad.compute(); })(), session.synchronize(); }, bad.words);
  }
  const Learner learner;
  const auto step = frozen(learner.training());
  for (int call = 0; call < 3; ++call) step(Learner::batch());
  TENON_CHECK_THROWS(IndexError, to_array(step(List{randn({6, 4}), full({6}, 3, {int64})})[0]), "cross_entropy", "3");
  BOOST_CHECK(isfinite(step(Learner::batch())[0]).item<bool>());
}

TENON_BACKEND_TEST(compile_refusals, anomaly_mode_runs_eagerly) {
  const auto step = frozen([](const Tensor& x) { return log(x) + 1; });
  for (int call = 0; call < 3; ++call) step(ones({1}));
  const DetectAnomaly detect;
  TENON_CHECK_THROWS(AutogradError, step(-ones({1})), "log");
}

TENON_BACKEND_TEST(compile_refusals, misuse) {
  TENON_CHECK_THROWS(ValueError, frozen([] {}, {.max_plans = 0}), "max_plans");
  TENON_CHECK_THROWS(CompileError, frozen([] {}).plan(), "call the compiled step first");
  TENON_CHECK_THROWS(CompileError, frozen([&] { session.set_options({}); })(), "set_options");
}

TENON_TEST(compile_refusals, out_of_memory_leaves_the_step_usable) {
  const TestSession test;
  const Tensor w = ones({1}).requires_grad_();
  const auto step = frozen([&](int count) { cumsum(ones({count}) * w, 0).mean().backward(); });
  TENON_CHECK_THROWS(OutOfMemory, step(1 << 29), "out of memory");
  BOOST_CHECK(!w.grad().defined());
  step(3);
  check_values(w.grad(), {2});
}

}  // namespace
}  // namespace tenon::test
