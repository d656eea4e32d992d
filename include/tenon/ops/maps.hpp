#pragma once

// Elementwise ops, and their operators.

#include <tenon/ops/activations.hpp>
#include <tenon/ops/bitwise.hpp>
#include <tenon/ops/complex.hpp>

// Elementwise operations. Operands broadcast, and their dtypes are promoted as in PyTorch.

namespace tenon {

TENON_API Tensor add(const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor sub(const TensorOrScalar& a, const TensorOrScalar& b);
struct AddOptions {
  Scalar alpha = 1;  ///< Multiplies the second operand.
};
TENON_API Tensor add(const TensorOrScalar& a, const TensorOrScalar& b, const AddOptions& options);
TENON_API Tensor sub(const TensorOrScalar& a, const TensorOrScalar& b, const AddOptions& options);
TENON_API Tensor mul(const TensorOrScalar& a, const TensorOrScalar& b);
/// True division: integers give the default dtype.
TENON_API Tensor div(const TensorOrScalar& a, const TensorOrScalar& b);
enum class RoundingMode : std::uint8_t { None, Trunc, Floor };
struct DivOptions {
  RoundingMode rounding_mode = RoundingMode::None;  ///< With one, integers stay integers.
};
TENON_API Tensor div(const TensorOrScalar& a, const TensorOrScalar& b, const DivOptions& options);
/// Floor division rounds as in Python. An integer divided by zero is an `IndexError`, which comes as that of a bad
/// index does.
TENON_API Tensor floor_divide(const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor remainder(const TensorOrScalar& a, const TensorOrScalar& b);
/// With the sign of `a`.
TENON_API Tensor fmod(const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor pow(const TensorOrScalar& base, const TensorOrScalar& exponent);
TENON_API Tensor atan2(const TensorOrScalar& y, const TensorOrScalar& x);
/// `minimum`, `maximum` and `clamp` keep NaN.
TENON_API Tensor minimum(const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor maximum(const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor clamp(const Tensor& x, const std::optional<TensorOrScalar>& min,
                       const std::optional<TensorOrScalar>& max = {});

/// Another name for `clamp`.
TENON_API Tensor clip(const Tensor& x, const std::optional<TensorOrScalar>& min,
                      const std::optional<TensorOrScalar>& max = {});
TENON_API Tensor clamp_min(const Tensor& x, const TensorOrScalar& min);
TENON_API Tensor clamp_max(const Tensor& x, const TensorOrScalar& max);
/// From `start` at weight 0 to `end` at weight 1, each exactly.
TENON_API Tensor lerp(const Tensor& start, const Tensor& end, const TensorOrScalar& weight);

struct AddcmulOptions {
  Scalar value = 1;
};
/// x + value * a * b, and x + value * a / b.
TENON_API Tensor addcmul(const Tensor& x, const Tensor& a, const Tensor& b, const AddcmulOptions& options = {});
TENON_API Tensor addcdiv(const Tensor& x, const Tensor& a, const Tensor& b, const AddcmulOptions& options = {});

struct NanToNumOptions {
  double nan = 0;
  std::optional<double> posinf{};  ///< By default, the dtype's largest finite value.
  std::optional<double> neginf{};
};
TENON_API Tensor nan_to_num(const Tensor& x, const NanToNumOptions& options = {});

/// Comparisons and logic give bool.
TENON_API Tensor eq(const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor ne(const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor lt(const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor le(const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor gt(const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor ge(const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor logical_and(const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor logical_or(const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor logical_xor(const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor logical_not(const Tensor& x);
TENON_API Tensor isnan(const Tensor& x);
TENON_API Tensor isinf(const Tensor& x);
TENON_API Tensor isfinite(const Tensor& x);

/// Maps that keep the dtype. `round` takes halves to the even neighbour.
TENON_API Tensor neg(const Tensor& x);
TENON_API Tensor abs(const Tensor& x);
TENON_API Tensor sign(const Tensor& x);
TENON_API Tensor floor(const Tensor& x);
TENON_API Tensor ceil(const Tensor& x);
TENON_API Tensor round(const Tensor& x);
TENON_API Tensor trunc(const Tensor& x);
/// x - trunc(x).
TENON_API Tensor frac(const Tensor& x);
TENON_API Tensor square(const Tensor& x);

/// Real functions, which give the default dtype for integers.
TENON_API Tensor reciprocal(const Tensor& x);
TENON_API Tensor sqrt(const Tensor& x);
TENON_API Tensor rsqrt(const Tensor& x);
TENON_API Tensor exp(const Tensor& x);
TENON_API Tensor expm1(const Tensor& x);
TENON_API Tensor log(const Tensor& x);
TENON_API Tensor log1p(const Tensor& x);
TENON_API Tensor sin(const Tensor& x);
TENON_API Tensor cos(const Tensor& x);
TENON_API Tensor tan(const Tensor& x);
TENON_API Tensor asin(const Tensor& x);
TENON_API Tensor acos(const Tensor& x);
TENON_API Tensor atan(const Tensor& x);
TENON_API Tensor sinh(const Tensor& x);
TENON_API Tensor cosh(const Tensor& x);
TENON_API Tensor tanh(const Tensor& x);
TENON_API Tensor erf(const Tensor& x);
TENON_API Tensor exp2(const Tensor& x);
TENON_API Tensor log2(const Tensor& x);
TENON_API Tensor log10(const Tensor& x);
TENON_API Tensor asinh(const Tensor& x);
TENON_API Tensor acosh(const Tensor& x);
TENON_API Tensor atanh(const Tensor& x);
TENON_API Tensor erfc(const Tensor& x);
TENON_API Tensor lgamma(const Tensor& x);
TENON_API Tensor digamma(const Tensor& x);
TENON_API Tensor erfinv(const Tensor& x);
TENON_API Tensor deg2rad(const Tensor& x);
TENON_API Tensor rad2deg(const Tensor& x);
/// sin(pi x) / (pi x), and 1 at 0.
TENON_API Tensor sinc(const Tensor& x);
/// With `eps`, `x` is first clamped to [eps, 1 - eps].
TENON_API Tensor logit(const Tensor& x, std::optional<double> eps = {});
TENON_API Tensor hypot(const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor logaddexp(const TensorOrScalar& a, const TensorOrScalar& b);
/// x * log(y), but 0 where `x` is 0 and `y` is not NaN.
TENON_API Tensor xlogy(const TensorOrScalar& x, const TensorOrScalar& y);

// A `TensorOrScalar` takes a handle of its own, which these four spare the commonest calls.
TENON_API Tensor operator+(const Tensor& a, const Tensor& b);
TENON_API Tensor operator-(const Tensor& a, const Tensor& b);
TENON_API Tensor operator*(const Tensor& a, const Tensor& b);
TENON_API Tensor operator/(const Tensor& a, const Tensor& b);
inline Tensor operator+(const TensorOrScalar& a, const TensorOrScalar& b) { return add(a, b); }
inline Tensor operator-(const TensorOrScalar& a, const TensorOrScalar& b) { return sub(a, b); }
inline Tensor operator*(const TensorOrScalar& a, const TensorOrScalar& b) { return mul(a, b); }
inline Tensor operator/(const TensorOrScalar& a, const TensorOrScalar& b) { return div(a, b); }
inline Tensor operator%(const TensorOrScalar& a, const TensorOrScalar& b) { return remainder(a, b); }
inline Tensor operator==(const TensorOrScalar& a, const TensorOrScalar& b) { return eq(a, b); }
inline Tensor operator!=(const TensorOrScalar& a, const TensorOrScalar& b) { return ne(a, b); }
inline Tensor operator<(const TensorOrScalar& a, const TensorOrScalar& b) { return lt(a, b); }
inline Tensor operator<=(const TensorOrScalar& a, const TensorOrScalar& b) { return le(a, b); }
inline Tensor operator>(const TensorOrScalar& a, const TensorOrScalar& b) { return gt(a, b); }
inline Tensor operator>=(const TensorOrScalar& a, const TensorOrScalar& b) { return ge(a, b); }
inline Tensor operator-(const Tensor& x) { return neg(x); }

inline const Tensor& operator+=(const Tensor& a, const TensorOrScalar& b) { return a.add_(b); }
inline const Tensor& operator-=(const Tensor& a, const TensorOrScalar& b) { return a.sub_(b); }
inline const Tensor& operator*=(const Tensor& a, const TensorOrScalar& b) { return a.mul_(b); }
inline const Tensor& operator/=(const Tensor& a, const TensorOrScalar& b) { return a.div_(b); }
inline const Tensor& operator%=(const Tensor& a, const TensorOrScalar& b) { return a.remainder_(b); }
inline const Tensor& operator+=(Tensor&& a, const TensorOrScalar& b) { return a.add_(b); }
inline const Tensor& operator-=(Tensor&& a, const TensorOrScalar& b) { return a.sub_(b); }
inline const Tensor& operator*=(Tensor&& a, const TensorOrScalar& b) { return a.mul_(b); }
inline const Tensor& operator/=(Tensor&& a, const TensorOrScalar& b) { return a.div_(b); }
inline const Tensor& operator%=(Tensor&& a, const TensorOrScalar& b) { return a.remainder_(b); }

/// On `x[picks]`, these write to `x`. They return nothing, since a second write would reach only the copy.
inline void operator+=(const Tensor&& a, const TensorOrScalar& b) { detail::Picks::write_back(a.add_(b)); }
inline void operator-=(const Tensor&& a, const TensorOrScalar& b) { detail::Picks::write_back(a.sub_(b)); }
inline void operator*=(const Tensor&& a, const TensorOrScalar& b) { detail::Picks::write_back(a.mul_(b)); }
inline void operator/=(const Tensor&& a, const TensorOrScalar& b) { detail::Picks::write_back(a.div_(b)); }
inline void operator%=(const Tensor&& a, const TensorOrScalar& b) { detail::Picks::write_back(a.remainder_(b)); }

}  // namespace tenon
