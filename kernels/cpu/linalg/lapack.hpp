#pragma once

// OpenBLAS's LAPACK, for one contiguous row-major matrix at a time. `LinalgRoutine` describes each function.

#include <tenon/backend/op.hpp>

namespace tenon::detail::cpu {

template <class T>
struct Lapack {
  static int cholesky(const T* a, int n, T* factor);
  static int lu(const T* a, int n, T* factors, std::int32_t* pivots);
  /// `x` holds the right-hand sides at first.
  static void solve_triangular(const backend::LinalgAttributes& how, const T* a, int n, int k, T* x);
  static void qr(const T* a, int m, int n, int c, T* q, T* r);
  /// These two return whether they converged. The vectors may be null.
  static bool eigh(const T* a, int n, T* values, T* vectors);
  static bool svd(const T* a, int m, int n, bool is_full, T* values, T* u, T* vh);
};

}  // namespace tenon::detail::cpu
