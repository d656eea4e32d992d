#pragma once

// A graph's steps with their dependencies, for the passes that merge them.

#include "compiler/graph.hpp"

#include <memory_resource>
#include <set>

namespace tenon::detail {

/// A graph's steps with their dependencies, kept in a valid order while pairs of them become one.
/// A step's number is its position in the graph; `finish` writes the new order back.
class StepDag {
 public:
  using Steps = std::pmr::set<int>;

  explicit StepDag(Graph& graph);

  int size() const noexcept { return static_cast<int>(nodes_.size()); }
  Step& operator[](int step) { return graph_.steps[step]; }
  bool is_alive(int step) const { return nodes_[step].is_alive; }
  bool comes_before(int a, int b) const { return nodes_[a].place < nodes_[b].place; }
  bool waits_for(int step, int earlier) const { return nodes_[step].before.contains(earlier); }
  /// Latest first.
  std::vector<int> predecessors(int step) const;
  const Steps& successors(int step) const { return nodes_[step].after; }
  /// The steps that read or write it.
  const Steps& users(int buffer) const { return users_[buffer]; }
  /// Whether only these two steps can see it.
  bool is_private(const Access& access, int a, int b) const;

  /// Of all temporaries that the steps used at first, whenever they live.
  std::size_t temporary_bytes() const noexcept { return temporary_bytes_; }
  /// Whether none of the steps after `first` and up to `last`, as they were found, takes much memory. What waits for
  /// that long then holds memory that nobody wants.
  bool memory_stays_level(int first, int last) const { return growths_[first] == growths_[last]; }
  /// Whether no third step has to run between them, and bringing them together costs little memory.
  bool can_join(int a, int b) const;
  /// However much memory the wait holds.
  bool can_join_at_any_cost(int a, int b) const;
  /// Puts `joint` in the place of both, under the number `kept`.
  void join(int gone, int kept, Step joint);
  /// A `join` whose cost does not grow with the batch. For `memory_stays_level`, the batch then counts as `step`.
  void add_to_batch(int batch, int step);
  /// For buffers that become one, in which no two accesses meet that did not before.
  void merge_users(int gone, int kept) { users_[kept].merge(users_[gone]); }
  void finish();

 private:
  struct Node {
    double place = 0;  ///< Greater than that of every step in `before`.
    Steps before;
    Steps after;
    bool is_alive = true;
  };

  bool can_move_up(int first, int second) const;
  /// What depends on `first` and now runs before `second`; nothing if `second` needs one of them, or they are many.
  std::optional<std::vector<int>> followers(int first, int second) const;
  void join_nodes(int gone, int kept);
  void place_after(int step, std::vector<int> followers);
  std::vector<int> in_order() const;

  Graph& graph_;
  std::pmr::monotonic_buffer_resource memory_;
  std::vector<Node> nodes_;
  std::pmr::vector<Steps> users_;
  std::vector<int> growths_;  ///< How many steps up to each write a large temporary.
  std::size_t temporary_bytes_ = 0;
};

}  // namespace tenon::detail
