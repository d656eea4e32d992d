#pragma once

// Learning-rate schedules.

#include <tenon/optim/optimizers.hpp>

#include <functional>
#include <vector>

namespace tenon {
namespace detail {

/// From the number of steps so far, float64 without axes, and each group's initial rate, to each group's rate.
struct RateCurve {
  std::function<Tensor(const Tensor& steps, const Tensor& initial)> rates;
  std::function<Tensor(const Tensor& steps)> momentum{};  ///< Empty if the optimizer keeps its own.
};

struct ScheduleState;

}  // namespace detail

namespace optim {

/// Scales each group's learning rate by a factor of the step number, for as long as it lives. Several on one optimizer
/// combine. The count lives on the device, so `step()` may stand inside or outside a compiled step. Copies share it.
/// Constructors throw `ValueError` for a setting out of range.
class TENON_API Schedule {
 public:
  /// Given the number of steps so far as a float64 tensor without axes, returns the factor, using tensor ops alone.
  using Factor = std::function<Tensor(const Tensor& steps)>;

  Schedule(const Optimizer& optimizer, const Factor& factor);

  /// Call it after the optimizer's. Throws `ValueError` for a schedule that has become a part of another.
  void step() const;
  /// Waits for the device.
  std::int64_t step_count() const;

  /// The live tensors, not copies: `step`, and what a `ReduceLROnPlateau` remembers. The rates are part of the
  /// optimizer's.
  StateDict state_dict() const;
  /// In place, and sets the rates. Throws a `ValueError` that lists every key that does not fit, and then has changed
  /// nothing.
  void load_state_dict(const StateDict& values) const;

  detail::ScheduleState& state() const noexcept;

 protected:
  /// It takes the place of `parts`.
  Schedule(detail::RateCurve curve, const Optimizer& optimizer, const std::vector<Schedule>& parts = {});

  /// Throws `ValueError` if there are none, or one belongs to another optimizer.
  static std::vector<detail::RateCurve> curves_of(const char* name, const Optimizer& optimizer,
                                                  const std::vector<Schedule>& schedules);

 private:
  detail::Ref<detail::ScheduleState> state_;
};

using LambdaLR = Schedule;

/// Rises evenly from 1 / `warmup_steps` of the rate at the first step to all of it at step `warmup_steps`, and stays.
struct TENON_API WarmupLR : Schedule {
  WarmupLR(const Optimizer& optimizer, std::int64_t warmup_steps);
};

/// Falls along half a cosine to the rate `eta_min`, which it reaches after `t_max` steps. Then it rises again.
struct TENON_API CosineAnnealingLR : Schedule {
  CosineAnnealingLR(const Optimizer& optimizer, std::int64_t t_max, double eta_min = 0);
};

/// Multiplies the learning rate by `gamma` after every `step_size` steps.
struct TENON_API StepLR : Schedule {
  StepLR(const Optimizer& optimizer, std::int64_t step_size, double gamma = 0.1);
};

/// Multiplies the learning rate by `gamma` at each milestone, a number of steps.
struct TENON_API MultiStepLR : Schedule {
  MultiStepLR(const Optimizer& optimizer, const std::vector<std::int64_t>& milestones, double gamma = 0.1);
};

/// Multiplies the learning rate by `gamma` at every step.
struct TENON_API ExponentialLR : Schedule {
  ExponentialLR(const Optimizer& optimizer, double gamma);
};

/// Falls along half a cosine towards `eta_min` for `t_0` steps, and starts again, each time for `t_mult` times as long.
struct TENON_API CosineAnnealingWarmRestarts : Schedule {
  CosineAnnealingWarmRestarts(const Optimizer& optimizer, std::int64_t t_0, std::int64_t t_mult = 1,
                              double eta_min = 0);
};

enum class AnnealStrategy : std::uint8_t { Cos, Linear };

struct OneCycleLROptions {
  double pct_start = 0.3;  ///< The share of the steps in which the rate rises.
  AnnealStrategy anneal_strategy = AnnealStrategy::Cos;
  bool cycle_momentum = true;  ///< Moves the momentum, or Adam's `beta1`, against the rate.
  double base_momentum = 0.85;
  double max_momentum = 0.95;
  double div_factor = 25;         ///< The first rate is the highest over this.
  double final_div_factor = 1e4;  ///< The last rate is the first over this.
  bool three_phase = false;       ///< Falls back to the first rate as fast as it rose, and only then to the last.
};

/// Rises to `max_lr`, one for all groups or one for each, and falls until step `total_steps`, where it stays. The
/// optimizer's own rates are replaced.
struct TENON_API OneCycleLR : Schedule {
  OneCycleLR(const Optimizer& optimizer, const std::vector<double>& max_lr, std::int64_t total_steps,
             const OneCycleLROptions& options = {});
  template <detail::Number T>
  OneCycleLR(const Optimizer& optimizer, T max_lr, std::int64_t total_steps, const OneCycleLROptions& options = {})
      : OneCycleLR(optimizer, std::vector<double>(optimizer.group_count(), max_lr), total_steps, options) {}
};

enum class PlateauMode : std::uint8_t { Min, Max };
enum class ThresholdMode : std::uint8_t { Relative, Absolute };

struct ReduceLROnPlateauOptions {
  PlateauMode mode = PlateauMode::Min;
  double factor = 0.1;
  std::int64_t patience = 10;  ///< How many steps without progress pass with no change.
  double threshold = 1e-4;     ///< The least gain that counts as progress.
  ThresholdMode threshold_mode = ThresholdMode::Relative;
  std::int64_t cooldown = 0;  ///< Steps after a change that do not count.
  double min_lr = 0;
  double eps = 1e-8;  ///< A smaller change is not made.
};

/// Multiplies the learning rate by `factor` when a metric has stopped improving. It cannot be a part of another.
class TENON_API ReduceLROnPlateau : public Schedule {
 public:
  explicit ReduceLROnPlateau(const Optimizer& optimizer, const ReduceLROnPlateauOptions& options = {});

  /// Waits for the device. NaN is no progress.
  void step(double metric) const;
  void step(const Tensor& metric) const { step(metric.item<double>()); }

 private:
  ReduceLROnPlateauOptions options_;
};

struct LinearLROptions {
  double start_factor = 1.0 / 3;
  double end_factor = 1;
  std::int64_t total_iters = 5;
};

/// Moves the factor evenly from start to end in `total_iters` steps, and stays there.
struct TENON_API LinearLR : Schedule {
  explicit LinearLR(const Optimizer& optimizer, const LinearLROptions& options = {});
};

/// One schedule after another: at each milestone, a number of steps, the next one starts from its beginning.
/// Step only this one.
struct TENON_API SequentialLR : Schedule {
  SequentialLR(const Optimizer& optimizer, const std::vector<Schedule>& schedules,
               const std::vector<std::int64_t>& milestones);
};

/// Several schedules at once: each takes the rate that the one before it gives as its initial one. Step only this one.
struct TENON_API ChainedScheduler : Schedule {
  ChainedScheduler(const Optimizer& optimizer, const std::vector<Schedule>& schedules);
};

}  // namespace optim
}  // namespace tenon
