#pragma once

// Substitution with a thread for each right-hand side, and the steps before and after cuSOLVER's routines. `at` is the
// thread's number among all elements of the batch.

#include "factorisations.cuh"

namespace tenon::detail::cuda {

template <class T>
__forceinline__ void substitute(Matrix<const T> a, Matrix<T> x, bool upper, bool unit_diagonal) {
#pragma unroll
  for (int step = 0; step < a.rows; ++step) {
    const int i = upper ? a.rows - 1 - step : step;
    const int first = upper ? i + 1 : 0;
    T rest = x(i, 0);
#pragma unroll
    for (int j = 0; j < step; ++j) rest -= a(i, first + j) * x(first + j, 0);
    x(i, 0) = unit_diagonal ? rest : rest / a(i, i);
  }
}

/// The row of the matrix that `pivots` move to `row`, or -1 if one of them is out of range.
__forceinline__ int original_row(const int* pivots, int n, int row) {
  bool is_valid = true;
#pragma unroll 8
  for (int j = n - 1; j >= 0; --j) {
    const int other = pivots[j] - 1;
    is_valid &= other >= 0 && other < n;
    row = row == j ? other : (row == other ? j : row);
  }
  return is_valid ? row : -1;
}

/// One column of the solution, computed in `x`. With `pivots`, `a` holds both factors, and `upper` and
/// `unit_diagonal` do not count.
template <class T>
__forceinline__ void solve_column(Matrix<const T> a, const int* pivots, Matrix<const T> b, Matrix<T> out, Matrix<T> x,
                                  bool upper, bool transposed, bool unit_diagonal) {
  const Matrix<const T> system = transposed ? a.transposed() : a;
  const auto row = [&](int i, bool is_moved) {
    return pivots != nullptr && is_moved ? original_row(pivots, a.rows, i) : i;
  };
#pragma unroll
  for (int i = 0; i < a.rows; ++i) x(i, 0) = b(row(i, !transposed), 0);
  if (pivots == nullptr) {
    substitute(system, x, upper != transposed, unit_diagonal);
  } else {
    substitute(system, x, false, !transposed);
    substitute(system, x, true, transposed);
  }
#pragma unroll
  for (int i = 0; i < a.rows; ++i) out(row(i, transposed), 0) = x(i, 0);
}

/// Column `at` of a contiguous batch.
template <class T>
__forceinline__ Matrix<T> column_of(T* batch, i64 at, int rows, i64 columns) {
  return {batch + at / columns * rows * columns + at % columns, rows, 1, static_cast<int>(columns), 0};
}

inline void write_row_order(const int* pivots, i64* order, i64 n, i64 at) {
  order[at] = original_row(pivots + at / n * n, n, at % n);
}

/// Row i of `to` is row order[i] of `from`; or with `is_undone`, the other way round.
template <class T>
inline void reorder_rows(const T* from, T* to, const i64* order, i64 rows, i64 columns, bool is_undone, i64 at) {
  const i64 row = at / columns;
  const i64 other = at + (order[row] - row % rows) * columns;
  to[is_undone ? other : at] = from[is_undone ? at : other];
}

template <class T>
inline void zero_below_diagonal(T* a, i64 rows, i64 columns, i64 at) {
  if (at % columns < at / columns % rows) a[at] = 0;
}

/// Zeroes what lies above the diagonal, and reports a pivot that is NaN.
template <class T>
inline void finish_cholesky(T* a, int* statuses, i64 n, i64 at) {
  const int row = at / n % n;
  int* const status = statuses + at / (n * n);
  if (at % n > row) a[at] = 0;
  if (at % n == row && !(a[at] > 0) && atomicCAS(status, 0, row + 1) != 0) atomicMin(status, row + 1);
}

/// An iteration may never end on an element that is not finite, so that becomes 0, and marks its matrix. With a `side`,
/// the lower triangle stands for both.
template <class T>
inline void copy_finite(const T* from, T* to, int* marks, i64 size, i64 side, i64 at) {
  const i64 excess = side > 0 ? at % side - at / side % side : 0;
  const T x = from[excess > 0 ? at + excess * (side - 1) : at];
  const bool is_finite = x - x == 0;
  to[at] = is_finite ? x : 0;
  if (!is_finite) marks[at / size] = 1;
}

template <class T>
inline void spoil_if_failed(T* result, const int* marks, const int* statuses, i64 size, i64 at) {
  if (marks[at / size] != 0 || statuses[at / size] != 0) result[at] = __int_as_float(0x7fc00000);
}

}  // namespace tenon::detail::cuda
