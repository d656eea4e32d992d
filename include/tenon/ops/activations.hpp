#pragma once

// Activation functions. `relu`, `relu6`, `hardtanh` and `threshold` keep the dtype; the others give the default one
// for integers.

#include <tenon/tensor.hpp>

namespace tenon {

TENON_API Tensor relu(const Tensor& x);
TENON_API Tensor sigmoid(const Tensor& x);
TENON_API Tensor silu(const Tensor& x);
TENON_API Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
TENON_API Tensor elu(const Tensor& x, double alpha = 1);

enum class GeluApproximation : std::uint8_t { None, Tanh };

struct GeluOptions {
  GeluApproximation approximate = GeluApproximation::None;
};

TENON_API Tensor gelu(const Tensor& x, const GeluOptions& options = {});

struct SoftplusOptions {
  double beta = 1;
  double threshold = 20;  ///< Where `beta * x` exceeds this, the result is `x`.
};

TENON_API Tensor softplus(const Tensor& x, const SoftplusOptions& options = {});

TENON_API Tensor relu6(const Tensor& x);
TENON_API Tensor hardsigmoid(const Tensor& x);
TENON_API Tensor hardswish(const Tensor& x);
TENON_API Tensor mish(const Tensor& x);
TENON_API Tensor selu(const Tensor& x);
TENON_API Tensor logsigmoid(const Tensor& x);
TENON_API Tensor softsign(const Tensor& x);
TENON_API Tensor tanhshrink(const Tensor& x);
TENON_API Tensor celu(const Tensor& x, double alpha = 1);
TENON_API Tensor hardtanh(const Tensor& x, double min = -1, double max = 1);
TENON_API Tensor softshrink(const Tensor& x, double lambda = 0.5);
TENON_API Tensor hardshrink(const Tensor& x, double lambda = 0.5);
/// `value` where `x` is at most `limit`.
TENON_API Tensor threshold(const Tensor& x, double limit, double value);
/// `leaky_relu` with one slope, or one for each channel of [N, C, ...].
TENON_API Tensor prelu(const Tensor& x, const Tensor& weight);
/// The first half of an axis times the sigmoid of the second.
TENON_API Tensor glu(const Tensor& x, std::int64_t axis = -1);

}  // namespace tenon
