// The maps that give bool.

#include "autograd/core_ops.hpp"
#include "core/fail.hpp"
#include "ops/elementwise.hpp"
#include "runtime/recorder.hpp"

#include <tenon/ops/maps.hpp>
#include <tenon/ops/reductions.hpp>

namespace tenon {

using namespace detail;

namespace {

/// Half types compare in float32, where 0.1 would differ from the half that was made from 0.1.
Tensor as_half(const Tensor& x, DType dtype) {
  return is_number(x) ? number(rounded_to(dtype, view_of(x).scalar_value().to<double>())) : cast(x, dtype);
}

Tensor compare(const Formula& formula, TensorRef a, TensorRef b) {
  const Domain domain = map_domain(formula.name(), Gives::Bool, {a, b});
  const DType dtype = domain.operand_dtype;
  if (!is_half(dtype) && !is_float8(dtype)) return formula(domain, {a, b});
  return formula(domain, {as_half(*a, dtype), as_half(*b, dtype)});
}

Expr is_infinite(const Expr& x) { return !isfinite(x) && !isnan(x); }
Expr truth(const Expr& x) { return read_as(x, Kind::Truth); }

}  // namespace

Tensor eq(const TensorOrScalar& a, const TensorOrScalar& b) {
  static const Formula& formula = complex_builtin("eq", [](const Expr& x, const Expr& y) { return x == y; });
  return compare(formula, a, b);
}

Tensor ne(const TensorOrScalar& a, const TensorOrScalar& b) {
  static const Formula& formula = complex_builtin("ne", [](const Expr& x, const Expr& y) { return x != y; });
  return compare(formula, a, b);
}

Tensor lt(const TensorOrScalar& a, const TensorOrScalar& b) {
  static const Formula& formula = builtin("lt", [](const Expr& x, const Expr& y) { return x < y; });
  return compare(formula, a, b);
}

Tensor le(const TensorOrScalar& a, const TensorOrScalar& b) {
  static const Formula& formula = builtin("le", [](const Expr& x, const Expr& y) { return x <= y; });
  return compare(formula, a, b);
}

Tensor gt(const TensorOrScalar& a, const TensorOrScalar& b) {
  static const Formula& formula = builtin("gt", [](const Expr& x, const Expr& y) { return x > y; });
  return compare(formula, a, b);
}

Tensor ge(const TensorOrScalar& a, const TensorOrScalar& b) {
  static const Formula& formula = builtin("ge", [](const Expr& x, const Expr& y) { return x >= y; });
  return compare(formula, a, b);
}

Tensor logical_and(const TensorOrScalar& a, const TensorOrScalar& b) {
  static const Formula& formula =
      complex_builtin("logical_and", [](const Expr& x, const Expr& y) { return truth(x) && truth(y); });
  return map(formula, Gives::Bool, {a, b});
}

Tensor logical_or(const TensorOrScalar& a, const TensorOrScalar& b) {
  static const Formula& formula =
      complex_builtin("logical_or", [](const Expr& x, const Expr& y) { return truth(x) || truth(y); });
  return map(formula, Gives::Bool, {a, b});
}

Tensor logical_xor(const TensorOrScalar& a, const TensorOrScalar& b) {
  static const Formula& formula =
      complex_builtin("logical_xor", [](const Expr& x, const Expr& y) { return truth(x) != truth(y); });
  return map(formula, Gives::Bool, {a, b});
}

Tensor logical_not(const Tensor& x) {
  static const Formula& formula = complex_builtin("logical_not", [](const Expr& a) { return !truth(a); });
  return map(formula, Gives::Bool, {x});
}

Tensor isnan(const Tensor& x) {
  static const Formula& formula = complex_builtin("isnan", [](const Expr& a) { return isnan(a); });
  return map(formula, Gives::Bool, {x});
}

Tensor isinf(const Tensor& x) {
  static const Formula& formula = complex_builtin(
      "isinf", is_infinite, [](const Expr& z) { return is_infinite(real_part(z)) || is_infinite(imaginary_part(z)); });
  return map(formula, Gives::Bool, {x});
}

Tensor isfinite(const Tensor& x) {
  static const Formula& formula = complex_builtin("isfinite", [](const Expr& a) { return isfinite(a); });
  return map(formula, Gives::Bool, {x});
}

Tensor isclose(const Tensor& a, const Tensor& b, const CloseOptions& options) {
  static const Formula& formula = complex_builtin(
      "isclose", [](const Expr& x, const Expr& y, const Expr& rtol, const Expr& atol, const Expr& equal_nan) {
        const Expr distance = abs(x - y);
        return x == y || (isfinite(distance) && distance <= atol + rtol * abs(y)) ||
               (truth(equal_nan) && isnan(x) && isnan(y));
      });
  if (!(options.rtol >= 0) || !(options.atol >= 0)) {
    fail<ValueError>("isclose: rtol {} and atol {} must not be negative", options.rtol, options.atol);
  }
  Domain domain = map_domain("isclose", Gives::Bool, {a, b});
  domain.operand_dtype = promote_types(domain.operand_dtype, float64);
  return formula(domain, {a, b, number(options.rtol), number(options.atol), number(options.equal_nan)});
}

bool allclose(const Tensor& a, const Tensor& b, const CloseOptions& options) {
  const HostRead reading("allclose");
  return all(isclose(a, b, options)).item<bool>();
}

bool equal(const Tensor& a, const Tensor& b) {
  const HostRead reading("equal");
  return a.shape() == b.shape() && all(eq(a, b)).item<bool>();
}

}  // namespace tenon
