// Arithmetic between two operands, with its in-place forms.

#include "autograd/core_ops.hpp"
#include "core/fail.hpp"
#include "ops/elementwise.hpp"
#include "ops/in_place.hpp"

#include <tenon/ops/maps.hpp>

namespace tenon {

using namespace detail;

namespace {

const Formula& subtraction(TensorRef a, TensorRef b) {
  static const Formula& formula = complex_builtin("sub", [](const Expr& x, const Expr& y) { return x - y; });
  if (a->dtype() == bool_ || b->dtype() == bool_) {
    fail<DTypeError>("sub: cannot subtract {} and {}; use logical_xor or logical_not", a->dtype(), b->dtype());
  }
  return formula;
}

const Formula& multiplication() {
  static const Formula& formula = complex_builtin("mul", [](const Expr& a, const Expr& b) { return a * b; });
  return formula;
}

const Formula& division() {
  static const Formula& formula = complex_builtin("div", [](const Expr& a, const Expr& b) { return a / b; });
  return formula;
}

/// Whether truncating a / b went up, where Python goes down.
Expr truncation_went_up(const Expr& rest, const Expr& b) { return rest != 0 && (rest < 0) != (b < 0); }

Expr floored_quotient(const Expr& a, const Expr& b) {
  // From the exact remainder: floor(a / b) would round 1 / 0.1 up to 10.
  const Expr rest = operation(Opcode::Mod, {a, b});
  return detach(where(b == 0, a / b, round((a - rest) / b) - truncation_went_up(rest, b)));
}

Expr floored_remainder(const Expr& a, const Expr& b) {
  const Expr rest = operation(Opcode::Mod, {a, b});
  return where(truncation_went_up(rest, b), rest + b, rest);
}

template <Expr (*divide)(const Expr&, const Expr&)>
Expr with_checked_divisor(const Expr& a, const Expr& b) {
  return divide(a, b) + zero_if_valid(b != 0);
}

Expr truncated_quotient(const Expr& a, const Expr& b) { return detach(trunc(a / b)); }
Expr truncated_remainder(const Expr& a, const Expr& b) { return operation(Opcode::Mod, {a, b}); }

bool may_divide_integer_by_zero(TensorRef a, TensorRef b) {
  return !is_floating_point(result_type({a, b})) && !(is_number(*b) && view_of(*b).scalar_value().to<bool>());
}

const Formula& floor_division(TensorRef a, TensorRef b) {
  static const Formula& plain = builtin("floor_divide", floored_quotient);
  static const Formula& checked =
      builtin("floor_divide: integer division by zero", with_checked_divisor<floored_quotient>);
  return may_divide_integer_by_zero(a, b) ? checked : plain;
}

const Formula& modulo(TensorRef a, TensorRef b) {
  static const Formula& plain = builtin("remainder", floored_remainder);
  static const Formula& checked =
      builtin("remainder: integer division by zero", with_checked_divisor<floored_remainder>);
  return may_divide_integer_by_zero(a, b) ? checked : plain;
}

template <Expr (*divide)(const Expr&, const Expr&)>
Tensor truncating(const char* name, const char* fault, TensorRef a, TensorRef b) {
  static const Formula& plain = builtin(name, divide);
  static const Formula& checked = builtin(fault, with_checked_divisor<divide>);
  return (may_divide_integer_by_zero(a, b) ? checked : plain)(map_domain(name, Gives::Promoted, {a, b}), {a, b});
}

/// A factor that an option gives, which must not change the result's dtype.
Tensor option_factor(const char* op, Scalar factor, const Operands& operands) {
  const DType dtype = result_type(operands);
  if (factor.dtype() == float64 && !is_inexact(dtype)) {
    fail<DTypeError>("{}: the factor {} is real, but the result is {}", op, factor.to<double>(), dtype);
  }
  return dtype == bool_ ? number(factor.to<bool>()) : number(factor);
}

bool is_one(Scalar factor) { return factor.to<double>() == 1; }

const Formula& scaled_addition() {
  static const Formula& formula =
      complex_builtin("add", [](const Expr& a, const Expr& b, const Expr& alpha) { return a + alpha * b; });
  return formula;
}

const Formula& scaled_subtraction(TensorRef x, TensorRef y) {
  static const Formula& formula =
      complex_builtin("sub", [](const Expr& a, const Expr& b, const Expr& alpha) { return a - alpha * b; });
  subtraction(x, y);
  return formula;
}

/// The common exponents cost far less as products and roots.
const Formula& power(TensorRef base, TensorRef exponent) {
  static const Formula& general = complex_builtin(
      "pow", [](const Expr& a, const Expr& b) { return pow(a, b); },
      // The logarithm of a negative real base is complex too.
      [](const Expr& a, const Expr& b) { return pow(real_part(a) + times_i(imaginary_part(a)), b); });
  static const Formula& second = complex_builtin("pow", [](const Expr& a, const Expr&) { return a * a; });
  static const Formula& third = complex_builtin("pow", [](const Expr& a, const Expr&) { return a * a * a; });
  static const Formula& root = complex_builtin("pow", [](const Expr& a, const Expr&) { return sqrt(a); });
  if (!is_number(*exponent)) return general;
  const auto value = view_of(*exponent).scalar_value().to<double>();
  if (value < 0 && !is_inexact(result_type({base, exponent}))) {
    fail<ValueError>("pow: an {} cannot be raised to the negative power {}", base->dtype(), value);
  }
  if (value == 2) return second;
  if (value == 3) return third;
  return value == 0.5 ? root : general;
}

const Formula& negation(const Tensor& x) {
  static const Formula& formula = complex_builtin("neg", [](const Expr& a) { return -a; });
  if (x.dtype() == bool_) fail<DTypeError>("neg: cannot negate a bool tensor; use logical_not");
  return formula;
}

struct Clamp {
  Clamp(const char* op, const Tensor& x, const std::optional<TensorOrScalar>& min,
        const std::optional<TensorOrScalar>& max)
      : operands{x} {
    static const Formula& both =
        builtin("clamp", [](const Expr& a, const Expr& low, const Expr& high) { return clamp(a, low, high); });
    static const Formula& from_below =
        builtin("clamp", [](const Expr& a, const Expr& low) { return at_least(a, low); });
    static const Formula& from_above =
        builtin("clamp", [](const Expr& a, const Expr& high) { return at_most(a, high); });
    if (!min && !max) fail<ValueError>("{}: give a min, a max or both", op);
    if (min) operands.push_back(*min);
    if (max) operands.push_back(*max);
    formula = min ? &from_below : &from_above;
    if (min && max) formula = &both;
  }

  Operands operands;
  const Formula* formula = nullptr;
};

Tensor sum_of(TensorRef a, TensorRef b) { return map(addition(), Gives::Promoted, {a, b}); }
Tensor difference_of(TensorRef a, TensorRef b) { return map(subtraction(a, b), Gives::Promoted, {a, b}); }
Tensor product_of(TensorRef a, TensorRef b) { return map(multiplication(), Gives::Promoted, {a, b}); }
Tensor quotient_of(TensorRef a, TensorRef b) { return map(division(), Gives::Floating, {a, b}); }

}  // namespace

Tensor add(const TensorOrScalar& a, const TensorOrScalar& b) { return sum_of(a, b); }
Tensor sub(const TensorOrScalar& a, const TensorOrScalar& b) { return difference_of(a, b); }
Tensor mul(const TensorOrScalar& a, const TensorOrScalar& b) { return product_of(a, b); }
Tensor div(const TensorOrScalar& a, const TensorOrScalar& b) { return quotient_of(a, b); }
Tensor operator+(const Tensor& a, const Tensor& b) { return sum_of(a, b); }
Tensor operator-(const Tensor& a, const Tensor& b) { return difference_of(a, b); }
Tensor operator*(const Tensor& a, const Tensor& b) { return product_of(a, b); }
Tensor operator/(const Tensor& a, const Tensor& b) { return quotient_of(a, b); }
Tensor neg(const Tensor& x) { return map(negation(x), Gives::Promoted, {x}); }

Tensor add(const TensorOrScalar& a, const TensorOrScalar& b, const AddOptions& options) {
  return map(scaled_addition(), Gives::Promoted, {a, b, option_factor("add", options.alpha, {a, b})});
}

Tensor sub(const TensorOrScalar& a, const TensorOrScalar& b, const AddOptions& options) {
  return map(scaled_subtraction(a, b), Gives::Promoted, {a, b, option_factor("sub", options.alpha, {a, b})});
}

Tensor div(const TensorOrScalar& a, const TensorOrScalar& b, const DivOptions& options) {
  if (options.rounding_mode == RoundingMode::None) return div(a, b);
  if (options.rounding_mode == RoundingMode::Floor) return floor_divide(a, b);
  return truncating<truncated_quotient>("div", "div: integer division by zero", a, b);
}

Tensor fmod(const TensorOrScalar& a, const TensorOrScalar& b) {
  return truncating<truncated_remainder>("fmod", "fmod: integer division by zero", a, b);
}

Tensor addcmul(const Tensor& x, const Tensor& a, const Tensor& b, const AddcmulOptions& options) {
  static const Formula& formula = complex_builtin("addcmul", [](const Expr& base, const Expr& u, const Expr& v,
                                                                const Expr& value) { return base + value * u * v; });
  return map(formula, Gives::Promoted, {x, a, b, option_factor("addcmul", options.value, {x, a, b})});
}

Tensor addcdiv(const Tensor& x, const Tensor& a, const Tensor& b, const AddcmulOptions& options) {
  static const Formula& formula = complex_builtin("addcdiv", [](const Expr& base, const Expr& u, const Expr& v,
                                                                const Expr& value) { return base + value * u / v; });
  return map(formula, Gives::Floating, {x, a, b, number(options.value)});
}

Tensor lerp(const Tensor& start, const Tensor& end, const TensorOrScalar& weight) {
  static const Formula& formula = complex_builtin("lerp", [](const Expr& a, const Expr& b, const Expr& share) {
    return where(abs(share) < 0.5, a + share * (b - a), b - (b - a) * (1 - share));
  });
  return map(formula, Gives::Floating, {start, end, weight});
}

Tensor hypot(const TensorOrScalar& a, const TensorOrScalar& b) {
  static const Formula& formula = builtin("hypot", [](const Expr& x, const Expr& y) { return hypot(x, y); });
  return map(formula, Gives::Floating, {a, b});
}

Tensor logaddexp(const TensorOrScalar& a, const TensorOrScalar& b) {
  static const Formula& formula = builtin("logaddexp", [](const Expr& x, const Expr& y) {
    const Expr high = where(x >= y, x, y);
    // Equal infinities have no difference.
    return high + softplus(where(x == y && !isfinite(x), 0, where(x >= y, y, x) - high));
  });
  return map(formula, Gives::Floating, {a, b});
}

Tensor xlogy(const TensorOrScalar& x, const TensorOrScalar& y) {
  static const Formula& formula = builtin("xlogy", [](const Expr& a, const Expr& b) {
    return a * log(where(a == 0 && (b <= 0 || b == __builtin_inf()), 1, b));
  });
  return map(formula, Gives::Floating, {x, y});
}

Tensor floor_divide(const TensorOrScalar& a, const TensorOrScalar& b) {
  return floor_division(a, b)(map_domain("floor_divide", Gives::Promoted, {a, b}), {a, b});
}

Tensor remainder(const TensorOrScalar& a, const TensorOrScalar& b) {
  return modulo(a, b)(map_domain("remainder", Gives::Promoted, {a, b}), {a, b});
}

Tensor pow(const TensorOrScalar& base, const TensorOrScalar& exponent) {
  return map(power(base, exponent), Gives::Promoted, {base, exponent});
}

Tensor atan2(const TensorOrScalar& y, const TensorOrScalar& x) {
  static const Formula& formula = builtin("atan2", [](const Expr& a, const Expr& b) { return atan2(a, b); });
  return map(formula, Gives::Floating, {y, x});
}

Tensor minimum(const TensorOrScalar& a, const TensorOrScalar& b) {
  static const Formula& formula = builtin("minimum", [](const Expr& x, const Expr& y) { return minimum(x, y); });
  return map(formula, Gives::Promoted, {a, b});
}

Tensor maximum(const TensorOrScalar& a, const TensorOrScalar& b) {
  static const Formula& formula = builtin("maximum", [](const Expr& x, const Expr& y) { return maximum(x, y); });
  return map(formula, Gives::Promoted, {a, b});
}

Tensor clamp(const Tensor& x, const std::optional<TensorOrScalar>& min, const std::optional<TensorOrScalar>& max) {
  const Clamp call("clamp", x, min, max);
  return map(*call.formula, Gives::Promoted, call.operands);
}

Tensor clip(const Tensor& x, const std::optional<TensorOrScalar>& min, const std::optional<TensorOrScalar>& max) {
  return clamp(x, min, max);
}
Tensor clamp_min(const Tensor& x, const TensorOrScalar& min) { return clamp(x, min); }
Tensor clamp_max(const Tensor& x, const TensorOrScalar& max) { return clamp(x, {}, max); }

const Tensor& detail::add_(const Tensor& x, const TensorOrScalar& other, const AddOptions& options) {
  if (!is_one(options.alpha)) {
    return map_in_place("add_", scaled_addition(), Gives::Promoted, x,
                        {x, other, option_factor("add_", options.alpha, {x, other})});
  }
  return map_in_place("add_", addition(), Gives::Promoted, x, {x, other});
}

const Tensor& detail::sub_(const Tensor& x, const TensorOrScalar& other, const AddOptions& options) {
  if (!is_one(options.alpha)) {
    return map_in_place("sub_", scaled_subtraction(x, other), Gives::Promoted, x,
                        {x, other, option_factor("sub_", options.alpha, {x, other})});
  }
  return map_in_place("sub_", subtraction(x, other), Gives::Promoted, x, {x, other});
}

const Tensor& detail::mul_(const Tensor& x, const TensorOrScalar& other) {
  return map_in_place("mul_", multiplication(), Gives::Promoted, x, {x, other});
}

const Tensor& detail::div_(const Tensor& x, const TensorOrScalar& other) {
  return map_in_place("div_", division(), Gives::Floating, x, {x, other});
}

const Tensor& detail::pow_(const Tensor& x, const TensorOrScalar& exponent) {
  return map_in_place("pow_", power(x, exponent), Gives::Promoted, x, {x, exponent});
}

const Tensor& detail::floor_divide_(const Tensor& x, const TensorOrScalar& other) {
  return map_in_place("floor_divide_", floor_division(x, other), Gives::Promoted, x, {x, other});
}

const Tensor& detail::remainder_(const Tensor& x, const TensorOrScalar& other) {
  return map_in_place("remainder_", modulo(x, other), Gives::Promoted, x, {x, other});
}

const Tensor& detail::neg_(const Tensor& x) { return map_in_place("neg_", negation(x), Gives::Promoted, x, {x}); }

const Tensor& detail::clamp_(const Tensor& x, const std::optional<TensorOrScalar>& min,
                             const std::optional<TensorOrScalar>& max) {
  const Clamp call("clamp_", x, min, max);
  return map_in_place("clamp_", *call.formula, Gives::Promoted, x, call.operands);
}

}  // namespace tenon
