#pragma once

// Elementwise ops, and their operators.

#include <tenon/tensor.hpp>

// Elementwise operations. Operands broadcast, and their dtypes are promoted as in PyTorch.

namespace tenon {

TENON_API Tensor add(const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor sub(const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor mul(const TensorOrScalar& a, const TensorOrScalar& b);
/// True division: integers give float32.
TENON_API Tensor div(const TensorOrScalar& a, const TensorOrScalar& b);
/// Floor division rounds as in Python. An integer divided by zero is an `IndexError`, which comes as that of a bad
/// index does.
TENON_API Tensor floor_divide(const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor remainder(const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor pow(const TensorOrScalar& base, const TensorOrScalar& exponent);
TENON_API Tensor atan2(const TensorOrScalar& y, const TensorOrScalar& x);
/// `minimum`, `maximum` and `clamp` keep NaN.
TENON_API Tensor minimum(const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor maximum(const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor clamp(const Tensor& x, const std::optional<TensorOrScalar>& min,
                       const std::optional<TensorOrScalar>& max = {});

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
TENON_API Tensor square(const Tensor& x);
TENON_API Tensor relu(const Tensor& x);

/// Real functions, which give float32 for integers.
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
TENON_API Tensor sigmoid(const Tensor& x);
TENON_API Tensor silu(const Tensor& x);
TENON_API Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
TENON_API Tensor elu(const Tensor& x, double alpha = 1);

enum class GeluApproximation : std::uint8_t { None, Tanh };

struct GeluOptions {
  GeluApproximation approximate = GeluApproximation::None;
};

TENON_API Tensor gelu(const Tensor& x, const GeluOptions& options = {});

struct SoftplusOptions {
  double beta = 1;
  double threshold = 20;  ///< Where `beta * x` exceeds this, the result is `x`.
};

TENON_API Tensor softplus(const Tensor& x, const SoftplusOptions& options = {});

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

/// Logic on bool tensors; other dtypes throw `DTypeError`.
TENON_API Tensor operator&(const Tensor& a, const Tensor& b);
TENON_API Tensor operator|(const Tensor& a, const Tensor& b);
TENON_API Tensor operator^(const Tensor& a, const Tensor& b);
TENON_API Tensor operator~(const Tensor& x);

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
