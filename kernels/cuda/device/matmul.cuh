#pragma once

// Small matrix products, which are bound by latency. A block makes one small square tile, so that there are many
// blocks. Its threads form groups that each hold the whole tile, and take turns along the depth.
// The groups' sums meet in shared memory, which leaves each thread with neighbouring elements for the epilogue.

#include "indexing.cuh"
#include "panel.cuh"
#include "tiles.cuh"

namespace tenon::detail::cuda {

/// The grid's first axis counts the matrices and the parts of their depth; the other two count tiles.
template <class T, int Tile, Lines left_lines, Lines right_lines, int BatchRank>
class MatmulTile {
 public:
  static constexpr int width = Tile * Tile / block_threads;
  using Held = decltype(widen(T{}));
  using Result = Pack<Held, width>;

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

  Result compute(const T* left, const T* right, Held* partials) const {
    const u32 tile = (matrix_ * gridDim.y + blockIdx.y) * gridDim.z + blockIdx.z;
    partials += ((i64{tile} << plan_.part_bits) * block_threads + threadIdx.x) * width;
    if (plan_.stage == Stage::Join) return sum(partials, 1 << plan_.part_bits);
    Result result;
    if constexpr (is_half<T>) {
      result = multiply_on_tensor_cores(left, right);
    } else {
      result = multiply(left, right);
    }
    if (plan_.stage == Stage::Split) result.store(partials + i64{part_} * Tile * Tile);
    return result;
  }

  Point<BatchRank> batch;
  Point<2> place;
  int count;
  bool finishes;  ///< Whether this thread runs the epilogue.

 private:
  /// Adds this thread's elements of `tiles` consecutive tiles.
  static Result sum(const Held* first, int tiles, int tile_elements = Tile * Tile) {
    Result total{};
#pragma unroll 16
    for (int tile = 0; tile < tiles; ++tile) {
      Result term;
      term.load(first + tile * tile_elements);
#pragma unroll
      for (int i = 0; i < width; ++i) total.at[i] += term.at[i];
    }
    return total;
  }

  template <Lines lines>
  static auto half_panel(int number) {
    constexpr int depth = half_panel_depth(Tile);
    constexpr bool is_along = lines == Lines::AlongDepth;
    return SharedTile<T, is_along ? Tile : depth, is_along ? depth : Tile>(number * half_panel_bytes(Tile));
  }

  template <Lines lines>
  static void fetch_half_panel(int number, const T* matrix, const Side& side, u32 tile, i64 first, int depth) {
    matrix += i64{tile} * Tile * side.stride + first * side.depth_stride;
    const i64 positions = side.size - i64{tile} * Tile;
    if (lines == Lines::AlongDepth) {
      half_panel<lines>(number).template fetch<block_threads>(matrix, side.stride, 1, positions, depth);
    } else {
      half_panel<lines>(number).template fetch<block_threads>(matrix, side.depth_stride, 1, depth, positions);
    }
  }

  /// A group is one warp.
  Result multiply_on_tensor_cores(const T* left, const T* right) const {
    constexpr int panel_depth = half_panel_depth(Tile);
    constexpr int groups = block_threads / warp_threads;
    const int group = warp_number();
    const i64 begin = part_ * plan_.part_depth;
    const int depth = min(plan_.part_depth, plan_.depth - begin);

    WarpTile<T, Tile, Tile> sums{};
    u32 round = 0;
#pragma unroll 1
    for (int asked = 0; asked < depth + (half_stages - 1) * panel_depth; asked += panel_depth, ++round) {
      if (round >= half_stages - 1) {
        await_copies<half_stages - 2>();
        __syncthreads();
      }
      if (asked < depth) {
        const int empty = round % half_stages * 2;
        fetch_half_panel<left_lines>(empty, left, plan_.left, blockIdx.y, begin + asked, depth - asked);
        fetch_half_panel<right_lines>(empty + 1, right, plan_.right, blockIdx.z, begin + asked, depth - asked);
      }
      commit_copies();
      if (round < half_stages - 1) continue;
      const int full = (round + 1) % half_stages * 2;
      const int first = group * (panel_depth / groups);
      sums.template add_product<panel_depth / groups>(
          half_panel<left_lines>(full).template factor<left_lines>(0, first),
          half_panel<right_lines>(full + 1).template factor<right_lines>(0, first));
    }
    __syncthreads();

    constexpr int pitch = Tile + 4;
    float* const shared = shared_at<float>(0);
    set_aside(sums, shared + group * Tile * pitch, pitch);
    __syncthreads();
    return sum(shared + threadIdx.x * width / Tile * pitch + threadIdx.x * width % Tile, groups, Tile * pitch);
  }

  /// A thread holds 4 by 4 sums.
  Result multiply(const T* left, const T* right) const {
    using LeftPanel = Panel<T, Tile, left_lines>;
    using RightPanel = Panel<T, Tile, right_lines>;
    constexpr int panel_depth = panel_elements / Tile;
    constexpr int group_threads = Tile * Tile / 16;
    constexpr int groups = block_threads / group_threads;
    constexpr int stages = 16 / sizeof(T);
    constexpr int stage_elements = LeftPanel::elements + RightPanel::elements;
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

/// Many products that are each smaller than a tile. A thread makes `Width` neighbours in one row of one of them.
template <class T, int Width, int BatchRank>
class TinyProducts {
 public:
  using Held = decltype(widen(T{}));

  /// `sizes` are the matrices, their rows, and the packs in a row.
  TinyProducts(const MatmulPlan& plan, const Divisor* batch_sizes, const Divisor* sizes, u32 block) : plan_(plan) {
    const Point<3> own(thread_number(block), sizes);
    finishes = own.at[0] < sizes[0].size;
    batch = Point<BatchRank>(finishes ? own.at[0] : 0, batch_sizes);
    place.at[0] = own.at[1];
    place.at[1] = own.at[2] * Width;
    count = min(plan.right.size - place.at[1], i64{Width});
  }

  Pack<Held, Width> compute(const T* left, const T* right) const {
    left += place.at[0] * plan_.left.stride;
    right += place.at[1] * plan_.right.stride;
    Pack<Held, Width> sums{};
    if (Width == 1 && lies_in_runs(left, plan_.left) && lies_in_runs(right, plan_.right)) {
#pragma unroll 4
      for (int depth = 0; depth < static_cast<int>(plan_.depth); depth += Run::count) {
        Run a;
        Run b;
        a.load(left + depth);
        b.load(right + depth);
#pragma unroll
        for (int i = 0; i < Run::count; ++i) sums.at[0] = fma(widen(a.at[i]), widen(b.at[i]), sums.at[0]);
      }
      return sums;
    }
#pragma unroll 4
    for (int depth = 0; depth < static_cast<int>(plan_.depth); ++depth) {
      const Held factor = widen(left[depth * plan_.left.depth_stride]);
      const auto terms = load_pack<Width>(right + depth * plan_.right.depth_stride, plan_.right.stride, count);
#pragma unroll
      for (int i = 0; i < Width; ++i) sums.at[i] = fma(factor, widen(terms.at[i]), sums.at[i]);
    }
    return sums;
  }

  Point<BatchRank> batch;
  Point<2> place;
  int count;
  bool finishes;

 private:
  struct Run : Pack<T, 16 / sizeof(T)> {
    static constexpr int count = 16 / sizeof(T);
  };

  bool lies_in_runs(const T* line, const Side& side) const {
    return side.depth_stride == 1 && plan_.depth % Run::count == 0 && Run::is_aligned(line);
  }

  const MatmulPlan& plan_;
};

}  // namespace tenon::detail::cuda
