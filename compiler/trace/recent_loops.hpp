#pragma once

// The memos for one place in a call, where graphs of several lengths and sizes may take turns.

#include "compiler/trace/loop_memo.hpp"

#include <list>
#include <unordered_set>

namespace tenon::detail {

class RecentLoops {
 public:
  struct Found {
    LoopMemo* memo = nullptr;  ///< Null if the loop is not worth one.
    bool matches = false;
  };

  /// The memo may be new, and becomes the latest.
  Found find(const LibraryLoop& loop);
  /// Of the latest memo.
  void end_recording(const Piece& piece, const LibraryLoop& loop);

 private:
  struct Entry {
    std::uint64_t hash = 0;
    std::uint64_t last_use = 0;
    std::size_t bytes = 0;
    LoopMemo memo{};
  };

  bool admits(std::uint64_t hash);

  std::list<Entry> entries_;  ///< The latest first.
  std::unordered_map<std::uint64_t, std::list<Entry>::iterator> by_hash_;
  std::unordered_set<std::uint64_t> seen_;  ///< Loops that have come, and have got no memo.
  std::size_t bytes_ = 0;
  std::uint64_t uses_ = 0;
};

}  // namespace tenon::detail
