#pragma once

// Multi-head attention, and the transformer's layers and stacks.

#include <tenon/nn/activations.hpp>
#include <tenon/nn/layers.hpp>
#include <tenon/nn/module_list.hpp>
#include <tenon/nn/normalization.hpp>

// Sequences are [L, N, features], or [N, L, features] with `batch_first`, or [L, features]. A floating mask is added to
// the scores. A bool one is true where attention is forbidden: the reverse of `scaled_dot_product_attention`'s.

namespace tenon::nn {

struct MultiheadAttentionOptions {
  double dropout = 0;  ///< Of the attention weights, while training.
  bool bias = true;
  std::optional<std::int64_t> kdim{};  ///< The features of a key; by default `embed_dim`.
  std::optional<std::int64_t> vdim{};  ///< Those of a value.
  bool batch_first = false;
  DType dtype = get_default_dtype();
  std::optional<Device> device{};
};

struct MultiheadAttentionForwardOptions {
  Tensor key_padding_mask{};  ///< [N, S], or [S] for one sequence.
  bool need_weights = false;  ///< They take memory for L * S scores, which attention otherwise does without.
  Tensor attn_mask{};         ///< [L, S] or [N * num_heads, L, S].
  bool average_attn_weights = true;
  bool is_causal = false;  ///< Query i sees keys 0 to i, with no mask needed.
};

struct MultiheadAttentionResult {
  Tensor output;   ///< With the shape of the query.
  Tensor weights;  ///< If needed: [N, L, S], or [N, num_heads, L, S] when not averaged.
};

/// Attention of L queries over S keys and values, between input and output projections. The input weights are
/// Xavier-uniform and the biases start at 0. A query that may see no key attends to nothing.
class TENON_API MultiheadAttention : public Module {
 public:
  MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads, const MultiheadAttentionOptions& options = {});
  MultiheadAttentionResult forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                   const MultiheadAttentionForwardOptions& options = {}) const;
  MultiheadAttentionResult operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                      const MultiheadAttentionForwardOptions& options = {}) const;

  Tensor in_proj_weight;  ///< [3 * embed_dim, embed_dim]; or, if `kdim` or `vdim` differs, these three:
  Tensor q_proj_weight, k_proj_weight, v_proj_weight;
  Tensor in_proj_bias;  ///< [3 * embed_dim], or undefined.
  Linear out_proj;

 private:
  void check_sequences(const Tensor& query, const Tensor& key, const Tensor& value) const;
  std::vector<Tensor> projected(const Tensor& query, const Tensor& key, const Tensor& value) const;

  std::int64_t embed_dim_;
  std::int64_t num_heads_;
  MultiheadAttentionOptions options_;
};

struct TransformerEncoderLayerOptions {
  std::int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  AnyModule activation = ReLU();  ///< Any module from a tensor to a tensor, such as `GELU()`.
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  bool norm_first = false;  ///< Normalises the input of each half, as GPT-2 does, and not its sum with the output.
  bool bias = true;
  DType dtype = get_default_dtype();
  std::optional<Device> device{};
};

struct TransformerEncoderLayerForwardOptions {
  Tensor src_mask{};              ///< [L, L] or [N * nhead, L, L].
  Tensor src_key_padding_mask{};  ///< [N, L], or [L] for one sequence.
  bool is_causal = false;
};

/// A transformer block: self-attention and then a two-layer network, each with a residual connection and a norm.
class TENON_API TransformerEncoderLayer : public Module {
 public:
  TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead, const TransformerEncoderLayerOptions& options = {});
  Tensor forward(const Tensor& src, const TransformerEncoderLayerForwardOptions& options = {}) const;
  Tensor operator()(const Tensor& src, const TransformerEncoderLayerForwardOptions& options = {}) const;

  MultiheadAttention self_attn;
  Linear linear1;
  Dropout dropout;
  Linear linear2;
  LayerNorm norm1, norm2;
  Dropout dropout1, dropout2;

 private:
  AnyModule activation_;
  bool norm_first_;
};

using TransformerDecoderLayerOptions = TransformerEncoderLayerOptions;

struct TransformerDecoderForwardOptions {
  Tensor tgt_mask{};                 ///< [T, T] or [N * nhead, T, T].
  Tensor memory_mask{};              ///< [T, S] or [N * nhead, T, S].
  Tensor tgt_key_padding_mask{};     ///< [N, T], or [T] for one sequence.
  Tensor memory_key_padding_mask{};  ///< [N, S], or [S].
  bool tgt_is_causal = false;
  bool memory_is_causal = false;
};

/// As the encoder's layer, with attention to `memory` after the self-attention.
class TENON_API TransformerDecoderLayer : public Module {
 public:
  TransformerDecoderLayer(std::int64_t d_model, std::int64_t nhead, const TransformerDecoderLayerOptions& options = {});

  Tensor forward(const Tensor& tgt, const Tensor& memory, const TransformerDecoderForwardOptions& options = {}) const;
  Tensor operator()(const Tensor& tgt, const Tensor& memory,
                    const TransformerDecoderForwardOptions& options = {}) const;

  MultiheadAttention self_attn, multihead_attn;
  Linear linear1;
  Dropout dropout;
  Linear linear2;
  LayerNorm norm1, norm2, norm3;
  Dropout dropout1, dropout2, dropout3;

 private:
  AnyModule activation_;
  bool norm_first_;
};

struct TransformerStackOptions {
  std::optional<AnyModule> norm{};  ///< After the last layer.
};

struct TransformerEncoderForwardOptions {
  Tensor mask{};
  Tensor src_key_padding_mask{};
  bool is_causal = false;
};

/// Clones of one layer, in turn. As in PyTorch, all start with its weights.
class TENON_API TransformerEncoder : public Module {
 public:
  TransformerEncoder(const TransformerEncoderLayer& layer, std::int64_t num_layers,
                     const TransformerStackOptions& options = {});

  Tensor forward(const Tensor& src, const TransformerEncoderForwardOptions& options = {}) const;
  Tensor operator()(const Tensor& src, const TransformerEncoderForwardOptions& options = {}) const;

  ModuleList<TransformerEncoderLayer> layers;
  AnyModule norm;
};

class TENON_API TransformerDecoder : public Module {
 public:
  TransformerDecoder(const TransformerDecoderLayer& layer, std::int64_t num_layers,
                     const TransformerStackOptions& options = {});

  Tensor forward(const Tensor& tgt, const Tensor& memory, const TransformerDecoderForwardOptions& options = {}) const;
  Tensor operator()(const Tensor& tgt, const Tensor& memory,
                    const TransformerDecoderForwardOptions& options = {}) const;

  ModuleList<TransformerDecoderLayer> layers;
  AnyModule norm;
};

struct TransformerOptions {
  std::int64_t d_model = 512;
  std::int64_t nhead = 8;
  std::int64_t num_encoder_layers = 6;
  std::int64_t num_decoder_layers = 6;
  std::int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  AnyModule activation = ReLU();
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  bool norm_first = false;
  bool bias = true;
  DType dtype = get_default_dtype();
  std::optional<Device> device{};
};

struct TransformerForwardOptions {
  Tensor src_mask{};
  Tensor tgt_mask{};
  Tensor memory_mask{};
  Tensor src_key_padding_mask{};
  Tensor tgt_key_padding_mask{};
  Tensor memory_key_padding_mask{};
  bool src_is_causal = false;
  bool tgt_is_causal = false;
  bool memory_is_causal = false;
};

/// An encoder and a decoder, each of which ends in a norm.
class TENON_API Transformer : public Module {
 public:
  explicit Transformer(const TransformerOptions& options = {});

  Tensor forward(const Tensor& src, const Tensor& tgt, const TransformerForwardOptions& options = {}) const;
  Tensor operator()(const Tensor& src, const Tensor& tgt, const TransformerForwardOptions& options = {}) const;

  /// [size, size], with -inf above the diagonal and 0 elsewhere.
  static Tensor generate_square_subsequent_mask(std::int64_t size, const TensorOptions& options = {});

  TransformerEncoder encoder;
  TransformerDecoder decoder;
};

}  // namespace tenon::nn
