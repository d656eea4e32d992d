#pragma once

// Memory for the tensors that outlive a piece.

#include "compiler/trace/piece.hpp"

#include <map>

namespace tenon::detail {

/// A captured segment has its addresses fixed, and the pool's would drift with the program's other allocations. So a
/// step keeps the blocks that its repeating plans have written results to, and lends them out again once they are free.
class ResultMemory {
 public:
  /// Gives memory to each new storage of `piece` that has none and is no temporary. `call` counts the step's calls.
  void provide(const Piece& piece, bool will_repeat, std::uint64_t call);
  /// Returns the free blocks of at least this size that were last lent before `call` to the pool.
  void release(std::size_t least_bytes = 0, std::uint64_t call = UINT64_MAX) noexcept;
  void clear() noexcept { shelves_.clear(); }

 private:
  struct Block {
    Ref<Storage> memory;
    std::uint64_t last_call = 0;

    bool is_free() const noexcept { return memory->use_count() == 1; }
  };
  /// The blocks of one size for one queue, lent in the same order each time.
  struct Shelf {
    std::vector<Block> blocks;
    std::size_t next = 0;
    std::uint64_t round = 0;  ///< The `provide` that `next` belongs to.
  };

  bool lend(const Piece::Buffer& buffer, std::uint64_t call);
  void add(const Piece::Buffer& buffer, std::uint64_t call);

  std::map<std::pair<std::size_t, const Queue*>, Shelf> shelves_;
  std::uint64_t round_ = 0;
};

}  // namespace tenon::detail
