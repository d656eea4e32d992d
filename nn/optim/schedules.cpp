// The curves of the learning-rate schedules, and their counts.

#include "core/fail.hpp"
#include "nn/optim/schedule_state.hpp"
#include "runtime/primitives.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/maps.hpp>
#include <tenon/optim/schedules.hpp>

#include <cmath>
#include <numbers>

namespace tenon::optim {

using namespace detail;

namespace {

void check_duration(const char* schedule, const char* setting, std::int64_t steps) {
  if (steps < 1) fail<ValueError>("{}: {} must be positive, not {}", schedule, setting, steps);
}

RateCurve factor_curve(const Schedule::Factor& function) {
  if (!function) fail<ValueError>("Schedule: the factor function is empty");
  return {[function](const Tensor& steps, const Tensor& initial) {
    const Tensor factor = function(steps);
    if (factor.numel() != 1) fail<ShapeError>("Schedule: the factor must be one number, not shape {}", factor.shape());
    return initial * factor.reshape({});
  }};
}

Schedule::Factor warmup_factor(std::int64_t warmup_steps) {
  check_duration("WarmupLR", "warmup_steps", warmup_steps);
  return [=](const Tensor& steps) { return minimum((steps + 1) / warmup_steps, 1); };
}

RateCurve cosine_curve(std::int64_t t_max, double eta_min) {
  check_duration("CosineAnnealingLR", "t_max", t_max);
  check_setting("CosineAnnealingLR", "eta_min", eta_min);
  const double pace = std::numbers::pi / static_cast<double>(t_max);
  return {[=](const Tensor& steps, const Tensor& initial) {
    return eta_min + (initial - eta_min) * ((1 + cos(steps * pace)) / 2);
  }};
}

Schedule::Factor staircase_factor(std::int64_t step_size, double gamma) {
  check_duration("StepLR", "step_size", step_size);
  check_setting("StepLR", "gamma", gamma);
  return [=](const Tensor& steps) { return pow(gamma, floor_divide(steps, step_size)); };
}

Schedule::Factor milestone_factor(const std::vector<std::int64_t>& milestones, double gamma) {
  check_setting("MultiStepLR", "gamma", gamma);
  return [=](const Tensor& steps) {
    Tensor factor = ones_like(steps);
    for (const std::int64_t milestone : milestones) factor = where(steps >= milestone, factor * gamma, factor);
    return factor;
  };
}

Schedule::Factor exponential_factor(double gamma) {
  check_setting("ExponentialLR", "gamma", gamma);
  return [=](const Tensor& steps) { return pow(gamma, steps); };
}

RateCurve restarting_curve(std::int64_t t_0, std::int64_t t_mult, double eta_min) {
  constexpr const char* name = "CosineAnnealingWarmRestarts";
  check_duration(name, "t_0", t_0);
  check_duration(name, "t_mult", t_mult);
  check_setting(name, "eta_min", eta_min);
  const auto progress = [=](const Tensor& steps) {
    if (t_mult == 1) return steps % t_0 / t_0;
    // The periods are a geometric series. Half a step keeps rounding away from their ends.
    const Tensor restarts = floor(log1p((steps + 0.5) / t_0 * (t_mult - 1)) / std::log(static_cast<double>(t_mult)));
    const Tensor period = round(t_0 * pow(t_mult, restarts));
    return (steps - (period - t_0) / (t_mult - 1)) / period;
  };
  return {[=](const Tensor& steps, const Tensor& initial) {
    return eta_min + (initial - eta_min) * ((1 + cos(progress(steps) * std::numbers::pi)) / 2);
  }};
}

/// Passes from each of `values` to the next, which it reaches at the step in `ends`.
Schedule::Factor annealed(const std::vector<double>& values, const std::vector<double>& ends, AnnealStrategy strategy) {
  return [=](const Tensor& steps) {
    Tensor value = full_like(steps, values[0]);
    for (std::size_t i = 0; i < ends.size(); ++i) {
      const double start = i == 0 ? 0 : ends[i - 1];
      Tensor progress = ends[i] > start ? clamp((steps - start) / (ends[i] - start), 0, 1) : ones_like(steps);
      if (strategy == AnnealStrategy::Cos) progress = (1 - cos(progress * std::numbers::pi)) / 2;
      value = where(steps > start, values[i] + (values[i + 1] - values[i]) * progress, value);
    }
    return value;
  };
}

/// Also makes `max_lr` the optimizer's rates, of which the curve is a factor.
RateCurve start_one_cycle(const Optimizer& optimizer, const std::vector<double>& max_lr, std::int64_t total_steps,
                          const OneCycleLROptions& options) {
  constexpr const char* name = "OneCycleLR";
  check_duration(name, "total_steps", total_steps);
  if (max_lr.size() != optimizer.group_count()) {
    fail<ValueError>("{}: {} groups need as many rates, not {}", name, optimizer.group_count(), max_lr.size());
  }
  for (const double lr : max_lr) check_setting(name, "max_lr", lr);
  if (!(options.pct_start >= 0 && options.pct_start <= 1)) {
    fail<ValueError>("{}: pct_start must lie in [0, 1], but is {}", name, options.pct_start);
  }
  if (!(options.div_factor > 0 && options.final_div_factor > 0)) {
    fail<ValueError>("{}: div_factor and final_div_factor must be positive", name);
  }
  check_setting(name, "base_momentum", options.base_momentum, 1);
  check_setting(name, "max_momentum", options.max_momentum, 1);

  const auto total = static_cast<double>(total_steps);
  const double peak = options.pct_start * total - 1;
  const double first = 1 / options.div_factor;
  std::vector ends{peak, total - 1};
  std::vector factors{first, 1.0, first / options.final_div_factor};
  std::vector momenta{options.max_momentum, options.base_momentum, options.max_momentum};
  if (options.three_phase) {
    ends.insert(ends.begin() + 1, 2 * peak);
    factors.insert(factors.begin() + 2, first);
    momenta.push_back(options.max_momentum);
  }
  RateCurve curve = factor_curve(annealed(factors, ends, options.anneal_strategy));
  if (options.cycle_momentum) {
    optimizer.state().schedule_momentum(name);
    curve.momentum = annealed(momenta, ends, options.anneal_strategy);
  }
  for (std::size_t group = 0; group < max_lr.size(); ++group) {
    optimizer.state().rates().initial()[static_cast<std::int64_t>(group)] = max_lr[group];
  }
  return curve;
}

Schedule::Factor linear_factor(const LinearLROptions& options) {
  check_setting("LinearLR", "start_factor", options.start_factor);
  check_setting("LinearLR", "end_factor", options.end_factor);
  check_duration("LinearLR", "total_iters", options.total_iters);
  return [=](const Tensor& steps) {
    return options.start_factor + (options.end_factor - options.start_factor) * minimum(steps / options.total_iters, 1);
  };
}

RateCurve curves_in_turn(const std::vector<RateCurve>& curves, const std::vector<std::int64_t>& milestones) {
  if (milestones.size() + 1 != curves.size()) {
    fail<ValueError>("SequentialLR: {} schedules need {} milestones, not {}", curves.size(), curves.size() - 1,
                     milestones.size());
  }
  std::int64_t previous = 0;
  for (const std::int64_t milestone : milestones) {
    if (milestone < previous) {
      fail<ValueError>("SequentialLR: milestones count from 0 and must not fall, but {} follows {}", milestone,
                       previous);
    }
    previous = milestone;
  }
  RateCurve whole{[=](const Tensor& steps, const Tensor& initial) {
    Tensor rates = curves[0].rates(steps, initial);
    for (std::size_t i = 0; i < milestones.size(); ++i) {
      // All are worked out at every step, but none is shown a step before its first.
      rates = where(steps >= milestones[i], curves[i + 1].rates(maximum(steps - milestones[i], 0), initial), rates);
    }
    return rates;
  }};
  for (std::size_t i = 0; i < curves.size(); ++i) {
    if (!curves[i].momentum) continue;
    const std::int64_t start = i == 0 ? 0 : milestones[i - 1];
    whole.momentum = [start, earlier = whole.momentum, own = curves[i].momentum](const Tensor& steps) {
      const Tensor momentum = own(maximum(steps - start, 0));
      return earlier ? where(steps >= start, momentum, earlier(steps)) : momentum;
    };
  }
  return whole;
}

RateCurve curves_at_once(const std::vector<RateCurve>& curves) {
  RateCurve whole{[=](const Tensor& steps, Tensor rates) {
    for (const RateCurve& curve : curves) rates = curve.rates(steps, rates);
    return rates;
  }};
  for (const RateCurve& curve : curves) {
    if (curve.momentum) whole.momentum = curve.momentum;
  }
  return whole;
}

}  // namespace

Schedule::Schedule(const Optimizer& optimizer, const Factor& factor) : Schedule(factor_curve(factor), optimizer) {}

Schedule::Schedule(RateCurve curve, const Optimizer& optimizer, const std::vector<Schedule>& parts) {
  LearningRates& rates = optimizer.state().rates();
  const Tensor steps = make_tensor(filled(*view_of(rates.initial()).device(), {}, 0, int64));
  state_ = Ref<ScheduleState>::make(LearningRates::Term{std::move(curve), steps}, optimizer);
  rates.add(*state_);
  for (const Schedule& part : parts) {
    rates.remove(*part.state_);
    part.state_->is_part = true;
  }
  rates.update();
}

std::vector<RateCurve> Schedule::curves_of(const char* name, const Optimizer& optimizer,
                                           const std::vector<Schedule>& schedules) {
  if (schedules.empty()) fail<ValueError>("{}: there are no schedules", name);
  std::vector<RateCurve> curves;
  for (const Schedule& schedule : schedules) {
    if (&schedule.state_->optimizer.state() != &optimizer.state()) {
      fail<ValueError>("{}: schedule {} belongs to another optimizer", name, curves.size());
    }
    if (!schedule.state_->memory.empty()) {
      fail<ValueError>("{}: schedule {} is a ReduceLROnPlateau, which needs a metric; step it beside this one", name,
                       curves.size());
    }
    curves.push_back(schedule.state_->curve);
  }
  return curves;
}

void Schedule::step() const {
  if (state_->is_part) {
    fail<ValueError>("Schedule: this one is part of a SequentialLR or ChainedScheduler; step only that");
  }
  if (!state_->memory.empty()) fail<ValueError>("Schedule: this one is a ReduceLROnPlateau, whose step takes a metric");
  const Override phase(modes.phase, Phase::Optimizer);
  // The count goes last, since the user's factor may throw.
  const Tensor next = state_->steps + 1;
  state_->rates().update(state_.get(), next);
  state_->steps.copy_(next);
}

ScheduleState& Schedule::state() const noexcept { return *state_; }
std::int64_t Schedule::step_count() const { return state_->steps.item<std::int64_t>(); }

StateDict Schedule::state_dict() const {
  state_->optimizer.state().follow_parameters();
  StateDict state = state_->memory;
  state.emplace("step", state_->steps);
  return state;
}

void Schedule::load_state_dict(const StateDict& values) const {
  load_whole_state("Schedule", targets_of(state_dict()), values);
  state_->rates().update();
}

WarmupLR::WarmupLR(const Optimizer& optimizer, std::int64_t warmup_steps)
    : Schedule(optimizer, warmup_factor(warmup_steps)) {}

CosineAnnealingLR::CosineAnnealingLR(const Optimizer& optimizer, std::int64_t t_max, double eta_min)
    : Schedule(cosine_curve(t_max, eta_min), optimizer) {}

StepLR::StepLR(const Optimizer& optimizer, std::int64_t step_size, double gamma)
    : Schedule(optimizer, staircase_factor(step_size, gamma)) {}

MultiStepLR::MultiStepLR(const Optimizer& optimizer, const std::vector<std::int64_t>& milestones, double gamma)
    : Schedule(optimizer, milestone_factor(milestones, gamma)) {}

ExponentialLR::ExponentialLR(const Optimizer& optimizer, double gamma)
    : Schedule(optimizer, exponential_factor(gamma)) {}

CosineAnnealingWarmRestarts::CosineAnnealingWarmRestarts(const Optimizer& optimizer, std::int64_t t_0,
                                                         std::int64_t t_mult, double eta_min)
    : Schedule(restarting_curve(t_0, t_mult, eta_min), optimizer) {}

OneCycleLR::OneCycleLR(const Optimizer& optimizer, const std::vector<double>& max_lr, std::int64_t total_steps,
                       const OneCycleLROptions& options)
    : Schedule(start_one_cycle(optimizer, max_lr, total_steps, options), optimizer) {}

LinearLR::LinearLR(const Optimizer& optimizer, const LinearLROptions& options)
    : Schedule(optimizer, linear_factor(options)) {}

SequentialLR::SequentialLR(const Optimizer& optimizer, const std::vector<Schedule>& schedules,
                           const std::vector<std::int64_t>& milestones)
    : Schedule(curves_in_turn(curves_of("SequentialLR", optimizer, schedules), milestones), optimizer, schedules) {}

ChainedScheduler::ChainedScheduler(const Optimizer& optimizer, const std::vector<Schedule>& schedules)
    : Schedule(curves_at_once(curves_of("ChainedScheduler", optimizer, schedules)), optimizer, schedules) {}

}  // namespace tenon::optim
