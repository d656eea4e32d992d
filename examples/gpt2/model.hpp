#pragma once

// GPT-2, with the parameter names of transformers' GPT2Model.

#include "config.hpp"

#include <tenon/tenon.hpp>

#include <cmath>

namespace gpt2 {

namespace tn = tenon;
namespace nn = tenon::nn;
using tn::Tensor;

/// One layer's keys and values for the tokens so far, so that sampling computes each of them once.
struct Past {
  Tensor keys;
  Tensor values;
};

struct Attention : nn::Module {
  Attention(const Config& config, double dropout)
      : Module("Attention"),
        c_attn(register_module("c_attn", nn::Linear(config.n_embd, 3 * config.n_embd))),
        c_proj(register_module("c_proj", nn::Linear(config.n_embd, config.n_embd))),
        heads(config.n_head),
        dropout(dropout) {
    if (config.n_embd % heads != 0) {
      throw std::invalid_argument("a width of " + std::to_string(config.n_embd) + " cannot be split among " +
                                  std::to_string(heads) + " heads");
    }
  }

  /// `x` is [batch, length, width]. Once `past` holds something, the length must be 1.
  Tensor operator()(const Tensor& x, Past* past) const {
    // Queries, keys and values are views of one product: [batch, heads, length, width / heads] each.
    std::vector<Tensor> qkv = c_attn(x).chunk(3, -1);
    for (Tensor& part : qkv) part = part.reshape({x.size(0), x.size(1), heads, -1}).transpose(1, 2);

    const bool continues = past != nullptr && past->keys.defined();
    const Tensor keys = continues ? tn::cat({past->keys, qkv[1]}, 2) : qkv[1];
    const Tensor values = continues ? tn::cat({past->values, qkv[2]}, 2) : qkv[2];
    if (past != nullptr) *past = {keys, values};

    const Tensor mixed = tn::scaled_dot_product_attention(
        qkv[0], keys, values, {.dropout_p = is_training() ? dropout : 0, .is_causal = !continues});
    return c_proj(mixed.transpose(1, 2).reshape(x.shape()));
  }

  nn::Linear c_attn, c_proj;
  std::int64_t heads;
  double dropout;
};

struct MLP : nn::Module {
  explicit MLP(const Config& config)
      : Module("MLP"),
        c_fc(register_module("c_fc", nn::Linear(config.n_embd, config.n_inner))),
        c_proj(register_module("c_proj", nn::Linear(config.n_inner, config.n_embd))) {}

  Tensor operator()(const Tensor& x) const { return c_proj(tn::gelu(c_fc(x), {tn::GeluApproximation::Tanh})); }

  nn::Linear c_fc, c_proj;
};

struct Block : nn::Module {
  Block(const Config& config, double dropout)
      : Module("Block"),
        ln_1(register_module("ln_1", nn::LayerNorm(config.n_embd, {.eps = config.layer_norm_epsilon}))),
        attn(register_module("attn", Attention(config, dropout))),
        ln_2(register_module("ln_2", nn::LayerNorm(config.n_embd, {.eps = config.layer_norm_epsilon}))),
        mlp(register_module("mlp", MLP(config))),
        drop(register_module("drop", nn::Dropout(dropout))) {}

  Tensor operator()(const Tensor& input, Past* past) const {
    const Tensor x = input + drop(attn(ln_1(input), past));
    return x + drop(mlp(ln_2(x)));
  }

  nn::LayerNorm ln_1;
  Attention attn;
  nn::LayerNorm ln_2;
  MLP mlp;
  nn::Dropout drop;
};

struct Model : nn::Module {
  Model(const Config& config, double dropout)
      : Module("GPT2"),
        config(config),
        wte(register_module("wte", nn::Embedding(config.vocab_size, config.n_embd))),
        wpe(register_module("wpe", nn::Embedding(config.n_positions, config.n_embd))),
        drop(register_module("drop", nn::Dropout(dropout))),
        h(register_module("h", nn::ModuleList<Block>())),
        ln_f(register_module("ln_f", nn::LayerNorm(config.n_embd, {.eps = config.layer_norm_epsilon}))),
        lm_head(register_module("lm_head", nn::Linear(wte.weight))) {
    for (std::int64_t layer = 0; layer < config.n_layer; ++layer) h.push_back(Block(config, dropout));
  }

  /// For training from scratch: small weights, and smaller still for those that add to the residual stream.
  void initialize() const {
    const tn::NoGrad no_grad;
    const double residual_scale = 1 / std::sqrt(2 * static_cast<double>(config.n_layer));
    for (const auto& [name, parameter] : named_parameters()) {
      if (name.ends_with("bias")) parameter.zero_();
      if (parameter.dim() == 2) parameter.normal_(0, name.ends_with("c_proj.weight") ? 0.02 * residual_scale : 0.02);
    }
  }

  /// From tokens [batch, length] to [batch, length, width]. `past`, if given, has an entry for each layer.
  Tensor features(const Tensor& tokens, std::span<Past> past = {}) const {
    const std::int64_t start = !past.empty() && past[0].keys.defined() ? past[0].keys.size(2) : 0;
    Tensor x = drop(wte(tokens) + wpe.weight.narrow(0, start, tokens.size(1)));
    for (std::int64_t layer = 0; layer < config.n_layer; ++layer)
      x = h[layer](x, past.empty() ? nullptr : &past[layer]);
    return ln_f(x);
  }

  /// The logits of the token after each: [batch, length, vocab_size].
  Tensor operator()(const Tensor& tokens) const { return lm_head(features(tokens)); }

  Config config;
  nn::Embedding wte, wpe;
  nn::Dropout drop;
  nn::ModuleList<Block> h;
  nn::LayerNorm ln_f;
  nn::Linear lm_head;
};

}  // namespace gpt2
