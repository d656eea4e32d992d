// cuBLASLt's matrices are column-major, so a row-major result is computed as its transpose, with the factors swapped.

#include "backends/cuda/cublaslt_matmul.hpp"

#include "core/fail.hpp"

#include <algorithm>
#include <bit>

#define TENON_CUBLASLT(function, ...) require(TENON_IMPORT(cublaslt(), function)(__VA_ARGS__), #function)

namespace tenon::detail::cuda {
namespace {

using backend::Word;
using std::int64_t;

constexpr std::uint32_t vector_alignment = 16;
constexpr std::size_t workspace_alignment = 256;
constexpr std::uint64_t workspace_limit = 32 << 20;  // NVIDIA's advice for Hopper.

const SharedLibrary& cublaslt() {
  static const SharedLibrary library = toolkit_library("cuBLAS", "cublasLt", CUBLAS_VER_MAJOR);
  return library;
}

void require(cublasStatus_t status, const char* function) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const std::string message =
      text("{} failed: {}", function, TENON_IMPORT(cublaslt(), cublasLtGetStatusString)(status));
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw OutOfMemory(message);
  throw DeviceError(message);
}

template <class T>
void set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name, T value) {
  TENON_CUBLASLT(cublasLtMatrixLayoutSetAttribute, layout, name, &value, sizeof(T));
}
template <class T>
void set(cublasLtMatmulDesc_t product, cublasLtMatmulDescAttributes_t name, T value) {
  TENON_CUBLASLT(cublasLtMatmulDescSetAttribute, product, name, static_cast<const void*>(&value), sizeof(T));
}
template <class T>
void set(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t name, T value) {
  TENON_CUBLASLT(cublasLtMatmulPreferenceSetAttribute, preference, name, &value, sizeof(T));
}

cudaDataType_t data_type(DType dtype) {
  if (dtype == float16) return CUDA_R_16F;
  if (dtype == bfloat16) return CUDA_R_16BF;
  return dtype == float32 ? CUDA_R_32F : CUDA_R_64F;
}

MatrixLayout layout_of(const Operand& matrix) {
  return matrix_layout(matrix.shape, matrix.strides).value_or(MatrixLayout{});
}

Owned<cublasLtMatrixLayout_t> describe_matrices(const Operand& matrix, int64_t count, int64_t stride) {
  const auto [transposed, leading] = layout_of(matrix);
  const int64_t rows = matrix.shape[matrix.shape.size() - 2];
  const int64_t columns = matrix.shape.back();
  cublasLtMatrixLayout_t layout = nullptr;
  TENON_CUBLASLT(cublasLtMatrixLayoutCreate, &layout, data_type(matrix.dtype), transposed ? rows : columns,
                 transposed ? columns : rows, leading);
  Owned<cublasLtMatrixLayout_t> owner(layout, TENON_IMPORT(cublaslt(), cublasLtMatrixLayoutDestroy));
  set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(count));
  set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, stride);
  return owner;
}

/// Takes out the longest loop that cuBLASLt can run by itself, or a loop of one step if there is none.
Loops take_library_loop(Loops& batches) {
  Loops taken{{1}, std::vector<Strides>(batches.strides.size(), Strides{0})};
  std::optional<std::size_t> longest;
  for (std::size_t axis = 0; axis < batches.sizes.size(); ++axis) {
    const bool forward = std::ranges::all_of(batches.strides, [&](const Strides& steps) { return steps[axis] >= 0; });
    if (!forward || batches.sizes[axis] <= taken.sizes[0] || batches.sizes[axis] > INT32_MAX) continue;
    longest = axis;
    taken.sizes[0] = batches.sizes[axis];
    for (std::size_t i = 0; i < batches.strides.size(); ++i) taken.strides[i][0] = batches.strides[i][axis];
  }
  if (longest) batches.sizes[*longest] = 1;
  return taken;
}

/// The ways to add the third input, fastest first.
std::vector<CublasLtMatmul::Addend> addend_choices(const Op& op) {
  using enum CublasLtMatmul::Addend;
  if (op.inputs.size() == 2) return {None};
  const Strides& strides = op.inputs[2].strides;
  if (same_steps(op.shape, strides, op.outputs[0].strides)) return {Matrix};
  const bool is_row = strides.back() == 1 && reach(op.shape, strides).size() == op.shape.back();
  // In float64 the kernels with a bias have half the speed of the others.
  if (is_row && !layout_of(op.outputs[0]).transposed) return {op.outputs[0].dtype == float64 ? Row : Bias, InOutput};
  return {InOutput};
}

}  // namespace

std::string cublaslt_version() { return library_version_text(TENON_IMPORT(cublaslt(), cublasLtGetVersion)()); }

Owned<cublasLtHandle_t> create_cublaslt(const SharedCard& card) {
  const ContextScope scope(*card);
  cublasLtHandle_t handle = nullptr;
  TENON_CUBLASLT(cublasLtCreate, &handle);
  return own(card, handle, TENON_IMPORT(cublaslt(), cublasLtDestroy));
}

std::optional<CublasLtMatmul> CublasLtMatmul::plan(const Owned<cublasLtHandle_t>& library, const Op& op,
                                                   bool lists_algorithms) {
  for (const Addend addend : addend_choices(op)) {
    CublasLtMatmul product(library, op, addend);
    if (product.choose_algorithms(lists_algorithms ? 16 : 1)) return product;
  }
  return std::nullopt;
}

CublasLtMatmul::CublasLtMatmul(Owned<cublasLtHandle_t> library, const Op& op, Addend addend)
    : library_(std::move(library)), addend_(addend), dtype_(op.outputs[0].dtype), allow_tf32_(op.allow_tf32) {
  const Operand& out = op.outputs[0];
  batches_ = make_loops(op.shape, axis_bit(op.shape.size() - 2) - 1,
                        {op.inputs[0].strides, op.inputs[1].strides, out.strides});
  const Loops inner = take_library_loop(batches_);
  const bool column_major = layout_of(out).transposed;
  for (std::size_t side = 0; side < 2; ++side) {
    const std::size_t factor = column_major ? side : 1 - side;
    factors_[side] = factor;
    transposes_[side] = layout_of(op.inputs[factor]).transposed == column_major ? CUBLAS_OP_N : CUBLAS_OP_T;
    layouts_[side] = describe_matrices(op.inputs[factor], inner.count(), inner.strides[factor][0]);
  }
  layouts_[2] = describe_matrices(out, inner.count(), inner.strides[2][0]);
  added_layout_ = addend == Addend::Row ? describe_matrices(out, inner.count(), 0) : layouts_[2];
  if (addend == Addend::Row) set(added_layout_.get(), CUBLASLT_MATRIX_LAYOUT_LD, int64_t{0});
}

// Made anew for each launch: it holds the bias's address, and threads may launch one product at the same time.
Owned<cublasLtMatmulDesc_t> CublasLtMatmul::describe(const void* bias) const {
  cublasComputeType_t compute = dtype_ == float64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
  if (dtype_ == float32 && allow_tf32_) compute = CUBLAS_COMPUTE_32F_FAST_TF32;
  cublasLtMatmulDesc_t product = nullptr;
  TENON_CUBLASLT(cublasLtMatmulDescCreate, &product, compute, data_type(backend::register_type(dtype_)));
  Owned<cublasLtMatmulDesc_t> owner(product, TENON_IMPORT(cublaslt(), cublasLtMatmulDescDestroy));
  set(product, CUBLASLT_MATMUL_DESC_TRANSA, transposes_[0]);
  set(product, CUBLASLT_MATMUL_DESC_TRANSB, transposes_[1]);
  if (addend_ == Addend::Bias) {
    set(product, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(product, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }
  return owner;
}

std::vector<cublasLtMatmulHeuristicResult_t> CublasLtMatmul::best_algorithms(std::uint32_t alignment, int most) const {
  cublasLtMatmulPreference_t preference = nullptr;
  TENON_CUBLASLT(cublasLtMatmulPreferenceCreate, &preference);
  const Owned<cublasLtMatmulPreference_t> owner(preference, TENON_IMPORT(cublaslt(), cublasLtMatmulPreferenceDestroy));
  set(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_limit);
  for (const auto matrix : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set(preference, matrix, alignment);
  }
  // The other schemes would round the partial sums of a split product to a half type.
  if (is_half(dtype_)) {
    set(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  }

  const Word aligned_like_bias{alignment};
  std::vector<cublasLtMatmulHeuristicResult_t> best(most);
  int found = 0;
  const cublasStatus_t status = TENON_IMPORT(cublaslt(), cublasLtMatmulAlgoGetHeuristic)(
      library_.get(), describe(aligned_like_bias.pointer()).get(), layouts_[0].get(), layouts_[1].get(),
      added_layout_.get(), layouts_[2].get(), preference, most, best.data(), &found);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) return {};
  require(status, "cublasLtMatmulAlgoGetHeuristic");
  best.resize(found);
  return best;
}

bool CublasLtMatmul::choose_algorithms(int most) {
  aligned_ = best_algorithms(vector_alignment, most);
  const auto unaligned = best_algorithms(static_cast<std::uint32_t>(element_size(dtype_)), 1);
  if (aligned_.empty() || unaligned.empty()) return false;
  unaligned_ = unaligned[0];
  return true;
}

bool CublasLtMatmul::use_algorithm(int algorithm) {
  if (algorithm < 0 || algorithm >= algorithm_count()) return false;
  algorithm_ = algorithm;
  return true;
}

std::size_t CublasLtMatmul::workspace_bytes() const noexcept {
  const std::size_t bytes = std::max(aligned_[algorithm_].workspaceSize, unaligned_.workspaceSize);
  return bytes == 0 ? 0 : bytes + workspace_alignment;
}

void CublasLtMatmul::launch(std::span<const Word> arguments, void* workspace, CUstream stream) const {
  const Word bias = addend_ == Addend::Bias ? arguments[2] : Word{};
  const Owned<cublasLtMatmulDesc_t> product = describe(bias.pointer());
  const Word scratch{static_cast<int64_t>(round_up(Word::of(workspace).integer, workspace_alignment))};
  static constexpr std::array<float, 2> floats{0, 1};
  static constexpr std::array<double, 2> doubles{0, 1};
  const auto scale = [&](bool one) {
    return dtype_ == float64 ? static_cast<const void*>(&doubles.at(one)) : &floats.at(one);
  };

  for (int64_t batch = 0; batch < batches_.count(); ++batch) {
    const auto at = [&](Word first, std::size_t operand) {
      const int64_t offset = offset_at(batch, batches_.sizes, batches_.strides[operand], batches_.sizes.size());
      return Word{first.integer + offset * static_cast<int64_t>(element_size(dtype_))};
    };
    const Word left = at(arguments[factors_[0]], factors_[0]);
    const Word right = at(arguments[factors_[1]], factors_[1]);
    const Word out = at(arguments.back(), 2);
    Word added = addend_ == Addend::Matrix ? at(arguments[2], 2) : out;
    if (addend_ == Addend::Row) added = arguments[2];
    const int64_t address_bits = left.integer | right.integer | out.integer | added.integer | bias.integer;
    const cublasLtMatmulHeuristicResult_t& choice =
        address_bits % vector_alignment == 0 ? aligned_[algorithm_] : unaligned_;
    TENON_CUBLASLT(cublasLtMatmul, library_.get(), product.get(), scale(true), left.pointer(), layouts_[0].get(),
                   right.pointer(), layouts_[1].get(), scale(addend_ != Addend::None && addend_ != Addend::Bias),
                   added.pointer(), added_layout_.get(), out.pointer(), layouts_[2].get(), &choice.algo,
                   choice.workspaceSize > 0 ? scratch.pointer() : nullptr, choice.workspaceSize, stream);
  }
}

}  // namespace tenon::detail::cuda
