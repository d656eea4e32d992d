#pragma once

// Plain loops with the interface of `Lapack`, for matrices so small that its calls would take most of the time.

#include <tenon/backend/op.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace tenon::detail::cpu {

inline constexpr int largest_small_matrix = 8;

/// Unless `Side` is 0, it is every matrix's, and the loops unroll.
template <class T, int Side>
struct SmallMatrices {
  static int cholesky(const T* a, std::int64_t side, T* factor) {
    const std::int64_t n = Side > 0 ? Side : side;
    int status = 0;
    for (std::int64_t i = 0; i < n; ++i) {
      for (std::int64_t j = 0; j <= i; ++j) {
        T rest = a[i * n + j];
        for (std::int64_t k = 0; k < j; ++k) rest -= factor[i * n + k] * factor[j * n + k];
        if (i == j && status == 0 && !(rest > 0)) status = static_cast<int>(i + 1);
        factor[j * n + i] = 0;
        factor[i * n + j] = i == j ? std::sqrt(rest) : rest / factor[j * n + j];
      }
    }
    return status;
  }

  static int lu(const T* a, std::int64_t side, T* factors, std::int32_t* pivots) {
    const std::int64_t n = Side > 0 ? Side : side;
    std::copy_n(a, n * n, factors);
    int status = 0;
    for (std::int64_t j = 0; j < n; ++j) {
      std::int64_t largest = j;
      for (std::int64_t i = j + 1; i < n; ++i) {
        largest = std::abs(factors[i * n + j]) > std::abs(factors[largest * n + j]) ? i : largest;
      }
      pivots[j] = static_cast<std::int32_t>(largest + 1);
      for (std::int64_t k = 0; k < n; ++k) std::swap(factors[j * n + k], factors[largest * n + k]);
      const T pivot = factors[j * n + j];
      if (pivot == 0 && status == 0) status = static_cast<int>(j + 1);
      for (std::int64_t i = j + 1; i < n && pivot != 0; ++i) {
        const T multiple = factors[i * n + j] /= pivot;
        for (std::int64_t k = j + 1; k < n; ++k) factors[i * n + k] -= multiple * factors[j * n + k];
      }
    }
    return status;
  }

  [[gnu::always_inline]] static void solve_triangular(const backend::LinalgAttributes& how, const T* a,
                                                      std::int64_t side, std::int64_t k, T* x) {
    const std::int64_t n = Side > 0 ? Side : side;
    const bool goes_up = how.upper != how.transposed;
    const std::int64_t down = how.transposed ? 1 : n;
    const std::int64_t along = how.transposed ? n : 1;
    for (std::int64_t step = 0; step < n; ++step) {
      const std::int64_t i = goes_up ? n - 1 - step : step;
      const std::int64_t first = goes_up ? i + 1 : 0;
      for (std::int64_t column = 0; column < k; ++column) {
        T rest = x[i * k + column];
        for (std::int64_t j = first; j < first + step; ++j) rest -= a[i * down + j * along] * x[j * k + column];
        x[i * k + column] = how.unit_diagonal ? rest : rest / a[i * n + i];
      }
    }
  }

  /// By Jacobi's rotations, in float64.
  static bool eigh(const T* a, std::int64_t side, T* values, T* vectors) {
    const std::int64_t n = Side > 0 ? Side : side;
    Square matrix;
    Square basis;  // One vector in each row.
    for (std::int64_t i = 0; i < n; ++i) {
      for (std::int64_t j = 0; j <= i; ++j) {
        matrix[i][j] = matrix[j][i] = a[i * n + j];
        basis[i][j] = basis[j][i] = i == j ? 1 : 0;
      }
    }
    constexpr int most_sweeps = 60;
    bool has_turned = true;
    for (int sweep = 0; has_turned && sweep < most_sweeps; ++sweep) {
      has_turned = false;
      for (std::int64_t q = 1; q < n; ++q) {
        for (std::int64_t p = 0; p < q; ++p) has_turned |= rotate(matrix, basis, n, p, q);
      }
    }
    for (std::int64_t i = 0; i < n; ++i) {
      std::int64_t rank = 0;
      for (std::int64_t j = 0; j < n; ++j)
        rank += (j < i ? matrix[j][j] <= matrix[i][i] : matrix[j][j] < matrix[i][i]) ? 1 : 0;
      // An overflow has left no order.
      if (!std::isfinite(matrix[i][i])) return false;
      values[rank] = static_cast<T>(matrix[i][i]);
      for (std::int64_t j = 0; j < n && vectors != nullptr; ++j) vectors[j * n + rank] = static_cast<T>(basis[i][j]);
    }
    return !has_turned;
  }

 private:
  using Square = std::array<std::array<double, largest_small_matrix>, largest_small_matrix>;

  /// Zeroes the element between `p` and `q`. False if that was negligible.
  [[gnu::always_inline]] static bool rotate(Square& matrix, Square& basis, std::int64_t n, std::int64_t p,
                                            std::int64_t q) {
    const double between = matrix[p][q];
    const double first = matrix[p][p];
    const double second = matrix[q][q];
    if (std::abs(between) <= std::numeric_limits<T>::epsilon() / 4 * std::min(std::abs(first), std::abs(second)))
      return false;
    const double cotangent = (second / 2 - first / 2) / between;
    const double tangent = std::copysign(1 / (std::abs(cotangent) + std::sqrt(cotangent * cotangent + 1)), cotangent);
    const double cosine = 1 / std::sqrt(tangent * tangent + 1);
    const double sine = tangent * cosine;
    for (std::int64_t k = 0; k < n; ++k) {
      for (Square* rows : {&matrix, &basis}) {
        const double x = (*rows)[p][k];
        const double y = (*rows)[q][k];
        (*rows)[p][k] = cosine * x - sine * y;
        (*rows)[q][k] = sine * x + cosine * y;
      }
    }
    for (std::int64_t k = 0; k < n; ++k) {
      matrix[k][p] = matrix[p][k];
      matrix[k][q] = matrix[q][k];
    }
    matrix[p][p] = first - tangent * between;
    matrix[q][q] = second + tangent * between;
    matrix[p][q] = matrix[q][p] = 0;
    return true;
  }
};

}  // namespace tenon::detail::cpu
