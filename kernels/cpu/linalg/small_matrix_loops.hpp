#pragma once

// Loops over batches of matrices so small that a call for each would take most of the time, for one instruction set.
// Each vector lane holds a matrix of its own.

#include <cstdint>

namespace tenon::detail::cpu {

inline constexpr int largest_small_side = 8;
/// The most elements from the first of one operand's matrix to its last.
inline constexpr int largest_small_span = 256;

template <class T>
struct SmallFactor {
  const T* first;  ///< Null for an addend that is left out.
  std::int64_t matrix_step;
  int row_step;
  int column_step;
};

template <class T>
struct SmallProducts {
  int rows;
  int columns;
  int depth;
  SmallFactor<T> a;
  SmallFactor<T> b;
  SmallFactor<T> addend;
  T* out;  ///< Contiguous.
};

struct SmallSystem {
  int side;
  int right_sides;
  bool upper;
  bool transposed;
  bool unit_diagonal;
};

/// Each takes `count` contiguous matrices. `LinalgRoutine` describes the results.
template <class T>
struct SmallMatrixLoops {
  void (*multiply)(const SmallProducts<T>& products, std::int64_t count);
  void (*cholesky)(const T* a, int side, T* factor, std::int32_t* statuses, std::int64_t count);
  void (*lu)(const T* a, int side, T* factors, std::int32_t* pivots, std::int32_t* statuses, std::int64_t count);
  /// With `pivots`, `a` holds both factors.
  void (*solve)(const SmallSystem& system, const T* a, const std::int32_t* pivots, const T* b, T* x,
                std::int64_t count);
  /// The vectors may be null.
  void (*eigh)(const T* a, int side, T* values, T* vectors, std::int64_t count);
};

struct SmallMatrixLoopSet {
  SmallMatrixLoops<float> floats;
  SmallMatrixLoops<double> doubles;
};

extern const SmallMatrixLoopSet baseline_batches;
extern const SmallMatrixLoopSet avx2_batches;
extern const SmallMatrixLoopSet avx512_batches;

}  // namespace tenon::detail::cpu
