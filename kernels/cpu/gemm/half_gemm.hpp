#pragma once

// GEMM of float16 and bfloat16, whose blocks become floats or pairs as they are packed.

#include "kernels/cpu/gemm/gemm.hpp"

namespace tenon::detail::cpu {

/// As `GemmRunner`. Sums are float32 and rounded once; a sink gets them unrounded.
class HalfGemmRunner {
 public:
  using Element = std::uint16_t;

  HalfGemmRunner(DType dtype, const Gemm<Element>& product);

  void run(const Gemm<Element>& whole, const Rectangle& part, const BlockSink* sink = nullptr) const;
  static bool has_partial_sums(std::int64_t /*depth*/) { return false; }
  static bool uses_blas() { return false; }
  std::int64_t column_granule() const { return panel_columns_; }
  std::int64_t block_columns() const { return block_columns_; }

 private:
  void run_thin(const Gemm<Element>& product, const Rectangle& part, const BlockSink* sink) const;
  void run_block(const Gemm<Element>& product, const Rectangle& block, const BlockSink* sink) const;
  /// `spare` has room for a row.
  void finish(const Gemm<Element>& product, const Rectangle& block, Matrix<float> sums, float* spare,
              const BlockSink* sink) const;

  PackedHalfLoops packed_;
  std::int64_t panel_columns_;
  const MatrixLoops& halves_;
  const MatrixLoops& floats_;
  bool is_thin_;
  std::int64_t block_words_;  ///< Along the depth.
  std::int64_t block_columns_;
};

}  // namespace tenon::detail::cpu
