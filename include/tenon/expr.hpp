#pragma once

// Symbolic expressions, for elementwise ops of your own.

#include <tenon/tensor.hpp>

#include <functional>
#include <span>
#include <string_view>
#include <utility>

namespace tenon {
namespace detail {
struct ExprNode;
class Formula;
}  // namespace detail

/// One element of a tensor, symbolically. Arithmetic on it builds the program of an elementwise op.
class TENON_API Expr {
 public:
  /// A constant, which takes the type of whatever it meets.
  template <class T>
    requires std::is_arithmetic_v<T>
  Expr(T number) : Expr(Scalar(number)) {}
  explicit Expr(Scalar number);
  explicit Expr(detail::Ref<detail::ExprNode> node) noexcept : node_(std::move(node)) {}

  const detail::ExprNode& node() const noexcept;

 private:
  detail::Ref<detail::ExprNode> node_;
};

TENON_API Expr operator+(const Expr& a, const Expr& b);
TENON_API Expr operator-(const Expr& a, const Expr& b);
TENON_API Expr operator*(const Expr& a, const Expr& b);
TENON_API Expr operator/(const Expr& a, const Expr& b);
TENON_API Expr operator-(const Expr& x);
TENON_API Expr operator<(const Expr& a, const Expr& b);
TENON_API Expr operator<=(const Expr& a, const Expr& b);
TENON_API Expr operator>(const Expr& a, const Expr& b);
TENON_API Expr operator>=(const Expr& a, const Expr& b);
TENON_API Expr operator==(const Expr& a, const Expr& b);
TENON_API Expr operator!=(const Expr& a, const Expr& b);
TENON_API Expr operator&&(const Expr& a, const Expr& b);
TENON_API Expr operator||(const Expr& a, const Expr& b);
TENON_API Expr operator!(const Expr& x);

TENON_API Expr where(const Expr& condition, const Expr& a, const Expr& b);
TENON_API Expr minimum(const Expr& a, const Expr& b);
TENON_API Expr maximum(const Expr& a, const Expr& b);
TENON_API Expr clamp(const Expr& x, const Expr& min, const Expr& max);
TENON_API Expr pow(const Expr& base, const Expr& exponent);
TENON_API Expr atan2(const Expr& y, const Expr& x);
TENON_API Expr abs(const Expr& x);
TENON_API Expr sign(const Expr& x);
TENON_API Expr floor(const Expr& x);
TENON_API Expr ceil(const Expr& x);
TENON_API Expr round(const Expr& x);
TENON_API Expr square(const Expr& x);
TENON_API Expr sqrt(const Expr& x);
TENON_API Expr rsqrt(const Expr& x);
TENON_API Expr exp(const Expr& x);
TENON_API Expr expm1(const Expr& x);
TENON_API Expr log(const Expr& x);
TENON_API Expr log1p(const Expr& x);
TENON_API Expr sin(const Expr& x);
TENON_API Expr cos(const Expr& x);
TENON_API Expr tan(const Expr& x);
TENON_API Expr asin(const Expr& x);
TENON_API Expr acos(const Expr& x);
TENON_API Expr atan(const Expr& x);
TENON_API Expr sinh(const Expr& x);
TENON_API Expr cosh(const Expr& x);
TENON_API Expr tanh(const Expr& x);
TENON_API Expr erf(const Expr& x);
TENON_API Expr exp2(const Expr& x);
TENON_API Expr log2(const Expr& x);
TENON_API Expr log10(const Expr& x);
TENON_API Expr asinh(const Expr& x);
TENON_API Expr acosh(const Expr& x);
TENON_API Expr atanh(const Expr& x);
TENON_API Expr erfc(const Expr& x);
TENON_API Expr lgamma(const Expr& x);
TENON_API Expr digamma(const Expr& x);
TENON_API Expr erfinv(const Expr& x);
TENON_API Expr trunc(const Expr& x);
TENON_API Expr hypot(const Expr& a, const Expr& b);
TENON_API Expr isnan(const Expr& x);
TENON_API Expr isfinite(const Expr& x);
TENON_API Expr relu(const Expr& x);
TENON_API Expr sigmoid(const Expr& x);
TENON_API Expr softplus(const Expr& x);

/// `x`, as a constant for differentiation.
TENON_API Expr detach(const Expr& x);

/// Given an argument, the result and the result's gradient, returns the argument's gradient.
using GradientRule = std::function<Expr(const Expr& x, const Expr& result, const Expr& gradient)>;

/// `value`, taken as a function of `x` alone whose gradient is `rule`: for when the derived one is unstable.
TENON_API Expr with_gradient(const Expr& value, const Expr& x, GradientRule rule);

namespace detail {

/// How many `Expr` parameters `F` takes.
template <class F, class... Args>
constexpr std::size_t expr_arity() {
  static_assert(sizeof...(Args) <= 16, "the function must take at most 16 Expr parameters");
  if constexpr (std::is_invocable_v<F, Args...>) {
    return sizeof...(Args);
  } else {
    return expr_arity<F, const Expr&, Args...>();
  }
}

TENON_API std::vector<Expr> symbols(std::size_t count);

template <class F>
auto call_with_symbols(const F& function) {
  return [&]<std::size_t... I>(std::index_sequence<I...>) {
    const std::vector<Expr> inputs = symbols(sizeof...(I));
    return function(inputs[I]...);
  }(std::make_index_sequence<expr_arity<F>()>());
}

}  // namespace detail

/// An op of your own from one expression. It runs as one kernel on any backend, broadcasts, computes in floating
/// point, and is differentiable to any order.
///
///     const tn::ElementwiseOp swish("swish", [](tn::Expr x, tn::Expr beta) { return x * sigmoid(beta * x); });
///     tn::Tensor y = swish(x, 1.5);
class TENON_API ElementwiseOp {
 public:
  template <class F>
  ElementwiseOp(std::string_view name, const F& function)
      : ElementwiseOp(name, detail::expr_arity<F>(), detail::call_with_symbols(function)) {}

  /// Takes tensors and numbers. Throws `ValueError` for the wrong number of them.
  template <class... Args>
  Tensor operator()(const Args&... args) const {
    return apply({TensorOrScalar(args)...});
  }

 private:
  ElementwiseOp(std::string_view name, std::size_t arity, const Expr& result);
  Tensor apply(std::initializer_list<TensorOrScalar> args) const;

  detail::Ref<detail::Formula> formula_;
};

}  // namespace tenon
