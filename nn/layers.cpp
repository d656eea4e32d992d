#include "kernels/fail.hpp"
#include "ops/creation.hpp"

#include <tenon/nn/layers.hpp>
#include <tenon/ops/layers.hpp>
#include <tenon/ops/products.hpp>

#include <cmath>

namespace tenon::nn {

using detail::text;

Linear::Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options)
    : Module(text("Linear(in_features={}, out_features={}, bias={})", in_features, out_features, options.bias)) {
  detail::require_floating("Linear", options.dtype, "the dtype");
  const double bound = in_features > 0 ? 1 / std::sqrt(static_cast<double>(in_features)) : 0;
  const auto drawn = [&](const Shape& shape) -> Tensor {
    return detail::NewTensor("Linear", shape, {options.dtype, options.device}).uninitialized().uniform_(-bound, bound);
  };
  weight = register_parameter("weight", drawn({out_features, in_features}));
  if (options.bias) bias = register_parameter("bias", drawn({out_features}));
}

Tensor Linear::operator()(const Tensor& x) const { return linear(x, weight, bias); }

Dropout::Dropout(double p) : Module(text("Dropout(p={})", p)), p_(p) {
  if (!(p >= 0 && p <= 1)) detail::fail<ValueError>("Dropout: p must lie in [0, 1], but is {}", p);
}

Tensor Dropout::operator()(const Tensor& x) const { return dropout(x, p_, {.training = is_training()}); }

Sequential::Sequential(std::initializer_list<Layer> layers)
    : Module("Sequential"), layers_(std::make_shared<std::vector<Layer>>()) {
  for (const Layer& layer : layers) push_back(layer);
}

void Sequential::push_back(const Layer& layer) {
  register_module(std::to_string(size()), layer.module);
  layers_->push_back(layer);
}

Tensor Sequential::operator()(const Tensor& x) const {
  Tensor result = x;
  for (const Layer& layer : *layers_) result = layer.forward(result);
  return result;
}

}  // namespace tenon::nn
