// The continuous distributions whose support has an edge.

#include "nn/distributions/parameters.hpp"

#include <cmath>

namespace tenon::distributions {

using namespace detail;

namespace {

constexpr const char* uniform_fault = "Uniform: low is not below high";
constexpr const char* exponential_fault = "Exponential: a rate is not positive";
constexpr const char* gamma_fault = "Gamma: a concentration or rate is not positive";
constexpr const char* beta_fault = "Beta: a concentration is not positive";
constexpr const char* dirichlet_fault = "Dirichlet: a concentration is not positive";

/// In `dtype`, and never on the edge of the support, where `log_prob` would not be finite.
Tensor above_zero(const Tensor& x, DType dtype) { return clamp_min(cast(x, dtype), finfo(dtype).tiny); }
Tensor inside_unit_interval(const Tensor& x, DType dtype) {
  return clamp_max(above_zero(x, dtype), 1 - finfo(dtype).eps / 2);
}

Tensor beta_concentrations(const Beta& beta) {
  return positive_or<beta_fault>(stack(broadcast_tensors({beta.concentration1, beta.concentration0}), -1));
}

Tensor dirichlet_entropy(const Tensor& a) {
  const Tensor total = a.sum(-1);
  return log_beta(a) + (total - a.size(-1)) * digamma(total) - ((a - 1) * digamma(a)).sum(-1);
}

Shape leading_axes(const Tensor& concentration) {
  require_floating("Dirichlet", concentration.dtype(), "the concentration");
  if (concentration.dim() == 0) fail<ShapeError>("Dirichlet: the concentration needs an axis");
  return spliced(concentration.shape(), concentration.dim() - 1, 1, {});
}

}  // namespace

Uniform::Uniform(const TensorOrScalar& low, const TensorOrScalar& high)
    : Distribution(joint_shape("Uniform", low, high)),
      low(as_parameter("Uniform", low, high)),
      high(as_parameter("Uniform", high, low)) {}

Tensor Uniform::draw(const Shape& shape) const {
  return low + positive_or<uniform_fault>(high - low) * rand(shape, low.options());
}
Tensor Uniform::log_prob(const Tensor& value) const {
  // A draw can round to `high`.
  return where((value >= low) & (value <= high), -entropy(), impossible);
}
Tensor Uniform::entropy() const { return log(positive_or<uniform_fault>(high - low)); }
Tensor Uniform::mean() const { return (low + high) / 2; }
Tensor Uniform::variance() const { return square(high - low) / 12; }

Exponential::Exponential(const TensorOrScalar& rate)
    : Distribution(joint_shape("Exponential", rate, rate)), rate(as_parameter("Exponential", rate, rate)) {}

Tensor Exponential::draw(const Shape& shape) const {
  return rate.new_empty(shape).exponential_() / positive_or<exponential_fault>(rate);
}
Tensor Exponential::log_prob(const Tensor& value) const {
  return where(value < 0, impossible, log(positive_or<exponential_fault>(rate)) - rate * value);
}
Tensor Exponential::entropy() const { return 1 - log(positive_or<exponential_fault>(rate)); }
Tensor Exponential::mean() const { return 1 / rate; }
Tensor Exponential::variance() const { return 1 / square(rate); }

Gamma::Gamma(const TensorOrScalar& concentration, const TensorOrScalar& rate)
    : Distribution(joint_shape("Gamma", concentration, rate)),
      concentration(as_parameter("Gamma", concentration, rate)),
      rate(as_parameter("Gamma", rate, concentration)) {}

Tensor Gamma::draw(const Shape& shape) const {
  const Tensor standard = exp(log_gamma_draws(positive_or<gamma_fault>(concentration), shape));
  return above_zero(standard / positive_or<gamma_fault>(rate), concentration.dtype());
}

Tensor Gamma::log_prob(const Tensor& value) const {
  const Tensor a = positive_or<gamma_fault>(concentration);
  // A value outside must not put NaN into the gradients of the others.
  const Tensor x = where(value < 0, 1, value);
  return where(value < 0, impossible, a * log(positive_or<gamma_fault>(rate)) + xlogy(a - 1, x) - rate * x - lgamma(a));
}

Tensor Gamma::entropy() const {
  const Tensor a = positive_or<gamma_fault>(concentration);
  return a - log(positive_or<gamma_fault>(rate)) + lgamma(a) + (1 - a) * digamma(a);
}
Tensor Gamma::mean() const { return concentration / rate; }
Tensor Gamma::variance() const { return concentration / square(rate); }

Beta::Beta(const TensorOrScalar& concentration1, const TensorOrScalar& concentration0)
    : Distribution(joint_shape("Beta", concentration1, concentration0)),
      concentration1(as_parameter("Beta", concentration1, concentration0)),
      concentration0(as_parameter("Beta", concentration0, concentration1)) {}

Tensor Beta::draw(const Shape& shape) const {
  const Tensor logs = log_gamma_draws(beta_concentrations(*this), spliced({2}, 0, 0, shape));
  return inside_unit_interval(sigmoid(logs.select(-1, 0) - logs.select(-1, 1)), concentration1.dtype());
}

Tensor Beta::log_prob(const Tensor& value) const {
  const Tensor outside = (value < 0) | (value > 1);
  const Tensor x = where(outside, 0.5, value);
  return where(outside, impossible,
               xlogy(concentration1 - 1, x) + xlogy(concentration0 - 1, 1 - x) - log_beta(beta_concentrations(*this)));
}

Tensor Beta::entropy() const { return dirichlet_entropy(beta_concentrations(*this)); }
Tensor Beta::mean() const { return concentration1 / (concentration1 + concentration0); }
Tensor Beta::variance() const { return mean() * (1 - mean()) / (concentration1 + concentration0 + 1); }

Dirichlet::Dirichlet(const Tensor& concentration)
    : Distribution(leading_axes(concentration), concentration.dim() > 0 ? Shape{concentration.size(-1)} : Shape()),
      concentration(concentration) {}

Tensor Dirichlet::draw(const Shape& shape) const {
  return inside_unit_interval(softmax(log_gamma_draws(positive_or<dirichlet_fault>(concentration), shape), -1),
                              concentration.dtype());
}

Tensor Dirichlet::log_prob(const Tensor& value) const {
  check_event("Dirichlet", *this, value);
  const Tensor a = positive_or<dirichlet_fault>(concentration);
  const Tensor outside = (value < 0).any(-1) | (abs(value.sum(-1) - 1) > std::sqrt(finfo(value.dtype()).eps));
  return where(outside, impossible, xlogy(a - 1, where(value < 0, 1, value)).sum(-1) - log_beta(a));
}

Tensor Dirichlet::entropy() const { return dirichlet_entropy(positive_or<dirichlet_fault>(concentration)); }
Tensor Dirichlet::mean() const { return concentration / concentration.sum(-1, true); }
Tensor Dirichlet::variance() const { return mean() * (1 - mean()) / (concentration.sum(-1, true) + 1); }

}  // namespace tenon::distributions
