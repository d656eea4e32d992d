#pragma once

// The windows over a batch of images as a factor of a product, which makes a convolution an implicit GEMM.

#include "bf16x6.cuh"
#include "sliding.cuh"

namespace tenon::detail::cuda {

/// A matrix with a line for each window, and in it each tap of each channel, in the weight's order. With channels last
/// a pack is four channels. Otherwise it is four windows of one row, and the rows are padded to whole packs. The
/// padding is the plan's.
template <class Down, class Along, bool channels_last, bool is_deep_in_windows, bool has_odd_channels>
struct Patches {
  static constexpr Lines lines = channels_last != is_deep_in_windows ? Lines::AlongDepth : Lines::AcrossDepth;

  static bool has_whole_packs(i64 /*depth*/) { return true; }

  /// Most pixels come from the caches, where other taps have left them.
  static void prefetch(int /*position*/, int /*depth*/, int /*end*/) {}

  template <bool is_whole>
  Pack<float, 4> load(int position, int depth, int end) const {
    if constexpr (!has_odd_channels) return load_part(position, depth, end);
    // Such a pack may span two taps.
    Pack<float, 4> pack;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      pack.at[i] = load_part(position + (is_deep_in_windows ? i : 0), depth + (is_deep_in_windows ? 0 : i), end).at[0];
    return pack;
  }

  /// With odd channels, only the first element.
  Pack<float, 4> load_part(int position, int depth, int end) const {
    constexpr int taps = Down::size * Along::size;
    const u32 window = is_deep_in_windows ? depth : position;
    const u32 element = is_deep_in_windows ? position : depth;
    const u32 line = quotient(window, plan.row_length);
    const u32 sample = quotient(line, plan.rows);
    const int column = window - line * static_cast<u32>(plan.row_length.size);
    const int row = line - sample * static_cast<u32>(plan.rows.size);
    const u32 tap = channels_last ? quotient(element, plan.channels) : element % taps;
    const int channel = channels_last ? element - tap * static_cast<u32>(plan.channels.size) : element / taps;
    const int y =
        row * Down::stride - static_cast<int>(plan.top) + static_cast<int>(tap / Along::size) * Down::dilation;
    const int x =
        column * Along::stride - static_cast<int>(plan.left) + static_cast<int>(tap % Along::size) * Along::dilation;

    const int height = plan.image.height;
    const int width = plan.image.width;
    const bool is_there = position < static_cast<int>(plan.positions) && depth < end && static_cast<u32>(y) < height;
    const float* const from = first + sample * plan.image.sample +
                              (channels_last ? (y * width + x) * static_cast<int>(plan.image.column) + channel
                                             : (channel * height + y) * width + x);
    Pack<float, 4> pack{};
    if constexpr (has_odd_channels) {
      if (is_there && static_cast<u32>(x) < width) pack.at[0] = *from;
    } else if constexpr (channels_last) {
      if (is_there && static_cast<u32>(x) < width) pack.load(from);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const bool is_window = !is_deep_in_windows || column + i < static_cast<int>(plan.columns);
        if (is_there && is_window && static_cast<u32>(x + i * Along::stride) < width)
          pack.at[i] = from[i * Along::stride];
      }
    }
    return pack;
  }

  const float* first;
  const PatchPlan& plan;
};

}  // namespace tenon::detail::cuda
