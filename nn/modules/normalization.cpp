// The norm modules.

#include "nn/modules/construction.hpp"
#include "ops/batch_norm.hpp"
#include "ops/images.hpp"

#include <tenon/nn/normalization.hpp>
#include <tenon/ops/creation.hpp>
#include <tenon/ops/maps.hpp>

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
    : UnaryModule(text("LayerNorm({}, eps={}, elementwise_affine={}, bias={})", normalized_shape, options.eps,
                       options.elementwise_affine, options.elementwise_affine && options.bias)),
      normalized_shape_(normalized_shape),
      eps_(options.eps) {
  check_norm_arguments("LayerNorm", normalized_shape, eps_);
  const ParameterMaker make("LayerNorm", options);
  weight = register_parameter("weight", make.constant_if(options.elementwise_affine, normalized_shape, 1));
  bias = register_parameter("bias", make.constant_if(options.elementwise_affine && options.bias, normalized_shape, 0));
}

Tensor LayerNorm::forward(const Tensor& x) const { return layer_norm(x, normalized_shape_, {weight, bias, eps_}); }

RMSNorm::RMSNorm(const Shape& normalized_shape, const RMSNormOptions& options)
    : UnaryModule(text("RMSNorm({}{}, elementwise_affine={})", normalized_shape,
                       options.eps ? text(", eps={}", *options.eps) : "", options.elementwise_affine)),
      normalized_shape_(normalized_shape),
      eps_(options.eps) {
  check_norm_arguments("RMSNorm", normalized_shape, eps_.value_or(0));
  const ParameterMaker make("RMSNorm", options);
  weight = register_parameter("weight", make.constant_if(options.elementwise_affine, normalized_shape, 1));
}

Tensor RMSNorm::forward(const Tensor& x) const { return rms_norm(x, normalized_shape_, {weight, eps_}); }

GroupNorm::GroupNorm(std::int64_t num_groups, std::int64_t num_channels, const GroupNormOptions& options)
    : UnaryModule(text("GroupNorm({}, {}, eps={}, affine={})", num_groups, num_channels, options.eps, options.affine)),
      num_groups_(num_groups),
      eps_(options.eps) {
  require_layer_size("GroupNorm", "num_groups", num_groups);
  check_norm_arguments("GroupNorm", {num_channels}, eps_);
  if (num_channels % num_groups != 0) {
    fail<ValueError>("GroupNorm: {} channels do not divide into {} groups", num_channels, num_groups);
  }
  const ParameterMaker make("GroupNorm", options);
  weight = register_parameter("weight", make.constant_if(options.affine, {num_channels}, 1));
  bias = register_parameter("bias", make.constant_if(options.affine, {num_channels}, 0));
}

Tensor GroupNorm::forward(const Tensor& x) const { return group_norm(x, num_groups_, {weight, bias, eps_}); }

BatchNormBase::BatchNormBase(const char* layer, int spatial_axes, std::int64_t num_features,
                             const BatchNormOptions& options)
    : UnaryModule(text("{}({}, eps={}, momentum={}, affine={}, track_running_stats={})", layer, num_features,
                       options.eps, options.momentum ? text("{}", *options.momentum) : "none", options.affine,
                       options.track_running_stats)),
      layer_(layer),
      spatial_axes_(spatial_axes),
      eps_(options.eps),
      momentum_(options.momentum) {
  require_layer_size(layer, "num_features", num_features);
  check_norm_arguments(layer, {num_features}, eps_);
  require_layer_probability(layer, "momentum", momentum_.value_or(0));
  const ParameterMaker make(layer, options);
  weight = register_parameter("weight", make.constant_if(options.affine, {num_features}, 1));
  bias = register_parameter("bias", make.constant_if(options.affine, {num_features}, 0));
  if (!options.track_running_stats) return;
  running_mean = register_buffer("running_mean", make.constant({num_features}, 0));
  running_var = register_buffer("running_var", make.constant({num_features}, 1));
  // Weights from early versions of PyTorch, and many converted ones, lack it.
  num_batches_tracked = register_buffer("num_batches_tracked", zeros({}, {.dtype = int64, .device = options.device}),
                                        {.required = false});
}

Tensor BatchNormBase::forward(const Tensor& x) const {
  if (x.dim() != spatial_axes_ + 2 && (spatial_axes_ != 1 || x.dim() != 2)) {
    fail<ShapeError>("{}: input {} must be {}", layer_, x.shape(),
                     std::array{"[N, C] or [N, C, L]", "[N, C, H, W]", "[N, C, D, H, W]"}.at(spatial_axes_ - 1));
  }
  const bool tracks = is_training() && running_mean.defined();
  const Tensor momentum =
      tracks && !momentum_ ? reciprocal(num_batches_tracked.to(float64) + 1) : number(momentum_.value_or(0));
  Tensor result =
      detail::batch_norm(layer_, x, running_mean, running_var, momentum,
                         {.weight = weight, .bias = bias, .training = tracks || !running_mean.defined(), .eps = eps_});
  if (tracks && !modes.recomputing) num_batches_tracked.add_(1);
  return result;
}

InstanceNormBase::InstanceNormBase(const char* layer, int spatial_axes, std::int64_t num_features,
                                   const InstanceNormOptions& options)
    : BatchNormBase(
          layer, spatial_axes, num_features,
          {options.eps, options.momentum, options.affine, options.track_running_stats, options.dtype, options.device}) {
}

Tensor InstanceNormBase::forward(const Tensor& x) const {
  check_image(layer_, x, spatial_axes_);
  if (x.dim() == spatial_axes_ + 1) return InstanceNormBase::forward(x.unsqueeze(0)).squeeze(0);
  return instance_norm(x, {running_mean, running_var, weight, bias, is_training() || !running_mean.defined(),
                           momentum_.value_or(0), eps_});
}

}  // namespace tenon::nn
