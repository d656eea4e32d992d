#pragma once

// How threads share out the loops of a program. A small op is bound by latency and takes one plain form, whatever its
// sizes. A large one is bound by memory, and takes the form that moves each byte once with many loads in flight.

#include "kernels/cuda/recipe.hpp"
#include "kernels/ir/schedule.hpp"

namespace tenon::detail::cuda {

/// What passes through shared memory.
enum class Staging : std::uint8_t {
  None,
  Row,   ///< Whole rows, so that every sweep reads them from there. A row's parts are the blocks of a cluster.
  Ring,  ///< The next few packs of each thread.
};

struct TraversalGeometry {
  /// `counts_as_large` is for a map that does a large op's work at few points.
  TraversalGeometry(const Op& op, const CardLimits& card, bool counts_as_large = false);

  const Loops& packed() const { return mode == Mode::Across ? nest.rows : nest.columns; }
  int row_width() const { return mode == Mode::Across ? width : 1; }
  int threads() const { return 1 << thread_bits; }
  std::int64_t groups(std::int64_t lane_bits) const { return ceil_div(plan.rows, threads() >> lane_bits); }
  /// The rounds that every thread makes; some make one more.
  std::int64_t full_rounds() const { return (plan.columns - (peels ? 1 : 0)) / (plan.parts << plan.lane_bits); }
  /// The blocks that hold a row between them, or 0.
  int holders() const { return staging == Staging::Row ? static_cast<int>(plan.parts) : 0; }
  bool reduces() const { return !schedule.sweeps[0].reductions.empty(); }

  LoopNest nest;  ///< In packs, or in tiles.
  std::shared_ptr<const Schedule> shared_schedule;
  const Schedule& schedule = *shared_schedule;
  Mode mode = Mode::Flat;
  int width = 1;
  int spread = 1;  ///< Between a pack's elements. Above 1, neighbouring lanes move neighbours even in unaligned rows.
  Course course = Course::Brief;
  bool all_packs_full = false;
  bool peels = false;  ///< Each row has a short pack that aligns the rest, so some need one pack fewer than others.
  bool has_small_offsets = false;  ///< They fit 32 bits, as do all counts, and so take a third of the instructions.
  int thread_bits = block_bits;
  int resident_blocks = 0;  ///< That the compiler must leave registers for, if not 0.
  TraversalPlan plan{};
  std::int64_t join_lane_bits = 0;
  /// A reduction of its own joins the parts. There a row's totals lie side by side, and a thread finishes one row only.
  bool joins_apart = false;
  std::optional<TilePlan> tile;
  std::vector<std::size_t> aligned;     ///< The operands whose packs all are, if their first is.
  std::vector<std::size_t> mirrored;    ///< Transposed inputs, which a block reads along memory and then turns round.
  std::vector<std::size_t> prefetched;  ///< Such as weights, which can load while the kernel before still runs.
  /// For a map of one loop without packs: the first of each `row_length` outputs that lie side by side, and fill their
  /// memory between them. A warp stores them along memory.
  std::vector<std::size_t> interleaved;
  std::int64_t row_length = 0;
  bool counts_rounds = false;  ///< Loops count rounds, so that they can index the row cache and be unrolled.
  /// The first so many rounds have only full packs, and so a loop without the tests that short ones need.
  std::optional<std::int64_t> plain_rounds;
  bool has_short_sums = false;  ///< A thread adds so few terms that float32 holds them.

  Staging staging = Staging::None;
  std::vector<std::size_t> cached;  ///< Operands.
  int ring_depth = 0;
  std::int64_t slots = 0;           ///< Of each operand, for each thread.
  std::int64_t round_bytes = 0;     ///< Of one slot of each thread and operand.
  std::vector<std::size_t> summed;  ///< The operands that take column sums, which grow beside the row cache.
  std::int64_t shared_bytes = 0;
  std::int64_t summing_blocks = 0;  ///< Each takes many groups of rows in turn, and leaves its own column sums.

  std::string_view refusal;
};

/// Adds the launch of `op` in this geometry, and the join if it is split. `last_shift` is added to the last operand's
/// address, in bytes.
void add_traversal(Recipe& recipe, const Op& op, const TraversalGeometry& geometry, Slots slots,
                   std::string_view last_shift = {});

/// Of the totals that a geometry `joins_apart`: along each loop over its rows, and then from part to part.
Strides partial_strides(const TraversalGeometry& geometry);
/// Adds the reduction that joins them, and that writes the op's outputs for each row. Each reduction has its
/// `partials`.
void add_join(Recipe& recipe, const Op& op, const TraversalGeometry& geometry, Slots slots, Slots partials);

}  // namespace tenon::detail::cuda
