// The recurrent layers and cells: their parameters, checks, layers and directions.

#include "nn/modules/construction.hpp"
#include "ops/recurrence.hpp"
#include "runtime/modes.hpp"

#include <tenon/nn/recurrent.hpp>
#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/layers.hpp>
#include <tenon/ops/maps.hpp>
#include <tenon/ops/products.hpp>

#include <cmath>

namespace tenon {
namespace detail {

namespace {

bool has_memory(const RecurrentCell& cell) { return cell.carries == RecurrentCell::Carries::Memory; }

CellState<Tensor> as_cell_state(const RecurrentCell& cell, const nn::LSTMState& state) {
  return {state.h, cell.carries == RecurrentCell::Carries::Output ? state.h : state.c};
}

nn::LSTMState as_lstm_state(const RecurrentCell& cell, const CellState<Tensor>& state) {
  return {state.h, has_memory(cell) ? state.carried : Tensor()};
}

const RecurrentCell& elman_cell(nn::Nonlinearity nonlinearity) {
  return nonlinearity == nn::Nonlinearity::Tanh ? tanh_cell() : relu_cell();
}

template <class Options>
nn::LSTMOptions as_lstm_options(const Options& options) {
  return {options.num_layers, options.bias,  options.batch_first, options.dropout, options.bidirectional, 0,
          options.dtype,      options.device};
}

nn::GRUResult without_memory(const nn::LSTMResult& result) { return {result.output, result.state.h}; }

std::string describe_recurrent(const char* name, std::int64_t input_size, std::int64_t hidden_size,
                               const nn::LSTMOptions& options) {
  std::string words = text("{}({}, {}", name, input_size, hidden_size);
  if (options.proj_size != 0) words += text(", proj_size={}", options.proj_size);
  if (options.num_layers != 1) words += text(", num_layers={}", options.num_layers);
  if (!options.bias) words += ", bias=false";
  if (options.batch_first) words += ", batch_first=true";
  if (options.dropout != 0) words += text(", dropout={}", options.dropout);
  if (options.bidirectional) words += ", bidirectional=true";
  return words + ")";
}

void check_recurrent_dtype(const char* layer, const char* role, const Tensor& x, const Tensor& weight) {
  require_floating(layer, x.dtype(), role);
  if (x.dtype() != weight.dtype() && !modes.autocast) {
    fail<DTypeError>("{}: {} is {} but the weights are {}; convert with to()", layer, role, x.dtype(), weight.dtype());
  }
}

}  // namespace

Recurrent::Recurrent(const RecurrentCell& cell, std::int64_t input_size, std::int64_t hidden_size,
                     const nn::LSTMOptions& options)
    : Module(describe_recurrent(cell.name, input_size, hidden_size, options)),
      cell_(&cell),
      input_size_(input_size),
      hidden_size_(hidden_size),
      options_(options) {
  require_layer_size(cell.name, "input_size", input_size);
  require_layer_size(cell.name, "hidden_size", hidden_size);
  require_layer_size(cell.name, "num_layers", options.num_layers);
  require_layer_size(cell.name, "proj_size", options.proj_size, 0);
  require_layer_probability(cell.name, "dropout", options.dropout);
  if (options.proj_size >= hidden_size) {
    fail<ValueError>("{}: proj_size {} must be less than hidden_size {}", cell.name, options.proj_size, hidden_size);
  }

  allow_hooks();
  const ParameterMaker make(cell.name, options);
  const double bound = 1 / std::sqrt(static_cast<double>(hidden_size));
  const std::int64_t rows = cell.gates * hidden_size;
  for (std::int64_t i = 0; i < options.num_layers * directions(); ++i) {
    const std::int64_t layer = i / directions();
    const auto drawn = [&](const char* kind, const Shape& shape) {
      const std::string name = text("{}_l{}{}", kind, layer, i % directions() == 1 ? "_reverse" : "");
      return register_parameter(name, make.uniform(shape, bound), {.is_shared = true});
    };
    Weights& weights = weights_->emplace_back();
    weights.input = drawn("weight_ih", {rows, layer == 0 ? input_size : directions() * output_size()});
    weights.hidden = drawn("weight_hh", {rows, output_size()});
    if (options.bias) {
      weights.input_bias = drawn("bias_ih", {rows});
      weights.hidden_bias = drawn("bias_hh", {rows});
    }
    if (options.proj_size > 0) weights.projection = drawn("weight_hr", {options.proj_size, hidden_size});
  }
}

void Recurrent::check_input(const Tensor& input) const {
  if ((input.dim() != 2 && input.dim() != 3) || input.size(-1) != input_size_) {
    fail<ShapeError>("{}: input {} must be [{}, {}] or [length, {}]", cell_->name, input.shape(),
                     options_.batch_first ? "batch, length" : "length, batch", input_size_, input_size_);
  }
  if (input.size(options_.batch_first ? -2 : 0) == 0) {
    fail<ShapeError>("{}: input {} has a length of 0", cell_->name, input.shape());
  }
  check_recurrent_dtype(cell_->name, "the input", input, weights_->front().input);
}

/// Always with a batch axis.
Tensor Recurrent::starting_state(const char* name, const Tensor& given, const Tensor& input, std::int64_t size) const {
  const Tensor& weight = weights_->front().hidden;
  const bool is_batched = input.dim() == 3;
  const Shape batched{weights_->size(), is_batched ? input.size(options_.batch_first ? 0 : 1) : 1, size};
  if (!given.defined()) return zeros(batched, {.dtype = weight.dtype()});
  const Shape expected = is_batched ? batched : Shape{weights_->size(), size};
  if (given.shape() != expected) {
    fail<ShapeError>("{}: {} is {} but input {} needs {}, which is [layers * directions, {}size]", cell_->name, name,
                     given.shape(), input.shape(), expected, is_batched ? "batch, " : "");
  }
  check_recurrent_dtype(cell_->name, name, given, weight);
  return given.reshape(batched);
}

/// Runs one direction of one layer over [L, N, features], and leaves `state` at its last step.
Tensor Recurrent::sweep(const Weights& weights, const Tensor& sequence, bool backwards, nn::LSTMState& state) const {
  // The input's share does not depend on the state, so one large product serves all steps.
  const Tensor from_input = linear(sequence, weights.input, weights.input_bias);
  const auto lowered = [&](const Tensor& weight) { return weight.defined() ? weight.to(from_input.dtype()) : weight; };
  const RecurrenceResult result =
      recur({cell_, backwards, from_input, lowered(weights.hidden), lowered(weights.hidden_bias),
             as_cell_state(*cell_, state), lowered(weights.projection)});
  state = as_lstm_state(*cell_, result.last);
  return result.output;
}

nn::LSTMResult Recurrent::run(const Tensor& input, const nn::LSTMState& initial) const {
  check_input(input);
  const Tensor first_h = starting_state("the initial h", initial.h, input, output_size());
  const Tensor first_c =
      has_memory(*cell_) ? starting_state("the initial c", initial.c, input, hidden_size_) : Tensor();
  const bool is_batched = input.dim() == 3;
  const auto swapped = [&](const Tensor& x) { return options_.batch_first ? x.transpose(0, 1) : x; };

  Tensor sequence = is_batched ? swapped(input) : input.unsqueeze(1);
  TensorList last_h;
  TensorList last_c;
  for (std::int64_t layer = 0; layer < options_.num_layers; ++layer) {
    if (layer > 0) sequence = dropout(sequence, options_.dropout, {.training = is_training()});
    TensorList outputs;
    for (std::int64_t direction = 0; direction < directions(); ++direction) {
      const std::int64_t i = layer * directions() + direction;
      nn::LSTMState state{first_h[i], has_memory(*cell_) ? first_c[i] : Tensor()};
      outputs.push_back(sweep((*weights_)[i], sequence, direction == 1, state));
      last_h.push_back(state.h);
      last_c.push_back(state.c);
    }
    sequence = outputs.size() == 1 ? outputs[0] : cat(outputs, -1);
  }

  // The batch axis of one sequence has size 1, so joining along it drops it.
  const auto gathered = [&](const TensorList& states) { return is_batched ? stack(states) : cat(states); };
  return {is_batched ? swapped(sequence) : sequence.squeeze(1),
          {gathered(last_h), has_memory(*cell_) ? gathered(last_c) : Tensor()}};
}

nn::LSTMResult Recurrent::run_with_hooks(const Tensor& input, const nn::LSTMState& initial) const {
  const Tensor x = before_call(input);
  const nn::LSTMResult result = run(x, initial);
  return {after_call(x, result.output), result.state};
}

CellModule::CellModule(const RecurrentCell& cell, std::int64_t input_size, std::int64_t hidden_size,
                       const nn::CellOptions& options)
    : Module(text("{}Cell({}, {}, bias={})", cell.name, input_size, hidden_size, options.bias)), cell_(&cell) {
  require_layer_size(cell.name, "input_size", input_size);
  require_layer_size(cell.name, "hidden_size", hidden_size);
  allow_hooks();
  const ParameterMaker make(cell.name, options);
  const double bound = 1 / std::sqrt(static_cast<double>(hidden_size));
  const std::int64_t rows = cell.gates * hidden_size;
  weight_ih = register_parameter("weight_ih", make.uniform({rows, input_size}, bound));
  weight_hh = register_parameter("weight_hh", make.uniform({rows, hidden_size}, bound));
  bias_ih = register_parameter("bias_ih", options.bias ? make.uniform({rows}, bound) : Tensor());
  bias_hh = register_parameter("bias_hh", options.bias ? make.uniform({rows}, bound) : Tensor());
}

nn::LSTMState CellModule::run(const Tensor& input, const nn::LSTMState& state) const {
  const std::int64_t features = weight_ih.size(1);
  if ((input.dim() != 1 && input.dim() != 2) || input.size(-1) != features) {
    fail<ShapeError>("{}Cell: input {} must be [batch, {}] or [{}]", cell_->name, input.shape(), features, features);
  }
  Shape shape = input.shape();
  shape.back() = weight_hh.size(1);
  const auto or_zeros = [&](const Tensor& given) {
    if (given.defined() && given.shape() != shape) {
      fail<ShapeError>("{}Cell: the state is {} but input {} needs {}", cell_->name, given.shape(), input.shape(),
                       shape);
    }
    return given.defined() ? given : weight_hh.new_zeros(shape);
  };
  const nn::LSTMState old{or_zeros(state.h), has_memory(*cell_) ? or_zeros(state.c) : Tensor()};
  const Tensor from_input = linear(input, weight_ih, bias_ih);
  return as_lstm_state(*cell_,
                       cell_->step(from_input, linear(old.h, weight_hh, bias_hh), as_cell_state(*cell_, old).carried));
}

nn::LSTMState CellModule::run_with_hooks(const Tensor& input, const nn::LSTMState& state) const {
  const Tensor x = before_call(input);
  const nn::LSTMState next = run(x, state);
  return {after_call(x, next.h), next.c};
}

}  // namespace detail

namespace nn {

LSTM::LSTM(std::int64_t input_size, std::int64_t hidden_size, const LSTMOptions& options)
    : Recurrent(detail::lstm_cell(), input_size, hidden_size, options) {}

GRU::GRU(std::int64_t input_size, std::int64_t hidden_size, const GRUOptions& options)
    : Recurrent(detail::gru_cell(), input_size, hidden_size, detail::as_lstm_options(options)) {}

GRUResult GRU::forward(const Tensor& input, const Tensor& initial) const {
  return detail::without_memory(run(input, {initial}));
}

GRUResult GRU::operator()(const Tensor& input, const Tensor& initial) const {
  return detail::without_memory(run_with_hooks(input, {initial}));
}

RNN::RNN(std::int64_t input_size, std::int64_t hidden_size, const RNNOptions& options)
    : Recurrent(detail::elman_cell(options.nonlinearity), input_size, hidden_size, detail::as_lstm_options(options)) {}

RNNResult RNN::forward(const Tensor& input, const Tensor& initial) const {
  return detail::without_memory(run(input, {initial}));
}

RNNResult RNN::operator()(const Tensor& input, const Tensor& initial) const {
  return detail::without_memory(run_with_hooks(input, {initial}));
}

LSTMCell::LSTMCell(std::int64_t input_size, std::int64_t hidden_size, const CellOptions& options)
    : CellModule(detail::lstm_cell(), input_size, hidden_size, options) {}

GRUCell::GRUCell(std::int64_t input_size, std::int64_t hidden_size, const CellOptions& options)
    : CellModule(detail::gru_cell(), input_size, hidden_size, options) {}

RNNCell::RNNCell(std::int64_t input_size, std::int64_t hidden_size, const RNNCellOptions& options)
    : CellModule(detail::elman_cell(options.nonlinearity), input_size, hidden_size,
                 {options.bias, options.dtype, options.device}) {}

}  // namespace nn
}  // namespace tenon
