#pragma once

// The epilogue of a BF16x6 product, to which `product` hands four neighbours in each turn.

#include "kernels/cuda/program_writer.hpp"

namespace tenon::detail::cuda {

struct EpilogueTurns {
  std::string opening;  ///< The code that multiplies.
  std::string closing{};
  int turns = 1;
  int spare_registers = 0;  ///< For the operands of later turns.
};

/// Fills the call's body.
void write_in_turns(Call& call, const Op& epilogue, std::vector<Place> places, const EpilogueTurns& frame);

}  // namespace tenon::detail::cuda
