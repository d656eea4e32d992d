// Derives views from views, and tests them for overlap.

#include "runtime/view.hpp"

#include "core/fail.hpp"

#include <algorithm>

namespace tenon::detail {

View View::scalar(Scalar value) {
  const Word bits = value.dtype() == float64 ? Word::of(value.to<double>()) : Word{value.to<std::int64_t>()};
  return {.offset = bits.integer, .dtype = value.dtype(), .source = Source::Scalar};
}

View View::positions(const Shape& shape, const Strides& strides, std::int64_t first) {
  return {{}, shape, strides, first, int64, Source::Position};
}

Scalar View::scalar_value() const noexcept {
  if (dtype == float64) return Word{offset}.real();
  return dtype == bool_ ? Scalar(offset != 0) : Scalar(offset);
}

Extent View::extent() const noexcept {
  const Extent relative = reach(shape, strides);
  return relative.size() == 0 ? relative : Extent{offset + relative.begin, offset + relative.end};
}

Extent View::byte_extent() const noexcept {
  const Extent elements = extent();
  const auto size = static_cast<std::int64_t>(element_size(dtype));
  return {elements.begin * size, elements.end * size};
}

View View::expanded(const Shape& target) const {
  return {storage, target, broadcast_strides(shape, strides, target), offset, dtype, source};
}

View View::transposed(std::size_t a, std::size_t b) const {
  View result = *this;
  std::swap(result.shape[a], result.shape[b]);
  std::swap(result.strides[a], result.strides[b]);
  return result;
}

View View::sliced(std::size_t axis, std::int64_t start, std::int64_t count, std::int64_t step) const {
  View result = *this;
  if (count > 0) result.offset += start * strides[axis];
  if (count > 1) result.strides[axis] *= step;
  result.shape[axis] = count;
  return result;
}

View View::selected(std::size_t axis, std::int64_t position) const {
  View result = sliced(axis, position, 1);
  result.shape.erase_at(axis);
  result.strides.erase_at(axis);
  return result;
}

View View::unsqueezed(std::size_t axis) const {
  View result = *this;
  result.strides.insert_at(axis, axis < shape.size() ? strides[axis] * shape[axis] : 1);
  result.shape.insert_at(axis, 1);
  return result;
}

View View::without_repeats() const {
  View result = *this;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] == 0) result.shape[axis] = std::min<std::int64_t>(shape[axis], 1);
  }
  return result;
}

View View::as_reals() const {
  View result = *this;
  if (!is_complex(dtype)) return result;
  for (std::int64_t& stride : result.strides) stride *= 2;
  result.shape.push_back(2);
  result.strides.push_back(1);
  result.offset *= 2;
  result.dtype = real_dtype(dtype);
  return result;
}

std::optional<View> View::as_complex() const {
  if (shape.empty() || shape.back() != 2) return std::nullopt;
  View result = selected(shape.size() - 1, 0);
  bool is_whole = strides.back() == 1 && offset % 2 == 0;
  for (std::size_t axis = 0; axis < result.shape.size(); ++axis) {
    is_whole = is_whole && (shape[axis] == 1 || strides[axis] % 2 == 0);
    result.strides[axis] /= 2;
  }
  result.offset /= 2;
  result.dtype = complex_dtype(dtype);
  return is_whole || numel() == 0 ? std::optional(result) : std::nullopt;
}

View View::span(const Extent& range) const { return {storage, {range.size()}, {1}, range.begin, dtype}; }

View complex_view(const View& reals) {
  std::optional<View> view = reals.as_complex();
  if (!view) {
    fail<ShapeError>(
        "view_as_complex: shape {} with strides {} and offset {} must end in an axis of size 2 and stride 1, with all "
        "else even; clone() a contiguous one",
        reals.shape, reals.strides, reals.offset);
  }
  return *std::move(view);
}

bool same_elements(const View& input, const View& output) {
  return input.storage == output.storage && input.dtype == output.dtype && input.offset == output.offset &&
         broadcasts_to(input.shape, output.shape) &&
         same_steps(output.shape, broadcast_strides(input.shape, input.strides, output.shape), output.strides);
}

bool may_overlap(const View& a, const View& b) noexcept {
  return a.storage && a.storage == b.storage && a.byte_extent().overlaps(b.byte_extent());
}

}  // namespace tenon::detail
