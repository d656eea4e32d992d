#pragma once

// What a chain keeps in shared memory and in registers, and how many rows a block takes at a time.

#include "kernels/cuda/recipe.hpp"
#include "kernels/ir/chain.hpp"

namespace tenon::detail::cuda {

/// A side of a matrix in shared memory.
std::int64_t padded_in_chain(std::int64_t size);

/// A matrix in shared memory: a tile of the chain's rows, a weight or a bias.
struct ChainTile {
  DType dtype;
  std::int64_t lines;  ///< 0 for a tile of rows.
  std::int64_t length;
  std::int64_t line_stride;
  std::int64_t stride;
  Slot slot;
  bool is_fetched;
  bool is_transposed = false;  ///< For a weight: its lines are the columns of the product.
  LinkLifetime lifetime{};
  bool is_weight = false;

  std::int64_t padded_lines(std::int64_t tile_rows) const {
    if (is_weight) return padded_in_chain(lines);
    return lines == 0 ? tile_rows : lines;
  }
};

/// The part of a result that each warp takes.
struct WarpShape {
  WarpShape(std::int64_t all_rows, std::int64_t all_columns, int threads);

  std::int64_t rows;
  std::int64_t columns;
};

struct ChainGeometry {
  ChainGeometry(const Op& chain, Slots slots, const CardLimits& card);

  /// Those that move tiles, and those that compute.
  int working_threads() const { return is_short ? threads / 2 : threads; }

  std::vector<ChainMember> members;
  std::int64_t rows;
  std::vector<ChainTile> tiles;
  std::vector<int> tile_of;  ///< For each argument of the launch; -1 if it is reached in memory.
  std::int64_t tile_rows = 0;
  std::int64_t shared_bytes = 0;
  int resident_blocks = 1;
  int threads = block_threads;
  /// Each multiprocessor has at most one tile, and no sums, so that every member's latency counts. The block's first
  /// half then only loads and stores, beside the second's work.
  bool is_short = false;
  std::int64_t blocks = 0;
  /// A block takes several tiles of rows, so its weights and sums stay. Otherwise they come and go with their member.
  bool loops = false;
  std::string_view refusal;
};

}  // namespace tenon::detail::cuda
