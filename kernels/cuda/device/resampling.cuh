#pragma once

// Weighted sums of pixels. The taps of each axis are first listed by the output that they add to, so that the gradient
// too only gathers, and needs no atomics.

#include "pack.cuh"

namespace tenon::detail::cuda {

template <class T>
struct alignas(2 * sizeof(T)) Term {
  int source;
  T weight;
};

/// The terms of output `i` are those from `starts[i]` up to `starts[i + 1]`.
template <class T>
struct SparseRows {
  int* starts;
  Term<T>* terms;

  /// From `rows` rows of `taps`. For the transpose it searches each tap's column, which is sorted.
  template <bool is_transposed>
  void list(int output, const i64* indices, const T* weights, int rows, int taps) const {
    const auto first_row = [&](int index, int tap) {
      if (!is_transposed) return index;
      int low = 0;
      for (int high = rows; low < high;) {
        const int middle = (low + high) / 2;
        indices[middle * taps + tap] < index ? low = middle + 1 : high = middle;
      }
      return low;
    };
    int at = 0;
    for (int tap = 0; tap < taps; ++tap) at += first_row(output, tap);
    if (output == 0) starts[0] = 0;
    for (int tap = 0; tap < taps; ++tap) {
      for (int row = first_row(output, tap), end = first_row(output + 1, tap); row < end; ++row)
        terms[at++] = {is_transposed ? row : static_cast<int>(indices[row * taps + tap]), weights[row * taps + tap]};
    }
    starts[output + 1] = at;
  }

  template <class Visit>
  void for_each(int output, const Visit& visit) const {
    for (int at = starts[output], end = starts[output + 1]; at < end; ++at) {
      if (const Term<T> term = terms[at]; term.weight != 0) visit(term.source, term.weight);
    }
  }
};

/// Stands for an axis that does not change.
struct SameRows {
  template <class Visit>
  static void for_each(int output, const Visit& visit) {
    visit(output, 1);
  }
};

/// `point` is the thread's first sample, its row, its column and its pack. It takes `Samples` of the `samples`, so
/// that narrow pixels share the reading of the terms.
template <int Samples, int Width, class T, class Rows>
inline void resample(const Point<4>& point, i64 samples, const T* in, const Planes& from, T* out, const Planes& to,
                     const Rows& rows, const SparseRows<T>& columns) {
  const i64 first = point.at[0] * Samples;
  const int count = min(samples - first, i64{Samples});
  in += first * from.sample + point.at[3] * Width;
  // Only -0 leaves every first term as it is.
  Pack<T, Width> sums[Samples];
#pragma unroll
  for (int i = 0; i < Samples * Width; ++i) sums[i / Width].at[i % Width] = -T{0};
  bool has_terms = false;
  rows.for_each(point.at[1], [&](int row, T down) {
    columns.for_each(point.at[2], [&](int column, T along) {
      has_terms = true;
      const T* const pixel = in + row * from.row + column * from.column;
#pragma unroll
      for (int sample = 0; sample < Samples; ++sample) {
        const auto values = load_pack<Width>(pixel + (sample < count ? sample : 0) * from.sample);
#pragma unroll
        for (int i = 0; i < Width; ++i) sums[sample].at[i] = fma(values.at[i], down * along, sums[sample].at[i]);
      }
    });
  });
  out += first * to.sample + point.at[1] * to.row + point.at[2] * to.column + point.at[3] * Width;
#pragma unroll
  for (int sample = 0; sample < Samples; ++sample) {
    if (sample < count) store_pack(out + sample * to.sample, has_terms ? sums[sample] : Pack<T, Width>{});
  }
}

}  // namespace tenon::detail::cuda
