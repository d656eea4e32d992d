// Cooley and Tukey's transform by decimation in time, depth first so that all but the last passes stay in cache.

#include "kernels/cpu/fft/fft_loops.hpp"

#include "kernels/cpu/simd/simd.hpp"

#include <numbers>

namespace tenon::detail::cpu {
namespace {

/// A complex number in each lane.
template <class T>
struct Split {
  Vector<T> re;
  Vector<T> im;

  Split operator+(const Split& z) const { return {re + z.re, im + z.im}; }
  Split operator-(const Split& z) const { return {re - z.re, im - z.im}; }
  Split operator*(const Split& z) const { return {re * z.re - im * z.im, re * z.im + im * z.re}; }
  Split operator*(T factor) const { return {re * factor, im * factor}; }
  Split conjugate() const { return {re, -im}; }
  Split times_minus_i() const { return {im, -re}; }
  static Split of(const T* number) { return {repeated(number[0]), repeated(number[1])}; }
};

template <class T, int... lane>
Split<T> split_parts(const T* from, int count, std::integer_sequence<int, lane...> /*lanes*/) {
  const Vector<T> low = load_some(from, lanes_within<T>(2 * count));
  const Vector<T> high = 2 * count > lanes<T> ? load_some(from + lanes<T>, 2 * count - lanes<T>) : Vector<T>{};
  return {__builtin_shufflevector(low, high, (2 * lane)...), __builtin_shufflevector(low, high, (2 * lane + 1)...)};
}
template <class T>
Split<T> load_split(const T* from, int count) {
  return split_parts(from, count, std::make_integer_sequence<int, lanes<T>>());
}

template <class T, int... lane>
void join_parts(T* to, const Split<T>& z, int count, std::integer_sequence<int, lane...> /*lanes*/) {
  constexpr int width = lanes<T>;
  store_some<T>(to, __builtin_shufflevector(z.re, z.im, (lane / 2 + lane % 2 * width)...), lanes_within<T>(2 * count));
  if (2 * count <= width) return;
  store_some<T>(to + width, __builtin_shufflevector(z.re, z.im, ((lane + width) / 2 + lane % 2 * width)...),
                2 * count - width);
}
template <class T>
void store_split(T* to, const Split<T>& z, int count) {
  join_parts(to, z, count, std::make_integer_sequence<int, lanes<T>>());
}

template <class T, int... lane>
Split<T> reversed_lanes(const Split<T>& z, std::integer_sequence<int, lane...> /*lanes*/) {
  return {__builtin_shufflevector(z.re, z.re, (lanes<T> - 1 - lane)...),
          __builtin_shufflevector(z.im, z.im, (lanes<T> - 1 - lane)...)};
}

/// The transform of 1, 2, 4 or 8 points, which lie `step` apart.
template <int radix, int step = 1, class T>
[[gnu::always_inline]] inline void even_butterfly(const Split<T>* x, Split<T>* y) {
  if constexpr (radix == 1) {
    y[0] = x[0];
  } else {
    constexpr int half = radix / 2;
    even_butterfly<half, 2 * step>(x, y);
    even_butterfly<half, 2 * step>(x + step, y + half);
#pragma GCC unroll 4
    for (int k = 0; k < half; ++k) {
      const int eighths = k * 8 / radix;
      Split<T> odd = eighths >= 2 ? y[half + k].times_minus_i() : y[half + k];
      if (eighths % 2 == 1) odd = (odd + odd.times_minus_i()) * (std::numbers::sqrt2_v<T> / 2);
      y[half + k] = y[k] - odd;
      y[k] = y[k] + odd;
    }
  }
}

/// Points j and `radix` - j share their cosines and sines. The roots of order `radix` lie `root_step` apart.
template <class T>
[[gnu::always_inline]] inline void odd_butterfly(int radix, Split<T>* x, Split<T>* y, const T* roots,
                                                 std::int64_t root_step) {
  y[0] = x[0];
#pragma GCC unroll 3
  for (int j = 1; j <= radix / 2; ++j) {
    const Split<T> sum = x[j] + x[radix - j];
    x[radix - j] = x[j] - x[radix - j];
    x[j] = sum;
    y[0] = y[0] + sum;
  }
#pragma GCC unroll 3
  for (int k = 1; k <= radix / 2; ++k) {
    Split<T> even = x[0];
    Split<T> odd{};
#pragma GCC unroll 3
    for (int j = 1, turn = k; j <= radix / 2; ++j, turn += turn + k < radix ? k : k - radix) {
      even = even + x[j] * roots[2 * root_step * turn];
      odd = odd + x[radix - j] * roots[2 * root_step * turn + 1];
    }
    y[k] = even - odd.times_minus_i();
    y[radix - k] = even + odd.times_minus_i();
  }
}

/// Joins each `radix` neighbouring transforms of length `span` in [data, data + count). `Fixed` is the radix, or 0.
template <int Fixed, class T>
void radix_pass(const RadixPlan<T>& plan, int any_radix, Split<T>* data, std::int64_t count, std::int64_t span) {
  const int radix = Fixed > 0 ? Fixed : any_radix;
  const std::int64_t twiddle_step = 2 * (plan.length / (span * radix));
  const std::int64_t root_step = plan.length / radix;
  const T* const roots = plan.roots;
  for (Split<T>* group = data; group != data + count; group += span * radix) {
    for (std::int64_t k = 0; k < span; ++k) {
      Split<T> x[Fixed > 0 ? Fixed : largest_radix];
      Split<T> y[Fixed > 0 ? Fixed : largest_radix];
#pragma GCC unroll 8
      for (int j = 0; j < radix; ++j) {
        x[j] = group[j * span + k];
        if (j > 0 && k > 0) x[j] = x[j] * Split<T>::of(roots + j * k * twiddle_step);
      }
      if constexpr (Fixed % 2 == 0 && Fixed > 0) {
        even_butterfly<Fixed>(x, y);
      } else {
        odd_butterfly(radix, x, y, roots, root_step);
      }
#pragma GCC unroll 8
      for (int j = 0; j < radix; ++j) group[j * span + k] = y[j];
    }
  }
}

/// Transforms each run of `length` in [data, data + count).
template <class T>
void radix_passes(const RadixPlan<T>& plan, const int* radix, Split<T>* data, std::int64_t count, std::int64_t length) {
  if (length == 1) return;
  constexpr std::int64_t fits_cache = 16384 / sizeof(Split<T>);
  const std::int64_t span = length / *radix;
  const std::int64_t part = count > fits_cache ? span * (span < fits_cache ? fits_cache / span : 1) : count;
  for (std::int64_t at = 0; at < count; at += part)
    radix_passes(plan, radix + 1, data + at, part < count - at ? part : count - at, span);
  switch (*radix) {
    case 2: return radix_pass<2>(plan, 2, data, count, span);
    case 3: return radix_pass<3>(plan, 3, data, count, span);
    case 4: return radix_pass<4>(plan, 4, data, count, span);
    case 5: return radix_pass<5>(plan, 5, data, count, span);
    case 7: return radix_pass<7>(plan, 7, data, count, span);
    case 8: return radix_pass<8>(plan, 8, data, count, span);
    default: return radix_pass<0>(plan, *radix, data, count, span);
  }
}

// The inverse is the forward transform with the two parts exchanged, before and after.

template <class T>
void load_fft_block(const FftBlock<T>& block, Vector<T>* parts) {
  const auto [first, line_step, step] = block.in;
  const std::int32_t* const order = block.plan.order;
  const std::int64_t length = block.plan.length;
  const int flip = block.is_inverse ? 1 : 0;
  const int lines = block.lines;
  if (line_step == 1) {
    for (std::int64_t j = 0; j < length; ++j) {
      prefetch(first + 2 * (j + 8) * step);
      prefetch(first + 2 * (j + 8) * step + lanes<T>);
      const Split<T> z = load_split(first + 2 * j * step, lines);
      parts[2 * order[j] + flip] = z.re;
      parts[2 * order[j] + 1 - flip] = z.im;
    }
    return;
  }
  for (std::int64_t at = 0; at < 2 * length; at += lanes<T>) {
    const int width = lanes_within<T>(2 * length - at);
    Vector<T> square[lanes<T>];
#pragma GCC unroll 16
    for (int i = 0; i < lanes<T>; ++i)
      square[i] = i < lines ? load_some(first + 2 * line_step * i + at, width) : Vector<T>{};
    transpose_square<T>(square);
#pragma GCC unroll 16
    for (int i = 0; i < lanes<T>; ++i) {
      if (i < width) parts[2 * order[at / 2 + i / 2] + (i % 2 ^ flip)] = square[i];
    }
  }
}

template <class T>
void store_fft_block(const FftBlock<T>& block, const Vector<T>* parts) {
  const auto [first, line_step, step] = block.out;
  const std::int64_t length = block.plan.length;
  const int flip = block.is_inverse ? 1 : 0;
  const int lines = block.lines;
  const T scale = block.scale;
  if (line_step == 1) {
    for (std::int64_t k = 0; k < length; ++k) {
      store_split(first + 2 * k * step, Split<T>{parts[2 * k + flip], parts[2 * k + 1 - flip]} * scale, lines);
    }
    return;
  }
  for (std::int64_t at = 0; at < 2 * length; at += lanes<T>) {
    const int width = lanes_within<T>(2 * length - at);
    Vector<T> square[lanes<T>];
#pragma GCC unroll 16
    for (int i = 0; i < lanes<T>; ++i) square[i] = i < width ? parts[at + (i ^ flip)] * scale : Vector<T>{};
    transpose_square<T>(square);
#pragma GCC unroll 16
    for (int i = 0; i < lanes<T>; ++i) {
      if (i < lines) store_some(first + 2 * line_step * i + at, square[i], width);
    }
  }
}

template <class T>
void transform_block(const FftBlock<T>& block) {
  auto* const data = reinterpret_cast<Split<T>*>(block.scratch);
  const std::int64_t length = block.plan.length;
  load_fft_block(block, &data->re);
  radix_passes(block.plan, block.plan.radices, data, length, length);
  for (std::int64_t k = 0; block.block_twiddles != nullptr && k < length; ++k) {
    const T* const of_lanes = block.lane_twiddles + 2 * k * lanes<T>;
    const Split<T> twiddle{load_vector(of_lanes), load_vector(of_lanes + lanes<T>)};
    data[k] = data[k] * (twiddle * Split<T>::of(block.block_twiddles + 2 * k));
  }
  store_fft_block(block, &data->re);
}

/// Frequencies k and h - k, for k from 1, come from each other alone.
template <bool is_inverse, class T>
void mix_frequencies(T* to, const T* from, std::int64_t h, const T* roots) {
  const auto mixed = [&](std::int64_t k, int count, const Split<T>& low, const Split<T>& high, Split<T>& new_high) {
    const Split<T> root{load_some(roots + k, count), load_some(roots + h / 2 + 1 + k, count)};
    const Split<T> even = low + high.conjugate();
    const Split<T> odd =
        (low - high.conjugate()) * (is_inverse ? root.times_minus_i().conjugate() : root.times_minus_i());
    constexpr T scale = is_inverse ? 1 : 0.5;
    new_high = (even - odd).conjugate() * scale;
    return (even + odd) * scale;
  };
  constexpr auto all = std::make_integer_sequence<int, lanes<T>>();
  std::int64_t k = 1;
  Split<T> high;
  for (; k + lanes<T> - 1 <= h / 2; k += lanes<T>) {
    const std::int64_t mirror = 2 * (h - k - lanes<T> + 1);
    const Split<T> low = mixed(k, lanes<T>, load_split(from + 2 * k, lanes<T>),
                               reversed_lanes(load_split(from + mirror, lanes<T>), all), high);
    store_split(to + 2 * k, low, lanes<T>);
    store_split(to + mirror, reversed_lanes(high, all), lanes<T>);
  }
  for (; k <= h / 2; ++k) {
    store_split(to + 2 * k, mixed(k, 1, Split<T>::of(from + 2 * k), Split<T>::of(from + 2 * (h - k)), high), 1);
    store_split(to + 2 * (h - k), high, 1);
  }
}

template <class T>
void separate_spectrum(T* spectrum, std::int64_t h, const T* roots) {
  mix_frequencies<false>(spectrum, spectrum, h, roots);
  spectrum[2 * h] = spectrum[0] - spectrum[1];
  spectrum[0] += spectrum[1];
  spectrum[1] = spectrum[2 * h + 1] = 0;
}

template <class T>
void combine_spectrum(T* to, const T* spectrum, std::int64_t h, const T* roots) {
  mix_frequencies<true>(to, spectrum, h, roots);
  to[0] = spectrum[0] + spectrum[2 * h];
  to[1] = spectrum[0] - spectrum[2 * h];
}

template <class T>
constexpr FftLoops<T> fft_loops_of{lanes<T>, transform_block<T>, separate_spectrum<T>, combine_spectrum<T>};

}  // namespace

const FftLoopSet TENON_TRANSFORMS{fft_loops_of<float>, fft_loops_of<double>};

}  // namespace tenon::detail::cpu
