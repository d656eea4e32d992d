// The transformer's layers, and stacks of them.

#include "nn/modules/construction.hpp"

#include <tenon/nn/init.hpp>
#include <tenon/nn/transformer.hpp>
#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>

namespace tenon::nn {

using namespace detail;

namespace {

using BlockOptions = TransformerEncoderLayerOptions;

MultiheadAttention layer_attention(std::int64_t width, std::int64_t heads, const BlockOptions& options) {
  return {width,
          heads,
          {.dropout = options.dropout,
           .bias = options.bias,
           .batch_first = options.batch_first,
           .dtype = options.dtype,
           .device = options.device}};
}

Linear layer_linear(std::int64_t in, std::int64_t out, const BlockOptions& options) {
  return {in, out, {options.bias, options.dtype, options.device}};
}

LayerNorm layer_norm_of(std::int64_t width, const BlockOptions& options) {
  return LayerNorm(width, {options.layer_norm_eps, true, options.bias, options.dtype, options.device});
}

template <class Branch>
Tensor with_residual(const Tensor& x, const LayerNorm& norm, bool norm_first, const Branch& branch) {
  return norm_first ? x + branch(norm(x)) : norm(x + branch(x));
}

template <class Layer>
ModuleList<Layer> clones_of(const char* name, const Layer& layer, std::int64_t count) {
  require_layer_size(name, "num_layers", count);
  ModuleList<Layer> layers;
  for (std::int64_t i = 0; i < count; ++i) layers.push_back(nn::clone(layer));
  return layers;
}

template <class Stack, class Layer>
Stack stack_of(std::int64_t count, const TransformerOptions& whole) {
  const TransformerEncoderLayerOptions options{
      whole.dim_feedforward, whole.dropout, whole.activation, whole.layer_norm_eps, whole.batch_first,
      whole.norm_first,      whole.bias,    whole.dtype,      whole.device};
  return Stack(Layer(whole.d_model, whole.nhead, options), count, {.norm = layer_norm_of(whole.d_model, options)});
}

}  // namespace

TransformerEncoderLayer::TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead,
                                                 const TransformerEncoderLayerOptions& options)
    : Module("TransformerEncoderLayer"),
      self_attn(register_module("self_attn", layer_attention(d_model, nhead, options))),
      linear1(register_module("linear1", layer_linear(d_model, options.dim_feedforward, options))),
      dropout(register_module("dropout", Dropout(options.dropout))),
      linear2(register_module("linear2", layer_linear(options.dim_feedforward, d_model, options))),
      norm1(register_module("norm1", layer_norm_of(d_model, options))),
      norm2(register_module("norm2", layer_norm_of(d_model, options))),
      dropout1(register_module("dropout1", Dropout(options.dropout))),
      dropout2(register_module("dropout2", Dropout(options.dropout))),
      activation_(register_module("activation", options.activation)),
      norm_first_(options.norm_first) {
  allow_hooks();
}

Tensor TransformerEncoderLayer::forward(const Tensor& src, const TransformerEncoderLayerForwardOptions& options) const {
  const MultiheadAttentionForwardOptions masks{
      .key_padding_mask = options.src_key_padding_mask, .attn_mask = options.src_mask, .is_causal = options.is_causal};
  const auto attend = [&](const Tensor& x) { return dropout1(self_attn(x, x, x, masks).output); };
  const auto feed_forward = [&](const Tensor& x) { return dropout2(linear2(dropout(activation_(linear1(x))))); };
  return with_residual(with_residual(src, norm1, norm_first_, attend), norm2, norm_first_, feed_forward);
}

Tensor TransformerEncoderLayer::operator()(const Tensor& src,
                                           const TransformerEncoderLayerForwardOptions& options) const {
  const Tensor input = before_call(src);
  return after_call(input, forward(input, options));
}

TransformerDecoderLayer::TransformerDecoderLayer(std::int64_t d_model, std::int64_t nhead,
                                                 const TransformerDecoderLayerOptions& options)
    : Module("TransformerDecoderLayer"),
      self_attn(register_module("self_attn", layer_attention(d_model, nhead, options))),
      multihead_attn(register_module("multihead_attn", layer_attention(d_model, nhead, options))),
      linear1(register_module("linear1", layer_linear(d_model, options.dim_feedforward, options))),
      dropout(register_module("dropout", Dropout(options.dropout))),
      linear2(register_module("linear2", layer_linear(options.dim_feedforward, d_model, options))),
      norm1(register_module("norm1", layer_norm_of(d_model, options))),
      norm2(register_module("norm2", layer_norm_of(d_model, options))),
      norm3(register_module("norm3", layer_norm_of(d_model, options))),
      dropout1(register_module("dropout1", Dropout(options.dropout))),
      dropout2(register_module("dropout2", Dropout(options.dropout))),
      dropout3(register_module("dropout3", Dropout(options.dropout))),
      activation_(register_module("activation", options.activation)),
      norm_first_(options.norm_first) {
  allow_hooks();
}

Tensor TransformerDecoderLayer::forward(const Tensor& tgt, const Tensor& memory,
                                        const TransformerDecoderForwardOptions& options) const {
  const MultiheadAttentionForwardOptions own{.key_padding_mask = options.tgt_key_padding_mask,
                                             .attn_mask = options.tgt_mask,
                                             .is_causal = options.tgt_is_causal};
  const MultiheadAttentionForwardOptions across{.key_padding_mask = options.memory_key_padding_mask,
                                                .attn_mask = options.memory_mask,
                                                .is_causal = options.memory_is_causal};
  const auto attend = [&](const Tensor& x) { return dropout1(self_attn(x, x, x, own).output); };
  const auto recall = [&](const Tensor& x) { return dropout2(multihead_attn(x, memory, memory, across).output); };
  const auto feed_forward = [&](const Tensor& x) { return dropout3(linear2(dropout(activation_(linear1(x))))); };
  const Tensor attended = with_residual(with_residual(tgt, norm1, norm_first_, attend), norm2, norm_first_, recall);
  return with_residual(attended, norm3, norm_first_, feed_forward);
}

Tensor TransformerDecoderLayer::operator()(const Tensor& tgt, const Tensor& memory,
                                           const TransformerDecoderForwardOptions& options) const {
  const Tensor input = before_call(tgt);
  return after_call(input, forward(input, memory, options));
}

TransformerEncoder::TransformerEncoder(const TransformerEncoderLayer& layer, std::int64_t num_layers,
                                       const TransformerStackOptions& options)
    : Module("TransformerEncoder"),
      layers(register_module("layers", clones_of("TransformerEncoder", layer, num_layers))),
      norm(register_module("norm", options.norm.value_or(Identity()))) {
  allow_hooks();
}

Tensor TransformerEncoder::forward(const Tensor& src, const TransformerEncoderForwardOptions& options) const {
  Tensor x = src;
  for (const auto& layer : layers) x = layer(x, {options.mask, options.src_key_padding_mask, options.is_causal});
  return norm(x);
}

Tensor TransformerEncoder::operator()(const Tensor& src, const TransformerEncoderForwardOptions& options) const {
  const Tensor input = before_call(src);
  return after_call(input, forward(input, options));
}

TransformerDecoder::TransformerDecoder(const TransformerDecoderLayer& layer, std::int64_t num_layers,
                                       const TransformerStackOptions& options)
    : Module("TransformerDecoder"),
      layers(register_module("layers", clones_of("TransformerDecoder", layer, num_layers))),
      norm(register_module("norm", options.norm.value_or(Identity()))) {
  allow_hooks();
}

Tensor TransformerDecoder::forward(const Tensor& tgt, const Tensor& memory,
                                   const TransformerDecoderForwardOptions& options) const {
  Tensor x = tgt;
  for (const auto& layer : layers) x = layer(x, memory, options);
  return norm(x);
}

Tensor TransformerDecoder::operator()(const Tensor& tgt, const Tensor& memory,
                                      const TransformerDecoderForwardOptions& options) const {
  const Tensor input = before_call(tgt);
  return after_call(input, forward(input, memory, options));
}

Transformer::Transformer(const TransformerOptions& options)
    : Module("Transformer"),
      encoder(register_module(
          "encoder", stack_of<TransformerEncoder, TransformerEncoderLayer>(options.num_encoder_layers, options))),
      decoder(register_module(
          "decoder", stack_of<TransformerDecoder, TransformerDecoderLayer>(options.num_decoder_layers, options))) {
  allow_hooks();
  for (const Tensor& parameter : parameters()) {
    if (parameter.dim() > 1) init::xavier_uniform_(parameter);
  }
}

Tensor Transformer::forward(const Tensor& src, const Tensor& tgt, const TransformerForwardOptions& options) const {
  const Tensor memory = encoder(src, {options.src_mask, options.src_key_padding_mask, options.src_is_causal});
  return decoder(tgt, memory,
                 {options.tgt_mask, options.memory_mask, options.tgt_key_padding_mask, options.memory_key_padding_mask,
                  options.tgt_is_causal, options.memory_is_causal});
}

Tensor Transformer::operator()(const Tensor& src, const Tensor& tgt, const TransformerForwardOptions& options) const {
  const Tensor input = before_call(src);
  return after_call(input, forward(input, tgt, options));
}

Tensor Transformer::generate_square_subsequent_mask(std::int64_t size, const TensorOptions& options) {
  return triu(full({size, size}, -__builtin_inf(), options), 1);
}

}  // namespace tenon::nn
