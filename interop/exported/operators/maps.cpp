// Elementwise ops and activations.

#include "interop/exported/operator.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/maps.hpp>
#include <tenon/ops/random.hpp>

#include <cmath>
#include <numbers>

namespace tenon::detail::exported {
namespace {

using std::numbers::pi;

/// An argument as a tensor of the result's dtype.
Tensor as_result(const Call& c, std::size_t i) {
  return c.is_tensor(i)    ? c[i].to(c.result_dtype())
         : c.is_complex(i) ? empty({}, c.made()).fill_(c.operand(i))
                           : full({}, c.number_in(i, c.result_dtype()), c.made());
}

bool is_one(const Call& c, std::size_t i) { return c.node().arguments[i].slot == no_slot && c.real(i) == 1; }

Tensor scaled_sum(const Call& c, bool subtracts, std::size_t first = 0) {
  const TensorOrScalar a = c.widened(first), b = c.widened(1 - first);
  if (c.is_complex(2)) return subtracts ? a - b * c.operand(2) : a + b * c.operand(2);
  if (is_one(c, 2)) return subtracts ? sub(a, b) : add(a, b);
  return subtracts ? sub(a, b, {c.number(2)}) : add(a, b, {c.number(2)});
}

Tensor divided(const Call& c) {
  if (!c.has(2)) return div(c.widened(0), c.widened(1));
  return div(c.operand(0), c.operand(1), {c.choice<RoundingMode>(2, {"", "trunc", "floor"})});
}

/// In the dtype of the export even under autocast, where a mask's lowest float32 would round to -inf.
Tensor chosen(const Call& c) {
  const DType dtype = c.result_dtype();
  return where(c[0].to(bool_),
               c.is_tensor(1) || !c.is_tensor(2) ? as_result(c, 1) : TensorOrScalar(c.number_in(1, dtype)),
               c.is_tensor(2) ? as_result(c, 2) : TensorOrScalar(c.number_in(2, dtype)));
}

Tensor rounded_to_decimals(const Tensor& x, std::int64_t decimals) {
  if (decimals == 0) return round(x);
  const double scale = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  return decimals > 0 ? round(x * scale) / scale : round(x / scale) * scale;
}

/// True for -0 too.
Tensor has_sign_bit(const Tensor& x) { return x.is_floating_point() ? (x < 0) | (reciprocal(x.detach()) < 0) : x < 0; }

Tensor scaled_elu(const Call& c) {
  if (is_one(c, 2) && is_one(c, 3)) return elu(c[0], c.real(1));
  return where(c[0] > 0, c[0], c.real(1) * expm1(clamp_max(c[0], 0) * c.real(3))) * c.real(2);
}

Tensor random_leaky_relu(const Call& c) {
  const double lower = c.real(1), upper = c.real(2);
  if (!c.flag(3)) return leaky_relu(c[0], (lower + upper) / 2);
  return where(c[0] > 0, c[0], c[0] * (lower + (upper - lower) * rand_like(c[0])));
}

/// `extreme` of the two, or the one that is not NaN.
Tensor ignoring_nan(const Call& c, bool takes_larger) {
  const Tensor a = as_result(c, 0), b = as_result(c, 1);
  return where((takes_larger ? a >= b : a <= b) | isnan(b), a, b);
}

Tensor with_sign_of(const Tensor& magnitude, const Tensor& sign) {
  return where(has_sign_bit(sign), -abs(magnitude), abs(magnitude));
}

Tensor entropy_term(const Tensor& x) { return where(x < 0, -HUGE_VAL, -xlogy(x, x)); }

Tensor multivariate_lgamma(const Tensor& x, std::int64_t p) {
  const auto order = static_cast<double>(p);
  return sum(lgamma(x.unsqueeze(-1) - arange(p, x.options()) / 2), -1) + order * (order - 1) / 4 * std::log(pi);
}

}  // namespace

Operators map_operators() {
  static constexpr Operator table[] = {
      {"add", "self other alpha=1", [](Call& c) { return scaled_sum(c, false); }},
      {"sub subtract", "self other alpha=1", [](Call& c) { return scaled_sum(c, true); }},
      {"rsub", "self other alpha=1", [](Call& c) { return scaled_sum(c, true, 1); }},
      {"mul multiply", tenon::mul},
      {"div divide true_divide", "self other rounding_mode?", [](Call& c) { return divided(c); }},
      {"add_", "self other alpha=1", [](Call& c) { return c[0].add_(c.operand(1), {c.number(2)}); }},
      {"sub_", "self other alpha=1", [](Call& c) { return c[0].sub_(c.operand(1), {c.number(2)}); }},
      {"mul_", "self other", [](Call& c) { return c[0].mul_(c.operand(1)); }},
      {"floor_divide", tenon::floor_divide},
      {"remainder", tenon::remainder},
      {"fmod", tenon::fmod},
      {"pow", "self exponent", [](Call& c) { return pow(c.widened(0), c.widened(1)); }},
      {"float_power", "self exponent", [](Call& c) { return pow(as_result(c, 0), as_result(c, 1)); }},
      {"atan2 arctan2", tenon::atan2},
      {"hypot", tenon::hypot},
      {"logaddexp", tenon::logaddexp},
      {"logaddexp2", "self other",
       [](Call& c) { return logaddexp(c[0] * std::numbers::ln2, c[1] * std::numbers::ln2) / std::numbers::ln2; }},
      {"xlogy special_xlogy", tenon::xlogy},
      {"special_xlog1py", "self other",
       [](Call& c) {
         const Tensor x = as_result(c, 0), y = as_result(c, 1);
         return where((x == 0) & ~isnan(y) & (y <= -1), 0, x * log1p(y));
       }},
      {"ldexp", "self other", [](Call& c) { return c[0] * exp2(as_result(c, 1)); }},
      {"copysign", "self other", [](Call& c) { return with_sign_of(as_result(c, 0), as_result(c, 1)); }},
      {"heaviside", "self values", [](Call& c) { return where(c[0] == 0, c[1], (c[0] > 0).to(c[0].dtype())); }},
      {"minimum min", tenon::minimum},
      {"maximum max", tenon::maximum},
      {"fmin", "self other", [](Call& c) { return ignoring_nan(c, false); }},
      {"fmax", "self other", [](Call& c) { return ignoring_nan(c, true); }},
      {"clamp clip", "self min? max?", [](Call& c) { return clamp(c[0], c.maybe_operand(1), c.maybe_operand(2)); }},
      {"clamp_min", "self min", [](Call& c) { return clamp_min(c[0], c.operand(1)); }},
      {"clamp_max", "self max", [](Call& c) { return clamp_max(c[0], c.operand(1)); }},
      {"lerp", "self end weight", [](Call& c) { return lerp(c[0], c[1], c.operand(2)); }},
      {"addcmul", "self tensor1 tensor2 value=1", [](Call& c) { return addcmul(c[0], c[1], c[2], {c.number(3)}); }},
      {"addcdiv", "self tensor1 tensor2 value=1", [](Call& c) { return addcdiv(c[0], c[1], c[2], {c.number(3)}); }},
      {"nan_to_num", "self nan=0 posinf? neginf?",
       [](Call& c) { return nan_to_num(c[0], {c.real(1), c.maybe_real(2), c.maybe_real(3)}); }},
      {"where", "condition self other", [](Call& c) { return chosen(c); }},

      {"eq", tenon::eq},
      {"ne not_equal", tenon::ne},
      {"lt less", tenon::lt},
      {"le less_equal", tenon::le},
      {"gt greater", tenon::gt},
      {"ge greater_equal", tenon::ge},
      {"isclose", "self other rtol=1e-5 atol=1e-8 equal_nan=False",
       [](Call& c) { return isclose(c[0], c[1], {c.real(2), c.real(3), c.flag(4)}); }},
      {"logical_and", tenon::logical_and},
      {"logical_or", tenon::logical_or},
      {"logical_xor", tenon::logical_xor},
      {"logical_not", tenon::logical_not},
      {"bitwise_and __and__", tenon::bitwise_and},
      {"bitwise_or __or__", tenon::bitwise_or},
      {"bitwise_xor __xor__", tenon::bitwise_xor},
      {"bitwise_not", tenon::bitwise_not},
      {"bitwise_left_shift __lshift__", tenon::bitwise_left_shift},
      {"bitwise_right_shift __rshift__", tenon::bitwise_right_shift},
      {"isnan", tenon::isnan},
      {"isinf", tenon::isinf},
      {"isfinite", tenon::isfinite},
      {"isposinf", "self", [](Call& c) { return isinf(c[0]) & (c[0] > 0); }},
      {"isneginf", "self", [](Call& c) { return isinf(c[0]) & (c[0] < 0); }},
      {"signbit", has_sign_bit},

      {"neg negative", tenon::neg},
      {"abs absolute", tenon::abs},
      {"sign", tenon::sign},
      {"sgn", tenon::sgn},
      {"angle", tenon::angle},
      {"floor", tenon::floor},
      {"ceil", tenon::ceil},
      {"trunc fix", tenon::trunc},
      {"round special_round", "self decimals=0", [](Call& c) { return rounded_to_decimals(c[0], c.integer(1)); }},
      {"frac", tenon::frac},
      {"square", tenon::square},
      {"reciprocal", tenon::reciprocal},
      {"sqrt", tenon::sqrt},
      {"rsqrt", tenon::rsqrt},
      {"exp", tenon::exp},
      {"exp2 special_exp2", tenon::exp2},
      {"expm1 special_expm1", tenon::expm1},
      {"log", tenon::log},
      {"log2", tenon::log2},
      {"log10", tenon::log10},
      {"log1p special_log1p", tenon::log1p},
      {"sin", tenon::sin},
      {"cos", tenon::cos},
      {"tan", tenon::tan},
      {"asin arcsin", tenon::asin},
      {"acos arccos", tenon::acos},
      {"atan arctan", tenon::atan},
      {"sinh", tenon::sinh},
      {"cosh", tenon::cosh},
      {"tanh", tenon::tanh},
      {"asinh arcsinh", tenon::asinh},
      {"acosh arccosh", tenon::acosh},
      {"atanh arctanh", tenon::atanh},
      {"sinc special_sinc", tenon::sinc},
      {"deg2rad", tenon::deg2rad},
      {"rad2deg", tenon::rad2deg},
      {"erf special_erf", tenon::erf},
      {"erfc special_erfc", tenon::erfc},
      {"erfinv special_erfinv", tenon::erfinv},
      {"special_ndtr", "self", [](Call& c) { return erfc(c.widened(0) / -std::numbers::sqrt2) / 2; }},
      {"special_entr", entropy_term},
      {"lgamma special_gammaln", tenon::lgamma},
      {"digamma special_digamma special_psi", tenon::digamma},
      {"mvlgamma special_multigammaln", "self p",
       [](Call& c) { return multivariate_lgamma(as_result(c, 0), c.integer(1)); }},
      {"logit special_logit", "self eps?", [](Call& c) { return logit(c[0], c.maybe_real(1)); }},

      {"relu", tenon::relu},
      {"relu6", tenon::relu6},
      {"sigmoid special_expit", tenon::sigmoid},
      {"silu", tenon::silu},
      {"mish", tenon::mish},
      {"selu", tenon::selu},
      {"hardsigmoid", tenon::hardsigmoid},
      {"hardswish", tenon::hardswish},
      {"log_sigmoid", tenon::logsigmoid},
      {"log_sigmoid_forward", "self", [](Call& c) { return TensorList{logsigmoid(c[0]), c[0]}; }},
      {"gelu", "self approximate='none'",
       [](Call& c) { return gelu(c[0], {c.choice<GeluApproximation>(1, {"none", "tanh"})}); }},
      {"elu", "self alpha=1 scale=1 input_scale=1", [](Call& c) { return scaled_elu(c); }},
      {"celu", "self alpha=1", [](Call& c) { return celu(c[0], c.real(1)); }},
      {"leaky_relu", "self negative_slope=0.01", [](Call& c) { return leaky_relu(c[0], c.real(1)); }},
      {"rrelu", "self lower=0.125 upper=0.3333333333333333 training=False",
       [](Call& c) { return random_leaky_relu(c); }},
      {"rrelu_with_noise_functional rrelu_with_noise", "self lower=0.125 upper=0.3333333333333333 training=False noise",
       [](Call& c) { return random_leaky_relu(c); }},
      {"prelu", "self weight", [](Call& c) { return prelu(c[0], c.like_self(1)); }},
      {"_prelu_kernel", "self weight", [](Call& c) { return where(c[0] > 0, c[0], c[0] * c[1]); }},
      {"softplus", "self beta=1 threshold=20", [](Call& c) { return softplus(c[0], {c.real(1), c.real(2)}); }},
      {"hardtanh", "self min_val=-1 max_val=1", [](Call& c) { return hardtanh(c[0], c.real(1), c.real(2)); }},
      {"softshrink", "self lambd=0.5", [](Call& c) { return softshrink(c[0], c.real(1)); }},
      {"hardshrink", "self lambd=0.5", [](Call& c) { return hardshrink(c[0], c.real(1)); }},
      {"threshold", "self threshold value", [](Call& c) { return threshold(c[0], c.real(1), c.real(2)); }},
      {"glu", "self dim=-1", [](Call& c) { return glu(c[0], c.integer(1)); }},
  };
  return table;
}

}  // namespace tenon::detail::exported
