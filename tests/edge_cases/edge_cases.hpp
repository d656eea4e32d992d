#pragma once

// The tables of edge cases, with their expected results.

#include "tests/support/checks.hpp"

#include <string>

namespace tenon::test {

/// An input that other tensor libraries have got wrong, with the right results.
struct EdgeCase {
  std::string name;
  /// Makes its own inputs and reads nothing on the host, so it can also be the body of a compiled step.
  std::function<std::vector<Tensor>()> compute;
  std::vector<Line> expected;            ///< For each result, in row-major order.
  std::optional<Tolerance> tolerance{};  ///< By default, that of each result's dtype.

  void check(Tensors results) const;
};

/// All of the three lists below.
const std::vector<EdgeCase>& edge_cases();

std::vector<EdgeCase> value_cases();
std::vector<EdgeCase> gradient_cases();
std::vector<EdgeCase> training_cases();

/// A call with an index outside its axis, and what the `IndexError` must say. It reads nothing on the host either.
struct BadIndexCase {
  std::function<Tensor()> compute;
  Words words;
};

std::vector<BadIndexCase> bad_index_cases();

}  // namespace tenon::test
