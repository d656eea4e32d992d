// Runs a routine of linear algebra on each matrix of a batch.

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/linalg/lapack.hpp"
#include "kernels/cpu/simd/instruction_set.hpp"
#include "kernels/cpu/thread_pool.hpp"

#include <cmath>
#include <limits>
#include <numeric>

namespace tenon::detail::cpu {

namespace {

using backend::LinalgRoutine;

void write_row_order(const std::int32_t* pivots, std::int64_t n, std::int64_t* order) {
  std::iota(order, order + n, 0);
  for (std::int64_t i = 0; i < n; ++i) {
    if (pivots[i] < 1 || pivots[i] > n) return std::fill(order, order + n, -1);
    std::swap(order[i], order[pivots[i] - 1]);
  }
}

template <class T>
class LinalgKernel final : public Kernel {
 public:
  explicit LinalgKernel(const Op& op)
      : how_(op),
        batch_(op.inputs[0].shape[0]),
        rows_(static_cast<int>(op.inputs[0].shape[1])),
        columns_(static_cast<int>(op.inputs[0].shape.back())),
        result_width_(static_cast<int>(op.outputs[0].shape.back())) {
    for (const auto* operands : {&op.inputs, &op.outputs}) {
      for (const Operand& operand : *operands) {
        sizes_.push_back(
            std::accumulate(operand.shape.begin() + 1, operand.shape.end(), std::int64_t{1}, std::multiplies<>()));
      }
    }
  }

  void run(const Word* arguments, void* /*workspace*/) const override {
    const auto part = [&](std::int64_t begin, std::int64_t end) {
      if (run_small({arguments, sizes_, begin}, end - begin)) return;
      for (std::int64_t i = begin; i < end; ++i) run_one({arguments, sizes_, i});
    };
    // OpenBLAS shares a larger matrix among its own threads.
    constexpr int largest_unshared = 64;
    if (std::max({rows_, columns_, result_width_}) > largest_unshared) return part(0, batch_);
    parallel_for(batch_, std::int64_t{4} * rows_ * columns_ * result_width_ + 64, part);
  }

 private:
  /// One matrix's part of each operand.
  struct Item {
    const Word* arguments;
    const SmallVector<std::int64_t, 4>& sizes;
    std::int64_t position;

    /// Null for an output that is left out.
    template <class U = T>
    U* at(std::size_t operand) const {
      return operand < sizes.size() ? arguments[operand].pointer<U>() + position * sizes[operand] : nullptr;
    }
  };

  /// From `x` on. False if there are no such loops for the routine and its sizes.
  bool run_small(const Item& x, std::int64_t count) const {
    if (rows_ > largest_small_side || std::int64_t{rows_} * result_width_ > largest_small_span) return false;
    const SmallMatrixLoops<T>& loops = loops_in<T>(small_matrix_loops());
    const SmallSystem system{rows_, result_width_, how_.upper, how_.transposed, how_.unit_diagonal};
    const auto integers = [&](std::size_t operand) { return x.template at<std::int32_t>(operand); };
    switch (how_.routine) {
      case LinalgRoutine::Cholesky: loops.cholesky(x.at(0), rows_, x.at(1), integers(2), count); return true;
      case LinalgRoutine::Lu: loops.lu(x.at(0), rows_, x.at(1), integers(2), integers(3), count); return true;
      case LinalgRoutine::TriangularSolve: loops.solve(system, x.at(0), nullptr, x.at(1), x.at(2), count); return true;
      case LinalgRoutine::LuSolve: loops.solve(system, x.at(0), integers(1), x.at(2), x.at(3), count); return true;
      case LinalgRoutine::Eigh: loops.eigh(x.at(0), rows_, x.at(1), x.at(2), count); return true;
      default: return false;
    }
  }

  void run_one(const Item& x) const {
    switch (how_.routine) {
      case LinalgRoutine::Cholesky:
        *x.template at<std::int32_t>(2) = Lapack<T>::cholesky(x.at(0), rows_, x.at(1));
        return;
      case LinalgRoutine::Lu:
        *x.template at<std::int32_t>(3) = Lapack<T>::lu(x.at(0), rows_, x.at(1), x.template at<std::int32_t>(2));
        return;
      case LinalgRoutine::RowOrder:
        return write_row_order(x.template at<std::int32_t>(0), rows_, x.template at<std::int64_t>(1));
      case LinalgRoutine::TriangularSolve:
        std::copy_n(x.at(1), sizes_[1], x.at(2));
        return Lapack<T>::solve_triangular(how_, x.at(0), rows_, result_width_, x.at(2));
      case LinalgRoutine::LuSolve:
        std::copy_n(x.at(2), sizes_[2], x.at(3));
        return solve_by_factors(x.at(0), x.template at<std::int32_t>(1), x.at(3));
      case LinalgRoutine::Qr: return Lapack<T>::qr(x.at(0), rows_, columns_, result_width_, x.at(1), x.at(2));
      case LinalgRoutine::Eigh:
        if (!is_finite(x.at(0), true) || !Lapack<T>::eigh(x.at(0), rows_, x.at(1), x.at(2))) fill_with_nan(x);
        return;
      case LinalgRoutine::Svd: {
        const bool is_full = sizes_.size() > 2 && sizes_[2] == std::int64_t{rows_} * rows_ &&
                             sizes_[3] == std::int64_t{columns_} * columns_;
        if (!is_finite(x.at(0), false) || !Lapack<T>::svd(x.at(0), rows_, columns_, is_full, x.at(1), x.at(2), x.at(3)))
          fill_with_nan(x);
        return;
      }
    }
  }

  void solve_by_factors(const T* factors, const std::int32_t* pivots, T* x) const {
    const std::int64_t k = result_width_;
    const auto exchange = [&](std::int64_t i) {
      for (std::int64_t j = 0; j < k; ++j) std::swap(x[i * k + j], x[(pivots[i] - 1) * k + j]);
    };
    if (how_.transposed) {
      Lapack<T>::solve_triangular({.upper = true, .transposed = true}, factors, rows_, result_width_, x);
      Lapack<T>::solve_triangular({.transposed = true, .unit_diagonal = true}, factors, rows_, result_width_, x);
      for (std::int64_t i = rows_; i-- > 0;) exchange(i);
    } else {
      for (std::int64_t i = 0; i < rows_; ++i) exchange(i);
      Lapack<T>::solve_triangular({.unit_diagonal = true}, factors, rows_, result_width_, x);
      Lapack<T>::solve_triangular({.upper = true}, factors, rows_, result_width_, x);
    }
  }

  /// LAPACK's iterations may never end on anything else.
  bool is_finite(const T* a, bool reads_lower_only) const {
    for (std::int64_t i = 0; i < rows_; ++i) {
      const T* row = a + i * columns_;
      if (!std::all_of(row, row + (reads_lower_only ? i + 1 : columns_), [](T x) { return std::isfinite(x); }))
        return false;
    }
    return true;
  }

  void fill_with_nan(const Item& x) const {
    for (std::size_t i = 1; i < sizes_.size(); ++i)
      std::fill_n(x.at(i), sizes_[i], std::numeric_limits<T>::quiet_NaN());
  }

  backend::LinalgAttributes how_;
  std::int64_t batch_;
  int rows_;
  int columns_;
  int result_width_;
  SmallVector<std::int64_t, 4> sizes_;  ///< Of one matrix's part of each operand.
};

}  // namespace

Prepared prepare_linalg(const Op& op) {
  if (op.inputs[0].dtype == float64) return {std::make_shared<LinalgKernel<double>>(op)};
  return {std::make_shared<LinalgKernel<float>>(op)};
}

}  // namespace tenon::detail::cpu
