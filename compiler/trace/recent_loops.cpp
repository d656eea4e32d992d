// Finds a loop's memo, and decides which loops get one.

#include "compiler/trace/recent_loops.hpp"

#include "core/hash.hpp"

namespace tenon::detail {
namespace {

std::uint64_t hash_of(const LibraryLoop& loop) {
  std::uint64_t hash = hash_words({loop.key.data(), loop.key.size()});
  for (const View* operand : loop.operands) {
    std::int64_t layout = operand->offset;
    for (const std::int64_t size : operand->shape) layout = std::rotl<std::uint64_t>(layout, 11) ^ size;
    hash = mix_hash(hash, layout);
  }
  return hash;
}

}  // namespace

bool RecentLoops::admits(std::uint64_t hash) {
  constexpr std::size_t recorded_at_once = 4;
  constexpr std::size_t always_kept = 16;
  constexpr std::size_t most_bytes = 16 << 20;
  constexpr std::size_t most_seen = 4096;
  // Recording costs more than a repetition saves, so sizes that take turns must not push each other out.
  constexpr std::uint64_t idle_turns = 64;
  while (!entries_.empty() && uses_ - entries_.back().last_use > idle_turns * entries_.size()) {
    bytes_ -= entries_.back().bytes;
    by_hash_.erase(entries_.back().hash);
    entries_.pop_back();
  }
  if (entries_.size() < recorded_at_once) return true;
  if (entries_.size() >= always_kept && bytes_ >= most_bytes) return false;
  if (seen_.erase(hash) > 0) return true;
  if (seen_.size() == most_seen) seen_.clear();
  seen_.insert(hash);
  return false;
}

RecentLoops::Found RecentLoops::find(const LibraryLoop& loop) {
  ++uses_;
  if (!entries_.empty() && entries_.front().memo.matches(loop)) {
    entries_.front().last_use = uses_;
    return {&entries_.front().memo, true};
  }
  const std::uint64_t hash = hash_of(loop);
  if (const auto known = by_hash_.find(hash); known != by_hash_.end()) {
    entries_.splice(entries_.begin(), entries_, known->second);
  } else {
    if (!admits(hash)) return {};
    std::list<Entry> fresh{{hash}};
    by_hash_.emplace(hash, fresh.begin());
    entries_.splice(entries_.begin(), fresh);
  }
  Entry& entry = entries_.front();
  entry.last_use = uses_;
  return {&entry.memo, entry.memo.matches(loop)};
}

void RecentLoops::end_recording(const Piece& piece, const LibraryLoop& loop) {
  Entry& entry = entries_.front();
  entry.memo.end_recording(piece, loop);
  bytes_ -= std::exchange(entry.bytes, entry.memo.bytes());
  bytes_ += entry.bytes;
}

}  // namespace tenon::detail
