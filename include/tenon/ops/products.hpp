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

/// Einstein summation, with `...`, repeated letters and an optional `->`. Contracts from left to right.
TENON_API Tensor einsum(std::string_view equation, const TensorList& operands);

}  // namespace tenon
