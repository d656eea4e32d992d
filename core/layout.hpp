#pragma once

// Arithmetic on shapes, strides and axes.

#include <tenon/dtype.hpp>
#include <tenon/shape.hpp>

#include <cstdint>
#include <optional>

namespace tenon::detail {

/// One bit for each axis. Ranks stop short of 64 so that a mask has room for the axes that ops add.
using AxisMask = std::uint64_t;
inline constexpr std::size_t max_rank = 32;

constexpr AxisMask axis_bit(std::size_t axis) noexcept { return AxisMask{1} << axis; }
constexpr bool has_axis(AxisMask mask, std::size_t axis) noexcept { return (mask & axis_bit(axis)) != 0; }
constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) noexcept { return (a + b - 1) / b; }
constexpr std::size_t round_up(std::size_t a, std::size_t b) noexcept { return (a + b - 1) / b * b; }

/// The length of the fewest equal pieces that are at most `limit`, a multiple of `granule`, long.
constexpr std::int64_t even_piece(std::int64_t size, std::int64_t limit, std::int64_t granule = 1) noexcept {
  return size <= limit ? size : ceil_div(ceil_div(size, ceil_div(size, limit)), granule) * granule;
}

inline std::int64_t element_count(const Shape& shape) noexcept {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  return count;
}

/// The number of elements; throws `ShapeError` for a negative size, too many axes, or bytes that overflow.
std::int64_t checked_count(const char* op, const Shape& shape);

/// Replaces a -1 so that the shape has `count` elements, or throws `ShapeError`.
Shape infer_shape(const char* op, const Shape& asked, std::int64_t count);

[[noreturn]] void fail_axis(const char* op, std::int64_t axis, std::int64_t choices, const Shape& shape);
inline std::size_t wrapped_axis(const char* op, std::int64_t axis, std::int64_t choices, const Shape& shape) {
  if (axis < -choices || axis >= choices) fail_axis(op, axis, choices, shape);
  return static_cast<std::size_t>(axis < 0 ? axis + choices : axis);
}
/// Wraps a negative axis. A tensor without axes takes 0 and -1, as in PyTorch.
inline std::size_t checked_axis(const char* op, std::int64_t axis, const Shape& shape) {
  return wrapped_axis(op, axis, shape.empty() ? 1 : std::ssize(shape), shape);
}
/// Wraps a negative position of a new axis.
inline std::size_t checked_new_axis(const char* op, std::int64_t axis, const Shape& shape) {
  return wrapped_axis(op, axis, std::ssize(shape) + 1, shape);
}
/// No axes means all of them.
AxisMask checked_axes(const char* op, const Axes& axes, const Shape& shape);

/// `shape` with the masked axes set to 1, or dropped.
Shape reduced_shape(const Shape& shape, AxisMask axes, bool keepdim = true);
std::int64_t reduced_count(const Shape& shape, AxisMask axes) noexcept;

inline Strides contiguous_strides(const Shape& shape) {
  Strides strides = shape;
  std::int64_t step = 1;
  for (std::int64_t* stride = strides.end(); stride != strides.begin();) {
    const std::int64_t size = std::exchange(*--stride, step);
    if (size > 1) step *= size;
  }
  return strides;
}

inline bool is_contiguous(const Shape& shape, const Strides& strides) noexcept {
  std::int64_t step = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != step) return element_count(shape) == 0;
    step *= shape[axis];
  }
  return true;
}

/// Contiguous after some permutation of the axes.
bool is_dense(const Shape& shape, const Strides& strides);
/// `strides` if they are dense, else those of their format.
Strides dense_strides(const Shape& shape, const Strides& strides);
/// For four axes, if the format is `channels_last`.
Strides format_strides(const Shape& shape, MemoryFormat format);
/// The format that these strides have, or were sliced from.
MemoryFormat format_of(const Shape& shape, const Strides& strides) noexcept;
/// Whether two positions share an element through a zero stride.
bool is_broadcast(const Shape& shape, const Strides& strides) noexcept;
/// Whether two positions may share an element other than through a zero stride, as overlapping windows do.
bool overlaps_itself(const Shape& shape, const Strides& strides) noexcept;
/// Equal on every axis that has more than one element.
bool same_steps(const Shape& shape, const Strides& a, const Strides& b) noexcept;

/// Widens `shape` to hold `other`, or throws `ShapeError`.
void broadcast_into(const char* op, Shape& shape, const Shape& other);
bool broadcasts_to(const Shape& from, const Shape& to) noexcept;
/// The strides that read a tensor as `target`, to which it broadcasts.
Strides broadcast_strides(const Shape& shape, const Strides& strides, const Shape& target);
/// The axes of `target` along which `shape` is repeated.
AxisMask broadcast_axes(const Shape& shape, const Shape& target) noexcept;

/// The strides that show the same elements in the same order as `target`, if there are any.
std::optional<Strides> reshaped_strides(const Shape& shape, const Strides& strides, const Shape& target);

/// A half-open range of offsets.
struct Extent {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  std::int64_t size() const noexcept { return end - begin; }
  bool overlaps(const Extent& other) const noexcept { return begin < other.end && other.begin < end; }
  bool contains(const Extent& other) const noexcept { return begin <= other.begin && other.end <= end; }
  void include(const Extent& other) noexcept;
  friend bool operator==(const Extent&, const Extent&) = default;
};

/// The offsets, from the first element, that a layout reaches.
Extent reach(const Shape& shape, const Strides& strides) noexcept;

/// How many elements a user's layout reaches; throws `ShapeError` for a negative stride or size, or an overflow.
std::int64_t checked_reach(const char* op, const Shape& shape, const Strides& strides);

/// How BLAS reads the last two axes.
struct MatrixLayout {
  bool transposed = false;  ///< Columns are contiguous, not rows.
  std::int64_t leading = 0;
};

std::optional<MatrixLayout> matrix_layout(const Shape& shape, const Strides& strides) noexcept;

/// The offset of position number `linear`, in row-major order, of the first `rank` axes.
inline std::int64_t offset_at(std::int64_t linear, const Shape& shape, const Strides& strides, std::size_t rank) {
  std::int64_t offset = 0;
  for (std::size_t axis = rank; axis-- > 1;) {
    offset += linear % shape[axis] * strides[axis];
    linear /= shape[axis];
  }
  return rank == 0 ? 0 : offset + linear * strides[0];
}

}  // namespace tenon::detail
