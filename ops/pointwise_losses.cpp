// Losses that compare input and target element by element.

#include "core/fail.hpp"
#include "ops/composition.hpp"
#include "ops/elementwise.hpp"

#include <tenon/ops/losses.hpp>
#include <tenon/ops/maps.hpp>

#include <algorithm>

namespace tenon {

using namespace detail;

namespace {

/// One expression, as a map and fused with its reduction.
class PointwiseLoss {
 public:
  template <class F>
  PointwiseLoss(const char* name, const F& function)
      : PointwiseLoss(name, expr_arity<F>(), call_with_symbols(function)) {}

  /// The operands are input, target, then parameters that broadcast to them.
  Tensor operator()(Reduction reduction, Operands operands) const {
    const char* op = each_.name();
    const Shape& shape = operands[0]->shape();
    require_floating(op, operands[0]->dtype());
    if (operands[1]->shape() != shape) {
      fail<ShapeError>("{}: input {} and target {} must have one shape", op, shape, operands[1]->shape());
    }
    for (const TensorRef weight : operands) {
      if (!broadcasts_to(weight->shape(), shape)) {
        fail<ShapeError>("{}: a weight of shape {} does not broadcast to input {}", op, weight->shape(), shape);
      }
    }
    const DType dtype = autocast_widened(result_type({operands[0], operands[1]}));
    if (reduction == Reduction::None) return each_(Domain{shape, dtype}, operands);

    std::int64_t divisor = reduction == Reduction::Mean ? element_count(shape) : 1;
    if (reduction == Reduction::BatchMean && !shape.empty()) divisor = shape[0];
    const Tensor count = number(divisor);
    operands.push_back(count);
    return total_(Domain{shape, dtype, checked_axes(op, {}, shape)}, operands);
  }

 private:
  PointwiseLoss(const char* name, std::size_t arity, const Expr& value)
      : each_(*new Formula(name, arity, std::vector{value})),
        total_(*new Formula(name, arity + 1, std::vector{row_sum(value) / symbol(arity, Kind::Value, Varies::ByRow)})) {
  }

  // Never destroyed; see `builtin`.
  const Formula& each_;
  const Formula& total_;
};

Reduction without_batch_mean(const char* op, Reduction reduction) {
  if (reduction == Reduction::BatchMean) fail<ValueError>("{}: only kl_div takes Reduction::BatchMean", op);
  return reduction;
}

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  static const PointwiseLoss loss("mse_loss", [](const Expr& x, const Expr& y) { return square(x - y); });
  return loss(without_batch_mean("mse_loss", options.reduction), {input, target});
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  static const PointwiseLoss loss("l1_loss", [](const Expr& x, const Expr& y) { return abs(x - y); });
  return loss(without_batch_mean("l1_loss", options.reduction), {input, target});
}

Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options) {
  static const PointwiseLoss loss("huber_loss", [](const Expr& x, const Expr& y, const Expr& delta) {
    const Expr error = x - y;
    return with_gradient(where(abs(error) < delta, 0.5 * error * error, delta * (abs(error) - 0.5 * delta)), error,
                         [delta](const Expr& at, const Expr&, const Expr& g) { return g * clamp(at, -delta, delta); });
  });
  if (!(options.delta > 0)) fail<ValueError>("huber_loss: delta must be positive, not {}", options.delta);
  return loss(without_batch_mean("huber_loss", options.reduction), {input, target, number(options.delta)});
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1LossOptions& options) {
  static const PointwiseLoss loss("smooth_l1_loss", [](const Expr& x, const Expr& y, const Expr& beta) {
    const Expr error = x - y;
    return with_gradient(where(abs(error) < beta, 0.5 * error * error / beta, abs(error) - 0.5 * beta), error,
                         [beta](const Expr& at, const Expr&, const Expr& g) { return g * clamp(at / beta, -1, 1); });
  });
  if (!(options.beta >= 0)) fail<ValueError>("smooth_l1_loss: beta must not be negative, but is {}", options.beta);
  const Reduction reduction = without_batch_mean("smooth_l1_loss", options.reduction);
  return options.beta == 0 ? l1_loss(input, target, {reduction})
                           : loss(reduction, {input, target, number(options.beta)});
}

Tensor binary_cross_entropy(const Tensor& probabilities, const Tensor& target, const BceOptions& options) {
  static constexpr const char* fault = "binary_cross_entropy: a probability lies outside [0, 1]";
  static const PointwiseLoss loss("binary_cross_entropy", [](const Expr& p, const Expr& y, const Expr& weight) {
    const Expr of_one = maximum(log(where(p == 0, 1, p)) - where(p == 0, 100, 0), -100);
    const Expr of_zero = maximum(log1p(-where(p == 1, 0, p)) - where(p == 1, 100, 0), -100);
    // The bounds on the logarithms must not stop a confident mistake from being corrected.
    const auto slope = [](const Expr& at, const Expr& g, const Expr& label) {
      return g * (at - label) / maximum(at * (1 - at), 1e-12);
    };
    const Expr value = with_gradient(-(y * of_one + (1 - y) * of_zero), p,
                                     [=](const Expr& at, const Expr&, const Expr& g) { return slope(at, g, y); });
    const Expr for_target =
        with_gradient(0 * y, y, [=](const Expr&, const Expr&, const Expr& g) { return g * (of_zero - of_one); });
    return weight * (value + for_target);
  });
  require_floating("binary_cross_entropy", probabilities.dtype());
  const Tensor valid = checked_by<fault>((probabilities >= 0) & (probabilities <= 1), probabilities);
  return loss(without_batch_mean("binary_cross_entropy", options.reduction),
              {valid, target, or_number(options.weight, 1)});
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const BceWithLogitsOptions& options) {
  const char* op = "binary_cross_entropy_with_logits";
  static const PointwiseLoss loss(op, [](const Expr& x, const Expr& y, const Expr& weight, const Expr& positive) {
    // Both softpluses share their costly part, and neither is taken from the other, which would give inf - inf.
    const Expr tail = log1p(exp(-abs(x)));
    const auto softplus_of = [&](const Expr& z) {
      return with_gradient(maximum(z, 0) + tail, z,
                           [](const Expr& at, const Expr&, const Expr& g) { return g * sigmoid(at); });
    };
    return weighted(weight, weighted(1 - y, softplus_of(x)) + weighted(positive * y, softplus_of(-x)));
  });
  return loss(without_batch_mean(op, options.reduction),
              {logits, target, or_number(options.weight, 1), or_number(options.pos_weight, 1)});
}

Tensor kl_div(const Tensor& log_probabilities, const Tensor& target, const KlDivOptions& options) {
  static const PointwiseLoss from_probabilities(
      "kl_div", [](const Expr& log_q, const Expr& p) { return p * log(where(p == 0, 1, p)) - weighted(p, log_q); });
  static const PointwiseLoss from_logarithms("kl_div", [](const Expr& log_q, const Expr& log_p) {
    const Expr p = exp(log_p);
    return p * where(p == 0 && !isnan(log_q) && !isfinite(log_p - log_q), 0, log_p - log_q);
  });
  return (options.log_target ? from_logarithms : from_probabilities)(options.reduction, {log_probabilities, target});
}

}  // namespace tenon
