#pragma once

// Pooling over [planes, height, width, lanes], with one thread for each pack of lanes of the output.

#include "pack.cuh"

namespace tenon::detail::cuda {

/// One axis of a window. As constants, its loops unroll and its divisions are cheap.
template <i64 Size, i64 Stride, i64 Padding, i64 Dilation>
struct Sliding {
  static constexpr i64 size = Size;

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
    constexpr i64 span = (Size - 1) * Dilation + 1;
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

template <int Width, class T>
inline Pack<T, Width> load_lanes(const T* from) {
  Pack<T, Width> pack;
  Pack<T, Width>::is_aligned(from) ? pack.load(from) : pack.load(from, 1, Width);
  return pack;
}

template <class T, int Width, class Held>
inline void store_lanes(T* to, const Pack<Held, Width>& values) {
  Pack<T, Width> pack;
#pragma unroll
  for (int i = 0; i < Width; ++i) pack.at[i] = narrow<T>(values.at[i]);
  Pack<T, Width>::is_aligned(to) ? pack.store(to) : pack.store(to, 1, Width);
}

/// `point` is the thread's plane, row, column and pack in the output, whose elements start at `own`.
template <class Down, class Along, int Width>
struct Pooling {
  PoolPlan plan;
  Point<4> point;
  i64 own;

  /// Visits the offset in the input of each pixel that the output depends on, and the tap that joins them.
  template <bool is_gradient, class Visit>
  void for_each_source(const Visit& visit) const {
    const auto visit_row = [&](i64 row, int down) {
      const auto visit_pixel = [&](i64 column, int along) {
        visit(((point.at[0] * plan.height + row) * plan.width + column) * plan.lanes + point.at[3] * Width,
              static_cast<int>(down * Along::size + along));
      };
      is_gradient ? Along::windows_over(point.at[2], plan.width, visit_pixel)
                  : Along::taps_of(point.at[2], plan.width, visit_pixel);
    };
    is_gradient ? Down::windows_over(point.at[1], plan.height, visit_row)
                : Down::taps_of(point.at[1], plan.height, visit_row);
  }

  template <class T, class Tap>
  void find_maxima(const T* image, T* maxima, Tap* taps) const {
    Pack<decltype(widen(T{})), Width> best;
    Pack<int, Width> chosen;
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      best.at[i] = -__int_as_float(0x7f800000);
      chosen.at[i] = -1;
    }
    for_each_source<false>([&](i64 source, int tap) {
      const auto values = load_lanes<Width>(image + source);
#pragma unroll
      for (int i = 0; i < Width; ++i) {
        const auto value = widen(values.at[i]);
        if (value > best.at[i] || value != value || chosen.at[i] < 0) {
          best.at[i] = value;
          chosen.at[i] = tap;
        }
      }
    });
    store_lanes(maxima + own, best);
    store_lanes(taps + own, chosen);
  }

  /// Without `taps` every tap counts. They have the shape of the pooled side.
  template <bool is_gradient, class In, class Out, class... Tap>
  void sum(const In* in, Out* out, const Tap*... taps) const {
    Pack<decltype(widen(In{})), Width> totals{};
    for_each_source<is_gradient>([&](i64 source, int tap) {
      const auto terms = load_lanes<Width>(in + source);
      const auto add_where = [&](const auto&... chosen) {
#pragma unroll
        for (int i = 0; i < Width; ++i) totals.at[i] += ((chosen.at[i] == tap) && ...) ? widen(terms.at[i]) : 0;
      };
      add_where(load_lanes<Width>(taps + (is_gradient ? source : own))...);
    });
    store_lanes(out + own, totals);
  }
};

}  // namespace tenon::detail::cuda
