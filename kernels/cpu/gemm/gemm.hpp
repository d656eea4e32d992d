#pragma once

// GEMM on the CPU, by Tenon's own loops or by OpenBLAS.

#include "kernels/cpu/gemm/fetch_list.hpp"
#include "kernels/cpu/simd/instruction_set.hpp"

#include <cstdint>

namespace tenon::detail::cpu {

template <class T>
struct Matrix {
  T* first = nullptr;
  std::int64_t row_step = 0;
  std::int64_t column_step = 1;

  T* at(std::int64_t row, std::int64_t column) const { return first + row * row_step + column * column_step; }
  /// One that is null stays so.
  Matrix from(std::int64_t row, std::int64_t column) const {
    return {first != nullptr ? at(row, column) : nullptr, row_step, column_step};
  }
  Matrix transposed() const { return {first, column_step, row_step}; }
  MatrixSteps steps() const { return {first, row_step, column_step}; }
};

struct Rectangle {
  std::int64_t row;
  std::int64_t column;
  std::int64_t rows;
  std::int64_t columns;
};

/// out = a times b, plus the addend unless that is null. The addend may be `out`, and have any steps; each of the
/// others has a step of 1, and another that keeps its lines apart. No size is 0.
template <class T>
struct Gemm {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  Matrix<T> a;
  Matrix<T> b;
  Matrix<T> out;
  Matrix<T> addend{};

  /// This GEMM or its transpose, whichever suits `GemmRunner`.
  Gemm oriented() const {
    const bool is_vector_times_matrix = columns == 1 && out.row_step == 1 && a.column_step != 1;
    if (out.column_step == 1 && !is_vector_times_matrix) return *this;
    return {columns, rows, depth, b.transposed(), a.transposed(), out.transposed(), addend.transposed()};
  }
};

/// Takes each finished block of a product while it is in cache.
struct BlockSink {
  virtual void take(const Rectangle& block, const void* values, std::int64_t row_step) const = 0;
  /// Adds the memory that taking the block will touch.
  virtual void list_memory(const Rectangle& block, FetchList& list) const = 0;

 protected:
  ~BlockSink() = default;
};

/// What a `GemmRunner` runs.
struct OwnLoops {
  const GemmLoopSet* blocks = &gemm_loops();
  const MatrixLoops* floats = &matrix_loops(float32);
  const MatrixLoops* doubles = &matrix_loops(float64);
};

/// Tenon's own loops win by copying less and by fusing, which gains nothing once every side of a product is long,
/// unless OpenBLAS has narrower vectors. OpenBLAS also has kernels for processors that Tenon has only the baseline for.
bool is_for_blas(std::int64_t rows, std::int64_t columns, std::int64_t depth);

/// For factors that both run along the depth, of which one has `few` lines.
bool is_quicker_by_dots(std::int64_t few, std::int64_t depth);

inline constexpr std::int64_t deepest_block = 512;

/// How many packed columns of so many bytes stay in L2, as a multiple of `panel`.
std::int64_t columns_in_cache(std::int64_t column_bytes, std::int64_t panel);

/// Computes products whose `out` has contiguous rows, on the calling thread. The order of each sum follows from the
/// product that it was made for alone, so threads may divide one in any way.
template <class T>
class GemmRunner {
 public:
  /// Reads only the sizes and steps. Without `loops` it calls OpenBLAS, which has threads of its own.
  GemmRunner(const OwnLoops* loops, const Gemm<T>& product);

  /// With a `sink` the result goes there, and `out` is scratch memory, needed only if `has_partial_sums`.
  void run(const Gemm<T>& whole, const Rectangle& part, const BlockSink* sink = nullptr) const;
  bool has_partial_sums(std::int64_t depth) const { return method_ != Method::Blocks || depth > block_depth_; }
  bool uses_blas() const { return method_ == Method::Blas; }
  /// Parts that start at a multiple of it waste nothing.
  std::int64_t column_granule() const { return loops_->panel_columns; }
  /// `a` is read once for each so many columns.
  std::int64_t block_columns() const { return block_columns_; }

 private:
  enum class Method : std::uint8_t {
    Blas,
    Dots,    ///< For a few rows or columns, where both factors run along the depth.
    Sums,    ///< For a few rows, where the rows of `b` are contiguous.
    Turned,  ///< For a few columns, where the rows of `a` are neighbours and can fill the vectors.
    Blocks,
  };

  void run_dots(const Gemm<T>& product, const Rectangle& part) const;
  void run_sums(const Gemm<T>& product, const Rectangle& part) const;
  void run_turned(const Gemm<T>& product, const Rectangle& part) const;
  void run_blocks(const Gemm<T>& product, const Rectangle& part, const BlockSink* sink) const;
  void run_rows(GemmBlock<T> block, const Rectangle& where, const BlockSink& sink, T* values) const;

  const GemmLoops<T>* loops_ = nullptr;
  const MatrixLoops* matrices_ = nullptr;
  Method method_ = Method::Blas;
  bool packs_a_ = false;
  bool packs_b_ = false;
  std::int64_t block_depth_ = 0;
  std::int64_t block_columns_ = 0;
};

}  // namespace tenon::detail::cpu
