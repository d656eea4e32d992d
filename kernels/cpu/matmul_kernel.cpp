#include "kernels/cpu/blas.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/fail.hpp"

#include <algorithm>
#include <climits>
#include <gsl/narrow>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

struct Matrix {
  explicit Matrix(const Operand& operand)
      : strides(operand.strides),
        rows(gsl::narrow<blasint>(operand.shape[strides.size() - 2])),
        columns(gsl::narrow<blasint>(operand.shape.back())) {
    const MatrixLayout layout = matrix_layout(operand.shape, strides).value_or(MatrixLayout{});
    transposed = layout.transposed;
    leading = gsl::narrow<blasint>(layout.leading);
  }

  blasint row_step() const { return transposed ? 1 : leading; }
  blasint column_step() const { return transposed ? leading : 1; }

  Strides strides;
  blasint rows;
  blasint columns;
  bool transposed = false;
  blasint leading = 0;
};

template <class T>
class MatmulKernel final : public Kernel {
 public:
  explicit MatmulKernel(const Op& op)
      : shape_(op.shape), a_(op.inputs[0]), b_(op.inputs[1]), out_(op.outputs[0]), adds_(op.inputs.size() == 3) {
    if (adds_) addend_strides_ = op.inputs[2].strides;
  }

  void run(const Word* arguments, void* /*workspace*/) const override {
    const std::size_t batch_rank = shape_.size() - 2;
    const int64_t batches = element_count(shape_) / out_.rows / out_.columns;
    for (int64_t batch = 0; batch < batches; ++batch) {
      const auto at = [&](std::size_t operand, const Strides& strides) {
        return arguments[operand].pointer<T>() + offset_at(batch, shape_, strides, batch_rank);
      };
      T* out = at(adds_ ? 3 : 2, out_.strides);
      if (adds_ || is_vector()) start_from(adds_ ? at(2, addend_strides_) : nullptr, out);
      multiply(at(0, a_.strides), at(1, b_.strides), out);
    }
  }

 private:
  bool is_vector() const { return out_.rows == 1 || out_.columns == 1; }

  /// gemv scales its output even by zero, which would keep a NaN in fresh memory; so it starts from zeros.
  void start_from(const T* addend, T* out) const {
    if (addend == out) return;
    const T zero = 0;
    const int64_t down = addend != nullptr ? addend_strides_[shape_.size() - 2] : 0;
    const int64_t along = addend != nullptr ? addend_strides_.back() : 0;
    for (int64_t row = 0; row < out_.rows; ++row) {
      const T* from = addend != nullptr ? addend + row * down : &zero;
      T* to = out + row * out_.row_step();
      if (along == 1 && !out_.transposed) {
        std::copy_n(from, out_.columns, to);
      } else {
        for (int64_t i = 0; i < out_.columns; ++i) to[i * out_.column_step()] = from[i * along];
      }
    }
  }

  /// y += matrix * x, or its transpose times x.
  static void add_vector_product(const Matrix& shape, bool transpose, const T* matrix, const T* x, blasint x_step, T* y,
                                 blasint y_step) {
    gemv<T>(shape.transposed ? CblasColMajor : CblasRowMajor, transpose ? CblasTrans : CblasNoTrans, shape.rows,
            shape.columns, 1, matrix, shape.leading, x, x_step, 1, y, y_step);
  }

  void multiply(const T* a, const T* b, T* out) const {
    if (out_.rows == 1) return add_vector_product(b_, true, b, a, a_.column_step(), out, out_.column_step());
    if (out_.columns == 1) return add_vector_product(a_, false, a, b, b_.row_step(), out, out_.row_step());
    const auto flag = [&](const Matrix& x) { return x.transposed == out_.transposed ? CblasNoTrans : CblasTrans; };
    gemm<T>(out_.transposed ? CblasColMajor : CblasRowMajor, flag(a_), flag(b_), out_.rows, out_.columns, a_.columns, 1,
            a, a_.leading, b, b_.leading, adds_ ? 1 : 0, out, out_.leading);
  }

  Shape shape_;
  Matrix a_;
  Matrix b_;
  Matrix out_;
  bool adds_;
  Strides addend_strides_;
};

/// The product goes to the workspace, and the map reads it from there.
class FusedMatmulKernel final : public Kernel {
 public:
  FusedMatmulKernel(Prepared product, Prepared epilogue, std::size_t product_bytes, std::size_t arguments)
      : product_(std::move(product)),
        epilogue_(std::move(epilogue)),
        product_bytes_(product_bytes),
        arguments_(arguments) {}

  void run(const Word* arguments, void* workspace) const override {
    std::array<Word, max_operands> words{arguments[0], arguments[1], Word::of(workspace)};
    cpu::run(product_, words.data(), nullptr);
    words[0] = Word::of(workspace);
    std::copy(arguments + 2, arguments + arguments_, words.begin() + 1);
    cpu::run(epilogue_, words.data(), static_cast<std::byte*>(workspace) + product_bytes_);
  }

 private:
  Prepared product_;
  Prepared epilogue_;
  std::size_t product_bytes_;
  std::size_t arguments_;
};

}  // namespace

Prepared prepare_matmul(const Op& op) {
  const DType dtype = op.outputs[0].dtype;
  if (dtype != float32 && dtype != float64) return {.refusal = text("OpenBLAS has no {} product", dtype)};
  try {
    if (dtype == float32) return {.kernel = std::make_shared<MatmulKernel<float>>(op)};
    return {.kernel = std::make_shared<MatmulKernel<double>>(op)};
  } catch (const gsl::narrowing_error&) {
    return {.refusal = "a size or stride does not fit OpenBLAS's 32-bit integers"};
  }
}

Prepared prepare_fused_matmul(const Op& op) {
  Prepared product = prepare_matmul(product_part(op));
  if (!product.kernel) return product;
  Prepared epilogue = prepare_program(epilogue_part(op));
  if (!epilogue.kernel) return epilogue;
  const std::size_t product_bytes = round_up(element_count(op.shape) * element_size(op.inputs[0].dtype), 64);
  const std::size_t workspace = product_bytes + epilogue.workspace_bytes;
  return {
      std::make_shared<FusedMatmulKernel>(std::move(product), std::move(epilogue), product_bytes, argument_count(op)),
      workspace};
}

}  // namespace tenon::detail::cpu
