#pragma once

// Where the taps of a sliding window fall.

#include "kernels/ir/loop_nest.hpp"

namespace tenon::detail {

using backend::Window;
using backend::WindowAxis;

/// From the first tap to the last.
constexpr std::int64_t window_span(const WindowAxis& axis) noexcept {
  return std::int64_t{axis.size - 1} * axis.dilation + 1;
}

/// How many whole windows fit along an image of `size`.
constexpr std::int64_t window_count(const WindowAxis& axis, std::int64_t size) noexcept {
  const std::int64_t room = size + 2 * std::int64_t{axis.padding} - window_span(axis);
  return room < 0 ? 0 : room / axis.stride + 1;
}

constexpr std::int64_t tap_count(const Window& window) noexcept {
  return std::int64_t{window.down.size} * window.along.size;
}

constexpr MemoryFormat format_of(const Window& window) noexcept {
  return window.channels_last ? channels_last : contiguous_format;
}

constexpr std::int64_t tap_position(const WindowAxis& axis, std::int64_t output, std::int64_t tap) noexcept {
  return output * axis.stride + tap * axis.dilation - axis.padding;
}

/// Those of the `count` positions `first`, `first + step` and so on that lie in [0, size).
inline Extent steps_inside(std::int64_t first, std::int64_t step, std::int64_t count, std::int64_t size) noexcept {
  const auto steps_to = [&](std::int64_t limit) {
    if (first >= limit) return std::int64_t{0};
    return first + (count - 1) * step < limit ? count : ceil_div(limit - first, step);
  };
  return {steps_to(0), steps_to(size)};
}

/// The taps of one output position that lie in an image of `size`.
inline Extent taps_inside(const WindowAxis& axis, std::int64_t output, std::int64_t size) noexcept {
  return steps_inside(tap_position(axis, output, 0), axis.dilation, axis.size, size);
}

/// The output positions for which one tap lies in the image.
inline Extent outputs_inside(const WindowAxis& axis, std::int64_t tap, std::int64_t outputs,
                             std::int64_t size) noexcept {
  return steps_inside(tap_position(axis, 0, tap), axis.stride, outputs, size);
}

/// A pooling op's operands as they lie in memory: [planes, height, width, lanes].
struct PoolLayout {
  explicit PoolLayout(const Op& op) {
    const bool is_gradient = op.kind == OpKind::SumPoolGradient;
    const Shape& image = (is_gradient ? op.outputs : op.inputs)[0].shape;
    const Shape& result = (is_gradient ? op.inputs : op.outputs)[0].shape;
    lanes = op.window.channels_last ? image[1] : 1;
    planes = image[0] * image[1] / lanes;
    height = image[2];
    width = image[3];
    result_height = result[2];
    result_width = result[3];
  }

  std::int64_t planes;
  std::int64_t lanes;
  std::int64_t height;
  std::int64_t width;
  std::int64_t result_height;
  std::int64_t result_width;
};

/// The three operands of any of the convolution kinds, as their positions among its inputs and then its output.
struct ConvolutionRoles {
  explicit constexpr ConvolutionRoles(OpKind kind) noexcept {
    if (kind == OpKind::ConvolutionImageGradient || kind == OpKind::VolumeImageGradient) *this = {2, 0, 1};
    if (kind == OpKind::ConvolutionWeightGradient || kind == OpKind::VolumeWeightGradient) *this = {0, 2, 1};
  }

  std::size_t image = 0;
  std::size_t weight = 1;
  std::size_t result = 2;

 private:
  constexpr ConvolutionRoles(std::size_t image, std::size_t weight, std::size_t result) noexcept
      : image(image), weight(weight), result(result) {}
};

constexpr bool is_convolution(OpKind kind) noexcept { return traits_of(kind).family == backend::OpFamily::Convolution; }
constexpr bool is_of_volumes(OpKind kind) noexcept { return traits_of(kind).family == backend::OpFamily::Volume; }

}  // namespace tenon::detail
