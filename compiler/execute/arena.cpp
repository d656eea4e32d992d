// Packs buffers whose lifetimes do not meet into the same bytes.

#include "compiler/execute/arena.hpp"

#include "core/first_fit.hpp"
#include "core/layout.hpp"

#include <algorithm>
#include <numeric>

namespace tenon::detail {
namespace {

constexpr std::size_t alignment = 256;

int busiest_step(std::span<const Lifetime> blocks) {
  std::vector<std::int64_t> bytes(std::ranges::max(blocks, {}, &Lifetime::last).last + 2);
  for (const Lifetime& block : blocks) {
    bytes[block.first] += static_cast<std::int64_t>(block.bytes);
    bytes[block.last + 1] -= static_cast<std::int64_t>(block.bytes);
  }
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  return static_cast<int>(std::ranges::max_element(bytes) - bytes.begin());
}

}  // namespace

std::vector<std::optional<Lodging>> lodge(std::span<Lifetime> blocks, std::span<const Vacancy> vacancies) {
  std::vector<std::optional<Lodging>> lodgings(blocks.size());
  for (std::size_t number = 0; number < vacancies.size() && !blocks.empty(); ++number) {
    const int busiest = busiest_step(blocks);
    for (std::size_t used = 0; used < vacancies[number].bytes;) {
      // The largest that fits; of those the one that lives longest, which fewest other vacancies could take.
      const auto merit = [&](const Lifetime& block) {
        const bool fits = block.first <= busiest && busiest <= block.last && block.last < vacancies[number].until &&
                          used + block.bytes <= vacancies[number].bytes;
        return std::pair(fits ? block.bytes : 0, block.last);
      };
      const auto best = std::ranges::max_element(blocks, {}, merit);
      if (merit(*best).first == 0) break;
      lodgings[best - blocks.begin()] = {number, used};
      used += round_up(std::exchange(best->bytes, 0), alignment);
    }
  }
  return lodgings;
}

ArenaLayout lay_out(std::span<const Lifetime> blocks) {
  // Largest first, each into the lowest gap: small blocks then fill the holes instead of making them.
  std::vector<std::size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return blocks[i].bytes; });

  struct Placed : Lifetime {
    std::size_t offset = 0;
  };
  std::vector<Placed> placed;
  placed.reserve(blocks.size());
  for (const std::size_t i : order)
    placed.push_back({{round_up(blocks[i].bytes, alignment), blocks[i].first, blocks[i].last}});
  ArenaLayout layout{std::vector<std::size_t>(blocks.size()), place_first_fit(std::span(placed))};
  for (std::size_t turn = 0; turn < order.size(); ++turn) layout.offsets[order[turn]] = placed[turn].offset;
  return layout;
}

Storage& Arenas::at_least(std::size_t bytes, DeviceState& device, const Queue& queue) {
  const auto known = std::ranges::find(storages_, &device, [](const Ref<Storage>& x) { return &x->device(); });
  if (known != storages_.end()) {
    if ((*known)->bytes() >= bytes) return **known;
    storages_.erase(known);
  }
  return *storages_.emplace_back(make_storage(device, bytes, queue));
}

}  // namespace tenon::detail
