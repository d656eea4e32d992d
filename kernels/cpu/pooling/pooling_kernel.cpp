// Max and sum pooling on the CPU, with their gradient.

#include "core/fail.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/memory.hpp"
#include "kernels/cpu/simd/instruction_set.hpp"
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

template <class T, class Tap>
class PoolingKernel final : public Kernel {
 public:
  explicit PoolingKernel(const Op& op)
      : kind_(op.kind), window_(op.window), layout_(op), reads_taps_(op.inputs.size() == 2) {
    for (int64_t along = 0; along < window_.along.size; ++along) {
      reached_.push_back(outputs_inside(window_.along, along, layout_.result_width, layout_.width));
    }
    for (int64_t tap = 0; tap < tap_count(window_) && reads_taps_ && looks_taps_up; ++tap) {
      tap_offsets_.push_back(tap_position(window_.down, 0, tap / window_.along.size) * layout_.width +
                             tap_position(window_.along, 0, tap % window_.along.size));
    }
  }

  void run(const Word* arguments, void* /*workspace*/) const override {
    T* in = arguments[0].pointer<T>();
    T* out = arguments[reads_taps_ ? 2 : 1].pointer<T>();
    Tap* taps = kind_ == OpKind::MaxPool ? arguments[2].pointer<Tap>() : nullptr;
    if (reads_taps_) taps = arguments[1].pointer<Tap>();
    // The rows of a plane add to the same gradients where their windows overlap.
    const bool are_rows_apart = kind_ != OpKind::SumPoolGradient || window_span(window_.down) <= window_.down.stride;
    const int64_t height = layout_.result_height;
    const int64_t rows = are_rows_apart ? 1 : height;
    // With channels first, a tap takes as long as four that share a vector.
    const int64_t cost = rows * layout_.result_width * std::max<int64_t>(lanes(), 4) * tap_count(window_);
    parallel_for(layout_.planes * height / rows, cost, [&](int64_t begin, int64_t end) {
      int64_t plane = begin * rows / height;
      int64_t row = begin * rows % height;
      for (int64_t count = (end - begin) * rows; count > 0; --count) {
        pool_row(in, out, taps, plane, row);
        if (++row < height) continue;
        row = 0;
        ++plane;
      }
    });
  }

 private:
  static constexpr auto none = static_cast<Tap>(-1);
  static constexpr bool looks_taps_up = sizeof(Tap) == 1;

  int64_t lanes() const { return layout_.lanes; }
  int64_t first_result(int64_t plane, int64_t row) const {
    return (plane * layout_.result_height + row) * layout_.result_width * lanes();
  }
  int64_t first_pixel(int64_t plane, int64_t row) const {
    return (plane * layout_.height + row) * layout_.width * lanes();
  }

  /// The rows of the image that a row of windows is the first to reach, or that lie before the next row's.
  Extent own_rows(int64_t row) const {
    const int64_t reach = std::max<int64_t>(window_span(window_.down), window_.down.stride);
    const auto end_of = [&](int64_t windows) {
      return std::clamp<int64_t>(tap_position(window_.down, windows, 0) + reach, 0, layout_.height);
    };
    return {row == 0 ? 0 : end_of(row - 1), row + 1 == layout_.result_height ? layout_.height : end_of(row)};
  }

  void pool_row(T* in, T* out, Tap* taps, int64_t plane, int64_t row) const {
    if (kind_ == OpKind::SumPoolGradient) {
      const Extent fresh = own_rows(row);
      std::fill(out + first_pixel(plane, fresh.begin), out + first_pixel(plane, fresh.end), 0);
    }
    if (lanes() > 1) return pool_channels(in, out, taps, plane, row);
    kind_ == OpKind::MaxPool ? find_maxima(in, out, taps, plane, row) : add_up(in, out, taps, plane, row);
  }

  /// The windows that lie wholly within the row go at once, and the others one by one.
  void pool_channels(T* in, T* out, Tap* taps, int64_t plane, int64_t row) const {
    const bool is_gradient = kind_ == OpKind::SumPoolGradient;
    const auto loop = kind_ == OpKind::MaxPool ? loops_.maxima : (is_gradient ? loops_.gradient : loops_.sums);
    const WindowAxis& across = window_.along;
    const Extent rows = taps_inside(window_.down, row, layout_.height);
    for (int64_t column = 0, count = 0; column < layout_.result_width; column += count) {
      const Extent columns = taps_inside(across, column, layout_.width);
      count = columns.size() == across.size ? reached_.back().end - column : 1;
      const int64_t pixel = first_pixel(plane, tap_position(window_.down, row, rows.begin)) +
                            tap_position(across, column, columns.begin) * lanes();
      const int64_t result = first_result(plane, row) + column * lanes();
      loop({.count = count,
            .channels = lanes(),
            .image = (is_gradient ? out : in) + (rows.size() * columns.size() > 0 ? pixel : 0),
            .window_step = across.stride * lanes(),
            .rows = rows.size(),
            .row_step = window_.down.dilation * layout_.width * lanes(),
            .columns = columns.size(),
            .column_step = across.dilation * lanes(),
            .results = (is_gradient ? in : out) + result,
            .taps = taps != nullptr ? taps + result : nullptr,
            .has_wide_taps = sizeof(Tap) > 1,
            .first_tap = rows.begin * across.size + columns.begin,
            .taps_in_a_row = across.size});
    }
  }

  void add_up(const T* in, T* out, const Tap* taps, int64_t plane, int64_t row) const {
    const bool is_gradient = kind_ == OpKind::SumPoolGradient;
    if (!is_gradient) std::fill(out + first_result(plane, row), out + first_result(plane, row + 1), 0);
    const auto counted = [taps](T value, int64_t result, Tap tap) {
      return looks_taps_up || taps == nullptr ? value : either<T>(taps[result] == tap, value, 0);
    };
    if (looks_taps_up && taps != nullptr) {
      int64_t corner = first_pixel(plane, row * window_.down.stride);
      for (int64_t result = first_result(plane, row), end = result + layout_.result_width; result < end; ++result) {
        if (taps[result] != none) {
          const int64_t pixel = corner + tap_offsets_[taps[result]];
          out[is_gradient ? pixel : result] += in[is_gradient ? result : pixel];
        }
        corner += window_.along.stride;
      }
    } else if (is_gradient) {
      visit_row(plane, row, {0, layout_.result_width},
                [=](int64_t result, int64_t pixel, Tap tap) { out[pixel] += counted(in[result], result, tap); });
    } else {
      visit_row(plane, row, {0, layout_.result_width},
                [=](int64_t result, int64_t pixel, Tap tap) { out[result] += counted(in[pixel], result, tap); });
    }
  }

  void find_maxima(T* image, T* maxima, Tap* taps, int64_t plane, int64_t row) const {
    const auto one_by_one = [&](const Extent& columns) {
      if (columns.size() == 0) return;
      const int64_t first = first_result(plane, row) + columns.begin;
      std::fill_n(maxima + first, columns.size(), -std::numeric_limits<T>::infinity());
      std::fill_n(taps + first, columns.size(), none);
      visit_row(plane, row, columns, [=](int64_t result, int64_t pixel, Tap tap) {
        const T value = image[pixel];
        const int wins = int{value > maxima[result]} | int{std::isnan(value)} | int{taps[result] == none};
        maxima[result] = either(wins != 0, value, maxima[result]);
        taps[result] = either(wins != 0, tap, taps[result]);
      });
    };
    const Extent done = find_inner_maxima(image, maxima, taps, plane, row);
    one_by_one({0, done.begin});
    one_by_one({done.end, layout_.result_width});
  }

  /// Of neighbouring windows side by side, where none reaches past an end of the row. Gives the columns that it did.
  Extent find_inner_maxima(T* image, T* maxima, Tap* taps, int64_t plane, int64_t row) const {
    const Extent rows = taps_inside(window_.down, row, layout_.height);
    const Extent columns{reached_.front().begin, reached_.back().end};
    if (rows.size() == 0 || columns.size() < 4) return {};
    const WindowAxis& across = window_.along;
    const int64_t result = first_result(plane, row) + columns.begin;
    loops_.maxima({.count = 1,
                   .channels = columns.size(),
                   .image = image + first_pixel(plane, tap_position(window_.down, row, rows.begin)) +
                            tap_position(across, columns.begin, 0),
                   .rows = rows.size(),
                   .row_step = window_.down.dilation * layout_.width,
                   .columns = across.size,
                   .column_step = across.dilation,
                   .results = maxima + result,
                   .taps = taps + result,
                   .has_wide_taps = sizeof(Tap) > 1,
                   .first_tap = rows.begin * across.size,
                   .taps_in_a_row = across.size,
                   .channel_step = across.stride});
    return columns;
  }

  /// Gives the offsets of an output pixel and of an image pixel in its window. Each window sees its taps in order.
  template <class Visit>
  void visit_row(int64_t plane, int64_t row, Extent columns, Visit visit) const {
    const WindowAxis across = window_.along;
    const int64_t results = first_result(plane, row);
    const Extent rows = taps_inside(window_.down, row, layout_.height);
    for (int64_t down = rows.begin; down < rows.end; ++down) {
      const int64_t pixels = first_pixel(plane, tap_position(window_.down, row, down));
      for (int64_t along = 0; along < across.size; ++along) {
        const auto tap = static_cast<Tap>(down * across.size + along);
        const int64_t end = std::min(reached_[along].end, columns.end);
        for (int64_t column = std::max(reached_[along].begin, columns.begin); column < end; ++column) {
          visit(results + column, pixels + tap_position(across, column, along), tap);
        }
      }
    }
  }

  const PoolingLoops<T>& loops_ = loops_in<T>(pooling_loops());
  OpKind kind_;
  Window window_;
  PoolLayout layout_;
  bool reads_taps_;
  std::vector<Extent> reached_;       ///< For each tap along a row, the columns for which it lies in the image.
  std::vector<int64_t> tap_offsets_;  ///< From the window's place without padding.
};

/// Pools images with channels first a vector of planes at a time, which it turns round to make the channels last.
template <class T, class Tap>
class TurnedPoolingKernel final : public Kernel {
 public:
  static constexpr int64_t together = 16;

  explicit TurnedPoolingKernel(const Op& op)
      : planes_(PoolLayout(op).planes),
        input_area_(element_count(op.inputs[0].shape) / planes_),
        output_area_(element_count(op.outputs[0].shape) / planes_),
        writes_taps_(op.kind == OpKind::MaxPool),
        group_(for_one_group(op)) {}

  void run(const Word* arguments, void* /*workspace*/) const override {
    const int64_t elements = together * (input_area_ + output_area_);
    parallel_for(ceil_div(planes_, together), 4 * elements, [&](int64_t begin, int64_t end) {
      T* const in = static_cast<T*>(
          thread_scratch(ScratchUse::Packing, elements * sizeof(T) + together * output_area_ * sizeof(Tap)));
      T* const out = in + together * input_area_;
      const Tap* const taps = reinterpret_cast<Tap*>(in + elements);
      for (int64_t first = begin * together; first < std::min(end * together, planes_); first += together) {
        const int64_t count = std::min(planes_ - first, together);
        if (count < together) std::fill(in, out, 0);
        loops_.transpose(in, together, arguments[0].pointer<T>() + first * input_area_, input_area_, count,
                         input_area_);
        group_.run(std::array{Word::of(in), Word::of(out), Word::of(taps)}.data(), nullptr);
        loops_.transpose(arguments[1].pointer<T>() + first * output_area_, output_area_, out, together, output_area_,
                         count);
        for (int64_t plane = 0; writes_taps_ && plane < count; ++plane) {
          Tap* const to = arguments[2].pointer<Tap>() + (first + plane) * output_area_;
          for (int64_t i = 0; i < output_area_; ++i) to[i] = taps[i * together + plane];
        }
      }
    });
  }

 private:
  static Op for_one_group(Op op) {
    op.window.channels_last = true;
    for (std::size_t i = 0; i < argument_count(op); ++i) {
      Shape& shape = operand_at(op, i).shape;
      shape = {1, together, shape[2], shape[3]};
    }
    return op;
  }

  const PoolingLoops<T>& loops_ = loops_in<T>(pooling_loops());
  int64_t planes_;
  int64_t input_area_;
  int64_t output_area_;
  bool writes_taps_;
  PoolingKernel<T, Tap> group_;
};

/// Whether the loops along a row would be slower than two transposes. Large planes need more of them to share among
/// threads.
bool gains_from_turning(const Op& op) {
  const PoolLayout layout(op);
  constexpr int64_t largest_plane = 1 << 14;
  const int64_t area = std::max(layout.height * layout.width, layout.result_height * layout.result_width);
  if (layout.lanes > 1 || op.inputs.size() > 1 || layout.planes < 8 ||
      area > std::min(128 * layout.planes, largest_plane))
    return false;
  const WindowAxis& along = op.window.along;
  return op.kind != OpKind::MaxPool || layout.result_width < 12 || along.padding > 0 || along.size > along.stride;
}

template <class T, class Tap>
Prepared prepare_pooling_of(const Op& op) {
  if (gains_from_turning(op)) return {.kernel = std::make_shared<TurnedPoolingKernel<T, Tap>>(op)};
  return {.kernel = std::make_shared<PoolingKernel<T, Tap>>(op)};
}

/// Pools one sample at a time in float32.
class HalfPoolingKernel final : public Kernel {
 public:
  explicit HalfPoolingKernel(const Op& op) : op_(op) {
    Op one = op;
    for (std::vector<Operand>* side : {&one.inputs, &one.outputs}) {
      for (Operand& operand : *side) operand.shape[0] = 1;
      side->front().dtype = float32;
    }
    sample_ = prepare_pooling(one);
    counts_ = {element_count(one.inputs[0].shape), element_count(one.outputs[0].shape)};
  }

  int64_t scratch_elements() const { return counts_[0] + counts_[1]; }

  void run(const Word* arguments, void* /*workspace*/) const override {
    const std::size_t output = op_.inputs.size();
    parallel_for(op_.shape[0], 4 * scratch_elements(), [&](int64_t begin, int64_t end) {
      auto* const in = static_cast<float*>(thread_scratch(ScratchUse::Kernel, scratch_elements() * sizeof(float)));
      float* const out = in + counts_[0];
      for (int64_t sample = begin; sample < end; ++sample) {
        std::array<Word, 3> words{};
        for (std::size_t i = 0; i < argument_count(op_); ++i) {
          const Operand& operand = operand_at(op_, i);
          words[i] = advanced(arguments[i], operand, sample * (element_count(operand.shape) / op_.shape[0]));
        }
        widen_({in, 0, 1}, {std::exchange(words[0], Word::of(in)).pointer(), 0, 1}, 1, counts_[0]);
        void* const results = std::exchange(words[output], Word::of(out)).pointer();
        cpu::run(sample_, words.data(), nullptr);
        narrow_({results, 0, 1}, {out, 0, 1}, 1, counts_[1]);
      }
    });
  }

 private:
  Op op_;
  MatrixCopy widen_ = matrix_loops(op_.inputs[0].dtype).widen;
  MatrixCopy narrow_ = matrix_loops(op_.outputs[0].dtype).narrow;
  Prepared sample_;
  std::array<int64_t, 2> counts_{};  ///< Of a sample's input and output.
};

}  // namespace

Prepared prepare_pooling(const Op& op) {
  const DType dtype = op.inputs[0].dtype;
  const auto is_narrow = [](DType type) { return is_half(type) || type == float32; };
  if (is_narrow(dtype) && is_narrow(op.outputs[0].dtype) && (dtype != float32 || op.outputs[0].dtype != float32)) {
    const auto kernel = std::make_shared<HalfPoolingKernel>(op);
    if (kernel->scratch_elements() <= 1 << 22) return {kernel};
    return {.refusal = "each thread would keep a large copy of a sample"};
  }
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
