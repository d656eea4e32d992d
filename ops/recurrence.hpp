#pragma once

// One direction of one recurrent layer, over a whole sequence.

#include "ops/recurrent_cells.hpp"

namespace tenon::detail {

struct Recurrence {
  const RecurrentCell* cell;
  bool backwards;
  Tensor from_input;  ///< The input's share of the gates, [T, N, G * H]. The weights and the bias have its dtype.
  Tensor weight;      ///< [G * H, H], or with a projection [G * H, P].
  Tensor bias;        ///< Or undefined.
  CellState<Tensor> first;
  Tensor projection{};
};

struct RecurrenceResult {
  Tensor output;  ///< [T, N, H].
  CellState<Tensor> last;
};

/// By one kernel forward and one backward where the device has them, and otherwise by two for each step.
RecurrenceResult recur(const Recurrence& recurrence);

}  // namespace tenon::detail
