// Runs a scenario eagerly and compiled, and compares the two.

#include "tests/compiler/scenario.hpp"

namespace tenon::test {

StepFunction Trial::step(const StepFunction& function) {
  if (mode_ == Eager) return function;
  return steps_.emplace_back(compile(function, {.freeze = mode_ == Frozen}));
}

void Trial::see(const List& tensors) {
  for (const Tensor& x : tensors) seen_.push_back(x.defined() ? std::optional(to_array(x)) : std::nullopt);
}

std::uint64_t Trial::total(std::uint64_t CompileStats::* count) const {
  std::uint64_t sum = 0;
  for (const Compiled<StepFunction>& step : steps_) sum += step.stats().*count;
  return sum;
}

Trial compared_with_eager(const Scenario& scenario, Trial::Mode mode, Tolerance tolerance) {
  BOOST_TEST_INFO_SCOPE((mode == Trial::Frozen ? "frozen" : "traced"));
  Trial eager(Trial::Eager);
  Trial compiled(mode);
  for (Trial* trial : {&eager, &compiled}) {
    manual_seed(7);
    scenario(*trial);
  }
  BOOST_REQUIRE(!eager.seen().empty());
  BOOST_REQUIRE_EQUAL(compiled.seen().size(), eager.seen().size());
  for (std::size_t i = 0; i < eager.seen().size(); ++i) {
    BOOST_TEST_INFO_SCOPE("value " << i);
    const std::optional<Array>& actual = compiled.seen()[i];
    const std::optional<Array>& expected = eager.seen()[i];
    BOOST_REQUIRE_EQUAL(actual.has_value(), expected.has_value());
    if (actual && expected) check_close(*actual, *expected, tolerance);
  }
  return compiled;
}

void check_as_eager(const Scenario& scenario, Tolerance tolerance) {
  for (const Trial::Mode mode : {Trial::Traced, Trial::Frozen}) {
    BOOST_CHECK_GT(compared_with_eager(scenario, mode, tolerance).total(&CompileStats::replays), 0);
  }
}

Learner::Learner()
    : model{nn::Linear(4, 8), nn::Tanh(), nn::Dropout(0.25), nn::Linear(8, 3)},
      optimizer(model.parameters(), {.lr = 0.05}) {}

List Learner::train(const List& batch) const {
  optimizer.zero_grad();
  const Tensor value = loss(batch);
  value.backward();
  clip_grad_norm_(model.parameters(), 0.5);
  optimizer.step();
  return {value};
}

List Learner::gradients() const {
  List all;
  for (const Tensor& parameter : model.parameters()) all.push_back(parameter.grad());
  return all;
}

Plan checked_plan(const StepFunction& function, const List& arguments) {
  const auto copies = [&] {
    List all;
    for (const Tensor& argument : arguments) all.push_back(argument.clone());
    return all;
  };
  const List eager_arguments = copies();
  const List expected = function(eager_arguments);
  const auto step = compile(function);
  for (int call = 0; call < 3; ++call) {
    const List given = copies();
    const List results = step(given);
    BOOST_REQUIRE_EQUAL(results.size(), expected.size());
    for (std::size_t i = 0; i < results.size(); ++i) check_close(results[i], expected[i]);
    for (std::size_t i = 0; i < given.size(); ++i) check_close(given[i], eager_arguments[i]);
  }
  BOOST_CHECK_EQUAL(step.stats().replays, 2);
  return step.plan();
}

std::string kinds_of(const Plan& plan) {
  std::string kinds;
  for (const Plan::Kernel& kernel : plan.kernels) kinds += (kinds.empty() ? "" : " ") + kernel.kind;
  return kinds;
}

}  // namespace tenon::test
