#pragma once

// An attention mask as the bias that the softmax loops add.

#include "kernels/cpu/gemm/gemm.hpp"

#include <algorithm>
#include <limits>

namespace tenon::detail::cpu {

/// Fills `bias` from `mask`, over rows of contiguous columns. A score that a bool hides is cleared, in case it is NaN.
inline void apply_mask(DType dtype, const MatrixSteps& mask, const Matrix<float>& bias, const Matrix<float>& scores,
                       std::int64_t rows, std::int64_t columns) {
  if (dtype != bool_) return matrix_loops(dtype).widen(bias.steps(), mask, rows, columns);
  constexpr float hidden = -std::numeric_limits<float>::infinity();
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::uint8_t* const sees = static_cast<const std::uint8_t*>(mask.first) + row * mask.row_step;
    std::fill_n(bias.at(row, 0), columns, 0);
    if (mask.column_step == 0 && *sees != 0) continue;
    for (std::int64_t column = 0; column < columns; ++column) {
      if (sees[column * mask.column_step] != 0) continue;
      *bias.at(row, column) = hidden;
      *scores.at(row, column) = 0;
    }
  }
}

}  // namespace tenon::detail::cpu
