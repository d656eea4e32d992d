#pragma once

// Distances and angles between vectors.

#include <tenon/tensor.hpp>

namespace tenon {

/// The p-norm between each row of [..., P, M] and each of [..., R, M]: [..., P, R]. Its gradient at 0 is 0.
TENON_API Tensor cdist(const Tensor& a, const Tensor& b, double p = 2);
/// Between the rows i < j of one matrix, in order.
TENON_API Tensor pdist(const Tensor& x, double p = 2);

struct PairwiseDistanceOptions {
  double p = 2;
  double eps = 1e-6;  ///< Added to each difference.
  bool keepdim = false;
};
/// Between matching vectors in the last axis. The operands broadcast.
TENON_API Tensor pairwise_distance(const Tensor& a, const Tensor& b, const PairwiseDistanceOptions& options = {});

struct NormalizeOptions {
  double p = 2;
  Axes axis = 1;
  double eps = 1e-12;  ///< The least divisor.
};
/// `x` over its norm.
TENON_API Tensor normalize(const Tensor& x, const NormalizeOptions& options = {});
/// The operands broadcast. A norm counts as at least `eps`.
TENON_API Tensor cosine_similarity(const Tensor& a, const Tensor& b, std::int64_t axis = 1, double eps = 1e-8);

}  // namespace tenon
