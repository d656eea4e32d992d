#pragma once

#include <tenon/optim/optimizers.hpp>

#include <functional>

namespace tenon::optim {

/// Sets an optimizer's learning rate to its initial one times a factor of the step number. The count lives on the
/// device, so `step()` may stand inside or outside a compiled step. Copies share the count.
class TENON_API Schedule {
 public:
  /// Given the number of steps so far as a float64 tensor without axes, returns the factor, using tensor ops alone.
  using Factor = std::function<Tensor(const Tensor& steps)>;

  Schedule(Optimizer optimizer, Factor factor);

  void step() const;

  /// The live state, to read or to `copy_` into: `step`. The rates are part of the optimizer's.
  std::vector<nn::NamedTensor> state_dict() const;

 private:
  void apply() const;

  Optimizer optimizer_;
  Factor factor_;
  Tensor initial_lr_;
  Tensor steps_;
};

/// Multiplies the learning rate by `gamma` after every `step_size` steps.
struct TENON_API StepLR : Schedule {
  StepLR(const Optimizer& optimizer, std::int64_t step_size, double gamma = 0.1);
};

}  // namespace tenon::optim
