// Losses over classes: cross-entropy and negative log-likelihood.

#include "autograd/core_ops.hpp"
#include "core/fail.hpp"
#include "ops/elementwise.hpp"

#include <tenon/ops/layers.hpp>
#include <tenon/ops/losses.hpp>
#include <tenon/ops/maps.hpp>

namespace tenon {

using namespace detail;

namespace {

/// The symbols that say which class each row belongs to.
struct Labels {
  Labels(const Expr& label_symbol, const Expr& position, const Expr& ignored, const Expr& classes)
      : label(per_row(label_symbol, Kind::Index)),
        counts(label != per_row(ignored, Kind::Index)),
        is_hit(read_as(position, Kind::Index) == label),
        is_checked(checked_index(where(counts, label, 0), per_row(classes, Kind::Index)) >= 0) {}

  Expr label;
  Expr counts;
  Expr is_hit;
  Expr is_checked;  ///< Kept out of gradients, so that a bad label is reported once.
};

/// The term of each row's own class, or 0 if the row is ignored.
Expr picked(const Labels& labels, const Expr& position, const Expr& term) {
  return row_sum(where(read_as(position, Kind::Index) == where(labels.counts, labels.label, -1), term, 0));
}

/// Scores with a class axis, and what both losses do with the per-row results.
class Scores {
 public:
  Scores(const char* op, const Tensor& scores, const Tensor& weight, Reduction reduction)
      : op_(op), scores_(scores), axis_(scores.dim() > 1 ? 1 : 0), reduction_(reduction) {
    require_floating(op, scores.dtype());
    if (scores.dim() == 0) fail<ShapeError>("{}: input [] must be [C], [N, C] or [N, C, ...]", op);
    if (reduction == Reduction::BatchMean) fail<ValueError>("{}: only kl_div takes Reduction::BatchMean", op);
    const Shape& shape = scores.shape();
    rows_ = {shape, backend::register_type(scores.dtype()), axis_bit(axis_), reduced_shape(shape, axis_bit(axis_))};
    if (!weight.defined()) return;
    require_floating(op, weight.dtype(), "the weight");
    if (weight.shape() != Shape{classes()}) {
      fail<ShapeError>("{}: weight {} does not match the {} classes of input {}", op, weight.shape(), classes(), shape);
    }
    weight_ = reshaped(weight, reduced_shape(shape, ~axis_bit(axis_)));
  }

  std::int64_t classes() const { return scores_.shape()[axis_]; }
  Tensor log_probabilities() const { return log_softmax(cast(scores_, rows_.dtype), static_cast<std::int64_t>(axis_)); }

  void set_labels(const Tensor& labels, std::int64_t ignore_index) {
    require_integer(op_, labels.dtype(), "the labels");
    if (labels.shape() != result_shape()) {
      fail<ShapeError>("{}: input {} needs labels {}, not {}", op_, scores_.shape(), result_shape(), labels.shape());
    }
    labels_ = {make_tensor(view_of(labels).unsqueezed(axis_)), coordinate_operand(scores_.shape(), axis_),
               number(ignore_index), number(classes())};
  }

  /// A formula of `values`, the operands of `Labels`, then `parameters`.
  Tensor for_each_row(const Formula& formula, const Tensor& values, const Operands& parameters = {}) const {
    Operands operands{values};
    operands.append(labels_);
    operands.append(parameters);
    return formula(rows_, operands);
  }

  Tensor weight() const { return or_number(weight_, 1); }

  /// For losses that have not met the weights yet.
  Tensor weighted_and_reduced(const Tensor& losses) const {
    static const Formula& product =
        builtin("nll_loss", [](const Expr& by, const Expr& loss) { return weighted(by, loss); });
    if (!weight_.defined()) return reduced(losses);
    const Tensor weights = label_weights();
    return reduced(product(Domain{losses.shape(), losses.dtype()}, {weights, losses}), weights);
  }

  Tensor reduced(const Tensor& losses, const Tensor& known_weights = {}) const {
    // Counted apart from the losses, so that their gradient need not wait for their sum.
    static const Formula& label_count = builtin("mean", [](const Expr& label, const Expr& ignored) {
      return row_sum(read_as(label, Kind::Index) != read_as(ignored, Kind::Index));
    });
    static const Formula& mean =
        builtin("mean", [](const Expr& loss, const Expr& count) { return row_sum(loss) / per_row(count); });
    const DType dtype = autocast_widened(scores_.dtype());
    if (reduction_ == Reduction::None) return reshaped(cast(losses, dtype), result_shape());
    if (reduction_ == Reduction::Sum) return cast(losses.sum(), dtype);
    if (labels_.empty()) return cast(losses.mean(), dtype);
    if (weight_.defined())
      return cast(losses.sum() / (known_weights.defined() ? known_weights : label_weights()).sum(), dtype);
    const AxisMask all = checked_axes(op_, {}, losses.shape());
    const Tensor count = label_count(Domain{losses.shape(), int64, all}, {labels_[0], labels_[2]});
    return mean(Domain{losses.shape(), dtype, all}, {losses, count});
  }

 private:
  Shape result_shape() const { return reduced_shape(scores_.shape(), axis_bit(axis_), false); }

  Tensor label_weights() const {
    static const Formula& formula = builtin("nll_loss", [](const Expr& weight, const Expr& label, const Expr& position,
                                                           const Expr& ignored, const Expr& classes) {
      return picked(Labels(label, position, ignored, classes), position, weight);
    });
    return for_each_row(formula, weight_);
  }

  const char* op_;
  const Tensor& scores_;
  std::size_t axis_;
  Reduction reduction_;
  Domain rows_;
  Tensor weight_;
  TensorList labels_;
};

Expr smoothed_likelihood(const Expr& log_p, const Expr& label, const Expr& position, const Expr& ignored,
                         const Expr& classes, const Expr& weight, const Expr& on_label, const Expr& on_each) {
  const Labels labels(label, position, ignored, classes);
  const Expr share = where(labels.is_hit, on_label, 0) + on_each;
  return !labels.is_checked - row_sum(where(labels.counts && share > 0, weighted(share * weight, log_p), 0));
}

Expr likelihood(const Expr& log_p, const Expr& label, const Expr& position, const Expr& ignored, const Expr& classes) {
  const Labels labels(label, position, ignored, classes);
  return !labels.is_checked - picked(labels, position, log_p);
}

std::vector<Expr> fused_cross_entropy(const Expr& x, const Expr& label, const Expr& position, const Expr& ignored,
                                      const Expr& classes) {
  const Labels labels(label, position, ignored, classes);
  const Expr top = detach(row_max(x));
  const Expr shifted = x - top;
  const Expr log_total = with_gradient(log(row_sum(exp(shifted))), x,
                                       [=](const Expr&, const Expr& y, const Expr& g) { return g * exp(shifted - y); });
  const Expr loss = where(labels.counts && labels.is_checked, log_total - row_sum(where(labels.is_hit, shifted, 0)), 0);
  // Selected, not multiplied by 0: when every label is ignored, the mean sends an infinite gradient.
  const GradientRule rule = [=](const Expr&, const Expr&, const Expr& g) {
    return where(labels.counts, g, 0) * where(labels.counts, exp(shifted - log_total) - labels.is_hit, 0);
  };
  return {with_gradient(loss, x, rule), top, log_total};
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& target, const CrossEntropyOptions& options) {
  static const Formula& fused = builtin("cross_entropy", fused_cross_entropy);
  static const Formula& smoothed = builtin("cross_entropy", smoothed_likelihood);
  static const Formula& soft = builtin("cross_entropy", [](const Expr& log_p, const Expr& p, const Expr& weight,
                                                           const Expr& on_target, const Expr& on_each) {
    return -row_sum(weighted((p * on_target + on_each) * weight, log_p));
  });
  const double smoothing = options.label_smoothing;
  if (!(smoothing >= 0 && smoothing <= 1)) {
    fail<ValueError>("cross_entropy: label_smoothing must lie in [0, 1], but is {}", smoothing);
  }
  Scores scores("cross_entropy", logits, options.weight, options.reduction);
  const bool is_soft = is_floating_point(target.dtype()) && target.shape() == logits.shape();
  if (!is_soft) scores.set_labels(target, options.ignore_index);
  if (!is_soft && smoothing == 0) return scores.weighted_and_reduced(scores.for_each_row(fused, logits));

  const TensorList parameters{scores.weight(), number(1 - smoothing),
                              number(smoothing / static_cast<double>(scores.classes()))};
  Operands operands = borrow(parameters);
  if (is_soft) operands.insert_at(0, target);
  return scores.reduced(scores.for_each_row(is_soft ? soft : smoothed, scores.log_probabilities(), operands));
}

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& labels, const NllLossOptions& options) {
  static const Formula& formula = builtin("nll_loss", likelihood);
  Scores scores("nll_loss", log_probabilities, options.weight, options.reduction);
  scores.set_labels(labels, options.ignore_index);
  return scores.weighted_and_reduced(scores.for_each_row(formula, log_probabilities));
}

}  // namespace tenon
