// How schedules combine with each other, with `set_lr` and with loading. The expected rates are PyTorch's.

#include "tests/io/file_support.hpp"

namespace tenon::test {
namespace {

optim::SGD unit_rate() { return optim::SGD({leaf({0})}, {.lr = 1}); }

/// The rates of eight steps, each of which ends with `advance`.
Tensor rates_of(const optim::Optimizer& optimizer, const std::function<void(int)>& advance) {
  Line rates;
  for (int step = 0; step < 8; ++step) {
    rates.push_back(optimizer.lr());
    advance(step);
  }
  return tensor(rates);
}

Tensor rates_with_a_halving(const optim::Optimizer& optimizer, const optim::Schedule& schedule) {
  return rates_of(optimizer, [&](int step) {
    schedule.step();
    if (step == 3) optimizer.set_lr(optimizer.lr() / 2);
  });
}

TENON_BACKEND_TEST(learning_rates, a_schedule_goes_on_from_set_lr) {
  const optim::SGD first = unit_rate();
  check_values(rates_with_a_halving(first, optim::StepLR(first, 3, 0.5)), {1, 1, 1, 0.5, 0.25, 0.25, 0.125, 0.125});
  const optim::SGD second = unit_rate();
  check_values(rates_with_a_halving(second, optim::CosineAnnealingLR(second, 10, 0.1)),
               {1, 0.9779754323328191, 0.9140576474687263, 0.8145033635316129, 0.34452882373436317, 0.2868033988749895,
                0.22907797401561583, 0.17700311593816231},
               within(1e-13));

  const optim::SGD third = unit_rate();
  const optim::LinearLR from_zero(third, {.start_factor = 0, .total_iters = 2});
  third.set_lr(third.lr() / 2);
  from_zero.step();
  BOOST_CHECK_EQUAL(third.lr(), 0.5);
}

TENON_BACKEND_TEST(learning_rates, two_schedules_combine_at_their_own_counts) {
  for (const bool compiles : {false, true}) {
    const optim::SGD optimizer = unit_rate();
    const optim::LinearLR each_step(optimizer, {.start_factor = 0.25, .total_iters = 3});
    const optim::StepLR each_epoch(optimizer, 1, 0.5);
    const auto compiled = frozen([&] { each_step.step(); });
    const auto advance = [&](int step) {
      compiles ? compiled() : each_step.step();
      if (step % 2 == 1) each_epoch.step();
    };
    check_values(rates_of(optimizer, advance), {0.25, 0.5, 0.375, 0.5, 0.25, 0.25, 0.125, 0.125});
  }
}

TENON_BACKEND_TEST(learning_rates, only_live_outermost_schedules_count) {
  const optim::SGD optimizer = unit_rate();
  {
    const optim::WarmupLR warmup(optimizer, 2);
    const optim::SequentialLR both(optimizer, {warmup, optim::StepLR(optimizer, 1, 0.5)}, {2});
    const auto step = frozen([&] { both.step(); });
    check_values(rates_of(optimizer, [&](int /*step*/) { step(); }), {0.5, 1, 1, 0.5, 0.25, 0.125, 0.0625, 0.03125});
    TENON_CHECK_THROWS(ValueError, warmup.step(), "SequentialLR");
    {
      const optim::LinearLR later(optimizer, {.start_factor = 4});
      step();
      BOOST_CHECK_EQUAL(optimizer.lr(), 4.0 / 128);
    }
    BOOST_CHECK_EQUAL(optimizer.lr(), 1.0 / 128);
    step();
  }
  BOOST_CHECK_EQUAL(optimizer.lr(), 1.0 / 256);
}

TENON_BACKEND_TEST(learning_rates, loading_in_any_order_gives_the_scheduled_rate) {
  const ScratchFile scratch;
  const optim::SGD saved = unit_rate();
  const optim::StepLR saved_schedule(saved, 3, 0.5);
  for (int step = 0; step < 7; ++step) saved_schedule.step();
  save_checkpoint(scratch.path, {.optimizer = saved, .schedule = saved_schedule});

  // Letters make the schedule, load it, or load the optimizer; capitals do so from the file.
  for (const std::string_view order : {"ms", "mS", "oms", "OmS", "mos", "mOS", "mso", "mSO"}) {
    BOOST_TEST_INFO_SCOPE(order);
    const optim::SGD optimizer = unit_rate();
    std::optional<optim::Schedule> schedule;
    for (const char action : order) {
      if (action == 'm') schedule = optim::StepLR(optimizer, 3, 0.5);
      if (action == 's' && schedule) schedule->load_state_dict(saved_schedule.state_dict());
      if (action == 'S') load_checkpoint(scratch.path, {.schedule = schedule});
      if (action == 'o') optimizer.load_state_dict(saved.state_dict());
      if (action == 'O') load_checkpoint(scratch.path, {.optimizer = optimizer});
    }
    optimizer.parameters()[0].sum().backward();
    optimizer.step();
    check_values(optimizer.parameters()[0], {-0.25}, exact);
  }
}

}  // namespace
}  // namespace tenon::test
