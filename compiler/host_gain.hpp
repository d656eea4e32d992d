#pragma once

// Whether a plan is worth its tracing on the CPU, where nothing hides that.

#include "compiler/execute/executable.hpp"
#include "compiler/trace/piece.hpp"

namespace tenon::detail {

/// About how much faster than eager code a plan is, in the time of one allocation. It counts and never times, so that a
/// run repeats its bits.
class HostGain {
 public:
  enum class Sizes : std::uint8_t {
    Steady,  ///< As in the plan's last run.
    Known,   ///< The session has their kernels.
    New,
  };

  /// What it costs to end a piece early, and to begin another with cold caches.
  static constexpr std::int64_t for_a_split = 32;

  HostGain() = default;
  /// `has_varied` has a flag for each launch, or none for a plan with fixed sizes.
  HostGain(const Piece& piece, const Executable& executable, const std::vector<bool>& has_varied);

  /// Whether a session has room for eager code's kernels at so many sizes.
  bool can_keep_kernels(std::int64_t sizes) const noexcept {
    return sizes * eager_kernels_ <= StreamContext::max_kernels;
  }
  std::int64_t of_a_call(const Piece& piece, Sizes sizes) const noexcept;
  /// A bound for a plan like this one, with the sizes of `piece`.
  std::int64_t at_most(const Piece& piece) const;

 private:
  std::int64_t gain_ = 0;                ///< Whatever the sizes.
  std::vector<std::size_t> fused_away_;  ///< Buffers that the plan never stores.
  std::vector<std::size_t> stored_;      ///< The other temporaries.
  std::int64_t to_follow_ = 0;           ///< Any change of sizes.
  std::int64_t to_prepare_ = 0;          ///< The kernels that the session keeps, less those of eager code.
  std::int64_t eager_kernels_ = 0;       ///< That differ for each size.
};

}  // namespace tenon::detail
