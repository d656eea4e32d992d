#pragma once

// How blocks and warps share out a recurrent layer's rows, units and depth.

#include "kernels/cuda/recipe.hpp"

namespace tenon::detail::cuda {

/// The fields are those of `RecurrentProduct`.
struct RecurrenceChoice {
  std::int64_t rows;
  std::int64_t units;
  std::int64_t parts;
  std::int64_t column_warps;
  /// The blocks with the same rows are a cluster, which runs by itself. Otherwise all blocks run at once, one on each
  /// multiprocessor.
  bool is_cluster;
};

struct RecurrenceGeometry : RecurrenceChoice {
  /// The quickest for one of so many `sharers` of the card, if one fits and beats a product and a map for each step.
  static std::optional<RecurrenceGeometry> of(const Op& op, const CardLimits& card, std::int64_t sharers = 1);

  /// The elements that each thread has, of as many rows.
  int width() const { return static_cast<int>(ceil_div(rows * units, block_threads)); }
  bool takes_turns() const { return row_groups < row_tiles; }
  std::int64_t ring_words() const { return row_tiles * mailboxes * mailbox_words; }

  std::int64_t pieces = 0;
  std::int64_t gates = 0;
  std::int64_t runs = 0;
  std::int64_t batch = 0;
  std::int64_t batches = 0;
  bool is_padded = false;
  bool in_registers = false;

  std::int64_t unit_groups = 0;
  std::int64_t row_tiles = 0;
  std::int64_t row_groups = 0;
  int resident_blocks = 1;
  std::int64_t shared_bytes = 0;
  std::int64_t state_words = 0;  ///< Of one tile of rows.
  std::int64_t mailbox_words = 0;
  std::int64_t mailboxes = 0;
  std::int64_t cycles = 0;  ///< Of a step.
};

}  // namespace tenon::detail::cuda
