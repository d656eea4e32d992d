// Functions of one operand.

#include "autograd/core_ops.hpp"
#include "ops/elementwise.hpp"

#include <tenon/ops/maps.hpp>

#include <limits>
#include <numbers>

namespace tenon {

using namespace detail;

namespace {

template <Expr (*function)(const Expr&)>
Tensor unary(const char* name, Gives gives, const Tensor& x) {
  return mapped_by<function>(name, gives, x);
}

/// One that takes complex tensors too.
template <Expr (*function)(const Expr&), Expr (*complex_function)(const Expr&) = function>
Tensor analytic(const char* name, Gives gives, const Tensor& x) {
  static const Formula& formula = complex_builtin(name, function, complex_function);
  return map(formula, gives, {x});
}

/// Its gradient reads the result, so that a program may change the input in place.
Expr one_over(const Expr& x) {
  return with_gradient(1 / x, x, [](const Expr&, const Expr& y, const Expr& g) { return -g * y * y; });
}
Expr fraction_of(const Expr& x) { return x - trunc(x); }
Expr in_radians(const Expr& x) { return x * (std::numbers::pi / 180); }
Expr in_degrees(const Expr& x) { return x * (180 / std::numbers::pi); }

Expr cardinal_sine(const Expr& x) {
  const Expr turn = std::numbers::pi * x;
  // Near 0 the derivatives of the quotient would cancel, so its series takes over.
  const Expr is_small = abs(turn) < 0.5;
  const Expr near = square(where(is_small, turn, 0));
  const Expr far = where(is_small, 1, turn);
  Expr series = 1;
  for (int k = 8; k > 0; --k) series = 1 - near * (1.0 / (2 * k * (2 * k + 1))) * series;
  return where(is_small, series, sin(far) / far);
}

// The real rules for these two gradients would take the wrong root.
Expr asinh_by_asin(const Expr& z) { return -times_i(asin(times_i(z))); }
Expr acosh_by_two_roots(const Expr& z) {
  return with_gradient(acosh(z), z,
                       [](const Expr& at, const Expr&, const Expr& g) { return g * rsqrt(at - 1) * rsqrt(at + 1); });
}

}  // namespace

Tensor abs(const Tensor& x) {
  static const Formula& formula = complex_builtin("abs", [](const Expr& a) { return abs(a); }, magnitude);
  Domain domain = map_domain("abs", Gives::Promoted, {x});
  domain.dtype = real_dtype(domain.dtype);
  return formula(domain, {x});
}

Tensor sign(const Tensor& x) { return unary<sign>("sign", Gives::Promoted, x); }
Tensor floor(const Tensor& x) { return unary<floor>("floor", Gives::Promoted, x); }
Tensor ceil(const Tensor& x) { return unary<ceil>("ceil", Gives::Promoted, x); }
Tensor round(const Tensor& x) { return unary<round>("round", Gives::Promoted, x); }
Tensor trunc(const Tensor& x) { return unary<trunc>("trunc", Gives::Promoted, x); }
Tensor frac(const Tensor& x) {
  require_floating("frac", x.dtype());
  return unary<fraction_of>("frac", Gives::Promoted, x);
}
Tensor square(const Tensor& x) { return analytic<square>("square", Gives::Promoted, x); }

Tensor reciprocal(const Tensor& x) { return analytic<one_over>("reciprocal", Gives::Floating, x); }
Tensor sqrt(const Tensor& x) { return analytic<sqrt>("sqrt", Gives::Floating, x); }
Tensor rsqrt(const Tensor& x) { return analytic<rsqrt>("rsqrt", Gives::Floating, x); }
Tensor exp(const Tensor& x) { return analytic<exp>("exp", Gives::Floating, x); }
Tensor expm1(const Tensor& x) { return analytic<expm1>("expm1", Gives::Floating, x); }
Tensor log(const Tensor& x) { return analytic<log>("log", Gives::Floating, x); }
Tensor log1p(const Tensor& x) { return analytic<log1p>("log1p", Gives::Floating, x); }
Tensor sin(const Tensor& x) { return analytic<sin>("sin", Gives::Floating, x); }
Tensor cos(const Tensor& x) { return analytic<cos>("cos", Gives::Floating, x); }
Tensor tan(const Tensor& x) { return analytic<tan>("tan", Gives::Floating, x); }
Tensor asin(const Tensor& x) { return analytic<asin>("asin", Gives::Floating, x); }
Tensor acos(const Tensor& x) { return analytic<acos>("acos", Gives::Floating, x); }
Tensor atan(const Tensor& x) { return analytic<atan>("atan", Gives::Floating, x); }
Tensor sinh(const Tensor& x) { return analytic<sinh>("sinh", Gives::Floating, x); }
Tensor cosh(const Tensor& x) { return analytic<cosh>("cosh", Gives::Floating, x); }
Tensor tanh(const Tensor& x) { return analytic<tanh>("tanh", Gives::Floating, x); }
Tensor erf(const Tensor& x) { return unary<erf>("erf", Gives::Floating, x); }
Tensor exp2(const Tensor& x) { return analytic<exp2>("exp2", Gives::Floating, x); }
Tensor log2(const Tensor& x) { return analytic<log2>("log2", Gives::Floating, x); }
Tensor log10(const Tensor& x) { return analytic<log10>("log10", Gives::Floating, x); }
Tensor asinh(const Tensor& x) { return analytic<asinh, asinh_by_asin>("asinh", Gives::Floating, x); }
Tensor acosh(const Tensor& x) { return analytic<acosh, acosh_by_two_roots>("acosh", Gives::Floating, x); }
Tensor atanh(const Tensor& x) { return analytic<atanh>("atanh", Gives::Floating, x); }
Tensor erfc(const Tensor& x) { return unary<erfc>("erfc", Gives::Floating, x); }
Tensor erfinv(const Tensor& x) { return unary<erfinv>("erfinv", Gives::Floating, x); }
Tensor lgamma(const Tensor& x) { return unary<lgamma>("lgamma", Gives::Floating, x); }
Tensor digamma(const Tensor& x) { return unary<digamma>("digamma", Gives::Floating, x); }
Tensor deg2rad(const Tensor& x) { return unary<in_radians>("deg2rad", Gives::Floating, x); }
Tensor rad2deg(const Tensor& x) { return unary<in_degrees>("rad2deg", Gives::Floating, x); }
Tensor sinc(const Tensor& x) { return analytic<cardinal_sine>("sinc", Gives::Floating, x); }
Tensor sigmoid(const Tensor& x) { return analytic<sigmoid>("sigmoid", Gives::Floating, x); }

Tensor logit(const Tensor& x, std::optional<double> eps) {
  constexpr auto of_probability = [](const Expr& p) {
    return with_gradient(log(p / (1 - p)), p, [](const Expr& at, const Expr&, const Expr& g) {
      return g / where(at < 0 || at > 1, std::numeric_limits<double>::quiet_NaN(), at * (1 - at));
    });
  };
  static const Formula& clamped = builtin("logit", [=](const Expr& p, const Expr& low) {
    return of_probability(where(p < low, low, where(p > 1 - low, 1 - low, p)));
  });
  if (eps && *eps >= 0) return map(clamped, Gives::Floating, {x, number(*eps)});
  return mapped_by<of_probability>("logit", Gives::Floating, x);
}

Tensor nan_to_num(const Tensor& x, const NanToNumOptions& options) {
  static const Formula& formula =
      builtin("nan_to_num", [](const Expr& a, const Expr& nan, const Expr& high, const Expr& low) {
        return where(isfinite(a), a, where(isnan(a), nan, where(a > 0, high, low)));
      });
  if (x.is_complex()) return as_complex(nan_to_num(as_reals(x), options));
  if (!x.is_floating_point()) return x.clone();
  const FloatInfo range = finfo(x.dtype());
  return map(
      formula, Gives::Promoted,
      {x, number(options.nan), number(options.posinf.value_or(range.max)), number(options.neginf.value_or(range.min))});
}

}  // namespace tenon
