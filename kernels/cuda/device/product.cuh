#pragma once

// Small matrix products, which are bound by latency. A block makes one small square tile, so that there are many
// blocks. Its threads form groups that each hold the whole tile, 4 by 4 to a thread, and take turns along the depth.
// The groups' sums meet in shared memory, which leaves each thread with neighbouring elements for the epilogue.

#include "pack.cuh"

namespace tenon::detail::cuda {

/// Carries one side's panels from global memory, through registers, to shared memory, where the depth is outermost.
template <class T, int Tile>
class PanelReader {
 public:
  static constexpr int pitch = Tile + 4;

  PanelReader(const T* matrix, const Side& side, u32 tile) : depth_stride_(side.depth_stride) {
    // Either way a warp reads whole sectors and writes to different banks.
    const bool along_depth = side.depth_stride == 1;
    position_ = along_depth ? threadIdx.x / 8 % Tile : threadIdx.x % Tile;
    first_ = along_depth ? threadIdx.x % 8 + threadIdx.x / (8 * Tile) * 8 : threadIdx.x / Tile;
    line_ = matrix + min(i64{tile} * Tile + position_, side.size - 1) * side.stride;
  }

  void fetch(i64 begin, int depth) {
    const T* from = line_ + (begin + first_) * depth_stride_;
#pragma unroll
    for (int i = 0; i < count; ++i) held_[i] = first_ + i * step < depth ? from[i * step * depth_stride_] : T{};
  }

  void share(T* panel) const {
#pragma unroll
    for (int i = 0; i < count; ++i) panel[(first_ + i * step) * pitch + position_] = held_[i];
  }

 private:
  static constexpr int count = panel_elements / block_threads;
  static constexpr int step = block_threads / Tile;

  const T* line_;
  i64 depth_stride_;
  int position_;
  int first_;
  T held_[count];
};

template <class T, int Tile, int BatchRank>
class Product {
 public:
  static constexpr int width = Tile * Tile / block_threads;
  using Result = Pack<T, width>;

  Product(const ProductPlan& plan, const Divisor* batch_sizes, u32 block) : plan_(plan) {
    const u32 parts = plan.stage == Stage::Split ? plan.parts : 1;
    tile_ = block / parts;
    part_ = block % parts;
    const u32 strip = tile_ / static_cast<u32>(plan.right.tiles);
    const u32 matrix = strip / static_cast<u32>(plan.left.tiles);
    right_tile_ = tile_ - strip * plan.right.tiles;
    left_tile_ = strip - matrix * plan.left.tiles;
    batch = Point<BatchRank>(matrix, batch_sizes);
    const i64 row = i64{left_tile_} * Tile + threadIdx.x * width / Tile;
    const i64 column = i64{right_tile_} * Tile + threadIdx.x * width % Tile;
    const bool inside = row < plan.left.size && column < plan.right.size;
    place.at[0] = inside ? row : 0;
    place.at[1] = inside ? column : 0;
    count = min(plan.right.size - place.at[1], i64{width});
    finishes = inside && plan.stage != Stage::Split;
  }

  Result compute(const T* left, const T* right, T* partials) const {
    partials += (tile_ * plan_.parts * block_threads + threadIdx.x) * width;
    if (plan_.stage == Stage::Join) return sum(partials, plan_.parts);
    const Result result = multiply(left, right);
    if (plan_.stage == Stage::Split) result.store(partials + i64{part_} * Tile * Tile);
    return result;
  }

  Point<BatchRank> batch;
  Point<2> place;
  int count;
  bool finishes;  ///< Whether this thread runs the epilogue.

 private:
  using Reader = PanelReader<T, Tile>;
  using Four = Pack<T, 4>;

  static constexpr int panel_depth = panel_elements / Tile;
  static constexpr int group_threads = Tile * Tile / 16;
  static constexpr int groups = block_threads / group_threads;

  /// Adds this thread's elements of `tiles` consecutive tiles.
  static Result sum(const T* first, int tiles) {
    Result total{};
#pragma unroll 8
    for (int tile = 0; tile < tiles; ++tile) {
      Result term;
      term.load(first + tile * Tile * Tile);
#pragma unroll
      for (int i = 0; i < width; ++i) total.at[i] += term.at[i];
    }
    return total;
  }

  Result multiply(const T* left, const T* right) const {
    __shared__ alignas(16) T shared[2 * panel_depth * Reader::pitch];
    T* const right_panel = shared + panel_depth * Reader::pitch;
    const int group = threadIdx.x / group_threads;
    const int row = threadIdx.x % group_threads / (Tile / 4) * 4;
    const int column = threadIdx.x % (Tile / 4) * 4;
    Reader left_reader(left, plan_.left, left_tile_);
    Reader right_reader(right, plan_.right, right_tile_);
    const i64 begin = part_ * plan_.part_depth;
    const i64 end = min(begin + plan_.part_depth, plan_.depth);

    // Each round asks for the next panels before it multiplies those that the last round shared.
    Four sums[4] = {};
    int shared_depth = 0;
#pragma unroll 1
    for (i64 next = begin;; next += panel_depth) {
      const int next_depth = min(end - next, i64{panel_depth});
      left_reader.fetch(next, next_depth);
      right_reader.fetch(next, next_depth);
#pragma unroll 4
      for (int k = group; k < shared_depth; k += groups) {
        Four a, b;
        a.load(shared + k * Reader::pitch + row);
        b.load(right_panel + k * Reader::pitch + column);
#pragma unroll
        for (int i = 0; i < 16; ++i) sums[i / 4].at[i % 4] = fma(a.at[i / 4], b.at[i % 4], sums[i / 4].at[i % 4]);
      }
      __syncthreads();
      if (next_depth <= 0) break;
      left_reader.share(shared);
      right_reader.share(right_panel);
      shared_depth = next_depth;
      __syncthreads();
    }

#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i].store(shared + (group * Tile + row + i) * Tile + column);
    __syncthreads();
    return sum(shared + threadIdx.x * width, groups);
  }

  const ProductPlan& plan_;
  u32 tile_;
  u32 part_;
  u32 left_tile_;
  u32 right_tile_;
};

}  // namespace tenon::detail::cuda
