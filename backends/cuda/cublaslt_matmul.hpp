#pragma once

// A matmul that cuBLASLt runs.

#include "backends/cuda/driver.hpp"
#include "backends/cuda/library_call.hpp"
#include "kernels/ir/loop_nest.hpp"

#include <cublasLt.h>

#include <array>
#include <optional>
#include <span>

namespace tenon::detail::cuda {

/// Loads cuBLASLt, which is slow, or throws `DeviceError`. Threads may share the handle.
Owned<cublasLtHandle_t> create_cublaslt(const SharedCard& card);
std::string cublaslt_version();

/// A `Matmul` by cuBLASLt.
class CublasLtMatmul final : public TunableCall {
 public:
  /// How the third input reaches the result.
  enum class Addend : std::uint8_t {
    None,
    Bias,      ///< A row vector, added as the result is stored.
    Row,       ///< A row vector, as a matrix whose rows all lie in one place.
    Matrix,    ///< Laid out as the output is.
    InOutput,  ///< The caller copies it to the output first.
  };

  /// Nothing if cuBLASLt has no kernel for the op.
  static std::optional<CublasLtMatmul> plan(const Owned<cublasLtHandle_t>& library, const Op& op,
                                            bool lists_algorithms);

  Addend addend() const noexcept { return addend_; }
  std::size_t workspace_bytes() const noexcept override;
  void launch(std::span<const backend::Word> arguments, void* workspace, CUstream stream) const override;
  std::string library() const override { return "cuBLASLt " + cublaslt_version(); }
  int algorithm_count() const override { return static_cast<int>(aligned_.size()); }
  int algorithm() const override { return algorithm_; }
  bool use_algorithm(int algorithm) override;

 private:
  CublasLtMatmul(Owned<cublasLtHandle_t> library, const Op& op, Addend addend);

  Owned<cublasLtMatmulDesc_t> describe(const void* bias) const;
  bool choose_algorithms(int most);
  std::vector<cublasLtMatmulHeuristicResult_t> best_algorithms(std::uint32_t alignment, int most) const;

  Owned<cublasLtHandle_t> library_;
  Addend addend_;
  DType dtype_;
  bool allow_tf32_;
  Loops batches_;  ///< Those that one call does not cover.
  std::array<std::size_t, 2> factors_{};
  std::array<cublasOperation_t, 2> transposes_{};
  std::array<Owned<cublasLtMatrixLayout_t>, 3> layouts_;
  Owned<cublasLtMatrixLayout_t> added_layout_;
  // Addresses are only known at launch, and the fast kernels need aligned ones.
  std::vector<cublasLtMatmulHeuristicResult_t> aligned_;
  cublasLtMatmulHeuristicResult_t unaligned_{};
  int algorithm_ = 0;  ///< Among the aligned ones.
};

}  // namespace tenon::detail::cuda
