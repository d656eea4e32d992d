// Losses.

#include "interop/exported/operator.hpp"
#include "ops/composition.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/distances.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/losses.hpp>
#include <tenon/ops/views.hpp>

#include <numbers>

namespace tenon::detail::exported {
namespace {

Reduction reduction_at(const Call& c, std::size_t i) { return c.choice<Reduction>(i, {"none", "mean", "sum"}); }

Tensor reduced_loss(const Call& c, std::size_t reduction, const Tensor& losses) {
  if (reduction_at(c, reduction) == Reduction::None) return losses;
  return reduction_at(c, reduction) == Reduction::Mean ? mean(losses) : sum(losses);
}

/// PyTorch broadcasts input and target, where Tenon wants one shape.
template <class Options>
Tensor broadcast_loss(const Call& c, Tensor (*loss)(const Tensor&, const Tensor&, const Options&),
                      const Options& options) {
  const std::vector<Tensor> both = broadcast_tensors({c[0], c[1]});
  return loss(both[0], both[1], options);
}

/// With the total weight of the labels, which the `_forward` forms give too.
TensorList negative_log_likelihood(const Call& c) {
  const Tensor loss = nll_loss(c[0], c[1], {c[2], c.integer(4), reduction_at(c, 3)});
  if (!c.uses(1)) return {loss};
  const Tensor counts = c[1] != c.integer(4);
  return {loss, sum(c.has(2) ? c[2][where(counts, c[1], 0)] * counts : counts)};
}

Tensor cosine_embedding(const Call& c) {
  const auto product = [](const Tensor& a, const Tensor& b) { return sum(a * b, -1); };
  const Tensor cosine = product(c[0], c[1]) / sqrt((product(c[0], c[0]) + 1e-12) * (product(c[1], c[1]) + 1e-12));
  return reduced_loss(c, 4, where(c[2] == 1, 1 - cosine, where(c[2] == -1, clamp_min(cosine - c.real(3), 0), 0)));
}

Tensor hinge_embedding(const Call& c) {
  return reduced_loss(c, 3, where(c[1] != 1, clamp_min(c.real(2) - c[0], 0), 0) + where(c[1] != -1, c[0], 0));
}

Tensor triplet_margin(const Call& c) {
  const auto distance = [&](std::size_t a, std::size_t b) { return norm(c[a] - c[b] + c.real(5), c.real(4), -1); };
  const Tensor negative = c.flag(6) ? minimum(distance(0, 2), distance(1, 2)) : distance(0, 2);
  return reduced_loss(c, 7, clamp_min(c.real(3) + distance(0, 1) - negative, 0));
}

Tensor poisson_likelihood(const Call& c) {
  const Tensor& count = c[1];
  Tensor losses = c.flag(2) ? exp(c[0]) - count * c[0] : c[0] - count * log(c[0] + c.real(4));
  if (c.flag(3)) {
    losses = losses + where(count <= 1, 0, count * log(count) - count + log(2 * std::numbers::pi * count) / 2);
  }
  return reduced_loss(c, 5, losses);
}

Tensor multi_margin(const Call& c) {
  const Tensor scores = c[0].dim() == 2 ? c[0] : c[0].reshape({1, -1}), labels = c[1].reshape({-1, 1});
  const Tensor margins = pow(clamp_min(c.real(3) - gather(scores, 1, labels) + scores, 0), c.number(2));
  Tensor losses = mean(where(arange(scores.size(1)) == labels, 0, margins), 1);
  if (c.has(4)) losses = losses * index_select(c[4], 0, labels.flatten());
  return reduced_loss(c, 5, losses.reshape_as(c[1]));
}

}  // namespace

Operators loss_operators() {
  static constexpr Operator table[] = {
      {"cross_entropy_loss", "self target weight? reduction=1 ignore_index=-100 label_smoothing=0.0",
       [](Call& c) { return cross_entropy(c[0], c[1], {c[2], c.integer(4), reduction_at(c, 3), c.real(5)}); }},
      {"nll_loss nll_loss_nd nll_loss2d nll_loss_forward nll_loss2d_forward",
       "self target weight? reduction=1 ignore_index=-100", [](Call& c) { return negative_log_likelihood(c); }},
      {"mse_loss", "self target reduction=1",
       [](Call& c) { return broadcast_loss(c, tenon::mse_loss, {reduction_at(c, 2)}); }},
      {"l1_loss", "self target reduction=1",
       [](Call& c) { return broadcast_loss(c, tenon::l1_loss, {reduction_at(c, 2)}); }},
      {"huber_loss", "self target reduction=1 delta=1.0",
       [](Call& c) { return broadcast_loss(c, tenon::huber_loss, {reduction_at(c, 2), c.real(3)}); }},
      {"smooth_l1_loss", "self target reduction=1 beta=1.0",
       [](Call& c) { return broadcast_loss(c, tenon::smooth_l1_loss, {reduction_at(c, 2), c.real(3)}); }},
      {"kl_div", "self target reduction=1 log_target=False",
       [](Call& c) { return broadcast_loss(c, tenon::kl_div, {reduction_at(c, 2), c.flag(3)}); }},
      {"binary_cross_entropy", "self target weight? reduction=1",
       [](Call& c) { return binary_cross_entropy(c[0], c[1], {c[2], reduction_at(c, 3)}); }},
      {"binary_cross_entropy_with_logits", "self target weight? pos_weight? reduction=1",
       [](Call& c) { return binary_cross_entropy_with_logits(c[0], c[1], {c[2], reduction_at(c, 4), c[3]}); }},
      {"soft_margin_loss", "self target reduction=1",
       [](Call& c) { return reduced_loss(c, 2, -logsigmoid(c[0] * c[1])); }},
      {"margin_ranking_loss", "input1 input2 target margin=0.0 reduction=1",
       [](Call& c) { return reduced_loss(c, 4, clamp_min(c.real(3) - c[2] * (c[0] - c[1]), 0)); }},
      {"hinge_embedding_loss", "self target margin=1.0 reduction=1", [](Call& c) { return hinge_embedding(c); }},
      {"cosine_embedding_loss", "input1 input2 target margin=0.0 reduction=1",
       [](Call& c) { return cosine_embedding(c); }},
      {"triplet_margin_loss", "anchor positive negative margin=1.0 p=2 eps=1e-6 swap=False reduction=1",
       [](Call& c) { return triplet_margin(c); }},
      {"poisson_nll_loss", "input target log_input full eps reduction", [](Call& c) { return poisson_likelihood(c); }},
      {"multi_margin_loss", "self target p=1 margin=1 weight? reduction=1", [](Call& c) { return multi_margin(c); }},
  };
  return table;
}

}  // namespace tenon::detail::exported
