// The textbook methods, with a choice between lanes wherever they would branch.

#include "kernels/cpu/linalg/small_matrix_loops.hpp"

#include "kernels/cpu/simd/moves.hpp"

#include <limits>

namespace tenon::detail::cpu {
namespace {

/// As many matrices as there are lanes. Unused lanes hold zeros.
template <class T>
struct LaneMatrix {
  Vector<T>& operator()(int row, int column) { return at[row * row_step + column * column_step]; }

  void load(const T* first, std::int64_t matrix_step, int span, int count) {
    if (count < lanes<T>) __builtin_memset(at, 0, span * sizeof at[0]);
    copy_transposed(reinterpret_cast<T*>(at), lanes<T>, first, matrix_step, count, span);
  }
  void load(const T* first, int rows, int columns, int count, bool is_transposed) {
    row_step = is_transposed ? 1 : columns;
    column_step = is_transposed ? columns : 1;
    load(first, rows * columns, rows * columns, count);
  }
  void load(const SmallFactor<T>& from, std::int64_t matrix, int rows, int columns, int count) {
    row_step = from.row_step;
    column_step = from.column_step;
    load(from.first + matrix * from.matrix_step, from.matrix_step,
         (rows - 1) * row_step + (columns - 1) * column_step + 1, count);
  }
  void store(T* first, int size, int count) const {
    copy_transposed(first, size, reinterpret_cast<const T*>(at), lanes<T>, size, count);
  }

  Vector<T> at[largest_small_span];
  int row_step;
  int column_step;
};

template <class T, class Body>
void for_each_vector(std::int64_t count, const Body& body) {
  for (std::int64_t first = 0; first < count; first += lanes<T>) body(first, lanes_within<T>(count - first));
}

template <class V>
V magnitudes(V x) {
  return x < 0 ? -x : x;
}

template <class T>
Vector<T> square_roots(Vector<T> x) {
#pragma omp simd
  for (int lane = 0; lane < lanes<T>; ++lane)
    x[lane] = sizeof(T) == 4 ? __builtin_sqrtf(x[lane]) : __builtin_sqrt(x[lane]);
  return x;
}

template <class Mask, class V>
void exchange_where(Mask is_chosen, V& a, V& b) {
  const V first = a;
  a = is_chosen ? b : a;
  b = is_chosen ? first : b;
}

/// Small whole numbers travel as reals.
template <class T>
void store_integers(std::int32_t* to, std::ptrdiff_t step, Vector<T> values, int count) {
  for (int lane = 0; lane < count; ++lane) to[lane * step] = static_cast<std::int32_t>(values[lane]);
}

template <class T>
void multiply_small(const SmallProducts<T>& products, std::int64_t count) {
  const int rows = products.rows;
  const int columns = products.columns;
  const bool has_addend = products.addend.first != nullptr;
  for_each_vector<T>(count, [&](std::int64_t first, int used) {
    LaneMatrix<T> a;
    LaneMatrix<T> b;
    LaneMatrix<T> addend;
    LaneMatrix<T> out;
    a.load(products.a, first, rows, products.depth, used);
    b.load(products.b, first, products.depth, columns, used);
    if (has_addend) addend.load(products.addend, first, rows, columns, used);
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < columns; ++j) {
        Vector<T> total{};
        for (int k = 0; k < products.depth; ++k) total += a(i, k) * b(k, j);
        out.at[i * columns + j] = has_addend ? total + addend(i, j) : total;
      }
    }
    out.store(products.out + first * rows * columns, rows * columns, used);
  });
}

template <class T>
void cholesky_small(const T* from, int n, T* factor, std::int32_t* statuses, std::int64_t count) {
  for_each_vector<T>(count, [&](std::int64_t first, int used) {
    LaneMatrix<T> a;
    a.load(from + first * n * n, n, n, used, false);
    Vector<T> status{};
    for (int i = 0; i < n; ++i) {
      for (int j = 0; j <= i; ++j) {
        Vector<T> rest = a(i, j);
        for (int k = 0; k < j; ++k) rest -= a(i, k) * a(j, k);
        if (i == j) status = status != 0 || rest > 0 ? status : repeated<T>(i + 1);
        a(j, i) = Vector<T>{};
        a(i, j) = i == j ? square_roots<T>(rest) : rest / a(j, j);
      }
    }
    a.store(factor + first * n * n, n * n, used);
    store_integers<T>(statuses + first, 1, status, used);
  });
}

template <class T>
void lu_small(const T* from, int n, T* factors, std::int32_t* pivots, std::int32_t* statuses, std::int64_t count) {
  for_each_vector<T>(count, [&](std::int64_t first, int used) {
    LaneMatrix<T> a;
    a.load(from + first * n * n, n, n, used, false);
    Vector<T> status{};
    for (int j = 0; j < n; ++j) {
      Vector<T> pivot = a(j, j);
      Vector<T> row = repeated<T>(j);
      for (int i = j + 1; i < n; ++i) {
        const auto is_larger = magnitudes(a(i, j)) > magnitudes(pivot);
        row = is_larger ? repeated<T>(i) : row;
        pivot = is_larger ? a(i, j) : pivot;
      }
      store_integers<T>(pivots + first * n + j, n, row + 1, used);
      status = status == 0 && pivot == 0 ? repeated<T>(j + 1) : status;
      for (int i = j + 1; i < n; ++i) {
        for (int k = 0; k < n; ++k) exchange_where(row == static_cast<T>(i), a(i, k), a(j, k));
      }
      for (int i = j + 1; i < n; ++i) {
        const Vector<T> multiple = a(i, j) /= pivot == 0 ? repeated<T>(1) : pivot;
        for (int k = j + 1; k < n; ++k) a(i, k) -= multiple * a(j, k);
      }
    }
    a.store(factors + first * n * n, n * n, used);
    store_integers<T>(statuses + first, 1, status, used);
  });
}

template <class T>
void substitute_small(const SmallSystem& system, LaneMatrix<T>& a, LaneMatrix<T>& x, bool upper, bool unit_diagonal) {
  for (int step = 0; step < system.side; ++step) {
    const int i = upper ? system.side - 1 - step : step;
    const int first = upper ? i + 1 : 0;
    for (int column = 0; column < system.right_sides; ++column) {
      Vector<T> rest = x(i, column);
      for (int j = first; j < first + step; ++j) rest -= a(i, j) * x(j, column);
      x(i, column) = unit_diagonal ? rest : rest / a(i, i);
    }
  }
}

/// Makes the exchanges of `pivots` in order, or undoes them.
template <class T>
void exchange_small_rows(const SmallSystem& system, const std::int32_t* pivots, LaneMatrix<T>& x, int count) {
  const int n = system.side;
  for (int step = 0; step < n; ++step) {
    const int j = system.transposed ? n - 1 - step : step;
    T rows[lanes<T>]{};
    for (int lane = 0; lane < count; ++lane) rows[lane] = static_cast<T>(pivots[lane * n + j] - 1);
    for (int i = j + 1; i < n; ++i) {
      for (int column = 0; column < system.right_sides; ++column) {
        exchange_where(load_vector(rows) == static_cast<T>(i), x(i, column), x(j, column));
      }
    }
  }
}

template <class T>
void solve_small(const SmallSystem& system, const T* from, const std::int32_t* pivots, const T* b, T* solutions,
                 std::int64_t count) {
  const int n = system.side;
  const int size = n * system.right_sides;
  for_each_vector<T>(count, [&](std::int64_t first, int used) {
    LaneMatrix<T> a;
    LaneMatrix<T> x;
    a.load(from + first * n * n, n, n, used, system.transposed);
    x.load(b + first * size, n, system.right_sides, used, false);
    if (pivots == nullptr) {
      substitute_small(system, a, x, system.upper != system.transposed, system.unit_diagonal);
    } else {
      if (!system.transposed) exchange_small_rows(system, pivots + first * n, x, used);
      substitute_small(system, a, x, false, !system.transposed);
      substitute_small(system, a, x, true, system.transposed);
      if (system.transposed) exchange_small_rows(system, pivots + first * n, x, used);
    }
    x.store(solutions + first * size, size, used);
  });
}

/// Jacobi's rotation, which zeroes the element between `p` and `q`. It leaves a lane alone where that is negligible
/// beside them or beside `largest`, and returns false if all are.
template <class T>
bool rotate_small(LaneMatrix<T>& a, LaneMatrix<T>& basis, int n, int p, int q, Vector<T> largest) {
  constexpr T epsilon = std::numeric_limits<T>::epsilon();
  const Vector<T> between = a(p, q);
  const Vector<T> first = a(p, p);
  const Vector<T> second = a(q, q);
  const Vector<T> smaller = magnitudes(first) < magnitudes(second) ? magnitudes(first) : magnitudes(second);
  const auto turns = magnitudes(between) > epsilon / 4 * (smaller + epsilon * largest);
  const Vector<T> one = repeated<T>(1);
  if (fold_lanes<T>(turns ? one : Vector<T>{}, [](Vector<T> x, Vector<T> y) { return x + y; }) == 0) return false;
  const Vector<T> cotangent = (second / 2 - first / 2) / (turns ? between : one);
  const Vector<T> sign = turns ? (cotangent < 0 ? -one : one) : Vector<T>{};
  const Vector<T> tangent = sign / (magnitudes(cotangent) + square_roots<T>(cotangent * cotangent + 1));
  const Vector<T> cosine = 1 / square_roots<T>(tangent * tangent + 1);
  const Vector<T> sine = tangent * cosine;
  const auto turn = [&](Vector<T>& x, Vector<T>& y) {
    const Vector<T> old = x;
    x = turns ? cosine * old - sine * y : old;
    y = turns ? sine * old + cosine * y : y;
  };
  for (int k = 0; k < n; ++k) {
    turn(basis(k, p), basis(k, q));
    if (k == p || k == q) continue;
    turn(a(k, p), a(k, q));
    a(p, k) = a(k, p);
    a(q, k) = a(k, q);
  }
  a(p, p) = first - tangent * between;
  a(q, q) = second + tangent * between;
  a(p, q) = a(q, p) = turns ? Vector<T>{} : between;
  return true;
}

template <class T>
void eigh_small(const T* from, int n, T* values, T* vectors, std::int64_t count) {
  for_each_vector<T>(count, [&](std::int64_t first, int used) {
    LaneMatrix<T> a;
    LaneMatrix<T> basis;
    a.load(from + first * n * n, n, n, used, false);
    basis.row_step = n;
    basis.column_step = 1;
    Vector<T> largest{};
    Vector<T> spoiler{};  // NaN for a matrix that is not finite, and otherwise 0.
    for (int i = 0; i < n; ++i) {
      for (int j = 0; j <= i; ++j) {
        a(j, i) = a(i, j);
        basis(i, j) = basis(j, i) = repeated<T>(i == j ? 1 : 0);
        largest = magnitudes(a(i, j)) > largest ? magnitudes(a(i, j)) : largest;
        spoiler += a(i, j) * 0;
      }
    }
    constexpr int most_sweeps = 60;
    bool has_turned = true;
    for (int sweep = 0; has_turned && sweep < most_sweeps; ++sweep) {
      has_turned = false;
      for (int q = 1; q < n; ++q) {
        for (int p = 0; p < q; ++p) has_turned |= rotate_small<T>(a, basis, n, p, q, largest);
      }
    }
    for (int p = 0; p < n; ++p) {
      for (int q = p + 1; q < n; ++q) {
        const auto is_lower = a(q, q) < a(p, p);
        exchange_where(is_lower, a(p, p), a(q, q));
        for (int k = 0; k < n; ++k) exchange_where(is_lower, basis(k, p), basis(k, q));
      }
      a.at[p] = a(p, p) + spoiler;
      for (int k = 0; k < n; ++k) basis(k, p) += spoiler;
    }
    a.store(values + first * n, n, used);
    if (vectors != nullptr) basis.store(vectors + first * n * n, n * n, used);
  });
}

template <class T>
constexpr SmallMatrixLoops<T> small_loops_of{multiply_small<T>, cholesky_small<T>, lu_small<T>, solve_small<T>,
                                             eigh_small<T>};

}  // namespace

const SmallMatrixLoopSet TENON_BATCHES{small_loops_of<float>, small_loops_of<double>};

}  // namespace tenon::detail::cpu
