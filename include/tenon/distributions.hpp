#pragma once

// Probability distributions. Each holds its parameters, which broadcast, and reads them anew at every call. One out of
// range is reported then, as a bad index is. A value outside the support has a `log_prob` of -inf.

#include <tenon/tensor.hpp>

#include <memory>

namespace tenon::distributions {

/// A draw has the shape that is asked for, then `batch_shape()`, then `event_shape()`.
class TENON_API Distribution {
 public:
  virtual ~Distribution();

  const Shape& batch_shape() const noexcept { return batch_shape_; }
  const Shape& event_shape() const noexcept { return event_shape_; }

  /// Without a gradient.
  Tensor sample(const Shape& shape = {}) const;
  /// Differentiable by the parameters. Throws `ValueError` for a discrete distribution.
  Tensor rsample(const Shape& shape = {}) const;
  /// `value` broadcasts with the batch, and ends in the event's axes.
  virtual Tensor log_prob(const Tensor& value) const = 0;
  virtual Tensor entropy() const = 0;
  virtual Tensor mean() const = 0;
  virtual Tensor variance() const = 0;
  Tensor stddev() const;
  virtual bool has_rsample() const noexcept { return true; }

 protected:
  Distribution(Shape batch_shape, Shape event_shape = {});
  Distribution(const Distribution&) = default;
  Distribution& operator=(const Distribution&) = default;

  /// `shape` is that of the whole result.
  virtual Tensor draw(const Shape& shape) const = 0;

 private:
  Shape batch_shape_;
  Shape event_shape_;
};

class TENON_API Normal : public Distribution {
 public:
  Normal(const TensorOrScalar& loc, const TensorOrScalar& scale);

  Tensor log_prob(const Tensor& value) const override;
  Tensor entropy() const override;
  Tensor mean() const override;
  Tensor variance() const override;

  Tensor loc, scale;

 private:
  Tensor draw(const Shape& shape) const override;
};

class TENON_API Uniform : public Distribution {
 public:
  Uniform(const TensorOrScalar& low, const TensorOrScalar& high);

  Tensor log_prob(const Tensor& value) const override;
  Tensor entropy() const override;
  Tensor mean() const override;
  Tensor variance() const override;

  Tensor low, high;

 private:
  Tensor draw(const Shape& shape) const override;
};

class TENON_API Exponential : public Distribution {
 public:
  explicit Exponential(const TensorOrScalar& rate);

  Tensor log_prob(const Tensor& value) const override;
  Tensor entropy() const override;
  Tensor mean() const override;
  Tensor variance() const override;

  Tensor rate;

 private:
  Tensor draw(const Shape& shape) const override;
};

class TENON_API Gamma : public Distribution {
 public:
  Gamma(const TensorOrScalar& concentration, const TensorOrScalar& rate);

  Tensor log_prob(const Tensor& value) const override;
  Tensor entropy() const override;
  Tensor mean() const override;
  Tensor variance() const override;

  Tensor concentration, rate;

 private:
  Tensor draw(const Shape& shape) const override;
};

class TENON_API Beta : public Distribution {
 public:
  Beta(const TensorOrScalar& concentration1, const TensorOrScalar& concentration0);

  Tensor log_prob(const Tensor& value) const override;
  Tensor entropy() const override;
  Tensor mean() const override;
  Tensor variance() const override;

  Tensor concentration1, concentration0;

 private:
  Tensor draw(const Shape& shape) const override;
};

/// Over the last axis.
class TENON_API Dirichlet : public Distribution {
 public:
  explicit Dirichlet(const Tensor& concentration);

  Tensor log_prob(const Tensor& value) const override;
  Tensor entropy() const override;
  Tensor mean() const override;
  Tensor variance() const override;

  Tensor concentration;

 private:
  Tensor draw(const Shape& shape) const override;
};

/// Give one of them.
struct Covariance {
  Tensor covariance_matrix{};
  Tensor precision_matrix{};
  Tensor scale_tril{};  ///< The lower Cholesky factor of the covariance, which spares a factorisation at every call.
};

class TENON_API MultivariateNormal : public Distribution {
 public:
  MultivariateNormal(const Tensor& loc, const Covariance& covariance);
  template <std::same_as<Tensor> Matrix>
  MultivariateNormal(const Tensor& loc, const Matrix& covariance_matrix)
      : MultivariateNormal(loc, Covariance{covariance_matrix}) {}

  Tensor log_prob(const Tensor& value) const override;
  Tensor entropy() const override;
  Tensor mean() const override;
  Tensor variance() const override;
  Tensor scale_tril() const;

  Tensor loc;

 private:
  Tensor draw(const Shape& shape) const override;

  Covariance covariance_;
};

/// Give one of them.
struct Odds {
  Tensor probs{};
  Tensor logits{};
};

/// Draws are 0 or 1, in the dtype of the parameter.
class TENON_API Bernoulli : public Distribution {
 public:
  explicit Bernoulli(const Odds& odds);
  template <std::same_as<Tensor> Probabilities>
  explicit Bernoulli(const Probabilities& probs) : Bernoulli(Odds{probs}) {}

  Tensor log_prob(const Tensor& value) const override;
  Tensor entropy() const override;
  Tensor mean() const override;
  Tensor variance() const override;
  bool has_rsample() const noexcept override { return false; }
  Tensor probs() const;
  Tensor logits() const;

 private:
  Tensor draw(const Shape& shape) const override;

  Odds odds_;
};

/// Draws are int64 positions along the last axis, whose weights need not sum to 1. `logits()` are normalised, and a
/// position outside the axis is a bad index.
class TENON_API Categorical : public Distribution {
 public:
  explicit Categorical(const Odds& odds);
  template <std::same_as<Tensor> Probabilities>
  explicit Categorical(const Probabilities& probs) : Categorical(Odds{probs}) {}

  Tensor log_prob(const Tensor& value) const override;
  Tensor entropy() const override;
  Tensor mean() const override;
  Tensor variance() const override;
  bool has_rsample() const noexcept override { return false; }
  Tensor probs() const;
  Tensor logits() const;

 private:
  Tensor draw(const Shape& shape) const override;

  Odds odds_;
};

/// Takes the last `count` axes of another's batch as part of the event.
class TENON_API Independent : public Distribution {
 public:
  template <std::derived_from<Distribution> Base>
  Independent(const Base& base, std::int64_t count) : Independent(std::make_shared<const Base>(base), count) {}
  Independent(std::shared_ptr<const Distribution> base, std::int64_t count);

  Tensor log_prob(const Tensor& value) const override;
  Tensor entropy() const override;
  Tensor mean() const override;
  Tensor variance() const override;
  bool has_rsample() const noexcept override { return base_dist->has_rsample(); }

  std::shared_ptr<const Distribution> base_dist;
  std::int64_t reinterpreted_batch_ndims;

 private:
  Tensor draw(const Shape& shape) const override;
};

/// The tanh of another's draws, as policies with bounded actions use. `entropy`, `mean` and `variance` have no closed
/// form, and throw `ValueError`.
class TENON_API TanhTransformed : public Distribution {
 public:
  template <std::derived_from<Distribution> Base>
  explicit TanhTransformed(const Base& base) : TanhTransformed(std::make_shared<const Base>(base)) {}
  explicit TanhTransformed(std::shared_ptr<const Distribution> base);

  Tensor log_prob(const Tensor& value) const override;
  Tensor entropy() const override;
  Tensor mean() const override;
  Tensor variance() const override;
  /// `log_prob(tanh(x))`, which stays exact where the tanh has rounded to 1.
  Tensor log_prob_of_tanh(const Tensor& x) const;

  std::shared_ptr<const Distribution> base_dist;

 private:
  Tensor draw(const Shape& shape) const override;
};

/// KL(p || q), for two of one class. Throws `ValueError` for any other pair.
TENON_API Tensor kl_divergence(const Distribution& p, const Distribution& q);

}  // namespace tenon::distributions
