#pragma once

// Loops over a matrix of one floating dtype, for one instruction set. They compute in that dtype's register type.

#include <cstdint>

namespace tenon::detail::cpu {

/// Steps are in elements, and may be negative.
struct MatrixSteps {
  void* first;
  std::int64_t row_step;
  std::int64_t column_step;
};
using MatrixCopy = void (*)(MatrixSteps to, MatrixSteps from, std::int64_t rows, std::int64_t columns);

/// Matrices that lie `step` elements apart.
struct StackSteps {
  MatrixSteps matrix;
  std::int64_t step;
};
using StackCopy = void (*)(const StackSteps& to, const StackSteps& from, std::int64_t count, std::int64_t rows,
                           std::int64_t columns);

/// A stored matrix with contiguous rows, which is read once, and a few contiguous vectors of the register type.
struct ThinGemm {
  const void* matrix;
  std::int64_t row_step;
  std::int64_t rows;
  std::int64_t columns;
  const void* vectors;
  std::int64_t vector_step;
  std::int64_t vector_count;
  void* out;  ///< A contiguous line for each vector.
  std::int64_t out_step;
};

struct MatrixLoops {
  MatrixCopy widen;   ///< From the stored type to the register type.
  MatrixCopy narrow;  ///< From the register type to the stored type.
  StackCopy widen_stack;
  StackCopy narrow_stack;
  /// out[v][row] is the dot product of that row and vector v.
  void (*dot_rows)(const ThinGemm& product);
  /// Adds each row, times element `row` of vector v, to out[v].
  void (*add_rows)(const ThinGemm& product);
};

struct MatrixLoopSet {
  MatrixLoops float16s;
  MatrixLoops bfloat16s;
  MatrixLoops floats;
  MatrixLoops doubles;
};

extern const MatrixLoopSet baseline_matrices;
extern const MatrixLoopSet avx2_matrices;
extern const MatrixLoopSet avx512_matrices;

}  // namespace tenon::detail::cpu
