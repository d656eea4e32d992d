#pragma once

// Finds the two sums from which a mean and a variance come in one pass, as in every batch norm.

#include "kernels/ir/schedule.hpp"

namespace tenon::detail::cpu {

/// Values of a program. Step by step, its float64 tiles would take longer than reading the floats does.
struct MomentSums {
  int terms;   ///< Float32.
  int origin;  ///< Float64, for each row.
  int sum;     ///< Of the distances from that.
  int sum_of_squares;
  std::array<int, 3> between;  ///< What leads from the terms to the sums, and nothing else reads.
};

std::vector<MomentSums> find_moment_sums(const Schedule& schedule, const Sweep& sweep, const LoopNest& nest);

}  // namespace tenon::detail::cpu
