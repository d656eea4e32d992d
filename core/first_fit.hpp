#pragma once

// Packs blocks of memory whose lifetimes do not meet into the same bytes.

#include <algorithm>
#include <span>
#include <vector>

namespace tenon::detail {

/// In order, gives each block the lowest `offset` at which its `bytes` are free from step `first` to step `last`, both
/// included. Returns the bytes that they reach.
template <class Block>
auto place_first_fit(std::span<Block> blocks) {
  std::vector<const Block*> placed;  // By offset.
  decltype(Block::offset) end = 0;
  for (Block& block : blocks) {
    block.offset = 0;
    for (const Block* other : placed) {
      if (other->offset >= block.offset + block.bytes) break;
      if (other->first <= block.last && block.first <= other->last) {
        block.offset = std::max(block.offset, other->offset + other->bytes);
      }
    }
    placed.insert(std::ranges::upper_bound(placed, block.offset, {}, &Block::offset), &block);
    end = std::max(end, block.offset + block.bytes);
  }
  return end;
}

}  // namespace tenon::detail
