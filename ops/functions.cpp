// Functions of one operand.

#include "ops/elementwise.hpp"

#include <tenon/ops/maps.hpp>

namespace tenon {

using namespace detail;

namespace {

/// One formula for each function, made on its first call.
template <Expr (*function)(const Expr&)>
Tensor unary(const char* name, Gives gives, const Tensor& x) {
  static const Formula& formula = builtin(name, function);
  return map(formula, gives, {x});
}

Expr one_over(const Expr& x) { return 1 / x; }

}  // namespace

Tensor abs(const Tensor& x) { return unary<abs>("abs", Gives::Promoted, x); }
Tensor sign(const Tensor& x) { return unary<sign>("sign", Gives::Promoted, x); }
Tensor floor(const Tensor& x) { return unary<floor>("floor", Gives::Promoted, x); }
Tensor ceil(const Tensor& x) { return unary<ceil>("ceil", Gives::Promoted, x); }
Tensor round(const Tensor& x) { return unary<round>("round", Gives::Promoted, x); }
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
Tensor sigmoid(const Tensor& x) { return unary<sigmoid>("sigmoid", Gives::Floating, x); }

Tensor Tensor::square() const { return tenon::square(*this); }
Tensor Tensor::sqrt() const { return tenon::sqrt(*this); }
Tensor Tensor::abs() const { return tenon::abs(*this); }
Tensor Tensor::exp() const { return tenon::exp(*this); }
Tensor Tensor::log() const { return tenon::log(*this); }
Tensor Tensor::tanh() const { return tenon::tanh(*this); }
Tensor Tensor::sigmoid() const { return tenon::sigmoid(*this); }

}  // namespace tenon
