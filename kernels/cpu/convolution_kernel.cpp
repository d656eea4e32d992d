// Convolutions as products with the unfolded image, one tile of output pixels at a time.

#include "kernels/cpu/blas.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/thread_pool.hpp"
#include "kernels/fail.hpp"
#include "kernels/windows.hpp"

#include <climits>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

template <class T>
class ConvolutionKernel final : public Kernel {
 public:
  explicit ConvolutionKernel(const Op& op)
      : kind_(op.kind),
        roles_(op.kind),
        window_(op.window),
        image_(operand_at(op, roles_.image).shape),
        result_(operand_at(op, roles_.result).shape),
        channels_(image_[1] / window_.groups),
        filters_(result_[1] / window_.groups),
        depth_(channels_ * tap_count(window_)),
        pixels_(result_[0] * result_[2] * result_[3]),
        tile_(std::min(std::max(tile_elements / (depth_ + filters_), least_tile), pixels_)) {}

  bool fits_blas() const { return std::max(depth_, result_[1]) <= INT_MAX; }
  std::size_t workspace_bytes() const { return (depth_ + filters_) * tile_ * sizeof(T); }

  void run(const Word* arguments, void* workspace) const override {
    T* const image = arguments[roles_.image].pointer<T>();
    if (kind_ == OpKind::ConvolutionImageGradient) std::fill_n(image, element_count(image_), 0);
    for (int64_t first = 0; first < pixels_; first += tile_) {
      for (int64_t group = 0; group < window_.groups; ++group) {
        run_tile({first, std::min(tile_, pixels_ - first), group, image, static_cast<T*>(workspace)},
                 arguments[roles_.weight].pointer<T>(), arguments[roles_.result].pointer<T>());
      }
    }
  }

 private:
  static constexpr int64_t tile_elements = 1 << 19;
  static constexpr int64_t least_tile = 128;

  struct Tile {
    int64_t first;  ///< Pixels are counted through the whole batch.
    int64_t count;
    int64_t group;
    T* image;
    T* columns;
  };

  /// A tile's pixels within one output row.
  struct Run {
    int64_t sample;
    int64_t row;
    Extent columns;
    int64_t in_tile;
  };

  struct Factor {
    T* first;
    int64_t leading;
    bool transposed;

    Factor flipped() const { return {first, leading, !transposed}; }
  };

  static void multiply(const Factor& out, const Factor& a, const Factor& b, const std::array<int64_t, 3>& sizes,
                       bool adds = false) {
    const auto flag = [&](const Factor& x) { return x.transposed == out.transposed ? CblasNoTrans : CblasTrans; };
    const auto size = [](int64_t value) { return static_cast<blasint>(value); };
    gemm<T>(out.transposed ? CblasColMajor : CblasRowMajor, flag(a), flag(b), size(sizes[0]), size(sizes[1]),
            size(sizes[2]), 1, a.first, size(a.leading), b.first, size(b.leading), adds ? 1 : 0, out.first,
            size(out.leading));
  }

  /// Pixels are the rows of both `columns` and `outputs`. With channels first they lie transposed, and since a tile
  /// crosses samples, its outputs pass through the workspace.
  void run_tile(const Tile& tile, T* weight, T* result) const {
    const bool is_staged = !window_.channels_last;
    const Factor filters{weight + tile.group * filters_ * depth_, depth_, false};
    const Factor columns{tile.columns, is_staged ? tile.count : depth_, is_staged};
    const Factor outputs = is_staged
                               ? Factor{tile.columns + depth_ * tile.count, tile.count, true}
                               : Factor{result + tile.first * result_[1] + tile.group * filters_, result_[1], false};
    if (kind_ == OpKind::Convolution) {
      move_taps<false>(tile);
      multiply(outputs, columns, filters.flipped(), {tile.count, filters_, depth_});
      if (is_staged) move_outputs(tile, outputs.first, result);
      return;
    }
    if (is_staged) move_outputs(tile, outputs.first, result);
    if (kind_ == OpKind::ConvolutionImageGradient) {
      multiply(columns, outputs, filters, {tile.count, depth_, filters_});
      move_taps<true>(tile);
    } else {
      move_taps<false>(tile);
      multiply(filters, outputs.flipped(), columns, {filters_, depth_, tile.count}, tile.first > 0);
    }
  }

  void move_outputs(const Tile& tile, T* staged, T* result) const {
    const int64_t plane = result_[2] * result_[3];
    for (int64_t done = 0; done < tile.count;) {
      const auto [sample, pixel] = std::pair((tile.first + done) / plane, (tile.first + done) % plane);
      const int64_t count = std::min(plane - pixel, tile.count - done);
      for (int64_t filter = 0; filter < filters_; ++filter) {
        T* const home = result + (sample * result_[1] + tile.group * filters_ + filter) * plane + pixel;
        T* const copy = staged + filter * tile.count + done;
        kind_ == OpKind::Convolution ? std::copy_n(copy, count, home) : std::copy_n(home, count, copy);
      }
      done += count;
    }
  }

  /// For pixels `begin` to `end` of the tile.
  template <class Visit>
  void for_each_run(const Tile& tile, int64_t begin, int64_t end, const Visit& visit) const {
    const int64_t line = (tile.first + begin) / result_[3];
    Run run{line / result_[2], line % result_[2], {(tile.first + begin) % result_[3]}, begin};
    while (run.in_tile < end) {
      run.columns.end = std::min(result_[3], run.columns.begin + end - run.in_tile);
      visit(run);
      run.in_tile += run.columns.size();
      run.columns.begin = 0;
      if (++run.row == result_[2]) run = {run.sample + 1, 0, run.columns, run.in_tile};
    }
  }

  /// Copies from the image to the columns, or if it `folds`, adds the other way.
  template <bool folds>
  static void move(T* __restrict image, int64_t step, T* __restrict columns, int64_t count) {
    const auto move_one = [](T& pixel, T& column) { folds ? pixel += column : column = pixel; };
    if (step == 1) {
      for (int64_t i = 0; i < count; ++i) move_one(image[i], columns[i]);
    } else {
      for (int64_t i = 0; i < count; ++i) move_one(image[i * step], columns[i]);
    }
  }

  template <bool folds>
  void move_taps(const Tile& tile) const {
    if (!window_.channels_last) {
      return parallel_for(channels_, tap_count(window_) * tile.count, [&](int64_t begin, int64_t end) {
        for (int64_t channel = begin; channel < end; ++channel) move_plane<folds>(tile, channel);
      });
    }
    const auto move_pixels = [&](int64_t begin, int64_t end) {
      for_each_run(tile, begin, end, [&](const Run& run) {
        for (int64_t i = 0; i < run.columns.size(); ++i) move_pixel<folds>(tile, run, i);
      });
    };
    // Neighbouring pixels fold into the same elements.
    folds ? move_pixels(0, tile.count) : parallel_for(tile.count, depth_, move_pixels);
  }

  template <bool folds>
  void move_plane(const Tile& tile, int64_t channel) const {
    T* line = tile.columns + channel * tap_count(window_) * tile.count;
    for (int64_t down = 0; down < window_.down.size; ++down) {
      for (int64_t along = 0; along < window_.along.size; ++along, line += tile.count) {
        const Extent inside = outputs_inside(window_.along, along, result_[3], image_[3]);
        if (!folds) std::fill_n(line, tile.count, 0);
        for_each_run(tile, 0, tile.count, [&](const Run& run) {
          const int64_t row = tap_position(window_.down, run.row, down);
          const int64_t first = std::max(run.columns.begin, inside.begin);
          const int64_t count = std::min(run.columns.end, inside.end) - first;
          if (row < 0 || row >= image_[2] || count <= 0) return;
          const int64_t plane = run.sample * image_[1] + tile.group * channels_ + channel;
          move<folds>(tile.image + (plane * image_[2] + row) * image_[3] + tap_position(window_.along, first, along),
                      window_.along.stride, line + run.in_tile + first - run.columns.begin, count);
        });
      }
    }
  }

  template <bool folds>
  void move_pixel(const Tile& tile, const Run& run, int64_t in_run) const {
    const int64_t column = run.columns.begin + in_run;
    const Extent rows = taps_inside(window_.down, run.row, image_[2]);
    const Extent taps = taps_inside(window_.along, column, image_[3]);
    T* const line = tile.columns + (run.in_tile + in_run) * depth_;
    if (!folds && rows.size() * taps.size() < tap_count(window_)) std::fill_n(line, depth_, 0);
    // Without groups or dilation, the taps of a row are neighbours on both sides.
    const int64_t joined = window_.groups == 1 && window_.along.dilation == 1 ? taps.size() : 1;
    for (int64_t down = rows.begin; down < rows.end; ++down) {
      const int64_t row = run.sample * image_[2] + tap_position(window_.down, run.row, down);
      for (int64_t along = taps.begin; along < taps.end; along += joined) {
        const int64_t pixel = row * image_[3] + tap_position(window_.along, column, along);
        move<folds>(tile.image + pixel * image_[1] + tile.group * channels_, 1,
                    line + (down * window_.along.size + along) * channels_, joined * channels_);
      }
    }
  }

  OpKind kind_;
  ConvolutionRoles roles_;
  Window window_;
  Shape image_;
  Shape result_;
  int64_t channels_;  ///< In one group, as are the next two.
  int64_t filters_;
  int64_t depth_;
  int64_t pixels_;
  int64_t tile_;
};

template <class T>
Prepared prepare_convolution_of(const Op& op) {
  const auto kernel = std::make_shared<ConvolutionKernel<T>>(op);
  if (!kernel->fits_blas()) return {.refusal = "a size does not fit OpenBLAS's 32-bit integers"};
  return {kernel, kernel->workspace_bytes()};
}

}  // namespace

Prepared prepare_convolution(const Op& op) {
  const DType dtype = op.outputs[0].dtype;
  if (dtype != float32 && dtype != float64) return {.refusal = text("OpenBLAS has no {} product", dtype)};
  return dtype == float32 ? prepare_convolution_of<float>(op) : prepare_convolution_of<double>(op);
}

}  // namespace tenon::detail::cpu
