// The checks of images and windows that convolution and pooling share.

#include "ops/images.hpp"

#include "core/fail.hpp"

namespace tenon::detail {

Shape each_axis(const char* op, const char* name, const Shape& numbers, int spatial_axes, int least) {
  if (numbers.size() != 1 && std::ssize(numbers) != spatial_axes) {
    fail<ValueError>("{}: {} {} must be one number{}", op, name, numbers,
                     std::array{"", " or two", " or three"}.at(spatial_axes - 1));
  }
  for (const std::int64_t value : numbers) {
    if (value < least || value > INT32_MAX) {
      fail<ValueError>("{}: {} {} must be from {} to {}", op, name, numbers, least, INT32_MAX);
    }
  }
  Shape all = numbers;
  all.resize(spatial_axes, numbers.front());
  return all;
}

AxisPair per_axis(const char* op, const char* name, const Shape& numbers, int spatial_axes, int least) {
  const Shape all = each_axis(op, name, numbers, spatial_axes, least);
  return {spatial_axes == 2 ? static_cast<std::int32_t>(all.front()) : least, static_cast<std::int32_t>(all.back())};
}

Window checked_window(const char* op, int spatial_axes, const Shape& size, const Shape& stride, const Shape& padding,
                      const Shape& dilation) {
  const AxisPair sizes = per_axis(op, "kernel size", size, spatial_axes, 1);
  const AxisPair strides = per_axis(op, "stride", stride, spatial_axes, 1);
  const AxisPair paddings = per_axis(op, "padding", padding, spatial_axes, 0);
  const AxisPair dilations = per_axis(op, "dilation", dilation, spatial_axes, 1);
  const Window window{{sizes[0], strides[0], paddings[0], dilations[0]},
                      {sizes[1], strides[1], paddings[1], dilations[1]}};
  if (tap_count(window) > INT32_MAX) fail<ValueError>("{}: kernel size {} has over {} taps", op, size, INT32_MAX);
  return window;
}

std::string window_text(const Window& window, int spatial_axes) {
  const auto both = [&](std::int32_t WindowAxis::* member) {
    return spatial_axes == 2 ? Shape{window.down.*member, window.along.*member} : Shape{window.along.*member};
  };
  return text("kernel size {}, stride {}, padding {} and dilation {}", both(&WindowAxis::size),
              both(&WindowAxis::stride), both(&WindowAxis::padding), both(&WindowAxis::dilation));
}

void check_image(const char* op, const Tensor& x, int spatial_axes) {
  if (x.dim() != spatial_axes + 1 && x.dim() != spatial_axes + 2) {
    const char* const sides = std::array{"L", "H, W", "D, H, W"}.at(spatial_axes - 1);
    fail<ShapeError>("{}: input {} must be [N, C, {}] or [C, {}]", op, x.shape(), sides, sides);
  }
  for (std::int64_t axis = -spatial_axes; axis < 0; ++axis) {
    if (x.size(axis) < 1 || x.size(axis) > INT32_MAX) {
      fail<ShapeError>("{}: each spatial size of input {} must be from 1 to {}", op, x.shape(), INT32_MAX);
    }
  }
}

ImageBatch::ImageBatch(const char* op, const Tensor& x, int spatial_axes)
    : images(x), is_one_sample_(x.dim() == spatial_axes + 1), is_sequence_(spatial_axes == 1) {
  check_image(op, x, spatial_axes);
  if (is_one_sample_) images = images.unsqueeze(0);
  if (is_sequence_) images = images.unsqueeze(2);
}

Tensor ImageBatch::restored(const Tensor& result) const {
  const Tensor batch = is_sequence_ ? result.squeeze(2) : result;
  return is_one_sample_ ? batch.squeeze(0) : batch;
}

}  // namespace tenon::detail
