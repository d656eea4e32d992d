#pragma once

// The checks of a convolution's options, which modules make before they have an input.

#include "ops/images.hpp"

#include <tenon/ops/convolution.hpp>

namespace tenon::detail {

struct ConvWindow {
  Window window;
  /// On the far side of each axis: the odd zero of "same", or a transpose's `output_padding`.
  AxisPair extra{};
};

ConvWindow conv_window(const char* op, int spatial_axes, const Shape& kernel_size, const ConvOptions& options);
ConvWindow conv_window(const char* op, int spatial_axes, const Shape& kernel_size, const ConvTransposeOptions& options);

/// By a kernel of the session's device, without a bias; undefined if it has none that pays. The operands are checked,
/// and `shape` is that of the result.
Tensor convolve_volumes(const char* op, const Window& window, const Tensor& x, const Tensor& weight, const Shape& shape,
                        bool is_transposed);

/// For any number of spatial axes: checks the options, and gives the zeros around the input as `pad` takes them.
Shape conv_pad_widths(const char* op, int spatial_axes, const Shape& kernel_size, const ConvOptions& options);
void check_conv_options(const char* op, int spatial_axes, const Shape& kernel_size,
                        const ConvTransposeOptions& options);

}  // namespace tenon::detail
