#pragma once

// A block takes a tile of rows through all members of a chain. What passes between them, and the weights, lie in shared
// memory; the sums over rows grow in registers until the block's last tile.

#include "indexing.cuh"
#include "tiles.cuh"

namespace tenon::detail::cuda {

/// A warp's part of a result of `Rows` by `Columns`. Spare warps have none.
template <class T, int Rows, int Columns, int WarpRows, int WarpColumns>
struct ChainPart : WarpTile<T, WarpRows, WarpColumns> {
  using Sums = WarpTile<T, WarpRows, WarpColumns>;
  static constexpr int pairs = Sums::rows * Sums::columns / 2;

  static bool exists() { return warp_number() < Rows / WarpRows * (Columns / WarpColumns); }
  static int first_row() { return warp_number() / (Columns / WarpColumns) * WarpRows; }
  static int first_column() { return warp_number() % (Columns / WarpColumns) * WarpColumns; }
  static int row_of(int pair) { return first_row() + Sums::row(2 * pair / Sums::columns); }
  static int column_of(int pair) { return first_column() + Sums::column(2 * pair % Sums::columns); }
  /// How many of the pair lie in a result of that size.
  static int count_of(int pair, int rows, int columns) {
    if (row_of(pair) >= rows) return 0;
    return columns == Columns ? 2 : min(columns - column_of(pair), 2);
  }
  /// For an operand that is not in shared memory. A pair outside the result gets the tile's first element.
  static Point<2> point_of(int pair, i64 first_row, int count) {
    Point<2> point;
    point.at[0] = first_row + (count > 0 ? row_of(pair) : 0);
    point.at[1] = count > 0 ? column_of(pair) : 0;
    return point;
  }
  Pack<float, 2> operator[](int pair) const { return this->pair(2 * pair / Sums::columns, 2 * pair % Sums::columns); }

  /// Pairs `first` to `first + Count`. Registers have no addresses, so a loop that stays rolled has to pick them out.
  template <int Count>
  void pick(Pack<float, 2> (&picked)[Count], int first) const {
#pragma unroll
    for (int pair = 0; pair < pairs; ++pair) {
      if (pair < Count || pair / Count * Count == first) picked[pair % Count] = (*this)[pair];
    }
  }

  /// To the block's own dense matrix among `partials`.
  void store(float* partials, int rows, int columns) const {
    if (!exists()) return;
    partials += i64{blockIdx.x} * rows * columns;
#pragma unroll
    for (int pair = 0; pair < pairs; ++pair) {
      store_pack(partials + row_of(pair) * columns + column_of(pair), (*this)[pair], 1, count_of(pair, rows, columns));
    }
  }
};

/// A thread's share of the sums down two neighbouring columns.
template <int Columns, int Threads>
struct ColumnSums {
  static constexpr int groups = 2 * Threads / Columns;
  Pack<float, 2> sums;

  static int group() { return threadIdx.x / (Columns / 2); }
  static int column() { return threadIdx.x % (Columns / 2) * 2; }

  template <class T, int Rows>
  void add(const SharedTile<T, Rows, Columns>& tile) {
#pragma unroll 4
    for (int row = group(); row < Rows; row += groups) {
      const Pack<T, 2> terms = tile.pair(row, column());
      sums.at[0] += widen(terms.at[0]);
      sums.at[1] += widen(terms.at[1]);
    }
  }

  void store(float* partials, int columns) const {
    store_pack(partials + (i64{blockIdx.x} * groups + group()) * columns + column(), sums, 1,
               min(columns - column(), 2));
  }
};

/// One element for a whole row.
template <class T, int Rows, int Columns>
inline Pack<T, 2> spread_along(const SharedTile<T, Rows, Columns>& tile, int row) {
  return {{*tile.at(row, 0), *tile.at(row, 0)}};
}

/// Asks the L2 cache for contiguous elements of a later tile.
template <class T>
inline void prefetch_run(const T* first, i64 count) {
  constexpr int line = 128 / sizeof(T);
  for (int at = threadIdx.x * line; at < count; at += blockDim.x * line) prefetch(first + at);
}

}  // namespace tenon::detail::cuda
