// The activation modules.

#include "nn/modules/construction.hpp"

#include <tenon/nn/activations.hpp>
#include <tenon/ops/layers.hpp>

namespace tenon::nn {

using namespace detail;

Functional::Functional(Function function) : Functional("Functional", std::move(function)) {}

Functional::Functional(std::string_view description, Function function)
    : UnaryModule(description), function_(std::move(function)) {
  if (!function_) fail<ValueError>("Functional: the function is empty");
}

Tensor Functional::forward(const Tensor& x) const { return function_(x); }

Identity::Identity() : Functional("Identity()", [](const Tensor& x) { return x; }) {}
ReLU::ReLU() : Functional("ReLU()", [](const Tensor& x) { return relu(x); }) {}
ReLU6::ReLU6() : Functional("ReLU6()", [](const Tensor& x) { return relu6(x); }) {}
Tanh::Tanh() : Functional("Tanh()", [](const Tensor& x) { return tanh(x); }) {}
Sigmoid::Sigmoid() : Functional("Sigmoid()", [](const Tensor& x) { return sigmoid(x); }) {}
SiLU::SiLU() : Functional("SiLU()", [](const Tensor& x) { return silu(x); }) {}
Mish::Mish() : Functional("Mish()", [](const Tensor& x) { return mish(x); }) {}
SELU::SELU() : Functional("SELU()", [](const Tensor& x) { return selu(x); }) {}
Hardsigmoid::Hardsigmoid() : Functional("Hardsigmoid()", [](const Tensor& x) { return hardsigmoid(x); }) {}
Hardswish::Hardswish() : Functional("Hardswish()", [](const Tensor& x) { return hardswish(x); }) {}
LogSigmoid::LogSigmoid() : Functional("LogSigmoid()", [](const Tensor& x) { return logsigmoid(x); }) {}
Softsign::Softsign() : Functional("Softsign()", [](const Tensor& x) { return softsign(x); }) {}
Tanhshrink::Tanhshrink() : Functional("Tanhshrink()", [](const Tensor& x) { return tanhshrink(x); }) {}

GELU::GELU(const GeluOptions& options)
    : Functional(text("GELU(approximate={})", options.approximate == GeluApproximation::Tanh ? "tanh" : "none"),
                 [=](const Tensor& x) { return gelu(x, options); }) {}

LeakyReLU::LeakyReLU(double negative_slope)
    : Functional(text("LeakyReLU(negative_slope={})", negative_slope),
                 [=](const Tensor& x) { return leaky_relu(x, negative_slope); }) {}

ELU::ELU(double alpha) : Functional(text("ELU(alpha={})", alpha), [=](const Tensor& x) { return elu(x, alpha); }) {}

CELU::CELU(double alpha) : Functional(text("CELU(alpha={})", alpha), [=](const Tensor& x) { return celu(x, alpha); }) {}

Softplus::Softplus(const SoftplusOptions& options)
    : Functional(text("Softplus(beta={}, threshold={})", options.beta, options.threshold),
                 [=](const Tensor& x) { return softplus(x, options); }) {}

Hardtanh::Hardtanh(double min, double max)
    : Functional(text("Hardtanh(min={}, max={})", min, max), [=](const Tensor& x) { return hardtanh(x, min, max); }) {}

Softshrink::Softshrink(double lambda)
    : Functional(text("Softshrink({})", lambda), [=](const Tensor& x) { return softshrink(x, lambda); }) {}

Hardshrink::Hardshrink(double lambda)
    : Functional(text("Hardshrink({})", lambda), [=](const Tensor& x) { return hardshrink(x, lambda); }) {}

Threshold::Threshold(double limit, double value)
    : Functional(text("Threshold({}, value={})", limit, value),
                 [=](const Tensor& x) { return threshold(x, limit, value); }) {}

GLU::GLU(std::int64_t axis) : Functional(text("GLU(axis={})", axis), [=](const Tensor& x) { return glu(x, axis); }) {}

Softmax::Softmax(std::int64_t axis)
    : Functional(text("Softmax(axis={})", axis), [=](const Tensor& x) { return softmax(x, axis); }) {}

LogSoftmax::LogSoftmax(std::int64_t axis)
    : Functional(text("LogSoftmax(axis={})", axis), [=](const Tensor& x) { return log_softmax(x, axis); }) {}

PReLU::PReLU(std::int64_t num_parameters, const PReLUOptions& options)
    : UnaryModule(text("PReLU(num_parameters={})", num_parameters)) {
  require_layer_size("PReLU", "num_parameters", num_parameters);
  weight = register_parameter("weight", ParameterMaker("PReLU", options).constant({num_parameters}, options.init));
}

Tensor PReLU::forward(const Tensor& x) const { return prelu(x, weight); }

}  // namespace tenon::nn
