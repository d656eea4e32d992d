// Python's arithmetic on bools, integers and reals.

#include "interop/exported/arithmetic.hpp"

#include "core/fail.hpp"
#include "interop/exported/call.hpp"

#include <cmath>

namespace tenon::detail::exported::python {
namespace {

bool any_real(Scalar a, Scalar b) { return a.dtype() == float64 || b.dtype() == float64; }
double real(Scalar a) { return a.to<double>(); }

void check_range(bool has_overflowed) {
  if (has_overflowed) fail<ValueError>("a size of the exported model does not fit in 64 bits");
}

void check_divisor(Scalar b) {
  if (real(b) == 0) fail<ValueError>("the exported model divides a number by zero");
}

Scalar of_bits(std::int64_t bits, Scalar a, Scalar b) {
  return a.dtype() == bool_ && b.dtype() == bool_ ? Scalar(bits != 0) : Scalar(bits);
}

}  // namespace

Scalar add(Scalar a, Scalar b) {
  if (any_real(a, b)) return real(a) + real(b);
  std::int64_t result = 0;
  check_range(__builtin_add_overflow(as_integer(a), as_integer(b), &result));
  return result;
}

Scalar mul(Scalar a, Scalar b) {
  if (any_real(a, b)) return real(a) * real(b);
  std::int64_t result = 0;
  check_range(__builtin_mul_overflow(as_integer(a), as_integer(b), &result));
  return result;
}

Scalar sub(Scalar a, Scalar b) { return add(a, mul(b, -1)); }

Scalar truediv(Scalar a, Scalar b) {
  check_divisor(b);
  return real(a) / real(b);
}

Scalar floordiv(Scalar a, Scalar b) {
  check_divisor(b);
  if (any_real(a, b)) return std::round((real(a) - real(mod(a, b))) / real(b));
  const std::int64_t x = as_integer(a), y = as_integer(b);
  if (y == -1) return mul(a, -1);
  return x / y - (x % y != 0 && (x < 0) != (y < 0) ? 1 : 0);
}

Scalar mod(Scalar a, Scalar b) {
  if (!any_real(a, b)) return sub(a, mul(floordiv(a, b), b));
  check_divisor(b);
  const double rest = std::fmod(real(a), real(b));
  return rest != 0 && (rest < 0) != (real(b) < 0) ? rest + real(b) : rest;
}

Scalar pow(Scalar a, Scalar b) {
  if (any_real(a, b) || real(b) < 0) return std::pow(real(a), real(b));
  if (real(b) == 0) return 1;
  const Scalar root = pow(a, as_integer(b) / 2);
  return mul(mul(root, root), as_integer(b) % 2 == 1 ? a : 1);
}

Scalar lshift(Scalar a, Scalar b) { return mul(a, pow(2, b)); }
Scalar rshift(Scalar a, Scalar b) { return floordiv(a, pow(2, min(b, 62))); }
Scalar bit_and(Scalar a, Scalar b) { return of_bits(as_integer(a) & as_integer(b), a, b); }
Scalar bit_or(Scalar a, Scalar b) { return of_bits(as_integer(a) | as_integer(b), a, b); }
Scalar bit_xor(Scalar a, Scalar b) { return of_bits(as_integer(a) ^ as_integer(b), a, b); }

Scalar max(Scalar a, Scalar b) {
  return any_real(a, b) ? Scalar(std::max(real(a), real(b))) : Scalar(std::max(as_integer(a), as_integer(b)));
}

Scalar min(Scalar a, Scalar b) {
  return any_real(a, b) ? Scalar(std::min(real(a), real(b))) : Scalar(std::min(as_integer(a), as_integer(b)));
}

Scalar eq(Scalar a, Scalar b) { return any_real(a, b) ? real(a) == real(b) : as_integer(a) == as_integer(b); }
Scalar ne(Scalar a, Scalar b) { return !eq(a, b).to<bool>(); }
Scalar lt(Scalar a, Scalar b) { return any_real(a, b) ? real(a) < real(b) : as_integer(a) < as_integer(b); }
Scalar le(Scalar a, Scalar b) { return bit_or(lt(a, b), eq(a, b)); }
Scalar gt(Scalar a, Scalar b) { return lt(b, a); }
Scalar ge(Scalar a, Scalar b) { return le(b, a); }

Scalar rounded(Scalar a, double (*rounding)(double)) {
  if (a.dtype() != float64) return as_integer(a);
  check_range(!(std::abs(real(a)) < 0x1p63));
  return as_integer(rounding(real(a)));
}

}  // namespace tenon::detail::exported::python
