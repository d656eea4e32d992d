#pragma once

// How a program's rows and columns are cut into tiles.

#include "kernels/cpu/map/tile_code.hpp"

namespace tenon::detail::cpu {

/// On the stack, so that a launch allocates nothing.
inline constexpr std::int64_t tile_scratch_bytes = 96 << 10;

/// How the loops are cut into tiles, and the tiles into items that threads share.
struct Tiling {
  /// Only a map that runs over all its rows at once `may_be_deep`.
  Tiling(const LoopNest& nest, const TileCode& code, bool may_be_deep);

  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::int64_t row_tiles = 1;     ///< Along the innermost loop of the rows.
  std::int64_t column_tiles = 1;  ///< Along the innermost loop of the columns.
  std::int64_t row_groups = 1;    ///< Tiles' worth of rows, over all their loops.
  std::int64_t sweep_tiles = 1;   ///< Tiles in one sweep.
  std::int64_t parts = 1;         ///< Items for each row group.
  std::vector<std::size_t>
      offsets;  ///< Of each register's own tile in the scratch memory, which starts with the registers.
};

}  // namespace tenon::detail::cpu
