#include "nn/optimizer_state.hpp"

#include "autograd/formula.hpp"
#include "autograd/primitives.hpp"
#include "kernels/fail.hpp"
#include "nn/parameters.hpp"
#include "ops/typing.hpp"

namespace tenon {
namespace detail {

void check_setting(const char* optimizer, const char* setting, double value, double beyond) {
  if (!(value >= 0 && value < beyond)) {
    fail<ValueError>("{}: {} must lie in [0, {}), but is {}", optimizer, setting, beyond, value);
  }
}

OptimizerState::OptimizerState(const char* name, const TensorList& parameters, double lr, std::size_t moments_each)
    : parameters_(without_duplicates(parameters)), moments_each_(moments_each) {
  check_setting(name, "lr", lr);
  if (parameters_.empty()) fail<ValueError>("{}: there are no parameters", name);
  for (const Tensor& parameter : parameters_) {
    require_floating(name, parameter.dtype(), "each parameter");
    const View& view = view_of(parameter);
    if (!parameter.is_leaf() || is_broadcast(view.shape, view.strides)) {
      fail<ValueError>("{}: a parameter of shape {} is not a leaf with elements of its own", name, view.shape);
    }
    // Half-precision moments would underflow.
    for (std::size_t i = 0; i < moments_each; ++i) {
      moments_.push_back(make_tensor(filled(*view.device(), view.shape, 0, backend::register_type(view.dtype))));
    }
  }
  DeviceState& device = *view_of(parameters_[0]).device();
  lr_ = make_tensor(filled(device, {}, lr, float64));
  counts_ = make_tensor(filled(device, {parameters_.size() + 1}, 0, int64));
}

void OptimizerState::follow_parameters() const {
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const View& view = view_of(parameters_[i]);
    for (const Tensor& moment : moments_of(i)) relocate(moment, *view.device(), backend::register_type(view.dtype));
  }
  relocate(lr_, *view_of(parameters_[0]).device(), float64);
  relocate(counts_, *view_of(parameters_[0]).device(), int64);
}

void OptimizerState::advance(const View& counts, const View& /*coefficients*/) const {
  static const Formula& increment = builtin("step count", [](const Expr& count) { return count + 1; });
  increment.write(int64, {&counts}, {&counts});
}

void OptimizerState::step() {
  const Override phase(modes.phase, Phase::Optimizer);
  follow_parameters();
  TensorList gradients;
  for (const Tensor& parameter : parameters_) gradients.push_back(parameter.grad());

  // One launch for each run of parameters that have gradients: normally one in all.
  const View& counts = view_of(counts_);
  const std::int64_t slots = counts.numel();
  const View coefficients = current_session().allocate(*counts.device(), {coefficient_count(), slots}, float64);
  const auto is_active = [&](std::int64_t i) { return i + 1 == slots || (i < slots && gradients[i].defined()); };
  for (std::int64_t first = 0; first < slots; ++first) {
    std::int64_t length = 0;
    while (is_active(first + length)) ++length;
    if (length > 0) advance(counts.sliced(0, first, length), coefficients.sliced(1, first, length));
    first += length;
  }
  for (std::int64_t i = 0; i + 1 < slots; ++i) {
    if (is_active(i))
      update(view_of(parameters_[i]), view_of(gradients[i]), moments_of(i), coefficients.selected(1, i));
  }
}

void OptimizerState::reset() {
  for (const Tensor& moment : moments_) moment.zero_();
  counts_.zero_();
}

std::vector<nn::NamedTensor> OptimizerState::state_dict() const {
  follow_parameters();
  std::vector<nn::NamedTensor> state{{"step", step_count()}, {"param_groups.0.lr", lr_}};
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    state.push_back({text("state.{}.step", i), counts_[static_cast<std::int64_t>(i)]});
    const std::array names{moments_each_ == 1 ? "momentum_buffer" : "exp_avg", "exp_avg_sq"};
    for (std::size_t k = 0; k < moments_each_; ++k)
      state.push_back({text("state.{}.{}", i, names[k]), moments_of(i)[k]});
  }
  return state;
}

}  // namespace detail

namespace optim {

detail::OptimizerState& Optimizer::state() const noexcept { return *state_; }
void Optimizer::step() const { state_->step(); }
void Optimizer::reset() const { state_->reset(); }
double Optimizer::lr() const { return state_->lr().item<double>(); }
std::int64_t Optimizer::step_count() const { return state_->step_count().item<std::int64_t>(); }

std::vector<nn::NamedTensor> Optimizer::state_dict() const { return state_->state_dict(); }

void Optimizer::zero_grad() const {
  for (const Tensor& parameter : state_->parameters()) parameter.set_grad({});
}

void Optimizer::set_lr(double lr) const {
  detail::check_setting("set_lr", "lr", lr);
  state_->lr().fill_(lr);
}

void Optimizer::set_lr(const Tensor& lr) const {
  if (lr.numel() != 1) detail::fail<ShapeError>("set_lr: the rate must be one number, not shape {}", lr.shape());
  state_->lr().copy_(lr.detach().reshape({}));
}

}  // namespace optim
}  // namespace tenon
