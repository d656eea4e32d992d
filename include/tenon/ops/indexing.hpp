#pragma once

// Joining, padding, gathering, scattering and masking.

#include <tenon/ops/maps.hpp>

// An index outside its axis is an `IndexError`. A GPU skips it, and throws at the next synchronize or host read.

namespace tenon {

TENON_API Tensor cat(const TensorList& tensors, std::int64_t axis = 0);
/// Another name for `cat`.
TENON_API Tensor concat(const TensorList& tensors, std::int64_t axis = 0);
TENON_API Tensor stack(const TensorList& tensors, std::int64_t axis = 0);

enum class PadMode : std::uint8_t { Constant, Reflect, Replicate, Circular };

struct PadOptions {
  PadMode mode = PadMode::Constant;
  Scalar value = 0;
};

/// `widths` has a before and an after for each axis, starting from the last. A negative width crops.
TENON_API Tensor pad(const Tensor& x, const Shape& widths, const PadOptions& options = {});
TENON_API Tensor flip(const Tensor& x, const Axes& axes);
/// One shift for each axis; with no axes, rolls the flattened tensor.
TENON_API Tensor roll(const Tensor& x, const Axes& shifts, const Axes& axes = {});
/// Tiles `x`; extra counts add leading axes.
TENON_API Tensor repeat(const Tensor& x, const Shape& counts);
/// Zero the elements above, or below, a diagonal of the last two axes.
TENON_API Tensor tril(const Tensor& x, std::int64_t diagonal = 0);
TENON_API Tensor triu(const Tensor& x, std::int64_t diagonal = 0);

/// out[i][j] = x[index[i][j]][j] for axis 0, and so on. The result has the shape of `index`.
TENON_API Tensor gather(const Tensor& x, std::int64_t axis, const Tensor& index);
TENON_API Tensor index_select(const Tensor& x, std::int64_t axis, const Tensor& index);
/// A copy of `x` with out[index[i][j]][j] = source[i][j] for axis 0, and so on.
TENON_API Tensor scatter(const Tensor& x, std::int64_t axis, const Tensor& index, const TensorOrScalar& source);
TENON_API Tensor scatter_add(const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& source);
TENON_API Tensor index_add(const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& source,
                           const AddOptions& options = {});
TENON_API Tensor index_copy(const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& source);
TENON_API Tensor index_fill(const Tensor& x, std::int64_t axis, const Tensor& index, const TensorOrScalar& value);

enum class ScatterReduction : std::uint8_t { Sum, Prod, Mean, Amax, Amin };
struct ScatterReduceOptions {
  bool include_self = true;  ///< If false, an element of `x` counts only where nothing is scattered to it.
};
/// As `scatter_add`, with any reduction. Equal extremes share the gradient.
TENON_API Tensor scatter_reduce(const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& source,
                                ScatterReduction reduction, const ScatterReduceOptions& options = {});

struct IndexPutOptions {
  bool accumulate = false;  ///< Adds the values, also those of a position that repeats.
};
/// A copy of `x` with `values` broadcast over `x.index(indices)`.
TENON_API Tensor index_put(const Tensor& x, const std::vector<Index>& indices, const TensorOrScalar& values,
                           const IndexPutOptions& options = {});
/// `gather`, with the other axes broadcast and negative positions allowed; with no axis, of the flattened tensors.
TENON_API Tensor take_along_dim(const Tensor& x, const Tensor& index, std::optional<std::int64_t> axis = {});

/// A copy of `x` with `source`, which has the shape of that view, in the place of a `slice` or a `select`.
TENON_API Tensor slice_scatter(const Tensor& x, const Tensor& source, std::int64_t axis = 0,
                               std::optional<std::int64_t> start = {}, std::optional<std::int64_t> stop = {},
                               std::int64_t step = 1);
TENON_API Tensor select_scatter(const Tensor& x, const Tensor& source, std::int64_t axis, std::int64_t position);

TENON_API Tensor where(const Tensor& condition, const TensorOrScalar& a, const TensorOrScalar& b);
TENON_API Tensor masked_fill(const Tensor& x, const Tensor& mask, const TensorOrScalar& value);

/// A copy of `x` with the first elements of `source`, in order, where `mask` is true. Too few are an `IndexError`.
TENON_API Tensor masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& source);
/// The result's shape depends on the data, so a selection waits for the device, and splits a compiled step.
TENON_API Tensor masked_select(const Tensor& x, const Tensor& mask);
/// The int64 coordinates of the elements that are not zero: [count, x.dim()].
TENON_API Tensor nonzero(const Tensor& x);

}  // namespace tenon
