// The schedule that follows a metric.

#include "core/fail.hpp"
#include "nn/optim/schedule_state.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/optim/schedules.hpp>

#include <algorithm>

namespace tenon::optim {

using namespace detail;

namespace {

RateCurve level_curve(const ReduceLROnPlateauOptions& options) {
  constexpr const char* name = "ReduceLROnPlateau";
  check_setting(name, "factor", options.factor, 1);
  check_setting(name, "patience", static_cast<double>(options.patience));
  check_setting(name, "threshold", options.threshold);
  check_setting(name, "cooldown", static_cast<double>(options.cooldown));
  check_setting(name, "min_lr", options.min_lr);
  return {[](const Tensor& /*steps*/, const Tensor& initial) { return initial; }};
}

bool is_progress(double metric, double best, const ReduceLROnPlateauOptions& options) {
  const double sign = options.mode == PlateauMode::Min ? -1 : 1;
  const double change = sign * options.threshold;
  return sign * metric >
         sign * (options.threshold_mode == ThresholdMode::Relative ? best * (1 + change) : best + change);
}

}  // namespace

ReduceLROnPlateau::ReduceLROnPlateau(const Optimizer& optimizer, const ReduceLROnPlateauOptions& options)
    : Schedule(level_curve(options), optimizer), options_(options) {
  const double worst = options.mode == PlateauMode::Min ? __builtin_inf() : -__builtin_inf();
  state().memory = {{"best", full({}, worst, {float64, Device::cpu()})},
                    {"num_bad_epochs", zeros({}, {int64, Device::cpu()})},
                    {"cooldown_counter", zeros({}, {int64, Device::cpu()})}};
}

void ReduceLROnPlateau::step(double metric) const {
  const Tensor& best = state().memory.at("best");
  const Tensor& bad_steps = state().memory.at("num_bad_epochs");
  const Tensor& cooldown = state().memory.at("cooldown_counter");
  const bool improves = is_progress(metric, best.item<double>(), options_);
  const auto cooling = cooldown.item<std::int64_t>();
  const std::int64_t bad = improves || cooling > 0 ? 0 : bad_steps.item<std::int64_t>() + 1;
  const bool reduces = bad > options_.patience;
  const Optimizer& optimizer = state().optimizer;
  for (std::size_t group = 0; reduces && group < optimizer.group_count(); ++group) {
    const double old = optimizer.lr(group);
    const double lowered = std::max(old * options_.factor, options_.min_lr);
    if (old - lowered > options_.eps) optimizer.set_lr(lowered, group);
  }
  if (improves) best.fill_(metric);
  bad_steps.fill_(reduces ? 0 : bad);
  cooldown.fill_(reduces ? options_.cooldown : std::max<std::int64_t>(cooling - 1, 0));
  state().steps.add_(1);
}

}  // namespace tenon::optim
