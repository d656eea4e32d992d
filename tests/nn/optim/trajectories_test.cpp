// A hundred float64 steps, eager and compiled, against those of tests/fixtures/make_pytorch_trajectories.py.

#include "tests/support/test.hpp"

#include <fstream>
#include <map>

namespace tenon::test {
namespace {

using MakeSchedule = std::function<optim::Schedule(const optim::Optimizer&)>;

struct Trajectory {
  std::string name;
  /// From all parameters, or from the two groups that they fall into.
  std::function<optim::Optimizer(const TensorList& all, const TensorList& first, const TensorList& second)> optimizer;
  MakeSchedule schedule{};
};

template <class Kind, class Options>
Trajectory ungrouped(const char* name, const Options& options, const MakeSchedule& schedule = {}) {
  return {name, [=](const TensorList& all, const TensorList&, const TensorList&) { return Kind(all, options); },
          schedule};
}

template <class Kind, class Options, class Group>
Trajectory grouped(const char* name, const Options& options, const Group& settings) {
  return {name, [=](const TensorList&, const TensorList& first, const TensorList& second) {
            Group other = settings;
            other.params = second;
            return Kind({{.params = first}, other}, options);
          }};
}

Trajectory scheduled(const char* name, const MakeSchedule& schedule) {
  return {name, grouped<optim::AdamW>(name, optim::AdamWOptions{.lr = 0.05}, optim::AdamWGroup{.lr = 0.01}).optimizer,
          schedule};
}

std::vector<Trajectory> trajectories() {
  using namespace optim;
  const AdamGroup adam_group{
      .lr = 0.002, .beta1 = 0.5, .beta2 = 0.7, .eps = 0.1, .weight_decay = 0.4, .amsgrad = true, .maximize = true};
  const RMSpropGroup rmsprop_group{
      .lr = 0.001, .alpha = 0.8, .eps = 0.1, .weight_decay = 0.2, .momentum = 0.3, .centered = true, .maximize = true};
  const SGDGroup sgd_group{.lr = 0.001, .momentum = 0.7, .weight_decay = 0.3, .dampening = 0.4, .maximize = true};
  return {
      ungrouped<SGD>("sgd", SGDOptions{}),
      ungrouped<SGD>("sgd_momentum", SGDOptions{.lr = 0.02, .momentum = 0.9, .weight_decay = 0.1}),
      ungrouped<SGD>("sgd_nesterov", SGDOptions{.lr = 0.02, .momentum = 0.8, .nesterov = true}),
      grouped<SGD>("sgd_groups", SGDOptions{.lr = 0.02, .momentum = 0.5}, sgd_group),
      ungrouped<Adam>("adam", AdamOptions{}),
      ungrouped<Adam>("adam_amsgrad",
                      AdamOptions{.lr = 0.05, .beta1 = 0.8, .beta2 = 0.9, .weight_decay = 0.2, .amsgrad = true}),
      grouped<Adam>("adam_groups", AdamOptions{.lr = 0.03, .weight_decay = 0.1}, adam_group),
      ungrouped<AdamW>("adamw", AdamWOptions{}),
      ungrouped<AdamW>("adamw_amsgrad",
                       AdamWOptions{.lr = 0.05, .beta1 = 0.8, .beta2 = 0.9, .weight_decay = 0.2, .amsgrad = true}),
      grouped<AdamW>("adamw_groups", AdamWOptions{.lr = 0.03, .weight_decay = 0.1}, adam_group),
      ungrouped<RMSprop>("rmsprop", RMSpropOptions{}),
      ungrouped<RMSprop>("rmsprop_centered",
                         RMSpropOptions{.alpha = 0.9, .weight_decay = 0.1, .momentum = 0.5, .centered = true}),
      grouped<RMSprop>("rmsprop_groups", RMSpropOptions{.lr = 0.02}, rmsprop_group),
      ungrouped<Adagrad>("adagrad", 0.01),
      grouped<Adagrad>("adagrad_groups", AdagradOptions{.lr = 0.3, .initial_accumulator_value = 0.5},
                       AdagradGroup{.lr = 0.01, .lr_decay = 0.05, .weight_decay = 0.2, .eps = 0.1, .maximize = true}),
      ungrouped<RAdam>("radam", RAdamOptions{}),
      grouped<RAdam>(
          "radam_groups", RAdamOptions{.lr = 0.03, .weight_decay = 0.1},
          RAdamGroup{
              .lr = 0.002, .beta1 = 0.5, .beta2 = 0.9, .eps = 0.1, .decoupled_weight_decay = true, .maximize = true}),
      ungrouped<SGD>("sgd_one_cycle", SGDOptions{}, [](const Optimizer& x) { return OneCycleLR(x, 0.02, 101); }),
      ungrouped<RMSprop>("rmsprop_one_cycle", RMSpropOptions{},
                         [](const Optimizer& x) { return OneCycleLR(x, 0.002, 101); }),
      scheduled("multi_step", [](const Optimizer& x) { return MultiStepLR(x, {2, 20, 20, 70}, 0.5); }),
      scheduled("exponential", [](const Optimizer& x) { return ExponentialLR(x, 0.97); }),
      scheduled("restarts", [](const Optimizer& x) { return CosineAnnealingWarmRestarts(x, 7); }),
      scheduled("growing_restarts", [](const Optimizer& x) { return CosineAnnealingWarmRestarts(x, 2, 3, 0.001); }),
      scheduled("one_cycle", [](const Optimizer& x) { return OneCycleLR(x, {0.05, 0.02}, 101); }),
      scheduled("three_phases",
                [](const Optimizer& x) {
                  return OneCycleLR(x, 0.05, 101,
                                    {.pct_start = 0.25,
                                     .anneal_strategy = AnnealStrategy::Linear,
                                     .cycle_momentum = false,
                                     .three_phase = true});
                }),
      scheduled("warmup", [](const Optimizer& x) { return WarmupLR(x, 20); }),
      scheduled("cosine", [](const Optimizer& x) { return CosineAnnealingLR(x, 80, 0.001); }),
      scheduled("step", [](const Optimizer& x) { return StepLR(x, 15, 0.5); }),
      scheduled("linear", [](const Optimizer& x) { return LinearLR(x); }),
      scheduled("linear_decay", [](const Optimizer& x) { return LinearLR(x, {1, 0.1, 60}); }),
      scheduled(
          "warmup_cosine",
          [](const Optimizer& x) { return SequentialLR(x, {WarmupLR(x, 10), CosineAnnealingLR(x, 90, 0.002)}, {10}); }),
      scheduled("three_in_turn",
                [](const Optimizer& x) {
                  return SequentialLR(x, {WarmupLR(x, 5), StepLR(x, 10, 0.8), LinearLR(x, {0.5, 0, 50})}, {8, 40});
                }),
      scheduled("chained",
                [](const Optimizer& x) { return ChainedScheduler(x, {WarmupLR(x, 20), StepLR(x, 15, 0.5)}); }),
  };
}

/// By step.
std::map<int, Line> noted_values(const std::string& name) {
  std::ifstream file(data_folder() / "pytorch_trajectories.txt");
  std::map<int, Line> noted;
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(name + " ")) continue;
    std::istringstream fields(line.substr(name.size()));
    int step = 0;
    fields >> step;
    for (double value = 0; fields >> value;) noted[step].push_back(value);
  }
  BOOST_REQUIRE_MESSAGE(noted.contains(100), "no trajectory " << name << " in " << data_folder());
  return noted;
}

void follow_trajectory(const Trajectory& trajectory, bool compiles) {
  BOOST_TEST_INFO_SCOPE((compiles ? "compiled" : "eager"));
  const Tensor a = leaf({1, -2, 0.5});
  const Tensor b = leaf({0.3, -0.7});
  const Tensor c = leaf({1.5});
  const Tensor pace = tensor({0.1, 0.2, 0.3}, {float64});
  const optim::Optimizer optimizer = trajectory.optimizer({a, b, c}, {a}, {b, c});
  const auto schedule = trajectory.schedule ? std::optional(trajectory.schedule(optimizer)) : std::nullopt;
  const optim::EMA average({a, b, c}, {.decay = 0.9});
  const auto train = [&](const Tensor& time, bool uses_c) {
    optimizer.zero_grad();
    const Tensor loss = sum(square(a - sin(pace * time))) + 0.3 * sum(a) * sum(tanh(b)) + sum(square(b));
    (uses_c ? loss + sum(square(c - a[0])) : loss).backward();
    optimizer.step();
    average.update();
    if (schedule) schedule->step();
  };
  const auto compiled = compile(train);

  const std::map<int, Line> noted = noted_values(trajectory.name);
  Line rates(optimizer.group_count());
  for (int step = 1; step <= 100; ++step) {
    for (std::size_t group = 0; group < rates.size(); ++group) rates[group] += optimizer.lr(group);
    const Tensor time = tensor(step, {float64});
    compiles ? compiled(time, step % 3 != 0) : train(time, step % 3 != 0);
    if (!noted.contains(step)) continue;
    BOOST_TEST_INFO_SCOPE("step " << step);
    const Tensor averaged = sum(cat(average.averages())).reshape({1});
    check_values(cat({a, b, c, averaged, leaf(rates)}), noted.at(step), within(1e-11));
  }
  BOOST_CHECK_EQUAL(optimizer.step_count(), 100);
  if (compiles) BOOST_CHECK_GE(compiled.stats().replays, 90);
}

const bool trajectories_added = add_tests_from([] {
  for (const Trajectory& trajectory : trajectories()) {
    add_backend_test("trajectories/" + trajectory.name, [=](DeviceSession&) {
      for (const bool compiles : {false, true}) follow_trajectory(trajectory, compiles);
    });
  }
});

}  // namespace
}  // namespace tenon::test
