// Muon, groups that join later, and the schedule that follows a metric.

#include "tests/support/test.hpp"

#include <cmath>

namespace tenon::test {

namespace {

TENON_BACKEND_TEST(muon, maps_each_singular_value_through_its_polynomial) {
  const optim::MuonOptions options{.lr = 0.1, .weight_decay = 0.5, .momentum = 0.5, .ns_steps = 2};
  const auto [a, b, c] = options.ns_coefficients;
  for (const bool compiles : {false, true}) {
    const Tensor weight = ones({8, 2}, {.requires_grad = true});
    const optim::Muon optimizer({weight}, options);
    const auto step = [&](const Tensor& slopes) {
      optimizer.zero_grad();
      (weight.diagonal() * slopes).sum().backward();
      optimizer.step();
    };
    const auto compiled = compile(step);
    Line expected{1, 1};
    Line momentum{0, 0};
    for (const Line& slopes : {Line{3, 4}, Line{-8, 1}, Line{1, 2}}) {
      const Tensor given = tensor(slopes, {2}, {float32});
      compiles ? compiled(given) : step(given);
      Line ahead(2);
      for (const int i : {0, 1}) {
        momentum[i] = (momentum[i] + slopes[i]) / 2;
        ahead[i] = (momentum[i] + slopes[i]) / 2;
      }
      for (const int i : {0, 1}) {
        double s = ahead[i] / std::hypot(ahead[0], ahead[1]);
        for (int k = 0; k < options.ns_steps; ++k) s = a * s + b * std::pow(s, 3) + c * std::pow(s, 5);
        // Four times as many rows as columns double the rate.
        expected[i] = 0.95 * expected[i] - 0.2 * s;
      }
      // The iterations are in bfloat16.
      check_values(weight.diagonal(), expected, Tolerance{.absolute = 0.015});
    }
  }
  TENON_CHECK_THROWS(ShapeError, optim::Muon({leaf({1})}), "Muon", "AdamW");
}

TENON_BACKEND_TEST(later_groups, are_trained_and_scheduled_in_every_kind_of_step) {
  for (const bool freezes : {false, true}) {
    const Tensor a = leaf({0});
    const Tensor b = leaf({0});
    const Tensor c = leaf({0});
    const optim::SGD optimizer({a}, 1);
    const optim::ExponentialLR schedule(optimizer, 0.5);
    const auto step = compile(
        [&] {
          for (const Tensor& x : {a, b, c}) x.set_grad({});
          (a + b + c).sum().backward();
          optimizer.step();
          schedule.step();
        },
        {.freeze = freezes});
    for (int i = 0; i < 3; ++i) step();
    const StateDict held = optimizer.state_dict();
    optimizer.add_param_group({.params = {b}, .lr = 8, .maximize = true});
    static_cast<const optim::Optimizer&>(optimizer).add_param_group({.params = {c}});
    for (int i = 0; i < 2; ++i) step();
    check_values(cat({a, b, c}), {-1.9375, 1.5, -0.1875});
    BOOST_CHECK_EQUAL(optimizer.state_dict().at("state.1.step").item<int>(), 2);
    TENON_CHECK_THROWS(ValueError, optimizer.add_param_group({.params = {b}}), "group 1 and group 3");
    BOOST_CHECK_EQUAL(optimizer.group_count(), 3U);
  }
}

TENON_BACKEND_TEST(plateau, lowers_the_rate_after_its_patience_and_resumes_from_its_state) {
  const optim::ReduceLROnPlateauOptions options{
      .factor = 0.5, .patience = 1, .threshold = 0.1, .cooldown = 1, .min_lr = 0.2};
  const optim::SGD optimizer({leaf({0})}, 1);
  StateDict saved = optim::ReduceLROnPlateau(optimizer, options).state_dict();
  Line rates;
  for (const double metric : {10.0, 9.5, 8.0, 8.0, nan, 8.0, 8.0, 8.0, 8.0, 8.0, 8.0}) {
    const optim::ReduceLROnPlateau plateau(optimizer, options);
    plateau.load_state_dict(saved);
    plateau.step(tensor(metric));
    saved = plateau.state_dict();
    rates.push_back(optimizer.lr());
  }
  BOOST_CHECK((rates == Line{1, 1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.25, 0.2}));
  const optim::Schedule plateau = optim::ReduceLROnPlateau(optimizer);
  TENON_CHECK_THROWS(ValueError, plateau.step(), "metric");
  TENON_CHECK_THROWS(ValueError, optim::ChainedScheduler(optimizer, {plateau}), "metric");
  TENON_CHECK_THROWS(ValueError, optim::OneCycleLR(optim::Adagrad({leaf({0})}), 1, 10), "cycle_momentum");
}

}  // namespace

}  // namespace tenon::test
