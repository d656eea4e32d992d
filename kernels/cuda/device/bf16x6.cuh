#pragma once

// Float32 products on tensor cores, with float32's accuracy. A float is exactly the sum of three bfloat16s. Of the nine
// products of two such sums, the three least are together under a quarter of the last place, and the other six are
// exact.

#include "indexing.cuh"
#include "tiles.cuh"
#include "warpgroup.cuh"

namespace tenon::detail::cuda {

/// Factors are scaled by this, so that the pieces of subnormal ones are bfloat16s too.
inline constexpr float piece_scale = 0x1p16F;

/// The nearest bfloat16s, which it subtracts.
inline u32 take_pieces(float& low, float& high) {
  const u32 pair = narrow_pair(BFloat{}, low, high);
  float taken[2];
  widen_pair(BFloat{}, pair, taken[0], taken[1]);
  low -= taken[0];
  high -= taken[1];
  return pair;
}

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

/// One step of a factor on its way through registers to shared memory, where each piece has a matrix of its own.
template <int Positions, int Threads, Lines lines>
class PiecePanel {
  static constexpr bool is_along = lines == Lines::AlongDepth;

 public:
  static constexpr bool crosses = !is_along;
  static constexpr int piece_bytes = Positions * piece_depth * sizeof(BFloat);
  static constexpr int bytes = 3 * piece_bytes;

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

  template <class Source>
  void prefetch(const Source& factor, int position, int depth, int end) const {
#pragma unroll
    for (int i = 0; i < count; ++i)
      factor.prefetch(position + (is_along ? line(i) : place()), depth + (is_along ? place() : line(i)), end);
  }

  void store(u32 first) const {
    const u32 own = Strips<>::address(first, line(0), place());
#pragma unroll
    for (int i = 0; i < count; ++i) {
      float rest[4];
#pragma unroll
      for (int e = 0; e < 4; ++e) rest[e] = packs_[i].at[e] * piece_scale;
#pragma unroll
      for (int piece = 0; piece < 3; ++piece) {
        const u32 low = take_pieces(rest[0], rest[1]);
        store_shared(own + i * lines_together * Strips<>::line_bytes + piece * piece_bytes, low,
                     take_pieces(rest[2], rest[3]));
      }
    }
  }

 private:
  static constexpr int count = Positions * piece_depth / 4 / Threads;
  static constexpr int strips = (is_along ? piece_depth : Positions) / 16;
  static constexpr int lines_together = Threads / 4 / strips;
  static_assert(count > 0 && lines_together % 8 == 0, "all of a thread's lines have their halves in one order");

  // Half a warp writes four lines of one strip, and so to all banks.
  static int place() { return threadIdx.x / 16 % strips * 16 + threadIdx.x % 4 * 4; }
  static int line(int i) { return i * lines_together + threadIdx.x / 16 / strips * 4 + threadIdx.x / 4 % 4; }

  Pack<float, 4> packs_[count];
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
/// rows and the columns may each be several axes. The last is padded to whole packs.
template <int Rows, int Columns, int BatchRank, int RowRank, int ColumnRank>
class Bf16x6Tile {
 public:
  static constexpr int threads = piece_threads(Rows);
  static constexpr int turns = Rows * Columns / 4 / threads;

  /// `grid_sizes` are the parts, the matrices, and the tiles down and across.
  Bf16x6Tile(const Bf16x6Plan& plan, const Divisor* grid_sizes, const Divisor* batch_sizes, const Divisor* row_sizes,
             const Divisor* column_sizes, u32 block)
      : plan_(plan) {
    const Point<4> own(block, grid_sizes);
    part = own.at[0];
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
    using LeftPanel = PiecePanel<Rows, threads, Left::lines>;
    using RightPanel = PiecePanel<Columns, threads, Right::lines>;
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
    constexpr int lead = 6 * piece_depth;
    const auto prefetch = [&](int depth) {
      a.prefetch(left, first_row_, depth, end_);
      b.prefetch(right, first_column_, depth, end_);
    };
    u32 stage = __cvta_generic_to_shared(shared_at<u8>(0));
    const u32 both_stages = 2 * stage + stage_bytes;
    load(begin_);
#pragma unroll
    for (int depth = piece_depth; depth < lead; depth += piece_depth) prefetch(begin_ + depth);
    store(stage);
    load(begin_ + piece_depth);
    float sums[Columns / 2] = {};
    float terms[Columns / 2] = {};
#pragma unroll 1
    for (int depth = begin_; depth < end_; depth += piece_depth) {
      __syncthreads();
      start_step<LeftPanel, RightPanel>(terms, stage);
      stage = both_stages - stage;
      store(stage);
      load(depth + 2 * piece_depth);
      prefetch(depth + lead);
      await_products(terms);
#pragma unroll
      for (int i = 0; i < Columns / 2; ++i) sums[i] = fma(terms[i], 1 / (piece_scale * piece_scale), sums[i]);
    }
    __syncthreads();
    if (warp_number() * 16 < Rows) set_aside(sums, shared_at<float>(0) + warp_number() * 16 * pitch, pitch, 1);
    __syncthreads();
    mend_sums<turns>([](int turn) { return own_sums(turn); },
                     [&](int turn, int i) {
                       return sum_by_terms(left, right, first_row_ + row_in(turn), own_column() + i, begin_, end_);
                     });
  }

  /// False if the thread has no more elements.
  bool take_turn(int turn) {
    const int number = first_row_ + row_in(turn);
    row = Point<RowRank>(number, row_sizes_);
    return count > 0 && number < plan_.rows;
  }
  Pack<float, 4> values(int turn) const {
    Pack<float, 4> pack;
    pack.load(own_sums(turn));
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

  /// Tensor cores round towards zero, so they only add up one step, the least terms first.
  template <class LeftPanel, class RightPanel>
  static void start_step(float (&terms)[Columns / 2], u32 stage) {
    // A tile of 32 rows also multiplies what lies after them, and drops those sums.
    const u32 own_rows = threadIdx.x / warpgroup_threads * 64 * Strips<>::line_bytes;
    const u64 left = Strips<>::descriptor(stage + (Rows > 64 ? own_rows : 0));
    const u64 right = Strips<>::descriptor(stage + LeftPanel::bytes);
    open_products();
#pragma unroll
    for (int order = 2; order >= 0; --order) {
#pragma unroll
      for (int piece = 0; piece <= order; ++piece) {
        start_product<BFloat, Columns, LeftPanel::crosses, RightPanel::crosses>(
            terms, left + piece * LeftPanel::piece_bytes / 16, right + (order - piece) * RightPanel::piece_bytes / 16,
            order < 2 || piece > 0);
      }
    }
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
