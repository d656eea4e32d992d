// The activation functions.

#include "core/fail.hpp"
#include "ops/elementwise.hpp"

#include <tenon/ops/maps.hpp>

#include <numbers>

namespace tenon {

using namespace detail;

namespace {

const Formula& rectifier() {
  static const Formula& formula = builtin("relu", [](const Expr& x) { return relu(x); });
  return formula;
}

Expr gelu_by_tanh(const Expr& x) {
  constexpr double linear = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double cubic = 0.044715 * linear;
  const Expr bend = tanh(x * (linear + cubic * (x * x)));
  const Expr half = 0.5 * x;
  // The derived gradient takes nearly twice the arithmetic.
  return with_gradient(half * (1 + bend), x, [=](const Expr&, const Expr&, const Expr& g) {
    return g * (0.5 * (1 + bend) + half * (1 - bend * bend) * (linear + 3 * cubic * (x * x)));
  });
}

}  // namespace

Tensor relu(const Tensor& x) { return map(rectifier(), Gives::Promoted, {x}); }
Tensor Tensor::relu() const { return tenon::relu(*this); }
const Tensor& Tensor::relu_() const& { return map_in_place("relu_", rectifier(), Gives::Promoted, *this, {*this}); }

Tensor silu(const Tensor& x) {
  static const Formula& formula = builtin("silu", [](const Expr& a) { return a * sigmoid(a); });
  return map(formula, Gives::Floating, {x});
}

Tensor leaky_relu(const Tensor& x, double negative_slope) {
  static const Formula& formula =
      builtin("leaky_relu", [](const Expr& a, const Expr& slope) { return where(a > 0, a, a * slope); });
  return map(formula, Gives::Floating, {x, number(negative_slope)});
}

Tensor elu(const Tensor& x, double alpha) {
  static const Formula& formula = builtin("elu", [](const Expr& a, const Expr& scale) {
    // The branch not taken must stay finite, or its zero gradient would turn into NaN.
    return where(a <= 0, scale * expm1(where(a <= 0, a, 0)), a);
  });
  return map(formula, Gives::Floating, {x, number(alpha)});
}

Tensor gelu(const Tensor& x, const GeluOptions& options) {
  static const Formula& exact =
      builtin("gelu", [](const Expr& a) { return 0.5 * a * (1 + erf(a * (std::numbers::sqrt2 / 2))); });
  static const Formula& approximate = builtin("gelu", gelu_by_tanh);
  return map(options.approximate == GeluApproximation::Tanh ? approximate : exact, Gives::Floating, {x});
}

Tensor softplus(const Tensor& x, const SoftplusOptions& options) {
  static const Formula& formula = builtin("softplus", [](const Expr& a, const Expr& beta, const Expr& threshold) {
    return where(beta * a > threshold, a, softplus(beta * a) / beta);
  });
  if (options.beta == 0) fail<ValueError>("softplus: beta must not be 0");
  return map(formula, Gives::Floating, {x, number(options.beta), number(options.threshold)});
}

}  // namespace tenon
