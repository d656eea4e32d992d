#pragma once

// Steps that reach the fusions of gathers, scatters, narrow layers and one-row products, at awkward sizes.

#include "tests/compiler/scenario.hpp"

namespace tenon::test {

struct FusedStep {
  std::string name;
  /// Makes the step's tensors in the current session. The step takes a number of rows, up to `rows`.
  std::function<std::function<List(std::int64_t rows)>()> make;
  std::int64_t rows;
  std::string expected_kind;  ///< Of some kernel of its plan on a GPU; with a `-` before it, of none.
  double error = 2e-5;
};

const std::vector<FusedStep>& fused_steps();

}  // namespace tenon::test
