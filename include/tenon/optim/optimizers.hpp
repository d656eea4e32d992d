#pragma once

// SGD, Adam, AdamW and RMSprop.

#include <tenon/state_dict.hpp>

#include <cstdint>
#include <optional>
#include <vector>

namespace tenon {
namespace detail {
class OptimizerState;
}

/// Scales all gradients by one factor, so that their joint 2-norm is at most `max_norm`. Returns that norm before
/// scaling, NaN included, as a tensor on the device: nothing waits.
TENON_API Tensor clip_grad_norm_(const TensorList& parameters, double max_norm);
/// Clamps each element of each gradient to [-`clip_value`, `clip_value`]. NaN stays.
TENON_API void clip_grad_value_(const TensorList& parameters, double clip_value);

namespace optim {

/// A cheap handle to an optimizer; copies share it. All that changes between steps lives on the parameters' device,
/// and follows a parameter that moves. A parameter that is listed twice is updated once.
///
/// Each kind takes either parameters or groups of them. A group's settings replace the options for its parameters:
///
///     tn::optim::AdamW({{.params = matrices}, {.params = biases, .weight_decay = 0}}, {.lr = 3e-4});
///
/// Constructors throw `ValueError` for a setting out of range, and for a parameter in two groups.
class TENON_API Optimizer {
 public:
  /// Updates each parameter that has a gradient. It leaves all parameters, moments and counts as they are if it runs
  /// out of memory, or if the loss was scaled and a gradient is not finite.
  void step() const;
  /// Makes every gradient undefined.
  void zero_grad() const;

  std::size_t group_count() const noexcept;
  /// Of all groups, in order.
  std::vector<Tensor> parameters() const;

  /// For one group, or for all. It takes effect in compiled steps too, and schedules go on from it: halving the rate
  /// halves all later ones. Throws `ValueError` unless `lr` is finite and not negative, and `IndexError` for a bad
  /// group.
  void set_lr(double lr, std::optional<std::size_t> group = {}) const;
  /// From a tensor of one element, such as an argument of a compiled step. Nothing waits, so its value is not checked.
  void set_lr(const Tensor& lr, std::optional<std::size_t> group = {}) const;
  /// Reading a rate or the count waits for the device.
  double lr(std::size_t group = 0) const;
  std::int64_t step_count() const;
  /// Sets the step count and the moments back to zero.
  void reset() const;

  /// The live tensors, not copies: `step`, `param_groups.<g>.lr`, `param_groups.<g>.initial_lr`, and for
  /// each parameter `state.<i>.step` and, from its first gradient on, moments such as `state.<i>.exp_avg`.
  StateDict state_dict() const;
  /// In place. Throws a `ValueError` that lists every key that does not fit, and then has changed nothing.
  void load_state_dict(const StateDict& values) const;

  detail::OptimizerState& state() const noexcept;

 protected:
  explicit Optimizer(detail::Ref<detail::OptimizerState> state) noexcept : state_(std::move(state)) {}

 private:
  detail::Ref<detail::OptimizerState> state_;
};

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
  double dampening = 0;
  bool maximize = false;
};

struct SGDGroup {
  TensorList params{};
  std::optional<double> lr{};
  std::optional<double> momentum{};
  std::optional<double> weight_decay{};
  std::optional<bool> nesterov{};
  std::optional<double> dampening{};
  std::optional<bool> maximize{};
};

struct TENON_API SGD : Optimizer {
  explicit SGD(const TensorList& parameters, const SGDOptions& options = {});
  explicit SGD(const std::vector<SGDGroup>& groups, const SGDOptions& options = {});
};

struct AdamOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
  bool maximize = false;
};

struct AdamGroup {
  TensorList params{};
  std::optional<double> lr{};
  std::optional<double> beta1{};
  std::optional<double> beta2{};
  std::optional<double> eps{};
  std::optional<double> weight_decay{};
  std::optional<bool> amsgrad{};
  std::optional<bool> maximize{};
};

/// Its weight decay is added to the gradient.
struct TENON_API Adam : Optimizer {
  explicit Adam(const TensorList& parameters, const AdamOptions& options = {});
  explicit Adam(const std::vector<AdamGroup>& groups, const AdamOptions& options = {});
};

struct AdamWOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
  bool maximize = false;
};

using AdamWGroup = AdamGroup;

/// Adam with decoupled weight decay.
struct TENON_API AdamW : Optimizer {
  explicit AdamW(const TensorList& parameters, const AdamWOptions& options = {});
  explicit AdamW(const std::vector<AdamWGroup>& groups, const AdamWOptions& options = {});
};

struct RMSpropOptions {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
  bool maximize = false;
};

struct RMSpropGroup {
  TensorList params{};
  std::optional<double> lr{};
  std::optional<double> alpha{};
  std::optional<double> eps{};
  std::optional<double> weight_decay{};
  std::optional<double> momentum{};
  std::optional<bool> centered{};
  std::optional<bool> maximize{};
};

struct TENON_API RMSprop : Optimizer {
  explicit RMSprop(const TensorList& parameters, const RMSpropOptions& options = {});
  explicit RMSprop(const std::vector<RMSpropGroup>& groups, const RMSpropOptions& options = {});
};

}  // namespace optim
}  // namespace tenon
