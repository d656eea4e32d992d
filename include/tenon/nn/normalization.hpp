#pragma once

#include <tenon/nn/module.hpp>

namespace tenon::nn {

struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;  ///< Without it there is neither weight nor bias.
  bool bias = true;
  DType dtype = float32;
  std::optional<Device> device{};
};

/// `layer_norm` over the last axes, whose sizes are `normalized_shape`. The weight starts at 1 and the bias at 0.
class TENON_API LayerNorm : public Module {
 public:
  explicit LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options = {});
  template <std::integral T>
  explicit LayerNorm(T width, const LayerNormOptions& options = {}) : LayerNorm(Shape{width}, options) {}
  Tensor operator()(const Tensor& x) const;

  Tensor weight;  ///< `normalized_shape`, or undefined.
  Tensor bias;    ///< The same.

 private:
  Shape normalized_shape_;
  double eps_;
};

struct RMSNormOptions {
  std::optional<double> eps{};  ///< By default, the machine epsilon of the type that it computes in.
  bool elementwise_affine = true;
  DType dtype = float32;
  std::optional<Device> device{};
};

/// `rms_norm` over the last axes, whose sizes are `normalized_shape`. The weight starts at 1.
class TENON_API RMSNorm : public Module {
 public:
  explicit RMSNorm(const Shape& normalized_shape, const RMSNormOptions& options = {});
  template <std::integral T>
  explicit RMSNorm(T width, const RMSNormOptions& options = {}) : RMSNorm(Shape{width}, options) {}
  Tensor operator()(const Tensor& x) const;

  Tensor weight;  ///< `normalized_shape`, or undefined.

 private:
  Shape normalized_shape_;
  std::optional<double> eps_;
};

}  // namespace tenon::nn
