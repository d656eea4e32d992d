// Makes complex tensors, and takes them apart.

#include "ops/composition.hpp"

#include <tenon/ops/complex.hpp>
#include <tenon/ops/products.hpp>

#include <numbers>

namespace tenon {

using namespace detail;

namespace {

Tensor from_two_reals(const Formula& formula, TensorRef a, TensorRef b) {
  Domain domain =
      map_domain(formula.name(), is_number(*a) && is_number(*b) ? Gives::Floating : Gives::Promoted, {a, b});
  require_floating(formula.name(), domain.dtype);
  domain.dtype = domain.operand_dtype = complex_dtype(domain.dtype);
  return formula(domain, {a, b});
}

void require_complex(const char* op, const Tensor& x) {
  if (!x.is_complex()) fail<DTypeError>("{}: the input must be complex, not {}", op, x.dtype());
}

Expr from_components(const Expr& real, const Expr& imaginary) { return real + times_i(imaginary); }

}  // namespace

Tensor TensorOrScalar::complex_number(double real, double imaginary) {
  static const Formula& formula = complex_builtin("complex", from_components);
  Tensor number = formula(Domain{{}, complex128}, {detail::number(real), detail::number(imaginary)});
  number.impl().is_number = true;
  return number;
}

Tensor complex(const TensorOrScalar& real, const TensorOrScalar& imag) {
  static const Formula& formula = complex_builtin("complex", from_components);
  return from_two_reals(formula, real, imag);
}

Tensor polar(const TensorOrScalar& magnitude, const TensorOrScalar& angle) {
  static const Formula& formula = complex_builtin("polar", [](const Expr& length, const Expr& turn) {
    return from_components(length * cos(turn), length * sin(turn));
  });
  return from_two_reals(formula, magnitude, angle);
}

Tensor real(const Tensor& x) { return x.is_complex() ? as_reals(x).select(-1, 0) : x; }

Tensor imag(const Tensor& x) {
  require_complex("imag", x);
  return as_reals(x).select(-1, 1);
}

Tensor view_as_real(const Tensor& x) {
  require_complex("view_as_real", x);
  return as_reals(x);
}

Tensor view_as_complex(const Tensor& x) {
  if (x.dtype() != float32 && x.dtype() != float64) {
    fail<DTypeError>("view_as_complex: the input must be float32 or float64, not {}; convert with to()", x.dtype());
  }
  complex_view(view_of(x));
  return as_complex(x);
}

Tensor conj(const Tensor& x) {
  static const Formula& formula = complex_builtin("conj", conjugate);
  return x.is_complex() ? map(formula, Gives::Promoted, {x}) : x;
}

Tensor angle(const Tensor& x) {
  static const Formula& formula = complex_builtin(
      "angle", [](const Expr& a) { return where(a < 0, std::numbers::pi, where(isnan(a), detach(a), 0)); },
      [](const Expr& z) { return atan2(imaginary_part(z), real_part(z)); });
  Domain domain = map_domain("angle", Gives::Floating, {x});
  domain.dtype = real_dtype(domain.dtype);
  return formula(domain, {x});
}

Tensor sgn(const Tensor& x) {
  static const Formula& formula = complex_builtin(
      "sgn", [](const Expr& a) { return sign(a); },
      [](const Expr& z) { return where(z == 0, 0, z / where(z == 0, 1, magnitude(z))); });
  return map(formula, Gives::Promoted, {x});
}

Tensor vdot(const Tensor& a, const Tensor& b) { return dot(conj(a), b); }

}  // namespace tenon
