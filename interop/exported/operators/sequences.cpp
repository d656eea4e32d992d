// Attention and recurrent layers.

#include "interop/exported/operators/attention_mask.hpp"
#include "ops/composition.hpp"
#include "ops/recurrence.hpp"

#include <tenon/ops/attention.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/layers.hpp>
#include <tenon/ops/products.hpp>
#include <tenon/ops/views.hpp>

#include <cmath>

namespace tenon::detail::exported {
namespace {

constexpr const char* attending =
    "query key value attn_mask|attn_bias? dropout_p=0.0 is_causal=False scale? enable_gqa? compute_log_sumexp? "
    "return_debug_mask?";

/// The fused forms also give what their own backward needs, which Tenon's does not.
TensorList attended(const Call& c) {
  const bool is_masked_causally =
      c.is_tensor(3) && !c[3].defined() && c.integer(3) == static_cast<int>(MaskKind::Causal);
  const bool groups_heads = c[0].dim() > 2 && c[1].dim() > 2 && c[1].size(-3) < c[0].size(-3);
  const Tensor y = scaled_dot_product_attention(
      c[0], c[1], c[2], {c[3], c.real(4), c.flag(5) || is_masked_causally, c.maybe_real(6), groups_heads});
  TensorList results;
  results.resize(c.node().results.size() + 1, y.detach());
  results[0] = y;
  return results;
}

/// Of the fast paths of PyTorch's modules, which take `embed_dim num_heads qkv_weight qkv_bias proj_weight proj_bias
/// mask mask_type` from position 1. Gives the result, and if asked, the weights of each head.
TensorList multi_head_attention(const Call& c, const TensorList& inputs, bool needs_weights) {
  const std::int64_t width = c.integer(1);
  TensorList parts;
  for (std::int64_t i = 0; i < 3; ++i) {
    const Tensor all = linear(inputs[i], c[3].narrow(0, i * width, width), c[4].narrow(0, i * width, width));
    parts.push_back(unflatten(all, 2, {c.integer(2), -1}).transpose(1, 2));
  }
  // Any value but 0 hides a key. A mask of type 1 is one for each sample's keys.
  Tensor visible = c.has(7) ? logical_not(c[7]) : Tensor();
  if (visible.defined() && visible.dim() == 2 && c.maybe_integer(8) == 1) visible = visible.unsqueeze(1).unsqueeze(1);
  const Tensor mixed = scaled_dot_product_attention(parts[0], parts[1], parts[2], {visible});
  const Tensor y = linear(mixed.transpose(1, 2).flatten(2), c[5], c[6]);
  if (!needs_weights) return {y, Tensor()};
  const Tensor scores = matmul(parts[0], parts[1].mT()) / std::sqrt(static_cast<double>(parts[0].size(-1)));
  return {y, softmax(visible.defined() ? where(visible, scores, -HUGE_VAL) : scores, -1)};
}

Tensor encoder_layer(const Call& c) {
  const auto normalized = [&](const Tensor& x, std::size_t i) {
    return layer_norm(x, {c.integer(1)}, {c[i], c[i + 1], c.real(11)});
  };
  const auto attend = [&](const Tensor& x) { return multi_head_attention(c, {x, x, x}, false)[0]; };
  const auto feed_forward = [&](const Tensor& x) {
    const Tensor hidden = linear(x, c[16], c[17]);
    return linear(c.flag(9) ? gelu(hidden) : relu(hidden), c[18], c[19]);
  };
  const bool norm_first = c.flag(10);
  const Tensor x = norm_first ? c[0] + attend(normalized(c[0], 12)) : normalized(c[0] + attend(c[0]), 12);
  return norm_first ? x + feed_forward(normalized(x, 14)) : normalized(x + feed_forward(x), 14);
}

bool carries_memory(const RecurrentCell& cell) { return cell.carries == RecurrentCell::Carries::Memory; }

/// `hx` is h, or for an LSTM the list of h and c.
TensorList initial_state(const Call& c, const RecurrentCell& cell) {
  const TensorList state = carries_memory(cell) ? c.tensors(1) : TensorList{c[1], c[1]};
  if (state.size() != 2) c.refuse(1, "h and c");
  return state;
}

/// Takes `input hx w_ih w_hh b_ih b_hh`.
TensorList cell_step(const Call& c, const RecurrentCell& cell) {
  const TensorList state = initial_state(c, cell);
  const Tensor from_input = linear(c[0], c[2], c[4]), from_hidden = linear(state[0], c[3], c[5]);
  if (from_input.shape() != from_hidden.shape()) c.refuse(1, "a state for this input");
  const CellState<Tensor> next = cell.step(from_input, from_hidden, state[1]);
  return {next.h, next.carried};
}

/// One direction of one layer, whose `weights` are those of the input and the state, their biases, and a projection.
RecurrenceResult sweep(const RecurrentCell& cell, const Tensor& sequence, std::span<const Tensor> weights,
                       bool has_biases, bool backwards, const CellState<Tensor>& first) {
  const Tensor from_input = linear(sequence, weights[0], has_biases ? weights[2] : Tensor());
  const Tensor bias = has_biases ? weights[3].to(from_input.dtype()) : Tensor();
  const Tensor projection = weights.size() % 2 == 1 ? weights.back().to(from_input.dtype()) : Tensor();
  const std::int64_t rows = from_input.size(-1), batch = sequence.size(1), hidden = rows / cell.gates;
  const std::int64_t output = projection.defined() ? projection.size(0) : hidden;
  if (sequence.dim() != 3 || sequence.size(0) == 0 || rows % cell.gates != 0 ||
      weights[1].shape() != Shape{rows, output} || (has_biases && bias.shape() != Shape{rows}) ||
      (projection.defined() && projection.shape() != Shape{output, hidden}) ||
      first.h.shape() != Shape{batch, output} || first.carried.shape() != Shape{batch, hidden}) {
    fail<ShapeError>("{}: input {} and state {} do not fit the weights", cell.name, sequence.shape(), first.h.shape());
  }
  const Tensor carried = cell.carries == RecurrentCell::Carries::Nothing ? Tensor() : first.carried;
  return recur({&cell, backwards, from_input, weights[1].to(from_input.dtype()), bias, {first.h, carried}, projection});
}

TensorList recurrent_layers(const Call& c, const RecurrentCell& cell) {
  const TensorList state = initial_state(c, cell), weights = c.tensors(2);
  const std::int64_t layers = c.integer(4), directions = c.flag(7) ? 2 : 1;
  const std::size_t each = layers > 0 ? weights.size() / layers / directions : 0;
  if (each < (c.flag(3) ? 4U : 2U)) c.refuse(2, "the weights of every layer");
  Tensor sequence = c.flag(8) ? c[0].transpose(0, 1) : c[0];
  TensorList last_h, last_c;
  for (std::int64_t layer = 0; layer < layers; ++layer) {
    if (layer > 0) sequence = dropout(sequence, c.real(5), {c.flag(6)});
    TensorList outputs;
    for (std::int64_t i = layer * directions; i < (layer + 1) * directions; ++i) {
      const RecurrenceResult result =
          sweep(cell, sequence, {&weights[i * each], each}, c.flag(3), !outputs.empty(), {state[0][i], state[1][i]});
      outputs.push_back(result.output);
      last_h.push_back(result.last.h);
      last_c.push_back(result.last.carried);
    }
    sequence = outputs.size() == 1 ? outputs[0] : cat(outputs, -1);
  }
  return {c.flag(8) ? sequence.transpose(0, 1) : sequence, c.uses(1) ? stack(last_h) : Tensor(),
          c.uses(2) ? stack(last_c) : Tensor()};
}

}  // namespace

Operators sequence_operators() {
  constexpr const char* layers = "input hx params has_biases num_layers dropout train bidirectional batch_first";
  constexpr const char* cells = "input hx w_ih w_hh b_ih? b_hh?";
  static constexpr Operator table[] = {
      {"scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_flash_attention "
       "_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention",
       attending, [](Call& c) { return attended(c); }},
      {"_native_multi_head_attention",
       "query embed_dim num_head qkv_weight qkv_bias proj_weight proj_bias mask? mask_type? key value "
       "need_weights=True "
       "average_attn_weights=True",
       [](Call& c) {
         TensorList results = multi_head_attention(c, {c[0], c[9], c[10]}, c.uses(1));
         if (c.uses(1) && c.flag(12)) results[1] = mean(results[1], 1);
         return results;
       }},
      {"_transformer_encoder_layer_fwd",
       "src embed_dim num_heads qkv_weight qkv_bias proj_weight proj_bias mask? mask_type? use_gelu norm_first eps "
       "norm_weight_1 norm_bias_1 norm_weight_2 norm_bias_2 ffn_weight_1 ffn_bias_1 ffn_weight_2 ffn_bias_2",
       [](Call& c) { return encoder_layer(c); }},
      {"lstm", layers, [](Call& c) { return recurrent_layers(c, lstm_cell()); }},
      {"gru", layers, [](Call& c) { return recurrent_layers(c, gru_cell()); }},
      {"rnn_tanh", layers, [](Call& c) { return recurrent_layers(c, tanh_cell()); }},
      {"rnn_relu", layers, [](Call& c) { return recurrent_layers(c, relu_cell()); }},
      {"lstm_cell", cells, [](Call& c) { return cell_step(c, lstm_cell()); }},
      {"gru_cell", cells, [](Call& c) { return cell_step(c, gru_cell()); }},
      {"rnn_tanh_cell", cells, [](Call& c) { return cell_step(c, tanh_cell()); }},
      {"rnn_relu_cell", cells, [](Call& c) { return cell_step(c, relu_cell()); }},
  };
  return table;
}

}  // namespace tenon::detail::exported
