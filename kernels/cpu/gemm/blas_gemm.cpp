// Calls OpenBLAS's GEMM, in pieces that fit its integers.

#include "kernels/cpu/gemm/blas_gemm.hpp"

#include "kernels/cpu/gemm/blas_threads.hpp"
#include "kernels/cpu/thread_pool.hpp"

#include <cblas.h>
#include <strings.h>

#include <algorithm>
#include <gsl/narrow>
#include <utility>

namespace tenon::detail::cpu {
namespace {

template <class T>
constexpr auto gemm = std::get<sizeof(T) / 8>(std::pair(&cblas_sgemm, &cblas_dgemm));
template <class T>
constexpr auto gemv = std::get<sizeof(T) / 8>(std::pair(&cblas_sgemv, &cblas_dgemv));

template <class T>
struct BlasMatrix {
  BlasMatrix(const Matrix<T>& matrix, std::int64_t height, std::int64_t width)
      : first(matrix.first),
        rows(gsl::narrow<blasint>(height)),
        columns(gsl::narrow<blasint>(width)),
        is_transposed(width > 1 && matrix.column_step != 1),
        leading(gsl::narrow<blasint>(is_transposed ? std::max(matrix.column_step, height)
                                                   : std::max(matrix.row_step, width))) {}

  CBLAS_TRANSPOSE flag() const { return is_transposed ? CblasTrans : CblasNoTrans; }

  /// y += this times x, where both are the first columns of their matrices.
  void add_vector_product(const Matrix<T>& x, const Matrix<T>& y) const {
    const auto step = [](const Matrix<T>& vector) { return std::max(gsl::narrow<blasint>(vector.row_step), 1); };
    gemv<T>(is_transposed ? CblasColMajor : CblasRowMajor, CblasNoTrans, rows, columns, 1, first, leading, x.first,
            step(x), 1, y.first, step(y));
  }

  T* first;
  blasint rows;
  blasint columns;
  bool is_transposed;
  blasint leading;
};

template <class T>
void call_blas(const Gemm<T>& product) {
  const BlasCall call;
  const auto& [rows, columns, depth, a, b, out, addend] = product;
  if (rows > 1 && columns > 1) {
    const BlasMatrix<T> left(a, rows, depth);
    const BlasMatrix<T> right(b, depth, columns);
    return gemm<T>(CblasRowMajor, left.flag(), right.flag(), left.rows, right.columns, left.columns, 1, a.first,
                   left.leading, b.first, right.leading, addend.first != nullptr ? 1 : 0, out.first,
                   gsl::narrow<blasint>(out.row_step));
  }
  // gemv scales its output even by zero, which would keep a NaN in fresh memory; so it starts from zeros.
  for (std::int64_t row = 0; row < rows && addend.first == nullptr; ++row) std::fill_n(out.at(row, 0), columns, 0);
  if (columns == 1) return BlasMatrix<T>(a, rows, depth).add_vector_product(b, out);
  BlasMatrix<T>(b.transposed(), columns, depth).add_vector_product(a.transposed(), out.transposed());
}

}  // namespace

InstructionSet blas_instruction_set() {
  // Builds for one processor give the name in capitals.
  const auto is_named = [](const char* name) { return strcasecmp(openblas_get_corename(), name) == 0; };
  if (is_named("SkylakeX") || is_named("Cooperlake") || is_named("SapphireRapids")) return InstructionSet::Avx512;
  return is_named("Haswell") || is_named("Zen") ? InstructionSet::Avx2 : InstructionSet::Baseline;
}

template <class T>
void multiply_with_blas(const Gemm<T>& product) {
  constexpr std::int64_t thinnest = 32;
  constexpr std::int64_t least_work = 1 << 20;
  const auto& [rows, columns, depth, a, b, out, addend] = product;
  const std::int64_t length = std::max(rows, columns);
  const std::int64_t parts =
      std::min<std::int64_t>({blas_callers(), length / thinnest, rows * columns * depth / least_work});
  if (parts < 2 || threads_free() < thread_count()) return call_blas(product);
  share_among(parts, parts, [&product, length, parts](std::int64_t begin, std::int64_t end) {
    const std::int64_t first = length * begin / parts;
    const bool by_rows = product.rows == length;
    const auto [row, column] = by_rows ? std::pair(first, 0L) : std::pair(0L, first);
    Gemm<T> part = product;
    (by_rows ? part.rows : part.columns) = length * end / parts - first;
    part.a = product.a.from(row, 0);
    part.b = product.b.from(0, column);
    part.out = product.out.from(row, column);
    part.addend = product.addend.from(row, column);
    call_blas(part);
  });
}

template void multiply_with_blas(const Gemm<float>& product);
template void multiply_with_blas(const Gemm<double>& product);

}  // namespace tenon::detail::cpu
