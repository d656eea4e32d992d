#pragma once

// The optimizers, and gradient clipping.

#include <tenon/state_dict.hpp>

#include <array>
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

/// The settings that a group of any kind of optimizer has.
struct ParamGroup {
  TensorList params{};
  std::optional<double> lr{};
  std::optional<double> weight_decay{};
};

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

  /// Settings that it leaves out come from the optimizer's options, and schedules apply to it at their present step.
  /// Throws as the constructors do, and then has changed nothing.
  void add_param_group(const ParamGroup& group) const;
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

/// The constructors that every kind has. An instance is exported only if both its arguments are.
template <class Options, class Group>
struct TENON_API OptimizerKind : Optimizer {
  explicit OptimizerKind(const TensorList& parameters, const Options& options = {});
  explicit OptimizerKind(const std::vector<Group>& groups, const Options& options = {});
  template <detail::Number T>
  OptimizerKind(const TensorList& parameters, T lr) : OptimizerKind(parameters, Options{static_cast<double>(lr)}) {}
  template <detail::Number T>
  OptimizerKind(const std::vector<Group>& groups, T lr) : OptimizerKind(groups, Options{static_cast<double>(lr)}) {}

  void add_param_group(const Group& group) const;
};

struct TENON_API SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
  double dampening = 0;
  bool maximize = false;
};

struct TENON_API SGDGroup {
  TensorList params{};
  std::optional<double> lr{};
  std::optional<double> momentum{};
  std::optional<double> weight_decay{};
  std::optional<bool> nesterov{};
  std::optional<double> dampening{};
  std::optional<bool> maximize{};
};

struct SGD : OptimizerKind<SGDOptions, SGDGroup> {
  using OptimizerKind::OptimizerKind;
};

struct TENON_API AdamOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
  bool maximize = false;
};

struct TENON_API AdamGroup {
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
struct Adam : OptimizerKind<AdamOptions, AdamGroup> {
  using OptimizerKind::OptimizerKind;
};

struct TENON_API AdamWOptions {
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
struct AdamW : OptimizerKind<AdamWOptions, AdamWGroup> {
  using OptimizerKind::OptimizerKind;
};

struct TENON_API RMSpropOptions {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
  bool maximize = false;
};

struct TENON_API RMSpropGroup {
  TensorList params{};
  std::optional<double> lr{};
  std::optional<double> alpha{};
  std::optional<double> eps{};
  std::optional<double> weight_decay{};
  std::optional<double> momentum{};
  std::optional<bool> centered{};
  std::optional<bool> maximize{};
};

struct RMSprop : OptimizerKind<RMSpropOptions, RMSpropGroup> {
  using OptimizerKind::OptimizerKind;
};

struct TENON_API AdagradOptions {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  bool maximize = false;
};

struct TENON_API AdagradGroup {
  TensorList params{};
  std::optional<double> lr{};
  std::optional<double> lr_decay{};
  std::optional<double> weight_decay{};
  std::optional<double> initial_accumulator_value{};
  std::optional<double> eps{};
  std::optional<bool> maximize{};
};

struct Adagrad : OptimizerKind<AdagradOptions, AdagradGroup> {
  using OptimizerKind::OptimizerKind;
};

struct TENON_API RAdamOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  bool decoupled_weight_decay = false;
  bool maximize = false;
};

struct TENON_API RAdamGroup {
  TensorList params{};
  std::optional<double> lr{};
  std::optional<double> beta1{};
  std::optional<double> beta2{};
  std::optional<double> eps{};
  std::optional<double> weight_decay{};
  std::optional<bool> decoupled_weight_decay{};
  std::optional<bool> maximize{};
};

/// Adam that steps by momentum alone until its estimate of the variance can be trusted.
struct RAdam : OptimizerKind<RAdamOptions, RAdamGroup> {
  using OptimizerKind::OptimizerKind;
};

/// The factor on the rate for a matrix: sqrt(max(1, rows / columns)), or 0.2 * sqrt(max(rows, columns)), which suits
/// rates that were tuned for AdamW.
enum class MuonScale : std::uint8_t { Original, MatchRmsAdamW };

struct TENON_API MuonOptions {
  double lr = 1e-3;
  double weight_decay = 0.1;  ///< Decoupled.
  double momentum = 0.95;
  bool nesterov = true;
  std::array<double, 3> ns_coefficients = {3.4445, -4.775, 2.0315};
  double eps = 1e-7;
  int ns_steps = 5;
  MuonScale adjust_lr_fn = MuonScale::Original;
};

struct TENON_API MuonGroup {
  TensorList params{};
  std::optional<double> lr{};
  std::optional<double> weight_decay{};
  std::optional<double> momentum{};
  std::optional<bool> nesterov{};
  std::optional<std::array<double, 3>> ns_coefficients{};
  std::optional<double> eps{};
  std::optional<int> ns_steps{};
  std::optional<MuonScale> adjust_lr_fn{};
};

/// Steps along the momentum, orthogonalised by Newton-Schulz iterations in bfloat16. It takes only matrices.
struct Muon : OptimizerKind<MuonOptions, MuonGroup> {
  using OptimizerKind::OptimizerKind;
};

}  // namespace optim
}  // namespace tenon
