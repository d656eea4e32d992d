// Functions of one operand.

#include "ops/elementwise.hpp"

#include <tenon/ops/maps.hpp>

#include <limits>

namespace tenon {

using namespace detail;

namespace {

template <Expr (*function)(const Expr&)>
Tensor unary(const char* name, Gives gives, const Tensor& x) {
  return mapped_by<function>(name, gives, x);
}

Expr one_over(const Expr& x) { return 1 / x; }

}  // namespace

Tensor abs(const Tensor& x) { return unary<abs>("abs", Gives::Promoted, x); }
Tensor sign(const Tensor& x) { return unary<sign>("sign", Gives::Promoted, x); }
Tensor floor(const Tensor& x) { return unary<floor>("floor", Gives::Promoted, x); }
Tensor ceil(const Tensor& x) { return unary<ceil>("ceil", Gives::Promoted, x); }
Tensor round(const Tensor& x) { return unary<round>("round", Gives::Promoted, x); }
Tensor trunc(const Tensor& x) { return unary<trunc>("trunc", Gives::Promoted, x); }
Tensor square(const Tensor& x) { return unary<square>("square", Gives::Promoted, x); }

Tensor reciprocal(const Tensor& x) { return unary<one_over>("reciprocal", Gives::Floating, x); }
Tensor sqrt(const Tensor& x) { return unary<sqrt>("sqrt", Gives::Floating, x); }
Tensor rsqrt(const Tensor& x) { return unary<rsqrt>("rsqrt", Gives::Floating, x); }
Tensor exp(const Tensor& x) { return unary<exp>("exp", Gives::Floating, x); }
Tensor expm1(const Tensor& x) { return unary<expm1>("expm1", Gives::Floating, x); }
Tensor log(const Tensor& x) { return unary<log>("log", Gives::Floating, x); }
Tensor log1p(const Tensor& x) { return unary<log1p>("log1p", Gives::Floating, x); }
Tensor sin(const Tensor& x) { return unary<sin>("sin", Gives::Floating, x); }
Tensor cos(const Tensor& x) { return unary<cos>("cos", Gives::Floating, x); }
Tensor tan(const Tensor& x) { return unary<tan>("tan", Gives::Floating, x); }
Tensor asin(const Tensor& x) { return unary<asin>("asin", Gives::Floating, x); }
Tensor acos(const Tensor& x) { return unary<acos>("acos", Gives::Floating, x); }
Tensor atan(const Tensor& x) { return unary<atan>("atan", Gives::Floating, x); }
Tensor sinh(const Tensor& x) { return unary<sinh>("sinh", Gives::Floating, x); }
Tensor cosh(const Tensor& x) { return unary<cosh>("cosh", Gives::Floating, x); }
Tensor tanh(const Tensor& x) { return unary<tanh>("tanh", Gives::Floating, x); }
Tensor erf(const Tensor& x) { return unary<erf>("erf", Gives::Floating, x); }
Tensor exp2(const Tensor& x) { return unary<exp2>("exp2", Gives::Floating, x); }
Tensor log2(const Tensor& x) { return unary<log2>("log2", Gives::Floating, x); }
Tensor log10(const Tensor& x) { return unary<log10>("log10", Gives::Floating, x); }
Tensor asinh(const Tensor& x) { return unary<asinh>("asinh", Gives::Floating, x); }
Tensor acosh(const Tensor& x) { return unary<acosh>("acosh", Gives::Floating, x); }
Tensor atanh(const Tensor& x) { return unary<atanh>("atanh", Gives::Floating, x); }
Tensor erfc(const Tensor& x) { return unary<erfc>("erfc", Gives::Floating, x); }
Tensor erfinv(const Tensor& x) { return unary<erfinv>("erfinv", Gives::Floating, x); }
Tensor lgamma(const Tensor& x) { return unary<lgamma>("lgamma", Gives::Floating, x); }
Tensor digamma(const Tensor& x) { return unary<digamma>("digamma", Gives::Floating, x); }
Tensor sigmoid(const Tensor& x) { return unary<sigmoid>("sigmoid", Gives::Floating, x); }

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
  if (!x.is_floating_point()) return x.clone();
  const FloatInfo range = finfo(x.dtype());
  return map(
      formula, Gives::Promoted,
      {x, number(options.nan), number(options.posinf.value_or(range.max)), number(options.neginf.value_or(range.min))});
}

}  // namespace tenon
