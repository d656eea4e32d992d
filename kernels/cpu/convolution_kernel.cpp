// Convolutions as products with the unfolded image, one tile of output pixels at a time.

#include "core/fail.hpp"
#include "kernels/cpu/gemm/blas_gemm.hpp"
#include "kernels/cpu/gemm/parallel_gemm.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/memory.hpp"
#include "kernels/cpu/simd/instruction_set.hpp"
#include "kernels/ir/windows.hpp"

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
        weights_(result_[1] * depth_),
        tile_(std::min(std::max(tile_elements / (depth_ + filters_) / 64 * 64, least_tile), pixels_)),
        unit_(pixels_in_unit()),
        batches_(batch_count()) {}

  bool fits_loops() const { return loops_ != nullptr || std::max(depth_, result_[1]) <= INT_MAX; }
  std::size_t workspace_bytes() const {
    return kind_ == OpKind::ConvolutionWeightGradient ? (batches_ - 1) * weights_ * sizeof(T) : 0;
  }

  void run(const Word* arguments, void* workspace) const override {
    T* const weight = arguments[roles_.weight].pointer<T>();
    T* const partials = static_cast<T*>(workspace);
    // With few batches, or with OpenBLAS, the threads share each product instead.
    const int64_t threads = threads_for(gemm_cost(pixels_, result_[1], depth_));
    share_among(loops_ != nullptr && 2 * batches_ > threads ? threads : 1, batches_, [&](int64_t begin, int64_t end) {
      for (int64_t batch = begin; batch < end; ++batch) {
        const bool is_partial = kind_ == OpKind::ConvolutionWeightGradient && batch > 0;
        run_batch(arguments, start_of(batch), start_of(batch + 1),
                  is_partial ? partials + (batch - 1) * weights_ : weight);
      }
    });
    if (workspace_bytes() == 0) return;
    parallel_for(weights_, 4 * batches_, [&](int64_t begin, int64_t end) {
      for (const T* partial = partials; partial != partials + (batches_ - 1) * weights_; partial += weights_) {
        for (int64_t i = begin; i < end; ++i) weight[i] += partial[i];
      }
    });
  }

 private:
  static constexpr int64_t tile_elements = 1 << 16;
  static constexpr int64_t least_tile = 256;

  struct Tile {
    int64_t first;  ///< Pixels are counted through the whole batch.
    int64_t count;
    int64_t group;
    T* image;
    T* columns;
    bool adds;  ///< To the gradient of the weights, which earlier tiles have begun.
  };

  /// Some of a tile's pixels: whole rows of one sample, or a part of one row.
  struct Run {
    int64_t sample;
    Extent rows;
    Extent columns;
    int64_t in_tile;
  };

  /// For the image's gradient, whole samples: the tiles of one fold into the same elements.
  int64_t pixels_in_unit() const {
    const int64_t plane = result_[2] * result_[3];
    return kind_ == OpKind::ConvolutionImageGradient ? std::max<int64_t>(tile_ / plane, 1) * plane : tile_;
  }

  /// A batch of tiles is one thread's work. The shapes alone decide the batches, and so the order of each sum.
  int64_t batch_count() const {
    constexpr int64_t partial_elements = 1 << 20;
    const int64_t units = ceil_div(pixels_, unit_);
    if (kind_ != OpKind::ConvolutionWeightGradient) return units;
    return std::min(units, std::clamp<int64_t>(partial_elements / weights_, 1, 16));
  }
  int64_t start_of(int64_t batch) const {
    const int64_t units = ceil_div(pixels_, unit_);
    return std::min((batches_ == units ? batch : units * batch / batches_) * unit_, pixels_);
  }

  void run_batch(const Word* arguments, int64_t begin, int64_t end, T* weight) const {
    T* const image = arguments[roles_.image].pointer<T>();
    T* const columns = static_cast<T*>(thread_scratch(ScratchUse::Kernel, (depth_ + filters_) * tile_ * sizeof(T)));
    if (kind_ == OpKind::ConvolutionImageGradient) {
      const auto sample_at = [&](int64_t pixel) {
        return image + pixel / (result_[2] * result_[3]) * image_[1] * image_[2] * image_[3];
      };
      std::fill(sample_at(begin), sample_at(end), 0);
    }
    for (int64_t first = begin; first < end; first += tile_) {
      for (int64_t group = 0; group < window_.groups; ++group) {
        run_tile({first, std::min(tile_, end - first), group, image, columns, first > begin}, weight,
                 arguments[roles_.result].pointer<T>());
      }
    }
  }

  /// Pixels are the rows of both `columns` and `outputs`. With channels first they lie transposed, and since a tile
  /// crosses samples, its outputs pass through scratch memory.
  void run_tile(const Tile& tile, T* weight, T* result) const {
    const bool is_staged = !window_.channels_last;
    const Matrix<T> filters{weight + tile.group * filters_ * depth_, depth_};
    const Matrix<T> columns = is_staged ? Matrix<T>{tile.columns, 1, tile.count} : Matrix<T>{tile.columns, depth_};
    const Matrix<T> outputs = is_staged
                                  ? Matrix<T>{tile.columns + depth_ * tile.count, 1, tile.count}
                                  : Matrix<T>{result + tile.first * result_[1] + tile.group * filters_, result_[1]};
    if (kind_ == OpKind::Convolution) {
      move_taps<false>(tile);
      multiply<T>(loops_, {tile.count, filters_, depth_, columns, filters.transposed(), outputs});
      if (is_staged) move_outputs(tile, outputs.first, result);
      return;
    }
    if (is_staged) move_outputs(tile, outputs.first, result);
    if (kind_ == OpKind::ConvolutionImageGradient) {
      multiply<T>(loops_, {tile.count, depth_, filters_, outputs, filters, columns});
      move_taps<true>(tile);
    } else {
      move_taps<false>(tile);
      multiply<T>(loops_, {filters_, depth_, tile.count, outputs.transposed(), columns, filters,
                           tile.adds ? filters : Matrix<T>{}});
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
    const auto [height, width] = std::pair(result_[2], result_[3]);
    for (int64_t in_tile = begin; in_tile < end;) {
      const auto [line, column] = std::pair((tile.first + in_tile) / width, (tile.first + in_tile) % width);
      const int64_t columns = std::min(width - column, end - in_tile);
      const int64_t row = line % height;
      const int64_t rows = columns == width ? std::min(height - row, (end - in_tile) / width) : 1;
      visit(Run{line / height, {row, row + rows}, {column, column + columns}, in_tile});
      in_tile += rows * columns;
    }
  }

  /// Copies lines from the image to the columns, or if it `folds`, adds the other way.
  template <bool folds>
  void move(const Matrix<T>& image, const Matrix<T>& columns, int64_t lines, int64_t length) const {
    const auto& [to, from] = folds ? std::pair(image, columns) : std::pair(columns, image);
    if (image.column_step == 1) return move_lines_(to.first, to.row_step, from.first, from.row_step, lines, length);
    for (int64_t line = 0; line < lines; ++line) {
      for (int64_t i = 0; i < length; ++i)
        *to.at(line, i) = folds ? *to.at(line, i) + *from.at(line, i) : *from.at(line, i);
    }
  }

  template <bool folds>
  void move_taps(const Tile& tile) const {
    if (!window_.channels_last) {
      return parallel_for(channels_, tap_count(window_) * tile.count, [&](int64_t begin, int64_t end) {
        const int64_t each = tap_count(window_) * tile.count;
        if (!folds) std::fill(tile.columns + begin * each, tile.columns + end * each, 0);
        for_each_run(tile, 0, tile.count, [&](const Run& run) { move_planes<folds>(tile, run, {begin, end}); });
      });
    }
    const auto move_pixels = [&](int64_t begin, int64_t end) {
      for_each_run(tile, begin, end, [&](const Run& run) {
        T* line = tile.columns + run.in_tile * depth_;
        for (int64_t row = run.rows.begin; row < run.rows.end; ++row) {
          for (int64_t column = run.columns.begin; column < run.columns.end; ++column, line += depth_) {
            move_pixel<folds>(tile, run.sample, row, column, line);
          }
        }
      });
    };
    // Neighbouring pixels fold into the same elements.
    folds ? move_pixels(0, tile.count) : parallel_for(tile.count, depth_, move_pixels);
  }

  template <bool folds>
  void move_planes(const Tile& tile, const Run& run, const Extent& channels) const {
    const auto within = [](const Extent& a, const Extent& b) {
      return Extent{std::max(a.begin, b.begin), std::min(a.end, b.end)};
    };
    for (int64_t down = 0, tap = 0; down < window_.down.size; ++down) {
      const Extent rows = within(run.rows, outputs_inside(window_.down, down, result_[2], image_[2]));
      for (int64_t along = 0; along < window_.along.size; ++along, ++tap) {
        const Extent columns = within(run.columns, outputs_inside(window_.along, along, result_[3], image_[3]));
        if (rows.size() <= 0 || columns.size() <= 0) continue;
        const int64_t in_plane = tap_position(window_.down, rows.begin, down) * image_[3] +
                                 tap_position(window_.along, columns.begin, along);
        const int64_t in_tile =
            run.in_tile + (rows.begin - run.rows.begin) * result_[3] + columns.begin - run.columns.begin;
        for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
          const int64_t plane = run.sample * image_[1] + tile.group * channels_ + channel;
          move<folds>({tile.image + plane * image_[2] * image_[3] + in_plane, window_.down.stride * image_[3],
                       window_.along.stride},
                      {tile.columns + (channel * tap_count(window_) + tap) * tile.count + in_tile, result_[3]},
                      rows.size(), columns.size());
        }
      }
    }
  }

  template <bool folds>
  void move_pixel(const Tile& tile, int64_t sample, int64_t row, int64_t column, T* line) const {
    const Extent rows = taps_inside(window_.down, row, image_[2]);
    const Extent taps = taps_inside(window_.along, column, image_[3]);
    if (!folds && rows.size() * taps.size() < tap_count(window_)) std::fill_n(line, depth_, 0);
    // Without groups or dilation, the taps of a row are neighbours on both sides.
    const int64_t joined = window_.groups == 1 && window_.along.dilation == 1 ? taps.size() : 1;
    const int64_t first_row = sample * image_[2] + tap_position(window_.down, row, rows.begin);
    for (int64_t along = taps.begin; along < taps.end && rows.size() > 0; along += joined) {
      const int64_t pixel = first_row * image_[3] + tap_position(window_.along, column, along);
      move<folds>(
          {tile.image + pixel * image_[1] + tile.group * channels_, window_.down.dilation * image_[3] * image_[1]},
          {line + (rows.begin * window_.along.size + along) * channels_, window_.along.size * channels_}, rows.size(),
          joined * channels_);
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
  int64_t weights_;
  int64_t tile_;
  int64_t unit_;  ///< The pixels that a batch holds a multiple of.
  int64_t batches_;
  const GemmLoopSet* loops_ = loops_for_gemm(pixels_, filters_, depth_);
  LineLoop move_lines_ = vector_loops().lines(dtype_of<T>, kind_ == OpKind::ConvolutionImageGradient);
};

template <class T>
Prepared prepare_convolution_of(const Op& op) {
  const auto kernel = std::make_shared<ConvolutionKernel<T>>(op);
  if (!kernel->fits_loops()) return {.refusal = too_large_for_blas};
  return {kernel, kernel->workspace_bytes()};
}

}  // namespace

Prepared prepare_convolution(const Op& op) {
  const DType dtype = op.outputs[0].dtype;
  if (dtype != float32 && dtype != float64) return {.refusal = text("there is no {} product", dtype)};
  return dtype == float32 ? prepare_convolution_of<float>(op) : prepare_convolution_of<double>(op);
}

}  // namespace tenon::detail::cpu
