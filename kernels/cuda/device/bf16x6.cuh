#pragma once

// Float32 products on tensor cores, with float32's accuracy.

#include "cluster.cuh"
#include "indexing.cuh"
#include "piece_tile.cuh"

namespace tenon::detail::cuda {

/// Writes a warp's 16 rows of sums to `rows`, times `scale`.
template <int Count>
inline void set_aside(const float (&sums)[Count], float* rows, int pitch, float scale) {
  float* const first = rows + lane_number() / 4 * pitch + lane_number() % 4 * 2;
#pragma unroll
  for (int i = 0; i < Count; i += 2)
    *reinterpret_cast<float2*>(first + i % 4 * 4 * pitch + i / 4 * 8) = {sums[i] * scale, sums[i + 1] * scale};
}

template <class Source>
inline float element_of(const Source& factor, int position, int depth, int end) {
  const int lane = (Source::lines == Lines::AlongDepth ? depth : position) % 4;
  (Source::lines == Lines::AlongDepth ? depth : position) -= lane;
  const Pack<float, 4> pack = factor.template load<false>(position, depth, end);
  return lane < 2 ? (lane == 0 ? pack.at[0] : pack.at[1]) : (lane == 2 ? pack.at[2] : pack.at[3]);
}

template <class Left, class Right>
inline float sum_by_terms(const Left& left, const Right& right, int row, int column, int begin, int end) {
  float sum = 0;
#pragma unroll 1
  for (int depth = begin; depth < end && sum == sum; ++depth)
    sum = fma(element_of(left, row, depth, end), element_of(right, column, depth, end), sum);
  return sum;
}

/// An infinity has no pieces, and those of huge numbers overflow. So among the four sums at `place(turn)`, each that is
/// not finite becomes `take_again(turn, i)`.
template <int Turns, class Place, class TakeAgain>
inline void mend_sums(const Place& place, const TakeAgain& take_again) {
  float zero_if_finite = 0;
#pragma unroll
  for (int turn = 0; turn < Turns; ++turn) {
    Pack<float, 4> pack;
    pack.load(place(turn));
    zero_if_finite = fma((pack.at[0] + pack.at[1]) + (pack.at[2] + pack.at[3]), 0.0F, zero_if_finite);
  }
  if (zero_if_finite == 0) return;
#pragma unroll 1
  for (int i = 0; i < 4 * Turns; ++i) {
    float& stored = place(i / 4)[i % 4];
    if (stored * 0 != 0) stored = take_again(i / 4, i % 4);
  }
}

/// A matrix with a contiguous axis. A factor gives four neighbours along its `lines`, with zeros from depth `end` on.
/// One that `streams` is too large to be in the L2 cache already.
template <Lines Direction, bool streams>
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
    const float* const from = at(position, depth);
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

  void prefetch(int position, int depth, int end) const {
    if (streams && position < static_cast<int>(side.size) && depth < end) cuda::prefetch(at(position, depth));
  }

  const float* at(int position, int depth) const {
    return first + (lines == Lines::AlongDepth ? position * line_step() + depth : depth * line_step() + position);
  }
  i64 line_step() const { return lines == Lines::AlongDepth ? side.stride : side.depth_stride; }

  const float* first;
  const Side& side;
};

/// One step of a factor on its way through registers to shared memory.
template <int Positions, int Depth, int Threads, Lines lines>
class PiecePanel {
  static constexpr bool is_along = lines == Lines::AlongDepth;
  using Tile = PieceTile<is_along ? Positions : Depth, is_along ? Depth : Positions, Threads>;

 public:
  static constexpr bool crosses = !is_along;
  static constexpr int bytes = Tile::bytes;

  /// Of the first piece, for a tile at `offset` in shared memory.
  static u64 descriptor(u32 offset, int position) {
    return Tile(offset).piece(0).descriptor(is_along ? position : 0, is_along ? 0 : position);
  }
  /// What a descriptor grows by.
  static constexpr int descriptor_step(int piece, int depth) {
    return (piece * bytes / 3 + depth * (is_along ? sizeof(BFloat) : Tile::line_bytes)) / 16;
  }

  template <class Source>
  void load(const Source& factor, bool is_whole, int position, int depth, int end) {
    const auto load_all = [&](auto read) {
#pragma unroll
      for (int i = 0; i < Tile::packs; ++i) loaded_.at[i] = read(position + position_of(i), depth + depth_of(i));
    };
    if (is_whole) return load_all([&](int at, int deep) { return factor.template load<true>(at, deep, end); });
    load_all([&](int at, int deep) { return factor.template load<false>(at, deep, end); });
  }

  template <class Source>
  void prefetch(const Source& factor, int position, int depth, int end) const {
#pragma unroll
    for (int i = 0; i < Tile::packs; ++i) factor.prefetch(position + position_of(i), depth + depth_of(i), end);
  }

  void store(u32 offset) const { Tile(offset).store(loaded_); }

 private:
  static constexpr int lines_together = Threads * 4 / (is_along ? Depth : Positions);

  static int position_of(int pack) { return is_along ? Tile::line(0) + pack * lines_together : Tile::place(0); }
  static int depth_of(int pack) { return is_along ? Tile::place(0) : Tile::line(0) + pack * lines_together; }

  typename Tile::Loaded loaded_;
};

/// An operand of an epilogue for a thread's next few turns, whose loads are then in flight together. A pack whose
/// elements are all the same is held as one.
template <class T, int HeldWidth, int Turns>
class PacksAhead {
 public:
  void fetch(bool /*starts_aligned*/, int slot, const T* from) { packs_[slot].load(from); }
  void fetch(bool /*starts_aligned*/, int slot, const T* from, i64 step, int count) {
    packs_[slot].load(from, step, count);
  }

  Pack<T, 4> operator[](int slot) const {
    Pack<T, 4> pack;
#pragma unroll
    for (int i = 0; i < 4; ++i) pack.at[i] = packs_[slot].at[i % HeldWidth];
    return pack;
  }
  /// Brings the next turn's pack to slot 0. Registers cannot be indexed, and unrolling would repeat the epilogue.
  void advance() {
#pragma unroll
    for (int slot = 1; slot < Turns; ++slot) packs_[slot - 1] = packs_[slot];
  }

 private:
  Pack<T, HeldWidth> packs_[Turns] = {};
};

/// A block makes one tile of a product, or of a part of its depth, and then hands it to an epilogue in turns. The
/// rows and the columns may each be several axes. The last is padded to whole packs. The `Team` of a cluster shares
/// the depth of one tile, and then its turns.
template <int Rows, int Columns, int Depth, int Team, int BatchRank, int RowRank, int ColumnRank>
class Bf16x6Tile {
 public:
  static constexpr int threads = piece_threads(Rows);
  static constexpr int tile_turns = Rows * Columns / 4 / threads;
  static constexpr int turns = tile_turns / Team;
  static_assert(tile_turns % Team == 0);

  /// `grid_sizes` are the parts, the matrices, and the tiles down and across.
  Bf16x6Tile(const Bf16x6Plan& plan, const Divisor* grid_sizes, const Divisor* batch_sizes, const Divisor* row_sizes,
             const Divisor* column_sizes, u32 block)
      : plan_(plan) {
    const Point<4> own(block / Team, grid_sizes);
    part = Team > 1 ? block % Team : own.at[0];
    batch = Point<BatchRank>(own.at[1], batch_sizes);
    first_row_ = own.at[2] * Rows;
    first_column_ = own.at[3] * Columns;
    begin_ = part * plan.part_depth;
    end_ = min(begin_ + plan.part_depth, plan.depth);
    row_sizes_ = row_sizes;
    column = Point<ColumnRank>(own_column() / 4, column_sizes);
    column.at[ColumnRank - 1] *= 4;
    count = own_column() < plan_.columns ? min(plan_.last_columns - column.at[ColumnRank - 1], i64{4}) : 0;
  }

  template <class Left, class Right>
  void multiply(const Left& left, const Right& right) {
    using LeftPanel = PiecePanel<Rows, Depth, threads, Left::lines>;
    using RightPanel = PiecePanel<Columns, Depth, threads, Right::lines>;
    constexpr u32 stage_bytes = LeftPanel::bytes + RightPanel::bytes;
    const bool is_left_whole = left.has_whole_packs(plan_.depth);
    const bool is_right_whole = right.has_whole_packs(plan_.depth);
    LeftPanel a;
    RightPanel b;
    const auto load = [&](int depth) {
      a.load(left, is_left_whole, first_row_, depth, end_);
      b.load(right, is_right_whole, first_column_, depth, end_);
    };
    const auto store = [&](u32 stage) {
      a.store(stage);
      b.store(stage + LeftPanel::bytes);
      show_to_tensor_cores();
    };
    // A step is shorter than the wait for memory.
    constexpr int lead = Depth > 16 ? 128 : 96;
    const auto prefetch = [&](int depth) {
      a.prefetch(left, first_row_, depth, end_);
      b.prefetch(right, first_column_, depth, end_);
    };
    load(begin_);
#pragma unroll
    for (int depth = Depth; depth < lead; depth += Depth) prefetch(begin_ + depth);
    store(0);
    int loaded = begin_ + Depth;
    load(loaded);
    u32 empty = stage_bytes;
    const auto refill = [&] {
      store(empty);
      empty ^= stage_bytes;
      loaded += Depth;
      load(loaded);
      prefetch(loaded + lead - 2 * Depth);
    };
    // Starting products stalls a warp. So of two warpgroups, one splits while the other multiplies, and then they swap.
    constexpr bool take_turns = Rows > 64;
    const int group = take_turns ? warpgroup_number() : 0;
    const bool splits_first = group > 0;
    if (splits_first) {
      meet<threads>();
      if (loaded < end_) refill();
    }
    float sums[Columns / 2] = {};
    float terms[Columns / 2] = {};
    u32 full = 0;
#pragma unroll 1
    for (int depth = begin_; depth < end_; depth += Depth, full ^= stage_bytes) {
      if (!splits_first) meet<threads>();
      start_step<LeftPanel, RightPanel>(terms, full, 64 * group);
      if (!take_turns) refill();
      await_products(terms);
#pragma unroll
      for (int i = 0; i < Columns / 2; ++i) sums[i] = fma(terms[i], product_scale, sums[i]);
      if (splits_first) meet<threads>();
      if (take_turns && loaded < end_) refill();
    }
    if (!splits_first) meet<threads>();
    if (warp_number() * 16 < Rows) set_aside(sums, shared_at<float>(0) + warp_number() * 16 * pitch, pitch, 1);
    __syncthreads();
    mend_sums<tile_turns>([](int turn) { return own_sums(turn); },
                          [&](int turn, int i) {
                            return sum_by_terms(left, right, first_row_ + row_in(turn), own_column() + i, begin_, end_);
                          });
    if constexpr (Team > 1) add_up_team();
  }

  /// False if the thread has no more elements.
  bool take_turn(int turn) {
    const int number = first_row_ + row_in(of_tile(turn));
    row = Point<RowRank>(number, row_sizes_);
    return count > 0 && number < plan_.rows;
  }
  Pack<float, 4> values(int turn) const {
    Pack<float, 4> pack;
    pack.load(own_sums(of_tile(turn)));
    return pack;
  }

  i64 part;
  Point<BatchRank> batch;
  Point<RowRank> row;
  Point<ColumnRank> column;
  int count;

 private:
  static constexpr int pitch = Columns + piece_sum_gap;
  static constexpr int row_packs = Columns / 4;

  int own_column() const { return first_column_ + threadIdx.x % row_packs * 4; }
  static int row_in(int turn) { return turn * (threads / row_packs) + threadIdx.x / row_packs; }
  static float* own_sums(int turn) { return shared_at<float>(0) + row_in(turn) * pitch + threadIdx.x % row_packs * 4; }

  int of_tile(int turn) const { return Team > 1 ? turn * Team + static_cast<int>(part) : turn; }

  /// Leaves the whole sums in the block's own turns.
  void add_up_team() const {
    meet_cluster();
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      float* const own = own_sums(of_tile(turn));
      float4 sum = load_from_block(own, 0);
#pragma unroll
      for (int rank = 1; rank < Team; ++rank) {
        const float4 terms = load_from_block(own, rank);
        sum = {sum.x + terms.x, sum.y + terms.y, sum.z + terms.z, sum.w + terms.w};
      }
      *reinterpret_cast<float4*>(own) = sum;
    }
    meet_cluster();  // A block's memory ends with it.
  }

  /// Tensor cores round towards zero, so they only add up one step.
  template <class LeftPanel, class RightPanel>
  static void start_step(float (&terms)[Columns / 2], u32 stage, int first_row) {
    // A tile of 32 rows also multiplies what lies after them, and drops those sums.
    const u64 left = LeftPanel::descriptor(stage, first_row);
    const u64 right = RightPanel::descriptor(stage + LeftPanel::bytes, 0);
    open_products();
    for_each_pair_of_pieces([&](int a, int b) {
#pragma unroll
      for (int depth = 0; depth < Depth; depth += piece_depth) {
        start_product<BFloat, Columns, LeftPanel::crosses, RightPanel::crosses>(
            terms, left + LeftPanel::descriptor_step(a, depth), right + RightPanel::descriptor_step(b, depth),
            a > 0 || b < 2 || depth > 0);
      }
    });
    commit_products();
  }

  const Bf16x6Plan& plan_;
  const Divisor* row_sizes_;
  int first_row_;
  int first_column_;
  int begin_;
  int end_;
};

}  // namespace tenon::detail::cuda
