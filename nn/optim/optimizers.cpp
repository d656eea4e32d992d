// The update rules. Differences such as 1 - beta are taken in float64: in float32, 1 - 0.999 has four right digits.

#include "core/fail.hpp"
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

Expr running_mean(UpdateRule& rule, const char* name, const Expr& g, double beta) {
  return rule.moment(name, [&](const Expr& mean) { return mean + rule.number(1 - beta) * (g - mean); });
}

Expr running_square(UpdateRule& rule, const char* name, const Expr& g, double beta) {
  return rule.moment(name,
                     [&](const Expr& power) { return rule.number(beta) * power + rule.number(1 - beta) * g * g; });
}

UpdateRule sgd_rule(const char* name, const SGDOptions& options) {
  check_setting(name, "momentum", options.momentum);
  if (!(options.dampening >= 0 && options.dampening <= 1)) {
    fail<ValueError>("{}: dampening must lie in [0, 1], but is {}", name, options.dampening);
  }
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    fail<ValueError>("{}: nesterov needs a momentum above 0 and no dampening", name);
  }
  UpdateRule rule;
  Expr slope = with_l2_penalty(rule, uphill_gradient(options.maximize), options.weight_decay);
  if (options.momentum > 0) {
    const Expr momentum = rule.number(options.momentum);
    const Expr velocity = rule.moment("momentum_buffer", [&](const Expr& old) {
      if (options.dampening == 0) return momentum * old + slope;
      // The first gradient is taken whole.
      return momentum * old +
             rule.coefficient(where(UpdateRule::step() == 1, 1, rule.number(1 - options.dampening))) * slope;
    });
    slope = options.nesterov ? slope + momentum * velocity : velocity;
  }
  rule.finish(name, UpdateRule::parameter() - UpdateRule::lr() * slope);
  return rule;
}

template <class Options>
UpdateRule adam_rule(const char* name, const Options& options) {
  check_setting(name, "beta1", options.beta1, 1);
  check_setting(name, "beta2", options.beta2, 1);
  check_setting(name, "eps", options.eps);
  UpdateRule rule;
  Expr p = UpdateRule::parameter();
  Expr g = uphill_gradient(options.maximize);
  if constexpr (std::is_same_v<Options, AdamWOptions>) {
    p = p * rule.coefficient(1 - UpdateRule::lr() * rule.number(options.weight_decay));
  } else {
    g = with_l2_penalty(rule, g, options.weight_decay);
  }
  const Expr mean = running_mean(rule, "exp_avg", g, options.beta1);
  Expr power = running_square(rule, "exp_avg_sq", g, options.beta2);
  if (options.amsgrad) power = rule.moment("max_exp_avg_sq", [&](const Expr& peak) { return maximum(peak, power); });
  const Expr step_size = rule.coefficient(UpdateRule::lr() / (1 - pow(rule.number(options.beta1), UpdateRule::step())));
  const Expr correction = rule.coefficient(rsqrt(1 - pow(rule.number(options.beta2), UpdateRule::step())));
  rule.finish(name, p - step_size * mean / (sqrt(power) * correction + rule.number(options.eps)));
  return rule;
}

UpdateRule rmsprop_rule(const char* name, const RMSpropOptions& options) {
  check_setting(name, "alpha", options.alpha, 1);
  check_setting(name, "eps", options.eps);
  check_setting(name, "momentum", options.momentum);
  UpdateRule rule;
  const Expr g = with_l2_penalty(rule, uphill_gradient(options.maximize), options.weight_decay);
  Expr power = running_square(rule, "square_avg", g, options.alpha);
  // Under a steady gradient, rounding can take the variance below zero.
  if (options.centered) power = maximum(power - square(running_mean(rule, "grad_avg", g, options.alpha)), 0);
  Expr slope = g / (sqrt(power) + rule.number(options.eps));
  if (options.momentum > 0) {
    slope =
        rule.moment("momentum_buffer", [&](const Expr& old) { return rule.number(options.momentum) * old + slope; });
  }
  rule.finish(name, UpdateRule::parameter() - UpdateRule::lr() * slope);
  return rule;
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

template <class Group, class Options>
Ref<OptimizerState> make_optimizer(const char* name, UpdateRule (&rule)(const char*, const Options&),
                                   const std::vector<Group>& groups, const Options& defaults) {
  std::vector<OptimizerState::Group> resolved;
  for (const Group& group : groups) {
    const Options options = options_of_group(group, defaults);
    check_setting(name, "lr", options.lr);
    check_setting(name, "weight_decay", options.weight_decay);
    resolved.push_back({group.params, options.lr, rule(name, options)});
  }
  return Ref<OptimizerState>::make(name, std::move(resolved));
}

}  // namespace

SGD::SGD(const TensorList& parameters, const SGDOptions& options) : SGD(std::vector{SGDGroup{parameters}}, options) {}
SGD::SGD(const std::vector<SGDGroup>& groups, const SGDOptions& options)
    : Optimizer(make_optimizer("SGD", sgd_rule, groups, options)) {}

Adam::Adam(const TensorList& parameters, const AdamOptions& options)
    : Adam(std::vector{AdamGroup{parameters}}, options) {}
Adam::Adam(const std::vector<AdamGroup>& groups, const AdamOptions& options)
    : Optimizer(make_optimizer("Adam", adam_rule<AdamOptions>, groups, options)) {}

AdamW::AdamW(const TensorList& parameters, const AdamWOptions& options)
    : AdamW(std::vector{AdamWGroup{parameters}}, options) {}
AdamW::AdamW(const std::vector<AdamWGroup>& groups, const AdamWOptions& options)
    : Optimizer(make_optimizer("AdamW", adam_rule<AdamWOptions>, groups, options)) {}

RMSprop::RMSprop(const TensorList& parameters, const RMSpropOptions& options)
    : RMSprop(std::vector{RMSpropGroup{parameters}}, options) {}
RMSprop::RMSprop(const std::vector<RMSpropGroup>& groups, const RMSpropOptions& options)
    : Optimizer(make_optimizer("RMSprop", rmsprop_rule, groups, options)) {}

}  // namespace tenon::optim
