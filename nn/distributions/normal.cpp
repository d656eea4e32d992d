// The normal distribution, of numbers and of vectors.

#include "nn/distributions/parameters.hpp"
#include "ops/linalg/routines.hpp"

#include <tenon/autograd.hpp>
#include <tenon/linalg.hpp>

#include <algorithm>
#include <array>

namespace tenon::distributions {

using namespace detail;

namespace {

constexpr const char* normal_fault = "Normal: a scale is not positive";
constexpr const char* scale_tril_fault = "MultivariateNormal: the diagonal of scale_tril is not positive";
constexpr double log_root_two_pi = 0.91893853320467274178;

const Tensor& given_matrix(const Covariance& covariance) {
  const auto& [plain, precision, factor] = covariance;
  if (std::ranges::count(std::array{plain.defined(), precision.defined(), factor.defined()}, true) != 1) {
    fail<ValueError>("MultivariateNormal: give exactly one of covariance_matrix, precision_matrix and scale_tril");
  }
  if (plain.defined()) return plain;
  return precision.defined() ? precision : factor;
}

Shape joint_batch(const Tensor& loc, const Tensor& matrix) {
  if (loc.dim() < 1 || matrix.dim() < 2 || matrix.size(-1) != loc.size(-1) || matrix.size(-2) != loc.size(-1)) {
    fail<ShapeError>("MultivariateNormal: loc {} and the matrix {} must be [..., n] and [..., n, n]", loc.shape(),
                     matrix.shape());
  }
  Shape shape = joint_shape("MultivariateNormal", loc.unsqueeze(-1), matrix);
  shape.resize(shape.size() - 2);
  return shape;
}

Tensor log_diagonal_sum(const Tensor& factor) { return factor.diagonal(0, -2, -1).log().sum(-1); }

/// `offset` is [..., n, 1].
Tensor log_density(const Tensor& factor, const Tensor& offset) {
  const Tensor whitened = linalg::solve_triangular(factor, offset, {.upper = false});
  return -0.5 * whitened.square().sum({-2, -1}) - log_diagonal_sum(factor) -
         log_root_two_pi * static_cast<double>(factor.size(-1));
}

/// The inputs are the covariance, the offset and the factor. One triangular system does where the chain rule has three.
TensorList log_density_backward(const CustomOp::Context& context) {
  const Tensor& covariance = context.inputs[0];
  const Tensor factor = is_grad_enabled() ? linalg::cholesky(covariance) : context.inputs[2];
  const Tensor whitening = triangular_solution(factor, identity_like(factor, factor.size(-1), factor.size(-1)), false);
  const Tensor solved = matmul(whitening.mT(), matmul(whitening, context.inputs[1]));
  const Tensor weight = per_matrix(context.grad_outputs[0]);
  const Tensor weighted = weight * solved;
  const Tensor for_quadratic = sum_to(matmul(weighted, solved.mT()), covariance.shape());
  const Tensor for_determinant =
      sum_to(weight, spliced(covariance.shape(), covariance.dim() - 2, 2, {1, 1})) * matmul(whitening.mT(), whitening);
  return {(for_quadratic - for_determinant) / 2, -sum_to(weighted, context.inputs[1].shape()), Tensor()};
}

}  // namespace

Normal::Normal(const TensorOrScalar& loc, const TensorOrScalar& scale)
    : Distribution(joint_shape("Normal", loc, scale)),
      loc(as_parameter("Normal", loc, scale)),
      scale(as_parameter("Normal", scale, loc)) {}

Tensor Normal::draw(const Shape& shape) const {
  return loc + positive_or<normal_fault>(scale) * randn(shape, loc.options());
}

Tensor Normal::log_prob(const Tensor& value) const {
  const Tensor width = positive_or<normal_fault>(scale);
  return -0.5 * square((value - loc) / width) - log(width) - log_root_two_pi;
}

Tensor Normal::entropy() const {
  return log(positive_or<normal_fault>(scale)).expand(batch_shape()) + (0.5 + log_root_two_pi);
}
Tensor Normal::mean() const { return loc.expand(batch_shape()); }
Tensor Normal::variance() const { return square(scale.expand(batch_shape())); }

MultivariateNormal::MultivariateNormal(const Tensor& loc, const Covariance& covariance)
    : Distribution(joint_batch(loc, given_matrix(covariance)), loc.dim() > 0 ? Shape{loc.size(-1)} : Shape()),
      loc(loc),
      covariance_(covariance) {}

Tensor MultivariateNormal::scale_tril() const {
  if (covariance_.covariance_matrix.defined()) return linalg::cholesky(covariance_.covariance_matrix);
  if (const Tensor& factor = covariance_.scale_tril; factor.defined()) {
    return checked_by<scale_tril_fault>(factor.diagonal(0, -2, -1).unsqueeze(-1) > 0, tril(factor));
  }
  // The factor of the reversed matrix gives P = U U^T with an upper U, and the covariance's factor is U^-T.
  const Tensor upper = linalg::cholesky(covariance_.precision_matrix.flip(-2, -1)).flip(-2, -1);
  return linalg::solve_triangular(upper.mT(), eye(loc.size(-1), upper.options()), {.upper = false});
}

Tensor MultivariateNormal::draw(const Shape& shape) const {
  const Tensor factor = scale_tril();
  const Autocast off(std::nullopt);
  return loc + matmul(randn(shape, factor.options()).unsqueeze(-2), factor.mT()).squeeze(-2);
}

Tensor MultivariateNormal::log_prob(const Tensor& value) const {
  check_event("MultivariateNormal", *this, value);
  const Tensor offset = (value - loc).unsqueeze(-1);
  const Tensor& covariance = covariance_.covariance_matrix;
  if (!covariance.defined() || !covariance.requires_grad()) return log_density(scale_tril(), offset);
  const Tensor factor = linalg::cholesky(covariance.detach());
  const Tensor result = log_density(factor, offset.detach());
  return with_backward("MultivariateNormal", {covariance.to(factor.dtype()), offset.to(factor.dtype()), factor},
                       {result}, log_density_backward)[0];
}

Tensor MultivariateNormal::entropy() const {
  return log_diagonal_sum(scale_tril()).expand(batch_shape()) +
         (0.5 + log_root_two_pi) * static_cast<double>(loc.size(-1));
}

Tensor MultivariateNormal::mean() const { return loc.expand(spliced(event_shape(), 0, 0, batch_shape())); }
Tensor MultivariateNormal::variance() const { return scale_tril().square().sum(-1).expand(mean().shape()); }

}  // namespace tenon::distributions
