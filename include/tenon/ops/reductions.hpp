#pragma once

// Reductions, sorting, and comparing whole tensors.

#include <tenon/tensor.hpp>

// With no axes, a reduction runs over all of them. Half types accumulate in float32.

namespace tenon {

/// Integers and bools give int64.
TENON_API Tensor sum(const Tensor& x, const Axes& axes = {}, const ReduceOptions& options = {});
TENON_API Tensor prod(const Tensor& x, const Axes& axes = {}, const ReduceOptions& options = {});
TENON_API Tensor mean(const Tensor& x, const Axes& axes = {}, const ReduceOptions& options = {});
/// These two skip NaN.
TENON_API Tensor nansum(const Tensor& x, const Axes& axes = {}, const ReduceOptions& options = {});
TENON_API Tensor nanmean(const Tensor& x, const Axes& axes = {}, const ReduceOptions& options = {});
/// NaN wins, and ties share the gradient. An empty axis throws `ShapeError`.
TENON_API Tensor amax(const Tensor& x, const Axes& axes = {}, const ReduceOptions& options = {});
TENON_API Tensor amin(const Tensor& x, const Axes& axes = {}, const ReduceOptions& options = {});
/// The first position of the extreme, or of a NaN; with no axis, in the flattened tensor.
TENON_API Tensor argmax(const Tensor& x, std::optional<std::int64_t> axis = {}, const ReduceOptions& options = {});
TENON_API Tensor argmin(const Tensor& x, std::optional<std::int64_t> axis = {}, const ReduceOptions& options = {});
TENON_API Tensor any(const Tensor& x, const Axes& axes = {}, const ReduceOptions& options = {});
TENON_API Tensor all(const Tensor& x, const Axes& axes = {}, const ReduceOptions& options = {});
TENON_API Tensor count_nonzero(const Tensor& x, const Axes& axes = {});
TENON_API Tensor logsumexp(const Tensor& x, const Axes& axes = {}, const ReduceOptions& options = {});

struct VarianceOptions {
  double correction = 1;  ///< Subtracted from the count.
  bool keepdim = false;
};

TENON_API Tensor var(const Tensor& x, const Axes& axes = {}, const VarianceOptions& options = {});
TENON_API Tensor std(const Tensor& x, const Axes& axes = {}, const VarianceOptions& options = {});

struct SpreadAndMean {
  Tensor spread;  ///< The variance, or the standard deviation.
  Tensor mean;
};
TENON_API SpreadAndMean var_mean(const Tensor& x, const Axes& axes = {}, const VarianceOptions& options = {});
TENON_API SpreadAndMean std_mean(const Tensor& x, const Axes& axes = {}, const VarianceOptions& options = {});

/// The vector p-norm, for any `p`, zero and the infinities included.
TENON_API Tensor norm(const Tensor& x, double p = 2, const Axes& axes = {}, const ReduceOptions& options = {});

struct DTypeOptions {
  std::optional<DType> dtype{};  ///< Of the result. The input is converted to it first.
};
/// Integers and bools give int64.
TENON_API Tensor cumsum(const Tensor& x, std::int64_t axis, const DTypeOptions& options = {});
TENON_API Tensor cumprod(const Tensor& x, std::int64_t axis, const DTypeOptions& options = {});
TENON_API Tensor logcumsumexp(const Tensor& x, std::int64_t axis);

struct DiffOptions {
  Tensor prepend{};
  Tensor append{};
};
/// Each element minus the one before it, `order` times over. Bools give whether they differ.
TENON_API Tensor diff(const Tensor& x, std::int64_t order = 1, std::int64_t axis = -1, const DiffOptions& options = {});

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

/// The running extreme, and its latest position. NaN wins.
TENON_API ValuesAndIndices cummax(const Tensor& x, std::int64_t axis);
TENON_API ValuesAndIndices cummin(const Tensor& x, std::int64_t axis);

/// `amax` of all elements; `maximum` of two tensors; or along an axis, the first extreme and its position.
TENON_API Tensor max(const Tensor& x);
TENON_API Tensor max(const Tensor& a, const Tensor& b);
TENON_API ValuesAndIndices max(const Tensor& x, std::int64_t axis, const ReduceOptions& options = {});
TENON_API Tensor min(const Tensor& x);
TENON_API Tensor min(const Tensor& a, const Tensor& b);
TENON_API ValuesAndIndices min(const Tensor& x, std::int64_t axis, const ReduceOptions& options = {});

/// The lower of the two middle values, or NaN if there is one.
TENON_API Tensor median(const Tensor& x);
TENON_API ValuesAndIndices median(const Tensor& x, std::int64_t axis, const ReduceOptions& options = {});
/// The `k`th smallest, from 1.
TENON_API ValuesAndIndices kthvalue(const Tensor& x, std::int64_t k, std::int64_t axis = -1,
                                    const ReduceOptions& options = {});

enum class Interpolation : std::uint8_t { Linear, Lower, Higher, Nearest, Midpoint };
struct QuantileOptions {
  bool keepdim = false;
  Interpolation interpolation = Interpolation::Linear;
};
/// `q` lies in [0, 1]. A vector of them gives a new first axis. With no axis, of all elements. NaN spreads.
TENON_API Tensor quantile(const Tensor& x, const TensorOrScalar& q, std::optional<std::int64_t> axis = {},
                          const QuantileOptions& options = {});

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
