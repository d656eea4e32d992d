#pragma once

// Dependencies between steps.

#include "compiler/graph.hpp"

#include <map>
#include <memory_resource>
#include <unordered_map>

namespace tenon::detail {

/// Finds, for steps given in order, the earlier ones that each must wait for.
class Hazards {
 public:
  /// The current step touches `range` of one of several separate `space`s. Its reads come before its writes.
  void touch(int space, const Extent& range, bool writes);
  /// Ends the current step, and returns those that it waits for, ascending.
  std::vector<int> next_step();

 private:
  struct Run {
    int writer = -1;
    SmallVector<int, 4> readers;
  };
  /// Each run lasts until the next begins.
  using Runs = std::pmr::map<std::int64_t, Run>;

  static Runs::iterator split(Runs& runs, std::int64_t at);

  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<int, Runs> spaces_{&memory_};
  int step_ = 0;
  std::vector<int> after_;
};

/// For each step, those that it must wait for.
std::vector<std::vector<int>> dependencies(const Graph& graph);

}  // namespace tenon::detail
