// Attention and recurrent layers.

#include "interop/exported/operator.hpp"
#include "ops/composition.hpp"
#include "ops/recurrence.hpp"

#include <tenon/ops/attention.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/layers.hpp>
#include <tenon/ops/products.hpp>
#include <tenon/ops/views.hpp>

namespace tenon::detail::exported {
namespace {

constexpr const char* attending =
    "query key value attn_mask|attn_bias? dropout_p=0.0 is_causal=False scale? enable_gqa? compute_log_sumexp? "
    "return_debug_mask?";

/// The fused forms also give what their own backward needs, which Tenon's does not.
TensorList attended(const Call& c) {
  const bool groups_heads = c[0].dim() > 2 && c[1].dim() > 2 && c[1].size(-3) < c[0].size(-3);
  const Tensor y =
      scaled_dot_product_attention(c[0], c[1], c[2], {c[3], c.real(4), c.flag(5), c.maybe_real(6), groups_heads});
  TensorList results;
  results.resize(c.node().results.size() + 1, y.detach());
  results[0] = y;
  return results;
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
