#pragma once

#include <tenon/nn/module.hpp>

#include <cstdint>

namespace tenon {
namespace detail {
class OptimizerState;
}

/// Scales all gradients by one factor, so that their joint 2-norm is at most `max_norm`. Returns that norm before
/// scaling, NaN included, as a tensor on the device: nothing waits.
TENON_API Tensor clip_grad_norm_(const TensorList& parameters, double max_norm);

namespace optim {

/// A cheap handle to an optimizer; copies share it. All that changes between steps lives on the parameters' device,
/// and follows a parameter that moves. A parameter that is listed twice is updated once.
class TENON_API Optimizer {
 public:
  /// Updates each parameter that has a gradient.
  void step() const;
  /// Makes every gradient undefined.
  void zero_grad() const;

  /// Takes effect in compiled steps too. Throws `ValueError` unless `lr` is finite and not negative.
  void set_lr(double lr) const;
  /// From a tensor of one element, such as an argument of a compiled step. Nothing waits, so its value is not checked.
  void set_lr(const Tensor& lr) const;
  /// These two wait for the device.
  double lr() const;
  std::int64_t step_count() const;
  /// Sets the step count and the moments back to zero.
  void reset() const;

  /// The live state, to read or to `copy_` into: `step`, `param_groups.<g>.lr`, `param_groups.<g>.initial_lr`, and for
  /// each parameter `state.<i>.step` and its moments under PyTorch's names, such as `state.<i>.exp_avg`.
  std::vector<nn::NamedTensor> state_dict() const;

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
};

struct TENON_API SGD : Optimizer {
  explicit SGD(const TensorList& parameters, const SGDOptions& options = {});
};

struct AdamWOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;
};

/// Adam with decoupled weight decay.
struct TENON_API AdamW : Optimizer {
  explicit AdamW(const TensorList& parameters, const AdamWOptions& options = {});
};

}  // namespace optim
}  // namespace tenon
