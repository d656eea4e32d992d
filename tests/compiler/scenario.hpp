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
  explicit Trial(bool compiles) : compiles_(compiles) {}

  StepFunction step(const StepFunction& function);
  /// Notes the present values, which both runs must agree on.
  void see(const List& tensors);

  std::uint64_t replays() const;
  const std::vector<std::optional<Array>>& seen() const { return seen_; }

 private:
  bool compiles_;
  std::deque<Compiled<StepFunction>> steps_;
  std::vector<std::optional<Array>> seen_;
};

/// Runs `scenario` eagerly and compiled, from one seed. At least one call must be a replay.
void check_as_eager(const std::function<void(Trial&)>& scenario, Tolerance tolerance = within(2e-5));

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

/// A scenario that must give the same values eager and compiled, on each backend.
#define TENON_SCENARIO(suite, name)                                              \
  void suite##_##name##_scenario(::tenon::test::Trial& trial);                   \
  TENON_BACKEND_TEST(suite, name) { check_as_eager(suite##_##name##_scenario); } \
  void suite##_##name##_scenario(::tenon::test::Trial& trial)
