// The Kullback-Leibler divergence between two distributions of one class.

#include "nn/distributions/parameters.hpp"

#include <tenon/linalg.hpp>

namespace tenon::distributions {

using namespace detail;

namespace {

/// p * (log p - log q), which is 0 wherever p is.
Tensor relative_entropy(const Tensor& log_p, const Tensor& log_q) {
  const Tensor never = log_p == impossible;
  return exp(log_p) * (where(never, 0, log_p) - where(never, 0, log_q));
}

Tensor dirichlet_divergence(const Tensor& p, const Tensor& q) {
  return log_beta(q) - log_beta(p) + ((p - q) * (digamma(p) - digamma(p.sum(-1, true)))).sum(-1);
}

Tensor divergence(const Normal& p, const Normal& q) {
  return q.entropy() - p.entropy() + (square(p.scale / q.scale) + square((p.loc - q.loc) / q.scale) - 1) / 2;
}

Tensor divergence(const MultivariateNormal& p, const MultivariateNormal& q) {
  const Tensor spread = linalg::solve_triangular(q.scale_tril(), p.scale_tril(), {.upper = false});
  return spread.square().sum({-2, -1}) / 2 - q.log_prob(p.loc) - p.entropy();
}

Tensor divergence(const Uniform& p, const Uniform& q) {
  return where((q.low > p.low) | (q.high < p.high), -impossible, q.entropy() - p.entropy());
}

Tensor divergence(const Exponential& p, const Exponential& q) {
  return q.entropy() - p.entropy() + q.rate / p.rate - 1;
}

Tensor divergence(const Gamma& p, const Gamma& q) {
  return q.concentration * log(p.rate / q.rate) + lgamma(q.concentration) - lgamma(p.concentration) +
         (p.concentration - q.concentration) * digamma(p.concentration) + (q.rate - p.rate) * p.mean();
}

Tensor divergence(const Beta& p, const Beta& q) {
  const auto pair = [](const Beta& x) { return stack(broadcast_tensors({x.concentration1, x.concentration0}), -1); };
  return dirichlet_divergence(pair(p), pair(q));
}

Tensor divergence(const Dirichlet& p, const Dirichlet& q) {
  return dirichlet_divergence(p.concentration, q.concentration);
}

Tensor divergence(const Bernoulli& p, const Bernoulli& q) {
  return relative_entropy(logsigmoid(p.logits()), logsigmoid(q.logits())) +
         relative_entropy(logsigmoid(-p.logits()), logsigmoid(-q.logits()));
}

Tensor divergence(const Categorical& p, const Categorical& q) {
  return relative_entropy(p.logits(), q.logits()).sum(-1);
}

Tensor divergence(const Independent& p, const Independent& q) {
  return sum_of_last(kl_divergence(*p.base_dist, *q.base_dist), p.reinterpreted_batch_ndims);
}

Tensor divergence(const TanhTransformed& p, const TanhTransformed& q) {
  return kl_divergence(*p.base_dist, *q.base_dist);
}

template <class Kind, class... Others>
Tensor divergence_among(const Distribution& p, const Distribution& q) {
  const auto* first = dynamic_cast<const Kind*>(&p);
  const auto* second = dynamic_cast<const Kind*>(&q);
  if (first != nullptr && second != nullptr) return divergence(*first, *second);
  if constexpr (sizeof...(Others) > 0) return divergence_among<Others...>(p, q);
  fail<ValueError>("kl_divergence: there is a formula only for two distributions of one of Tenon's classes");
}

}  // namespace

Tensor kl_divergence(const Distribution& p, const Distribution& q) {
  if (p.event_shape() != q.event_shape()) {
    fail<ShapeError>("kl_divergence: the events have shapes {} and {}", p.event_shape(), q.event_shape());
  }
  return divergence_among<Normal, MultivariateNormal, Uniform, Exponential, Gamma, Beta, Dirichlet, Bernoulli,
                          Categorical, Independent, TanhTransformed>(p, q);
}

}  // namespace tenon::distributions
