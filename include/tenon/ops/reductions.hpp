#pragma once

// Reductions, sorting, and comparing whole tensors.

#include <tenon/tensor.hpp>

// With no axes, a reduction runs over all of them. Half types accumulate in float32.

namespace tenon {

/// Integers and bools give int64.
TENON_API Tensor sum(const Tensor& x, const Axes& axes = {}, const ReduceOptions& options = {});
TENON_API Tensor prod(const Tensor& x, const Axes& axes = {}, const ReduceOptions& options = {});
TENON_API Tensor mean(const Tensor& x, const Axes& axes = {}, const ReduceOptions& options = {});
/// NaN wins, and ties share the gradient. An empty axis throws `ShapeError`.
TENON_API Tensor amax(const Tensor& x, const Axes& axes = {}, const ReduceOptions& options = {});
TENON_API Tensor amin(const Tensor& x, const Axes& axes = {}, const ReduceOptions& options = {});
/// The first position of the extreme, or of a NaN; with no axis, in the flattened tensor.
TENON_API Tensor argmax(const Tensor& x, std::optional<std::int64_t> axis = {}, const ReduceOptions& options = {});
TENON_API Tensor argmin(const Tensor& x, std::optional<std::int64_t> axis = {}, const ReduceOptions& options = {});
TENON_API Tensor any(const Tensor& x, const Axes& axes = {}, const ReduceOptions& options = {});
TENON_API Tensor all(const Tensor& x, const Axes& axes = {}, const ReduceOptions& options = {});
TENON_API Tensor logsumexp(const Tensor& x, const Axes& axes = {}, const ReduceOptions& options = {});

struct VarianceOptions {
  double correction = 1;  ///< Subtracted from the count.
  bool keepdim = false;
};

TENON_API Tensor var(const Tensor& x, const Axes& axes = {}, const VarianceOptions& options = {});
TENON_API Tensor std(const Tensor& x, const Axes& axes = {}, const VarianceOptions& options = {});

/// The vector p-norm, for any `p`, zero and the infinities included.
TENON_API Tensor norm(const Tensor& x, double p = 2, const Axes& axes = {}, const ReduceOptions& options = {});

/// Integers and bools give int64.
TENON_API Tensor cumsum(const Tensor& x, std::int64_t axis);

struct SortOptions {
  bool descending = false;
};

struct TopkOptions {
  bool largest = true;
};

struct ValuesAndIndices {
  Tensor values;
  Tensor indices;
};

/// All three are stable, and take NaN as the largest value.
TENON_API ValuesAndIndices sort(const Tensor& x, std::int64_t axis = -1, const SortOptions& options = {});
TENON_API Tensor argsort(const Tensor& x, std::int64_t axis = -1, const SortOptions& options = {});
TENON_API ValuesAndIndices topk(const Tensor& x, std::int64_t k, std::int64_t axis = -1,
                                const TopkOptions& options = {});

struct CloseOptions {
  double rtol = 1e-5;
  double atol = 1e-8;
  bool equal_nan = false;
};

/// |a - b| <= atol + rtol * |b|.
TENON_API Tensor isclose(const Tensor& a, const Tensor& b, const CloseOptions& options = {});
/// `allclose` and `equal` wait for the device. `equal` also needs the same shape.
TENON_API bool allclose(const Tensor& a, const Tensor& b, const CloseOptions& options = {});
TENON_API bool equal(const Tensor& a, const Tensor& b);

}  // namespace tenon
