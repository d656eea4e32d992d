#pragma once

// Many small products in a half type, as in attention within windows. Their lines seldom start on 16 bytes, so
// neighbouring threads load and store neighbouring elements.

#include "indexing.cuh"
#include "tiles.cuh"

namespace tenon::detail::cuda {

/// The grid's first axis counts the matrices, and the other two count tiles. In each turn of the epilogue a warp takes
/// one row of the tile, or `by_columns` one column, and a lane two elements that lie a warp apart.
template <class T, Lines left_lines, Lines right_lines, int BatchRank, bool by_columns>
class SmallStack {
 public:
  static constexpr int turns = stack_tile / (stack_threads / warp_threads);

  SmallStack(const MatmulPlan& plan, const Divisor* batch_sizes, u32 block) : batch(block, batch_sizes), plan_(plan) {
    const int left = extent(by_columns ? 0 : 1) - lane_number();
    count = (left > 0 ? 1 : 0) + (left > warp_threads ? 1 : 0);
  }

  void multiply(const T* left, const T* right) const {
    const Panel a(0);
    const Panel b(Panel::bytes);
    WarpTile<T, 16, stack_tile> sums{};
#pragma unroll 1
    for (int first = 0; first < static_cast<int>(plan_.depth); first += stack_tile) {
      const int depth = min(static_cast<int>(plan_.depth) - first, stack_tile);
      fetch<left_lines>(a, left, plan_.left, 0, first, depth);
      fetch<right_lines>(b, right, plan_.right, 1, first, depth);
      commit_copies();
      await_copies<0>();
      __syncthreads();
#pragma unroll 1
      for (int step = 0; step < depth; step += 16) {
        sums.template add_product<16>(a.template factor<left_lines>(16 * warp_number(), step),
                                      b.template factor<right_lines>(0, step));
      }
      __syncthreads();
    }
    set_aside(sums, shared_at<float>(0) + 16 * warp_number() * pitch, pitch);
    __syncthreads();
  }

  /// False if the thread has no more elements.
  bool take_turn(int turn) {
    place.at[0] = first_of(0) + (by_columns ? lane_number() : line_in(turn));
    place.at[1] = first_of(1) + (by_columns ? line_in(turn) : lane_number());
    return count > 0 && line_in(turn) < extent(by_columns ? 1 : 0);
  }
  Pack<float, 2> values(int turn) const {
    const int step = by_columns ? pitch : 1;
    const float* const first = shared_at<float>(0) + line_in(turn) * (by_columns ? 1 : pitch) + lane_number() * step;
    return {{first[0], first[count > 1 ? warp_threads * step : 0]}};
  }

  Point<BatchRank> batch;
  Point<2> place;
  int count;

 private:
  using Panel = SharedTile<T, stack_tile, stack_tile>;
  static constexpr int pitch = stack_tile + 8;
  static_assert(stack_tile * pitch * sizeof(float) <= 2 * Panel::bytes);

  static int line_in(int turn) { return turn * (stack_threads / warp_threads) + warp_number(); }
  static int first_of(int axis) { return (axis == 0 ? blockIdx.y : blockIdx.z) * stack_tile; }
  /// From the tile's start to the matrix's end.
  int extent(int axis) const { return static_cast<int>((axis == 0 ? plan_.left : plan_.right).size) - first_of(axis); }

  template <Lines lines>
  void fetch(const Panel& panel, const T* matrix, const Side& side, int axis, int first, int depth) const {
    constexpr bool is_along = lines == Lines::AlongDepth;
    matrix += first_of(axis) * side.stride + first * side.depth_stride;
    const i64 line_step = is_along ? side.stride : side.depth_stride;
    const int line_count = is_along ? extent(axis) : depth;
    const int length = is_along ? depth : extent(axis);
    if (line_step % Panel::run == 0 && Pack<T, Panel::run>::is_aligned(matrix)) {
      return panel.template fetch_aligned<stack_threads>(
          [&](int own, int further) { return matrix + (own + further) * line_step; }, line_count, length);
    }
    constexpr int together = stack_threads / stack_tile;
    const int place = threadIdx.x % stack_tile;
    const int lines_read = place < length ? line_count : 0;
    const T* from = matrix + threadIdx.x / stack_tile * line_step + place;
#pragma unroll 16
    for (int turn = 0; turn < stack_tile / together; ++turn, from += together * line_step) {
      const int line = turn * together + threadIdx.x / stack_tile;
      *panel.at(line, place) = line < lines_read ? *from : T{};
    }
  }

  const MatmulPlan& plan_;
};

}  // namespace tenon::detail::cuda
