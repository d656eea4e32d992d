// Drops the dependencies that others imply, and finds the longest paths.

#include "backends/cuda/step_order.hpp"

#include <algorithm>
#include <functional>
#include <set>

namespace tenon::detail::cuda {
namespace {

std::vector<std::vector<int>> direct_predecessors(std::span<const backend::SegmentStep> steps) {
  constexpr std::size_t bits = 64;
  std::vector<std::vector<int>> direct(steps.size());
  std::vector<std::vector<std::uint64_t>> ancestors(steps.size());
  for (std::size_t step = 0; step < steps.size(); ++step) {
    std::vector<std::uint64_t>& reached = ancestors[step];
    reached.resize(step / bits + 1);
    for (const int earlier : std::set<int, std::greater<>>(steps[step].after.begin(), steps[step].after.end())) {
      const std::uint64_t bit = std::uint64_t{1} << (earlier % bits);
      if ((reached[earlier / bits] & bit) != 0) continue;
      direct[step].push_back(earlier);
      std::transform(ancestors[earlier].begin(), ancestors[earlier].end(), reached.begin(), reached.begin(),
                     std::bit_or());
      reached[earlier / bits] |= bit;
    }
  }
  return direct;
}

}  // namespace

StepOrder::StepOrder(std::span<const backend::SegmentStep> steps, std::span<const int> lengths, int slack)
    : predecessors(direct_predecessors(steps)), is_critical(steps.size()) {
  std::vector<int> finish(steps.size());
  int longest = 0;
  for (std::size_t step = 0; step < steps.size(); ++step) {
    for (const int earlier : predecessors[step]) finish[step] = std::max(finish[step], finish[earlier]);
    finish[step] += lengths[step];
    longest = std::max(longest, finish[step]);
  }
  std::vector<int> latest_finish(steps.size(), longest);
  for (std::size_t step = steps.size(); step-- > 0;) {
    is_critical[step] = latest_finish[step] - finish[step] < slack;
    for (const int earlier : predecessors[step])
      latest_finish[earlier] = std::min(latest_finish[earlier], latest_finish[step] - lengths[step]);
  }
}

}  // namespace tenon::detail::cuda
