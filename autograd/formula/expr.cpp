// Building expressions, and lowering them to the scalar IR.

#include "autograd/formula/expr.hpp"

#include "core/fail.hpp"

#include <algorithm>
#include <limits>
#include <unordered_map>
#include <unordered_set>

namespace tenon {
namespace detail {
namespace {

constexpr int max_depth = 1000;

using backend::OpcodeClass;

bool is_comparison(Opcode opcode) { return traits_of(opcode).category == OpcodeClass::Comparison; }
bool is_rounding(Opcode opcode) { return traits_of(opcode).category == OpcodeClass::Rounding; }

Kind argument_kind(Opcode opcode, std::span<const Expr> args) {
  const OpcodeClass category = traits_of(opcode).category;
  if (category == OpcodeClass::Logic) return Kind::Truth;
  if (category == OpcodeClass::Integer) return Kind::Index;
  Kind kind = category == OpcodeClass::Real ? Kind::Value : Kind::Weak;
  for (const Expr& arg : args.subspan(opcode == Opcode::Select ? 1 : 0)) {
    const ExprNode& node = arg.node();
    kind = std::max(kind, node.kind == Kind::Weak && node.constant.dtype() == float64 ? Kind::Value : node.kind);
  }
  return kind < Kind::Index ? Kind::Value : kind;
}

/// Fills in what follows from the arguments.
Expr finished(Ref<ExprNode> node) {
  for (const Expr& arg : node->args) node->depth = std::max(node->depth, arg.node().depth + 1);
  if (node->depth > max_depth) fail<ValueError>("an expression may be at most {} operations deep", max_depth);
  const std::size_t read = node->opcode == Opcode::Convert ? 1 : node->args.size();
  for (std::size_t i = 0; i < read && !backend::is_reduction(node->opcode); ++i) {
    node->varies = std::max(node->varies, node->args[i].node().varies);
  }
  return Expr(std::move(node));
}

Ref<ExprNode> conversion(const Expr& x, Kind kind) {
  auto node = Ref<ExprNode>::make();
  node->opcode = Opcode::Convert;
  node->kind = node->argument_kind = kind;
  node->args = {x};
  return node;
}

Ref<ExprNode> pass_through(const Expr& x) {
  return conversion(x, x.node().kind == Kind::Weak ? Kind::Value : x.node().kind);
}

Expr without_gradient_at_nan(const Expr& x) {
  if (x.node().kind < Kind::Value) return x;
  return with_gradient(x, x, [](const Expr& at, const Expr&, const Expr& g) { return where(isnan(at), 0, g); });
}

class Lowering {
 public:
  explicit Lowering(DType compute) : compute_(compute) {}

  int value(const Expr& x, DType type) {
    const ExprNode& node = x.node();
    if (node.opcode == Opcode::Constant) return builder.constant(node.constant, type);
    if (!known_.contains(&node)) known_[&node] = emit(node);
    return builder.convert(known_[&node], type);
  }

  ProgramBuilder builder;

 private:
  int emit(const ExprNode& node) {
    const DType type = type_of(node.kind, compute_);
    if (node.opcode == Opcode::Input) return builder.input(node.operand, type);
    if (node.opcode == Opcode::Convert || (is_rounding(node.opcode) && type == int64)) return value(node.args[0], type);
    Instruction instruction{node.opcode, type};
    for (std::size_t i = 0; i < node.args.size(); ++i) {
      const bool is_condition = node.opcode == Opcode::Select && i == 0;
      instruction.args[i] = value(node.args[i], is_condition ? bool_ : type_of(node.argument_kind, compute_));
    }
    return builder.add(instruction);
  }

  DType compute_;
  std::unordered_map<const ExprNode*, int> known_;
};

}  // namespace

Expr symbol(std::size_t operand, Kind kind, Varies varies) {
  auto node = Ref<ExprNode>::make();
  node->opcode = Opcode::Input;
  node->kind = kind;
  node->varies = varies;
  node->operand = operand;
  return Expr(std::move(node));
}

std::vector<Expr> symbols(std::size_t count) {
  std::vector<Expr> made;
  while (made.size() < count) made.push_back(symbol(made.size()));
  return made;
}

Expr operation(Opcode opcode, std::initializer_list<Expr> args) {
  auto node = Ref<ExprNode>::make();
  node->opcode = opcode;
  node->argument_kind = argument_kind(opcode, args);
  node->kind = is_comparison(opcode) ? Kind::Truth : node->argument_kind;
  node->args = args;
  return finished(std::move(node));
}

Expr as_kind(const Expr& x, Kind kind) { return x.node().kind == kind ? x : finished(conversion(x, kind)); }

Expr complex_part(const Expr& z, Part part) {
  auto node = pass_through(z);
  node->part = part;
  return finished(std::move(node));
}

Expr with_arguments(const ExprNode& node, const SmallVector<Expr, 3>& args) {
  auto copy = Ref<ExprNode>::make();
  copy->opcode = node.opcode;
  copy->kind = node.kind;
  copy->argument_kind = node.argument_kind;
  copy->part = node.part;
  copy->is_detached = node.is_detached;
  copy->rule = node.rule;
  copy->args = args;
  return finished(std::move(copy));
}

Expr at_least(const Expr& x, const Expr& min) {
  return where(x < min || isnan(min), without_gradient_at_nan(min), without_gradient_at_nan(x));
}

Expr at_most(const Expr& x, const Expr& max) {
  return where(x > max || isnan(max), without_gradient_at_nan(max), without_gradient_at_nan(x));
}

std::vector<Expr> in_order(std::span<const Expr> roots) {
  std::vector<Expr> order;
  std::unordered_set<const ExprNode*> seen;
  const auto visit = [&](const auto& self, const Expr& x) -> void {
    if (!seen.insert(&x.node()).second) return;
    for (const Expr& arg : x.node().args) self(self, arg);
    order.push_back(x);
  };
  for (const Expr& root : roots) visit(visit, root);
  return order;
}

DType type_of(Kind kind, DType compute) noexcept {
  if (kind == Kind::Truth) return bool_;
  if (kind == Kind::Index) return int64;
  return kind == Kind::Wide ? float64 : compute;
}

std::shared_ptr<Program> lower(std::span<const Expr> outputs, DType compute) {
  Lowering lowering(compute);
  std::vector<int> values;
  for (const Expr& output : outputs) values.push_back(lowering.value(output, type_of(output.node().kind, compute)));
  return lowering.builder.finish(values);
}

}  // namespace detail

using detail::Opcode;
using detail::operation;

Expr::Expr(Scalar number) : node_(detail::Ref<detail::ExprNode>::make()) { node_->constant = number; }
const detail::ExprNode& Expr::node() const noexcept { return *node_; }

Expr detach(const Expr& x) {
  auto node = detail::pass_through(x);
  node->is_detached = true;
  return detail::finished(std::move(node));
}

Expr with_gradient(const Expr& value, const Expr& x, GradientRule rule) {
  if (!rule) detail::fail<ValueError>("with_gradient: the rule is empty");
  auto node = detail::pass_through(value);
  node->args.push_back(x);
  node->rule = std::move(rule);
  return detail::finished(std::move(node));
}

Expr operator+(const Expr& a, const Expr& b) { return operation(Opcode::Add, {a, b}); }
Expr operator-(const Expr& a, const Expr& b) { return operation(Opcode::Sub, {a, b}); }
Expr operator*(const Expr& a, const Expr& b) { return operation(Opcode::Mul, {a, b}); }
Expr operator/(const Expr& a, const Expr& b) { return operation(Opcode::Div, {a, b}); }
Expr operator-(const Expr& x) { return operation(Opcode::Neg, {x}); }
Expr operator<(const Expr& a, const Expr& b) { return operation(Opcode::Less, {a, b}); }
Expr operator<=(const Expr& a, const Expr& b) { return operation(Opcode::LessEqual, {a, b}); }
Expr operator>(const Expr& a, const Expr& b) { return b < a; }
Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }
Expr operator==(const Expr& a, const Expr& b) { return operation(Opcode::Equal, {a, b}); }
Expr operator!=(const Expr& a, const Expr& b) { return !(a == b); }
Expr operator&&(const Expr& a, const Expr& b) { return operation(Opcode::And, {a, b}); }
Expr operator||(const Expr& a, const Expr& b) { return operation(Opcode::Or, {a, b}); }
Expr operator!(const Expr& x) { return operation(Opcode::Not, {x}); }

Expr where(const Expr& condition, const Expr& a, const Expr& b) { return operation(Opcode::Select, {condition, a, b}); }
Expr minimum(const Expr& a, const Expr& b) { return operation(Opcode::Min, {a, b}); }
Expr maximum(const Expr& a, const Expr& b) { return operation(Opcode::Max, {a, b}); }
Expr pow(const Expr& base, const Expr& exponent) { return operation(Opcode::Pow, {base, exponent}); }
Expr atan2(const Expr& y, const Expr& x) { return operation(Opcode::Atan2, {y, x}); }
Expr abs(const Expr& x) { return operation(Opcode::Abs, {x}); }
Expr floor(const Expr& x) { return operation(Opcode::Floor, {x}); }
Expr ceil(const Expr& x) { return operation(Opcode::Ceil, {x}); }
Expr round(const Expr& x) { return operation(Opcode::Round, {x}); }
Expr sqrt(const Expr& x) { return operation(Opcode::Sqrt, {x}); }
Expr exp(const Expr& x) { return operation(Opcode::Exp, {x}); }
Expr expm1(const Expr& x) { return operation(Opcode::Expm1, {x}); }
Expr log(const Expr& x) { return operation(Opcode::Log, {x}); }
Expr log1p(const Expr& x) { return operation(Opcode::Log1p, {x}); }
Expr sin(const Expr& x) { return operation(Opcode::Sin, {x}); }
Expr cos(const Expr& x) { return operation(Opcode::Cos, {x}); }
Expr tan(const Expr& x) { return operation(Opcode::Tan, {x}); }
Expr asin(const Expr& x) { return operation(Opcode::Asin, {x}); }
Expr acos(const Expr& x) { return operation(Opcode::Acos, {x}); }
Expr atan(const Expr& x) { return operation(Opcode::Atan, {x}); }
Expr sinh(const Expr& x) { return operation(Opcode::Sinh, {x}); }
Expr cosh(const Expr& x) { return operation(Opcode::Cosh, {x}); }
Expr tanh(const Expr& x) { return operation(Opcode::Tanh, {x}); }
Expr erf(const Expr& x) { return operation(Opcode::Erf, {x}); }

Expr exp2(const Expr& x) { return operation(Opcode::Exp2, {x}); }
Expr log2(const Expr& x) { return operation(Opcode::Log2, {x}); }
Expr log10(const Expr& x) { return operation(Opcode::Log10, {x}); }
Expr asinh(const Expr& x) { return operation(Opcode::Asinh, {x}); }
Expr acosh(const Expr& x) { return operation(Opcode::Acosh, {x}); }
Expr atanh(const Expr& x) { return operation(Opcode::Atanh, {x}); }
Expr erfc(const Expr& x) { return operation(Opcode::Erfc, {x}); }
Expr lgamma(const Expr& x) { return operation(Opcode::Lgamma, {x}); }
Expr hypot(const Expr& a, const Expr& b) { return operation(Opcode::Hypot, {a, b}); }
Expr trunc(const Expr& x) { return where(x < 0, ceil(x), floor(x)); }
Expr sign(const Expr& x) { return (x > 0) - (x < 0); }
Expr square(const Expr& x) { return x * x; }
Expr isnan(const Expr& x) { return x != x; }         // NOLINT(misc-redundant-expression)
Expr isfinite(const Expr& x) { return x - x == 0; }  // NOLINT(misc-redundant-expression)

Expr clamp(const Expr& x, const Expr& min, const Expr& max) { return detail::at_most(detail::at_least(x, min), max); }

Expr rsqrt(const Expr& x) {
  return with_gradient(1 / sqrt(x), x, [](const Expr&, const Expr& y, const Expr& g) { return -0.5 * g * y * y * y; });
}

Expr relu(const Expr& x) {
  return with_gradient(maximum(x, 0), x, [](const Expr&, const Expr& y, const Expr& g) { return where(y <= 0, 0, g); });
}

Expr sigmoid(const Expr& x) {
  return with_gradient(1 / (1 + exp(-x)), x, [](const Expr&, const Expr& y, const Expr& g) { return g * (1 - y) * y; });
}

Expr softplus(const Expr& x) {
  return with_gradient(maximum(x, 0) + log1p(exp(-abs(x))), x,
                       [](const Expr& at, const Expr&, const Expr& g) { return g * sigmoid(at); });
}

}  // namespace tenon
