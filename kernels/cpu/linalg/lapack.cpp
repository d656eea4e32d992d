// Calls the Fortran routines, to which a row-major matrix is its own transpose.

#include "kernels/cpu/linalg/lapack.hpp"
#include "kernels/cpu/gemm/blas_threads.hpp"
#include "kernels/cpu/simd/instruction_set.hpp"

#include <cblas.h>
#include <algorithm>
#include <vector>

namespace tenon::detail::cpu {

namespace fortran {

static_assert(std::is_same_v<blasint, std::int32_t>);

// The length of each string follows all other arguments.
using Text = const char*;
using Count = const int*;
template <class T>
using Potrf = void(Text, Count, T*, Count, int*, std::size_t);
template <class T>
using Getrf = void(Count, Count, T*, Count, int*, int*);
template <class T>
using Geqrf = void(Count, Count, T*, Count, T*, T*, Count, int*);
template <class T>
using Orgqr = void(Count, Count, Count, T*, Count, const T*, T*, Count, int*);
template <class T>
using Syevd = void(Text, Text, Count, T*, Count, T*, T*, Count, int*, Count, int*, std::size_t, std::size_t);
template <class T>
using Gesdd = void(Text, Count, Count, T*, Count, T*, T*, Count, T*, Count, T*, Count, int*, int*, std::size_t);

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
Potrf<float> spotrf_;
Potrf<double> dpotrf_;
Getrf<float> sgetrf_;
Getrf<double> dgetrf_;
Geqrf<float> sgeqrf_;
Geqrf<double> dgeqrf_;
Orgqr<float> sorgqr_;
Orgqr<double> dorgqr_;
Syevd<float> ssyevd_;
Syevd<double> dsyevd_;
Gesdd<float> sgesdd_;
Gesdd<double> dgesdd_;
}
// NOLINTEND(readability-identifier-naming)

}  // namespace fortran

namespace {

template <class T, class Single, class Double>
constexpr auto routine_for(Single* single, Double* twice) {
  return std::get<sizeof(T) / 8>(std::pair(single, twice));
}

/// Writes the transpose of [rows, columns].
template <class T>
void transpose_into(const T* from, std::int64_t rows, std::int64_t columns, T* to) {
  matrix_loops(dtype_of<T>).widen({to, rows, 1}, {const_cast<T*>(from), 1, columns}, columns, rows);
}

template <class T>
void transpose_square(T* a, std::int64_t n) {
  constexpr std::int64_t tile = 16;
  for (std::int64_t top = 0; top < n; top += tile) {
    for (std::int64_t j = top; j < n; ++j) {
      for (std::int64_t i = top; i < std::min(j, top + tile); ++i) std::swap(a[i * n + j], a[j * n + i]);
    }
  }
}

/// Calls `routine(work, size)` twice: to ask how much it needs, and to run.
template <class T, class Routine>
void with_work(const Routine& routine) {
  T wanted = 0;
  int size = -1;
  routine(&wanted, &size);
  // A float may have rounded the answer down.
  size = static_cast<int>(std::min<double>(wanted * (1 + 0x1p-22) + 1, INT32_MAX));
  std::vector<T> work(size);
  routine(work.data(), &size);
}

}  // namespace

template <class T>
int Lapack<T>::cholesky(const T* a, int n, T* factor) {
  const std::int64_t width = n;
  transpose_into(a, n, n, factor);
  int status = 0;
  const BlasCall call;
  routine_for<T>(fortran::spotrf_, fortran::dpotrf_)("L", &n, factor, &n, &status, 1);
  transpose_square(factor, n);
  for (std::int64_t i = 0; i < n; ++i) {
    std::fill(factor + i * width + i + 1, factor + (i + 1) * width, T{0});
    // OpenBLAS takes NaN for a positive pivot.
    if (status == 0 && !(factor[i * width + i] > 0)) status = static_cast<int>(i + 1);
  }
  return status;
}

template <class T>
int Lapack<T>::lu(const T* a, int n, T* factors, std::int32_t* pivots) {
  transpose_into(a, n, n, factors);
  int status = 0;
  const BlasCall call;
  routine_for<T>(fortran::sgetrf_, fortran::dgetrf_)(&n, &n, factors, &n, pivots, &status);
  transpose_square(factors, n);
  return status;
}

template <class T>
void Lapack<T>::solve_triangular(const backend::LinalgAttributes& how, const T* a, int n, int k, T* x) {
  const CBLAS_UPLO triangle = how.upper ? CblasUpper : CblasLower;
  const CBLAS_TRANSPOSE order = how.transposed ? CblasTrans : CblasNoTrans;
  const CBLAS_DIAG diagonal = how.unit_diagonal ? CblasUnit : CblasNonUnit;
  const BlasCall call;
  if (k == 1) return routine_for<T>(cblas_strsv, cblas_dtrsv)(CblasRowMajor, triangle, order, diagonal, n, a, n, x, 1);
  routine_for<T>(cblas_strsm, cblas_dtrsm)(CblasRowMajor, CblasLeft, triangle, order, diagonal, n, k, 1, a, n, x, k);
}

template <class T>
void Lapack<T>::qr(const T* a, int m, int n, int c, T* q, T* r) {
  const int k = std::min(m, n);
  std::vector<T> columns(std::int64_t{m} * std::max(n, c));
  std::vector<T> scales(k);
  transpose_into(a, m, n, columns.data());
  int status = 0;
  const BlasCall call;
  with_work<T>([&](T* work, const int* size) {
    routine_for<T>(fortran::sgeqrf_, fortran::dgeqrf_)(&m, &n, columns.data(), &m, scales.data(), work, size, &status);
  });
  for (std::int64_t i = 0; i < c; ++i) {
    for (std::int64_t j = 0; j < n; ++j) r[i * n + j] = j < i ? 0 : columns[j * m + i];
  }
  with_work<T>([&](T* work, const int* size) {
    routine_for<T>(fortran::sorgqr_, fortran::dorgqr_)(&m, &c, &k, columns.data(), &m, scales.data(), work, size,
                                                       &status);
  });
  transpose_into(columns.data(), c, m, q);
}

template <class T>
bool Lapack<T>::eigh(const T* a, int n, T* values, T* vectors) {
  std::vector<T> spare(vectors == nullptr ? std::int64_t{n} * n : 0);
  T* const columns = vectors == nullptr ? spare.data() : vectors;
  transpose_into(a, n, n, columns);
  const int integer_count = 3 + 5 * n;
  std::vector<int> integers(integer_count);
  int status = 0;
  const BlasCall call;
  with_work<T>([&](T* work, const int* size) {
    routine_for<T>(fortran::ssyevd_, fortran::dsyevd_)(vectors == nullptr ? "N" : "V", "L", &n, columns, &n, values,
                                                       work, size, integers.data(), &integer_count, &status, 1, 1);
  });
  if (vectors != nullptr) transpose_square(vectors, n);
  return status == 0;
}

template <class T>
bool Lapack<T>::svd(const T* a, int m, int n, bool is_full, T* values, T* u, T* vh) {
  std::vector<T> copy(a, a + std::int64_t{m} * n);
  std::vector<int> integers(std::int64_t{8} * std::min(m, n));
  const int u_width = is_full ? m : std::min(m, n);
  const char* const sizes = is_full ? "A" : "S";
  int status = 0;
  const BlasCall call;
  // The factors of the transpose are those of the matrix, exchanged and transposed.
  with_work<T>([&](T* work, const int* size) {
    routine_for<T>(fortran::sgesdd_, fortran::dgesdd_)(u == nullptr ? "N" : sizes, &n, &m, copy.data(), &n, values, vh,
                                                       &n, u, &u_width, work, size, integers.data(), &status, 1);
  });
  return status == 0;
}

template struct Lapack<float>;
template struct Lapack<double>;

}  // namespace tenon::detail::cpu
