#pragma once

// The two forms of attention: in ordinary ops, and by a backend's kernel.

#include <tenon/backend/op.hpp>
#include <tenon/ops/attention.hpp>

namespace tenon::detail {

/// Checked operands with one dtype and one batch shape. Key and value may have fewer heads.
struct Attention {
  Tensor query;
  Tensor key;
  Tensor value;
  Tensor mask;  ///< Undefined, or of the operands' rank.
  backend::AttentionAttributes attributes;
  /// Of dropout: [..., heads, L, 1] and [..., key heads, 1, S]. Without them it draws as `dropout` does.
  Tensor query_seeds{};
  Tensor key_seeds{};
};

/// In ordinary ops, a block of queries at a time.
Tensor attend_in_blocks(const Attention& attention);

/// By the device's own kernels, forward and backward; undefined if it has none for these operands.
Tensor attend_fused(const Attention& attention);

}  // namespace tenon::detail
