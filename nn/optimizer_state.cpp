#include "nn/optimizer_state.hpp"

#include "autograd/loss_scale.hpp"
#include "autograd/primitives.hpp"
#include "kernels/fail.hpp"
#include "nn/parameters.hpp"
#include "ops/typing.hpp"

#include <unordered_map>

namespace tenon {
namespace detail {
namespace {

void check_groups_are_apart(const char* name, const std::vector<OptimizerState::Group>& groups) {
  std::unordered_map<const TensorImpl*, std::size_t> group_of;
  for (std::size_t group = 0; group < groups.size(); ++group) {
    for (const Tensor& parameter : groups[group].parameters) {
      const std::size_t first = group_of.try_emplace(&parameter.impl(), group).first->second;
      if (first == group) continue;
      fail<ValueError>("{}: a parameter of shape {} is in both group {} and group {}; a tied weight belongs in one",
                       name, parameter.shape(), first, group);
    }
  }
}

/// One group's element of `rates`, or all of them.
View rates_of_group(const char* op, const Tensor& rates, std::optional<std::size_t> group) {
  if (!group) return view_of(rates);
  if (std::cmp_greater_equal(*group, rates.numel())) {
    fail<IndexError>("{}: there is no group {} in an optimizer with {}", op, *group, rates.numel());
  }
  return view_of(rates).selected(0, static_cast<std::int64_t>(*group));
}

void write_rates(const OptimizerState& state, const View& lr, std::optional<std::size_t> group) {
  static const Formula& twice = builtin("set_lr", [](const Expr& rate) { return std::vector{rate, rate}; });
  const View rates = rates_of_group("set_lr", state.rates(), group);
  const View initial_rates = rates_of_group("set_lr", state.initial_rates(), group);
  twice.write(float64, {&lr}, {&rates, &initial_rates});
}

}  // namespace

void check_setting(const char* optimizer, const char* setting, double value, double beyond) {
  if (!(value >= 0 && value < beyond)) {
    fail<ValueError>("{}: {} must lie in [0, {}), but is {}", optimizer, setting, beyond, value);
  }
}

OptimizerState::OptimizerState(const char* name, std::vector<Group> groups) : groups_(std::move(groups)) {
  check_groups_are_apart(name, groups_);
  std::vector<double> rates;
  for (Group& group : groups_) {
    group.parameters = without_duplicates(group.parameters);
    add_parameters(name, group);
    rates.push_back(group.lr);
  }
  if (parameters_.empty()) fail<ValueError>("{}: there are no parameters", name);
  DeviceState& device = *view_of(parameters_[0]).device();
  rates_ = make_tensor(current_session().upload(device, rates.data(), {rates.size()}, float64));
  initial_rates_ = make_tensor(copied(view_of(rates_), float64));
  counts_ = make_tensor(filled(device, {parameters_.size() + 1}, 0, int64));
}

void OptimizerState::add_parameters(const char* name, const Group& group) {
  for (const Tensor& parameter : group.parameters) {
    require_floating(name, parameter.dtype(), "each parameter");
    const View& view = view_of(parameter);
    if (!parameter.is_leaf() || is_broadcast(view.shape, view.strides)) {
      fail<ValueError>("{}: a parameter of shape {} is not a leaf with elements of its own", name, view.shape);
    }
    parameters_.push_back(parameter);
    TensorList& moments = moments_.emplace_back();
    // Half-precision moments would underflow.
    while (moments.size() < group.rule.moment_names().size()) {
      moments.push_back(make_tensor(filled(*view.device(), view.shape, dense_strides(view.shape, view.strides), 0,
                                           backend::register_type(view.dtype))));
    }
  }
}

void OptimizerState::follow_parameters() const {
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const View& view = view_of(parameters_[i]);
    for (const Tensor& moment : moments_[i]) relocate(moment, *view.device(), backend::register_type(view.dtype));
  }
  DeviceState& device = *view_of(parameters_[0]).device();
  for (const Tensor* numbers : {&rates_, &initial_rates_, &counts_}) relocate(*numbers, device, numbers->dtype());
}

void OptimizerState::step() {
  const Override phase(modes.phase, Phase::Optimizer);
  follow_parameters();
  TensorList gradients;
  for (const Tensor& parameter : parameters_) gradients.push_back(parameter.grad());
  const auto loss_scale = current_session().loss_scale();
  const View proceeds = loss_scale ? loss_scale->judge(gradients) : View();

  // The optimizer's own count goes along with the first group's.
  std::int64_t first = 0;
  std::int64_t end = 1;
  for (std::int64_t i = 0; i < std::ssize(groups_); ++i) {
    end += std::ssize(groups_[i].parameters);
    const View lr = view_of(rates_).selected(0, i);
    step_slots(groups_[i].rule, {lr, loss_scale ? &proceeds : nullptr}, gradients, first, end);
    first = end;
  }
}

void OptimizerState::step_slots(const UpdateRule& rule, const UpdateRule::Shared& shared, const TensorList& gradients,
                                std::int64_t first, std::int64_t end) const {
  const View& counts = view_of(counts_);
  const View coefficients =
      current_session().allocate(*counts.device(), {rule.coefficient_count(), end - first}, float64);
  const auto is_active = [&](std::int64_t slot) { return slot < end && (slot == 0 || gradients[slot - 1].defined()); };
  // One launch for each run of parameters that have gradients: normally one in all.
  for (std::int64_t slot = first; slot < end; ++slot) {
    std::int64_t length = 0;
    while (is_active(slot + length)) ++length;
    if (length > 0) rule.advance(shared, counts.sliced(0, slot, length), coefficients.sliced(1, slot - first, length));
    slot += length;
  }
  for (std::int64_t slot = std::max<std::int64_t>(first, 1); slot < end; ++slot) {
    if (!is_active(slot)) continue;
    const std::int64_t i = slot - 1;
    rule.update(shared, view_of(parameters_[i]), view_of(gradients[i]), moments_[i],
                coefficients.selected(1, slot - first));
  }
}

void OptimizerState::reset() {
  for (const TensorList& moments : moments_) {
    for (const Tensor& moment : moments) moment.zero_();
  }
  counts_.zero_();
}

StateDict OptimizerState::state_dict() const {
  follow_parameters();
  StateDict state{{"step", step_count()}};
  std::int64_t i = 0;
  for (std::int64_t group = 0; group < std::ssize(groups_); ++group) {
    state.emplace(text("param_groups.{}.lr", group), rates_[group]);
    state.emplace(text("param_groups.{}.initial_lr", group), initial_rates_[group]);
    const std::vector<const char*>& names = groups_[group].rule.moment_names();
    for (const std::int64_t end = i + std::ssize(groups_[group].parameters); i < end; ++i) {
      state.emplace(text("state.{}.step", i), counts_[i + 1]);
      for (std::size_t k = 0; k < names.size(); ++k) state.emplace(text("state.{}.{}", i, names[k]), moments_[i][k]);
    }
  }
  return state;
}

}  // namespace detail

namespace optim {

detail::OptimizerState& Optimizer::state() const noexcept { return *state_; }
void Optimizer::step() const { state_->step(); }
void Optimizer::reset() const { state_->reset(); }
std::size_t Optimizer::group_count() const noexcept { return state_->group_count(); }
std::vector<Tensor> Optimizer::parameters() const { return {state_->parameters().begin(), state_->parameters().end()}; }
std::int64_t Optimizer::step_count() const { return state_->step_count().item<std::int64_t>(); }
StateDict Optimizer::state_dict() const { return state_->state_dict(); }

void Optimizer::load_state_dict(const StateDict& values) const {
  detail::load_whole_state("Optimizer", state_dict(), values);
}

double Optimizer::lr(std::size_t group) const {
  return detail::make_tensor(detail::rates_of_group("lr", state_->rates(), group)).item<double>();
}

void Optimizer::zero_grad() const {
  for (const Tensor& parameter : state_->parameters()) parameter.set_grad({});
}

void Optimizer::set_lr(double lr, std::optional<std::size_t> group) const {
  detail::check_setting("set_lr", "lr", lr);
  detail::write_rates(*state_, detail::View::scalar(lr), group);
}

void Optimizer::set_lr(const Tensor& lr, std::optional<std::size_t> group) const {
  if (lr.numel() != 1) detail::fail<ShapeError>("set_lr: the rate must be one number, not shape {}", lr.shape());
  detail::write_rates(*state_, detail::view_of(lr.detach().reshape({})), group);
}

}  // namespace optim
}  // namespace tenon
