#pragma once

// Pooling over [planes, height, width, lanes], with one thread for each pack of lanes of the output.

#include "sliding.cuh"

namespace tenon::detail::cuda {

/// `point` is the thread's plane, row, run and pack in the output, whose elements start at `own`. A pack has `Width`
/// lanes. Where there is only one, a thread takes a run of `Run` pixels instead. `Index` holds any offset.
template <class Down, class Along, int Width, int Run, class Index>
struct Pooling {
  static constexpr int count = Width * Run;

  PoolPlan plan;
  Point<4> point;
  Index own;

  /// Visits the offset in the input of each pixel that the outputs depend on, the tap that joins them, and the place of
  /// that output's first lane.
  template <bool is_gradient, class Visit>
  void for_each_source(const Visit& visit) const {
    const auto visit_row = [&](Index row, int down) {
      const Index start = (point.at[0] * plan.height + row) * plan.width;
#pragma unroll
      for (int place = 0; place < Run; ++place) {
        const auto visit_pixel = [&](Index column, int along) {
          const Index source = Run > 1 ? start + column : (start + column) * plan.lanes + point.at[3] * Width;
          visit(source, down * Along::size + along, place);
        };
        is_gradient ? Along::windows_over(static_cast<Index>(point.at[2] * Run + place), plan.width, visit_pixel)
                    : Along::taps_of(static_cast<Index>(point.at[2] * Run + place), plan.width, visit_pixel);
      }
    };
    is_gradient ? Down::windows_over(static_cast<Index>(point.at[1]), plan.height, visit_row)
                : Down::taps_of(static_cast<Index>(point.at[1]), plan.height, visit_row);
  }

  template <class T, class Tap>
  void find_maxima(const T* image, T* maxima, Tap* taps) const {
    Pack<decltype(widen(T{})), count> best;
    Pack<int, count> chosen;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      best.at[i] = -infinity();
      chosen.at[i] = -1;
    }
    for_each_source<false>([&](Index source, int tap, int place) {
      const auto values = load_pack<Width>(image + source);
#pragma unroll
      for (int i = 0; i < Width; ++i) {
        const auto value = widen(values.at[i]);
        if (value > best.at[place + i] || value != value || chosen.at[place + i] < 0) {
          best.at[place + i] = value;
          chosen.at[place + i] = tap;
        }
      }
    });
    store_pack(maxima + own, narrowed<T>(best));
    store_pack(taps + own, narrowed<Tap>(chosen));
  }

  /// Without `taps` every tap counts. They have the shape of the pooled side.
  template <bool is_gradient, class In, class Out, class... Tap>
  void sum(const In* in, Out* out, const Tap*... taps) const {
    Pack<decltype(widen(In{})), count> totals{};
    for_each_source<is_gradient>([&](Index source, int tap, int place) {
      const auto terms = load_pack<Width>(in + source);
      const auto add_where = [&](const auto&... chosen) {
#pragma unroll
        for (int i = 0; i < Width; ++i) totals.at[place + i] += ((chosen.at[i] == tap) && ...) ? widen(terms.at[i]) : 0;
      };
      add_where(load_pack<Width>(taps + (is_gradient ? source : own + place))...);
    });
    store_pack(out + own, narrowed<Out>(totals));
  }
};

}  // namespace tenon::detail::cuda
