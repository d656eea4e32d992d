#pragma once

// The windows of pools and convolutions.

#include "pack.cuh"

namespace tenon::detail::cuda {

/// One axis of a window. As constants, its loops unroll and its divisions are cheap.
template <i64 Size, i64 Stride, i64 Padding, i64 Dilation>
struct Sliding {
  static constexpr int size = Size;
  static constexpr int stride = Stride;
  static constexpr int padding = Padding;
  static constexpr int dilation = Dilation;
  static constexpr i64 span = (Size - 1) * Dilation + 1;

  /// Visits each position in the window of `output`, and its tap.
  template <class Visit>
  static void taps_of(i64 output, i64 image_size, const Visit& visit) {
    for (int tap = 0; tap < Size; ++tap) {
      const i64 position = output * Stride + tap * Dilation - Padding;
      if (position >= 0 && position < image_size) visit(position, tap);
    }
  }

  /// Visits each output whose window holds `position`, and the tap that it is there.
  template <class Visit>
  static void windows_over(i64 position, i64 result_size, const Visit& visit) {
    const u64 padded = position + Padding;
    for (i64 back = 0; back < (span + Stride - 1) / Stride; ++back) {
      const i64 output = static_cast<i64>(padded / Stride) - back;
      const u64 distance = padded % Stride + back * Stride;
      if (output >= 0 && output < result_size && distance < span && distance % Dilation == 0) {
        visit(output, static_cast<int>(distance / Dilation));
      }
    }
  }
};

}  // namespace tenon::detail::cuda
