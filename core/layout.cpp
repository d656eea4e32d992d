// Computes strides, broadcasts and extents, and prints shapes.

#include "core/layout.hpp"

#include "core/fail.hpp"

#include <algorithm>
#include <ostream>

namespace tenon {

std::string to_string(const Shape& shape) {
  std::string sizes;
  for (const std::int64_t size : shape) sizes += detail::text("{}{}", sizes.empty() ? "" : ", ", size);
  return "[" + sizes + "]";
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << to_string(shape); }

namespace detail {

std::int64_t checked_count(const char* op, const Shape& shape) {
  if (shape.size() > max_rank)
    fail<ShapeError>("{}: {} axes are more than the limit of {}", op, shape.size(), max_rank);
  // Zeros count as ones, since strides are products of the other sizes.
  std::int64_t bytes = sizeof(double);
  for (const std::int64_t size : shape) {
    if (size < 0) fail<ShapeError>("{}: shape {} has a negative size", op, shape);
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(size, 1), &bytes)) {
      fail<ShapeError>("{}: the size of shape {} overflows 64 bits", op, shape);
    }
  }
  return element_count(shape);
}

Shape infer_shape(const char* op, const Shape& asked, std::int64_t count) {
  Shape shape = asked;
  std::int64_t* unknown = std::find(shape.begin(), shape.end(), -1);
  if (unknown != shape.end()) {
    if (std::count(unknown, shape.end(), -1) > 1) fail<ShapeError>("{}: shape {} has more than one -1", op, asked);
    *unknown = 1;
    const std::int64_t known = checked_count(op, shape);
    if (known == 0) fail<ShapeError>("{}: the -1 in shape {} could be any size", op, asked);
    *unknown = count / known;
  }
  if (checked_count(op, shape) != count) fail<ShapeError>("{}: {} elements do not fit shape {}", op, count, asked);
  return shape;
}

void fail_axis(const char* op, std::int64_t axis, std::int64_t choices, const Shape& shape) {
  fail<ShapeError>("{}: axis {} is out of range for shape {}; it must lie in [{}, {}]", op, axis, shape, -choices,
                   choices - 1);
}

AxisMask checked_axes(const char* op, const Axes& axes, const Shape& shape) {
  const AxisMask every = axis_bit(shape.size()) - 1;
  AxisMask mask = 0;
  for (const std::int64_t axis : axes) {
    const std::size_t wrapped = checked_axis(op, axis, shape);
    if (has_axis(mask, wrapped)) fail<ShapeError>("{}: axis {} appears twice in {}", op, wrapped, axes);
    mask |= axis_bit(wrapped);
  }
  return axes.empty() ? every : mask & every;
}

Shape reduced_shape(const Shape& shape, AxisMask axes, bool keepdim) {
  Shape reduced;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (!has_axis(axes, axis)) {
      reduced.push_back(shape[axis]);
    } else if (keepdim) {
      reduced.push_back(1);
    }
  }
  return reduced;
}

std::int64_t reduced_count(const Shape& shape, AxisMask axes) noexcept {
  std::int64_t count = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) count *= has_axis(axes, axis) ? shape[axis] : 1;
  return count;
}

bool is_dense(const Shape& shape, const Strides& strides) {
  if (is_contiguous(shape, strides)) return true;
  const std::int64_t count = element_count(shape);
  for (std::int64_t step = 1; step < count;) {
    std::size_t axis = 0;
    while (axis < shape.size() && (shape[axis] == 1 || strides[axis] != step)) ++axis;
    if (axis == shape.size()) return false;
    step *= shape[axis];
  }
  return true;
}

Strides dense_strides(const Shape& shape, const Strides& strides) {
  return is_dense(shape, strides) ? strides : format_strides(shape, format_of(shape, strides));
}

Strides format_strides(const Shape& shape, MemoryFormat format) {
  if (format == contiguous_format) return contiguous_strides(shape);
  const Strides steps = contiguous_strides({shape[0], shape[2], shape[3], shape[1]});
  return {steps[0], steps[3], steps[1], steps[2]};
}

MemoryFormat format_of(const Shape& shape, const Strides& strides) noexcept {
  const bool has_pixels = shape.size() == 4 && (shape[2] > 1 || shape[3] > 1);
  return has_pixels && strides[1] == 1 && strides[3] >= shape[1] && strides[2] >= strides[3] ? channels_last
                                                                                             : contiguous_format;
}

bool is_broadcast(const Shape& shape, const Strides& strides) noexcept {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] == 0 && shape[axis] > 1) return element_count(shape) > 0;
  }
  return false;
}

bool overlaps_itself(const Shape& shape, const Strides& strides) noexcept {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 2 || strides[axis] == 0) continue;
    // Each step must pass all that the shorter steps reach.
    std::int64_t reached = 0;
    for (std::size_t other = 0; other < shape.size(); ++other) {
      const bool is_shorter = other != axis && std::abs(strides[other]) <= std::abs(strides[axis]);
      if (is_shorter) reached += (shape[other] - 1) * std::abs(strides[other]);
    }
    if (reached >= std::abs(strides[axis])) return element_count(shape) > 0;
  }
  return false;
}

bool same_steps(const Shape& shape, const Strides& a, const Strides& b) noexcept {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && a[axis] != b[axis]) return false;
  }
  return true;
}

void broadcast_into(const char* op, Shape& shape, const Shape& other) {
  if (broadcasts_to(other, shape)) return;
  Shape wider = shape;
  while (wider.size() < other.size()) wider.insert_at(0, 1);
  for (std::size_t axis = 0; axis < other.size(); ++axis) {
    std::int64_t& size = wider[wider.size() - other.size() + axis];
    if (size == 1) size = other[axis];
    if (other[axis] != size && other[axis] != 1) {
      fail<ShapeError>("{}: shapes {} and {} do not broadcast: {} against {}", op, shape, other, size, other[axis]);
    }
  }
  checked_count(op, wider);
  shape = std::move(wider);
}

bool broadcasts_to(const Shape& from, const Shape& to) noexcept {
  if (from.size() > to.size()) return false;
  const std::size_t extra = to.size() - from.size();
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != 1 && from[axis] != to[extra + axis]) return false;
  }
  return true;
}

Strides broadcast_strides(const Shape& shape, const Strides& strides, const Shape& target) {
  Strides result;
  result.resize(target.size() - shape.size(), 0);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) result.push_back(shape[axis] == 1 ? 0 : strides[axis]);
  return result;
}

AxisMask broadcast_axes(const Shape& shape, const Shape& target) noexcept {
  const std::size_t extra = target.size() - shape.size();
  AxisMask mask = 0;
  for (std::size_t axis = 0; axis < target.size(); ++axis) {
    if (target[axis] != (axis < extra ? 1 : shape[axis - extra])) mask |= axis_bit(axis);
  }
  return mask;
}

std::optional<Strides> reshaped_strides(const Shape& shape, const Strides& strides, const Shape& target) {
  if (is_contiguous(shape, strides)) return contiguous_strides(target);
  // From the innermost axis out, each new axis takes its size from a run of old axes that step evenly.
  Strides result = target;
  std::size_t unused = shape.size();
  std::int64_t run = 1;
  std::int64_t step = 1;
  for (std::size_t axis = target.size(); axis-- > 0;) {
    while (run % target[axis] != 0) {
      --unused;
      if (shape[unused] == 1) continue;
      if (run == 1) step = strides[unused];
      if (strides[unused] != step * run) return std::nullopt;
      run *= shape[unused];
    }
    result[axis] = step;
    step *= target[axis];
    run /= target[axis];
  }
  return result;
}

void Extent::include(const Extent& other) noexcept {
  if (other.size() == 0) return;
  *this = size() == 0 ? other : Extent{std::min(begin, other.begin), std::max(end, other.end)};
}

Extent reach(const Shape& shape, const Strides& strides) noexcept {
  Extent extent{0, 1};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0) return {};
    (strides[axis] < 0 ? extent.begin : extent.end) += (shape[axis] - 1) * strides[axis];
  }
  return extent;
}

std::int64_t checked_reach(const char* op, const Shape& shape, const Strides& strides) {
  const std::int64_t count = checked_count(op, shape);
  if (strides.size() != shape.size() || std::ranges::any_of(strides, [](std::int64_t step) { return step < 0; })) {
    fail<ShapeError>("{}: shape {} needs a stride of 0 or more for each axis, not {}", op, shape, strides);
  }
  std::int64_t length = 1;
  for (std::size_t axis = 0; axis < shape.size() && count > 0; ++axis) {
    length = checked_count(op, {length + checked_count(op, {shape[axis] - 1, strides[axis]})});
  }
  return count > 0 ? length : 0;
}

std::optional<MatrixLayout> matrix_layout(const Shape& shape, const Strides& strides) noexcept {
  const auto leading = [&](std::size_t inner, std::size_t outer) -> std::int64_t {
    if (shape[inner] > 1 && strides[inner] != 1) return 0;
    if (shape[outer] <= 1) return std::max<std::int64_t>(shape[inner], 1);
    return strides[outer] >= shape[inner] ? strides[outer] : 0;
  };
  const std::size_t last = shape.size() - 1;
  if (const std::int64_t step = leading(last, last - 1); step > 0) return MatrixLayout{false, step};
  if (const std::int64_t step = leading(last - 1, last); step > 0) return MatrixLayout{true, step};
  return std::nullopt;
}

}  // namespace detail
}  // namespace tenon
