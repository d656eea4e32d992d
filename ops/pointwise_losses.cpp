// Losses that compare input and target element by element.

#include "core/fail.hpp"
#include "ops/elementwise.hpp"

#include <tenon/ops/losses.hpp>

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
