// What all optimizers share: the step, the moments and the state dict.

#include "nn/optim/optimizer_state.hpp"

#include "autograd/loss_scale.hpp"
#include "core/fail.hpp"
#include "nn/parameters.hpp"
#include "ops/typing.hpp"
#include "runtime/primitives.hpp"
#include "runtime/transaction.hpp"

#include <tenon/autograd.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/reductions.hpp>

#include <algorithm>
#include <gsl/util>
#include <unordered_map>

namespace tenon {
namespace detail {
namespace {

std::int64_t next_serial() {
  static std::atomic<std::int64_t> last = 0;
  return ++last;
}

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

std::string moment_key(std::size_t parameter, const char* moment) { return text("state.{}.{}", parameter, moment); }

bool has_nonzero(const StateDict& values, const std::string& key) {
  const auto found = values.find(key);
  return found != values.end() && found->second.defined() && any(found->second).item<bool>();
}

}  // namespace

void check_setting(const char* optimizer, const char* setting, double value, double beyond) {
  if (!(value >= 0 && value < beyond)) {
    fail<ValueError>("{}: {} must lie in [0, {}), but is {}", optimizer, setting, beyond, value);
  }
}

OptimizerState::OptimizerState(const char* name, std::vector<Group> groups, Resolver resolver)
    : name_(name), resolver_(std::move(resolver)), serial_(next_serial()), groups_(std::move(groups)) {
  check_groups_are_apart(name, groups_);
  std::vector<double> rates;
  for (Group& group : groups_) {
    admit(group);
    list_parameters(rates.size());
    rates.push_back(group.lr);
  }
  if (parameters_.empty()) fail<ValueError>("{}: there are no parameters", name);
  DeviceState& device = *view_of(parameters_[0]).device();
  rates_ = LearningRates(device, rates);
  counts_ = make_tensor(filled(device, {parameters_.size() + 1}, 0, int64));
}

void OptimizerState::admit(Group& group) const {
  group.parameters = without_duplicates(group.parameters);
  for (const Tensor& parameter : group.parameters) {
    require_inexact(name_, parameter.dtype(), "each parameter");
    const View& view = view_of(parameter);
    if (!parameter.is_leaf() || is_broadcast(view.shape, view.strides) || overlaps_itself(view.shape, view.strides)) {
      fail<ValueError>("{}: a parameter of shape {} is not a leaf with elements of its own", name_, view.shape);
    }
  }
}

void OptimizerState::list_parameters(std::size_t group) {
  for (const Tensor& parameter : groups_[group].parameters) parameters_.push_back(parameter);
  group_of_.resize(parameters_.size(), group);
  moments_.resize(parameters_.size());
}

void OptimizerState::add_group(const std::any& settings) {
  std::vector<Group> groups = groups_;
  Group& group = groups.emplace_back(resolver_(settings));
  check_groups_are_apart(name_, groups);
  admit(group);
  if (groups_[0].rule.has_scheduled_momentum()) group.rule = group.make_rule(true);
  follow_parameters();
  const LastingAs lifetime(counts_);
  Tensor counts = pad(counts_, {0, group.parameters.size()});
  rates_.add_group(group.lr);

  counts_ = std::move(counts);
  groups_ = std::move(groups);
  serial_ = next_serial();
  list_parameters(groups_.size() - 1);
}

void OptimizerState::schedule_momentum(const char* schedule) {
  if (!groups_[0].make_rule(true).reads_scheduled_momentum()) {
    fail<ValueError>("{}: {} has no momentum to cycle; set cycle_momentum to false", schedule, name_);
  }
  for (Group& group : groups_) group.rule = group.make_rule(true);
  serial_ = next_serial();
  // A rule that had no momentum gains a buffer, as its last moment.
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    if (!moments_[i].empty() && moments_[i].size() < moment_names(i).size()) {
      moments_[i].push_back(zero_moments(i).back());
    }
  }
}

TensorList OptimizerState::directions(const TensorList& gradients) {
  TensorList found;
  if (!groups_[0].rule.direction()) return found;
  const NoGrad no_grad;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const UpdateRule::Direction& direction = groups_[group_of_[i]].rule.direction();
    found.push_back(gradients[i].defined() ? direction(gradients[i], moments_[i], rates_.momentum()) : Tensor());
  }
  return found;
}

const std::vector<const char*>& OptimizerState::moment_names(std::size_t parameter) const {
  return groups_[group_of_[parameter]].rule.moment_names();
}

TensorList OptimizerState::zero_moments(std::size_t parameter) const {
  const View& view = view_of(parameters_[parameter]);
  const LastingAs lifetime(counts_);
  TensorList moments;
  // Half-precision moments would underflow.
  while (moments.size() < moment_names(parameter).size()) {
    moments.push_back(make_tensor(filled(*view.device(), view.shape, dense_strides(view.shape, view.strides), 0,
                                         backend::register_type(view.dtype))));
  }
  return moments;
}

bool OptimizerState::has_all_moments() const {
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    if (moments_[i].size() != moment_names(i).size()) return false;
  }
  return true;
}

void OptimizerState::follow_parameters() const {
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const View& view = view_of(parameters_[i]);
    const DType dtype = backend::register_type(view.dtype);
    for (const Tensor& moment : moments_[i]) {
      const View& kept = view_of(moment);
      if (kept.device() != view.device() || kept.dtype != dtype) relocate(moment, *view.device(), dtype);
    }
  }
  DeviceState& device = *view_of(parameters_[0]).device();
  rates_.move_to(device);
  relocate(counts_, device, int64);
}

void OptimizerState::step() {
  const Override phase(modes.phase, Phase::Optimizer);
  follow_parameters();
  SmallVector<std::size_t, 8> newcomers;
  const auto undo = gsl::finally([&] {
    for (const std::size_t i : newcomers) moments_[i].clear();
  });
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    if (!gradient_of(parameters_[i]).defined() || moments_[i].size() == moment_names(i).size()) continue;
    newcomers.push_back(i);
    moments_[i] = zero_moments(i);
  }
  const View& rates = view_of(rates_.current());
  const auto loss_scale = loss_scale_of(parameters_, current_session());

  const bool may_repeat = may_repeat_loops() && !loss_scale && !groups_[0].rule.direction();
  LibraryLoop loop;
  if (may_repeat) {
    describe(loop, rates);
    if (modes.recorder->repeat_loop(loop)) return newcomers.clear();
  }

  TensorList gradients;
  gradients.reserve(parameters_.size());
  for (const Tensor& parameter : parameters_) gradients.push_back(parameter.grad());
  const TensorList step_directions = directions(gradients);
  Transaction all_or_none(parameters_.size() + groups_.size());
  const View proceeds = loss_scale ? loss_scale->judge(gradients) : View();

  // The optimizer's own count goes along with the first group's.
  std::int64_t first = 0;
  std::int64_t end = 1;
  for (std::int64_t i = 0; i < std::ssize(groups_); ++i) {
    end += std::ssize(groups_[i].parameters);
    const View lr = rates.selected(0, i);
    step_slots(groups_[i].rule, {lr, loss_scale ? &proceeds : nullptr, rates_.momentum()}, gradients, step_directions,
               first, end);
    first = end;
  }
  newcomers.clear();
  all_or_none.commit();
  if (may_repeat) modes.recorder->end_loop(loop);
}

void OptimizerState::describe(LibraryLoop& loop, const View& rates) const {
  loop.add_to_key(Word::of("Optimizer::step").integer, serial_);
  loop.operands = {&rates, &view_of(counts_)};
  if (rates_.momentum().defined()) loop.operands.push_back(&view_of(rates_.momentum()));
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const Tensor& gradient = gradient_of(parameters_[i]);
    if (!gradient.defined()) {
      loop.add_to_key(i);
      continue;
    }
    loop.operands.append(std::array{&view_of(parameters_[i]), &view_of(gradient)});
    for (const Tensor& moment : moments_[i]) loop.operands.push_back(&view_of(moment));
  }
}

void OptimizerState::step_slots(const UpdateRule& rule, const UpdateRule::Shared& shared, const TensorList& gradients,
                                const TensorList& directions, std::int64_t first, std::int64_t end) const {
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
    rule.update(shared, view_of(parameters_[i]), view_of(gradients[i]), directions.empty() ? Tensor() : directions[i],
                moments_[i], coefficients.selected(1, slot - first));
  }
}

void OptimizerState::reset() {
  for (const TensorList& moments : moments_) {
    for (const Tensor& moment : moments) moment.zero_();
  }
  counts_.zero_();
}

StateDict OptimizerState::counts_and_rates() {
  follow_parameters();
  StateDict state{{"step", step_count()}};
  for (std::int64_t group = 0; group < std::ssize(groups_); ++group) {
    state.emplace(text("param_groups.{}.lr", group), rates_.current()[group]);
    state.emplace(text("param_groups.{}.initial_lr", group), rates_.initial()[group]);
  }
  for (std::int64_t i = 0; i < std::ssize(parameters_); ++i) state.emplace(text("state.{}.step", i), counts_[i + 1]);
  return state;
}

StateDict OptimizerState::state_dict() {
  StateDict state = counts_and_rates();
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    for (std::size_t k = 0; k < moments_[i].size(); ++k)
      state.emplace(moment_key(i, moment_names(i)[k]), moments_[i][k]);
  }
  return state;
}

OptimizerState::Loading OptimizerState::plan_loading(StateDict& values) {
  Loading loading{targets_of(counts_and_rates()), moments_};
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    std::vector<std::string> keys;
    for (const char* name : moment_names(i)) keys.push_back(moment_key(i, name));
    const Shape& shape = parameters_[i].shape();
    const auto is_given = [&](const std::string& key) { return values.contains(key); };
    const auto is_blank = [&](const std::string& key) {
      return !is_given(key) || (values[key].defined() && values[key].shape() == shape && !has_nonzero(values, key));
    };
    TensorList& moments = loading.moments[i];
    const bool is_settled = keys.empty() || (!moments.empty() && std::ranges::any_of(keys, is_given));
    // A parameter that has never had a gradient has no moments, or in checkpoint format 1, zeros.
    if (!is_settled && !has_nonzero(values, text("state.{}.step", i)) && std::ranges::all_of(keys, is_blank)) {
      for (const std::string& key : keys) values.erase(key);
      // In place, since compiled steps hold them.
      for (std::size_t k = 0; k < moments.size(); ++k) {
        values[keys[k]] = make_tensor(filled(*view_of(moments[k]).device(), {}, 0, float32).expanded(shape));
      }
    } else if (moments.empty()) {
      moments = zero_moments(i);
    }
    for (std::size_t k = 0; k < moments.size(); ++k) loading.targets.push_back({keys[k], moments[k]});
  }
  return loading;
}

}  // namespace detail

namespace optim {

detail::OptimizerState& Optimizer::state() const noexcept { return *state_; }
void Optimizer::step() const { state_->step(); }
void Optimizer::reset() const { state_->reset(); }
void Optimizer::add_param_group(const ParamGroup& group) const { state_->add_group(group); }
std::size_t Optimizer::group_count() const noexcept { return state_->group_count(); }
std::vector<Tensor> Optimizer::parameters() const { return {state_->parameters().begin(), state_->parameters().end()}; }
std::int64_t Optimizer::step_count() const { return state_->step_count().item<std::int64_t>(); }
StateDict Optimizer::state_dict() const { return state_->state_dict(); }

void Optimizer::load_state_dict(const StateDict& values) const {
  StateDict fitted = values;
  detail::OptimizerState::Loading loading = state_->plan_loading(fitted);
  detail::load_whole_state("Optimizer", loading.targets, fitted);
  state_->finish_loading(std::move(loading));
  state_->rates().update();
}

double Optimizer::lr(std::size_t group) const {
  return detail::make_tensor(detail::LearningRates::of_group("lr", state_->rates().current(), group)).item<double>();
}

void Optimizer::zero_grad() const {
  for (const Tensor& parameter : state_->parameters()) parameter.set_grad({});
}

void Optimizer::set_lr(double lr, std::optional<std::size_t> group) const {
  detail::check_setting("set_lr", "lr", lr);
  state_->rates().set(detail::View::scalar(lr), group);
}

void Optimizer::set_lr(const Tensor& lr, std::optional<std::size_t> group) const {
  if (lr.numel() != 1) detail::fail<ShapeError>("set_lr: the rate must be one number, not shape {}", lr.shape());
  state_->rates().set(detail::view_of(lr.detach().reshape({})), group);
}

}  // namespace optim
}  // namespace tenon
