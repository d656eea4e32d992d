#pragma once

// Ops whose result shares its input's elements.

#include <tenon/tensor.hpp>

// A view shares its elements with `x`: writing to one changes the other, and gradients follow.

namespace tenon {

/// A view where the strides allow one, else a copy. One size may be -1.
TENON_API Tensor reshape(const Tensor& x, const Shape& shape);
/// As `reshape`, but throws `ShapeError` rather than copy.
TENON_API Tensor view(const Tensor& x, const Shape& shape);
TENON_API Tensor flatten(const Tensor& x, std::int64_t first = 0, std::int64_t last = -1);
/// Drops every axis of size 1, or those of `axes` that have size 1.
TENON_API Tensor squeeze(const Tensor& x);
TENON_API Tensor squeeze(const Tensor& x, const Axes& axes);
TENON_API Tensor unsqueeze(const Tensor& x, std::int64_t axis);
TENON_API Tensor transpose(const Tensor& x, std::int64_t a, std::int64_t b);
TENON_API Tensor permute(const Tensor& x, const Axes& order);
/// Repeats axes of size 1 without copying; -1 keeps a size. The result cannot be written to.
TENON_API Tensor expand(const Tensor& x, const Shape& shape);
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

}  // namespace tenon
