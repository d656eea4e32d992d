#pragma once

// Matmul, linear and einsum.

#include <tenon/tensor.hpp>

#include <string_view>

// Products run on the current session's device wherever their operands are, and their results stay there.

namespace tenon {

/// [..., M, K] times [..., K, N], with broadcast batches. A vector is a row on the left and a column on the right.
TENON_API Tensor matmul(const Tensor& a, const Tensor& b);
/// Writes the product into `out`, which must have its shape and dtype.
TENON_API const Tensor& matmul_out(const Tensor& out, const Tensor& a, const Tensor& b);
/// `x[picks]` is a copy, so the product would be lost; assign it instead.
void matmul_out(const Tensor&& out, const Tensor& a, const Tensor& b) = delete;
inline const Tensor& matmul_out(Tensor&& out, const Tensor& a, const Tensor& b) { return matmul_out(out, a, b); }

struct MatmulGradients {
  Tensor a;
  Tensor b;
};

/// The gradients of `matmul(a, b)`, for a program that runs its own backward pass.
TENON_API MatmulGradients matmul_backward(const Tensor& grad_output, const Tensor& a, const Tensor& b);
/// `matmul_backward`, written into the tensors of `out`; an undefined one is skipped.
TENON_API void matmul_backward_out(const MatmulGradients& out, const Tensor& grad_output, const Tensor& a,
                                   const Tensor& b);

/// x [..., in] times the transpose of weight [out, in], plus bias [out] if it is defined.
TENON_API Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});
/// `linear`, named as the partner of `linear_backward`.
inline Tensor linear_forward(const Tensor& x, const Tensor& weight, const Tensor& bias = {}) {
  return linear(x, weight, bias);
}

struct LinearBackwardOptions {
  bool bias = true;  ///< Whether the bias's gradient is wanted.
};

struct LinearGradients {
  Tensor input;
  Tensor weight;
  Tensor bias;  ///< Undefined unless wanted.
};

TENON_API LinearGradients linear_backward(const Tensor& grad_output, const Tensor& x, const Tensor& weight,
                                          const LinearBackwardOptions& options = {});

/// Of two vectors.
TENON_API Tensor dot(const Tensor& a, const Tensor& b);
TENON_API Tensor outer(const Tensor& a, const Tensor& b);

/// `matmul` of exactly two matrices, two stacks of as many, or a matrix and a vector.
TENON_API Tensor mm(const Tensor& a, const Tensor& b);
TENON_API Tensor bmm(const Tensor& a, const Tensor& b);
TENON_API Tensor mv(const Tensor& a, const Tensor& b);

struct AddmmOptions {
  Scalar beta = 1;  ///< With 0, `x` is ignored, NaN too.
  Scalar alpha = 1;
};
/// beta * x + alpha * mm(a, b), and the same with `bmm`.
TENON_API Tensor addmm(const Tensor& x, const Tensor& a, const Tensor& b, const AddmmOptions& options = {});
TENON_API Tensor baddbmm(const Tensor& x, const Tensor& a, const Tensor& b, const AddmmOptions& options = {});

/// Sums over the last `count` axes of `a` with the first of `b`, or over the listed pairs.
TENON_API Tensor tensordot(const Tensor& a, const Tensor& b, std::int64_t count = 2);
TENON_API Tensor tensordot(const Tensor& a, const Tensor& b, const Axes& axes_of_a, const Axes& axes_of_b);
TENON_API Tensor kron(const Tensor& a, const Tensor& b);
/// Along an axis of size 3; by default, the last such. The others broadcast.
TENON_API Tensor cross(const Tensor& a, const Tensor& b, std::optional<std::int64_t> axis = {});
/// The sum of a matrix's diagonal.
TENON_API Tensor trace(const Tensor& x);

/// Einstein summation, with `...`, repeated letters and an optional `->`. Contracts the cheapest pair first.
TENON_API Tensor einsum(std::string_view equation, const TensorList& operands);

}  // namespace tenon
