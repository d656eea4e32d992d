// The op table's rows for elementwise ops.

#include <tenon/ops/maps.hpp>

#include "tests/ops/op_table.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace tenon::test {
namespace {

using Unary = Tensor (*)(const Tensor&);
using Binary = Tensor (*)(const TensorOrScalar&, const TensorOrScalar&);
using InPlace = const Tensor& (detail::TensorMethods::*)(const TensorOrScalar&) const&;
using Scalar1 = double (*)(double);
using Scalar2 = std::function<double(double, double)>;

const Shape cube{batch, 2, 4};
constexpr Traits keeps{.zero_dim = true};
constexpr Traits numeric{.takes = Takes::Numbers, .zero_dim = true};
constexpr Traits gives_real{.gives = Gives::Real, .zero_dim = true};
constexpr Traits gives_bool{.gives = Gives::Bool, .zero_dim = true};

void unary(OpTable& table, const std::string& name, Unary op, Scalar1 reference, const Traits& traits = gives_real,
           double low = -2, double high = 2) {
  table.add(
      name, {real(cube, low, high)}, [=](Tensors x) { return op(x[0]); },
      [=](Arrays x) { return mapped(x[0], reference); }, traits);
}

Reference pairwise(const Scalar2& reference) {
  return [=](Arrays x) { return zipped(x[0], x[1], reference); };
}

struct Operands {
  Input a = real(cube);
  Input b = real({batch, 1, 4});
};

const Operands divisible{real(cube, -4, 4), divisor({batch, 1, 4}, 0.6, 2)};
const Operands negative_divisor{real(cube, -4, 4), divisor({4}, -2, -0.6)};
const Operands powers{real(cube, 0.5, 2), real({batch, 1, 4}, 0, 2)};

/// `symbol` is the operator that spells the same op, if there is one.
void binary(OpTable& table, const std::string& name, Binary op, const Scalar2& reference, const Traits& traits,
            const Operands& operands = {}, const std::string& symbol = "", Binary spelled = nullptr) {
  table.add(name, {operands.a, operands.b}, [=](Tensors x) { return op(x[0], x[1]); }, pairwise(reference), traits);
  if (spelled != nullptr) binary(table, "operator" + symbol, spelled, reference, traits, operands);
}

void in_place(OpTable& table, const std::string& name, const Run& run, const Scalar2& reference, Takes takes,
              const Operands& operands = {}) {
  table.add(name, {operands.a, operands.b}, run, pairwise(reference),
            {.takes = takes, .zero_dim = true, .in_place = true});
}

Run method(InPlace member) {
  return [=](Tensors x) { return (x[0].*member)(x[1]); };
}
Run assigning(const Tensor& (*op)(const Tensor&, const TensorOrScalar&)) {
  return [=](Tensors x) { return op(x[0], x[1]); };
}

double floored_quotient(double a, double b) { return std::floor(a / b); }
double floored_remainder(double a, double b) { return a - b * std::floor(a / b); }
double power(double a, double b) { return std::pow(a, b); }
double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double negated(double x) { return -x; }
double rectified(double x) { return std::max(x, 0.0); }
double is_zero(double x) { return x == 0 ? 1 : 0; }
bool differ(bool a, bool b) { return a != b; }

void add_arithmetic(OpTable& table) {
  binary(table, "add", add, std::plus<>(), keeps, {}, "+", operator+);
  binary(table, "sub", sub, std::minus<>(), numeric, {}, "-", operator-);
  binary(table, "mul", mul, std::multiplies<>(), keeps, {}, "*", operator*);
  binary(table, "div", div, std::divides<>(), gives_real, divisible, "/", operator/);
  binary(table, "floor_divide", floor_divide, floored_quotient, keeps, divisible);
  binary(table, "floor_divide:negative", floor_divide, floored_quotient, keeps, negative_divisor);
  binary(table, "remainder", remainder, floored_remainder, keeps, divisible, "%", operator%);
  binary(table, "remainder:negative", remainder, floored_remainder, keeps, negative_divisor);
  binary(table, "pow", pow, power, keeps, powers);
  binary(table, "atan2", atan2, [](double y, double x) { return std::atan2(y, x); }, gives_real);
  binary(table, "minimum", minimum, [](double a, double b) { return std::min(a, b); }, keeps);
  binary(table, "maximum", maximum, [](double a, double b) { return std::max(a, b); }, keeps);

  unary(table, "add:scalar", [](const Tensor& x) { return x + 0.25; }, [](double x) { return x + 0.25; });
  unary(table, "div:scalar", [](const Tensor& x) { return 3 / x; }, [](double x) { return 3 / x; }, gives_real, 0.5, 2);
  unary(table, "sub:scalar", [](const Tensor& x) { return 1 - x; }, [](double x) { return 1 - x; }, numeric);
  unary(table, "pow:cube", [](const Tensor& x) { return x.pow(3.0); }, [](double x) { return x * x * x; });
  unary(table, "pow:square", [](const Tensor& x) { return x.pow(2.0); }, [](double x) { return x * x; });
  unary(table, "pow:root", [](const Tensor& x) { return x.pow(0.5); }, std::sqrt, gives_real, 0.25, 4);
  unary(table, "pow:base", [](const Tensor& x) { return pow(2.0, x); }, std::exp2);

  unary(
      table, "clamp", [](const Tensor& x) { return clamp(x, 0.5, 1.25); },
      [](double x) { return std::clamp(x, 0.5, 1.25); });
  unary(
      table, "clamp:max", [](const Tensor& x) { return clamp(x, {}, 1.0); }, [](double x) { return std::min(x, 1.0); });
  table.add(
      "clamp:tensors", {real(cube), real({4}, -1, 0.5), real({2, 1}, 0, 1)},
      [](Tensors x) { return clamp(x[0], x[1], x[2]); },
      [](Arrays x) {
        return generate(x[0].shape,
                        [&](const Position& at) { return std::min(std::max(x[0].at(at), x[1].at(at)), x[2].at(at)); });
      },
      keeps);
}

void add_in_place(OpTable& table) {
  in_place(table, "add_", [](Tensors x) { return x[0].add_(x[1]); }, std::plus<>(), Takes::Anything);
  in_place(table, "sub_", [](Tensors x) { return x[0].sub_(x[1]); }, std::minus<>(), Takes::Numbers);
  in_place(table, "mul_", method(&Tensor::mul_), std::multiplies<>(), Takes::Anything);
  in_place(table, "div_", method(&Tensor::div_), std::divides<>(), Takes::Reals, divisible);
  in_place(table, "pow_", method(&Tensor::pow_), power, Takes::Anything, powers);
  in_place(table, "floor_divide_", method(&Tensor::floor_divide_), floored_quotient, Takes::Anything, divisible);
  in_place(table, "remainder_", method(&Tensor::remainder_), floored_remainder, Takes::Anything, divisible);
  in_place(table, "operator+=", assigning(operator+=), std::plus<>(), Takes::Anything);
  in_place(table, "operator-=", assigning(operator-=), std::minus<>(), Takes::Numbers);
  in_place(table, "operator*=", assigning(operator*=), std::multiplies<>(), Takes::Anything);
  in_place(table, "operator/=", assigning(operator/=), std::divides<>(), Takes::Reals, divisible);
  in_place(table, "operator%=", assigning(operator%=), floored_remainder, Takes::Anything, divisible);

  const auto second = [](double, double b) { return b; };
  in_place(table, "copy_", [](Tensors x) { return x[0].copy_(x[1]); }, second, Takes::Anything);
  in_place(table, "fill_", method(&Tensor::fill_), second, Takes::Anything, {.b = real({})});
  in_place(
      table, "clamp_", [](Tensors x) { return x[0].clamp_(x[1], {}); },
      [](double a, double b) { return std::max(a, b); }, Takes::Anything);

  constexpr Traits writes{.takes = Takes::Numbers, .zero_dim = true, .in_place = true};
  unary(table, "neg_", [](const Tensor& x) { return x.neg_(); }, negated, writes);
  unary(table, "relu_", [](const Tensor& x) { return x.relu_(); }, rectified, {.zero_dim = true, .in_place = true});
  unary(table, "zero_", [](const Tensor& x) { return x.zero_(); }, [](double) { return 0.0; }, {.in_place = true});
}

void add_logic(OpTable& table) {
  binary(table, "eq", eq, std::equal_to<>(), gives_bool, {}, "==", operator==);
  binary(table, "ne", ne, std::not_equal_to<>(), gives_bool, {}, "!=", operator!=);
  binary(table, "lt", lt, std::less<>(), gives_bool, {}, "<", operator<);
  binary(table, "le", le, std::less_equal<>(), gives_bool, {}, "<=", operator<=);
  binary(table, "gt", gt, std::greater<>(), gives_bool, {}, ">", operator>);
  binary(table, "ge", ge, std::greater_equal<>(), gives_bool, {}, ">=", operator>=);
  binary(table, "logical_and", logical_and, std::logical_and<bool>(), gives_bool);
  binary(table, "logical_or", logical_or, std::logical_or<bool>(), gives_bool);
  binary(table, "logical_xor", logical_xor, differ, gives_bool);
  unary(table, "logical_not", logical_not, is_zero, gives_bool);

  table.add(
      "operator~:bool", {mask(cube)}, [](Tensors x) { return ~x[0]; }, [](Arrays x) { return mapped(x[0], is_zero); },
      gives_bool);

  // The logarithm makes NaN of the negative inputs, and an infinity of the zeros.
  unary(
      table, "isnan", [](const Tensor& x) { return isnan(log(x)); }, [](double x) { return x < 0 ? 1.0 : 0.0; },
      gives_bool);
  unary(table, "isinf", [](const Tensor& x) { return isinf(log(x)); }, is_zero, gives_bool);
  unary(
      table, "isfinite", [](const Tensor& x) { return isfinite(log(x)); }, [](double x) { return x > 0 ? 1.0 : 0.0; },
      gives_bool);
  unary(table, "isfinite:direct", isfinite, [](double) { return 1.0; }, gives_bool);
}

void add_functions(OpTable& table) {
  unary(table, "neg", neg, negated, numeric);
  unary(table, "operator-:unary", operator-, negated, numeric);
  unary(table, "abs", abs, std::abs, keeps);
  unary(table, "sign", sign, [](double x) { return x == 0 ? 0 : std::copysign(1.0, x); }, keeps);
  unary(table, "floor", floor, std::floor, keeps);
  unary(table, "ceil", ceil, std::ceil, keeps);
  unary(table, "round", round, std::nearbyint, keeps);
  unary(table, "square", square, [](double x) { return x * x; }, keeps);
  unary(table, "reciprocal", reciprocal, [](double x) { return 1 / x; }, gives_real, 0.25, 4);
  unary(table, "sqrt", sqrt, std::sqrt, gives_real, 0.25, 4);
  unary(table, "rsqrt", rsqrt, [](double x) { return 1 / std::sqrt(x); }, gives_real, 0.25, 4);
  unary(table, "exp", exp, std::exp);
  unary(table, "expm1", expm1, std::expm1);
  unary(table, "log", log, std::log, gives_real, 0.25, 4);
  unary(table, "log1p", log1p, std::log1p, gives_real, -0.75, 4);
  unary(table, "sin", sin, std::sin);
  unary(table, "cos", cos, std::cos);
  unary(table, "tan", tan, std::tan, gives_real, -1.2, 1.2);
  unary(table, "asin", asin, std::asin, gives_real, -0.9, 0.9);
  unary(table, "acos", acos, std::acos, gives_real, -0.9, 0.9);
  unary(table, "atan", atan, std::atan);
  unary(table, "sinh", sinh, std::sinh);
  unary(table, "cosh", cosh, std::cosh);
  unary(table, "tanh", tanh, std::tanh);
  unary(table, "erf", erf, std::erf);
}

void add_activations(OpTable& table) {
  unary(table, "relu", relu, rectified, keeps);
  unary(table, "sigmoid", sigmoid, logistic);
  unary(table, "silu", silu, [](double x) { return x * logistic(x); });
  unary(
      table, "leaky_relu", [](const Tensor& x) { return leaky_relu(x); }, [](double x) { return x > 0 ? x : x / 100; });
  unary(
      table, "leaky_relu:slope", [](const Tensor& x) { return leaky_relu(x, 1.5); },
      [](double x) { return x > 0 ? x : 1.5 * x; });
  unary(
      table, "elu", [](const Tensor& x) { return elu(x, 0.7); },
      [](double x) { return x > 0 ? x : 0.7 * std::expm1(x); });
  unary(
      table, "gelu", [](const Tensor& x) { return gelu(x); },
      [](double x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2); });
  unary(
      table, "gelu:tanh", [](const Tensor& x) { return gelu(x, {GeluApproximation::Tanh}); },
      [](double x) { return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))); });
  unary(
      table, "softplus", [](const Tensor& x) { return softplus(x); }, [](double x) { return std::log1p(std::exp(x)); });
  unary(
      table, "softplus:beta", [](const Tensor& x) { return softplus(x, {.beta = 2, .threshold = 3}); },
      [](double x) { return 2 * x > 3 ? x : std::log1p(std::exp(2 * x)) / 2; });
}

}  // namespace

void add_map_rows(OpTable& table) {
  add_arithmetic(table);
  add_in_place(table);
  add_logic(table);
  add_functions(table);
  add_activations(table);
}

}  // namespace tenon::test
