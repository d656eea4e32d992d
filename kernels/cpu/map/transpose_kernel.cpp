// Memory is quick only in long runs, so a tile is as large as the L2 cache allows: it is read line by line, and
// written in strips that are turned in L1.

#include "kernels/cpu/map/transpose_kernel.hpp"

#include "kernels/cpu/map/prefetching.hpp"
#include "kernels/cpu/memory.hpp"
#include "kernels/cpu/simd/instruction_set.hpp"
#include "kernels/cpu/simd/prefetch.hpp"
#include "kernels/cpu/thread_pool.hpp"

#include <algorithm>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

/// The output's rows lie along memory, and the input's columns.
class TransposeKernel final : public Kernel {
 public:
  TransposeKernel(const Loops& rows, const Loops& columns, int64_t element_bytes)
      : loops_(vector_loops()),
        load_(loops_.load(element_bytes == 4 ? float32 : float64)),
        rows_(rows),
        bytes_(element_bytes),
        width_(columns.count()),
        in_step_(columns.strides[0][0]),
        out_step_(rows.strides[1].back()) {
    const int64_t area = (256 << 10) / bytes_;
    const int64_t side = 1024 / bytes_;
    const int64_t height = rows.sizes.back();
    tile_width_ = even_piece(width_, std::max(side, area / height), 64 / bytes_);
    tile_height_ = even_piece(height, std::min<int64_t>(area / tile_width_, 4096 / bytes_), 64 / bytes_);
  }

  void run(const Word* arguments, void* /*workspace*/) const override {
    const int64_t height = rows_.sizes.back();
    const int64_t across = ceil_div(width_, tile_width_);
    const int64_t tiles = ceil_div(height, tile_height_) * across;
    parallel_for(rows_.count() / height * tiles, tile_width_ * tile_height_ * bytes_, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t row = item % tiles / across * tile_height_;
        const int64_t column = item % across * tile_width_;
        const auto plane = [&](int i) {
          return offset_at(item / tiles, rows_.sizes, rows_.strides[i], rows_.sizes.size() - 1);
        };
        move_tile(arguments[1].pointer() + (plane(1) + row * out_step_ + column) * bytes_,
                  arguments[0].pointer() + (plane(0) + row + column * in_step_) * bytes_,
                  std::min(tile_height_, height - row), std::min(tile_width_, width_ - column));
      }
      finish_streaming();
    });
  }

 private:
  void move_tile(std::byte* out, const std::byte* in, int64_t height, int64_t width) const {
    const int64_t strip_height = 64 / bytes_;
    // An odd number of cache lines keeps the tile's lines in different sets.
    const int64_t line_bytes = (ceil_div(height * bytes_, 64) | 1) * 64;
    auto* const tile = static_cast<std::byte*>(thread_scratch(ScratchUse::Sweeps, width * (line_bytes + 64)));
    std::byte* const strip = tile + width * line_bytes;
    const int64_t lines_ahead = ceil_div(8192, line_bytes);
    for (int64_t line = 0; line < width; ++line) {
      const std::byte* const from = in + line * in_step_ * bytes_;
      for (int64_t at = 0; line + lines_ahead < width && at < height * bytes_; at += 64)
        prefetch(from + lines_ahead * in_step_ * bytes_ + at);
      load_(tile + line * line_bytes, from, {1, 0, height, 1});
    }
    const int64_t row_bytes = width * bytes_;
    for (int64_t row = 0; row < height; row += strip_height) {
      const int64_t count = std::min(strip_height, height - row);
      std::byte* const first = out + row * out_step_ * bytes_;
      // The ends of a run that share their cache lines are not streamed.
      for (int64_t i = 0; i < count && out_step_ != width; ++i) {
        for (const std::byte* end : {first + i * out_step_ * bytes_, first + i * out_step_ * bytes_ + row_bytes}) {
          if (Word::of(end).integer % 64 != 0) prefetch_to_write(end);
        }
      }
      load_(strip, tile + row * bytes_, {count, 1, width, line_bytes / bytes_});
      const int64_t runs = out_step_ == width ? 1 : count;
      for (int64_t i = 0; i < runs; ++i)
        loops_.stream(first + i * out_step_ * bytes_, strip + i * row_bytes, count / runs * row_bytes);
    }
  }

  const VectorLoops& loops_;
  CopyLoop load_;
  Loops rows_;
  int64_t bytes_;
  int64_t width_;
  int64_t in_step_;
  int64_t out_step_;
  int64_t tile_width_ = 1;
  int64_t tile_height_ = 1;
};

}  // namespace

Prepared prepare_transpose(const LoopNest& nest, int64_t element_bytes) {
  constexpr int64_t shortest_side = 32;
  if ((element_bytes != 4 && element_bytes != 8) || nest.columns.strides[1][0] != 1 ||
      nest.rows.strides[0].back() != 1 || std::min(nest.rows.sizes.back(), nest.columns.count()) < shortest_side ||
      nest.rows.count() * nest.columns.count() * element_bytes < least_streamed_bytes)
    return {};
  return {std::make_shared<TransposeKernel>(nest.rows, nest.columns, element_bytes)};
}

}  // namespace tenon::detail::cpu
