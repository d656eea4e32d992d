// The recurrent layers, as loops of ordinary ops.

#include "nn/modules/construction.hpp"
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

struct RecurrentCell {
  const char* name;
  std::int64_t gates;
  bool has_memory;  ///< Whether the state has a `c`.
  /// From the input's and the hidden state's shares of the gates, each [N, gates * hidden_size].
  nn::LSTMState (*step)(const Tensor& from_input, const Tensor& from_hidden, const nn::LSTMState& state);
};

namespace {

nn::LSTMState lstm_step(const Tensor& from_input, const Tensor& from_hidden, const nn::LSTMState& state) {
  static const Formula& remember = builtin("LSTM", [](const Expr& i, const Expr& f, const Expr& g, const Expr& c) {
    return sigmoid(f) * c + sigmoid(i) * tanh(g);
  });
  static const Formula& emit = builtin("LSTM", [](const Expr& o, const Expr& c) { return sigmoid(o) * tanh(c); });
  const std::vector<Tensor> gates = (from_input + from_hidden).chunk(4, -1);
  const Tensor c = map(remember, Gives::Floating, {gates[0], gates[1], gates[2], state.c});
  return {map(emit, Gives::Floating, {gates[3], c}), c};
}

nn::LSTMState gru_step(const Tensor& from_input, const Tensor& from_hidden, const nn::LSTMState& state) {
  static const Formula& propose = builtin("GRU", [](const Expr& r_x, const Expr& r_h, const Expr& n_x,
                                                    const Expr& n_h) { return tanh(n_x + sigmoid(r_x + r_h) * n_h); });
  static const Formula& blend = builtin("GRU", [](const Expr& z_x, const Expr& z_h, const Expr& n, const Expr& h) {
    return n + sigmoid(z_x + z_h) * (h - n);
  });
  const std::vector<Tensor> x = from_input.chunk(3, -1);
  const std::vector<Tensor> h = from_hidden.chunk(3, -1);
  const Tensor proposal = map(propose, Gives::Floating, {x[0], h[0], x[2], h[2]});
  return {.h = map(blend, Gives::Floating, {x[1], h[1], proposal, state.h})};
}

template <Tensor (*activation)(const Tensor&)>
nn::LSTMState elman_step(const Tensor& from_input, const Tensor& from_hidden, const nn::LSTMState& /*state*/) {
  return {.h = activation(from_input + from_hidden)};
}

const RecurrentCell& elman_cell(nn::Nonlinearity nonlinearity) {
  static constexpr RecurrentCell with_tanh{"RNN", 1, false, elman_step<tanh>};
  static constexpr RecurrentCell with_relu{"RNN", 1, false, elman_step<relu>};
  return nonlinearity == nn::Nonlinearity::Tanh ? with_tanh : with_relu;
}

template <class Options>
nn::LSTMOptions as_lstm_options(const Options& options) {
  return {options.num_layers, options.bias,  options.batch_first, options.dropout, options.bidirectional, 0,
          options.dtype,      options.device};
}

nn::GRUResult without_memory(const nn::LSTMResult& result) { return {result.output, result.state.h}; }

constexpr RecurrentCell lstm_cell{"LSTM", 4, true, lstm_step};
constexpr RecurrentCell gru_cell{"GRU", 3, false, gru_step};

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

/// Left to `linear`, autocast would make and keep a copy of the weight for every step.
Tensor lowered_once(const Tensor& weight) {
  return modes.autocast && weight.defined() && weight.dtype() != float64 ? weight.to(*modes.autocast) : weight;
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
  const Tensor hidden = lowered_once(weights.hidden);
  const Tensor projection = lowered_once(weights.projection);
  const std::int64_t length = sequence.size(0);
  std::vector<Tensor> outputs(length);
  for (std::int64_t step = 0; step < length; ++step) {
    const std::int64_t time = backwards ? length - 1 - step : step;
    state = cell_->step(from_input[time], linear(state.h, hidden, weights.hidden_bias), state);
    if (projection.defined()) state.h = linear(state.h, projection);
    outputs[time] = state.h;
  }
  return stack(outputs);
}

nn::LSTMResult Recurrent::run(const Tensor& input, const nn::LSTMState& initial) const {
  check_input(input);
  const Tensor first_h = starting_state("the initial h", initial.h, input, output_size());
  const Tensor first_c = cell_->has_memory ? starting_state("the initial c", initial.c, input, hidden_size_) : Tensor();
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
      nn::LSTMState state{first_h[i], cell_->has_memory ? first_c[i] : Tensor()};
      outputs.push_back(sweep((*weights_)[i], sequence, direction == 1, state));
      last_h.push_back(state.h);
      last_c.push_back(state.c);
    }
    sequence = outputs.size() == 1 ? outputs[0] : cat(outputs, -1);
  }

  // The batch axis of one sequence has size 1, so joining along it drops it.
  const auto gathered = [&](const TensorList& states) { return is_batched ? stack(states) : cat(states); };
  return {is_batched ? swapped(sequence) : sequence.squeeze(1),
          {gathered(last_h), cell_->has_memory ? gathered(last_c) : Tensor()}};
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
  const nn::LSTMState old{or_zeros(state.h), cell_->has_memory ? or_zeros(state.c) : Tensor()};
  return cell_->step(linear(input, weight_ih, bias_ih), linear(old.h, weight_hh, bias_hh), old);
}

nn::LSTMState CellModule::run_with_hooks(const Tensor& input, const nn::LSTMState& state) const {
  const Tensor x = before_call(input);
  const nn::LSTMState next = run(x, state);
  return {after_call(x, next.h), next.c};
}

}  // namespace detail

namespace nn {

LSTM::LSTM(std::int64_t input_size, std::int64_t hidden_size, const LSTMOptions& options)
    : Recurrent(detail::lstm_cell, input_size, hidden_size, options) {}

GRU::GRU(std::int64_t input_size, std::int64_t hidden_size, const GRUOptions& options)
    : Recurrent(detail::gru_cell, input_size, hidden_size, detail::as_lstm_options(options)) {}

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
    : CellModule(detail::lstm_cell, input_size, hidden_size, options) {}

GRUCell::GRUCell(std::int64_t input_size, std::int64_t hidden_size, const CellOptions& options)
    : CellModule(detail::gru_cell, input_size, hidden_size, options) {}

RNNCell::RNNCell(std::int64_t input_size, std::int64_t hidden_size, const RNNCellOptions& options)
    : CellModule(detail::elman_cell(options.nonlinearity), input_size, hidden_size,
                 {options.bias, options.dtype, options.device}) {}

}  // namespace nn
}  // namespace tenon
