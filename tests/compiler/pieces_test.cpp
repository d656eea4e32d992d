// What splits a step, and what a piece that fails leaves behind.

#include "tests/compiler/scenario.hpp"
#include "tests/edge_cases/edge_cases.hpp"
#include "tests/support/test_backend.hpp"

namespace tenon::test {
namespace {

TENON_BACKEND_TEST(pieces, reading_values_splits_and_the_rest_is_fused) {
  const auto step = compile([](const Tensor& x) {
    const Tensor y = exp(x * 0) + 1;
    const double total = y.sum().item<double>();
    return y * total + 1;
  });
  for (int call = 0; call < 3; ++call) check_values(step(ones({2})), {9, 9});
  const Plan plan = step.plan();
  BOOST_REQUIRE_EQUAL(plan.pieces.size(), 2);
  check_mentions(printed(plan), {"piece 0: 4 launches up to sum, ended by item; replayed", "piece 1: 2 launches"});
  if (has_every_kernel()) BOOST_CHECK_EQUAL(plan.kernels.size(), 2);
  BOOST_CHECK_EQUAL(step.stats().splits.at(0).count, 3);
  BOOST_CHECK_EQUAL(step.stats().replays, 2);
}

TENON_BACKEND_TEST(pieces, reading_what_is_not_pending_splits_nothing) {
  const Tensor limit = full({}, 3);
  const auto step = compile([&](const Tensor& x) {
    const Tensor y = x * limit;
    return y + limit.item<int>() + tensor({1.0F, 2.0F});
  });
  for (int call = 0; call < 3; ++call) check_values(step(ones({2})), {7, 8});
  BOOST_CHECK(step.stats().splits.empty());
}

TENON_BACKEND_TEST(pieces, a_loop_until_convergence) {
  const auto root = compile([](const Tensor& square) {
    Tensor x = ones_like(square);
    while (abs(x * x - square).sum().item<double>() > 1e-10) x = (x + square / x) / 2;
    return x;
  });
  for (const double value : {2.0, 100.0, 1e4})
    check_values(root(full({2}, value, {float64})), Line(2, std::sqrt(value)), within(1e-9));
  BOOST_CHECK_LE(root.stats().plannings, 3);
}

TENON_TRACED_SCENARIO(pieces, shapes_that_depend_on_values) {
  const StepFunction step = trial.step([](const List& x) {
    BOOST_CHECK(!printed(x[0] * 2).empty());
    return List{masked_select(x[0], x[0] > 0).square() + 1, nonzero(x[0] < 0) * 2};
  });
  for (int call = 0; call < 8; ++call) trial.see(step({randn({5, 6})}));
}

TENON_TRACED_SCENARIO(pieces, a_graph_that_crosses_the_boundary) {
  const Learner learner;
  const Tensor scale = ones({}).requires_grad_();
  const StepFunction forward = trial.step([&](const List& x) { return List{learner.model(x[0])}; });
  const StepFunction backward = trial.step([&](const List& x) {
    x[0].backward();
    learner.optimizer.step();
    learner.optimizer.zero_grad();
    return x;
  });
  for (int call = 0; call < 4; ++call) {
    const List batch = Learner::batch();
    trial.see(backward({cross_entropy(forward({batch[0] * scale})[0], batch[1])}));
    trial.see({scale.grad()});
  }
  trial.see(learner.model.parameters());
}

TENON_BACKEND_TEST(pieces, only_a_spent_graph_is_detached) {
  const Tensor w = leaf({3});
  const auto [energy, force] = compile([&] {
    const Tensor own = (w * w * w).sum();
    return std::pair(own, grad(own, {w}, {.create_graph = true})[0]);
  })();
  (energy + force.sum()).backward();
  check_values(w.grad(), {45});
  const Tensor percent = compile([&] {
    const Tensor loss = w.square().sum();
    loss.backward();
    return loss * 100;
  })();
  BOOST_CHECK(!percent.requires_grad());
}

TENON_BACKEND_TEST(pieces, host_code_that_fills_a_buffer) {
  float buffer = 0;
  const Tensor wrapped = from_blob(&buffer, {});
  const auto step = compile([&] {
    buffer += 1;
    const Tensor squared = wrapped * wrapped;
    const float kept = std::exchange(buffer, -1.0F);
    const Tensor result = squared + wrapped + 1;
    buffer = kept;
    return result;
  });
  for (const double expected : {1, 4, 9, 16, 25}) check_values(step(), {expected});
  BOOST_CHECK(step.stats().splits.empty());
}

TENON_TEST(pieces, exposed_memory_keeps_program_order) {
  const DeviceSession session("cpu");
  std::vector<float> large(1 << 19, 1);
  const auto step = compile([&] {
    const Tensor total = from_blob(large.data(), {large.size()}).sum();
    large[0] += 1;
    const Tensor own = total * 2;
    float* const address = own.data_ptr<float>();
    own.add_(1);
    *address -= 1 << 20;
    return own * 1;
  });
  for (const double expected : {1, 3, 5}) check_values(step(), {expected});
}

TENON_BACKEND_TEST(pieces, scopes_and_settings_inside) {
  const data::DataLoader loader({arange(8.0).cpu()}, {.batch_size = 4});
  const auto step = compile([&] {
    const Tensor x = loader.next()[0] * 2;
    session.set_options(session.options());
    const Profiler profiler;
    const Tensor y = x + 1;
    BOOST_CHECK(!profiler.rows().empty());
    const DetectAnomaly detect;
    TENON_CHECK_THROWS(AutogradError, log(-y), "log");
    return y.sum();
  });
  for (const double expected : {16, 48, 16}) check_values(step(), {expected});
}

TENON_BACKEND_TEST(pieces, an_exception_leaves_earlier_launches_done) {
  const Tensor state = zeros({1});
  Tensor kept;
  const auto step = compile([&] {
    kept = state.add_(1) * 10;
    throw std::logic_error("the user's own");
  });
  for (int call = 0; call < 3; ++call) TENON_CHECK_THROWS(std::logic_error, step(), "the user's own");
  check_values(cat({state, kept}), {3, 30});
}

TENON_BACKEND_TEST(pieces, every_kind_of_bad_index) {
  for (const BadIndexCase& bad : bad_index_cases()) {
    check_throws(typeid(IndexError), [&] { to_array(compile(bad.compute)()); }, bad.words);
    check_throws(typeid(IndexError), [&] { compile([&] { bad.compute(); })(), session.synchronize(); }, bad.words);
  }
}

TENON_TEST(pieces, a_bad_label_leaves_all_as_eager_code_does) {
  const DeviceSession session("cpu");
  for (const bool clears_first : {false, true}) {
    const auto scenario = [&](Trial& trial) {
      Learner learner;
      learner.model.push_back(nn::BatchNorm1d(3));
      const Tensor counts = zeros({3});
      const StepFunction step = trial.step([&](const List& batch) {
        counts.index_add_(0, clamp(batch[1], 0, 2), ones({6}));
        const Tensor loss = learner.loss(batch);
        if (clears_first) learner.optimizer.zero_grad();
        loss.backward();
        learner.optimizer.step();
        if (!clears_first) learner.optimizer.zero_grad();
        return List{loss};
      });
      for (int call = 0; call < 6; ++call) {
        learner.loss(Learner::batch()).backward();
        if (call % 2 == 0) {
          TENON_CHECK_THROWS(IndexError, step({randn({6, 4}), full({6}, 3, {int64})}), "cross_entropy");
        } else {
          step(Learner::batch());
        }
        trial.see(learner.gradients());
        trial.see({counts, full({}, learner.optimizer.step_count())});
        for (const auto& [name, value] : learner.model.state_dict()) trial.see({value});
      }
    };
    BOOST_CHECK_GT(compared_with_eager(scenario, Trial::Traced, within(1e-4)).total(&CompileStats::replays), 0);
  }
}

TENON_TEST(pieces, old_gradients_take_no_memory_beside_new_ones) {
  const DeviceSession session("cpu");
  const auto peak_of = [&](bool freezes) {
    const nn::Linear layer(500, 500);
    const auto train = [&] {
      const Tensor loss = cross_entropy(layer(ones({2, 500})), tensor({1, 2}));
      layer.zero_grad();
      loss.backward();
    };
    const auto step = compile(train, {.freeze = freezes});
    for (int call = 0; call < 3; ++call) step();
    session.device().reset_peak_stats();
    for (int call = 0; call < 3; ++call) step();
    return session.device().pool_stats().peak_allocated_bytes;
  };
  BOOST_CHECK_LT(peak_of(false), peak_of(true) + 10'000);
}

TENON_TEST(pieces, what_follows_a_bad_index_has_values_only_if_it_does_not_need_it) {
  const DeviceSession session("cpu");
  const Tensor table = zeros({4});
  const Tensor good = tensor({1, 1});
  Tensor state = zeros({1});
  Tensor picked;
  const auto step = compile([&](const Tensor& index) {
    table.index_add_(0, good, ones({2}));
    picked = index_select(table, 0, index);
    state = state + 1;
    table.add_(100);
  });
  TENON_CHECK_THROWS(IndexError, step(tensor({9})), "index_select");
  check_values(table, {0, 2, 0, 0});
  check_values(state, {1});
  TENON_CHECK_THROWS(CompileError, picked + 1, "has no values");
}

TENON_TEST(pieces, out_of_memory_stops_where_eager_code_does) {
  const TestSession test;
  const Tensor w = ones({1}).requires_grad_();
  const Tensor calls = zeros({});
  const optim::SGD optimizer({w}, {.lr = 1});
  const auto step = compile([&](int count) {
    calls.add_(1);
    cumsum(ones({count}) * w, 0).mean().backward();
    optimizer.step();
    optimizer.zero_grad();
  });
  w.sum().backward();
  TENON_CHECK_THROWS(OutOfMemory, step(1 << 29), "out of memory");
  check_values(stack({calls, w[0], w.grad()[0]}), {1, 1, 1});
  BOOST_CHECK_EQUAL(optimizer.step_count(), 0);
  check_mentions(step.plan().pieces.at(0).error, {"out of memory"});
  step(3);
  check_values(w, {-2});
}

TENON_TEST(pieces, out_of_memory_keeps_a_gradient_that_a_later_zero_grad_would_have_dropped) {
  const DeviceSession session("cpu");
  const Tensor w = ones({1}).requires_grad_();
  const auto step = compile([&](int64_t count) {
    const Tensor loss = cumsum(w.expand({count}), 0).mean();
    w.set_grad({});
    loss.backward();
  });
  for (int call = 0; call < 3; ++call) step(3);
  TENON_CHECK_THROWS(OutOfMemory, step(int64_t{1} << 44), "out of memory");
  check_values(w.grad(), {2});
}

}  // namespace
}  // namespace tenon::test
