// `Linear`, the embeddings, the dropouts and `Flatten`.

#include "nn/modules/construction.hpp"

#include <tenon/nn/layers.hpp>
#include <tenon/ops/layers.hpp>
#include <tenon/ops/products.hpp>

#include <cmath>

namespace tenon::nn {

using namespace detail;

namespace {

std::string describe_linear(std::int64_t in_features, std::int64_t out_features, bool bias) {
  return text("Linear(in_features={}, out_features={}, bias={})", in_features, out_features, bias);
}

const Tensor& checked_matrix(const char* layer, const Tensor& weight) {
  if (weight.dim() != 2) fail<ShapeError>("{}: weight {} must have two axes", layer, weight.shape());
  return weight;
}

std::string describe_embedding(const Tensor& weight, std::optional<std::int64_t> padding_idx) {
  const std::int64_t rows = checked_matrix("Embedding", weight).size(0);
  if (padding_idx && (*padding_idx < -rows || *padding_idx >= rows)) {
    fail_index("Embedding: padding_idx", *padding_idx, rows);
  }
  return text("Embedding({}, {}{})", rows, weight.size(1), padding_idx ? text(", padding_idx={}", *padding_idx) : "");
}

}  // namespace

Linear::Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options)
    : UnaryModule(describe_linear(in_features, out_features, options.bias)) {
  const ParameterMaker make("Linear", options);
  const double bound = in_features > 0 ? 1 / std::sqrt(static_cast<double>(in_features)) : 0;
  weight = register_parameter("weight", make.uniform({out_features, in_features}, bound));
  bias = register_parameter("bias", options.bias ? make.uniform({out_features}, bound) : Tensor());
}

Linear::Linear(const Tensor& tied_weight, const Tensor& tied_bias)
    : UnaryModule(describe_linear(checked_matrix("Linear", tied_weight).size(1),
                                  checked_matrix("Linear", tied_weight).size(0), tied_bias.defined())) {
  if (tied_bias.defined() && tied_bias.shape() != Shape{tied_weight.size(0)}) {
    fail<ShapeError>("Linear: bias {} must have one element for each row of weight {}", tied_bias.shape(),
                     tied_weight.shape());
  }
  weight = register_parameter("weight", tied_weight);
  bias = register_parameter("bias", tied_bias);
}

Tensor Linear::forward(const Tensor& x) const { return linear(x, weight, bias); }

Embedding::Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim, const EmbeddingOptions& options)
    : Embedding(ParameterMaker("Embedding", options).normal({num_embeddings, embedding_dim}), options.padding_idx) {
  if (padding_idx_) weight.detach()[*padding_idx_].zero_();
}

Embedding::Embedding(const Tensor& tied_weight, std::optional<std::int64_t> padding_idx)
    : UnaryModule(describe_embedding(tied_weight, padding_idx)),
      weight(register_parameter("weight", tied_weight)),
      padding_idx_(padding_idx) {}

Tensor Embedding::forward(const Tensor& indices) const { return embedding(indices, weight, {padding_idx_}); }

EmbeddingBag::EmbeddingBag(std::int64_t num_embeddings, std::int64_t embedding_dim, const EmbeddingBagOptions& options)
    : Module(text("EmbeddingBag({}, {})", num_embeddings, embedding_dim)),
      weight(register_parameter(
          "weight", Embedding(num_embeddings, embedding_dim, {options.padding_idx, options.dtype, options.device})
                        .weight.detach())),
      options_(options) {
  allow_hooks();
}

Tensor EmbeddingBag::forward(const Tensor& indices, const Tensor& offsets, const Tensor& per_sample_weights) const {
  return embedding_bag(
      indices, weight,
      {offsets, options_.mode, per_sample_weights, options_.include_last_offset, options_.padding_idx});
}

Tensor EmbeddingBag::operator()(const Tensor& indices, const Tensor& offsets, const Tensor& per_sample_weights) const {
  const Tensor input = before_call(indices);
  return after_call(input, forward(input, offsets, per_sample_weights));
}

Dropout::Dropout(int spatial_axes, double p)
    : UnaryModule(text("Dropout{}(p={})", spatial_axes > 0 ? text("{}d", spatial_axes) : "", p)),
      spatial_axes_(spatial_axes),
      p_(p) {
  require_layer_probability("Dropout", "p", p);
}

Tensor Dropout::forward(const Tensor& x) const {
  using Op = Tensor (*)(const Tensor&, double, const DropoutOptions&);
  return std::array<Op, 4>{dropout, dropout1d, dropout2d, dropout3d}.at(spatial_axes_)(x, p_,
                                                                                       {.training = is_training()});
}

Flatten::Flatten(std::int64_t first, std::int64_t last)
    : Functional(text("Flatten({}, {})", first, last), [=](const Tensor& x) { return x.flatten(first, last); }) {}

Unflatten::Unflatten(std::int64_t axis, const Shape& sizes)
    : Functional(text("Unflatten({}, {})", axis, sizes), [=](const Tensor& x) { return x.unflatten(axis, sizes); }) {}

}  // namespace tenon::nn
