// Turns Philox's bits into each distribution.

#include "ops/random.hpp"

#include "autograd/aliasing.hpp"
#include "autograd/core_ops.hpp"
#include "autograd/random_state.hpp"
#include "core/fail.hpp"
#include "ops/creation.hpp"
#include "ops/in_place.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/random.hpp>
#include <tenon/ops/reductions.hpp>
#include <tenon/ops/searching.hpp>

#include <cmath>
#include <numbers>

namespace tenon {

using namespace detail;

namespace {

/// Runs a formula whose first three operands are those of `random_bits`.
Tensor drawn(const NewTensor& made, const Formula& formula, DType operand_dtype, const Operands& parameters) {
  const RandomCall call = next_random_call();
  const Tensor position = position_operand(made.shape());
  Operands operands{call.key, call.counter, position};
  operands.append(parameters);
  return made.computed(formula, operand_dtype, operands);
}

Tensor uniform(const char* op, const NewTensor& made, double low = 0, double high = 1) {
  static const Formula& formula = builtin("rand", [](const Expr& key, const Expr& counter, const Expr& position,
                                                     const Expr& unused_bits, const Expr& step, const Expr& first) {
    return first + step * shifted_right(random_bits(key, counter, position), read_as(unused_bits, Kind::Index));
  });
  if (is_complex(made.dtype())) return made.from_parts(uniform(op, made.parts(), low, high));
  require_floating(op, made.dtype(), "the dtype");
  // No more bits than the dtype holds, so that rounding cannot reach 1.
  const int bits = traits_of(made.dtype()).digits;
  return drawn(made, formula, made.dtype(), {number(64 - bits), number(std::ldexp(high - low, -bits)), number(low)});
}

Tensor normal(const char* op, const NewTensor& made, double mean = 0, double deviation = 1) {
  static const Formula& box_muller = builtin(
      "randn", [](const Expr& key, const Expr& counter, const Expr& position, const Expr& centre, const Expr& scale) {
        const Expr bits = random_bits(key, counter, position);
        const Expr high = shifted_right(bits, 32);
        const Expr low = bits - high * (std::int64_t{1} << 32);
        return centre + scale * sqrt(-2 * log((high + 0.5) * 0x1p-32)) * cos(low * (0x1p-31 * std::numbers::pi));
      });
  // The two parts share the variance.
  if (is_complex(made.dtype())) return made.from_parts(normal(op, made.parts(), mean, deviation / std::numbers::sqrt2));
  require_floating(op, made.dtype(), "the dtype");
  return drawn(made, box_muller, made.dtype(), {number(mean), number(deviation)});
}

/// The weights in float64.
Tensor checked_weights(const Tensor& weights, std::int64_t needed) {
  static const Formula& formula = builtin(
      "multinomial: a row has a negative or non-finite weight, or too few positive ones",
      [](const Expr& weight, const Expr& count) {
        const Expr faults = row_sum(!(weight >= 0 && isfinite(weight))) + (row_sum(weight > 0) < per_row(count));
        return weight + zero_if_valid(faults == 0);
      });
  const AxisMask last = axis_bit(weights.shape().size() - 1);
  return formula(Domain{weights.shape(), float64, last, reduced_shape(weights.shape(), last)},
                 {weights.detach(), number(needed)});
}

}  // namespace

Tensor rand(const Shape& shape, const TensorOptions& options) { return uniform("rand", {"rand", shape, options}); }
Tensor randn(const Shape& shape, const TensorOptions& options) { return normal("randn", {"randn", shape, options}); }

Tensor rand_like(const Tensor& x, const TensorOptions& options) {
  return uniform("rand_like", {"rand_like", x, options});
}

Tensor randn_like(const Tensor& x, const TensorOptions& options) {
  return normal("randn_like", {"randn_like", x, options});
}

const Tensor& detail::uniform_(const Tensor& x, double low, double high) {
  if (!(low <= high) || !std::isfinite(high - low)) fail<ValueError>("uniform_: {} to {} is no range", low, high);
  check_writable("uniform_", x);
  assign("uniform_", x, uniform("uniform_", {"uniform_", x, {}}, low, high), OldValue::Discarded);
  return x;
}

const Tensor& detail::normal_(const Tensor& x, double mean, double std) {
  if (!(std >= 0)) fail<ValueError>("normal_: std must not be negative, but is {}", std);
  check_writable("normal_", x);
  assign("normal_", x, normal("normal_", {"normal_", x, {}}, mean, std), OldValue::Discarded);
  return x;
}

const Tensor& detail::bernoulli_(const Tensor& x, double p) {
  if (!(p >= 0 && p <= 1)) fail<ValueError>("bernoulli_: p must lie in [0, 1], but is {}", p);
  return overwrite("bernoulli_", x, uniform("bernoulli_", {"bernoulli_", x, {.dtype = float64}}) < p);
}

const Tensor& detail::exponential_(const Tensor& x, double rate) {
  if (!(rate > 0)) fail<ValueError>("exponential_: the rate must be positive, not {}", rate);
  require_floating("exponential_", x.dtype());
  // Never 0, since sampling divides by it.
  const Tensor fraction = uniform("exponential_", {"exponential_", x, {.dtype = float64}});
  return overwrite("exponential_", x, clamp(log1p(-fraction) / -rate, finfo(x.dtype()).tiny * finfo(x.dtype()).eps));
}

Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape, const TensorOptions& options) {
  static const Formula& formula = builtin(
      "randint", [](const Expr& key, const Expr& counter, const Expr& position, const Expr& first, const Expr& count) {
        return first + operation(Opcode::Mod, {shifted_right(random_bits(key, counter, position), 1), count});
      });
  std::int64_t count = 0;
  if (__builtin_sub_overflow(high, low, &count) || count < 1) {
    fail<ValueError>("randint: [{}, {}) must hold at least 1 and fewer than 2^63 integers", low, high);
  }
  const NewTensor made("randint", shape, options, int64);
  require_fits("randint", low, made.dtype());
  require_fits("randint", high - 1, made.dtype());
  return drawn(made, formula, int64, {number(low), number(count)});
}

Tensor randint(std::int64_t high, const Shape& shape, const TensorOptions& options) {
  return randint(0, high, shape, options);
}

Tensor bernoulli(const Tensor& probabilities) {
  static const Formula& formula =
      builtin("bernoulli: a probability lies outside [0, 1]",
              [](const Expr& key, const Expr& counter, const Expr& position, const Expr& p) {
                const Expr is_valid = zero_if_valid(p >= 0 && p <= 1) == 0;
                return is_valid && unit_fraction(random_bits(key, counter, position)) < p;
              });
  require_floating("bernoulli", probabilities.dtype(), "the probabilities");
  return drawn({"bernoulli", probabilities, {}}, formula, probabilities.dtype(), {probabilities.detach()});
}

Tensor randperm(std::int64_t count, const TensorOptions& options) {
  static const Formula& keys = builtin("randperm", random_bits);
  const NewTensor wanted("randperm", {count}, options, int64);
  require_numeric("randperm", wanted.dtype(), "the dtype");
  if (count > 0) require_fits("randperm", count - 1, wanted.dtype());
  const Tensor order = argsort(drawn({"randperm", {count}, {.device = options.device}, int64}, keys, int64, {}));
  return cast(order, wanted.dtype()).requires_grad_(options.requires_grad);
}

Tensor multinomial(const Tensor& weights, std::int64_t count, const MultinomialOptions& options) {
  static const Formula& scaled =
      builtin("multinomial", [](const Expr& key, const Expr& counter, const Expr& position, const Expr& total) {
        return unit_fraction(random_bits(key, counter, position)) * total;
      });
  // Each class waits an exponential time with its weight as the rate, and the first to arrive are drawn.
  static const Formula& speed =
      builtin("multinomial", [](const Expr& key, const Expr& counter, const Expr& position, const Expr& weight) {
        return where(weight > 0, weight / -log1p(-unit_fraction(random_bits(key, counter, position))), -1);
      });
  require_floating("multinomial", weights.dtype(), "the weights");
  if (weights.dim() < 1 || weights.dim() > 2 || weights.size(-1) == 0) {
    fail<ShapeError>("multinomial: the weights must be [classes] or [rows, classes], not {}", weights.shape());
  }
  if (count < 1 || (!options.replacement && count > weights.size(-1))) {
    fail<ValueError>("multinomial: cannot draw {} of {} classes{}", count, weights.size(-1),
                     options.replacement ? "" : " without replacement");
  }
  const Tensor valid = checked_weights(weights, options.replacement ? 1 : count);
  if (!options.replacement) return topk(drawn({"multinomial", valid, {}}, speed, float64, {valid}), count).indices;

  const Tensor totals = cumsum(valid, -1);
  Shape shape = weights.shape();
  shape.back() = count;
  const NewTensor draws("multinomial", shape, {.device = totals.device()}, float64);
  return searchsorted(totals.slice(-1, 0, -1), drawn(draws, scaled, float64, {totals.slice(-1, -1)}), {.right = true});
}

}  // namespace tenon
