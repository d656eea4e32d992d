// Orders the axes of a resize, and gives them to the resampling kernel.

#include "ops/resizing.hpp"

#include "autograd/core_ops.hpp"
#include "ops/composition.hpp"
#include "ops/images.hpp"
#include "runtime/session.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

/// How many pixels of the longer side there are to one of the shorter.
std::int64_t ratio_of(const AxisResize& resize) {
  return ceil_div(std::max(resize.from, resize.to), std::min(resize.from, resize.to));
}

/// On a device one thread adds up all the terms of a pixel, in the result or in the gradient.
constexpr std::int64_t largest_ratio_on_device = 64;

}  // namespace

bool has_channels_last(const Tensor& images, const Shape& size) {
  return images.dim() == 4 && size.size() == 2 && format_of(images) == channels_last;
}

Tensor resized(const char* op, const Tensor& images, const Shape& size, DType working_type, const Resize& resize) {
  const std::size_t first = images.shape().size() - size.size();
  checked_count(op, spliced(images.shape(), first, size.size(), size));
  const bool is_channels_last = has_channels_last(images, size);
  const Tensor start = is_channels_last ? images.permute({0, 2, 3, 1}) : images;
  std::vector<AxisResize> axes;
  const auto add = [&](std::size_t number) {
    const auto axis = static_cast<std::int64_t>(number + (is_channels_last ? 1 : first));
    axes.push_back({axis, start.size(axis), size[number], number});
  };
  // Inner axes move the shortest runs of memory, so they go while the image is smallest.
  for (std::size_t number = 0; number < size.size(); ++number) {
    if (size[number] < images.shape()[first + number]) add(number);
  }
  for (std::size_t number = size.size(); number-- > 0;) {
    if (size[number] > images.shape()[first + number]) add(number);
  }
  const Tensor x =
      axes.empty() ? cloned(start) : cast(as_contiguous(resize(cast(start, working_type), axes)), images.dtype());
  return is_channels_last ? x.permute({0, 3, 1, 2}) : x;
}

bool suits_kernel(const Tensor& x, std::span<const AxisResize> axes) {
  const auto is_moderate = [](const AxisResize& resize) { return ratio_of(resize) <= largest_ratio_on_device; };
  return (current_session().device().is_host() || std::ranges::all_of(axes, is_moderate)) &&
         has_resampling_kernel(x.dtype());
}

/// Two neighbouring axes take one launch. On the CPU the pixels must not be so narrow that it pays to do the inner one
/// on fewer lines.
Tensor through_kernel(const char* op, Tensor x, std::span<const AxisResize> axes, const TapsOfAxis& taps_of) {
  const auto go_together = [&](const AxisResize& first, const AxisResize& second) {
    if (std::abs(first.axis - second.axis) != 1) return false;
    if (!current_session().device().is_host()) return ratio_of(first) * ratio_of(second) <= largest_ratio_on_device;
    constexpr std::int64_t least_channels = 16;
    return reduced_count(x.shape(), ~(axis_bit(std::max(first.axis, second.axis) + 1) - 1)) >= least_channels;
  };
  while (!axes.empty()) {
    const bool is_pair = axes.size() > 1 && go_together(axes[0], axes[1]);
    const auto [rows, columns] = std::ranges::minmax(axes.first(is_pair ? 2 : 1), {}, &AxisResize::axis);
    const Taps down = is_pair ? taps_of(x, rows) : Taps{};
    x = resampled(op, x, columns.axis, taps_of(x, columns), is_pair ? &down : nullptr);
    axes = axes.subspan(is_pair ? 2 : 1);
  }
  return x;
}

}  // namespace tenon::detail
