#pragma once

// Finds the test by which dropout keeps an element.

#include "kernels/ir/schedule.hpp"

#include <optional>

namespace tenon::detail::cpu {

/// Values of a program. Step by step, the hash would take fourteen passes over int64 tiles.
struct DropoutMask {
  int position;
  int salt;
  int threshold;
};

std::optional<DropoutMask> match_dropout_mask(const std::vector<Instruction>& code, int value);

}  // namespace tenon::detail::cpu
