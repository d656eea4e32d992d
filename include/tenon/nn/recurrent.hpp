#pragma once

// Recurrent layers, and their cells.

#include <tenon/nn/module.hpp>

#include <deque>

// Inputs are [L, N, input_size], or [N, L, input_size] with `batch_first`, or [L, input_size]. Outputs are laid out
// alike, with the directions side by side. States are [layers * directions, N, size], without N for one sequence.

namespace tenon {
namespace nn {

struct LSTMOptions {
  std::int64_t num_layers = 1;
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;  ///< Between layers, while training.
  bool bidirectional = false;
  std::int64_t proj_size = 0;  ///< If not 0, `h` and the output are projected down to this size.
  DType dtype = get_default_dtype();
  std::optional<Device> device{};
};

struct GRUOptions {
  std::int64_t num_layers = 1;
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;  ///< Between layers, while training.
  bool bidirectional = false;
  DType dtype = get_default_dtype();
  std::optional<Device> device{};
};

enum class Nonlinearity : std::uint8_t { Tanh, ReLU };

struct RNNOptions {
  std::int64_t num_layers = 1;
  Nonlinearity nonlinearity = Nonlinearity::Tanh;
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;  ///< Between layers, while training.
  bool bidirectional = false;
  DType dtype = get_default_dtype();
  std::optional<Device> device{};
};

struct CellOptions {
  bool bias = true;
  DType dtype = get_default_dtype();
  std::optional<Device> device{};
};

struct RNNCellOptions {
  bool bias = true;
  Nonlinearity nonlinearity = Nonlinearity::Tanh;
  DType dtype = get_default_dtype();
  std::optional<Device> device{};
};

/// An undefined tensor stands for zeros.
struct LSTMState {
  Tensor h{};
  Tensor c{};
};

struct LSTMResult {
  Tensor output;
  LSTMState state;  ///< After the last step.
};

struct GRUResult {
  Tensor output;
  Tensor state;  ///< After the last step.
};

}  // namespace nn

namespace detail {

struct RecurrentCell;

/// The layers, directions and loop over time of `LSTM`, `GRU` and `RNN`, which differ only in their cell.
class TENON_API Recurrent : public nn::Module {
 protected:
  Recurrent(const RecurrentCell& cell, std::int64_t input_size, std::int64_t hidden_size,
            const nn::LSTMOptions& options);
  nn::LSTMResult run(const Tensor& input, const nn::LSTMState& initial) const;
  nn::LSTMResult run_with_hooks(const Tensor& input, const nn::LSTMState& initial) const;

 private:
  /// Of one direction of one layer.
  struct Weights {
    Tensor input{}, hidden{}, input_bias{}, hidden_bias{}, projection{};
  };

  std::int64_t directions() const noexcept { return options_.bidirectional ? 2 : 1; }
  std::int64_t output_size() const noexcept { return options_.proj_size > 0 ? options_.proj_size : hidden_size_; }
  void check_input(const Tensor& input) const;
  Tensor starting_state(const char* name, const Tensor& given, const Tensor& input, std::int64_t size) const;
  Tensor sweep(const Weights& weights, const Tensor& sequence, bool backwards, nn::LSTMState& state) const;

  const RecurrentCell* cell_;
  std::int64_t input_size_;
  std::int64_t hidden_size_;
  nn::LSTMOptions options_;
  SharedPart<std::deque<Weights>> weights_;
};

/// One step of a recurrent layer, for [N, input_size] or [input_size]. Its parameters are drawn as the layer's are.
class TENON_API CellModule : public nn::Module {
 public:
  Tensor weight_ih, weight_hh;
  Tensor bias_ih, bias_hh;  ///< Or undefined.

 protected:
  CellModule(const RecurrentCell& cell, std::int64_t input_size, std::int64_t hidden_size,
             const nn::CellOptions& options);

  nn::LSTMState run(const Tensor& input, const nn::LSTMState& state) const;
  nn::LSTMState run_with_hooks(const Tensor& input, const nn::LSTMState& state) const;

 private:
  const RecurrentCell* cell_;
};

}  // namespace detail

namespace nn {

/// Has `weight_ih_l0`, `weight_hh_l0`, `bias_ih_l0`, `bias_hh_l0` and so on, with `_reverse` for the second direction,
/// all drawn uniformly from +-1/sqrt(hidden_size). The gates are in the order input, forget, cell, output.
class TENON_API LSTM : public detail::Recurrent {
 public:
  LSTM(std::int64_t input_size, std::int64_t hidden_size, const LSTMOptions& options = {});
  LSTMResult forward(const Tensor& input, const LSTMState& initial = {}) const { return run(input, initial); }
  LSTMResult operator()(const Tensor& input, const LSTMState& initial = {}) const {
    return run_with_hooks(input, initial);
  }
};

/// Its parameters are named and drawn as those of `LSTM`. The gates are in the order reset, update, new.
class TENON_API GRU : public detail::Recurrent {
 public:
  GRU(std::int64_t input_size, std::int64_t hidden_size, const GRUOptions& options = {});
  GRUResult forward(const Tensor& input, const Tensor& initial = {}) const;
  GRUResult operator()(const Tensor& input, const Tensor& initial = {}) const;
};

using RNNResult = GRUResult;

/// Elman's, with parameters that are named and drawn as those of `LSTM`.
class TENON_API RNN : public detail::Recurrent {
 public:
  RNN(std::int64_t input_size, std::int64_t hidden_size, const RNNOptions& options = {});

  RNNResult forward(const Tensor& input, const Tensor& initial = {}) const;
  RNNResult operator()(const Tensor& input, const Tensor& initial = {}) const;
};

struct TENON_API LSTMCell : detail::CellModule {
  LSTMCell(std::int64_t input_size, std::int64_t hidden_size, const CellOptions& options = {});

  LSTMState forward(const Tensor& input, const LSTMState& state = {}) const { return run(input, state); }
  LSTMState operator()(const Tensor& input, const LSTMState& state = {}) const { return run_with_hooks(input, state); }
};

struct TENON_API GRUCell : detail::CellModule {
  GRUCell(std::int64_t input_size, std::int64_t hidden_size, const CellOptions& options = {});

  Tensor forward(const Tensor& input, const Tensor& state = {}) const { return run(input, {state}).h; }
  Tensor operator()(const Tensor& input, const Tensor& state = {}) const { return run_with_hooks(input, {state}).h; }
};

struct TENON_API RNNCell : detail::CellModule {
  RNNCell(std::int64_t input_size, std::int64_t hidden_size, const RNNCellOptions& options = {});

  Tensor forward(const Tensor& input, const Tensor& state = {}) const { return run(input, {state}).h; }
  Tensor operator()(const Tensor& input, const Tensor& state = {}) const { return run_with_hooks(input, {state}).h; }
};

}  // namespace nn
}  // namespace tenon
