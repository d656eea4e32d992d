#pragma once

// Finds the softmaxes in a program, for which the CPU has loops of their own.

#include "kernels/ir/program_builder.hpp"

#include <array>
#include <vector>

namespace tenon::detail::cpu {

/// Float32 values of a program.
struct Softmax {
  int score;
  int result;
  bool takes_log;
  std::array<int, 5> between;  ///< What leads from the one to the other, and nothing else reads.
};

std::vector<Softmax> find_softmaxes(const Program& program);

}  // namespace tenon::detail::cpu
