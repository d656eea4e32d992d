#include "nn/construction.hpp"

#include <tenon/nn/normalization.hpp>
#include <tenon/ops/layers.hpp>

namespace tenon::nn {

using namespace detail;

namespace {

void check_norm_arguments(const char* layer, const Shape& shape, double eps) {
  if (shape.empty()) fail<ShapeError>("{}: normalized_shape needs at least one size", layer);
  for (const std::int64_t size : shape) {
    if (size < 0) fail<ShapeError>("{}: normalized_shape {} has a negative size", layer, shape);
  }
  if (!(eps >= 0)) fail<ValueError>("{}: eps must not be negative, but is {}", layer, eps);
}

}  // namespace

LayerNorm::LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options)
    : Module(text("LayerNorm({}, eps={}, elementwise_affine={}, bias={})", normalized_shape, options.eps,
                  options.elementwise_affine, options.elementwise_affine && options.bias)),
      normalized_shape_(normalized_shape),
      eps_(options.eps) {
  check_norm_arguments("LayerNorm", normalized_shape, eps_);
  const ParameterMaker make("LayerNorm", options);
  if (!options.elementwise_affine) return;
  weight = register_parameter("weight", make.constant(normalized_shape, 1));
  if (options.bias) bias = register_parameter("bias", make.constant(normalized_shape, 0));
}

Tensor LayerNorm::operator()(const Tensor& x) const { return layer_norm(x, normalized_shape_, {weight, bias, eps_}); }

RMSNorm::RMSNorm(const Shape& normalized_shape, const RMSNormOptions& options)
    : Module(text("RMSNorm({}{}, elementwise_affine={})", normalized_shape,
                  options.eps ? text(", eps={}", *options.eps) : "", options.elementwise_affine)),
      normalized_shape_(normalized_shape),
      eps_(options.eps) {
  check_norm_arguments("RMSNorm", normalized_shape, eps_.value_or(0));
  const ParameterMaker make("RMSNorm", options);
  if (options.elementwise_affine) weight = register_parameter("weight", make.constant(normalized_shape, 1));
}

Tensor RMSNorm::operator()(const Tensor& x) const { return rms_norm(x, normalized_shape_, {weight, eps_}); }

}  // namespace tenon::nn
