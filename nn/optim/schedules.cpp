// The curves of the learning-rate schedules, and their counts.

#include "core/fail.hpp"
#include "nn/optim/schedule_state.hpp"
#include "runtime/primitives.hpp"

#include <tenon/ops/indexing.hpp>
#include <tenon/ops/maps.hpp>
#include <tenon/optim/schedules.hpp>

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
  return {[=](const Tensor& steps, const Tensor& initial) {
    Tensor rates = curves[0].rates(steps, initial);
    for (std::size_t i = 0; i < milestones.size(); ++i) {
      // All are worked out at every step, but none is shown a step before its first.
      rates = where(steps >= milestones[i], curves[i + 1].rates(maximum(steps - milestones[i], 0), initial), rates);
    }
    return rates;
  }};
}

RateCurve curves_at_once(const std::vector<RateCurve>& curves) {
  return {[=](const Tensor& steps, Tensor rates) {
    for (const RateCurve& curve : curves) rates = curve.rates(steps, rates);
    return rates;
  }};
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
    curves.push_back(schedule.state_->curve);
  }
  return curves;
}

void Schedule::step() const {
  if (state_->is_part) {
    fail<ValueError>("Schedule: this one is part of a SequentialLR or ChainedScheduler; step only that");
  }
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
  return {{"step", state_->steps}};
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

LinearLR::LinearLR(const Optimizer& optimizer, const LinearLROptions& options)
    : Schedule(optimizer, linear_factor(options)) {}

SequentialLR::SequentialLR(const Optimizer& optimizer, const std::vector<Schedule>& schedules,
                           const std::vector<std::int64_t>& milestones)
    : Schedule(curves_in_turn(curves_of("SequentialLR", optimizer, schedules), milestones), optimizer, schedules) {}

ChainedScheduler::ChainedScheduler(const Optimizer& optimizer, const std::vector<Schedule>& schedules)
    : Schedule(curves_at_once(curves_of("ChainedScheduler", optimizer, schedules)), optimizer, schedules) {}

}  // namespace tenon::optim
