// The distributions over two outcomes, and over several.

#include "nn/distributions/parameters.hpp"

namespace tenon::distributions {

using namespace detail;

namespace {

const Tensor& given_odds(const char* name, const Odds& odds) {
  if (odds.probs.defined() == odds.logits.defined()) fail<ValueError>("{}: give exactly one of probs and logits", name);
  const Tensor& given = odds.probs.defined() ? odds.probs : odds.logits;
  require_floating(name, given.dtype(), "the parameter");
  return given;
}

Shape shape_of_rows(const Tensor& odds) {
  if (odds.dim() == 0 || odds.size(-1) == 0) fail<ShapeError>("Categorical: shape {} has no categories", odds.shape());
  return spliced(odds.shape(), odds.dim() - 1, 1, {});
}

/// -inf at 0, where a masked outcome must not put NaN into the gradient.
Tensor log_of_probability(const Tensor& p) { return where(p == 0, impossible, log(where(p == 0, 1, p))); }

}  // namespace

Bernoulli::Bernoulli(const Odds& odds) : Distribution(given_odds("Bernoulli", odds).shape()), odds_(odds) {}

Tensor Bernoulli::probs() const {
  static constexpr const char* fault = "Bernoulli: a probability lies outside [0, 1]";
  return odds_.logits.defined() ? sigmoid(odds_.logits)
                                : checked_by<fault>((odds_.probs >= 0) & (odds_.probs <= 1), odds_.probs);
}

Tensor Bernoulli::logits() const {
  // A probability that has rounded to 0 or 1 still gives a finite loss.
  return odds_.logits.defined() ? odds_.logits : logit(probs(), finfo(odds_.probs.dtype()).eps);
}

Tensor Bernoulli::draw(const Shape& shape) const { return bernoulli(probs().expand(shape)); }

Tensor Bernoulli::log_prob(const Tensor& value) const {
  const Tensor odds = logits();
  return where((value == 0) | (value == 1), logsigmoid(where(value == 0, -odds, odds)), impossible);
}

Tensor Bernoulli::entropy() const {
  const Tensor odds = logits();
  const Tensor magnitude = clamp_max(abs(odds), finfo(odds.dtype()).max);
  return magnitude * sigmoid(-magnitude) - logsigmoid(magnitude);
}

Tensor Bernoulli::mean() const { return probs(); }
Tensor Bernoulli::variance() const { return probs() * (1 - probs()); }

Categorical::Categorical(const Odds& odds)
    : Distribution(shape_of_rows(given_odds("Categorical", odds))), odds_(odds) {}

Tensor Categorical::probs() const {
  static constexpr const char* fault = "Categorical: a weight is negative or NaN, or a row has only zeros";
  if (odds_.logits.defined()) return softmax(odds_.logits, -1);
  const Tensor total = odds_.probs.sum(-1, true);
  return checked_by<fault>((odds_.probs >= 0) & (total > 0), odds_.probs / total);
}

Tensor Categorical::logits() const {
  return odds_.logits.defined() ? log_softmax(odds_.logits, -1) : log_of_probability(probs());
}

Tensor Categorical::draw(const Shape& shape) const {
  const Tensor weights = probs();
  if (element_count(shape) == 0) return zeros(shape, {int64, weights.device()});
  const Tensor rows = weights.reshape({-1, weights.size(-1)});
  return multinomial(rows, element_count(shape) / rows.size(0), {.replacement = true}).t().reshape(shape);
}

Tensor Categorical::log_prob(const Tensor& value) const {
  const Tensor all = logits();
  const Tensor positions = cast(value, int64).unsqueeze(-1);
  const Shape shape = broadcast_shape("Categorical", {all, positions});
  return gather(all.expand(shape), -1, positions.expand(with_size(shape, std::ssize(shape) - 1, 1))).squeeze(-1);
}

Tensor Categorical::entropy() const {
  const Tensor all = logits();
  return -(probs() * where(all == impossible, 0, all)).sum(-1);
}

Tensor Categorical::mean() const {
  const Tensor weights = probs();
  return (weights * arange(weights.size(-1), weights.options())).sum(-1);
}

Tensor Categorical::variance() const {
  const Tensor weights = probs();
  return (weights * square(arange(weights.size(-1), weights.options()) - mean().unsqueeze(-1))).sum(-1);
}

}  // namespace tenon::distributions
