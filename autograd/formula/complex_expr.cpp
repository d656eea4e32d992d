// The complex functions in terms of real ones. Their branch cuts are those of C, on the side that a zero's sign tells.

#include "autograd/formula/complex_expr.hpp"

#include "core/layout.hpp"
#include "runtime/complex_launches.hpp"

#include <algorithm>
#include <numbers>
#include <unordered_map>

namespace tenon::detail {
namespace {

/// Absent for an exact zero, which then turns no infinity into NaN and costs nothing.
using Component = std::optional<Expr>;

Component plus(const Component& a, const Component& b) { return a && b ? *a + *b : (a ? a : b); }
Component negated(const Component& x) { return x ? Component(-*x) : x; }
Component minus(const Component& a, const Component& b) { return a && b ? *a - *b : plus(a, negated(b)); }
Component times(const Component& a, const Component& b) { return a && b ? Component(*a * *b) : std::nullopt; }

struct Pair {
  Component real;
  Component imaginary{};

  Expr re() const { return real.value_or(0.0); }
  Expr im() const { return imaginary.value_or(0.0); }
  template <class Function>
  Pair each(const Function& function) const {
    return {real ? Component(function(*real)) : real, imaginary ? Component(function(*imaginary)) : imaginary};
  }
  Pair operator+(const Pair& z) const { return {plus(real, z.real), plus(imaginary, z.imaginary)}; }
  Pair operator-(const Pair& z) const { return {minus(real, z.real), minus(imaginary, z.imaginary)}; }
  Pair operator-() const { return {negated(real), negated(imaginary)}; }
  Pair operator*(const Pair& z) const {
    return {minus(times(real, z.real), times(imaginary, z.imaginary)),
            plus(times(real, z.imaginary), times(imaginary, z.real))};
  }
  Pair rotated() const { return {negated(imaginary), real}; }
  Pair rotated_back() const { return {imaginary, negated(real)}; }
  Expr is_nonzero() const { return re() != 0 || im() != 0; }
};

Pair selected(const Expr& condition, const Pair& a, const Pair& b) {
  return {where(condition, a.re(), b.re()), where(condition, a.im(), b.im())};
}

/// By Smith's method, in which no square overflows.
Pair complex_quotient(const Pair& z, const Pair& w) {
  if (!w.imaginary) return z.each([&](const Expr& x) { return x / w.re(); });
  const Expr is_wide = abs(w.re()) >= abs(w.im());
  const Pair top = selected(is_wide, z, z.rotated_back());
  const Pair bottom = selected(is_wide, w, w.rotated_back());
  const Expr ratio = where(bottom.im() == 0, 0, bottom.im() / bottom.re());
  const Expr divisor = bottom.re() + bottom.im() * ratio;
  return {(top.re() + top.im() * ratio) / divisor, (top.im() - top.re() * ratio) / divisor};
}

/// `large * small`, where a zero stays one beside an overflow.
Expr scaled_by(const Expr& large, const Expr& small) { return where(small == 0, small, large * small); }

Pair complex_exp(const Pair& z) {
  const Expr size = exp(z.re());
  return {size * cos(z.im()), scaled_by(size, sin(z.im()))};
}

Pair complex_log(const Pair& z) { return {log(hypot(z.re(), z.im())), atan2(z.im(), z.re())}; }

Pair complex_log1p(const Pair& z) {
  const Pair plain = complex_log(z + Pair{1.0});
  const Expr excess = z.re() * (2 + z.re()) + z.im() * z.im();
  return {where(abs(excess) < 0.5, 0.5 * log1p(excess), plain.re()), plain.imaginary};
}

Pair complex_sqrt(const Pair& z) {
  const Expr larger = sqrt(0.5 * hypot(z.re(), z.im()) + 0.5 * abs(z.re()));
  const Expr smaller = where(larger == 0, z.im(), z.im() / (2 * larger));
  const Expr is_below = z.im() < 0 || 1 / z.im() < 0;
  return selected(z.re() < 0, {abs(smaller), where(is_below, -larger, larger)}, {larger, smaller});
}

Pair complex_sinh(const Pair& z) { return {sinh(z.re()) * cos(z.im()), scaled_by(cosh(z.re()), sin(z.im()))}; }
Pair complex_cosh(const Pair& z) { return {cosh(z.re()) * cos(z.im()), scaled_by(sinh(z.re()), sin(z.im()))}; }

/// This and the inverse functions follow Kahan, "Branch cuts for complex elementary functions".
Pair complex_tanh(const Pair& z) {
  const Expr tangent = tan(z.im());
  const Expr secant_squared = 1 + tangent * tangent;
  const Expr s = sinh(z.re());
  const Expr divisor = 1 + secant_squared * s * s;
  return selected(abs(z.re()) > 20, {sign(z.re()), 4 * tangent / secant_squared * exp(-2 * abs(z.re()))},
                  {secant_squared * sqrt(1 + s * s) * s / divisor, tangent / divisor});
}

Pair complex_asin(const Pair& z) {
  const Pair a = complex_sqrt(Pair{1.0} - z);
  const Pair b = complex_sqrt(Pair{1.0} + z);
  return {atan2(z.re(), (a * b).re()), asinh(a.re() * b.im() - a.im() * b.re())};
}

Pair complex_acos(const Pair& z) {
  return {2 * atan2(complex_sqrt(Pair{1.0} - z).re(), complex_sqrt(Pair{1.0} + z).re()), -complex_asin(z).im()};
}

Pair complex_acosh(const Pair& z) {
  const Pair a = complex_sqrt(z - Pair{1.0});
  const Pair b = complex_sqrt(z + Pair{1.0});
  return {asinh(a.re() * b.re() + a.im() * b.im()), 2 * atan2(a.im(), b.re())};
}

Pair complex_atanh(const Pair& z) { return (complex_log1p(z) - complex_log1p(-z)) * Pair{0.5}; }

Pair complex_pow(const Pair& base, const Pair& exponent) {
  const Pair general = complex_exp(exponent * complex_log(base));
  return selected(exponent.is_nonzero(), selected(!base.is_nonzero() && exponent.re() > 0, {}, general), {1.0});
}

Pair converted(const ExprNode& node, const Pair& z) {
  switch (node.part) {
    case Part::Real: return {z.re()};
    case Part::Imaginary: return {z.im()};
    case Part::Conjugate: return {z.real, negated(z.imaginary)};
    case Part::TimesI: return z.rotated();
    case Part::Whole: break;
  }
  if (node.kind == Kind::Truth && z.imaginary) return {z.is_nonzero()};
  return z.each([&](const Expr& x) { return as_kind(x, node.kind); });
}

/// `z` and `w` are the first and the last argument, and one of all has an imaginary part.
Pair applied(const char* op, Opcode opcode, const std::vector<Pair>& args) {
  const Pair& z = args.front();
  const Pair& w = args.back();
  switch (opcode) {
    case Opcode::Add: return z + w;
    case Opcode::Sub: return z - w;
    case Opcode::Mul: return z * w;
    case Opcode::Div: return complex_quotient(z, w);
    case Opcode::Neg: return -z;
    case Opcode::Pow: return complex_pow(z, w);
    case Opcode::Select: return selected(z.re(), args[1], w);
    case Opcode::ReduceSum: return z.each(row_sum);
    case Opcode::Equal: return {z.re() == w.re() && z.im() == w.im()};
    // Only the gradient of a power asks, about its exponent.
    case Opcode::LessEqual: return {z.re() <= w.re()};
    case Opcode::Abs: return {hypot(z.re(), z.im())};
    case Opcode::Sqrt: return complex_sqrt(z);
    case Opcode::Exp: return complex_exp(z);
    case Opcode::Exp2: return complex_exp(z * Pair{std::numbers::ln2});
    case Opcode::Expm1: return {expm1(z.re()) * cos(z.im()) - 2 * square(sin(z.im() / 2)), complex_exp(z).imaginary};
    case Opcode::Log: return complex_log(z);
    case Opcode::Log2: return complex_log(z) * Pair{std::numbers::log2e};
    case Opcode::Log10: return complex_log(z) * Pair{std::numbers::log10e};
    case Opcode::Log1p: return complex_log1p(z);
    case Opcode::Sinh: return complex_sinh(z);
    case Opcode::Cosh: return complex_cosh(z);
    case Opcode::Tanh: return complex_tanh(z);
    case Opcode::Sin: return complex_sinh(z.rotated()).rotated_back();
    case Opcode::Cos: return complex_cosh(z.rotated());
    case Opcode::Tan: return complex_tanh(z.rotated()).rotated_back();
    case Opcode::Asin: return complex_asin(z);
    case Opcode::Acos: return complex_acos(z);
    case Opcode::Atan: return complex_atanh(z.rotated()).rotated_back();
    case Opcode::Asinh: return complex_asin(z.rotated()).rotated_back();
    case Opcode::Acosh: return complex_acosh(z);
    case Opcode::Atanh: return complex_atanh(z);
    default: fail_complex(op);
  }
}

}  // namespace

std::vector<Expr> in_reals(const char* op, std::span<const Expr> outputs, std::uint64_t complex_outputs,
                           std::uint64_t complex_operands) {
  std::unordered_map<const ExprNode*, Pair> known;
  const auto parts_of = [&](const Expr& x) -> Pair {
    const ExprNode& node = x.node();
    if (node.opcode == Opcode::Constant) return {x};
    if (node.opcode == Opcode::Input) {
      const auto read = [&](std::size_t part) { return symbol(2 * node.operand + part, node.kind, node.varies); };
      if (!has_axis(complex_operands, node.operand)) return {read(0)};
      return node.kind == Kind::Truth ? Pair{read(0) || read(1)} : Pair{read(0), read(1)};
    }
    if (node.opcode == Opcode::Convert) return converted(node, known.at(&node.args[0].node()));
    std::vector<Pair> args;
    SmallVector<Expr, 3> reals;
    for (const Expr& arg : node.args) reals.push_back(args.emplace_back(known.at(&arg.node())).re());
    const bool is_real = std::ranges::none_of(args, [](const Pair& z) { return z.imaginary.has_value(); });
    return is_real ? Pair{with_arguments(node, reals)} : applied(op, node.opcode, args);
  };
  for (const Expr& x : in_order(outputs)) known.emplace(&x.node(), parts_of(x));

  std::vector<Expr> reals;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Pair& z = known.at(&outputs[i].node());
    reals.push_back(z.re());
    if (has_axis(complex_outputs, i)) reals.push_back(z.im());
  }
  return reals;
}

}  // namespace tenon::detail
