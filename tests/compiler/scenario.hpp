#pragma once

// Programs that must give the same results with and without `compile`.

#include "tests/support/test.hpp"

#include <deque>

namespace tenon::test {

using List = std::vector<Tensor>;
using StepFunction = std::function<List(const List&)>;

/// One run of a scenario, with its steps either compiled or left as they are.
class Trial {
 public:
  enum Mode : std::uint8_t { Eager, Traced, Frozen };

  explicit Trial(Mode mode) : mode_(mode) {}

  StepFunction step(const StepFunction& function);
  /// Notes the present values, which both runs must agree on.
  void see(const List& tensors);

  Mode mode() const noexcept { return mode_; }
  /// Over all its steps.
  std::uint64_t total(std::uint64_t CompileStats::* count) const;
  const std::vector<std::optional<Array>>& seen() const { return seen_; }

 private:
  Mode mode_;
  std::deque<Compiled<StepFunction>> steps_;
  std::vector<std::optional<Array>> seen_;
};

using Scenario = std::function<void(Trial&)>;

/// Runs `scenario` eagerly and in `mode`, from one seed, and gives the second run.
Trial compared_with_eager(const Scenario& scenario, Trial::Mode mode, Tolerance tolerance = within(2e-5));
/// `compared_with_eager` in both modes, in each of which at least one call must be a replay.
void check_as_eager(const Scenario& scenario, Tolerance tolerance = within(2e-5));

/// A small classifier, with what trains it.
struct Learner {
  Learner();

  static List batch(std::int64_t rows = 6) { return {randn({rows, 4}), randint(0, 3, {rows})}; }
  Tensor loss(const List& batch) const { return cross_entropy(model(batch[0]), batch[1]); }
  /// One whole step; returns the loss.
  List train(const List& batch) const;
  StepFunction training() const {
    return [this](const List& batch) { return train(batch); };
  }
  List gradients() const;

  nn::Sequential model;
  optim::AdamW optimizer;
};

/// The plan of `function`, once its results have been checked against the eager ones.
Plan checked_plan(const StepFunction& function, const List& arguments);
/// The kinds of its kernels, joined by spaces.
std::string kinds_of(const Plan& plan);

}  // namespace tenon::test

/// As `TENON_SCENARIO`, for a function that breaks a frozen step's promise.
#define TENON_TRACED_SCENARIO(suite, name)                                                                          \
  void suite##_##name##_scenario(::tenon::test::Trial& trial);                                                      \
  TENON_BACKEND_TEST(suite, name) {                                                                                 \
    BOOST_CHECK_GT(compared_with_eager(suite##_##name##_scenario, Trial::Traced).total(&CompileStats::replays), 0); \
  }                                                                                                                 \
  void suite##_##name##_scenario(::tenon::test::Trial& trial)

/// A scenario that must give the same values eager and compiled, on each backend.
#define TENON_SCENARIO(suite, name)                                              \
  void suite##_##name##_scenario(::tenon::test::Trial& trial);                   \
  TENON_BACKEND_TEST(suite, name) { check_as_eager(suite##_##name##_scenario); } \
  void suite##_##name##_scenario(::tenon::test::Trial& trial)
