#pragma once

// The words that one of the library's loops has added to a piece, to add again without running the loop.

#include "compiler/trace/piece.hpp"

namespace tenon::detail {

class LoopMemo {
 public:
  /// Where a piece stood when a loop began.
  struct Start {
    std::size_t launch;
    std::size_t buffer;
  };

  /// Remembers what `loop` has added since `start`, unless its operands share memory or it has used others.
  void record(const Piece& piece, Start start, const LibraryLoop& loop);
  bool matches(const LibraryLoop& loop) const;
  /// Adds just what the matching `loop` would. False, with no launch added, if its operands share memory.
  bool repeat(Piece& piece, const LibraryLoop& loop) const;

 private:
  struct Setting {
    std::array<std::int64_t, 2> key{};
    const Session* session = nullptr;
    std::array<bool, 6> switches{};

    static Setting now(const LibraryLoop& loop);
    friend bool operator==(const Setting&, const Setting&) = default;
  };
  struct Layout {
    View view;  ///< Without its storage.
    const DeviceState* device = nullptr;
  };
  /// A storage that the loop uses, in the order in which the piece has met them.
  struct Slot {
    int operand = -1;  ///< -1 if the loop makes it.
    std::int64_t first_offset = 0;
    DeviceState* device = nullptr;
    Queue* queue = nullptr;
    std::size_t bytes = 0;
    bool is_written = false;
  };
  struct Operand {
    Piece::Use at;  ///< From the loop's first words.
    int slot;
    std::int64_t offset;  ///< In its storage.
    bool writes;
  };

  bool find_slots(const Piece& piece, Start start, const LibraryLoop& loop);

  Setting setting_;
  std::vector<Layout> layouts_;
  std::vector<Slot> slots_;
  std::vector<Operand> operands_;
  std::vector<Piece::Entry> entries_;  ///< Their positions count from the loop's first words too.
  std::vector<std::int64_t> structure_;
  std::vector<std::int64_t> sizes_;
  std::vector<Word> numbers_;
  View result_;
  int result_slot_ = -1;
};

}  // namespace tenon::detail
