#pragma once

// Activation functions as modules. Each applies the op of the same name.

#include <tenon/nn/module.hpp>
#include <tenon/ops/maps.hpp>

namespace tenon::nn {

/// Any function of a tensor, as a module without parameters.
class TENON_API Functional : public UnaryModule {
 public:
  using Function = std::function<Tensor(const Tensor&)>;

  explicit Functional(Function function);
  Functional(std::string_view description, Function function);

  Tensor forward(const Tensor& x) const override;

 private:
  Function function_;
};

struct TENON_API Identity : Functional {
  Identity();
};

struct TENON_API ReLU : Functional {
  ReLU();
};

struct TENON_API ReLU6 : Functional {
  ReLU6();
};

struct TENON_API Tanh : Functional {
  Tanh();
};

struct TENON_API Sigmoid : Functional {
  Sigmoid();
};

struct TENON_API SiLU : Functional {
  SiLU();
};

struct TENON_API Mish : Functional {
  Mish();
};

struct TENON_API SELU : Functional {
  SELU();
};

struct TENON_API Hardsigmoid : Functional {
  Hardsigmoid();
};

struct TENON_API Hardswish : Functional {
  Hardswish();
};

struct TENON_API LogSigmoid : Functional {
  LogSigmoid();
};

struct TENON_API Softsign : Functional {
  Softsign();
};

struct TENON_API Tanhshrink : Functional {
  Tanhshrink();
};

struct TENON_API GELU : Functional {
  explicit GELU(const GeluOptions& options = {});
};

struct TENON_API LeakyReLU : Functional {
  explicit LeakyReLU(double negative_slope = 0.01);
};

struct TENON_API ELU : Functional {
  explicit ELU(double alpha = 1);
};

struct TENON_API CELU : Functional {
  explicit CELU(double alpha = 1);
};

struct TENON_API Softplus : Functional {
  explicit Softplus(const SoftplusOptions& options = {});
};

struct TENON_API Hardtanh : Functional {
  explicit Hardtanh(double min = -1, double max = 1);
};

struct TENON_API Softshrink : Functional {
  explicit Softshrink(double lambda = 0.5);
};

struct TENON_API Hardshrink : Functional {
  explicit Hardshrink(double lambda = 0.5);
};

struct TENON_API Threshold : Functional {
  Threshold(double limit, double value);
};

struct TENON_API GLU : Functional {
  explicit GLU(std::int64_t axis = -1);
};

struct TENON_API Softmax : Functional {
  explicit Softmax(std::int64_t axis);
};

struct TENON_API LogSoftmax : Functional {
  explicit LogSoftmax(std::int64_t axis);
};

struct PReLUOptions {
  double init = 0.25;
  DType dtype = get_default_dtype();
  std::optional<Device> device{};
};

class TENON_API PReLU : public UnaryModule {
 public:
  explicit PReLU(std::int64_t num_parameters = 1, const PReLUOptions& options = {});

  Tensor forward(const Tensor& x) const override;

  Tensor weight;  ///< [num_parameters].
};

}  // namespace tenon::nn
