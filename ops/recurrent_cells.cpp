// Each cell is written once, and runs on tensors or on expressions.

#include "ops/recurrent_cells.hpp"

#include "autograd/formula/expr_gradient.hpp"
#include "ops/elementwise.hpp"

#include <tenon/ops/maps.hpp>
#include <tenon/ops/views.hpp>

#include <algorithm>

namespace tenon::detail {
namespace {

template <auto function, class Value, class... Rest>
Value in_cell(const char* name, const Value& first, const Rest&... rest) {
  if constexpr (std::is_same_v<Value, Expr>) {
    return function(first, rest...);
  } else {
    return mapped_by<function>(name, Gives::Floating, first, rest...);
  }
}

Expr remembered(const Expr& i, const Expr& f, const Expr& g, const Expr& c) {
  return sigmoid(f) * c + sigmoid(i) * tanh(g);
}
Expr emitted(const Expr& o, const Expr& c) { return sigmoid(o) * tanh(c); }
Expr proposed(const Expr& r_x, const Expr& r_h, const Expr& n_x, const Expr& n_h) {
  return tanh(n_x + sigmoid(r_x + r_h) * n_h);
}
Expr blended(const Expr& z_x, const Expr& z_h, const Expr& n, const Expr& h) {
  return n + sigmoid(z_x + z_h) * (h - n);
}

constexpr auto lstm_step = []<class Value>(const std::vector<Value>& /*input*/, const std::vector<Value>& gates,
                                           const Value& c) {
  const Value memory = in_cell<remembered>("LSTM", gates[0], gates[1], gates[2], c);
  return CellState<Value>{in_cell<emitted>("LSTM", gates[3], memory), memory};
};

constexpr auto gru_step = []<class Value>(const std::vector<Value>& x, const std::vector<Value>& hidden,
                                          const Value& h) {
  const Value proposal = in_cell<proposed>("GRU", x[0], hidden[0], x[2], hidden[2]);
  const Value next = in_cell<blended>("GRU", x[1], hidden[1], proposal, h);
  return CellState<Value>{next, next};
};

template <bool rectifies>
constexpr auto elman_step =
    []<class Value>(const std::vector<Value>& /*input*/, const std::vector<Value>& gates, const Value& nothing) {
      return CellState<Value>{rectifies ? relu(gates[0]) : tanh(gates[0]), nothing};
    };

/// Never destroyed, so that static objects and late threads can still use it.
const RecurrentCell& with_programs(RecurrentCell cell, RecurrentCell::Step<Expr> step) {
  const auto gates = static_cast<std::size_t>(cell.gates);
  const auto symbols = [&](std::size_t first) {
    std::vector<Expr> run;
    while (run.size() < gates) run.push_back(symbol(first + run.size()));
    return run;
  };
  const auto sums = [](std::vector<Expr> a, const std::vector<Expr>& b) {
    std::ranges::transform(a, b, a.begin(), [](const Expr& x, const Expr& y) { return x + y; });
    return a;
  };
  const auto run = [&](const std::vector<Expr>& input, const std::vector<Expr>& hidden, const Expr& carried) {
    return step(input, cell.adds_shares ? sums(input, hidden) : hidden, carried);
  };

  std::vector<Expr> forward = sums(symbols(0), symbols(2 * gates));
  const CellState<Expr> next = run(symbols(gates), forward, symbol(3 * gates));
  forward.insert(forward.end(), {next.h, next.carried});

  const std::size_t carried = 1 + 2 * gates;
  const CellState<Expr> again = run(symbols(1), symbols(1 + gates), symbol(carried));
  const std::array seeds{Seed{again.h, symbol(0) + symbol(carried + 1)}, Seed{again.carried, symbol(carried + 2)}};
  std::vector<Expr> backward;
  for (std::size_t i = 0; i <= 2 * gates; ++i) {
    const std::size_t operand = i < 2 * gates ? 1 + (i + gates) % (2 * gates) : carried;
    backward.push_back(differentiate(seeds, operand).value_or(Expr(0)));
  }
  cell.narrow = {lower(forward, float32), lower(backward, float32)};
  cell.wide = {lower(forward, float64), lower(backward, float64)};
  return *new RecurrentCell(std::move(cell));
}

}  // namespace

CellState<Tensor> RecurrentCell::step(const Tensor& from_input, const Tensor& from_hidden,
                                      const Tensor& carried) const {
  const auto by_gate = [&](const Tensor& shares) { return gates == 1 ? std::vector{shares} : shares.chunk(gates, -1); };
  if (adds_shares) return on_tensors({}, by_gate(from_input + from_hidden), carried);
  return on_tensors(by_gate(from_input), by_gate(from_hidden), carried);
}

const RecurrentCell& lstm_cell() {
  static const RecurrentCell& cell =
      with_programs({"LSTM", 4, RecurrentCell::Carries::Memory, true, lstm_step}, lstm_step);
  return cell;
}

const RecurrentCell& gru_cell() {
  static const RecurrentCell& cell =
      with_programs({"GRU", 3, RecurrentCell::Carries::Output, false, gru_step}, gru_step);
  return cell;
}

const RecurrentCell& tanh_cell() {
  static const RecurrentCell& cell =
      with_programs({"RNN", 1, RecurrentCell::Carries::Nothing, true, elman_step<false>}, elman_step<false>);
  return cell;
}

const RecurrentCell& relu_cell() {
  static const RecurrentCell& cell =
      with_programs({"RNN", 1, RecurrentCell::Carries::Nothing, true, elman_step<true>}, elman_step<true>);
  return cell;
}

}  // namespace tenon::detail
