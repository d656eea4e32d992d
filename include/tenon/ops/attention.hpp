#pragma once

// Scaled dot-product attention, and rotary embeddings.

#include <tenon/tensor.hpp>

#include <optional>

namespace tenon {

struct AttentionOptions {
  /// Broadcasts to [..., L, S]. Bool: true where a query may see a key. Floating: added to the scores.
  Tensor attn_mask{};
  double dropout_p = 0;
  bool is_causal = false;         ///< Query i sees keys 0 to i. It may be combined with a mask.
  std::optional<double> scale{};  ///< By default, 1 / sqrt(E).
  bool enable_gqa = false;        ///< Key and value may have fewer heads, each serving a run of query heads.
  /// Query i sees keys 0 to i + S - L, as new tokens do after a cache. It replaces `is_causal`.
  bool causal_lower_right = false;
};

/// softmax(query key^T * scale) value, for [..., heads, L, E], [..., heads, S, E] and [..., heads, S, V].
/// Gives [..., heads, L, V]; a query that may see no key gives zeros. Memory grows linearly with L and S.
TENON_API Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                              const AttentionOptions& options = {});

struct RotaryOptions {
  /// [L], or [batch, L] for each sample; or with all axes of `x` but the last. By default, 0 to L - 1.
  Tensor positions{};
  double base = 10000;
  bool interleaved = false;  ///< Pairs features 2i and 2i + 1, not i and i + E / 2.
};

/// Turns pair i of the features of `x`, [..., L, E], by position * base^(-2i / E).
TENON_API Tensor rotary_embedding(const Tensor& x, const RotaryOptions& options = {});

}  // namespace tenon
