// The activation functions.

#include "core/fail.hpp"
#include "ops/composition.hpp"
#include "ops/elementwise.hpp"
#include "ops/in_place.hpp"

#include <tenon/ops/maps.hpp>

#include <algorithm>
#include <numbers>

namespace tenon {

using namespace detail;

namespace {

const Formula& rectifier() {
  static const Formula& formula = builtin("relu", [](const Expr& x) { return relu(x); });
  return formula;
}

/// The derived gradient takes up to twice the arithmetic, and has no one factor that a plan could save.
Expr with_slope(const Expr& value, const Expr& x, const Expr& slope) {
  return with_gradient(value, x, [=](const Expr&, const Expr&, const Expr& g) { return g * slope; });
}

Expr gelu_by_erf(const Expr& x) {
  constexpr double density_at_0 = std::numbers::sqrt2 / 2 * std::numbers::inv_sqrtpi;
  const Expr share = 0.5 * (1 + erf(x * (std::numbers::sqrt2 / 2)));
  return with_slope(x * share, x, share + x * (density_at_0 * exp2(-std::numbers::log2e / 2 * (x * x))));
}

/// (1 + tanh(u)) / 2 is the sigmoid of 2u, which takes half as long and keeps its digits where it is small.
Expr gelu_by_tanh(const Expr& x) {
  constexpr double linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double cubic = 0.044715 * linear;
  constexpr double to_base_2 = -std::numbers::log2e;
  const Expr power = x * (to_base_2 * linear + to_base_2 * cubic * (x * x));
  const Expr gate = with_gradient(1 / (1 + exp2(power)), power, [](const Expr&, const Expr& y, const Expr& g) {
    return g * (1 - y) * y * -std::numbers::ln2;
  });
  const Expr value = x * gate;
  return with_slope(value, x, gate + value * (1 - gate) * (linear + 3 * cubic * (x * x)));
}

/// Its gradient on a bound is 0, unlike that of `clamp`.
Expr saturated(const Expr& x, const Expr& low, const Expr& high) {
  return with_gradient(minimum(maximum(x, low), high), x, [=](const Expr& at, const Expr&, const Expr& g) {
    return where(at <= low || at >= high, 0, g);
  });
}

/// In the dtype of `x`; for integers, the two numbers are truncated.
Tensor with_bounds(const Formula& formula, const Tensor& x, double first, double second) {
  const auto bound = [&](double value) {
    return x.is_floating_point() ? number(value)
                                 : number(static_cast<std::int64_t>(std::clamp(value, -0x1p62, 0x1p62)));
  };
  return formula(Domain{x.shape(), x.dtype()}, {x, bound(first), bound(second)});
}

/// The branch not taken must stay finite, or its zero gradient would turn into NaN.
Expr exponential_unit(const Expr& x, const Expr& scale, const Expr& rate) {
  return where(x <= 0, scale * expm1(where(x <= 0, x, 0) * rate), x);
}

}  // namespace

Tensor relu(const Tensor& x) { return map(rectifier(), Gives::Promoted, {x}); }
const Tensor& detail::relu_(const Tensor& x) { return map_in_place("relu_", rectifier(), Gives::Promoted, x, {x}); }

Tensor silu(const Tensor& x) {
  static const Formula& formula = builtin("silu", [](const Expr& a) {
    const Expr gate = sigmoid(a);
    return with_slope(a * gate, a, gate * (1 + a * (1 - gate)));
  });
  return map(formula, Gives::Floating, {x});
}

Tensor leaky_relu(const Tensor& x, double negative_slope) {
  static const Formula& formula =
      builtin("leaky_relu", [](const Expr& a, const Expr& slope) { return where(a > 0, a, a * slope); });
  return map(formula, Gives::Floating, {x, number(negative_slope)});
}

Tensor elu(const Tensor& x, double alpha) {
  static const Formula& formula =
      builtin("elu", [](const Expr& a, const Expr& scale) { return exponential_unit(a, scale, 1); });
  return map(formula, Gives::Floating, {x, number(alpha)});
}

Tensor gelu(const Tensor& x, const GeluOptions& options) {
  static const Formula& exact = builtin("gelu", gelu_by_erf);
  static const Formula& approximate = builtin("gelu", gelu_by_tanh);
  return map(options.approximate == GeluApproximation::Tanh ? approximate : exact, Gives::Floating, {x});
}

Tensor softplus(const Tensor& x, const SoftplusOptions& options) {
  static const Formula& formula = builtin("softplus", [](const Expr& a, const Expr& beta, const Expr& threshold) {
    return where(beta * a > threshold, a, softplus(beta * a) / beta);
  });
  static const Formula& unscaled =
      builtin("softplus", [](const Expr& a, const Expr& threshold) { return where(a > threshold, a, softplus(a)); });
  if (options.beta == 1) return map(unscaled, Gives::Floating, {x, number(options.threshold)});
  if (options.beta == 0) fail<ValueError>("softplus: beta must not be 0");
  return map(formula, Gives::Floating, {x, number(options.beta), number(options.threshold)});
}

Tensor relu6(const Tensor& x) {
  static const Formula& formula = builtin("relu6", [](const Expr& a) { return saturated(a, 0, 6); });
  return map(formula, Gives::Promoted, {x});
}

Tensor hardsigmoid(const Tensor& x) {
  static const Formula& formula = builtin("hardsigmoid", [](const Expr& a) { return saturated(a + 3, 0, 6) / 6; });
  return map(formula, Gives::Floating, {x});
}

Tensor hardswish(const Tensor& x) {
  static const Formula& formula = builtin("hardswish", [](const Expr& a) { return a * saturated(a + 3, 0, 6) / 6; });
  return map(formula, Gives::Floating, {x});
}

Tensor mish(const Tensor& x) {
  static const Formula& formula = builtin("mish", [](const Expr& a) {
    const Expr gate = tanh(softplus(a));
    return with_slope(a * gate, a, gate + a * (1 - gate * gate) * sigmoid(a));
  });
  return map(formula, Gives::Floating, {x});
}

Tensor selu(const Tensor& x) {
  static const Formula& formula =
      builtin("selu", [](const Expr& a) { return 1.0507009873554805 * exponential_unit(a, 1.6732632423543772, 1); });
  return map(formula, Gives::Floating, {x});
}

Tensor logsigmoid(const Tensor& x) {
  static const Formula& formula = builtin("logsigmoid", [](const Expr& a) { return -softplus(-a); });
  return map(formula, Gives::Floating, {x});
}

Tensor softsign(const Tensor& x) {
  static const Formula& formula = builtin("softsign", [](const Expr& a) { return a / (1 + abs(a)); });
  return map(formula, Gives::Floating, {x});
}

Tensor tanhshrink(const Tensor& x) {
  static const Formula& formula = builtin("tanhshrink", [](const Expr& a) { return a - tanh(a); });
  return map(formula, Gives::Floating, {x});
}

Tensor celu(const Tensor& x, double alpha) {
  static const Formula& formula = builtin("celu", exponential_unit);
  if (alpha == 0) fail<ValueError>("celu: alpha must not be 0");
  return map(formula, Gives::Floating, {x, number(alpha), number(1 / alpha)});
}

Tensor hardtanh(const Tensor& x, double min, double max) {
  static const Formula& formula = builtin("hardtanh", saturated);
  if (!(min <= max)) fail<ValueError>("hardtanh: min {} must not exceed max {}", min, max);
  return with_bounds(formula, x, min, max);
}

Tensor softshrink(const Tensor& x, double lambda) {
  static const Formula& formula = builtin(
      "softshrink", [](const Expr& a, const Expr& limit) { return where(abs(a) <= limit, 0, a - sign(a) * limit); });
  if (!(lambda >= 0)) fail<ValueError>("softshrink: lambda must not be negative, but is {}", lambda);
  return map(formula, Gives::Floating, {x, number(lambda)});
}

Tensor hardshrink(const Tensor& x, double lambda) {
  static const Formula& formula =
      builtin("hardshrink", [](const Expr& a, const Expr& limit) { return where(abs(a) <= limit, 0, a); });
  return map(formula, Gives::Floating, {x, number(lambda)});
}

Tensor threshold(const Tensor& x, double limit, double value) {
  static const Formula& formula = builtin(
      "threshold", [](const Expr& a, const Expr& bound, const Expr& other) { return where(a <= bound, other, a); });
  return with_bounds(formula, x, limit, value);
}

Tensor prelu(const Tensor& x, const Tensor& weight) {
  static const Formula& formula =
      builtin("prelu", [](const Expr& a, const Expr& slope) { return where(a > 0, a, a * slope); });
  if (weight.dim() > 1 || (weight.numel() != 1 && (x.dim() < 2 || weight.numel() != x.size(1)))) {
    fail<ShapeError>("prelu: weight {} must have one element, or one for each channel of input {}", weight.shape(),
                     x.shape());
  }
  const Tensor slopes = weight.numel() == 1 ? reshaped(weight, {}) : aligned_at(weight, 1, x.dim());
  return formula(Domain{x.shape(), floating(x.dtype())}, {x, slopes});
}

Tensor glu(const Tensor& x, std::int64_t axis) {
  static const Formula& formula = builtin("glu", [](const Expr& a, const Expr& gate) { return a * sigmoid(gate); });
  const std::int64_t along = axis_of("glu", axis, x);
  if (x.dim() == 0 || x.size(along) % 2 != 0) fail<ShapeError>("glu: axis {} of {} has no two halves", axis, x.shape());
  const std::vector<Tensor> halves = x.split(Shape{x.size(along) / 2, x.size(along) / 2}, along);
  return map(formula, Gives::Floating, {halves[0], halves[1]});
}

}  // namespace tenon
