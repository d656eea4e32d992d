// Random steps, at one size and at many.

#include "tests/compiler/random_step.hpp"

namespace tenon::test {
namespace {

void check_random_steps(unsigned count, const Shape& shape) {
  for (unsigned seed = 0; seed < count; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed << ", " << shape);
    check_as_eager(
        [&](Trial& trial) {
          const Tensor state = randn(shape, {float64});
          const StepFunction step = trial.step([&](const List& x) {
            return RandomStep(seed, {state, x[0], x[0] * state}).run(4 + static_cast<int>(seed % 16));
          });
          for (int call = 0; call < 3; ++call) {
            const Tensor x = randn(shape, {float64});
            trial.see(step({x}));
            trial.see({x, state});
          }
        },
        within(1e-9));
  }
}

TENON_BACKEND_TEST(compiled_equivalence, random_steps) {
  const unsigned share = session.device().id().starts_with("cuda") ? 1 : 6;
  check_random_steps(20 * share, {6, 6});
  check_random_steps(10 * share, {12, 5});
  check_random_steps(2 * share, {300, 70});
}

/// Sizes that are equal, multiples of each other or 1 lead the passes to fusions that other sizes do not allow.
TENON_BACKEND_TEST(compiled_equivalence, random_steps_with_changing_sizes) {
  const unsigned count = random_rounds(session.device().id().starts_with("cuda") ? 6 : 150);
  std::uint64_t resized = 0;
  for (unsigned seed = 0; seed < count; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    const auto scenario = [&](Trial& trial) {
      std::mt19937 random(seed);
      const Tensor state = randn({14, 14}, {float64});
      Tensor part;
      const StepFunction step = trial.step([&](const List& x) {
        return RandomStep(seed, {part, x[0], x[0] * part}).run(3 + static_cast<int>(seed % 12));
      });
      for (int call = 0; call < 16; ++call) {
        const Shape shape{1 + random() % 12, seed % 2 == 0 ? 6 : 2 + random() % 8};
        const Tensor x = randn(shape, {float64});
        part = state.narrow(0, static_cast<int64_t>(random() % 3), shape[0]).narrow(1, 0, shape[1]);
        trial.see(
            step({seed % 5 == 0 && call % 3 == 0 ? state.narrow(0, 1, shape[0]).narrow(1, call % 2, shape[1]) : x}));
        trial.see({x, state});
        state.copy_(tanh(state));
      }
    };
    resized += compared_with_eager(scenario, Trial::Traced, within(1e-8)).total(&CompileStats::resized_pieces);
  }
  if (has_every_kernel()) BOOST_CHECK_GT(resized, 3 * count);
}

}  // namespace
}  // namespace tenon::test
