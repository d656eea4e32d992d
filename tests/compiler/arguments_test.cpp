// Arguments, results and captured tensors, and the ways in which they can alias each other.

#include "tests/compiler/scenario.hpp"

namespace tenon::test {
namespace {

TENON_BACKEND_TEST(compiled_arguments, kinds_of_arguments_and_results) {
  enum class Sign : std::uint8_t { Plus, Minus };
  const auto step =
      compile([](const Tensor& x, const List& more, const Tensor& scale, int times, bool squares, Sign sign) {
        const Tensor total = (x + more[0] + more[1]) * scale * times * (sign == Sign::Plus ? 1 : -1);
        return std::tuple(squares ? total * total : total, List{x + 1, Tensor()}, std::pair(x.sum(), more[1] * 2));
      });
  for (int i = 0; i < 16; ++i) {
    const double scale = 0.5 * i;
    const bool is_odd = i % 2 == 1;
    const Tensor x = full({2}, 1.0 * i);
    const auto [total, list, pair] =
        step(x, List{ones({2}), full({2}, 2.0)}, scale, 3, is_odd, is_odd ? Sign::Plus : Sign::Minus);
    const double expected = (i + 3) * scale * 3;
    BOOST_CHECK_EQUAL(total.dtype(), float32);
    check_values(total, Line(2, is_odd ? expected * expected : -expected));
    check_values(list.at(0), Line(2, i + 1));
    BOOST_CHECK(!list.at(1).defined());
    check_values(pair.first, {2.0 * i});
    check_values(pair.second, {4, 4});
  }
  BOOST_CHECK_EQUAL(step.stats().plans, 2);
  BOOST_CHECK_EQUAL(step.stats().replays, 14);
}

TENON_BACKEND_TEST(compiled_arguments, a_real_parameter_gets_a_frozen_plan_for_each_value) {
  const auto step = frozen([](const Tensor& x, double factor) { return x * factor; });
  for (int i = 0; i < 8; ++i) check_values(step(ones({1}), i % 2 + 0.5), {i % 2 + 0.5});
  BOOST_CHECK_EQUAL(step.stats().plans, 2);
}

TENON_BACKEND_TEST(compiled_arguments, a_returned_real_stays) {
  const auto step = compile([](const Tensor& number) { return number; });
  List kept;
  for (int i = 0; i < 5; ++i) kept.push_back(step(1.0 * i));
  check_values(stack(kept), {0, 1, 2, 3, 4});
}

List add_then_read(const List& x) {
  x[0] += 1;
  return {x[0] * x[1]};
}

TENON_SCENARIO(compiled_arguments, same_tensor_twice) {
  const StepFunction step = trial.step(add_then_read);
  for (int i = 0; i < 10; ++i) {
    const Tensor x = randn({5});
    trial.see(step({x, i % 2 == 0 ? randn({5}) : x}));
    trial.see({x});
  }
}

TENON_SCENARIO(compiled_arguments, overlapping_views) {
  const StepFunction step = trial.step(add_then_read);
  for (int i = 0; i < 24; ++i) {
    const Tensor x = randn({12});
    const int first = i % 3;
    const int second = first + i / 4;
    trial.see(step({x.slice(0, second, second + 4), x.slice(0, first, first + 4)}));
    trial.see({x});
  }
}

TENON_SCENARIO(compiled_arguments, other_layouts_and_dtypes) {
  const StepFunction step = trial.step(add_then_read);
  for (int i = 0; i < 4; ++i) {
    const Tensor x = randn({3, 3});
    for (const Tensor& y : {x, x.t(), x.to(float64), x.to(Device::cpu()), x.select(0, 1), x.slice(0, 1, 1).sum(0)}) {
      trial.see(step({x.clone(), y}));
    }
    trial.see(step({x.slice(0, i % 3, i % 3), x.slice(0, 0, 1)}));
  }
}

TENON_SCENARIO(compiled_arguments, input_changed_in_place_between_calls) {
  const StepFunction step = trial.step([](const List& x) { return List{exp(x[0]).sum()}; });
  const Tensor x = randn({5});
  for (int i = 0; i < 5; ++i) trial.see(step({x.mul_(0.5)}));
}

TENON_BACKEND_TEST(compiled_arguments, a_replay_counts_as_a_write) {
  const auto step = compile([](const Tensor& x) { x += 1; });
  const Tensor x = ones({2});
  for (int i = 0; i < 3; ++i) step(x);
  const Tensor loss = (leaf({1, 2}) * x).sum();
  step(x);
  TENON_CHECK_THROWS(AutogradError, loss.backward(), "changed in place");
}

TENON_SCENARIO(compiled_arguments, argument_that_is_also_captured) {
  const Tensor state = randn({4});
  const StepFunction step = trial.step([&](const List& x) {
    state.mul_(0.5).add_(1);
    return List{x[0] - 2 * state};
  });
  for (const int choice : {0, 0, 0, 0, 1, 1, 1, 1, 0, 2, 2, 2, 1, 0}) {
    trial.see(step({choice == 0 ? state : choice == 1 ? randn({4}) : state.detach()}));
  }
}

TENON_SCENARIO(compiled_arguments, slices_of_a_captured_tensor) {
  const Tensor data = randn({20, 3});
  const StepFunction step = trial.step([&](const List& x) { return List{x[0] - data.mean(0) + data.slice(0, 0, 2)}; });
  for (int i = 0; i < 18; ++i) trial.see(step({data.slice(0, i, i + 2)}));
}

TENON_SCENARIO(compiled_arguments, parameter_that_is_also_captured) {
  const Tensor w = leaf({1, 2});
  const StepFunction step = trial.step([&](const List& x) {
    (x[0] * x[0] * w).sum().backward();
    return List{};
  });
  for (int i = 0; i < 12; ++i) {
    const Tensor x = i / 4 == 1 ? w : leaf({3, 1.0 * i});
    w.set_grad({});
    step({x});
    trial.see({x.grad(), w.grad()});
  }
}

TENON_SCENARIO(compiled_arguments, results_that_alias) {
  const Tensor state = zeros({4});
  const StepFunction step = trial.step([&](const List& x) {
    const Tensor y = x[0] * 2;
    return List{y, y.slice(0, 1, 3), x[0].slice(0, 2), state.add_(y)};
  });
  const Tensor data = randn({6, 4});
  for (int i = 0; i < 6; ++i) {
    const List results = step({data.select(0, i)});
    for (std::size_t written = 1; written < results.size(); ++written) results[written] += 1;
    trial.see(results);
    trial.see({data, state});
  }
}

TENON_SCENARIO(compiled_arguments, result_fed_back) {
  const StepFunction step = trial.step([](const List& x) { return List{flip(x[0], 0) * 0.5 + cumsum(x[0], 0) * 0.1}; });
  List x{randn({7})};
  for (int i = 0; i < 12; ++i) trial.see(x = step(x));
}

TENON_BACKEND_TEST(compiled_arguments, results_are_fresh_leaves) {
  const auto step = compile([](const Tensor& x) { return x * 2; });
  for (int i = 0; i < 6; ++i) {
    const Tensor result = step(ones({2}));
    BOOST_CHECK(!result.requires_grad() && !result.grad().defined());
    result.requires_grad_().sum().backward();
  }
}

TENON_SCENARIO(compiled_arguments, host_values_made_inside) {
  const StepFunction step =
      trial.step([](const List& x) { return List{tensor(std::vector<float>{1, 2, 3}).add_(x[0])}; });
  for (int i = 0; i < 5; ++i) trial.see(step({randn({3})}));
}

TENON_SCENARIO(compiled_arguments, captured_tensor_rebound_between_calls) {
  Tensor offset = randn({3});
  const StepFunction step = trial.step([&](const List& x) { return List{x[0] + offset}; });
  for (int i = 0; i < 12; ++i) {
    if (i % 4 == 3) offset = randn({3});
    trial.see(step({randn({3})}));
  }
}

TENON_SCENARIO(compiled_arguments, state_made_on_first_use) {
  Tensor total;
  const StepFunction step = trial.step([&](const List& x) {
    if (!total.defined()) total = zeros_like(x[0]);
    return List{total.add_(x[0]) * 1};
  });
  for (int i = 0; i < 6; ++i) trial.see(step({randn({3})}));
}

}  // namespace
}  // namespace tenon::test
