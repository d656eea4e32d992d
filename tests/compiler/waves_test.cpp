// Independent short kernels run at once on the CPU's threads, and nothing that they share shows it.

#include "tests/compiler/random_step.hpp"
#include "tests/compiler/scenario.hpp"
#include "tests/support/scopes.hpp"

namespace tenon::test {
namespace {

TENON_TEST(waves, bring_independent_kernels_together_only_for_several_threads) {
  const DeviceSession session("cpu");
  const auto step = [](const List& x) {
    const Tensor first = softmax(matmul(x[0], x[1]), 1);
    return List{first, log_softmax(matmul(x[0], x[2]), 1)};
  };
  for (const auto& [count, kinds] : {std::pair(1, "matmul rows matmul"), std::pair(4, "matmul matmul")}) {
    const ScopedThreadCount threads(count);
    const Plan plan = checked_plan(step, {randn({1, 300}) / 16, randn({300, 280}), randn({300, 260})});
    BOOST_CHECK_MESSAGE(kinds_of(plan).starts_with(kinds), plan);
  }
}

/// Reads, overwrites and replaces parts of `state`, whose matrices have one shape.
void stir(unsigned seed, List& state, const List& weights) {
  std::mt19937 random(seed);
  List values = state;
  const auto any = [&](const List& list) { return list[random() % list.size()]; };
  for (int op = 0; op < 24; ++op) {
    const Tensor x = any(values);
    const Tensor y = any(values);
    switch (random() % 7) {
      case 0: values.push_back(tanh(x + y)); break;
      case 1: values.push_back(softmax(x, op % 2)); break;
      case 2: x.mul_(0.5); break;
      case 3: x.copy_(matmul(y, any(weights))); break;
      case 4: values.push_back(cat({x.narrow(1, 8, 128), y.narrow(1, 0, 8)}, 1)); break;
      default: values.push_back(matmul(x, any(weights)));
    }
  }
  for (Tensor& part : state) part = any(values).clone();
}

TENON_TEST(waves, random_steps_give_the_results_of_eager_code) {
  const DeviceSession session("cpu");
  const ScopedThreadCount threads(4);
  for (unsigned seed = 0; seed < random_rounds(12); ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    const auto scenario = [&](Trial& trial) {
      const List weights{randn({136, 136}, {float64}) / 12, randn({136, 136}, {float64}) / 12};
      List state(4);
      const StepFunction step = trial.step([&](const List&) {
        stir(seed, state, weights);
        return List();
      });
      for (const std::int64_t rows : {40, 40, 70, 130, 90, 260}) {
        for (Tensor& part : state) part = randn({rows, 136}, {float64});
        step({});
        trial.see(state);
      }
    };
    compared_with_eager(scenario, Trial::Traced, within(1e-10));
  }
}

TENON_TEST(waves, an_optimizer_of_many_parameters_gives_the_same_bits_on_any_number_of_threads) {
  const DeviceSession session("cpu");
  const auto trained = [](int count) {
    const ScopedThreadCount threads(count);
    manual_seed(1);
    List parameters;
    for (std::int64_t i = 0; i < 200; ++i) {
      parameters.push_back(randn({i % 50 == 7 ? 150'000 : 900 + i}, {.requires_grad = true}));
      parameters.back().set_grad(randn_like(parameters.back()));
    }
    const optim::AdamW optimizer(parameters, {.lr = 0.1});
    const auto step = compile([&] {
      clip_grad_norm_(parameters, 1.0);
      optimizer.step();
    });
    for (int call = 0; call < 3; ++call) step();
    return cat(parameters).detach();
  };
  BOOST_CHECK(equal(trained(1), trained(5)));
}

}  // namespace
}  // namespace tenon::test
