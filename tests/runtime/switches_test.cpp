// The options that pin a phase of training to the CPU.

#include "tests/support/test.hpp"
#include "tests/support/test_backend.hpp"

namespace tenon::test {
namespace {

struct Training {
  Tensor forward() const { return cross_entropy(model(inputs), labels); }
  void update() const {
    clip_grad_norm_(model.parameters(), 0.1);
    optimizer.step();
    optimizer.zero_grad();
  }

  nn::Sequential model{nn::Linear(5, 7, {.dtype = float64}), nn::Tanh(), nn::Dropout(0.25),
                       nn::Linear(7, 3, {.dtype = float64})};
  optim::AdamW optimizer{model.parameters(), {.lr = 0.05}};
  Tensor inputs = randn({6, 5}, {float64});
  Tensor labels = randint(3, {6});
};

SessionOptions with_switches(unsigned bits) {
  return {.strict = has_every_kernel(),
          .forward_on_cpu = (bits & 1U) != 0,
          .backward_on_cpu = (bits & 2U) != 0,
          .optimizer_on_cpu = (bits & 4U) != 0,
          .activations_on_host = (bits & 8U) != 0};
}

TENON_BACKEND_TEST(switches, every_combination_gives_the_same_results) {
  std::vector<Array> expected;
  for (unsigned bits = 0; bits < 16; ++bits) {
    BOOST_TEST_INFO_SCOPE("switches " << bits);
    session.set_options(with_switches(bits));
    manual_seed(5);
    const Training training;
    for (int step = 0; step < 3; ++step) {
      training.forward().backward();
      training.update();
    }
    const std::vector<Tensor> parameters = training.model.parameters();
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      if (bits == 0) expected.push_back(to_array(parameters[i]));
      BOOST_CHECK_EQUAL(parameters[i].device(), session.device());
      check_close(parameters[i], expected[i]);
    }
  }
}

TENON_TEST(switches, each_moves_its_own_phase) {
  for (const unsigned bits : {0U, 1U, 2U, 4U}) {
    BOOST_TEST_INFO_SCOPE("switches " << bits);
    TestSession gpu;
    const Training training;
    const SessionOptions options = with_switches(bits);
    gpu.session.set_options(options);
    const auto runs_on_cpu = [&](const std::function<void()>& phase) {
      gpu.session.reset_report();
      phase();
      const SessionReport report = gpu.session.report();
      return report.other_launches > report.device_launches;
    };
    Tensor loss;
    BOOST_CHECK_EQUAL(runs_on_cpu([&] { loss = training.forward(); }), options.forward_on_cpu);
    BOOST_CHECK_EQUAL(runs_on_cpu([&] { loss.backward(); }), options.backward_on_cpu);
    BOOST_CHECK_EQUAL(runs_on_cpu([&] { training.update(); }), options.optimizer_on_cpu);
  }
}

TENON_TEST(switches, activations_return_to_the_host) {
  const TestSession gpu({.activations_on_host = true});
  const Tensor x = tensor({{1.0, 2.0}});
  const Tensor y = linear(x, x);
  BOOST_CHECK(y.device().is_cpu());
  BOOST_CHECK_EQUAL(gpu.session.report().device_launches, 1);
  check_values(y, {5});
}

}  // namespace
}  // namespace tenon::test
