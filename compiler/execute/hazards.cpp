// Finds which steps must wait for which, from what they read and write.

#include "compiler/execute/hazards.hpp"

#include <algorithm>

namespace tenon::detail {

Hazards::Runs::iterator Hazards::split(Runs& runs, std::int64_t at) {
  const auto next = runs.upper_bound(at);
  if (next == runs.begin()) return runs.try_emplace(next, at);
  const auto within = std::prev(next);
  return within->first == at ? within : runs.try_emplace(next, at, within->second);
}

void Hazards::touch(int space, const Extent& range, bool writes) {
  if (range.size() == 0) return;
  Runs& runs = spaces_[space];
  const auto first = split(runs, range.begin);
  const auto end = split(runs, range.end);
  for (auto run = first; run != end; ++run) {
    auto& [writer, readers] = run->second;
    after_.push_back(writer);
    if (writes) {
      after_.insert(after_.end(), readers.begin(), readers.end());
    } else {
      readers.push_back(step_);
    }
  }
  if (!writes) return;
  runs.erase(std::next(first), end);
  first->second = {step_};
}

std::vector<int> Hazards::next_step() {
  std::erase_if(after_, [&](int step) { return step < 0 || step == step_; });
  std::ranges::sort(after_);
  after_.erase(std::unique(after_.begin(), after_.end()), after_.end());
  ++step_;
  std::vector<int> waits = after_;
  after_.clear();
  return waits;
}

std::vector<std::vector<int>> dependencies(const Graph& graph) {
  Hazards hazards;
  std::vector<std::vector<int>> after;
  after.reserve(graph.steps.size());
  for (const Step& step : graph.steps) {
    for_each_access(step, [&](const Access& x, bool writes) { hazards.touch(x.buffer, x.extent(), writes); });
    // Every process must meet its collectives in one order, so each writes to a space that is no buffer's.
    if (step.collective) hazards.touch(-1, {0, 1}, true);
    after.push_back(hazards.next_step());
  }
  return after;
}

}  // namespace tenon::detail
