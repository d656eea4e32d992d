// The function's own variables, branches and types, which a compiled step follows.

#include "tests/compiler/scenario.hpp"
#include "tests/support/test_backend.hpp"

#include <map>
#include <numeric>
#include <thread>

namespace tenon::test {
namespace {

TENON_TRACED_SCENARIO(host_state, a_counter_decides_when_to_update) {
  const Learner learner;
  int calls = 0;
  const StepFunction step = trial.step([&](const List& batch) {
    const Tensor loss = learner.loss(batch);
    loss.backward();
    if (++calls % 4 == 0) learner.optimizer.step(), learner.optimizer.zero_grad();
    return List{loss};
  });
  for (int call = 0; call < 13; ++call) trial.see(step(Learner::batch()));
  trial.see(learner.model.parameters());
  BOOST_CHECK_EQUAL(learner.optimizer.step_count(), 3);
}

TENON_BACKEND_TEST(host_state, a_changing_number_costs_one_more_plan_at_most) {
  double weight = 1;
  const Tensor x = arange(3.0);
  const auto step = compile([&] { return x * weight + x * 1.0; });
  for (int call = 0; call < 20; ++call, weight += 0.5) check_values(step(), {0, weight + 1, 2 * weight + 2});
  BOOST_CHECK_EQUAL(step.stats().plannings, 2);
  BOOST_CHECK_EQUAL(step.stats().plans, 1);
  check_mentions(step.stats().last_replanning, {"a number of launch 2 (mul)"});
}

TENON_TEST(host_state, a_changing_number_keeps_its_captured_segment) {
  const TestSession test;
  const Tensor total = zeros({2});
  int count = 0;
  const auto step = compile([&] { total.mul_(2).add_(++count); });
  for (int call = 0; call < 10; ++call) step();
  check_values(total, {2036, 2036});
  BOOST_CHECK_EQUAL(test.backend->counters().captures, 1);
  BOOST_CHECK_EQUAL(test.backend->counters().segment_launches, 9);
}

TENON_BACKEND_TEST(host_state, rebound_and_swapped_tensors) {
  Tensor state = zeros({1});
  Tensor other = ones({1});
  const Tensor still_held = other;
  const auto step = compile([&] {
    state = state + other;
    std::swap(state, other);
  });
  for (int call = 0; call < 8; ++call) step();
  check_values(cat({state, other, still_held}), {21, 34, 1});
  BOOST_CHECK_LE(step.stats().plannings, 2);
}

TENON_TRACED_SCENARIO(host_state, modules_optimizers_and_hooks_that_change) {
  Learner learner;
  double scale = 1;
  learner.model.parameters()[0].register_hook([&](const Tensor& gradient) { return gradient * scale; });
  const StepFunction step = trial.step(learner.training());
  for (int call = 0; call < 12; ++call, scale *= -0.9) {
    if (call == 4) learner.model.push_back(nn::Linear(3, 3));
    if (call == 8) learner.optimizer = optim::AdamW(learner.model.parameters(), {.lr = 0.01});
    trial.see(step(Learner::batch()));
    trial.see(learner.model.parameters());
  }
}

/// A call repeats the launches of the last call's backward pass only if nothing that they depend on has changed.
TENON_TRACED_SCENARIO(host_state, backward_passes_that_differ_only_on_the_tape) {
  const Tensor a = randn({3, 3}, {.requires_grad = true});
  const Tensor b = randn({3, 3}, {.requires_grad = true});
  int variant = 0;
  const StepFunction step = trial.step([&](const List& x) {
    const Tensor left = variant == 1 ? a.t() : variant == 2 ? a.detach() : a;
    const Tensor right = variant == 3 ? a : b;
    const Tensor y = variant == 4 ? linear(left, right) : matmul(left, right);
    const Tensor part = (variant == 5 ? y * y : y * x[0]).slice(0, variant == 6 ? 1 : 0, variant == 6 ? 3 : 2);
    if (variant == 7) part.register_hook([](const Tensor& gradient) { return gradient * 2; });
    const Tensor loss = sum(part * (variant == 8 ? 2 : 3));
    if (variant == 9) {
      x[0].add_(1);
      TENON_CHECK_THROWS(AutogradError, loss.backward(), "changed in place");
    } else {
      loss.backward({.inputs = variant == 11 ? TensorList{b} : TensorList{}, .retain_graph = variant == 10});
    }
    if (variant == 10) loss.backward();
    const List gradients{a.grad(), b.grad()};
    for (const Tensor& leaf : {a, b}) leaf.set_grad({});
    return gradients;
  });
  for (int call = 0; call < 48; ++call) {
    variant = call % 4 == 3 ? call / 4 : 0;
    trial.see(step({randn({3, 3})}));
  }
}

TENON_TRACED_SCENARIO(host_state, backward_passes_that_differ_only_in_an_ops_settings) {
  const Tensor x = randn({2, 4, 4, 4}, {.requires_grad = true});
  const Tensor weight = randn({4, 4, 3, 3});
  const Tensor upstream = randn(x.shape());
  const Tensor places = argsort(randn(x.shape()), 3);
  // Both forms of each have the same shapes, and save the same.
  const std::vector<std::function<Tensor(int)>> ops{
      [&](int i) { return conv2d(x, weight, {}, {.padding = 1 + i, .dilation = 1 + i}); },
      [&](int i) { return avg_pool2d(x, 3 + 2 * i, {.stride = 1, .padding = 1 + i}); },
      [&](int i) { return batch_norm(x, {}, {}, {.training = true, .eps = 1e-5 + i}); },
      [&](int i) { return scaled_dot_product_attention(x, x, x, {.is_causal = i == 1}); },
      [&](int i) { return scaled_dot_product_attention(x, x, x, {.scale = 1.0 + i}); },
      [&](int i) { return x.permute({0, 2 + i, 3 - 2 * i, 1 + i}); },
      [&](int i) { return flip(x, 1 + i); },
      [&](int i) { return pad(x.narrow(3, 0, 3), {i, 1 - i}); },
      [&](int i) { return i == 0 ? scatter(x, 3, places, x) : scatter_add(x, 3, places, x); },
  };
  for (const auto& op : ops) {
    int form = 0;
    const StepFunction step = trial.step([&](const List& /*none*/) { return grad(sum(op(form) * upstream), {x}); });
    for (const int next : {0, 0, 0, 1, 1, 0}) {
      form = next;
      trial.see(step({}));
    }
  }
}

TENON_BACKEND_TEST(host_state, arguments_and_results_of_any_type) {
  struct Metrics {
    Tensor total;
    std::string label;
  };
  const auto function = [](const std::map<std::string, Tensor>& batch, std::unique_ptr<int> times, int& calls) {
    return Metrics{batch.at("x").sum() * *times, std::to_string(++calls)};
  };
  const auto step = compile(function);
  const std::map<std::string, Tensor> batch{{"x", ones({3})}};
  int calls = 0;
  for (int call = 1; call < 4; ++call) {
    const Metrics metrics = step(batch, std::make_unique<int>(call), calls);
    check_values(metrics.total, {3.0 * call});
    BOOST_CHECK_EQUAL(metrics.label, std::to_string(call));
  }
  BOOST_CHECK_EQUAL(compile([](const Tensor& x) { return (x * 2).item<int>(); })(ones({})), 2);
  TENON_CHECK_THROWS(CompileError, frozen(function)(batch, std::make_unique<int>(1), calls), "without freeze");
}

TENON_BACKEND_TEST(host_state, moving_slices_share_a_plan) {
  const Tensor table = arange(40.0).reshape({20, 2});
  int64_t first = 0;
  int64_t second = 0;
  const auto step = compile([&] { return table[first].add_(1) * 100 + table[second]; });
  for (int call = 0; call < 8; ++call) {
    first = call;
    second = 19 - call;
    const double expected = 200.0 * call + 100 + 38 - 2 * call;
    check_values(step(), {expected, expected + 101});
  }
  BOOST_CHECK_EQUAL(step.stats().plannings, 1);
}

TENON_BACKEND_TEST(host_state, another_thread_sees_pending_work_and_is_seen) {
  const Tensor shared = ones({2});
  const auto step = compile([&] {
    const Tensor before = shared * 2;
    std::thread([&] { shared.add_(10); }).join();
    const Tensor after = shared * 3;
    double seen = 0;
    std::thread([&] { seen = after.sum().item<double>(); }).join();
    return before + seen;
  });
  for (const double expected : {68, 148, 228}) check_values(step(), {expected, expected});
  BOOST_CHECK_EQUAL(step.stats().splits.at(0).reason, "another thread");
}

TENON_TEST(host_state, threads_that_only_read_a_tensor_do_not_split_each_other) {
  const DeviceSession session("cpu");
  const Tensor weight = ones({2});
  const auto inner = compile([&] { return weight * 3; });
  const auto outer = compile([&] {
    const Tensor own = weight * 2;
    Tensor theirs;
    std::thread([&] { theirs = inner().cpu(); }).join();
    return own + theirs;
  });
  for (int call = 0; call < 3; ++call) check_values(outer(), {5, 5});
  BOOST_CHECK(outer.stats().splits.empty());
}

TENON_TEST(host_state, a_tensor_that_another_thread_has_read_meanwhile_is_still_one_tensor) {
  const DeviceSession session("cpu");
  const Tensor weight = ones({2});
  const Tensor other = ones({2});
  const auto inner = compile([&] { return other + weight; });
  const auto outer = compile([&] {
    const Tensor before = weight * 2;
    std::thread([&] { inner(); }).join();
    weight.add_(1);
    return before * 10 + weight;
  });
  for (const double expected : {22, 43, 64}) check_values(outer(), {expected, expected});
  BOOST_CHECK(outer.stats().splits.empty());
}

TENON_TEST(host_state, traces_that_never_repeat_run_as_eager_code_until_they_do) {
  const DeviceSession session("cpu");
  unsigned bits = 0;
  const auto function = [&](Tensor x) {
    for (unsigned bit = 0; bit < 12; ++bit) x = (bits >> bit & 1U) != 0 ? sin(x) : cos(x);
    return x;
  };
  const auto step = compile(function);
  const Tensor x = rand({3});
  for (bits = 0; bits < 400; ++bits) check_close(step(x), function(x));
  BOOST_CHECK_LE(step.stats().plannings, 4);
  BOOST_CHECK_GT(step.stats().eager_calls, 360);
  for (int call = 0; call < 200; ++call) step(x);
  BOOST_CHECK_GT(step.stats().replays, 90);
}

TENON_TEST(host_state, more_traces_than_plans_do_not_push_each_other_out) {
  const DeviceSession session("cpu");
  const auto function = [](Tensor x, unsigned length) {
    for (unsigned i = 0; i < length; ++i) x = sin(x) + 1;
    return x;
  };
  const auto step = compile(function, {.max_plans = 4});
  const Tensor x = rand({3});
  for (unsigned call = 0; call < 2000; ++call) step(x, 20 + call % 9);
  BOOST_CHECK_LE(step.stats().plannings, 8);
  BOOST_CHECK_GT(step.stats().eager_calls, 1600);
  const std::uint64_t replays = step.stats().replays;
  for (int call = 0; call < 500; ++call) check_close(step(x, 40), function(x, 40));
  BOOST_CHECK_GT(step.stats().replays, replays + 200);
}

TENON_TRACED_SCENARIO(host_state, loops_of_several_lengths_take_turns) {
  const nn::Linear cell(3, 3);
  const optim::SGD optimizer(cell.parameters(), {.lr = 0.1});
  const StepFunction step = trial.step([&](const List& inputs) {
    Tensor state = zeros({2, 3});
    for (const Tensor& input : inputs) state = tanh(cell(state + input));
    optimizer.zero_grad();
    state.square().sum().backward();
    optimizer.step();
    return List{state};
  });
  for (const int64_t length : {2, 3, 2, 4, 3, 3, 2, 4, 2, 3, 4}) trial.see(step(randn({length, 2, 3}).unbind()));
}

TENON_TRACED_SCENARIO(host_state, backward_passes_of_many_sizes_take_turns) {
  const nn::Linear first(3, 4);
  const nn::Linear second(4, 3);
  const optim::SGD optimizer({first.weight, first.bias, second.weight}, {.lr = 0.02});
  const StepFunction step = trial.step([&](const List& inputs) {
    optimizer.zero_grad();
    const Tensor loss = (second(tanh(first(inputs[0]))) - inputs[0]).square().mean();
    loss.backward();
    optimizer.step();
    return List{loss, first.weight.grad()};
  });
  const Tensor all = randn({30, 3});
  for (int64_t call = 0; call < 120; ++call) trial.see(step({all.narrow(0, call % 2, 2 + call * 7 % 11)}));
}

TENON_TEST(host_state, a_step_that_no_plan_helps_runs_as_eager_code_on_the_cpu) {
  const DeviceSession session("cpu");
  const List parts = randn({200, 3}).unbind();
  List own;
  for (const Tensor& part : parts) own.push_back(part.clone());
  const auto copies = compile([&] { return stack(own); });
  const auto fuses = compile([&] { return std::accumulate(own.begin(), own.end(), zeros({3})); });
  for (int call = 0; call < 100; ++call) {
    BOOST_CHECK(equal(copies(), stack(parts)));
    fuses();
  }
  BOOST_CHECK_GT(copies.stats().eager_calls, 80);
  BOOST_CHECK_EQUAL(fuses.stats().eager_calls, 0);
}

TENON_TEST(host_state, a_session_made_inside_is_let_go_of) {
  const TestDevice test;
  const auto step = compile([&] {
    const DeviceSession own(test.device);
    return (ones({2}) * 2).cpu();
  });
  for (int call = 0; call < 3; ++call) check_values(step(), {2, 2});
  BOOST_CHECK_EQUAL(step.stats().plans, 1);
}

}  // namespace
}  // namespace tenon::test
