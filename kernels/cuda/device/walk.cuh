#pragma once

// The frame of every map and reduction. A power of two of lanes share each row, a block holds as many rows as then
// fit, and a long row is dealt out to several blocks. Totals are combined in a fixed order, so results repeat.

#include "pack.cuh"

namespace tenon::detail::cuda {

template <class T>
inline T highest() {
  return static_cast<T>(__int_as_float(0x7f800000));
}
template <>
inline i64 highest<i64>() {
  return ~lowest_integer;
}

template <class T>
struct Sum {
  using Kept = typename Wide<T>::Type;
  static T identity() { return 0; }
  template <class U>
  static U fold(U a, U b) {
    return add(a, b);
  }
};
template <class T>
struct Prod {
  using Kept = typename Wide<T>::Type;
  static T identity() { return 1; }
  template <class U>
  static U fold(U a, U b) {
    return multiply(a, b);
  }
};
template <class T>
struct Min {
  using Kept = T;
  static T identity() { return highest<T>(); }
  static T fold(T a, T b) { return lesser(a, b); }
};
template <class T>
struct Max {
  using Kept = T;
  static T identity() { return -highest<T>() - 1; }
  static T fold(T a, T b) { return greater(a, b); }
};

/// One thread's running totals for its `Rows` rows.
template <class Fold, int Rows>
struct Totals {
  using Kept = typename Fold::Kept;

  Kept at[Rows];

  Totals() {
#pragma unroll
    for (int i = 0; i < Rows; ++i) at[i] = Fold::identity();
  }

  template <class T, int Width>
  void add(const Pack<T, Width>& terms, int count) {
    if constexpr (Width == Rows) {
#pragma unroll
      for (int i = 0; i < Rows; ++i) at[i] = Fold::fold(at[i], Kept{terms.at[i]});
    } else {
      T folded = terms.at[0];
#pragma unroll
      for (int i = 1; i < Width; ++i) folded = i < count ? Fold::fold(folded, terms.at[i]) : folded;
      at[0] = Fold::fold(at[0], Kept{folded});
    }
  }
};

/// Shared by size, so that a kernel with many reductions still has few of them.
template <int Bytes>
inline void* lane_exchange() {
  __shared__ i64 words[Bytes * block_threads / 8];
  return words;
}

template <Mode mode, int Width, int RowRank, int ColumnRank>
class Walk {
 public:
  static constexpr int row_width = mode == Mode::Across ? Width : 1;

  Walk(const WalkPlan& plan, const Divisor* row_sizes, const Divisor* column_sizes, u32 block)
      : plan_(plan), column_sizes_(column_sizes) {
    lane_bits_ = mode == Mode::Flat ? block_bits : plan.lane_bits;
    const int slot_bits = block_bits - lane_bits_;
    const u32 parts = plan.stage == Stage::Join ? 1 : plan.parts;
    const u32 group = mode == Mode::Flat ? 0 : block / parts;
    const u32 slot = mode == Mode::Across ? threadIdx.x & ((1 << slot_bits) - 1) : threadIdx.x >> lane_bits_;
    lane_ = mode == Mode::Across ? threadIdx.x >> slot_bits : threadIdx.x & ((1 << lane_bits_) - 1);
    part_ = block - group * parts;
    row_number_ = (i64{group} << slot_bits) + slot;
    // Spare threads stay for the barriers. They read the first row's values, and sweep nothing.
    inside_ = mode == Mode::Flat || row_number_ < plan.rows;
    row = Point<RowRank>(inside_ ? row_number_ : 0, row_sizes);
    row.at[RowRank - 1] *= row_width;
    first = (i64{part_} << lane_bits_) + lane_;
    stride = i64{parts} << lane_bits_;
    end = inside_ && plan.stage != Stage::Join ? plan.columns : 0;
    compute_now(first, stride, end, row.at[0], plan.packed_length);
  }

  Point<ColumnRank> column(i64 number) const {
    Point<ColumnRank> point(number, column_sizes_);
    point.at[ColumnRank - 1] *= Width / row_width;
    return point;
  }

  /// A spare thread holds none: its totals are those of no row, and must not reach an index check.
  int rows_held() const {
    if (!inside_) return 0;
    return mode == Mode::Across ? remaining(row.at[RowRank - 1]) : 1;
  }
  int elements_held(const Point<ColumnRank>& column) const {
    return remaining(mode == Mode::Across ? row.at[RowRank - 1] : column.at[ColumnRank - 1]);
  }

  bool leads() const { return inside_ && lane_ == 0; }
  bool is_partial() const { return plan_.stage == Stage::Split; }

  /// Gives every lane of a row the row's total.
  template <class Fold, class T>
  void combine(const Totals<Fold, row_width>& totals, T (&result)[row_width]) const {
    // The lanes of a row differ in the bits of the thread's number from `low` up to `high`.
    const int low = mode == Mode::Across ? block_threads >> lane_bits_ : 1;
    const int high = low << lane_bits_;
#pragma unroll
    for (int i = 0; i < row_width; ++i) result[i] = static_cast<T>(totals.at[i]);
#pragma unroll 1
    for (int bit = low; bit < min(high, 32); bit *= 2) {
#pragma unroll
      for (int i = 0; i < row_width; ++i) result[i] = Fold::fold(result[i], __shfl_xor_sync(~0U, result[i], bit));
    }
    const int step = max(low, 32);
    if (high <= step) return;

    T* const exchange = static_cast<T*>(lane_exchange<sizeof(result)>());
#pragma unroll
    for (int i = 0; i < row_width; ++i) {
      exchange[i * block_threads + threadIdx.x] = result[i];
      result[i] = Fold::identity();
    }
    __syncthreads();
    const T* const peers = exchange + (threadIdx.x & ~(high - step));
#pragma unroll 1
    for (int peer = 0; peer < high; peer += step) {
#pragma unroll
      for (int i = 0; i < row_width; ++i) result[i] = Fold::fold(result[i], peers[i * block_threads + peer]);
    }
    __syncthreads();
  }

  /// The same for a row that may be in parts, whose totals pass through `partials`.
  template <class Fold, class T>
  void combine(Totals<Fold, row_width>& totals, T (&result)[row_width], T* partials) const {
    partials += row_number_ * row_width;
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

  Point<RowRank> row;
  i64 first;
  i64 stride;
  i64 end;

 private:
  int remaining(i64 position) const { return Width == 1 ? 1 : min(plan_.packed_length - position, i64{Width}); }

  const WalkPlan& plan_;
  const Divisor* column_sizes_;
  i64 row_number_;
  int lane_bits_;
  u32 lane_;
  u32 part_;
  bool inside_;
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
