// Compiled once for each instruction set; TENON_POOLS names this copy's table.

#include "kernels/cpu/pooling/pooling_loops.hpp"

#include "kernels/cpu/simd/moves.hpp"

#include <type_traits>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

/// A vector of one window's channels.
template <class T>
class PoolChannels {
 public:
  /// Integers as wide as the values.
  using Taps = decltype(Vector<T>{} < Vector<T>{});

  /// Calls `visit` for each of them.
  template <class Visit>
  static void for_each(const PoolWindows<T>& given, const Visit& visit) {
    const PoolWindows<T> all = given;  // A copy, which no store can change.
    for (int64_t window = 0; window < all.count; ++window) {
      int64_t channel = 0;
      for (; channel + lanes<T> <= all.channels; channel += lanes<T>)
        visit(PoolChannels(all, window, channel, lanes<T>));
      if (channel < all.channels) visit(PoolChannels(all, window, channel, static_cast<int>(all.channels - channel)));
    }
  }

  /// Calls `visit(pixel, tap)` in the order of the taps.
  template <class Visit>
  [[gnu::always_inline]] void for_each_tap(const Visit& visit) const {
    for (int64_t row = 0; row < all_.rows; ++row) {
      Taps tap = Taps{} + static_cast<int>(all_.first_tap + row * all_.taps_in_a_row);
      for (int64_t column = 0; column < all_.columns; ++column, tap += 1) {
        visit(image_ + row * all_.row_step + column * all_.column_step, tap);
      }
    }
  }

  Vector<T> load(const T* from) const { return load_some(from, width_); }
  Vector<T> load_pixel(const T* from) const {
    if (all_.channel_step == 1) return load(from);
    if (all_.channel_step == 2) {
      const int low = lanes_within<T>(2 * width_ - 1);
      return every_other_lane<T, 0>(load_some(from, low), load_first(from + low, 2 * width_ - 1 - low));
    }
    Vector<T> values{};
#pragma GCC unroll 16
    for (int lane = 0; lane < lanes<T>; ++lane) values[lane] = from[(lane < width_ ? lane : 0) * all_.channel_step];
    return values;
  }
  void store(T* to, Vector<T> values) const { store_some(to, values, width_); }
  T* result() const { return all_.results + at_; }

  Taps load_taps() const { return all_.has_wide_taps ? load_taps_of<std::int32_t>() : load_taps_of<std::uint8_t>(); }
  void store_taps(Taps taps) const {
    all_.has_wide_taps ? store_taps_of<std::int32_t>(taps) : store_taps_of<std::uint8_t>(taps);
  }

 private:
  template <class Tap>
  struct Stored {
    using Taps [[gnu::vector_size(lanes<T> * sizeof(Tap))]] = Tap;
  };

  PoolChannels(const PoolWindows<T>& all, int64_t window, int64_t channel, int width)
      : all_(all),
        image_(all.image + window * all.window_step + channel * all.channel_step),
        at_(window * all.channels + channel),
        width_(width) {}

  template <class Tap>
  Taps load_taps_of() const {
    std::conditional_t<sizeof(T) == 4, std::int32_t, int64_t> wide[lanes<T>] = {};
    for (int lane = 0; lane < width_; ++lane) wide[lane] = static_cast<const Tap*>(all_.taps)[at_ + lane];
    return __builtin_bit_cast(Taps, wide);
  }

  template <class Tap>
  void store_taps_of(Taps taps) const {
    const auto narrow = __builtin_convertvector(taps, typename Stored<Tap>::Taps);
    __builtin_memcpy(static_cast<Tap*>(all_.taps) + at_, &narrow, width_ * sizeof(Tap));
  }

  const PoolWindows<T>& all_;
  T* image_;
  int64_t at_;
  int width_;
};

template <class T>
[[gnu::flatten]] void pool_maxima(const PoolWindows<T>& windows) {
  using Taps = typename PoolChannels<T>::Taps;
  const Taps first = Taps{} + (windows.rows * windows.columns > 0 ? static_cast<int>(windows.first_tap) : -1);
  PoolChannels<T>::for_each(windows, [=](const PoolChannels<T>& window) {
    Vector<T> best = repeated(-static_cast<T>(__builtin_inff()));
    Taps chosen = first;
    window.for_each_tap([&](const T* pixel, Taps tap) {
      const Vector<T> values = window.load_pixel(pixel);
      const Taps wins = (values > best) | (values != values);  // NOLINT(misc-redundant-expression): NaN.
      best = wins ? values : best;
      chosen = wins ? tap : chosen;
    });
    window.store(window.result(), best);
    window.store_taps(chosen);
  });
}

template <class T, bool is_gradient, bool has_taps>
[[gnu::flatten]] void add_taps(const PoolWindows<T>& windows) {
  using Taps = typename PoolChannels<T>::Taps;
  PoolChannels<T>::for_each(windows, [](const PoolChannels<T>& window) {
    const Taps chosen = has_taps ? window.load_taps() : Taps{};
    Vector<T> result = is_gradient ? window.load(window.result()) : Vector<T>{};
    window.for_each_tap([&](T* pixel, Taps tap) {
      const auto counted = [&](Vector<T> x) { return !has_taps ? x : (tap == chosen ? x : Vector<T>{}); };
      if constexpr (is_gradient) {
        window.store(pixel, window.load(pixel) + counted(result));
      } else {
        result += counted(window.load(pixel));
      }
    });
    if (!is_gradient) window.store(window.result(), result);
  });
}

template <class T, bool is_gradient>
void pool_sums(const PoolWindows<T>& windows) {
  windows.taps != nullptr ? add_taps<T, is_gradient, true>(windows) : add_taps<T, is_gradient, false>(windows);
}

/// So many vectors of one row, of which the last has `last_lanes`.
template <int vectors, class T>
[[gnu::always_inline]] inline void weigh_vectors(const Term<T>* term, const Term<T>* end, const T* sources,
                                                 int64_t width, T* results, int last_lanes = lanes<T>) {
  const auto count = [&](int i) { return i + 1 < vectors ? lanes<T> : last_lanes; };
  // The sum starts from minus zero, which leaves every number as it is.
  Vector<T> sums[vectors];
  for (Vector<T>& sum : sums) sum = term != end ? -Vector<T>{} : Vector<T>{};
  for (; term != end; ++term) {
    for (int i = 0; i < vectors; ++i)
      sums[i] += term->weight * load_some(sources + term->source * width + i * lanes<T>, count(i));
  }
  for (int i = 0; i < vectors; ++i) store_some(results + i * lanes<T>, sums[i], count(i));
}

template <class T>
void weighted_sums(const SparseRows<T>& rows, const T* sources, int64_t width, T* results) {
  const auto [starts, terms, count] = rows;
  for (int64_t row = 0; row < count; ++row, results += width) {
    const Term<T>* const first = terms + starts[row];
    const Term<T>* const end = terms + starts[row + 1];
    int64_t at = 0;
    for (; at + 4 * lanes<T> <= width; at += 4 * lanes<T>)
      weigh_vectors<4>(first, end, sources + at, width, results + at);
    for (; at < width; at += lanes<T>)
      weigh_vectors<1>(first, end, sources + at, width, results + at, lanes_within<T>(width - at));
  }
}

template <class T>
constexpr PoolingLoops<T> pooling_loops_of{pool_maxima<T>, pool_sums<T, false>, pool_sums<T, true>, weighted_sums<T>,
                                           copy_transposed<T, T>};

}  // namespace

const PoolingLoopSet TENON_POOLS{pooling_loops_of<float>, pooling_loops_of<double>};

}  // namespace tenon::detail::cpu
