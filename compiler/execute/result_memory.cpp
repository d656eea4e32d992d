// Lends results the blocks that earlier calls' results have left.

#include "compiler/execute/result_memory.hpp"

#include <algorithm>

namespace tenon::detail {

bool ResultMemory::lend(const Piece::Buffer& buffer, std::uint64_t call) {
  const auto found = shelves_.find({buffer.storage->bytes(), buffer.queue});
  if (found == shelves_.end()) return false;
  Shelf& shelf = found->second;
  if (std::exchange(shelf.round, round_) != round_) shelf.next = 0;
  while (shelf.next < shelf.blocks.size()) {
    Block& block = shelf.blocks[shelf.next++];
    if (!block.is_free()) continue;
    block.last_call = call;
    buffer.storage->allocate_from(block.memory);
    return true;
  }
  return false;
}

void ResultMemory::add(const Piece::Buffer& buffer, std::uint64_t call) {
  // A program that collects results, such as losses, would otherwise make every search longer.
  constexpr std::uint64_t kept_for_good = 64;
  std::vector<Block>& blocks = shelves_[{buffer.storage->bytes(), buffer.queue}].blocks;
  std::erase_if(blocks, [&](const Block& block) { return block.last_call + kept_for_good < call; });
  blocks.push_back({make_storage(buffer.storage->device(), buffer.storage->bytes(), *buffer.queue), call});
  buffer.storage->allocate_from(blocks.back().memory);
}

void ResultMemory::provide(const Piece& piece, bool will_repeat, std::uint64_t call) {
  constexpr std::size_t large = 256 << 10;
  constexpr std::uint64_t recent_calls = 16;
  ++round_;
  SmallVector<const Piece::Buffer*, 8> wanting;
  for (const int number : piece.results()) {
    const Piece::Buffer& buffer = piece.buffers()[number];
    if (!buffer.storage->has_memory() && !lend(buffer, call)) wanting.push_back(&buffer);
  }
  if (wanting.empty()) return;
  release(large, will_repeat ? call - std::min(call, recent_calls) : UINT64_MAX);
  for (const Piece::Buffer* buffer : wanting)
    will_repeat ? add(*buffer, call) : buffer->storage->allocate(*buffer->queue);
}

void ResultMemory::release(std::size_t least_bytes, std::uint64_t call) noexcept {
  for (auto shelf = shelves_.lower_bound({least_bytes, nullptr}); shelf != shelves_.end();) {
    std::vector<Block>& blocks = shelf->second.blocks;
    std::erase_if(blocks, [&](const Block& block) { return block.is_free() && block.last_call < call; });
    shelf = blocks.empty() ? shelves_.erase(shelf) : std::next(shelf);
  }
}

}  // namespace tenon::detail
