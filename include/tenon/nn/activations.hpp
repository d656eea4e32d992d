#pragma once

// Activation functions as modules.

#include <tenon/nn/module.hpp>
#include <tenon/ops/maps.hpp>

// An activation module applies the op of the same name, and has no parameters.

namespace tenon::nn {

struct TENON_API Identity : Module {
  Identity() : Module("Identity()") {}
  Tensor operator()(const Tensor& x) const { return x; }
};

struct TENON_API ReLU : Module {
  ReLU() : Module("ReLU()") {}
  Tensor operator()(const Tensor& x) const { return relu(x); }
};

struct TENON_API Tanh : Module {
  Tanh() : Module("Tanh()") {}
  Tensor operator()(const Tensor& x) const { return tanh(x); }
};

struct TENON_API Sigmoid : Module {
  Sigmoid() : Module("Sigmoid()") {}
  Tensor operator()(const Tensor& x) const { return sigmoid(x); }
};

struct TENON_API SiLU : Module {
  SiLU() : Module("SiLU()") {}
  Tensor operator()(const Tensor& x) const { return silu(x); }
};

class TENON_API GELU : public Module {
 public:
  explicit GELU(const GeluOptions& options = {});
  Tensor operator()(const Tensor& x) const { return gelu(x, options_); }

 private:
  GeluOptions options_;
};

class TENON_API LeakyReLU : public Module {
 public:
  explicit LeakyReLU(double negative_slope = 0.01);
  Tensor operator()(const Tensor& x) const { return leaky_relu(x, negative_slope_); }

 private:
  double negative_slope_;
};

class TENON_API ELU : public Module {
 public:
  explicit ELU(double alpha = 1);
  Tensor operator()(const Tensor& x) const { return elu(x, alpha_); }

 private:
  double alpha_;
};

class TENON_API Softplus : public Module {
 public:
  explicit Softplus(const SoftplusOptions& options = {});
  Tensor operator()(const Tensor& x) const { return softplus(x, options_); }

 private:
  SoftplusOptions options_;
};

class TENON_API Softmax : public Module {
 public:
  explicit Softmax(std::int64_t axis);
  Tensor operator()(const Tensor& x) const;

 private:
  std::int64_t axis_;
};

class TENON_API LogSoftmax : public Module {
 public:
  explicit LogSoftmax(std::int64_t axis);
  Tensor operator()(const Tensor& x) const;

 private:
  std::int64_t axis_;
};

}  // namespace tenon::nn
