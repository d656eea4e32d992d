#pragma once

// How a program's rows and columns are cut into tiles.

#include "kernels/cpu/map/tile_code.hpp"

namespace tenon::detail::cpu {

/// On the stack, so that a launch allocates nothing.
inline constexpr std::int64_t tile_scratch_bytes = 96 << 10;

/// A short loop, such as over a group's channels with channels last, that runs as part of the innermost loop of the
/// rows although some operands step unevenly through the two.
struct RowFold {
  std::int64_t size = 1;
  std::uint64_t uneven_operands = 0;  ///< A bit for each of those. Its step in the nest only says that it moves.
  Strides outer_steps{};              ///< For each operand, over `size` rows.
  Strides inner_steps{};              ///< For each operand, along the short loop.
  bool shares_totals = false;         ///< The loop is a reduced one.
};

/// Changes `nest` to fold, if that lets vectors run along memory. Else the size is 1, and `nest` is of no more use.
RowFold fold_short_loop(const Op& op, LoopNest& nest);

/// The same where there are too few rows to fill a tile, and the innermost loop of the columns is short too, as in a
/// sum over a slice. That loop becomes the rows' innermost.
RowFold fold_short_columns(const Op& op, LoopNest& nest);

/// If an operand lies along an outer loop, brings that loop into the tiles, which can then transpose it by vectors.
void face_crossed_operand(LoopNest& nest);

/// If the innermost loop of the rows cannot fill a tile, exchanges it with a longer one. Gives its size, or else 1.
std::int64_t lengthen_rows(LoopNest& nest);

/// What a program runs over in one go.
enum class Extents : std::uint8_t {
  Map,    ///< All its points.
  Block,  ///< Some rectangle of a map's points.
  Rows,   ///< All its rows, which it reduces.
};

/// `has_row_work` if each row has values of its own to compute, which takes as long for one row as for many.
TileForm tile_form(const LoopNest& nest, Extents extents, bool has_row_work);

/// How the loops are cut into tiles, and the tiles into items that threads share.
struct Tiling {
  Tiling(const LoopNest& nest, const TileCode& code, Extents extents, RowFold row_fold = {},
         std::int64_t widest_band = largest_tile);

  RowFold fold;
  std::int64_t interleaved = 1;  ///< From `lengthen_rows`. Groups go through that loop first, as memory does.
  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::int64_t most_rows = 1;  ///< In a tile of a narrow block.
  /// If it is above 1, the rows are all those of their innermost loop, for so many turns of the loop around it.
  std::int64_t planes = 1;
  std::int64_t row_tiles = 1;     ///< Along the innermost loop of the rows, or that of the planes.
  std::int64_t column_tiles = 1;  ///< Along the innermost loop of the columns.
  std::int64_t row_groups = 1;    ///< Tiles' worth of rows, over all their loops.
  std::int64_t sweep_tiles = 1;   ///< Tiles in one sweep.
  std::int64_t parts = 1;         ///< Items for each row group.
  /// If not 0, the first two sweeps are an online softmax, and take turns after so many tiles.
  std::int64_t stretch = 0;

  /// Of a register's own tile.
  struct Home {
    std::uint32_t offset;
    bool is_carried;  ///< It lies among its tile's carried bytes, and not in the scratch memory.
  };
  std::vector<Home> homes;  ///< The scratch memory starts with the registers.
  /// What each tile of a sweep leaves for later ones: the pointers of `TileCode::carried`, then their tiles.
  std::int64_t carried_bytes = 0;
};

}  // namespace tenon::detail::cpu
