#pragma once

// Converts and checks the distributions' parameters.

#include "ops/composition.hpp"
#include "ops/typing.hpp"

#include <tenon/distributions.hpp>
#include <tenon/spellings.hpp>

#include <limits>

namespace tenon::detail {

inline constexpr double impossible = -std::numeric_limits<double>::infinity();

/// The shape that two parameters broadcast to.
Shape joint_shape(const char* name, const TensorOrScalar& a, const TensorOrScalar& b);
/// A floating tensor. A number takes the dtype and device of `other`, if that is a tensor.
Tensor as_parameter(const char* name, const TensorOrScalar& value, const TensorOrScalar& other);
/// Throws `ShapeError` unless `value` ends in the axes of the event.
void check_event(const char* name, const distributions::Distribution& distribution, const Tensor& value);
/// Over the last `count` axes.
Tensor sum_of_last(const Tensor& x, std::size_t count);

template <const char* const& message>
Tensor positive_or(const Tensor& x) {
  return checked_by<message>(x > 0, x);
}

/// The logarithms of draws from Gamma(`concentration`, 1), in float64, differentiable by that.
Tensor log_gamma_draws(const Tensor& concentration, const Shape& shape);
/// The logarithm of the normaliser of a Dirichlet distribution.
inline Tensor log_beta(const Tensor& concentration) {
  return lgamma(concentration).sum(-1) - lgamma(concentration.sum(-1));
}

}  // namespace tenon::detail
