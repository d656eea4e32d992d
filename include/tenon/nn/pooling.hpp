#pragma once

// A pooling module applies the op of the same name, and has no parameters.

#include <tenon/nn/module.hpp>
#include <tenon/ops/pooling.hpp>

namespace tenon::nn {

class TENON_API MaxPool1d : public Module {
 public:
  explicit MaxPool1d(const PerAxis& kernel_size, const MaxPoolOptions& options = {});
  Tensor operator()(const Tensor& x) const { return max_pool1d(x, kernel_size_, options_); }

 private:
  PerAxis kernel_size_;
  MaxPoolOptions options_;
};

class TENON_API MaxPool2d : public Module {
 public:
  explicit MaxPool2d(const PerAxis& kernel_size, const MaxPoolOptions& options = {});
  Tensor operator()(const Tensor& x) const { return max_pool2d(x, kernel_size_, options_); }

 private:
  PerAxis kernel_size_;
  MaxPoolOptions options_;
};

class TENON_API AvgPool1d : public Module {
 public:
  explicit AvgPool1d(const PerAxis& kernel_size, const AvgPoolOptions& options = {});
  Tensor operator()(const Tensor& x) const { return avg_pool1d(x, kernel_size_, options_); }

 private:
  PerAxis kernel_size_;
  AvgPoolOptions options_;
};

class TENON_API AvgPool2d : public Module {
 public:
  explicit AvgPool2d(const PerAxis& kernel_size, const AvgPoolOptions& options = {});
  Tensor operator()(const Tensor& x) const { return avg_pool2d(x, kernel_size_, options_); }

 private:
  PerAxis kernel_size_;
  AvgPoolOptions options_;
};

class TENON_API AdaptiveAvgPool1d : public Module {
 public:
  explicit AdaptiveAvgPool1d(const PerAxis& output_size);
  Tensor operator()(const Tensor& x) const { return adaptive_avg_pool1d(x, output_size_); }

 private:
  PerAxis output_size_;
};

class TENON_API AdaptiveAvgPool2d : public Module {
 public:
  explicit AdaptiveAvgPool2d(const PerAxis& output_size);
  Tensor operator()(const Tensor& x) const { return adaptive_avg_pool2d(x, output_size_); }

 private:
  PerAxis output_size_;
};

/// Applies `interpolate`.
class TENON_API Upsample : public Module {
 public:
  explicit Upsample(const InterpolateOptions& options);
  Tensor operator()(const Tensor& x) const { return interpolate(x, options_); }

 private:
  InterpolateOptions options_;
};

}  // namespace tenon::nn
