#pragma once

// Convolutions over so few channels that tensor cores have nothing to gain: those in narrow groups, and those of a
// network's first and last layers. A thread takes a strip of a row for a pack of filters, and loads each pixel under it
// once.

#include "sliding.cuh"

namespace tenon::detail::cuda {

/// Each filter reads the `Depth` channels of its group; for the image's gradient, channels and filters change places.
/// A line of the window is one row of taps in one channel.
template <class T, class Down, class Along, int Depth, int Filters, int Groups, bool channels_last, int Strip,
          int Width>
class DirectConvolution {
 public:
  explicit DirectConvolution(const ConvolutionPlan& plan) : plan_(plan) {}

  /// A thread's position, whose last axis counts the packs. In `sizes` that axis is the first where packs share
  /// no memory.
  template <int Rank>
  static Point<Rank> position(u32 block, const Divisor* sizes) {
    const Point<Rank> point(thread_number(block), sizes);
    if constexpr (Groups == 1 || channels_last) return point;
    Point<Rank> turned;
#pragma unroll
    for (int axis = 0; axis < Rank; ++axis) turned.at[axis] = point.at[(axis + 1) % Rank];
    return turned;
  }

  /// `point` is the thread's sample, row, strip and pack. `weights` are [lines, taps, filters].
  template <bool is_gradient>
  void convolve(const Point<4>& point, const T* in, const float* weights, T* out) const {
    const Planes& from = is_gradient ? plan_.result : plan_.image;
    const int filter = point.at[3] * Width;
    Values sums[Strip] = {};
    constexpr int together = Down::size * Along::size <= 16 ? Down::size : 1;
#pragma unroll together
    for (int line = 0; line < Depth * Down::size; ++line) {
      const int row = source_row<is_gradient>(point.at[1], line);
      if (is_gradient && Down::stride > 1 && row < 0) continue;
      Values taps[Along::size];
#pragma unroll
      for (int tap = 0; tap < Along::size; ++tap)
        taps[tap].load(weights + (line * Along::size + tap) * Filters + filter);
      for_each_pixel<is_gradient>(in + start_of(from, point.at[0], line, filter), from, row, point.at[2],
                                  [&](const Values& pixel, int place, int tap) { add(sums[place], pixel, taps[tap]); });
    }
    const Planes& to = is_gradient ? plan_.image : plan_.result;
    store_strip(out + strip_start(to, point, filter), to, point.at[2], sums);
  }

  /// Each worker adds up `Lines` lines of the weight's gradient over its share of the strips, of which `sizes` are the
  /// samples, the rows and those in a row. `point` is the worker, the first line and the pack.
  template <int Lines, bool has_whole_strips>
  void differentiate_weight(const Point<3>& point, const Divisor* sizes, const T* image, const T* given,
                            float* partials) const {
    const int filter = point.at[2] * Width;
    const int first_line = point.at[1] * Lines;
    Values sums[Lines][Along::size] = {};
#pragma unroll 1
    for (i64 number = point.at[0]; number < plan_.strips; number += plan_.workers) {
      const Point<3> strip(number, sizes);
      const int count = has_whole_strips ? Strip : plan_.result.width - strip.at[2] * Strip;
      Values slopes[Strip];
      load_strip(given + strip_start(plan_.result, strip, filter), count, slopes);
#pragma unroll
      for (int line = 0; line < Lines; ++line) {
        const int row = source_row<false>(strip.at[1], first_line + line);
        for_each_pixel<false>(image + start_of(plan_.image, strip.at[0], first_line + line, filter), plan_.image, row,
                              strip.at[2], [&](const Values& pixel, int place, int tap) {
                                // A zero in place of a missing result would turn an infinite pixel into NaN.
                                if (place < count) add(sums[line][tap], pixel, slopes[place]);
                              });
      }
    }
    partials += (point.at[0] * Depth * Down::size + first_line) * Along::size * Filters + filter;
#pragma unroll
    for (int n = 0; n < Lines * Along::size; ++n) sums[n / Along::size][n % Along::size].store(partials + n * Filters);
  }

 private:
  using Values = Pack<float, Width>;
  /// Only then does a pack span several groups.
  static constexpr bool depthwise = Groups > 1 && Groups == Filters&& Depth == 1;

  static void add(Values& sums, const Values& a, const Values& b) {
#pragma unroll
    for (int i = 0; i < Width; ++i) sums.at[i] = fma(a.at[i], b.at[i], sums.at[i]);
  }

  static Values load_filters(const T* first, bool is_there) {
    Values values;
    if constexpr (is_half<T> && Width % 2 == 0) {
      // As words, which the compiler does not take apart and put together again.
      Pack<u32, Width / 2> pairs{};
      if (is_there) pairs.load(reinterpret_cast<const u32*>(first));
#pragma unroll
      for (int i = 0; i < Width / 2; ++i) widen_pair(T{}, pairs.at[i], values.at[2 * i], values.at[2 * i + 1]);
    } else {
      Pack<T, Width> pack{};
      if (is_there) pack.load(first);
#pragma unroll
      for (int i = 0; i < Width; ++i) values.at[i] = widen(pack.at[i]);
    }
    return values;
  }

  /// Negative if the line meets none.
  template <bool is_gradient>
  static int source_row(int row, int line) {
    const int offset = line % Down::size * Down::dilation - Down::padding;
    if (!is_gradient) return row * Down::stride + offset;
    return (row - offset) % Down::stride == 0 ? (row - offset) / Down::stride : -1;
  }

  static i64 start_of(const Planes& x, i64 sample, int line, int filter) {
    const int group = Groups > 1 ? filter / (Filters / Groups) : 0;
    const int channel = group * Depth + (Depth > 1 ? line / Down::size : 0);
    return sample * x.sample + (channels_last ? channel : channel * x.channel);
  }
  template <int Rank>
  static i64 strip_start(const Planes& x, const Point<Rank>& strip, int filter) {
    return strip.at[0] * x.sample + strip.at[1] * x.row + strip.at[2] * Strip * x.column + filter * x.channel;
  }

  /// Visits the pixels of a row that a strip depends on, with each place in the strip and tap that join them. For the
  /// gradient, `Strip` is a multiple of the stride.
  template <bool is_gradient, class Visit>
  static void for_each_pixel(const T* plane, const Planes& x, int row, int strip, const Visit& visit) {
    constexpr int stride = Along::stride;
    constexpr int lowest = is_gradient ? (Along::padding + 1 - Along::span) / stride : -Along::padding;
    constexpr int highest =
        is_gradient ? (Strip - 1 + Along::padding) / stride : lowest + (Strip - 1) * stride + Along::span - 1;
    const int origin = strip * (is_gradient ? Strip / stride : Strip * stride);
    constexpr int step = channels_last ? Groups * Depth : 1;
    const T* const first = plane + row * x.row + origin * step;
    // A row in the padding has no pixels. Without a branch, the loads of several rows overlap.
    const u32 width = static_cast<u32>(row) < static_cast<u32>(x.height) ? x.width : 0;
#pragma unroll
    for (int offset = lowest; offset <= highest; ++offset) {
      const bool is_there = static_cast<u32>(origin + offset) < width;
      Values pixel;
      if constexpr (depthwise) {
        pixel = load_filters(first + offset * step, is_there);
      } else {
        const float shared = widen(is_there ? first[offset * step] : T{});
#pragma unroll
        for (int i = 0; i < Width; ++i) pixel.at[i] = shared;
      }
#pragma unroll
      for (int tap = 0; tap < Along::size; ++tap) {
        const int reach = tap * Along::dilation - Along::padding;
        const int place = is_gradient ? offset * stride + reach : (offset - reach) / stride;
        if (place >= 0 && place < Strip && (is_gradient || (offset - reach) % stride == 0)) visit(pixel, place, tap);
      }
    }
  }

  void load_strip(const T* first, int count, Values (&values)[Strip]) const {
    if constexpr (channels_last) {
#pragma unroll
      for (int place = 0; place < Strip; ++place) values[place] = load_filters(first + place * Filters, place < count);
    } else {
#pragma unroll
      for (int i = 0; i < Width; ++i) {
        const auto run = load_pack<Strip>(first + i * plan_.result.channel, 1, min(count, Strip));
#pragma unroll
        for (int place = 0; place < Strip; ++place) values[place].at[i] = widen(run.at[place]);
      }
    }
  }

  static void store_strip(T* first, const Planes& x, int strip, const Values (&values)[Strip]) {
    const int count = x.width - strip * Strip;
    if constexpr (channels_last) {
#pragma unroll
      for (int place = 0; place < Strip; ++place) {
        if (place < count) narrowed<T>(values[place]).store(first + place * Filters);
      }
    } else {
#pragma unroll
      for (int i = 0; i < Width; ++i) {
        Pack<float, Strip> run;
#pragma unroll
        for (int place = 0; place < Strip; ++place) run.at[place] = values[place].at[i];
        store_pack(first + i * x.channel, narrowed<T>(run), 1, min(count, Strip));
      }
    }
  }

  const ConvolutionPlan& plan_;
};

}  // namespace tenon::detail::cuda
