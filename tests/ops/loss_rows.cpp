// The op table's rows for losses.

#include <tenon/ops/losses.hpp>

#include "tests/ops/op_table.hpp"

#include <cmath>

namespace tenon::test {
namespace {

constexpr int classes = 5;
constexpr int ignored = 1;

using Loss = std::function<Tensor(Tensors, Reduction)>;

/// The loss of each element, and what their mean divides by.
struct Losses {
  Array each;
  double weight = static_cast<double>(each.values.size());
};

void loss(OpTable& table, const std::string& name, const std::vector<Input>& inputs, const Loss& run,
          const std::function<Losses(Arrays)>& reference, const Traits& traits = reals) {
  for (const auto& [suffix, reduction] :
       {std::pair{"none", Reduction::None}, {"mean", Reduction::Mean}, {"sum", Reduction::Sum}}) {
    table.add(
        name + suffix, inputs, [run, how = reduction](Tensors x) { return run(x, how); },
        [reference, how = reduction](Arrays x) {
          const auto [each, weight] = reference(x);
          return how == Reduction::None ? each : filled({}, total(each.values) / (how == Reduction::Mean ? weight : 1));
        },
        traits);
  }
}

std::size_t class_axis(const Array& scores) { return scores.shape.size() > 1 ? 1 : 0; }

Array normalized(const Array& logits) {
  return zipped(logits, reduced(logits, class_axis(logits), true, log_sum_exp), std::minus<>());
}

/// Inputs: scores, labels, and perhaps class weights.
Losses against_labels(const Array& log_p, Arrays x, double smoothing, int64_t ignore) {
  const Array weights = x.size() > 2 ? x[2] : filled({classes}, 1);
  const std::size_t axis = class_axis(log_p);
  double used = 0;
  const Array each = generate(x[1].shape, [&](Position at) {
    const int64_t label = x[1].index_at(at);
    if (label == ignore) return 0.0;
    used += weights.values[label];
    at.insert_at(axis, 0);
    double sum = 0;
    for (int64_t c = 0; c < classes; ++c) {
      sum -= ((c == label ? 1 - smoothing : 0) + smoothing / classes) * weights.values[c] * log_p.at(with(at, axis, c));
    }
    return sum;
  });
  return {each, used};
}

void add_class_losses(OpTable& table) {
  const std::vector<Input> plain{real({batch, classes}), indices({batch}, classes)};
  const std::vector<Input> weighted{real({batch, classes, 2}), indices({batch, 2}, classes),
                                    constant({classes}, 0.5, 2)};
  const Loss by_default = [](Tensors x, Reduction how) { return cross_entropy(x[0], x[1], {.reduction = how}); };
  const auto default_reference = [](Arrays x) { return against_labels(normalized(x[0]), x, 0, -100); };
  loss(table, "cross_entropy:", plain, by_default, default_reference);
  loss(table, "cross_entropy:single_", {real({classes}), indices({}, classes, int32)}, by_default, default_reference);
  for (const double smoothing : {0.0, 0.25}) {
    loss(
        table, smoothing > 0 ? "cross_entropy:smoothed_" : "cross_entropy:weighted_", weighted,
        [=](Tensors x, Reduction how) { return cross_entropy(x[0], x[1], {x[2], ignored, how, smoothing}); },
        [=](Arrays x) { return against_labels(normalized(x[0]), x, smoothing, ignored); });
  }
  loss(
      table, "cross_entropy:probabilities_", {plain[0], real({batch, classes}, 0, 0.4), weighted[2]},
      [](Tensors x, Reduction how) {
        return cross_entropy(x[0], x[1], {.weight = x[2], .reduction = how, .label_smoothing = 0.25});
      },
      [](Arrays x) {
        const Array terms =
            zipped(normalized(x[0]), x[1], [](double log_p, double q) { return -log_p * (0.75 * q + 0.25 / classes); });
        return Losses{reduced(zipped(terms, x[2], std::multiplies<>()), 1, false, total)};
      });
  loss(
      table, "nll_loss:", plain, [](Tensors x, Reduction how) { return nll_loss(x[0], x[1], {.reduction = how}); },
      [](Arrays x) { return against_labels(x[0], x, 0, -100); });
  loss(
      table, "nll_loss:weighted_", weighted,
      [](Tensors x, Reduction how) { return nll_loss(x[0], x[1], {x[2], ignored, how}); },
      [](Arrays x) { return against_labels(x[0], x, 0, ignored); });
}

std::function<Losses(Arrays)> pointwise(double (*function)(double input, double target)) {
  return [=](Arrays x) { return Losses{zipped(x[0], x[1], function)}; };
}

double binary_entropy(double logit, double target, double positive_weight) {
  return positive_weight * target * std::log1p(std::exp(-logit)) + (1 - target) * std::log1p(std::exp(logit));
}
double divergence(double log_p, double q) { return q * (std::log(q) - log_p); }

void add_pointwise_losses(OpTable& table) {
  const Input input = real({batch, 4});
  const Input probabilities = real({batch, 4}, 0.1, 0.9);
  constexpr Traits any_rank{.takes = Takes::Reals, .zero_dim = true};
  loss(
      table, "mse_loss:", {input, input}, [](Tensors x, Reduction how) { return mse_loss(x[0], x[1], {how}); },
      pointwise([](double a, double b) { return (a - b) * (a - b); }), any_rank);
  loss(
      table, "l1_loss:", {input, input}, [](Tensors x, Reduction how) { return l1_loss(x[0], x[1], {how}); },
      pointwise([](double a, double b) { return std::abs(a - b); }), any_rank);
  loss(
      table, "huber_loss:", {input, input}, [](Tensors x, Reduction how) { return huber_loss(x[0], x[1], {how, 1.5}); },
      pointwise([](double a, double b) {
        return std::abs(a - b) < 1.5 ? (a - b) * (a - b) / 2 : 1.5 * (std::abs(a - b) - 0.75);
      }),
      any_rank);
  loss(
      table, "binary_cross_entropy_with_logits:", {input, probabilities},
      [](Tensors x, Reduction how) { return binary_cross_entropy_with_logits(x[0], x[1], {.reduction = how}); },
      pointwise([](double logit, double target) { return binary_entropy(logit, target, 1); }), any_rank);
  loss(
      table, "binary_cross_entropy_with_logits:weighted_",
      {input, probabilities, constant({batch, 1}, 0.5, 2), constant({4}, 0.5, 2)},
      [](Tensors x, Reduction how) { return binary_cross_entropy_with_logits(x[0], x[1], {x[2], how, x[3]}); },
      [](Arrays x) {
        return Losses{generate(x[0].shape, [&](const Position& at) {
          return x[2].at(at) * binary_entropy(x[0].at(at), x[1].at(at), x[3].at(at));
        })};
      });
  loss(
      table, "kl_div:", {input, probabilities}, [](Tensors x, Reduction how) { return kl_div(x[0], x[1], {how}); },
      pointwise(divergence), any_rank);
  table.add(
      "kl_div:log_batchmean", {input, real({batch, 4}, -2, 0)},
      [](Tensors x) { return kl_div(x[0], x[1], {Reduction::BatchMean, true}); },
      [](Arrays x) {
        const Array each =
            zipped(x[0], x[1], [](double log_p, double log_q) { return divergence(log_p, std::exp(log_q)); });
        return filled({}, total(each.values) / static_cast<double>(x[0].shape[0]));
      },
      reals);
}

}  // namespace

void add_loss_rows(OpTable& table) {
  add_class_losses(table);
  add_pointwise_losses(table);
  table.add_anchored(
      "smooth_l1_loss", {real({batch, 4}), real({batch, 4})},
      [](Tensors x) { return smooth_l1_loss(x[0], x[1], {Reduction::None, 1.5}); }, reals);
  table.add_anchored(
      "smooth_l1_loss:sharp", {real({batch, 4}), real({batch, 4})},
      [](Tensors x) { return smooth_l1_loss(x[0], x[1], {.beta = 0}); }, reals);
  table.add_anchored(
      "binary_cross_entropy", {real({batch, 4}, 0.1, 0.9), real({batch, 4}, 0, 1), constant({4}, 0.5, 2)},
      [](Tensors x) { return binary_cross_entropy(x[0], x[1], {x[2]}); }, reals);
}

}  // namespace tenon::test
