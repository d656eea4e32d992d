// The activation modules.

#include "core/fail.hpp"

#include <tenon/nn/activations.hpp>
#include <tenon/ops/layers.hpp>

namespace tenon::nn {

using detail::text;

GELU::GELU(const GeluOptions& options)
    : Module(text("GELU(approximate={})", options.approximate == GeluApproximation::Tanh ? "tanh" : "none")),
      options_(options) {}

LeakyReLU::LeakyReLU(double negative_slope)
    : Module(text("LeakyReLU(negative_slope={})", negative_slope)), negative_slope_(negative_slope) {}

ELU::ELU(double alpha) : Module(text("ELU(alpha={})", alpha)), alpha_(alpha) {}

Softplus::Softplus(const SoftplusOptions& options)
    : Module(text("Softplus(beta={}, threshold={})", options.beta, options.threshold)), options_(options) {}

Softmax::Softmax(std::int64_t axis) : Module(text("Softmax(axis={})", axis)), axis_(axis) {}
Tensor Softmax::operator()(const Tensor& x) const { return softmax(x, axis_); }

LogSoftmax::LogSoftmax(std::int64_t axis) : Module(text("LogSoftmax(axis={})", axis)), axis_(axis) {}
Tensor LogSoftmax::operator()(const Tensor& x) const { return log_softmax(x, axis_); }

}  // namespace tenon::nn
