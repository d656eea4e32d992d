// Distances, unit vectors and cosines.

#include "ops/composition.hpp"
#include "ops/norms.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/distances.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/products.hpp>
#include <tenon/ops/reductions.hpp>
#include <tenon/ops/searching.hpp>

namespace tenon {

using namespace detail;

namespace {

/// By a matmul in float64, whose spare digits take the cancellation.
Tensor euclidean_by_product(const Tensor& a, const Tensor& b, const Shape& shape, DType dtype) {
  static const Formula& formula = builtin("cdist", [](const Expr& first, const Expr& second, const Expr& product) {
    const Expr squared = first + second - 2 * product;
    return flat_root(where(squared < 0x1p-46 * (first + second), 0, squared));
  });
  const Tensor left = cast(a, float64);
  const Tensor right = cast(b, float64);
  return formula(Domain{.shape = shape, .dtype = dtype, .operand_dtype = float64},
                 {left.square().sum(-1).unsqueeze(-1), right.square().sum(-1).unsqueeze(-2), matmul(left, right.mT())});
}

Tensor distances(const char* op, const Tensor& a, const Tensor& b, double p) {
  static const NormFormulas formulas("cdist", 2);
  if (!(p >= 0)) fail<ValueError>("{}: p must not be negative, but is {}", op, p);
  require_floating(op, a.dtype());
  if (!modes.autocast) require_same_dtype(op, a, b);
  if (a.dim() < 2 || b.dim() < 2 || a.size(-1) != b.size(-1)) {
    fail<ShapeError>("{}: shapes {} and {} must be [..., P, M] and [..., R, M]", op, a.shape(), b.shape());
  }
  const Tensor left = a.unsqueeze(-2);
  const Tensor right = b.unsqueeze(-3);
  const Shape pairs = broadcast_shape(op, {left, right});
  const AxisMask features = axis_bit(pairs.size() - 1);
  const Shape shape = reduced_shape(pairs, features, false);
  const DType dtype = autocast_widened(result_type({a, b}));
  if (p == 2 && dtype != float64 && a.size(-1) >= 16 && std::min(a.size(-2), b.size(-2)) >= 16) {
    return euclidean_by_product(a, b, shape, dtype);
  }
  const Formula& formula = formulas.for_order(a.size(-1) == 0 ? 1 : p);
  // The gradient finds the largest difference by comparing with the result, which must not be rounded for that.
  const Domain domain{pairs, backend::register_type(dtype), features, reduced_shape(pairs, features), dtype};
  return cast(reshaped(formula(domain, {left, right, number(p)}), shape), dtype);
}

Tensor unit_vectors(const Tensor& x, double p, const Axes& axes, double eps) {
  const Tensor wide = in_register_type(x);
  return wide / clamp(norm(wide, p, axes, {.keepdim = true}), eps);
}

}  // namespace

Tensor cdist(const Tensor& a, const Tensor& b, double p) { return distances("cdist", a, b, p); }

Tensor pdist(const Tensor& x, double p) {
  if (x.dim() != 2) fail<ShapeError>("pdist: shape {} is no matrix", x.shape());
  const Tensor all = distances("pdist", x, x, p).flatten();
  const std::int64_t count = x.size(0);
  // Row i leaves out its first i + 1 pairs.
  const Tensor left_out = arange(1, count + 1, {.device = all.device()});
  const Tensor pairs = arange(count * (count - 1) / 2, {.device = all.device()});
  const Tensor rows = searchsorted(cumsum(count - left_out, 0), pairs, {.right = true});
  return index_select(all, 0, pairs + index_select(cumsum(left_out, 0), 0, rows));
}

Tensor pairwise_distance(const Tensor& a, const Tensor& b, const PairwiseDistanceOptions& options) {
  const DType dtype = result_type({a, b});
  require_floating("pairwise_distance", dtype);
  const Tensor differences = in_register_type(cast(a, dtype)) - cast(b, dtype) + options.eps;
  return cast(norm(differences, options.p, -1, {options.keepdim}), autocast_widened(dtype));
}

Tensor normalize(const Tensor& x, const NormalizeOptions& options) {
  require_floating("normalize", x.dtype());
  checked_axes("normalize", options.axis, x.shape());
  return cast(unit_vectors(x, options.p, options.axis, options.eps), autocast_widened(x.dtype()));
}

Tensor cosine_similarity(const Tensor& a, const Tensor& b, std::int64_t axis, double eps) {
  const char* const op = "cosine_similarity";
  const DType dtype = result_type({a, b});
  require_floating(op, dtype);
  const Shape shape = broadcast_shape(op, {a, b});
  const auto along = static_cast<std::int64_t>(checked_axis(op, axis, shape));
  // Broadcast only along the axis, so that each vector is scaled once.
  const auto unit = [&](Tensor x) {
    while (x.dim() < std::ssize(shape)) x = x.unsqueeze(0);
    return unit_vectors(cast(shape.empty() ? x : expanded(x, with_size(x.shape(), along, shape[along])), dtype), 2,
                        along, eps);
  };
  return cast((unit(a) * unit(b)).sum(along), autocast_widened(dtype));
}

}  // namespace tenon
