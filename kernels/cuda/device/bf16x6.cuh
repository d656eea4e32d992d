#pragma once

// Float32 products on tensor cores, with float32's accuracy. A float is exactly the sum of three bfloat16s. Of the nine
// products of two such sums, the three least are together under a quarter of the last place, and the other six are
// exact.

#include "indexing.cuh"
#include "tiles.cuh"

namespace tenon::detail::cuda {

/// Factors are scaled by this, so that the pieces of subnormal ones are bfloat16s too.
inline constexpr float piece_scale = 0x1p16F;

/// A matrix with a contiguous axis. A factor gives four neighbours along its `lines`, with zeros from depth `end` on.
template <Lines Direction>
struct DenseFactor {
  static constexpr Lines lines = Direction;

  /// Whether `load<true>` will do.
  bool has_whole_packs(i64 depth) const {
    const i64 length = lines == Lines::AlongDepth ? depth : side.size;
    return (length | line_step()) % 4 == 0 && Pack<float, 4>::is_aligned(first);
  }

  template <bool is_whole>
  Pack<float, 4> load(int position, int depth, int end) const {
    const int size = side.size;
    const bool is_along = lines == Lines::AlongDepth;
    const float* const from = first + (is_along ? position * line_step() + depth : depth * line_step() + position);
    Pack<float, 4> pack{};
    if (position >= size || depth >= end) return pack;
    if constexpr (is_whole) {
      pack.load(from);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (is_along ? depth + i < end : position + i < size) pack.at[i] = from[i];
      }
    }
    return pack;
  }

  i64 line_step() const { return lines == Lines::AlongDepth ? side.stride : side.depth_stride; }

  const float* first;
  const Side& side;
};

/// One step of a factor on its way through registers to shared memory, where each piece has a matrix of its own.
template <int Positions, int Threads, Lines lines>
class PiecePanel {
  static constexpr bool is_along = lines == Lines::AlongDepth;
  using Tile = SharedTile<BFloat, is_along ? Positions : piece_depth, is_along ? piece_depth : Positions>;

 public:
  static constexpr int bytes = 3 * Tile::bytes;

  template <class Source>
  void load(const Source& factor, bool is_whole, int position, int depth, int end) {
    const auto load_all = [&](auto read) {
#pragma unroll
      for (int i = 0; i < count; ++i)
        packs_[i] = read(position + (is_along ? line(i) : place()), depth + (is_along ? place() : line(i)));
    };
    if (is_whole) return load_all([&](int at, int deep) { return factor.template load<true>(at, deep, end); });
    load_all([&](int at, int deep) { return factor.template load<false>(at, deep, end); });
  }

  void store(u32 offset) const {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      float rest[4];
#pragma unroll
      for (int e = 0; e < 4; ++e) rest[e] = packs_[i].at[e] * piece_scale;
#pragma unroll
      for (int piece = 0; piece < 3; ++piece) {
        const uint2 pairs{take_pair(rest[0], rest[1]), take_pair(rest[2], rest[3])};
        *reinterpret_cast<uint2*>(Tile(offset + piece * Tile::bytes).at(line(i), place())) = pairs;
      }
    }
  }

  template <bool is_left>
  static void load_fragments(u32 (&pieces)[3][4], u32 offset, int first, int position) {
#pragma unroll
    for (int piece = 0; piece < 3; ++piece) {
      Tile(offset + piece * Tile::bytes)
          .template factor<lines>(first)
          .template load_fragment<is_left>(pieces[piece], position, 0);
    }
  }

 private:
  static constexpr int count = Positions * piece_depth / 4 / Threads;
  static constexpr int line_packs = (is_along ? piece_depth : Positions) / 4;

  static int place() { return threadIdx.x % line_packs * 4; }
  static int line(int i) {
    const int own = threadIdx.x / line_packs;
    // Half a warp writes every other short line, and so to all banks.
    return i * (Threads / line_packs) + (is_along ? own / 8 * 8 + own % 4 * 2 + own / 4 % 2 : own);
  }

  /// The nearest bfloat16s, which it subtracts.
  static u32 take_pair(float& low, float& high) {
    const u32 pair = narrow_pair(BFloat{}, low, high);
    float taken[2];
    widen_pair(BFloat{}, pair, taken[0], taken[1]);
    low -= taken[0];
    high -= taken[1];
    return pair;
  }

  Pack<float, 4> packs_[count];
};

/// A block makes one tile of a product, or of a part of its depth, and then hands it to an epilogue in turns. The
/// columns may be several axes, of which the last is padded to whole packs.
template <int Rows, int Columns, int WarpRows, int WarpColumns, int BatchRank, int ColumnRank>
class Bf16x6Tile {
 public:
  static constexpr int threads = Rows / WarpRows * (Columns / WarpColumns) * warp_threads;
  static constexpr int turns = Rows * Columns / 4 / threads;

  /// `grid_sizes` are the parts, the matrices, and the tiles down and across.
  Bf16x6Tile(const Bf16x6Plan& plan, const Divisor* grid_sizes, const Divisor* batch_sizes, const Divisor* column_sizes,
             u32 block)
      : plan_(plan) {
    const Point<4> own(block, grid_sizes);
    part = own.at[0];
    batch = Point<BatchRank>(own.at[1], batch_sizes);
    first_row_ = own.at[2] * Rows;
    first_column_ = own.at[3] * Columns;
    begin_ = part * plan.part_depth;
    end_ = min(begin_ + plan.part_depth, plan.depth);
    column_sizes_ = column_sizes;
  }

  template <class Left, class Right>
  void multiply(const Left& left, const Right& right) {
    using LeftPanel = PiecePanel<Rows, threads, Left::lines>;
    using RightPanel = PiecePanel<Columns, threads, Right::lines>;
    constexpr u32 stage_bytes = LeftPanel::bytes + RightPanel::bytes;
    const int warp_row = warp_number() / (Columns / WarpColumns) * WarpRows;
    const int warp_column = warp_number() % (Columns / WarpColumns) * WarpColumns;
    const bool is_left_whole = left.has_whole_packs(plan_.depth);
    const bool is_right_whole = right.has_whole_packs(plan_.depth);
    LeftPanel a;
    RightPanel b;
    a.load(left, is_left_whole, first_row_, begin_, end_);
    b.load(right, is_right_whole, first_column_, begin_, end_);
    Sums sums{};
    u32 stage = 0;
#pragma unroll 1
    for (int depth = begin_; depth < end_; stage ^= stage_bytes) {
      a.store(stage);
      b.store(stage + LeftPanel::bytes);
      depth += piece_depth;
      a.load(left, is_left_whole, first_row_, depth, end_);
      b.load(right, is_right_whole, first_column_, depth, end_);
      __syncthreads();
      add_step<LeftPanel, RightPanel>(sums, stage, warp_row, warp_column);
    }
    __syncthreads();
    set_aside(sums, shared_at<float>(0) + warp_row * pitch + warp_column, pitch);
    __syncthreads();

    const int own_column = first_column_ + threadIdx.x % row_packs * 4;
    column = Point<ColumnRank>(own_column / 4, column_sizes_);
    column.at[ColumnRank - 1] *= 4;
    count = own_column < plan_.columns ? min(plan_.last_columns - column.at[ColumnRank - 1], i64{4}) : 0;
    mend(left, right, own_column);
  }

  /// False if the thread has no more elements.
  bool take_turn(int turn) {
    row.at[0] = first_row_ + row_in(turn);
    return count > 0 && row.at[0] < plan_.rows;
  }
  Pack<float, 4> values(int turn) const {
    Pack<float, 4> pack;
    pack.load(own_sums(turn));
    return pack;
  }

  i64 part;
  Point<BatchRank> batch;
  Point<1> row;
  Point<ColumnRank> column;
  int count;

 private:
  using Sums = WarpTile<BFloat, WarpRows, WarpColumns>;
  static constexpr int pitch = Columns + piece_sum_gap;
  static constexpr int row_packs = Columns / 4;

  static int row_in(int turn) { return turn * (threads / row_packs) + threadIdx.x / row_packs; }
  static float* own_sums(int turn) { return shared_at<float>(0) + row_in(turn) * pitch + threadIdx.x % row_packs * 4; }

  /// Tensor cores round towards zero, so they only add up one step, the least terms first.
  template <class LeftPanel, class RightPanel>
  static void add_step(Sums& sums, u32 stage, int warp_row, int warp_column) {
    u32 b[WarpColumns / 16][3][4];
#pragma unroll
    for (int n = 0; n < WarpColumns / 16; ++n)
      RightPanel::template load_fragments<false>(b[n], stage + LeftPanel::bytes, warp_column, 16 * n);
#pragma unroll
    for (int m = 0; m < WarpRows / 16; ++m) {
      u32 a[3][4];
      LeftPanel::template load_fragments<true>(a, stage, warp_row, 16 * m);
      float terms[WarpColumns / 8][4] = {};
#pragma unroll
      for (int order = 2; order >= 0; --order) {
#pragma unroll
        for (int piece = 0; piece <= order; ++piece) {
#pragma unroll
          for (int n = 0; n < WarpColumns / 8; ++n) {
            const u32* const pair = b[n / 2][order - piece] + n % 2 * 2;
            multiply_add(BFloat{}, terms[n], a[piece], pair[0], pair[1]);
          }
        }
      }
#pragma unroll
      for (int i = 0; i < WarpColumns / 2; ++i) {
        float& sum = sums.at[2 * m + i % 4 / 2][i / 4 * 2 + i % 2];
        sum = fma(terms[i / 4][i % 4], 1 / (piece_scale * piece_scale), sum);
      }
    }
  }

  template <class Source>
  float element(const Source& factor, int position, int depth) const {
    const int lane = (Source::lines == Lines::AlongDepth ? depth : position) % 4;
    (Source::lines == Lines::AlongDepth ? depth : position) -= lane;
    const Pack<float, 4> pack = factor.template load<false>(position, depth, end_);
    return lane < 2 ? (lane == 0 ? pack.at[0] : pack.at[1]) : (lane == 2 ? pack.at[2] : pack.at[3]);
  }

  /// An infinity has no pieces, and those of huge numbers overflow. Such sums are taken again, term by term.
  template <class Left, class Right>
  void mend(const Left& left, const Right& right, int own_column) const {
    float zero_if_finite = 0;
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      const Pack<float, 4> pack = values(turn);
      zero_if_finite = fma((pack.at[0] + pack.at[1]) + (pack.at[2] + pack.at[3]), 0.0F, zero_if_finite);
    }
    if (zero_if_finite == 0) return;
#pragma unroll 1
    for (int i = 0; i < 4 * turns; ++i) {
      float& stored = own_sums(i / 4)[i % 4];
      if (stored * 0 == 0) continue;
      float sum = 0;
#pragma unroll 1
      for (int depth = begin_; depth < end_ && sum == sum; ++depth) {
        sum = fma(element(left, first_row_ + row_in(i / 4), depth), element(right, own_column + i % 4, depth), sum);
      }
      stored = sum;
    }
  }

  const Bf16x6Plan& plan_;
  const Divisor* column_sizes_;
  int first_row_;
  int first_column_;
  int begin_;
  int end_;
};

}  // namespace tenon::detail::cuda
