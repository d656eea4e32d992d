#pragma once

// A block takes a tile of rows through all members of a chain. What passes between them, and the weights, lie in shared
// memory; the sums over rows grow in registers until the block's last tile.

#include "indexing.cuh"
#include "tiles.cuh"

namespace tenon::detail::cuda {

/// Calls `move(line, place)` for one place in each of a tile's lines that are this thread's, in units of `Run`
/// elements.
template <int Threads, int Lines, int Length, int Run, class Move>
inline void for_own_lines(const Move& move) {
  constexpr int together = Threads / (Length / Run);
  const int first = threadIdx.x / (Length / Run);
#pragma unroll 4
  for (int line = 0; line < Lines; line += together) {
    if (Lines % together == 0 || first + line < Lines) move(first + line, threadIdx.x % (Length / Run) * Run);
  }
}

// Code that runs once takes twice as long past its first 64 KiB, so the members of a short chain share these. Where
// lines are not aligned, neighbouring threads move neighbouring elements.
template <int Threads, class T, int Lines, int Length>
__noinline__ void fetch_tile(SharedTile<T, Lines, Length> tile, const T* matrix, i64 line_step, i64 step, int lines,
                             int length) {
  __builtin_assume(__isShared(tile.first));
  __builtin_assume(__isGlobal(matrix));
  if constexpr (sizeof(T) >= 4) {
    if (step != 1 || line_step % tile.run != 0 || !Pack<T, 16 / sizeof(T)>::is_aligned(matrix)) {
      return for_own_lines<Threads, Lines, Length, 1>([&](int line, int place) {
        start_cached_copy<sizeof(T)>(tile.at(line, place), matrix + line * line_step + place * step,
                                     line < lines && place < length);
      });
    }
  }
  tile.template fetch<Threads>(matrix, line_step, step, lines, length);
}

template <int Threads, class T, int Lines, int Length>
__noinline__ void store_tile(SharedTile<T, Lines, Length> tile, T* matrix, i64 line_step, i64 step, int lines,
                             int length) {
  __builtin_assume(__isShared(tile.first));
  __builtin_assume(__isGlobal(matrix));
  constexpr int run = 16 / sizeof(T);
  if (step != 1 || (line_step | length) % run != 0 || !Pack<T, run>::is_aligned(matrix)) {
    return for_own_lines<Threads, Lines, Length, 1>([&](int line, int place) {
      if (line < lines && place < length) matrix[line * line_step + place * step] = *tile.at(line, place);
    });
  }
  for_own_lines<Threads, Lines, Length, run>([&](int line, int place) {
    Pack<T, run> pack;
    pack.load(tile.at(line, place));
    if (line < lines && place < length) pack.store(matrix + line * line_step + place);
  });
}

/// A warp's part of a result of `Rows` by `Columns`. The warps before `FirstWarp`, and spare ones, have none.
template <class T, int Rows, int Columns, int WarpRows, int WarpColumns, int FirstWarp>
struct ChainPart : WarpTile<T, WarpRows, WarpColumns> {
  using Sums = WarpTile<T, WarpRows, WarpColumns>;
  static constexpr int pairs = Sums::rows * Sums::columns / 2;

  static u32 number() { return warp_number() - FirstWarp; }
  static bool exists() { return number() < Rows / WarpRows * (Columns / WarpColumns); }
  static int first_row() { return number() / (Columns / WarpColumns) * WarpRows; }
  static int first_column() { return number() % (Columns / WarpColumns) * WarpColumns; }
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

  template <int Depth, class Left, class Right>
  void add_product(const Left& left, const Right& right) {
    if constexpr (!is_half<T> && WarpRows == 16 && WarpColumns == 16 && Depth % 8 == 0) {
      add_product_by_halves<Depth>(left, right);
    } else {
      Sums::template add_product<Depth>(left, right);
    }
  }

  /// For a short chain, as `fetch_tile` is.
  template <int Depth, class Left, class Right>
  __noinline__ static ChainPart product_of(Left left, Right right) {
    __builtin_assume(__isShared(left.first));
    __builtin_assume(__isShared(right.first));
    ChainPart part{};
    part.add_product<Depth>(left, right);
    return part;
  }

  /// So few multiply-adds would wait for shared memory. With half the depth for each half of the warp, a lane has twice
  /// the rows, and loads a third less.
  template <int Depth, class Left, class Right>
  void add_product_by_halves(const Left& left, const Right& right) {
    const int first_depth = lane_number() / 16 * 4;
    const Left lefts[2] = {left.from(Sums::row(0), first_depth), left.from(Sums::row(0) ^ 4, first_depth)};
    const Right own_right = right.from(Sums::column(0), first_depth);
    float others[2][4] = {};
#pragma unroll 2
    for (int depth = 0; depth < Depth; depth += 8) {
      Pack<float, 4> a[4][1];
      Pack<float, 4> b[2][2];
#pragma unroll
      for (int j = 0; j < 2; ++j) own_right.load_floats(b[j], 8 * j, depth);
#pragma unroll
      for (int i = 0; i < 4; ++i) lefts[i / 2].load_floats(a[i], i % 2 * 8, depth);
#pragma unroll
      for (int n = 0; n < 64; ++n) {
        const int i = n / 16;
        const int j = n % 4;
        float& sum = i < 2 ? this->at[i][j] : others[i - 2][j];
        sum = fma(a[i][0].at[n / 4 % 4], b[j / 2][j % 2].at[n / 4 % 4], sum);
      }
    }
#pragma unroll
    for (int n = 0; n < 8; ++n) this->at[n / 4][n % 4] += __shfl_xor_sync(~0U, others[n / 4][n % 4], 16);
  }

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
