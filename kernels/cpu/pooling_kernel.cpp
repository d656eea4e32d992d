// Max and sum pooling on the CPU, with their gradient.

#include "core/fail.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/thread_pool.hpp"
#include "kernels/ir/windows.hpp"

#include <cmath>
#include <limits>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

/// Through the bits, since a compiler would otherwise branch, and the data decides.
template <class T>
T either(bool is_first, T first, T second) {
  using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::conditional_t<sizeof(T) == 4, std::uint32_t, T>>;
  const auto mask = static_cast<Bits>(-static_cast<Bits>(is_first));
  return std::bit_cast<T>(
      static_cast<Bits>((std::bit_cast<Bits>(first) & mask) | (std::bit_cast<Bits>(second) & ~mask)));
}

/// With `has_lanes` false, the compiler removes the loops over a pixel's channels.
template <class T, class Tap, bool has_lanes>
class PoolingKernel final : public Kernel {
 public:
  explicit PoolingKernel(const Op& op)
      : kind_(op.kind), window_(op.window), layout_(op), reads_taps_(op.inputs.size() == 2) {}

  void run(const Word* arguments, void* /*workspace*/) const override {
    const T* in = arguments[0].pointer<T>();
    T* out = arguments[reads_taps_ ? 2 : 1].pointer<T>();
    if (kind_ == OpKind::MaxPool) return find_maxima(in, out, arguments[2].pointer<Tap>());
    const Tap* taps = reads_taps_ ? arguments[1].pointer<Tap>() : nullptr;
    if (kind_ == OpKind::SumPool) {
      std::fill_n(out, layout_.planes * layout_.result_height * layout_.result_width * lanes(), 0);
      for_each_tap(
          [=, this](int64_t result, int64_t pixel, Tap tap) { add(out + result, in + pixel, taps, result, tap); });
    } else {
      std::fill_n(out, layout_.planes * layout_.height * layout_.width * lanes(), 0);
      for_each_tap(
          [=, this](int64_t result, int64_t pixel, Tap tap) { add(out + pixel, in + result, taps, result, tap); });
    }
  }

 private:
  int64_t lanes() const { return has_lanes ? layout_.lanes : 1; }

  void add(T* __restrict to, const T* __restrict from, const Tap* taps, int64_t result, Tap tap) const {
    for (int64_t lane = 0, count = lanes(); lane < count; ++lane) {
      to[lane] += taps == nullptr ? from[lane] : either<T>(taps[result + lane] == tap, from[lane], 0);
    }
  }

  void find_maxima(const T* image, T* maxima, Tap* taps) const {
    constexpr auto none = static_cast<Tap>(-1);
    const int64_t count = layout_.planes * layout_.result_height * layout_.result_width * lanes();
    std::fill_n(maxima, count, -std::numeric_limits<T>::infinity());
    std::fill_n(taps, count, none);
    for_each_tap([=, width = lanes()](int64_t result, int64_t pixel, Tap tap) {
      const T* __restrict values = image + pixel;
      T* __restrict best = maxima + result;
      Tap* __restrict chosen = taps + result;
      for (int64_t lane = 0; lane < (has_lanes ? width : 1); ++lane) {
        const int wins = int{values[lane] > best[lane]} | int{std::isnan(values[lane])} | int{chosen[lane] == none};
        best[lane] = either(wins != 0, values[lane], best[lane]);
        chosen[lane] = either(wins != 0, tap, chosen[lane]);
      }
    });
  }

  /// Gives the offsets of an output pixel and of an image pixel in its window. Each window sees its taps in order.
  template <class Visit>
  void for_each_tap(const Visit& visit) const {
    const int64_t cost = layout_.result_height * layout_.result_width * lanes() * tap_count(window_);
    parallel_for(layout_.planes, cost, [&](int64_t begin, int64_t end) {
      for (int64_t plane = begin; plane < end; ++plane) {
        for (int64_t row = 0; row < layout_.result_height; ++row) visit_row(plane, row, visit);
      }
    });
  }

  template <class Visit>
  void visit_row(int64_t plane, int64_t row, Visit visit) const {
    const int64_t width = lanes();
    const WindowAxis across = window_.along;
    const int64_t results = (plane * layout_.result_height + row) * layout_.result_width;
    const Extent rows = taps_inside(window_.down, row, layout_.height);
    for (int64_t down = rows.begin; down < rows.end; ++down) {
      const int64_t pixels = (plane * layout_.height + tap_position(window_.down, row, down)) * layout_.width;
      for (int64_t along = 0; along < across.size; ++along) {
        const Extent columns = outputs_inside(across, along, layout_.result_width, layout_.width);
        const auto tap = static_cast<Tap>(down * across.size + along);
        for (int64_t column = columns.begin; column < columns.end; ++column) {
          visit((results + column) * width, (pixels + tap_position(across, column, along)) * width, tap);
        }
      }
    }
  }

  OpKind kind_;
  Window window_;
  PoolLayout layout_;
  bool reads_taps_;
};

template <class T, class Tap>
Prepared prepare_pooling_of(const Op& op) {
  if (PoolLayout(op).lanes > 1) return {.kernel = std::make_shared<PoolingKernel<T, Tap, true>>(op)};
  return {.kernel = std::make_shared<PoolingKernel<T, Tap, false>>(op)};
}

}  // namespace

Prepared prepare_pooling(const Op& op) {
  const DType dtype = op.inputs[0].dtype;
  if ((dtype != float32 && dtype != float64) || op.outputs[0].dtype != dtype) {
    return {.refusal = text("no pooling from {} to {}", dtype, op.outputs[0].dtype)};
  }
  if (op.inputs.back().dtype == int32 || op.outputs.back().dtype == int32) {
    return dtype == float32 ? prepare_pooling_of<float, std::int32_t>(op)
                            : prepare_pooling_of<double, std::int32_t>(op);
  }
  return dtype == float32 ? prepare_pooling_of<float, std::uint8_t>(op) : prepare_pooling_of<double, std::uint8_t>(op);
}

}  // namespace tenon::detail::cpu
