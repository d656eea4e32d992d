#pragma once

// The frame of every map and reduction. A power of two of lanes share each row, a block holds as many rows as then
// fit, and a long row is dealt out to several blocks. Totals are combined in a fixed order, so results repeat.

#include "cluster.cuh"
#include "indexing.cuh"
#include "row_cache.cuh"
#include "totals.cuh"

namespace tenon::detail::cuda {

/// Shared by size, so that a kernel with many reductions still has few of them.
template <int Bytes>
inline void* lane_exchange() {
  __shared__ uint4 words[Bytes / 16];
  return words;
}

/// A block covers a patch of a tile, line by line. This numbers the same patch by columns.
template <int LineBits, class Count>
inline Count mirror(Count number) {
  constexpr int height_bits = block_bits - LineBits;
  const int thread = threadIdx.x;
  return number - thread + ((thread % (1 << height_bits) << LineBits) + (thread >> height_bits));
}

/// Every thread of the block gives its pack to the one that `mirror` names.
template <int LineBits, class T, int Width>
inline void exchange_with_mirror(Pack<T, Width>& pack) {
  struct alignas(sizeof(pack) < 16 ? sizeof(pack) : 16) Slot {
    Pack<T, Width> pack;
  };
  constexpr int length = 1 << LineBits;
  constexpr int height = block_threads / length;
  using Line = Slot[length + 1];  // The spare slot puts those of a column in different banks.
  Line* const patch = static_cast<Line*>(lane_exchange<(height * sizeof(Line) + 15) / 16 * 16>());
  patch[threadIdx.x % height][threadIdx.x / height] = {pack};
  __syncthreads();
  const Slot taken = patch[threadIdx.x / length][threadIdx.x % length];
  pack = taken.pack;
  __syncthreads();
}

/// Stores each lane's short row, in turns in which the lanes write neighbours. The lanes have successive rows, and
/// `rows_left` counts from this lane's.
template <class T, int Length, int ThreadBytes>
inline void store_rows_of_warp(T* own_row, const Pack<T, Length>& values, i64 rows_left) {
  const int lane = threadIdx.x % 32;
  const int lanes = min(rows_left + lane, i64{32});
  const u32 present = ~0U >> (32 - lanes);
  // Each warp keeps to its own bytes, whichever output it has got to.
  T* const staged = shared_at<T>((threadIdx.x - lane) * ThreadBytes);
#pragma unroll
  for (int i = 0; i < Length; ++i) staged[lane * Length + i] = values.at[i];
  __syncwarp(present);
  T* const first_row = own_row - lane * Length;
#pragma unroll
  for (int i = 0; i < Length; ++i) first_row[lane + i * lanes] = staged[lane + i * lanes];
  __syncwarp(present);
}

/// A pack has `Width` elements that lie `Spread` apart along the packed axis. Unless `AllFull`, the last may be short.
/// If it `Peels`, the elements before a row's first aligned pack come last, as a short pack of their own.
/// `Count` numbers the rows and the columns. Unless 0, so many `Holders`, the blocks of a cluster, have whole rows
/// in shared memory between them. `LaneBits`, unless it is -1, repeats the plan's as a constant.
template <Mode mode, int Width, int Spread, bool AllFull, bool Peels, int RowRank, int ColumnRank, int ThreadBits,
          int Holders, class Count, int LaneBits = -1>
class Traversal {
 public:
  static constexpr int threads = 1 << ThreadBits;
  static constexpr int row_width = mode == Mode::Across ? Width : 1;

  Traversal(const TraversalPlan& plan, const Divisor* row_sizes, const Divisor* column_sizes, u32 block)
      : plan_(plan), column_sizes_(column_sizes) {
    lane_bits_ = mode == Mode::Flat ? ThreadBits : (LaneBits >= 0 ? LaneBits : plan.lane_bits);
    const int slot_bits = ThreadBits - lane_bits_;
    const u32 parts = Holders > 0 ? Holders : (plan.stage == Stage::Join ? 1 : plan.parts);
    const u32 group = mode == Mode::Flat ? 0 : block / parts;
    const u32 slot = mode == Mode::Across ? threadIdx.x & ((1 << slot_bits) - 1) : threadIdx.x >> lane_bits_;
    lane_ = mode == Mode::Across ? threadIdx.x >> slot_bits : threadIdx.x & ((1 << lane_bits_) - 1);
    part_ = block - group * parts;
    row_number_ = (static_cast<Count>(group) << slot_bits) + slot;
    // Spare threads stay for the barriers. They read the first row's values, and sweep nothing.
    inside_ = mode == Mode::Flat || row_number_ < static_cast<Count>(plan.rows);
    row = Point<RowRank>(inside_ ? row_number_ : Count{0}, row_sizes);
    if (mode == Mode::Across) row.at[RowRank - 1] = start_of(row.at[RowRank - 1]);
    first = (static_cast<Count>(part_) << lane_bits_) + lane_;
    stride = static_cast<Count>(parts) << lane_bits_;
    end = inside_ && (Holders > 0 || plan.stage != Stage::Join) ? plan.columns : 0;
    if constexpr (Peels) {
      // Not from the address, which would then decide the order of sums.
      head_ = -(static_cast<u32>(row_number_) * static_cast<u32>(plan.row_step)) % Width;
      end = min(end, (static_cast<Count>(plan.packed_length) - head_ + Width - 1) / Width + (head_ > 0));
    }
    if constexpr (mode == Mode::Flat) {
      const Count start = (part_ >> plan.wave_bits) * static_cast<Count>(plan.wave_length);
      first = start + (part_ & ((1 << plan.wave_bits) - 1)) * threads + lane_;
      stride = min(parts, 1U << plan.wave_bits) * threads;
      end = min(end, start + static_cast<Count>(plan.wave_length));
    }
    compute_now(first, stride, end, static_cast<Count>(row.at[0]), static_cast<Count>(plan.packed_length));
  }

  Point<ColumnRank> column(Count number) const {
    Point<ColumnRank> point(number, column_sizes_);
    if (mode != Mode::Across) point.at[ColumnRank - 1] = start_of(point.at[ColumnRank - 1]);
    return point;
  }

  /// This thread's, given how many every thread makes.
  int rounds(Count full) const { return kept_in_register(end == 0 ? 0 : full + (first + full * stride < end)); }
  Point<ColumnRank> column_in(int round) const { return column(first + Count{round} * static_cast<int>(stride)); }

  /// For a round whose packs are all full.
  Point<ColumnRank> plain_column_in(int round) const {
    if constexpr (Peels) return {head_ + (first + Count{round} * static_cast<int>(stride)) * Width, nullptr};
    return column_in(round);
  }

  /// A patch at the edge reaches past the loops, so the point must be checked with `holds`.
  Point<ColumnRank> column(Count number, const TilePlan& tile) const {
    const auto take = [&](int bits) {
      const int taken = static_cast<int>(number) & ((1 << bits) - 1);
      number >>= bits;
      return taken;
    };
    const int pack = take(tile.line_bits);
    const int step = take(tile.height_bits);
    const int line = take(tile.lines_bits);
    Point<ColumnRank> point(number, column_sizes_);
    point.at[ColumnRank - 2] = (static_cast<Count>(point.at[ColumnRank - 2]) << tile.height_bits) + step;
    point.at[ColumnRank - 1] =
        start_of((((point.at[ColumnRank - 1] << tile.lines_bits) + line) << tile.line_bits) + pack);
    return point;
  }
  bool holds(const Point<ColumnRank>& point, const TilePlan& tile) const {
    return point.at[ColumnRank - 2] < tile.height && point.at[ColumnRank - 1] < plan_.packed_length;
  }

  /// A spare thread holds none: its totals are those of no row, and must not reach an index check.
  int rows_held() const {
    if (!inside_) return 0;
    return mode == Mode::Across ? remaining(row.at[RowRank - 1]) : 1;
  }
  int elements_held(const Point<ColumnRank>& column) const {
    return remaining(mode == Mode::Across ? row.at[RowRank - 1] : column.at[ColumnRank - 1]);
  }

  bool is_first_row() const { return threadIdx.x >> lane_bits_ == 0; }
  bool leads() const { return inside_ && lane_ == 0 && (Holders <= 1 || part_ == 0); }
  bool is_partial() const { return Holders == 0 && plan_.stage == Stage::Split; }

  /// Gives every lane of a row the row's total.
  template <class Fold, class Kept, class T>
  void combine(const Totals<Fold, row_width, Kept>& totals, T (&result)[row_width]) const {
    combine_lanes(totals, result);
    const u32 slots = mode == Mode::Across ? threads >> lane_bits_ : 1;
    cluster_.template combine<Fold>(result, part_, threadIdx.x & (slots - 1), slots, lane_);
  }

  /// Totals a row that may be in parts, whose totals pass through `partials`.
  template <class Fold, class Kept, class T>
  void combine(Totals<Fold, row_width, Kept>& totals, T (&result)[row_width], T* partials) const {
    partials += i64{row_number_} * row_width;
    const i64 part_stride = plan_.rows * row_width;
    Pack<T, row_width> pack;
    if (plan_.stage == Stage::Join && inside_) {
#pragma unroll 1
      for (i64 part = lane_; part < plan_.parts; part += stride) {
        pack.load(partials + part * part_stride);
        totals.add(pack, row_width);
      }
    }
    combine(totals, result);
    if (!is_partial() || !leads()) return;
#pragma unroll
    for (int i = 0; i < row_width; ++i) pack.at[i] = result[i];
    pack.store(partials + part_ * part_stride);
  }

  /// Leaves this part's totals for another kernel. `partials` are those of the first row, and `step` leads to the next.
  template <class Fold, class Kept, class T>
  void hand_over(const Totals<Fold, row_width, Kept>& totals, T (&result)[row_width], T* partials, i64 step) const {
    combine(totals, result);
    if (!leads()) return;
#pragma unroll
    for (int i = 0; i < row_width; ++i) {
      if (i < rows_held()) partials[part_ + i * Spread * step] = result[i];
    }
  }

  Point<RowRank> row;
  Count first;
  Count stride;
  Count end;

 private:
  template <class Fold, class Kept, class T>
  void combine_lanes(const Totals<Fold, row_width, Kept>& totals, T (&result)[row_width]) const {
    // The lanes of a row differ in the bits of the thread's number from `low` up to `high`.
    const int low = mode == Mode::Across ? threads >> lane_bits_ : 1;
    const int high = low << lane_bits_;
    constexpr int unrolled = LaneBits >= 0 ? 16 : 1;
#pragma unroll
    for (int i = 0; i < row_width; ++i) result[i] = static_cast<T>(totals.at[i]);
#pragma unroll unrolled
    for (int bit = low; bit < min(high, 32); bit *= 2) {
#pragma unroll
      for (int i = 0; i < row_width; ++i) result[i] = Fold::fold(result[i], __shfl_xor_sync(~0U, result[i], bit));
    }
    const int step = max(low, 32);
    if (high <= step) return;

    T* const exchange = static_cast<T*>(lane_exchange<sizeof(result) * threads>());
#pragma unroll
    for (int i = 0; i < row_width; ++i) exchange[i * threads + threadIdx.x] = result[i];
    __syncthreads();
    T* const peers = exchange + (threadIdx.x & ~(high - step));
    const auto total_of_row = [&](int i) {
      T total = Fold::identity();
#pragma unroll unrolled
      for (int peer = 0; peer < high; peer += step) total = Fold::fold(total, peers[i * threads + peer]);
      return total;
    };
    if constexpr (row_width == 1) {
      result[0] = total_of_row(0);
    } else {
      // The peers share out their rows, since each reading all would take as long as a held row's sweep.
      const int step_bits = 31 - __clz(step);
#pragma unroll 1
      for (int i = (threadIdx.x & (high - step)) >> step_bits; i < row_width; i += high >> step_bits)
        peers[i * threads] = total_of_row(i);
      __syncthreads();
#pragma unroll
      for (int i = 0; i < row_width; ++i) result[i] = peers[i * threads];
    }
    __syncthreads();
  }

  Count start_of(Count pack) const {
    if (Peels) return head_ + pack * Width < static_cast<Count>(plan_.packed_length) ? head_ + pack * Width : 0;
    static_assert((Spread & (Spread - 1)) == 0);
    return (pack & -Spread) * Width + (pack & (Spread - 1));
  }
  int remaining(Count start) const {
    if (Width == 1 || AllFull) return Width;
    if (Peels && start < head_) return head_;
    return min((static_cast<Count>(plan_.packed_length) - start + Spread - 1) / Spread, Count{Width});
  }

  const TraversalPlan& plan_;
  const Divisor* column_sizes_;
  Count row_number_;
  int head_ = 0;
  int lane_bits_;
  u32 lane_;
  u32 part_;
  bool inside_;
  mutable ClusterExchange<(Holders > 1 ? Holders : 1), mode == Mode::Across ? 1 << line_bits : 1, row_width> cluster_;
};

/// The member of a batch that owns `block`. The first word counts the entries that follow it.
inline BatchEntry find_member(const i64* words, u32 block) {
  const BatchEntry* entries = &plan_at<BatchEntry>(words[1]);
  int low = 0;
  for (int high = words[0]; high - low > 1;) {
    const int middle = (low + high) / 2;
    if (entries[middle].first_block <= block) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return entries[low];
}

}  // namespace tenon::detail::cuda
