// Packs buffers whose lifetimes do not meet into the same bytes.

#include "compiler/execute/arena.hpp"

#include "core/layout.hpp"

#include <algorithm>
#include <numeric>

namespace tenon::detail {

ArenaLayout lay_out(std::span<const Lifetime> blocks) {
  // Largest first, each into the lowest gap: small blocks then fill the holes instead of making them.
  constexpr std::size_t alignment = 256;
  std::vector<std::size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return blocks[i].bytes; });

  struct Placed : Lifetime {
    std::size_t offset = 0;
  };
  ArenaLayout layout{std::vector<std::size_t>(blocks.size())};
  std::vector<Placed> placed;  // By offset.
  for (const std::size_t i : order) {
    Placed block{blocks[i]};
    block.bytes = round_up(block.bytes, alignment);
    for (const Placed& other : placed) {
      if (other.offset >= block.offset + block.bytes) break;
      if (other.first <= block.last && block.first <= other.last) {
        block.offset = std::max(block.offset, other.offset + other.bytes);
      }
    }
    placed.insert(std::ranges::upper_bound(placed, block.offset, {}, &Placed::offset), block);
    layout.offsets[i] = block.offset;
    layout.bytes = std::max(layout.bytes, block.offset + block.bytes);
  }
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
