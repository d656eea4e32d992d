#pragma once

// What adaptive pooling and interpolation share: they resize an image one axis at a time, or two in one kernel.

#include "ops/taps.hpp"

#include <functional>
#include <span>

namespace tenon::detail {

struct AxisResize {
  std::int64_t axis;
  std::int64_t from;
  std::int64_t to;
  std::size_t number;  ///< Among the spatial axes.
};

bool has_channels_last(const Tensor& images, const Shape& size);

using Resize = std::function<Tensor(const Tensor& x, std::span<const AxisResize> axes)>;

/// Calls `resize` for the spatial axes that change, with the axes in the order of memory so that results keep the
/// format.
Tensor resized(const char* op, const Tensor& images, const Shape& size, DType working_type, const Resize& resize);

using TapsOfAxis = std::function<Taps(const Tensor& x, const AxisResize& resize)>;

bool suits_kernel(const Tensor& x, std::span<const AxisResize> axes);
Tensor through_kernel(const char* op, Tensor x, std::span<const AxisResize> axes, const TapsOfAxis& taps_of);

/// The `Resize` of adaptive average pooling.
Tensor adaptive_means(const char* op, Tensor x, std::span<const AxisResize> axes);

}  // namespace tenon::detail
