// Draws from the gamma distribution without waiting for the device, and differentiates the draws.

#include "nn/distributions/parameters.hpp"

#include <tenon/autograd.hpp>

namespace tenon::detail {

namespace {

/// By the rejection method of Marsaglia and Tsang, for a concentration of at least 1. A round accepts more than 95%,
/// so fewer than 4 in 10^11 draws get past all of them; those keep a value near the mode.
Tensor accepted_draws(const Tensor& concentration) {
  constexpr int rounds = 8;
  const Tensor d = concentration - 1.0 / 3;
  const Tensor c = rsqrt(9 * d);
  Tensor draws = d;
  for (int round = 0; round < rounds; ++round) {
    const Tensor x = randn_like(d);
    const Tensor root = 1 + c * x;
    const Tensor v = root * root * root;
    // A negative v makes the bound NaN, which rejects.
    draws = where(log(rand_like(d)) < 0.5 * x * x + d * (1 - v + log(v)), d * v, draws);
  }
  return draws;
}

/// How a draw x moves with the concentration a at a fixed quantile: -(dF/da) / f(x). That is an integral over the
/// nearer tail t = x e^u, which the trapezoidal rule takes after a double exponential change of variable.
Tensor slope_at_fixed_quantile(const Tensor& concentration, const Tensor& draws) {
  constexpr double spacing = 0.125;
  const Tensor nodes = arange(-26, 34, draws.options()) * spacing;
  const Tensor distances = exp(nodes - exp(-nodes));
  const Tensor a = concentration.unsqueeze(-1);
  const Tensor x = draws.unsqueeze(-1);
  const Tensor width = (where(x < a, -1, 1) / (abs(x - a) + sqrt(maximum(a, x)))).detach();
  const Tensor u = width * distances;
  const Tensor terms = (log(x) + u - digamma(a)) * exp(a * u - x * expm1(u));
  return draws * (terms * u * (1 + exp(-nodes))).sum(-1) * spacing;
}

}  // namespace

Tensor log_gamma_draws(const Tensor& concentration, const Shape& shape) {
  static const CustomOp& draw = *new CustomOp(  // Never destroyed, so that it serves static destructors too.
      "Gamma::rsample", [](const TensorList& inputs) { return TensorList{accepted_draws(inputs[0])}; },
      [](const CustomOp::Context& context) {
        return TensorList{context.grad_outputs[0] * slope_at_fixed_quantile(context.inputs[0], context.outputs[0])};
      });
  const Tensor a = cast(concentration, float64).expand(shape);
  // Below 1, a draw for a + 1 times U^(1 / a) has the distribution. That factor alone would underflow.
  const Tensor is_small = a < 1;
  return log(draw({where(is_small, a + 1, a)})[0]) + where(is_small, log1p(-rand(shape, a.options())) / a, 0);
}

}  // namespace tenon::detail
