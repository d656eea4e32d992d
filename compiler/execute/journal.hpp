#pragma once

// Takes back what a plan on the host has written before one of its launches threw.

#include "compiler/trace/piece.hpp"

namespace tenon::detail {

/// The passes move writes across launches that check values. So the older elements that a plan writes before its last
/// check are saved first; after an error they are put back, and the piece can run again in program order.
class Journal {
 public:
  /// It borrows the steps of `lowered`, and must be made again when they change.
  explicit Journal(const Graph& lowered);

  /// False if a device or another process may have seen a part of the run.
  bool can_restore() const noexcept { return can_restore_; }
  /// Whether the buffer is still as it was whenever `restore` is called for.
  bool is_safe(int buffer) const { return can_restore_ && !is_written_[buffer]; }
  void save(const Piece& piece);
  void restore(const Piece& piece);
  void forget() noexcept;

 private:
  struct Entry {
    const Access* written;
    const Step* scatter;             ///< If not null, only the elements that its index names are saved.
    std::vector<std::byte> bytes{};  ///< For a few elements without gaps, such as a generator's state.
    View saved{};                    ///< For any others.
  };

  std::vector<Entry> entries_;
  std::vector<bool> is_written_;  ///< For each buffer, before the last check.
  bool can_restore_ = false;
};

}  // namespace tenon::detail
