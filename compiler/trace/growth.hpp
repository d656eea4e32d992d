#pragma once

// Lets a tensor that each call extends by `cat`, such as a decoder's cache, grow where it lies.

#include "backends/storage.hpp"

#include <vector>

namespace tenon::detail {

class Piece;

/// Each run of such a tensor's elements gets a gap after it; see `Storage::Spacing`. While the piece runs, it holds
/// that memory in place of the tensor's storage, and its strides step over the gaps. The copy of the old elements stays
/// in the piece, and is left out unless the gaps were full.
class Growth {
 public:
  /// Comes before the piece is closed.
  void begin(Piece& piece);
  /// Gives the piece its storages back, and those that have grown their elements.
  void end(Piece& piece) noexcept;

 private:
  struct Spaced {
    int buffer;
    Storage::Spacing spacing;
    std::int64_t run_bytes;
    // Only for a result.
    int source = -1;
    std::size_t copy = 0;  ///< The launch that brings the first `copied_bytes` of each run from the `source`.
    std::int64_t copied_bytes = 0;

    bool is_possible = true;  ///< Strides can describe all its accesses.
    Ref<Storage> replaced{};
  };
  struct Use {
    int spaced;
    std::uint32_t sizes_at;
    std::uint32_t rank;
    std::int64_t element_bytes;
  };

  void add(Spaced spaced);
  void note_copy(Piece& piece, std::size_t launch);
  void find_uses(Piece& piece);
  void find_memory(const Piece& piece, Spaced& result);

  std::vector<Spaced> spaced_;
  std::vector<int> spaced_of_;  ///< For each buffer, or -1.
  std::vector<Use> uses_;
};

}  // namespace tenon::detail
