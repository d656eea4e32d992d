#pragma once

#include "autograd/tensor_impl.hpp"

#include <tenon/optim/optimizers.hpp>

namespace tenon::detail {

/// What an `Optimizer` points to. A kind of optimizer adds its formulas.
class OptimizerState : public Counted {
 public:
  void step();
  void reset();
  std::vector<nn::NamedTensor> state_dict() const;

  const TensorList& parameters() const noexcept { return parameters_; }
  /// Float64, without axes.
  const Tensor& lr() const noexcept { return lr_; }
  Tensor step_count() const { return counts_[-1]; }

 protected:
  OptimizerState(const char* name, const TensorList& parameters, double lr, std::size_t moments_each);

  /// How many float64 numbers `advance` works out for each parameter.
  virtual std::int64_t coefficient_count() const noexcept { return 0; }
  /// Adds 1 to the step counts of some parameters, and fills one row of `coefficients` for each number.
  virtual void advance(const View& counts, const View& coefficients) const;
  virtual void update(const View& parameter, const View& gradient, std::span<const Tensor> moments,
                      const View& coefficients) const = 0;

 private:
  std::span<const Tensor> moments_of(std::size_t parameter) const {
    return {moments_.data() + parameter * moments_each_, moments_each_};
  }
  void follow_parameters() const;

  TensorList parameters_;
  std::size_t moments_each_;
  TensorList moments_;
  Tensor lr_;
  Tensor counts_;  ///< One for each parameter, since one without a gradient sits a step out; then the optimizer's own.
};

/// Throws `ValueError` unless 0 <= `value` < `beyond`.
void check_setting(const char* optimizer, const char* setting, double value, double beyond = __builtin_inf());

}  // namespace tenon::detail
