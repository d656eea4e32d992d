#include "kernels/fail.hpp"
#include "nn/optimizer_state.hpp"

#include <tenon/autograd.hpp>
#include <tenon/ops/creation.hpp>
#include <tenon/ops/maps.hpp>
#include <tenon/optim/schedules.hpp>

namespace tenon::optim {

using detail::fail;

namespace {

Schedule::Factor staircase(std::int64_t step_size, double gamma) {
  if (step_size < 1) fail<ValueError>("StepLR: step_size must be positive, not {}", step_size);
  detail::check_setting("StepLR", "gamma", gamma);
  return [=](const Tensor& steps) { return pow(gamma, floor_divide(steps, step_size)); };
}

}  // namespace

Schedule::Schedule(Optimizer optimizer, Factor factor)
    : optimizer_(std::move(optimizer)),
      factor_(std::move(factor)),
      initial_lr_(optimizer_.state().lr().clone()),
      steps_(zeros_like(initial_lr_)) {
  if (!factor_) fail<ValueError>("Schedule: the factor function is empty");
  apply();
}

void Schedule::step() const {
  steps_ += 1;
  apply();
}

std::vector<nn::NamedTensor> Schedule::state_dict() const { return {{"step", steps_}}; }

void Schedule::apply() const {
  const NoGrad no_grad;
  const Tensor factor = factor_(steps_);
  if (factor.numel() != 1) fail<ShapeError>("Schedule: the factor must be one number, not shape {}", factor.shape());
  optimizer_.state().lr().copy_(initial_lr_ * factor.reshape({}));
}

StepLR::StepLR(const Optimizer& optimizer, std::int64_t step_size, double gamma)
    : Schedule(optimizer, staircase(step_size, gamma)) {}

}  // namespace tenon::optim
