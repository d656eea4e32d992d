// `MultiheadAttention`.

#include "nn/modules/construction.hpp"

#include <tenon/autograd.hpp>
#include <tenon/nn/transformer.hpp>
#include <tenon/ops/attention.hpp>
#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/layers.hpp>
#include <tenon/ops/products.hpp>
#include <tenon/ops/reductions.hpp>

#include <cmath>
#include <limits>

namespace tenon::nn {

using namespace detail;

namespace {

constexpr const char* attention_layer = "MultiheadAttention";
constexpr double forbidden_score = -std::numeric_limits<double>::infinity();

/// Checks the arguments too, since the output projection is made before the constructor's body runs.
std::string describe_attention(std::int64_t embed_dim, std::int64_t num_heads,
                               const MultiheadAttentionOptions& options) {
  require_layer_size(attention_layer, "embed_dim", embed_dim);
  require_layer_size(attention_layer, "num_heads", num_heads);
  require_layer_size(attention_layer, "kdim", options.kdim.value_or(embed_dim));
  require_layer_size(attention_layer, "vdim", options.vdim.value_or(embed_dim));
  require_layer_probability(attention_layer, "dropout", options.dropout);
  require_floating(attention_layer, options.dtype, "the dtype");
  if (embed_dim % num_heads != 0) {
    fail<ValueError>("{}: embed_dim {} must be a multiple of num_heads {}", attention_layer, embed_dim, num_heads);
  }
  return text("{}({}, num_heads={}, batch_first={})", attention_layer, embed_dim, num_heads, options.batch_first);
}

void check_module_mask(const char* name, const Tensor& mask, const Shape& expected, const Shape& alternative) {
  if (mask.dtype() != bool_ && !is_floating_point(mask.dtype())) {
    fail<DTypeError>("{}: {} must be bool or floating, but is {}", attention_layer, name, mask.dtype());
  }
  if (mask.shape() == expected || mask.shape() == alternative) return;
  fail<ShapeError>("{}: {} is {} but must be {}{}", attention_layer, name, mask.shape(), expected,
                   alternative == expected ? "" : text(" or {}", alternative));
}

/// Both masks as one that `scaled_dot_product_attention` takes, for scores [N, heads, L, S]. It may be undefined.
Tensor merged_masks(const MultiheadAttentionForwardOptions& options, const Shape& scores, bool is_batched) {
  const auto [batch, heads, queries, keys] = std::tuple(scores[0], scores[1], scores[2], scores[3]);
  Tensor pairs = options.attn_mask;
  if (pairs.defined()) {
    check_module_mask("attn_mask", pairs, {queries, keys}, {batch * heads, queries, keys});
    if (pairs.dim() == 3) pairs = pairs.reshape(scores);
  }
  Tensor padding = options.key_padding_mask;
  if (padding.defined()) {
    const Shape expected = is_batched ? Shape{batch, keys} : Shape{keys};
    check_module_mask("key_padding_mask", padding, expected, expected);
    padding = padding.reshape({batch, 1, 1, keys});
  }

  const auto is_bool = [](const Tensor& mask) { return mask.defined() && mask.dtype() == bool_; };
  if (!pairs.defined() || !padding.defined()) {
    const Tensor& only = pairs.defined() ? pairs : padding;
    return is_bool(only) ? ~only : only;
  }
  if (is_bool(pairs)) return is_bool(padding) ? ~(pairs | padding) : where(pairs, forbidden_score, padding);
  return is_bool(padding) ? where(padding, forbidden_score, pairs) : pairs + padding;
}

/// The weights that `scaled_dot_product_attention` applies without ever storing them.
Tensor explicit_weights(const Tensor& query, const Tensor& key, const AttentionOptions& options) {
  Tensor scores = matmul(query / std::sqrt(static_cast<double>(query.size(-1))), key.transpose(-2, -1));
  if (const Tensor& mask = options.attn_mask; mask.defined()) {
    scores = mask.dtype() == bool_ ? where(mask, scores, forbidden_score) : scores + mask.to(scores.dtype());
  }
  if (options.is_causal) {
    scores = where(arange(key.size(-2)) <= arange(query.size(-2)).unsqueeze(1), scores, forbidden_score);
  }
  // The softmax of a row without any key would be NaN, and so would its gradient.
  const Tensor is_blind = all(scores == forbidden_score, -1, {.keepdim = true});
  return dropout(softmax(scores.masked_fill(is_blind, 0), -1).masked_fill(is_blind, 0), options.dropout_p);
}

}  // namespace

MultiheadAttention::MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                                       const MultiheadAttentionOptions& options)
    : Module(describe_attention(embed_dim, num_heads, options)),
      out_proj(
          register_module("out_proj", Linear(embed_dim, embed_dim, {options.bias, options.dtype, options.device}))),
      embed_dim_(embed_dim),
      num_heads_(num_heads),
      options_(options) {
  allow_hooks();
  const ParameterMaker make(attention_layer, options);
  const auto xavier = [&](const char* name, std::int64_t rows, std::int64_t columns) {
    return register_parameter(name, make.uniform({rows, columns}, std::sqrt(6 / static_cast<double>(rows + columns))));
  };
  const std::int64_t kdim = options.kdim.value_or(embed_dim);
  const std::int64_t vdim = options.vdim.value_or(embed_dim);
  if (kdim == embed_dim && vdim == embed_dim) {
    in_proj_weight = xavier("in_proj_weight", 3 * embed_dim, embed_dim);
  } else {
    q_proj_weight = xavier("q_proj_weight", embed_dim, embed_dim);
    k_proj_weight = xavier("k_proj_weight", embed_dim, kdim);
    v_proj_weight = xavier("v_proj_weight", embed_dim, vdim);
  }
  in_proj_bias = register_parameter("in_proj_bias", make.constant_if(options.bias, {3 * embed_dim}, 0));
  if (!options.bias) return;
  const NoGrad no_grad;
  out_proj.bias.zero_();
}

void MultiheadAttention::check_sequences(const Tensor& query, const Tensor& key, const Tensor& value) const {
  const auto check = [&](const char* name, const Tensor& x, std::int64_t features) {
    if ((x.dim() == 2 || x.dim() == 3) && x.size(-1) == features) return;
    fail<ShapeError>("{}: {} {} must be [{}, {}] or [length, {}]", attention_layer, name, x.shape(),
                     options_.batch_first ? "batch, length" : "length, batch", features, features);
  };
  check("query", query, embed_dim_);
  check("key", key, options_.kdim.value_or(embed_dim_));
  check("value", value, options_.vdim.value_or(embed_dim_));
  if (key.dim() != value.dim() || key.size(0) != value.size(0) || key.size(-2) != value.size(-2)) {
    fail<ShapeError>("{}: key {} and value {} differ in length or batch", attention_layer, key.shape(), value.shape());
  }
  const std::int64_t batch_axis = options_.batch_first ? 0 : 1;
  if (query.dim() != key.dim() || (query.dim() == 3 && query.size(batch_axis) != key.size(batch_axis))) {
    fail<ShapeError>("{}: query {} and key {} differ in their batch, which is axis {} with batch_first={}",
                     attention_layer, query.shape(), key.shape(), batch_axis, options_.batch_first);
  }
}

std::vector<Tensor> MultiheadAttention::projected(const Tensor& query, const Tensor& key, const Tensor& value) const {
  // One product serves self-attention, which then reads the three parts in place.
  if (in_proj_weight.defined() && query.is_same(key) && key.is_same(value)) {
    return linear(query, in_proj_weight, in_proj_bias).chunk(3, -1);
  }
  const std::vector<Tensor> weights =
      in_proj_weight.defined() ? in_proj_weight.chunk(3) : std::vector{q_proj_weight, k_proj_weight, v_proj_weight};
  const std::vector<Tensor> biases = in_proj_bias.defined() ? in_proj_bias.chunk(3) : std::vector<Tensor>(3);
  return {linear(query, weights[0], biases[0]), linear(key, weights[1], biases[1]),
          linear(value, weights[2], biases[2])};
}

MultiheadAttentionResult MultiheadAttention::forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                                     const MultiheadAttentionForwardOptions& options) const {
  check_sequences(query, key, value);
  const bool is_batched = query.dim() == 3;
  const bool is_batch_first = options_.batch_first || !is_batched;
  // From the caller's layout to [N, heads, length, features of a head].
  const auto by_head = [&](const Tensor& x) {
    const Shape split{is_batched ? x.size(0) : 1, x.size(-2), num_heads_, embed_dim_ / num_heads_};
    return x.reshape(split).permute(is_batch_first ? Axes{0, 2, 1, 3} : Axes{1, 2, 0, 3});
  };
  const std::vector<Tensor> parts = projected(query, key, value);
  const Tensor q = by_head(parts[0]);
  const Tensor k = by_head(parts[1]);
  const Tensor v = by_head(parts[2]);
  const AttentionOptions attention{
      .attn_mask = merged_masks(options, {q.size(0), num_heads_, q.size(2), k.size(2)}, is_batched),
      .dropout_p = is_training() ? options_.dropout : 0,
      .is_causal = options.is_causal};

  Tensor weights = options.need_weights ? explicit_weights(q, k, attention) : Tensor();
  const Tensor mixed = options.need_weights ? matmul(weights, v) : scaled_dot_product_attention(q, k, v, attention);
  const Tensor joined = mixed.permute(is_batch_first ? Axes{0, 2, 1, 3} : Axes{2, 0, 1, 3}).reshape(query.shape());
  if (options.need_weights && options.average_attn_weights) weights = weights.mean(1);
  if (options.need_weights && !is_batched) weights = weights.squeeze(0);
  return {out_proj(joined), weights};
}

MultiheadAttentionResult MultiheadAttention::operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                                        const MultiheadAttentionForwardOptions& options) const {
  const Tensor input = before_call(query);
  const MultiheadAttentionResult result = forward(input, key, value, options);
  return {after_call(input, result.output), result.weights};
}

}  // namespace tenon::nn
