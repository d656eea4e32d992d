#pragma once

// Factorisations of matrices that fit on the chip. A team of one thread keeps its matrix in registers, if the sizes are
// constants; a team of a warp keeps it in shared memory. `LinalgRoutine` describes each result.

#include "base.cuh"

namespace tenon::detail::cuda {

template <class T>
struct Matrix {
  T* at;
  int rows;
  int columns;
  int down;
  int along;

  __forceinline__ T& operator()(int i, int j) const { return at[i * down + j * along]; }
  __forceinline__ Matrix transposed() const { return {at, columns, rows, along, down}; }
};

/// Number `item` of a contiguous batch.
template <class T>
__forceinline__ Matrix<T> matrix_of(T* batch, i64 item, int rows, int columns) {
  return {batch + item * rows * columns, rows, columns, columns, 1};
}

template <class T>
__forceinline__ void exchange(T& a, T& b) {
  const T first = a;
  a = b;
  b = first;
}

template <class T>
inline constexpr T epsilon = sizeof(T) == 4 ? 0x1p-23 : 0x1p-52;

/// The sine and cosine that zero `between` in a symmetric matrix with the diagonal `first` and `second`.
template <class T>
struct Rotation {
  __forceinline__ Rotation(T first, T second, T between) {
    const T cotangent = (second - first) / (2 * between);
    tangent = copysign(1 / (fabs(cotangent) + sqrt(cotangent * cotangent + 1)), cotangent);
    cosine = 1 / sqrt(tangent * tangent + 1);
    sine = tangent * cosine;
  }
  __forceinline__ void turn(T& x, T& y) const {
    const T old = x;
    x = cosine * old - sine * y;
    y = sine * old + cosine * y;
  }

  T tangent;
  T cosine;
  T sine;
};

/// All of its threads call each function together. Each function ends with its writes visible to all.
template <class T, int Lanes>
class Team {
  static constexpr int most_sweeps = 60;
  using Square = Matrix<T>;

 public:
  explicit __forceinline__ Team(T* memory) : free_(memory) {}

  __forceinline__ void cholesky(Matrix<const T> in, Square out, int* status) {
    const Square a = loaded(in);
    int failed = 0;
#pragma unroll
    for (int j = 0; j < a.rows; ++j) {
      if (failed == 0 && !(a(j, j) > 0)) failed = j + 1;
      const T root = sqrt(a(j, j));
      sync();
      each(j, a.rows, [&](int i) { a(i, j) = i == j ? root : a(i, j) / root; });
      each(j + 1, a.rows, [&](int i) {
#pragma unroll
        for (int k = j + 1; k <= i; ++k) a(i, k) -= a(i, j) * a(k, j);
      });
    }
    fill(out, [&](int i, int j) { return j <= i ? a(i, j) : 0; });
    if (rank() == 0) *status = failed;
  }

  __forceinline__ void lu(Matrix<const T> in, Square out, int* pivots, int* status) {
    const Square a = loaded(in);
    int failed = 0;
#pragma unroll
    for (int j = 0; j < a.rows; ++j) {
      int largest = j;
      T pivot = a(j, j);
#pragma unroll
      for (int i = j + 1; i < a.rows; ++i) {
        if (fabs(a(i, j)) > fabs(pivot)) largest = i, pivot = a(i, j);
      }
      sync();
      if (rank() == 0) pivots[j] = largest + 1;
      // A row that is known only at run time cannot name registers.
#pragma unroll
      for (int i = j + 1; i < a.rows; ++i) {
        if (i == largest) exchange_rows(a, i, j);
      }
      if (pivot == 0 && failed == 0) failed = j + 1;
      if (pivot == 0) continue;
      each(j + 1, a.rows, [&](int i) {
        const T multiple = a(i, j) /= pivot;
#pragma unroll
        for (int k = j + 1; k < a.rows; ++k) a(i, k) -= multiple * a(j, k);
      });
    }
    fill(out, a);
    if (rank() == 0) *status = failed;
  }

  __forceinline__ void qr(Matrix<const T> in, Square q, Square r) {
    const Square a = loaded(in);
    const int exponent = normalise(a);
    fill(q, triangularised(a, q.columns));
    fill(r, [&](int i, int j) { return j < i ? 0 : ldexp(a(i, j), exponent); });
  }

  /// By Jacobi's rotations. `vectors` has no rows unless they are wanted.
  __forceinline__ void eigh(Matrix<const T> in, Square values, Square vectors) {
    const int n = in.rows;
    const Square a = take(n, n);
    fill(a, [&](int i, int j) { return j <= i ? in(i, j) : in(j, i); });
    const int exponent = normalise(a);
    const Square basis = identity(vectors.rows, n);
    sweep_pairs(n, [&](int p, int q) {
      const T first = a(p, p);
      const T second = a(q, q);
      const T between = a(p, q);
      if (!(fabs(between) > epsilon<T> / 4 * fmax(fmin(fabs(first), fabs(second)), epsilon<T>))) return false;
      const Rotation<T> rotation(first, second, between);
      sync();
      each(0, n, [&](int k) {
        if (basis.rows > 0) rotation.turn(basis(k, p), basis(k, q));
        if (k == p) a(p, p) = first - rotation.tangent * between, a(p, q) = 0;
        if (k == q) a(q, q) = second + rotation.tangent * between, a(q, p) = 0;
        if (k == p || k == q) return;
        rotation.turn(a(k, p), a(k, q));
        a(p, k) = a(k, p);
        a(q, k) = a(k, q);
      });
      return true;
    });
    const Square diagonal{a.at, 1, n, 0, a.down + 1};
    sort_columns(diagonal, 1, basis, {});
    fill(values, [&](int, int j) { return unless_spoilt(ldexp(diagonal(0, j), exponent)); });
    fill(vectors, [&](int i, int j) { return unless_spoilt(basis(i, j)); });
  }

  /// Of a matrix that is not wide. Rotations make its columns orthogonal, and reflections complete them to a basis.
  __forceinline__ void svd(Matrix<const T> in, Square values, Square u, Square v) {
    const int n = in.columns;
    const Square a = loaded(in);
    const int exponent = normalise(a);
    const Square basis = identity(v.rows, n);
    sweep_pairs(n, [&](int p, int q) {
      const T first = column_product(a, p, p);
      const T second = column_product(a, q, q);
      const T between = column_product(a, p, q);
      const bool is_noise = fmin(first, second) < epsilon<T> * epsilon<T> * epsilon<T>;
      if (is_noise || !(fabs(between) > 2 * epsilon<T> * sqrt(first) * sqrt(second))) return false;
      const Rotation<T> rotation(first, second, between);
      each(0, a.rows, [&](int i) { rotation.turn(a(i, p), a(i, q)); });
      each(0, basis.rows, [&](int i) { rotation.turn(basis(i, p), basis(i, q)); });
      return true;
    });
    const Square norms = take(1, n);
#pragma unroll
    for (int j = 0; j < n; ++j) {
      const T norm = sqrt(column_product(a, j, j));
      each(0, 1, [&](int) { norms(0, j) = norm; });
    }
    sort_columns(norms, -1, basis, a);
    fill(values, [&](int, int j) { return unless_spoilt(ldexp(norms(0, j), exponent)); });
    if (u.rows == 0) return;
    const Square q = triangularised(a, u.columns);
    fill(u, [&](int i, int j) { return unless_spoilt(j < n && a(j, j) < 0 ? -q(i, j) : q(i, j)); });
    fill(v, [&](int i, int j) { return unless_spoilt(basis(i, j)); });
  }

 private:
  using Total = typename Wide<T>::Type;

  __forceinline__ static int rank() { return Lanes == 1 ? 0 : threadIdx.x; }
  __forceinline__ static void sync() {
    if (Lanes > 1) __syncthreads();
  }

  template <class Body>
  __forceinline__ static void each(int begin, int end, Body body) {
#pragma unroll
    for (int i = begin + rank(); i < end; i += Lanes) body(i);
    sync();
  }

  /// Every thread gets the same bits, so that all take the same branches.
  template <class Value, class Fold>
  __forceinline__ static Total folded(int begin, int end, Value value, Fold fold) {
    Total total = 0;
#pragma unroll
    for (int i = begin + rank(); i < end; i += Lanes) total = fold(total, value(i));
    for (int bit = 1; bit < Lanes; bit *= 2) total = fold(total, __shfl_xor_sync(~0U, total, bit));
    return total;
  }

  __forceinline__ static Total column_product(Square a, int p, int q, int first_row = 0) {
    return folded(
        first_row, a.rows, [&](int i) { return Total{a(i, p)} * a(i, q); }, [](Total x, Total y) { return x + y; });
  }

  template <class Value>
  __forceinline__ static void fill(Square to, Value value) {
    each(0, to.rows * to.columns,
         [&](int at) { to(at / to.columns, at % to.columns) = value(at / to.columns, at % to.columns); });
  }

  __forceinline__ static void exchange_rows(Square a, int p, int q) {
    each(0, a.columns, [&](int k) { exchange(a(p, k), a(q, k)); });
  }

  /// An odd pitch spreads a column over the banks of shared memory.
  __forceinline__ Square take(int rows, int columns) {
    const Square matrix{free_, rows, columns, columns | 1, 1};
    free_ += rows * matrix.down;
    return matrix;
  }

  __forceinline__ Square loaded(Matrix<const T> in) {
    const Square copy = take(in.rows, in.columns);
    fill(copy, in);
    return copy;
  }

  __forceinline__ Square identity(int rows, int columns) {
    const Square matrix = take(rows, columns);
    fill(matrix, [](int i, int j) { return i == j ? T{1} : T{0}; });
    return matrix;
  }

  /// Scales by a power of two so that no square overflows, and returns the exponent that undoes it.
  __forceinline__ int normalise(Square a) {
    const auto size = [&](int at) {
      const T x = a(at / a.columns, at % a.columns);
      return x == x ? fabs(x) : infinity();
    };
    const Total largest = folded(0, a.rows * a.columns, size, [](Total x, Total y) { return fmax(x, y); });
    is_spoilt_ = largest == infinity();
    int exponent = 0;
    if (!is_spoilt_) frexp(largest, &exponent);
    fill(a, [&](int i, int j) { return ldexp(a(i, j), -exponent); });
    return exponent;
  }
  __forceinline__ T unless_spoilt(T x) const { return is_spoilt_ ? __int_as_float(0x7fc00000) : x; }

  /// Until `rotate` finds nothing to do for any pair.
  template <class Rotate>
  __forceinline__ void sweep_pairs(int n, Rotate rotate) const {
    bool has_turned = !is_spoilt_;
#pragma unroll 1
    for (int sweep = 0; has_turned && sweep < most_sweeps; ++sweep) {
      has_turned = false;
#pragma unroll
      for (int p = 0; p < n; ++p) {
#pragma unroll
        for (int q = p + 1; q < n; ++q) has_turned |= rotate(p, q);
      }
    }
    sync();
  }

  /// Rising by `keys` times `direction`, with the columns of two matrices.
  __forceinline__ static void sort_columns(Square keys, T direction, Square first, Square second) {
#pragma unroll
    for (int p = 0; p < keys.columns; ++p) {
#pragma unroll
      for (int q = p + 1; q < keys.columns; ++q) {
        if (!(direction * keys(0, q) < direction * keys(0, p))) continue;
        sync();
        exchange_rows(keys.transposed(), p, q);
        exchange_rows(first.transposed(), p, q);
        exchange_rows(second.transposed(), p, q);
      }
    }
  }

  /// Applies the reflection that lies below the diagonal in column `j` of `a`, to the columns from `first` on.
  __forceinline__ static void reflect(Square a, int j, T scale, Square target, int first) {
    each(first, target.columns, [&](int k) {
      T share = target(j, k);
#pragma unroll
      for (int i = j + 1; i < a.rows; ++i) share += a(i, j) * target(i, k);
      share *= scale;
      target(j, k) -= share;
#pragma unroll
      for (int i = j + 1; i < a.rows; ++i) target(i, k) -= share * a(i, j);
    });
  }

  /// By Householder's reflections, with LAPACK's signs. Leaves R in `a`, and returns so many columns of Q.
  __forceinline__ Square triangularised(Square a, int width) {
    const int count = a.rows < a.columns ? a.rows : a.columns;
    const Square scales = take(1, count);
#pragma unroll
    for (int j = 0; j < count; ++j) {
      const Total head = a(j, j);
      const Total tail = column_product(a, j, j, j + 1);
      const Total diagonal = tail == 0 ? head : -copysign(sqrt(head * head + tail), head);
      sync();
      each(j, a.rows, [&](int i) {
        if (i == j) scales(0, j) = tail == 0 ? 0 : (diagonal - head) / diagonal;
        if (tail != 0) a(i, j) = i == j ? diagonal : a(i, j) / (head - diagonal);
      });
      reflect(a, j, scales(0, j), a, j + 1);
    }
    const Square q = identity(a.rows, width);
#pragma unroll
    for (int j = count - 1; j >= 0; --j) reflect(a, j, scales(0, j), q, j);
    return q;
  }

  T* free_;
  bool is_spoilt_ = false;
};

}  // namespace tenon::detail::cuda
