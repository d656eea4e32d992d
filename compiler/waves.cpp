// Each short kernel joins the recent wave that hides most of its time.

#include "compiler/waves.hpp"

#include "kernels/cpu/side_by_side.hpp"
#include "kernels/cpu/thread_pool.hpp"

#include <algorithm>
#include <numeric>

namespace tenon::detail {
namespace {

class WaveList {
 public:
  explicit WaveList(std::size_t buffer_count) : last_uses_(buffer_count) {}

  /// The wave that the next step belongs to. Nothing moves past one that has no `operations`.
  int add(const Step& step, std::optional<std::int64_t> operations) {
    int wave = operations ? best_for(step, *operations) : -1;
    if (wave < 0) {
      wave = static_cast<int>(longest_.size());
      longest_.push_back(0);
    }
    longest_[wave] = std::max(longest_[wave], operations.value_or(0));
    if (!operations) first_open_ = wave + 1;
    for_each_access(step, [&](const Access& access, bool writes) {
      LastUse& last = last_uses_[access.buffer];
      last.any = std::max(last.any, wave);
      if (writes) last.write = wave;
    });
    return wave;
  }

 private:
  /// By whole buffers, which holds for any sizes.
  struct LastUse {
    int write = -1;
    int any = -1;
  };

  int best_for(const Step& step, std::int64_t operations) const {
    // A step that moves further leaves the cache before its readers come, and holds its memory for longer.
    const int count = static_cast<int>(longest_.size());
    int first = std::max(first_open_, count - Graph::nearby_steps);
    for_each_access(step, [&](const Access& access, bool writes) {
      const LastUse& last = last_uses_[access.buffer];
      first = std::max(first, (writes ? last.any : last.write) + 1);
    });
    int best = -1;
    std::int64_t most_hidden = cpu::operations_of_a_barrier / 2;
    for (int wave = count - 1; wave >= first; --wave) {
      const std::int64_t hidden = std::min(operations, longest_[wave]);
      if (hidden > most_hidden) std::tie(best, most_hidden) = std::pair(wave, hidden);
    }
    return best;
  }

  std::vector<LastUse> last_uses_;
  std::vector<std::int64_t> longest_;  ///< For each wave, in operations.
  int first_open_ = 0;
};

template <class T>
void reorder(std::vector<T>& items, std::span<const std::size_t> order) {
  std::vector<T> ordered;
  ordered.reserve(order.size());
  for (const std::size_t position : order) ordered.push_back(std::move(items[position]));
  items = std::move(ordered);
}

}  // namespace

void gather_waves(LoweredGraph& lowered) {
  std::vector<Step>& steps = lowered.graph.steps;
  const auto is_plain = [&](const Step& step) {
    return step.device->is_host() && !step.is_transfer && step.session == steps[0].session;
  };
  if (cpu::thread_count() == 1 || !std::ranges::all_of(steps, is_plain)) return;

  WaveList list(lowered.graph.buffers.size());
  std::vector<int> waves;
  for (const Step& step : steps) {
    const std::int64_t operations = cpu::kernel_of(lowered.kernels[waves.size()]).operations;
    // What comes before a bad index has to be undone.
    const bool may_move = operations <= cpu::most_operations_side_by_side() && !step.checks_indices();
    waves.push_back(list.add(step, may_move ? std::optional(operations) : std::nullopt));
  }
  std::vector<std::size_t> order(steps.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t step) { return std::pair(waves[step], step); });
  reorder(steps, order);
  reorder(lowered.kernels, order);
  for (std::size_t i = 1; i < order.size(); ++i) steps[i].is_beside_previous = waves[order[i]] == waves[order[i - 1]];
}

}  // namespace tenon::detail
