// Keeps the steps' dependencies acyclic while passes merge them.

#include "compiler/passes/step_dag.hpp"

#include "compiler/execute/hazards.hpp"

#include <algorithm>

namespace tenon::detail {

StepDag::StepDag(Graph& graph) : graph_(graph), users_(graph.buffers.size(), &memory_) {
  const std::vector<std::vector<int>> before = dependencies(graph);
  nodes_.reserve(before.size());
  for (int step = 0; step < std::ssize(before); ++step) {
    const auto append_to = [step](Steps& steps) { steps.insert(steps.end(), step); };
    nodes_.push_back(
        {static_cast<double>(step), Steps(before[step].begin(), before[step].end(), &memory_), Steps(&memory_)});
    for (const int earlier : before[step]) append_to(nodes_[earlier].after);
    for_each_access(graph.steps[step], [&](const Access& x, bool /*writes*/) { append_to(users_[x.buffer]); });
    growths_.push_back((step > 0 ? growths_.back() : 0) +
                       (graph.has_large_temporary(graph.steps[step].outputs) ? 1 : 0));
  }
  for (std::size_t buffer = 0; buffer < users_.size(); ++buffer) {
    if (graph.buffers[buffer].is_temporary && !users_[buffer].empty()) temporary_bytes_ += graph.buffers[buffer].bytes;
  }
}

std::vector<int> StepDag::predecessors(int step) const {
  std::vector<int> steps(nodes_[step].before.begin(), nodes_[step].before.end());
  std::ranges::stable_sort(steps, [&](int a, int b) { return comes_before(b, a); });
  return steps;
}

bool StepDag::is_private(const Access& access, int a, int b) const {
  return graph_.is_temporary(access) &&
         std::ranges::all_of(users_[access.buffer], [&](int user) { return user == a || user == b; });
}

bool StepDag::can_move_up(int first, int second) const {
  // The latest are the likeliest to be in the way.
  return std::all_of(nodes_[second].before.rbegin(), nodes_[second].before.rend(),
                     [&](int step) { return step == first || comes_before(step, first); });
}

std::optional<std::vector<int>> StepDag::followers(int first, int second) const {
  // The limit keeps a pass linear: a forward step has most of the graph between it and its backward.
  constexpr std::size_t max_followers = 128;
  std::vector<int> found{first};
  for (std::size_t next = 0; next < found.size(); ++next) {
    for (const int step : nodes_[found[next]].after) {
      if (step == second && next > 0) return {};
      if (step == second || comes_before(second, step) || std::ranges::count(found, step) > 0) continue;
      // A collective on a device overlaps with the kernels after it, so it must not wait for them.
      if (graph_.steps[step].collective && !graph_.steps[step].device->is_host()) return {};
      found.push_back(step);
      if (found.size() > max_followers) return {};
    }
  }
  found.erase(found.begin());
  return found;
}

bool StepDag::can_join_at_any_cost(int a, int b) const {
  if (comes_before(b, a)) std::swap(a, b);
  return can_move_up(a, b) || followers(a, b);
}

bool StepDag::can_join(int a, int b) const {
  if (comes_before(b, a)) std::swap(a, b);
  if (can_move_up(a, b)) return true;
  const bool is_costly =
      !memory_stays_level(a, b) && graph_.is_costly_to_delay(graph_.steps[a], nodes_[b].place - nodes_[a].place);
  return !is_costly && followers(a, b);
}

void StepDag::place_after(int step, std::vector<int> followers) {
  const double start = nodes_[step].place;
  double end = start + 1;
  for (const int follower : followers) {
    for (const int later : nodes_[follower].after) {
      if (nodes_[later].place > start) end = std::min(end, nodes_[later].place);
    }
  }
  std::ranges::stable_sort(followers, [&](int a, int b) { return comes_before(a, b); });
  const double gap = (end - start) / static_cast<double>(followers.size() + 1);
  double place = start;
  for (const int follower : followers) nodes_[follower].place = place += gap;

  if (gap > 1e-4) return;
  place = 0;
  for (const int each : in_order()) nodes_[each].place = place++;
}

void StepDag::join_nodes(int gone, int kept) {
  const auto [first, second] = comes_before(kept, gone) ? std::pair(kept, gone) : std::pair(gone, kept);
  const bool moves_up = can_move_up(first, second);
  std::vector<int> delayed = moves_up ? std::vector<int>() : followers(first, second).value_or(std::vector<int>());
  nodes_[kept].place = nodes_[moves_up ? first : second].place;

  const Node old = std::exchange(nodes_[gone], {.is_alive = false});
  for (const int earlier : old.before) {
    nodes_[earlier].after.erase(gone);
    if (earlier == kept) continue;
    nodes_[earlier].after.insert(kept);
    nodes_[kept].before.insert(earlier);
  }
  for (const int later : old.after) {
    nodes_[later].before.erase(gone);
    if (later == kept) continue;
    nodes_[later].before.insert(kept);
    nodes_[kept].after.insert(later);
  }
  if (!delayed.empty()) place_after(kept, std::move(delayed));
}

void StepDag::join(int gone, int kept, Step joint) {
  join_nodes(gone, kept);
  for (const int step : {gone, kept}) {
    for_each_access(graph_.steps[step], [&](const Access& x, bool /*writes*/) { users_[x.buffer].erase(step); });
  }
  for_each_access(joint, [&](const Access& x, bool /*writes*/) { users_[x.buffer].insert(kept); });
  graph_.steps[gone] = {};
  graph_.steps[kept] = std::move(joint);
}

void StepDag::add_to_batch(int batch, int step) {
  join_nodes(step, batch);
  growths_[batch] = growths_[step];
  const Step member = std::exchange(graph_.steps[step], {});
  for_each_access(member, [&](const Access& x, bool /*writes*/) {
    users_[x.buffer].erase(step);
    users_[x.buffer].insert(batch);
  });
  graph_.steps[batch].become_group(OpKind::Batch);
  graph_.steps[batch].add_member(member);
}

std::vector<int> StepDag::in_order() const {
  std::vector<int> steps;
  for (int step = 0; step < size(); ++step) {
    if (is_alive(step)) steps.push_back(step);
  }
  std::ranges::stable_sort(steps, [&](int a, int b) { return comes_before(a, b); });
  return steps;
}

void StepDag::finish() {
  const std::vector<int> order = in_order();
  if (order.size() == nodes_.size()) return;  // Nothing was joined.
  std::vector<Step> ordered;
  ordered.reserve(order.size());
  for (const int step : order) ordered.push_back(std::move(graph_.steps[step]));
  graph_.steps = std::move(ordered);
}

}  // namespace tenon::detail
