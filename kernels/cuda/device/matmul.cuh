#pragma once

// Small matrix products, which are bound by latency. A block makes one small square tile, so that there are many
// blocks. Its threads form groups that each hold the whole tile, 4 by 4 to a thread, and take turns along the depth.
// The groups' sums meet in shared memory, which leaves each thread with neighbouring elements for the epilogue.

#include "panel.cuh"

namespace tenon::detail::cuda {

/// The grid's first axis counts the matrices and the parts of their depth; the other two count tiles.
template <class T, int Tile, Lines left_lines, Lines right_lines, int BatchRank>
class MatmulTile {
 public:
  static constexpr int width = Tile * Tile / block_threads;
  using Result = Pack<T, width>;

  MatmulTile(const MatmulPlan& plan, const Divisor* batch_sizes, u32 block) : plan_(plan) {
    const int part_bits = plan.stage == Stage::Split ? plan.part_bits : 0;
    matrix_ = block >> part_bits;
    part_ = block - (matrix_ << part_bits);
    batch = Point<BatchRank>(matrix_, batch_sizes);
    const i64 row = blockIdx.y * Tile + threadIdx.x * width / Tile;
    const i64 column = blockIdx.z * Tile + threadIdx.x * width % Tile;
    const bool inside = row < plan.left.size && column < plan.right.size;
    place.at[0] = inside ? row : 0;
    place.at[1] = inside ? column : 0;
    count = min(plan.right.size - place.at[1], i64{width});
    finishes = inside && plan.stage != Stage::Split;
    compute_now(count, place.at[0], place.at[1]);
  }

  Result compute(const T* left, const T* right, T* partials) const {
    const u32 tile = (matrix_ * gridDim.y + blockIdx.y) * gridDim.z + blockIdx.z;
    partials += ((i64{tile} << plan_.part_bits) * block_threads + threadIdx.x) * width;
    if (plan_.stage == Stage::Join) return sum(partials, 1 << plan_.part_bits);
    const Result result = multiply(left, right);
    if (plan_.stage == Stage::Split) result.store(partials + i64{part_} * Tile * Tile);
    return result;
  }

  Point<BatchRank> batch;
  Point<2> place;
  int count;
  bool finishes;  ///< Whether this thread runs the epilogue.

 private:
  using LeftPanel = Panel<T, Tile, left_lines>;
  using RightPanel = Panel<T, Tile, right_lines>;

  static constexpr int panel_depth = panel_elements / Tile;
  static constexpr int group_threads = Tile * Tile / 16;
  static constexpr int groups = block_threads / group_threads;
  static constexpr int stages = 16 / sizeof(T);
  static constexpr int stage_elements = LeftPanel::elements + RightPanel::elements;

  /// Adds this thread's elements of `tiles` consecutive tiles.
  static Result sum(const T* first, int tiles) {
    Result total{};
#pragma unroll 16
    for (int tile = 0; tile < tiles; ++tile) {
      Result term;
      term.load(first + tile * Tile * Tile);
#pragma unroll
      for (int i = 0; i < width; ++i) total.at[i] += term.at[i];
    }
    return total;
  }

  Result multiply(const T* left, const T* right) const {
    __shared__ alignas(16) T shared[stages * stage_elements];
    const int group = threadIdx.x / group_threads;
    const int row = threadIdx.x % group_threads / (Tile / 4) * 4;
    const int column = threadIdx.x % (Tile / 4) * 4;
    const i64 begin = part_ * plan_.part_depth;
    const int depth = min(plan_.part_depth, plan_.depth - begin);
    LeftPanel left_panel(left, plan_.left, blockIdx.y, begin);
    RightPanel right_panel(right, plan_.right, blockIdx.z, begin);

    // Each round asks for one pair of panels, and multiplies the pair that it asked for `stages - 1` rounds ago.
    T sums[4][4] = {};
    u32 round = 0;
#pragma unroll 1
    for (int unasked = depth; unasked > (1 - stages) * panel_depth; unasked -= panel_depth, ++round) {
      if (round >= stages - 1) {
        await_copies<stages - 2>();
        __syncthreads();
      }
      if (unasked > 0) {
        T* const empty = shared + round % stages * stage_elements;
        left_panel.fetch(empty, min(unasked, panel_depth));
        right_panel.fetch(empty + LeftPanel::elements, min(unasked, panel_depth));
      }
      commit_copies();
      if (round < stages - 1) continue;
      const T* const full = shared + (round + 1) % stages * stage_elements;
#pragma unroll
      for (int first = 0; first < panel_depth; first += 4 * groups) {
        T a[4][4], b[4][4];
        LeftPanel::read(full, row, first + 4 * group, a);
        RightPanel::read(full + LeftPanel::elements, column, first + 4 * group, b);
#pragma unroll
        for (int i = 0; i < 64; ++i) {
          T& sum = sums[i / 4 % 4][i % 4];
          sum = fma(a[i / 16][i / 4 % 4], b[i / 16][i % 4], sum);
        }
      }
    }
    __syncthreads();

#pragma unroll
    for (int i = 0; i < 16; ++i) shared[(group * Tile + row + i / 4) * Tile + column + i % 4] = sums[i / 4][i % 4];
    __syncthreads();
    return sum(shared + threadIdx.x * width, groups);
  }

  const MatmulPlan& plan_;
  u32 matrix_;
  u32 part_;
};

}  // namespace tenon::detail::cuda
