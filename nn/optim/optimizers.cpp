// The update rules. Differences such as 1 - beta are taken in float64: in float32, 1 - 0.999 has four right digits.

#include "core/fail.hpp"
#include "nn/optim/muon.hpp"
#include "nn/optim/optimizer_state.hpp"

namespace tenon::optim {

using namespace detail;

namespace {

Expr uphill_gradient(bool maximize) { return maximize ? -UpdateRule::gradient() : UpdateRule::gradient(); }

/// Selected, since 0 times an infinite weight would be NaN.
Expr with_l2_penalty(UpdateRule& rule, const Expr& g, double weight_decay) {
  const Expr decay = rule.number(weight_decay);
  return where(decay == 0, g, g + decay * UpdateRule::parameter());
}

Expr decayed_parameter(UpdateRule& rule, double weight_decay) {
  return UpdateRule::parameter() * rule.coefficient(1 - UpdateRule::lr() * rule.number(weight_decay));
}

/// `share` is that of the new gradient.
Expr running_mean(UpdateRule& rule, const char* name, const Expr& g, const Expr& share) {
  return rule.moment(name, [&](const Expr& mean) { return mean + share * (g - mean); });
}

Expr running_square(UpdateRule& rule, const char* name, const Expr& g, double beta) {
  return rule.moment(name,
                     [&](const Expr& power) { return rule.number(beta) * power + rule.number(1 - beta) * g * g; });
}

void write_rule(UpdateRule& rule, const char* name, const SGDOptions& options) {
  check_setting(name, "momentum", options.momentum);
  if (!(options.dampening >= 0 && options.dampening <= 1)) {
    fail<ValueError>("{}: dampening must lie in [0, 1], but is {}", name, options.dampening);
  }
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    fail<ValueError>("{}: nesterov needs a momentum above 0 and no dampening", name);
  }
  Expr slope = with_l2_penalty(rule, uphill_gradient(options.maximize), options.weight_decay);
  if (options.momentum > 0 || rule.has_scheduled_momentum()) {
    const Expr momentum = rule.momentum(options.momentum);
    const Expr velocity = rule.moment("momentum_buffer", [&](const Expr& old) {
      if (options.dampening == 0) return momentum * old + slope;
      // The first gradient is taken whole.
      return momentum * old +
             rule.coefficient(where(UpdateRule::step() == 1, 1, rule.number(1 - options.dampening))) * slope;
    });
    slope = options.nesterov ? slope + momentum * velocity : velocity;
  }
  rule.finish(name, UpdateRule::parameter() - UpdateRule::lr() * slope);
}

template <class Options>
void check_betas(const char* name, const Options& options) {
  check_setting(name, "beta1", options.beta1, 1);
  check_setting(name, "beta2", options.beta2, 1);
  check_setting(name, "eps", options.eps);
}

/// The rate, corrected for a mean that started at zero.
Expr unbiased_rate(UpdateRule& rule, double beta1) {
  return rule.coefficient(UpdateRule::lr() / (1 - pow(rule.momentum(beta1), UpdateRule::step())));
}

/// For Adam and AdamW.
template <class Options>
void write_rule(UpdateRule& rule, const char* name, const Options& options) {
  check_betas(name, options);
  Expr p = UpdateRule::parameter();
  Expr g = uphill_gradient(options.maximize);
  if constexpr (std::is_same_v<Options, AdamWOptions>) {
    p = decayed_parameter(rule, options.weight_decay);
  } else {
    g = with_l2_penalty(rule, g, options.weight_decay);
  }
  const Expr mean = running_mean(rule, "exp_avg", g, rule.momentum_complement(options.beta1));
  Expr power = running_square(rule, "exp_avg_sq", g, options.beta2);
  if (options.amsgrad) power = rule.moment("max_exp_avg_sq", [&](const Expr& peak) { return maximum(peak, power); });
  const Expr step_size = unbiased_rate(rule, options.beta1);
  const Expr correction = rule.coefficient(rsqrt(1 - pow(rule.number(options.beta2), UpdateRule::step())));
  rule.finish(name, p - step_size * mean / (sqrt(power) * correction + rule.number(options.eps)));
}

void write_rule(UpdateRule& rule, const char* name, const RMSpropOptions& options) {
  check_setting(name, "alpha", options.alpha, 1);
  check_setting(name, "eps", options.eps);
  check_setting(name, "momentum", options.momentum);
  const Expr g = with_l2_penalty(rule, uphill_gradient(options.maximize), options.weight_decay);
  Expr power = running_square(rule, "square_avg", g, options.alpha);
  // Under a steady gradient, rounding can take the variance below zero.
  if (options.centered)
    power = maximum(power - square(running_mean(rule, "grad_avg", g, rule.number(1 - options.alpha))), 0);
  Expr slope = g / (sqrt(power) + rule.number(options.eps));
  if (options.momentum > 0 || rule.has_scheduled_momentum()) {
    slope =
        rule.moment("momentum_buffer", [&](const Expr& old) { return rule.momentum(options.momentum) * old + slope; });
  }
  rule.finish(name, UpdateRule::parameter() - UpdateRule::lr() * slope);
}

void write_rule(UpdateRule& rule, const char* name, const AdagradOptions& options) {
  check_setting(name, "lr_decay", options.lr_decay);
  check_setting(name, "initial_accumulator_value", options.initial_accumulator_value);
  check_setting(name, "eps", options.eps);
  const Expr g = with_l2_penalty(rule, uphill_gradient(options.maximize), options.weight_decay);
  const Expr step = UpdateRule::step();
  const Expr start = rule.coefficient(where(step == 1, rule.number(options.initial_accumulator_value), 0));
  const Expr total = rule.moment("sum", [&](const Expr& old) { return old + start + g * g; });
  const Expr step_size = rule.coefficient(UpdateRule::lr() / (1 + (step - 1) * rule.number(options.lr_decay)));
  rule.finish(name, UpdateRule::parameter() - step_size * g / (sqrt(total) + rule.number(options.eps)));
}

void write_rule(UpdateRule& rule, const char* name, const RAdamOptions& options) {
  check_betas(name, options);
  const bool is_decoupled = options.decoupled_weight_decay;
  const Expr p = decayed_parameter(rule, is_decoupled ? options.weight_decay : 0);
  const Expr g = with_l2_penalty(rule, uphill_gradient(options.maximize), is_decoupled ? 0 : options.weight_decay);
  const Expr mean = running_mean(rule, "exp_avg", g, rule.momentum_complement(options.beta1));
  const Expr power = running_square(rule, "exp_avg_sq", g, options.beta2);
  // The length of the simple moving average that the running square amounts to, now and in the limit.
  const Expr limit = rule.number(2 / (1 - options.beta2) - 1);
  const Expr faded = pow(rule.number(options.beta2), UpdateRule::step());
  const Expr length = limit - 2 * UpdateRule::step() * faded / (1 - faded);
  const Expr rectified = sqrt((1 - faded) * (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length));
  const Expr trust = rule.coefficient(where(length > 5, rectified, 0));
  const Expr scale = where(trust > 0, trust / (sqrt(power) + rule.number(options.eps)), 1);
  rule.finish(name, p - unbiased_rate(rule, options.beta1) * mean * scale);
}

void write_rule(UpdateRule& rule, const char* name, const MuonOptions& options) {
  check_setting(name, "momentum", options.momentum, 1);
  check_setting(name, "eps", options.eps);
  check_setting(name, "ns_steps", options.ns_steps, 100);
  running_mean(rule, "momentum_buffer", UpdateRule::gradient(), rule.momentum_complement(options.momentum));
  const Expr direction = rule.direction([=](const Tensor& gradient, const TensorList& moments, const Tensor& momentum) {
    return muon_direction(gradient, moments[0], momentum.defined() ? TensorOrScalar(momentum) : options.momentum,
                          options);
  });
  rule.finish(name, decayed_parameter(rule, options.weight_decay) - UpdateRule::lr() * direction);
}

SGDOptions options_of_group(const SGDGroup& group, const SGDOptions& options) {
  return {.lr = group.lr.value_or(options.lr),
          .momentum = group.momentum.value_or(options.momentum),
          .weight_decay = group.weight_decay.value_or(options.weight_decay),
          .nesterov = group.nesterov.value_or(options.nesterov),
          .dampening = group.dampening.value_or(options.dampening),
          .maximize = group.maximize.value_or(options.maximize)};
}

template <class Options>
Options options_of_group(const AdamGroup& group, const Options& options) {
  return {.lr = group.lr.value_or(options.lr),
          .beta1 = group.beta1.value_or(options.beta1),
          .beta2 = group.beta2.value_or(options.beta2),
          .eps = group.eps.value_or(options.eps),
          .weight_decay = group.weight_decay.value_or(options.weight_decay),
          .amsgrad = group.amsgrad.value_or(options.amsgrad),
          .maximize = group.maximize.value_or(options.maximize)};
}

RMSpropOptions options_of_group(const RMSpropGroup& group, const RMSpropOptions& options) {
  return {.lr = group.lr.value_or(options.lr),
          .alpha = group.alpha.value_or(options.alpha),
          .eps = group.eps.value_or(options.eps),
          .weight_decay = group.weight_decay.value_or(options.weight_decay),
          .momentum = group.momentum.value_or(options.momentum),
          .centered = group.centered.value_or(options.centered),
          .maximize = group.maximize.value_or(options.maximize)};
}

AdagradOptions options_of_group(const AdagradGroup& group, const AdagradOptions& options) {
  return {.lr = group.lr.value_or(options.lr),
          .lr_decay = group.lr_decay.value_or(options.lr_decay),
          .weight_decay = group.weight_decay.value_or(options.weight_decay),
          .initial_accumulator_value = group.initial_accumulator_value.value_or(options.initial_accumulator_value),
          .eps = group.eps.value_or(options.eps),
          .maximize = group.maximize.value_or(options.maximize)};
}

RAdamOptions options_of_group(const RAdamGroup& group, const RAdamOptions& options) {
  return {.lr = group.lr.value_or(options.lr),
          .beta1 = group.beta1.value_or(options.beta1),
          .beta2 = group.beta2.value_or(options.beta2),
          .eps = group.eps.value_or(options.eps),
          .weight_decay = group.weight_decay.value_or(options.weight_decay),
          .decoupled_weight_decay = group.decoupled_weight_decay.value_or(options.decoupled_weight_decay),
          .maximize = group.maximize.value_or(options.maximize)};
}

MuonOptions options_of_group(const MuonGroup& group, const MuonOptions& options) {
  return {.lr = group.lr.value_or(options.lr),
          .weight_decay = group.weight_decay.value_or(options.weight_decay),
          .momentum = group.momentum.value_or(options.momentum),
          .nesterov = group.nesterov.value_or(options.nesterov),
          .ns_coefficients = group.ns_coefficients.value_or(options.ns_coefficients),
          .eps = group.eps.value_or(options.eps),
          .ns_steps = group.ns_steps.value_or(options.ns_steps),
          .adjust_lr_fn = group.adjust_lr_fn.value_or(options.adjust_lr_fn)};
}

const char* name_of(const SGDOptions& /*kind*/) { return "SGD"; }
const char* name_of(const AdamOptions& /*kind*/) { return "Adam"; }
const char* name_of(const AdamWOptions& /*kind*/) { return "AdamW"; }
const char* name_of(const RMSpropOptions& /*kind*/) { return "RMSprop"; }
const char* name_of(const AdagradOptions& /*kind*/) { return "Adagrad"; }
const char* name_of(const RAdamOptions& /*kind*/) { return "RAdam"; }
const char* name_of(const MuonOptions& /*kind*/) { return "Muon"; }

template <class Options, class Group>
OptimizerState::Group resolved(const Group& group, const Options& defaults) {
  const char* name = name_of(defaults);
  const Options options = options_of_group(group, defaults);
  check_setting(name, "lr", options.lr);
  check_setting(name, "weight_decay", options.weight_decay);
  if constexpr (std::is_same_v<Options, MuonOptions>) check_matrices(group.params);
  return {group.params, options.lr, [=](bool has_scheduled_momentum) {
            UpdateRule rule(has_scheduled_momentum);
            write_rule(rule, name, options);
            return rule;
          }};
}

template <class Options, class Group>
Ref<OptimizerState> make_optimizer(const std::vector<Group>& groups, const Options& defaults) {
  std::vector<OptimizerState::Group> all;
  all.reserve(groups.size());
  for (const Group& group : groups) all.push_back(resolved(group, defaults));
  return Ref<OptimizerState>::make(name_of(defaults), std::move(all), [=](const std::any& settings) {
    const auto* common = std::any_cast<ParamGroup>(&settings);
    if (common == nullptr) return resolved(std::any_cast<const Group&>(settings), defaults);
    return resolved(Group{.params = common->params, .lr = common->lr, .weight_decay = common->weight_decay}, defaults);
  });
}

}  // namespace

template <class Options, class Group>
OptimizerKind<Options, Group>::OptimizerKind(const TensorList& parameters, const Options& options)
    : OptimizerKind(std::vector{Group{parameters}}, options) {}

template <class Options, class Group>
OptimizerKind<Options, Group>::OptimizerKind(const std::vector<Group>& groups, const Options& options)
    : Optimizer(make_optimizer(groups, options)) {}

template <class Options, class Group>
void OptimizerKind<Options, Group>::add_param_group(const Group& group) const {
  state().add_group(group);
}

template struct OptimizerKind<SGDOptions, SGDGroup>;
template struct OptimizerKind<AdamOptions, AdamGroup>;
template struct OptimizerKind<AdamWOptions, AdamWGroup>;
template struct OptimizerKind<RMSpropOptions, RMSpropGroup>;
template struct OptimizerKind<AdagradOptions, AdagradGroup>;
template struct OptimizerKind<RAdamOptions, RAdamGroup>;
template struct OptimizerKind<MuonOptions, MuonGroup>;

}  // namespace tenon::optim
