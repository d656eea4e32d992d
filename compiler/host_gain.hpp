#pragma once

// Whether a plan is worth its tracing on the CPU, where nothing hides that.

#include "compiler/execute/executable.hpp"
#include "compiler/trace/piece.hpp"

namespace tenon::detail {

/// About how much faster than eager code a plan is, in the time of one allocation. It counts and never times, so that a
/// run repeats its bits.
class HostGain {
 public:
  HostGain() = default;
  /// `has_varied` has a flag for each launch, or none for a plan with fixed sizes.
  HostGain(const Piece& piece, const Executable& executable, const std::vector<bool>& has_varied);

  std::int64_t of_a_call(const Piece& piece, bool sizes_recur) const noexcept;
  /// A bound for a plan like this one, with the sizes of `piece`.
  std::int64_t at_most(const Piece& piece) const;

 private:
  std::int64_t gain_ = 0;
  std::int64_t kept_by_session_ = 0;  ///< The cost of the kernels that need no preparing for sizes that come back.
};

}  // namespace tenon::detail
