#pragma once

// Layer, RMS, group, batch and instance norm as modules.

#include <tenon/nn/module.hpp>

namespace tenon::nn {

struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;  ///< Without it there is neither weight nor bias.
  bool bias = true;
  DType dtype = get_default_dtype();
  std::optional<Device> device{};
};

/// `layer_norm` over the last axes, whose sizes are `normalized_shape`. The weight starts at 1 and the bias at 0.
class TENON_API LayerNorm : public UnaryModule {
 public:
  explicit LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options = {});
  template <std::integral T>
  explicit LayerNorm(T width, const LayerNormOptions& options = {}) : LayerNorm(Shape{width}, options) {}
  /// Otherwise one size in braces could also mean a copy of a layer of that width.
  explicit LayerNorm(std::initializer_list<detail::Integer> sizes, const LayerNormOptions& options = {})
      : LayerNorm(Shape(sizes), options) {}
  Tensor forward(const Tensor& x) const override;

  Tensor weight;  ///< `normalized_shape`, or undefined.
  Tensor bias;    ///< `normalized_shape`, or undefined.

 private:
  Shape normalized_shape_;
  double eps_;
};

struct RMSNormOptions {
  std::optional<double> eps{};  ///< By default, the machine epsilon of the type that it computes in.
  bool elementwise_affine = true;
  DType dtype = get_default_dtype();
  std::optional<Device> device{};
};

/// `rms_norm` over the last axes, whose sizes are `normalized_shape`. The weight starts at 1.
class TENON_API RMSNorm : public UnaryModule {
 public:
  explicit RMSNorm(const Shape& normalized_shape, const RMSNormOptions& options = {});
  template <std::integral T>
  explicit RMSNorm(T width, const RMSNormOptions& options = {}) : RMSNorm(Shape{width}, options) {}
  /// Otherwise one size in braces could also mean a copy of a layer of that width.
  explicit RMSNorm(std::initializer_list<detail::Integer> sizes, const RMSNormOptions& options = {})
      : RMSNorm(Shape(sizes), options) {}
  Tensor forward(const Tensor& x) const override;

  Tensor weight;  ///< `normalized_shape`, or undefined.

 private:
  Shape normalized_shape_;
  std::optional<double> eps_;
};

struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;
  DType dtype = get_default_dtype();
  std::optional<Device> device{};
};

/// `group_norm` of [N, num_channels, ...].
class TENON_API GroupNorm : public UnaryModule {
 public:
  GroupNorm(std::int64_t num_groups, std::int64_t num_channels, const GroupNormOptions& options = {});
  Tensor forward(const Tensor& x) const override;

  Tensor weight;  ///< [num_channels], or undefined.
  Tensor bias;    ///< [num_channels], or undefined.

 private:
  std::int64_t num_groups_;
  double eps_;
};

struct BatchNormOptions {
  double eps = 1e-5;
  std::optional<double> momentum = 0.1;  ///< Without one, the running statistics are the mean over all batches.
  bool affine = true;
  bool track_running_stats = true;  ///< Without them it uses the batch's statistics after `eval()` too.
  DType dtype = get_default_dtype();
  std::optional<Device> device{};
};

/// `batch_norm`, by the batch's statistics while training and by the running ones after `eval()`.
class TENON_API BatchNormBase : public UnaryModule {
 public:
  Tensor forward(const Tensor& x) const override;

  Tensor weight;  ///< [num_features] or undefined, as are the next three.
  Tensor bias;
  Tensor running_mean;
  Tensor running_var;
  Tensor num_batches_tracked;

 protected:
  BatchNormBase(const char* layer, int spatial_axes, std::int64_t num_features, const BatchNormOptions& options);

  const char* layer_;
  int spatial_axes_;
  double eps_;
  std::optional<double> momentum_;
};

/// For [N, C] or [N, C, L].
struct TENON_API BatchNorm1d : BatchNormBase {
  explicit BatchNorm1d(std::int64_t num_features, const BatchNormOptions& options = {})
      : BatchNormBase("BatchNorm1d", 1, num_features, options) {}
};

/// For [N, C, H, W].
struct TENON_API BatchNorm2d : BatchNormBase {
  explicit BatchNorm2d(std::int64_t num_features, const BatchNormOptions& options = {})
      : BatchNormBase("BatchNorm2d", 2, num_features, options) {}
};

/// For [N, C, D, H, W].
struct TENON_API BatchNorm3d : BatchNormBase {
  explicit BatchNorm3d(std::int64_t num_features, const BatchNormOptions& options = {})
      : BatchNormBase("BatchNorm3d", 3, num_features, options) {}
};

struct InstanceNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = false;
  bool track_running_stats = false;  ///< With them it uses those after `eval()`.
  DType dtype = get_default_dtype();
  std::optional<Device> device{};
};

/// `instance_norm` of a batch, or of one sample. It has the tensors of a batch norm.
class TENON_API InstanceNormBase : public BatchNormBase {
 public:
  Tensor forward(const Tensor& x) const override;

 protected:
  InstanceNormBase(const char* layer, int spatial_axes, std::int64_t num_features, const InstanceNormOptions& options);
};

struct TENON_API InstanceNorm1d : InstanceNormBase {
  explicit InstanceNorm1d(std::int64_t num_features, const InstanceNormOptions& options = {})
      : InstanceNormBase("InstanceNorm1d", 1, num_features, options) {}
};

struct TENON_API InstanceNorm2d : InstanceNormBase {
  explicit InstanceNorm2d(std::int64_t num_features, const InstanceNormOptions& options = {})
      : InstanceNormBase("InstanceNorm2d", 2, num_features, options) {}
};

struct TENON_API InstanceNorm3d : InstanceNormBase {
  explicit InstanceNorm3d(std::int64_t num_features, const InstanceNormOptions& options = {})
      : InstanceNormBase("InstanceNorm3d", 3, num_features, options) {}
};

}  // namespace tenon::nn
