#pragma once

// The windows of pools and convolutions.

#include "pack.cuh"

namespace tenon::detail::cuda {

inline u32 as_unsigned(int x) { return x; }
inline u64 as_unsigned(i64 x) { return x; }

/// One axis of a window. As constants, its loops unroll and its divisions are cheap.
template <i64 Size, i64 Stride, i64 Padding, i64 Dilation>
struct Sliding {
  static constexpr int size = Size;
  static constexpr int stride = Stride;
  static constexpr int padding = Padding;
  static constexpr int dilation = Dilation;
  static constexpr i64 span = (Size - 1) * Dilation + 1;

  /// Visits each position in the window of `output`, and its tap.
  template <class Index, class Visit>
  static void taps_of(Index output, i64 image_size, const Visit& visit) {
    for (int tap = 0; tap < Size; ++tap) {
      const Index position = output * Stride + tap * Dilation - Padding;
      if (position >= 0 && position < static_cast<Index>(image_size)) visit(position, tap);
    }
  }

  /// Visits each output whose window holds `position`, and the tap that it is there.
  template <class Index, class Visit>
  static void windows_over(Index position, i64 result_size, const Visit& visit) {
    const auto padded = as_unsigned(static_cast<Index>(position + Padding));
    using Unsigned = decltype(padded);
    for (Index back = 0; back < (span + Stride - 1) / Stride; ++back) {
      const Index output = padded / Unsigned{Stride} - back;
      const Unsigned distance = padded % Unsigned{Stride} + back * Stride;
      if (output >= 0 && output < static_cast<Index>(result_size) && distance < span && distance % Dilation == 0) {
        visit(output, static_cast<int>(distance / Dilation));
      }
    }
  }
};

}  // namespace tenon::detail::cuda
