// Reverse-mode differentiation of an expression, giving another expression.

#include "autograd/formula/expr_gradient.hpp"

#include <algorithm>
#include <numbers>
#include <ranges>
#include <unordered_map>

namespace tenon::detail {
namespace {

using Term = std::optional<Expr>;

Term unary_rule(Opcode opcode, const Expr& x, const Expr& y, const Expr& g) {
  switch (opcode) {
    case Opcode::Convert:
    case Opcode::ReduceSum: return g;
    case Opcode::Neg: return -g;
    case Opcode::Abs: return g * sign(x);
    case Opcode::Sqrt: return g / (2 * y);
    case Opcode::Exp: return g * y;
    case Opcode::Expm1: return g * (y + 1);
    case Opcode::Log: return g / x;
    case Opcode::Log1p: return g / (x + 1);
    case Opcode::Sin: return g * cos(x);
    case Opcode::Cos: return -g * sin(x);
    case Opcode::Tan: return g * (1 + y * y);
    case Opcode::Asin: return g * rsqrt(1 - x * x);
    case Opcode::Acos: return -g * rsqrt(1 - x * x);
    case Opcode::Atan: return g / (1 + x * x);
    case Opcode::Sinh: return g * cosh(x);
    case Opcode::Cosh: return g * sinh(x);
    case Opcode::Tanh: return g * (1 - y * y);
    case Opcode::Erf: return g * (2 * std::numbers::inv_sqrtpi * exp(-(x * x)));
    case Opcode::Erfc: return g * (-2 * std::numbers::inv_sqrtpi * exp(-(x * x)));
    case Opcode::Exp2: return g * y * std::numbers::ln2;
    case Opcode::Log2: return g / (x * std::numbers::ln2);
    case Opcode::Log10: return g / (x * std::numbers::ln10);
    case Opcode::Asinh: return g / hypot(x, 1);
    case Opcode::Acosh: return g * rsqrt((x - 1) * (x + 1));
    case Opcode::Atanh: return g / ((1 - x) * (1 + x));
    case Opcode::Lgamma: return g * digamma(x);
    case Opcode::ReduceMin:
    case Opcode::ReduceMax: {
      const Expr wins = x == y || isnan(x);
      return where(wins, g / row_sum(wins), 0);
    }
    default: return std::nullopt;
  }
}

/// The quotients are computed anew, not taken from the result, so that a program may change that in place.
Term binary_rule(Opcode opcode, bool first, const Expr& a, const Expr& b, const Expr& g) {
  const Expr& own = first ? a : b;
  const Expr& other = first ? b : a;
  switch (opcode) {
    case Opcode::Add: return g;
    case Opcode::Sub: return first ? g : -g;
    case Opcode::Mul: return g * other;
    case Opcode::Div: return first ? g / b : -g * (a / b / b);
    case Opcode::Mod: return first ? g : -g * round((a - operation(Opcode::Mod, {a, b})) / b);
    case Opcode::Atan2: {
      const Expr squares = a * a + b * b;
      return where(squares == 0, 0, (first ? g : -g) * other / where(squares == 0, 1, squares));
    }
    case Opcode::Hypot: return g * (own / where(a == 0 && b == 0, 1, hypot(a, b)));
    case Opcode::Min: return where(own > other, 0, where(a == b, g / 2, g));
    case Opcode::Max: return where(own < other, 0, where(a == b, g / 2, g));
    case Opcode::Pow:
      // Where the answer is 0, the arguments are moved off the singularity, or the next derivative would be NaN.
      if (first) return g * (b * pow(where(b == 0 && (a == 0 || isnan(a)), 1, a), b - 1));
      return g * (pow(a, b) * log(where(a == 0 && b >= 0, 1, a)));
    default: return std::nullopt;
  }
}

/// What flows back through a complex expression is the conjugate of the gradient, for which the rules above hold as
/// they are.
Expr part_rule(Part part, const Expr& g) {
  return part == Part::Imaginary ? -times_i(real_part(g)) : complex_part(g, part);
}

Term rule_for(const Expr& y, std::size_t position, const Expr& g) {
  const ExprNode& node = y.node();
  if (node.is_detached) return std::nullopt;
  if (node.part != Part::Whole) return part_rule(node.part, g);
  if (node.rule) return position == 1 ? Term(node.rule(node.args[1], y, g)) : std::nullopt;
  if (node.opcode == Opcode::Select) {
    if (position == 0) return std::nullopt;
    return position == 1 ? where(node.args[0], g, 0) : where(node.args[0], 0, g);
  }
  if (node.args.size() == 1) return unary_rule(node.opcode, node.args[0], y, g);
  return binary_rule(node.opcode, position == 0, node.args[0], node.args[1], g);
}

void add_term(Term& total, const Expr& term) { total = total ? *total + term : term; }

/// A value that every element of a row has used gets the sum of their terms.
struct Adjoint {
  Term own;
  Term from_elements;

  Term total() const {
    Term sum = own;
    if (from_elements) add_term(sum, row_sum(*from_elements));
    return sum;
  }
};

}  // namespace

std::optional<Expr> differentiate(std::span<const Seed> seeds, std::size_t operand) {
  std::vector<Expr> outputs;
  for (const Seed& seed : seeds) outputs.push_back(seed.output);
  const std::vector<Expr> order = in_order(outputs);

  // Only values that depend on the operand have an entry.
  std::unordered_map<const ExprNode*, Adjoint> adjoints;
  const auto is_active = [&](const Expr& x) { return adjoints.contains(&x.node()); };
  for (const Expr& x : order) {
    const ExprNode& node = x.node();
    const bool depends =
        node.opcode == Opcode::Input ? node.operand == operand : std::ranges::any_of(node.args, is_active);
    if (depends && node.kind >= Kind::Value) adjoints[&node];
  }
  const auto contribute = [&](const Expr& to, const Expr& term, Varies from) {
    Adjoint& adjoint = adjoints.at(&to.node());
    add_term(from > to.node().varies ? adjoint.from_elements : adjoint.own, term);
  };
  for (const Seed& seed : seeds) {
    if (is_active(seed.output)) contribute(seed.output, seed.gradient, seed.gradient.node().varies);
  }

  Term result;
  for (auto y = order.rbegin(); y != order.rend(); ++y) {
    const ExprNode& node = y->node();
    const Term gradient = is_active(*y) ? adjoints.at(&node).total() : std::nullopt;
    if (!gradient) continue;
    if (node.opcode == Opcode::Input) add_term(result, *gradient);
    for (std::size_t i = 0; i < node.args.size(); ++i) {
      const Term term = is_active(node.args[i]) ? rule_for(*y, i, *gradient) : std::nullopt;
      if (term) contribute(node.args[i], *term, backend::is_reduction(node.opcode) ? Varies::ByElement : node.varies);
    }
  }
  return result;
}

}  // namespace tenon::detail
