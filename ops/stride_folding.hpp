#pragma once

// The pixels under one row of a convolution's window can be one pixel with that many times the channels, which a
// backend may ask for. No pixel then meets a tap that is not its own, so an infinity or NaN spoils only the outputs
// whose window holds it.

#include "ops/images.hpp"

namespace tenon::detail {

/// The operands of a convolution whose window is one pixel wide, and which gives the same result. Nothing is taped.
class StrideFolding {
 public:
  /// Nothing if the backend wants the convolution as it is.
  static std::optional<StrideFolding> of(const Window& window, DType dtype, const Shape& images, const Shape& result);

  Window window() const { return {.down = given_.down, .channels_last = true}; }
  Shape images_shape() const { return {images_[0], width_, images_[2], windows_}; }
  Shape weight_shape(std::int64_t filters) const { return {filters, width_, given_.down.size, 1}; }

  Tensor images(const Tensor& given) const;
  Tensor weight(const Tensor& given) const;
  /// The transposes of those two, for gradients. Each is a view of a larger tensor.
  Tensor given_images(const Tensor& folded) const;
  Tensor given_weight(const Tensor& folded) const;

 private:
  /// How many pixels a row needs, with its padding, for the last window to have `width_` elements.
  std::int64_t row_length() const;

  Window given_;
  Shape images_;
  std::int64_t windows_ = 0;   ///< In a row.
  std::int64_t channels_ = 0;  ///< With those of zeros.
  std::int64_t width_ = 0;     ///< The elements under one row of a window, and then zeros.
};

}  // namespace tenon::detail
