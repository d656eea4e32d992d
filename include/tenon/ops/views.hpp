#pragma once

// Ops whose result shares its input's elements.

#include <tenon/tensor.hpp>

// A view shares its elements with `x`: writing to one changes the other, and gradients follow.

namespace tenon {

/// A view where the strides allow one, else a copy. One size may be -1.
TENON_API Tensor reshape(const Tensor& x, const Shape& shape);
/// As `reshape`, but throws `ShapeError` rather than copy.
TENON_API Tensor view(const Tensor& x, const Shape& shape);
/// The same bytes as another dtype; see `Tensor::view`.
template <std::same_as<DType> T>
Tensor view(const Tensor& x, T dtype) {
  return x.view(dtype);
}
/// Splits one axis into `sizes`, of which one may be -1.
TENON_API Tensor unflatten(const Tensor& x, std::int64_t axis, const Shape& sizes);
TENON_API Tensor flatten(const Tensor& x, std::int64_t first = 0, std::int64_t last = -1);
/// Drops every axis of size 1, or those of `axes` that have size 1.
TENON_API Tensor squeeze(const Tensor& x);
TENON_API Tensor squeeze(const Tensor& x, const Axes& axes);
TENON_API Tensor unsqueeze(const Tensor& x, std::int64_t axis);
TENON_API Tensor transpose(const Tensor& x, std::int64_t a, std::int64_t b);
TENON_API Tensor permute(const Tensor& x, const Axes& order);
TENON_API Tensor movedim(const Tensor& x, const Axes& source, const Axes& destination);
/// Repeats axes of size 1 without copying; -1 keeps a size. The result cannot be written to.
TENON_API Tensor expand(const Tensor& x, const Shape& shape);
TENON_API Tensor broadcast_to(const Tensor& x, const Shape& shape);
TENON_API std::vector<Tensor> broadcast_tensors(const TensorList& tensors);
/// See `Slice`.
TENON_API Tensor slice(const Tensor& x, std::int64_t axis, std::optional<std::int64_t> start = {},
                       std::optional<std::int64_t> stop = {}, std::int64_t step = 1);
/// As `slice`, but the range must lie inside the axis.
TENON_API Tensor narrow(const Tensor& x, std::int64_t axis, std::int64_t start, std::int64_t length);
/// One position of an axis, which is dropped.
TENON_API Tensor select(const Tensor& x, std::int64_t axis, std::int64_t position);
/// The diagonal of axes `a` and `b`, as a new last axis.
TENON_API Tensor diagonal(const Tensor& x, std::int64_t offset = 0, std::int64_t a = 0, std::int64_t b = 1);
/// Pieces of `size`, the last perhaps shorter; or of the given sizes.
TENON_API std::vector<Tensor> split(const Tensor& x, std::int64_t size, std::int64_t axis = 0);
TENON_API std::vector<Tensor> split(const Tensor& x, const Shape& sizes, std::int64_t axis = 0);
/// At most `count` pieces.
TENON_API std::vector<Tensor> chunk(const Tensor& x, std::int64_t count, std::int64_t axis = 0);

/// Exactly `count` pieces, whose sizes differ by at most 1; or the pieces between `positions`.
TENON_API std::vector<Tensor> tensor_split(const Tensor& x, std::int64_t count, std::int64_t axis = 0);
TENON_API std::vector<Tensor> tensor_split(const Tensor& x, std::initializer_list<std::int64_t> positions,
                                           std::int64_t axis = 0);
TENON_API std::vector<Tensor> tensor_split(const Tensor& x, const Shape& positions, std::int64_t axis = 0);
/// Each position of an axis, which is dropped.
TENON_API std::vector<Tensor> unbind(const Tensor& x, std::int64_t axis = 0);

enum class MeshIndexing : std::uint8_t { IJ, XY };
struct MeshgridOptions {
  MeshIndexing indexing = MeshIndexing::IJ;  ///< `XY` exchanges the first two axes.
};
/// Each vector along an axis of its own, expanded over the others.
TENON_API std::vector<Tensor> meshgrid(const TensorList& vectors, const MeshgridOptions& options = {});

/// Windows of `size` elements, `step` apart along `axis`, as a new last axis. Overlapping ones cannot be written to.
TENON_API Tensor unfold(const Tensor& x, std::int64_t axis, std::int64_t size, std::int64_t step);
/// Any layout over the memory of `x`. `offset` counts from the start of that memory, and is by default that of `x`.
TENON_API Tensor as_strided(const Tensor& x, const Shape& shape, const Strides& strides,
                            std::optional<std::int64_t> offset = {});

}  // namespace tenon
