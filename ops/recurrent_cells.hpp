#pragma once

// The cells of LSTM, GRU and the plain RNN, as ordinary ops and as the programs of a `Recurrence`.

#include "autograd/formula/expr.hpp"

#include <tenon/tensor.hpp>

namespace tenon::detail {

/// For tensors, or for the expressions that stand for their elements.
template <class Value>
struct CellState {
  Value h;
  Value carried;  ///< What the next step reads element for element: an LSTM's c, or a GRU's h.
};

struct RecurrentCell {
  enum class Carries : std::uint8_t { Nothing, Output, Memory };

  /// From the input's and the hidden state's shares of each gate. If the cell `adds_shares`, `hidden` has their sums.
  template <class Value>
  using Step = CellState<Value> (*)(const std::vector<Value>& input, const std::vector<Value>& hidden,
                                    const Value& carried);

  /// The programs of both directions, for one register type.
  struct Programs {
    /// From the G products, the G input shares, the G biases and what is carried: the G hidden shares, h, and what is
    /// carried.
    std::shared_ptr<const Program> forward;
    /// From the product, the G input shares, the G hidden shares, what was carried into the step, and the gradients of
    /// its output and of what it carried on: those of the G hidden shares, the G input shares, and what was carried in.
    std::shared_ptr<const Program> backward;
  };

  /// The shares are [N, gates * hidden_size].
  CellState<Tensor> step(const Tensor& from_input, const Tensor& from_hidden, const Tensor& carried) const;
  const Programs& programs(DType dtype) const { return dtype == float64 ? wide : narrow; }

  const char* name;
  std::int64_t gates;
  Carries carries;
  bool adds_shares;
  Step<Tensor> on_tensors;
  Programs narrow{};
  Programs wide{};
};

const RecurrentCell& lstm_cell();
const RecurrentCell& gru_cell();
const RecurrentCell& tanh_cell();
const RecurrentCell& relu_cell();

}  // namespace tenon::detail
