#pragma once

// Which steps of a graph wait for which, and which of them decide how long it takes.

#include <tenon/backend/device.hpp>

#include <vector>

namespace tenon::detail::cuda {

struct StepOrder {
  /// `lengths` are the steps' rough times. A step is critical unless it could start later by `slack`.
  StepOrder(std::span<const backend::SegmentStep> steps, std::span<const int> lengths, int slack);

  /// For each step, those of its `after` that no other of them waits for. Every edge costs time at each replay.
  std::vector<std::vector<int>> predecessors;
  std::vector<bool> is_critical;
};

}  // namespace tenon::detail::cuda
