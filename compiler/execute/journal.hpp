#pragma once

// Takes back what a plan on the host has written before one of its launches threw.

#include "compiler/trace/piece.hpp"

#include <map>

namespace tenon::detail {

/// The passes move writes across launches that check values. So the older elements that a plan writes before its last
/// check are saved first; after an error they are put back, and the piece can run again in program order.
class Journal {
 public:
  /// It borrows the steps of `lowered` that check indices or write to older buffers.
  explicit Journal(const Graph& lowered);

  /// False if those steps have taken sizes for which it must be made again.
  bool is_current() const;
  /// False if a device or another process may have seen a part of the run.
  bool can_restore() const noexcept { return can_restore_; }
  /// Whether the buffer is still as it was whenever `restore` is called for.
  bool is_safe(int buffer) const { return can_restore_ && !is_written_[buffer]; }
  void save(const Piece& piece);
  void restore(const Piece& piece);
  void forget() noexcept;

 private:
  /// Of an index against the size of an axis.
  struct Check {
    const Access* index;
    const std::int64_t* size;

    /// Equal for two checks of the same values against the same size, if nothing writes between them.
    std::vector<std::int64_t> key() const;
  };
  using Checks = std::map<std::vector<std::int64_t>, Check>;
  struct Entry {
    const Access* written;
    const Step* scatter;             ///< If not null, only the elements that its index names are saved.
    std::vector<std::byte> bytes{};  ///< For a few elements without gaps, such as a generator's state.
    View saved{};                    ///< For any others.
  };

  /// Whether the step may throw although all that is `checked` has passed. Adds its own checks to those.
  bool checks_anew(const Step& step, Checks& checked);
  /// How many steps have started once the last one that may throw has.
  std::size_t steps_at_risk(const Graph& graph);

  std::vector<std::pair<Check, Check>> repeated_checks_;
  std::vector<Entry> entries_;
  std::vector<bool> is_written_;  ///< For each buffer, before the last check.
  bool can_restore_ = false;
};

}  // namespace tenon::detail
