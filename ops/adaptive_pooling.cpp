// Means and maxima over windows that cover an image in a given number of steps.

#include "autograd/core_ops.hpp"
#include "ops/composition.hpp"
#include "ops/elementwise.hpp"
#include "ops/images.hpp"
#include "ops/resizing.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/maps.hpp>
#include <tenon/ops/pooling.hpp>

#include <algorithm>

namespace tenon {

using namespace detail;

namespace {

Shape with_axis_split(const Shape& shape, std::int64_t axis, std::int64_t outer, std::int64_t inner) {
  return spliced(shape, axis, 1, {outer, inner});
}

/// The inputs of each output, with true for those that count: a short range repeats its last.
std::pair<Tensor, Tensor> adaptive_ranges(const Tensor& x, const AxisResize& resize) {
  const auto [axis, from, to, number] = resize;
  const std::int64_t longest = ceil_div(from, to) + (from % to == 0 ? 0 : 1);
  const Tensor scaled = arange(to, {.device = x.device()}).unsqueeze(1) * from;
  const Tensor end = floor_divide(scaled + (from + to - 1), to);
  const Tensor positions = floor_divide(scaled, to) + arange(longest, {.device = x.device()});
  return {minimum(positions, end - 1), positions < end};
}

bool divides(const AxisResize& resize) { return resize.from % resize.to == 0; }

/// The range of each output along a new axis after `resize.axis`.
Tensor adaptive_windows(const Tensor& x, const AxisResize& resize) {
  const auto [axis, from, to, number] = resize;
  if (divides(resize)) return reshaped(x, with_axis_split(x.shape(), axis, to, from / to));
  const Tensor positions = adaptive_ranges(x, resize).first;
  return reshaped(index_select(x, axis, positions.flatten()), with_axis_split(x.shape(), axis, to, positions.size(1)));
}

Taps mean_taps(const Tensor& x, const AxisResize& resize) {
  const auto [positions, counts] = adaptive_ranges(x, resize);
  return {positions, cast(counts, x.dtype()) / counts.sum(1, {.keepdim = true})};
}

Tensor adaptive_avg_pool(const char* op, int spatial_axes, const Tensor& x, const Shape& output_size) {
  check_image(op, x, spatial_axes);
  require_floating(op, x.dtype());
  return resized(op, x, each_axis(op, "output_size", output_size, spatial_axes, 1), backend::register_type(x.dtype()),
                 std::bind_front(adaptive_means, op));
}

/// Where in its channel each maximum lies, for spatial axes from `first` on.
Tensor places_of_maxima(Tensor values, std::int64_t first, const Shape& size) {
  Tensor places;
  std::int64_t stride = 1;
  // From the last axis to the first, so that the first of equal maxima is found.
  for (std::size_t number = size.size(); number-- > 0;) {
    const std::int64_t axis = first + static_cast<std::int64_t>(number);
    const AxisResize resize{axis, values.size(axis), size[number], number};
    const Tensor windows = adaptive_windows(values, resize);
    const Tensor starts = floor_divide(arange(resize.to, {.device = values.device()}) * resize.from, resize.to);
    const Tensor chosen = argmax(windows, axis + 1) + aligned_at(starts, axis, values.dim());
    if (number > 0) values = amax(windows, axis + 1);
    places = places.defined() ? gather(places, axis, chosen) + chosen * stride : chosen;
    stride *= resize.from;
  }
  return places;
}

ValuesAndIndices adaptive_max_pool(const char* op, int spatial_axes, const Tensor& x, const Shape& output_size) {
  check_image(op, x, spatial_axes);
  require_floating(op, x.dtype());
  const Shape size = each_axis(op, "output_size", output_size, spatial_axes, 1);
  // With the axes in the order of memory.
  const bool is_channels_last = has_channels_last(x, size);
  const Tensor images = is_channels_last ? x.permute({0, 2, 3, 1}) : x;
  const std::int64_t first = is_channels_last ? 1 : x.dim() - spatial_axes;
  const std::int64_t last = first + spatial_axes - 1;
  const Tensor places = places_of_maxima(images.detach(), first, size);
  const Tensor values =
      reshaped(gather(images.flatten(first, last), first, places.flatten(first, last)), places.shape());
  if (!is_channels_last) return {as_contiguous(values), as_contiguous(places)};
  return {in_format(values.permute({0, 3, 1, 2}), channels_last), places.permute({0, 3, 1, 2})};
}

}  // namespace

Tensor detail::adaptive_means(const char* op, Tensor x, std::span<const AxisResize> axes) {
  // A mean of all pixels fuses with its neighbours. Any other is the same launch at every size, which one plan serves.
  const bool is_global = std::ranges::all_of(axes, [](const AxisResize& resize) { return resize.to == 1; });
  if (!is_global && suits_kernel(x, axes)) return through_kernel(op, x, axes, mean_taps);
  const bool all_divide = std::ranges::all_of(axes, divides);
  for (const AxisResize& resize : axes) {
    x = all_divide ? adaptive_windows(x, resize).mean(resize.axis + 1)
                   : summed_taps(x, resize.axis, mean_taps(x, resize));
  }
  return x;
}

Tensor adaptive_avg_pool1d(const Tensor& x, const PerAxis& output_size) {
  return adaptive_avg_pool("adaptive_avg_pool1d", 1, x, output_size);
}

Tensor adaptive_avg_pool2d(const Tensor& x, const PerAxis& output_size) {
  return adaptive_avg_pool("adaptive_avg_pool2d", 2, x, output_size);
}

Tensor adaptive_avg_pool3d(const Tensor& x, const PerAxis& output_size) {
  return adaptive_avg_pool("adaptive_avg_pool3d", 3, x, output_size);
}

Tensor adaptive_max_pool1d(const Tensor& x, const PerAxis& output_size) {
  return adaptive_max_pool("adaptive_max_pool1d", 1, x, output_size).values;
}

ValuesAndIndices adaptive_max_pool1d_with_indices(const Tensor& x, const PerAxis& output_size) {
  return adaptive_max_pool("adaptive_max_pool1d", 1, x, output_size);
}

Tensor adaptive_max_pool2d(const Tensor& x, const PerAxis& output_size) {
  return adaptive_max_pool("adaptive_max_pool2d", 2, x, output_size).values;
}

ValuesAndIndices adaptive_max_pool2d_with_indices(const Tensor& x, const PerAxis& output_size) {
  return adaptive_max_pool("adaptive_max_pool2d", 2, x, output_size);
}

Tensor adaptive_max_pool3d(const Tensor& x, const PerAxis& output_size) {
  return adaptive_max_pool("adaptive_max_pool3d", 3, x, output_size).values;
}

ValuesAndIndices adaptive_max_pool3d_with_indices(const Tensor& x, const PerAxis& output_size) {
  return adaptive_max_pool("adaptive_max_pool3d", 3, x, output_size);
}

}  // namespace tenon
