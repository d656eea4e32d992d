#pragma once

// What the ops over images share. A sequence is an image of one row.

#include "autograd/tensor_impl.hpp"
#include "kernels/ir/windows.hpp"

#include <array>

namespace tenon::detail {

/// Down, then along.
using AxisPair = std::array<std::int32_t, 2>;

/// Throws `ValueError` unless there is one number or one for each axis, from `least` to 2^31 - 1.
Shape each_axis(const char* op, const char* name, const Shape& numbers, int spatial_axes, int least);
/// `each_axis` for one or two. The axis that a sequence lacks gets `least`.
AxisPair per_axis(const char* op, const char* name, const Shape& numbers, int spatial_axes, int least);

Window checked_window(const char* op, int spatial_axes, const Shape& size, const Shape& stride, const Shape& padding,
                      const Shape& dilation);

/// For messages: `kernel size [3, 3], stride [1, 1], padding [0, 0] and dilation [1, 1]`.
std::string window_text(const Window& window, int spatial_axes);

/// Throws `ShapeError` for another rank than that of a batch or one sample, or an image without pixels.
void check_image(const char* op, const Tensor& x, int spatial_axes);

/// An op's input as [N, C, H, W].
class ImageBatch {
 public:
  ImageBatch(const char* op, const Tensor& x, int spatial_axes);

  /// Without the axes that were added to the input.
  Tensor restored(const Tensor& result) const;

  Tensor images;

 private:
  bool is_one_sample_;
  bool is_sequence_;
};

inline MemoryFormat format_of(const Tensor& x) { return format_of(x.shape(), x.strides()); }

}  // namespace tenon::detail
