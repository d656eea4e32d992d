#pragma once

// The words that one of the library's loops has added to a piece, to add again without running the loop.

#include "compiler/trace/piece.hpp"

#include <unordered_map>

namespace tenon::detail {

class LoopMemo {
 public:
  bool matches(const LibraryLoop& loop) const;
  /// Adds just what the matching `loop` would. False, with no launch added, if other operands than before share memory.
  bool repeat(Piece& piece, LibraryLoop& loop);

  /// Comes before a loop runs that does not match. False if it has so seldom matched that it is not worth recording.
  bool begin_recording(const Piece& piece, const LibraryLoop& loop);
  /// Remembers what `loop` has added since, unless it has used more than its operands.
  void end_recording(const Piece& piece, const LibraryLoop& loop);

  /// About how much memory it holds.
  std::size_t bytes() const noexcept;

 private:
  struct Setting {
    const Session* session = nullptr;
    SessionOptions options{};
    Phase phase = Phase::Forward;
    bool is_recomputing = false;

    static Setting now();
    friend bool operator==(const Setting&, const Setting&) = default;
  };
  struct Layout {
    const DeviceState* device = nullptr;
    std::int64_t offset = 0;
    std::uint32_t rank = 0;
    DType dtype = float32;
    int first_sharer = 0;  ///< The first operand that has the same storage.
  };
  /// What the words say of a storage.
  struct Place {
    int buffer = -1;
    bool is_new = false;
    std::int64_t anchor = 0;

    friend bool operator==(const Place&, const Place&) = default;
  };
  /// A storage that the loop uses, in the order in which the piece has met them.
  struct Slot {
    int operand = -1;  ///< -1 if the loop makes it.
    std::int64_t first_offset = 0;
    DeviceState* device = nullptr;
    Queue* queue = nullptr;
    std::size_t bytes = 0;
    bool is_written = false;
    bool is_result = false;
    Place place{};
  };
  struct Operand {
    std::uint32_t structure_at;  ///< From the loop's first words, as is the next.
    std::uint32_t sizes_at;
    int slot;
    std::int64_t offset;  ///< In its storage.
  };

  bool find_slots(const Piece& piece, const LibraryLoop& loop);
  /// Adds the slot's buffer to the piece, if it is not there. False if another slot of this repetition has it.
  bool take_place(Piece& piece, const LibraryLoop& loop, Slot& slot);
  /// For slots whose places have changed, which they seldom do.
  void rewrite_operands();
  void add_words(Piece& piece) const;

  Setting setting_;  ///< Without a session if nothing is remembered.
  std::vector<std::int64_t> key_;
  std::vector<Layout> layouts_;
  std::vector<std::int64_t> axes_;  ///< The size and the stride of each axis of each layout.
  std::vector<Slot> slots_;
  std::vector<Operand> operands_;
  std::vector<Piece::Entry> entries_;  ///< Their positions count from the loop's first words too.
  std::vector<std::int64_t> structure_;
  std::vector<std::int64_t> sizes_;
  std::vector<Word> numbers_;
  std::vector<int> scattered_;  ///< The older buffers that it reaches at other offsets than their anchors.
  bool may_throw_ = false;
  bool are_words_current_ = false;
  std::vector<std::pair<int, View>> results_;  ///< Each with its slot, or -1.
  std::size_t first_launch_ = 0;
  std::size_t first_buffer_ = 0;
  std::unordered_map<std::uint64_t, int> operand_by_serial_;  ///< Not by address: a loop may free its operands.
  std::uint64_t misses_ = 0;
};

}  // namespace tenon::detail
