// Chooses the size of a program's tiles.

#include "kernels/cpu/map/tiling.hpp"

#include <algorithm>
#include <gsl/assert>
#include <numeric>
#include <utility>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

constexpr int64_t largest_deep_tile = 4096;
constexpr int64_t largest_tile_of_lines = 4096;
constexpr int64_t line_elements = 16;
constexpr int64_t cached_bytes = 24 << 10;
// Parts of a row have a fixed size, so that a sum does not depend on the number of threads.
constexpr int64_t tiles_in_part = 32;
constexpr int64_t longest_band = 8192;
/// An operand may need a call for each plane.
constexpr int64_t smallest_plane = 32;

/// A vector that straddles two cache lines costs double. Only the longest programs have no room for the padding.
int64_t slot_alignment(const TileCode& code) { return code.slot_bytes.size() <= 256 ? 64 : 16; }

/// For each element, or for each row.
int64_t bytes_at(const TileCode& code, Level level) {
  int64_t bytes = 0;
  for (std::size_t slot = 0; slot < code.slot_bytes.size(); ++slot)
    bytes += code.slot_levels[slot] == level ? code.slot_bytes[slot] : 0;
  return bytes;
}

int64_t room_for_tiles(const TileCode& code) {
  return tile_scratch_bytes - 8 * std::ssize(code.slot_of) - slot_alignment(code) * (std::ssize(code.slot_bytes) + 4);
}

/// The most elements in a tile of this code, in which each row has at least `shortest`.
int64_t tile_capacity(const TileCode& code, int64_t shortest, bool is_one_line, int64_t largest) {
  const int64_t hot = bytes_at(code, Level::Element) + 1;
  const int64_t for_rows = bytes_at(code, Level::Row);
  const bool has_few_rows = 4 * line_elements * (hot + for_rows) <= room_for_tiles(code);
  const int64_t all = hot + (has_few_rows ? ceil_div(for_rows, shortest) : for_rows);
  const int64_t capacity =
      std::min({largest, std::max<int64_t>(cached_bytes / hot, largest_tile), room_for_tiles(code) / all});
  // A chain is quickest in blocks of 256.
  const int64_t granule = is_one_line && capacity >= 512 ? 256 : 64;
  return capacity >= granule ? capacity / granule * granule : capacity;
}

/// For a tile that goes by lines of this length. More lines share the steps for its rows, or the widening of its
/// totals, but they outgrow L1, and their prefetches come in bursts.
int64_t lines_wanted(const TileCode& code, bool rows_adjacent, int64_t length, int64_t present) {
  int64_t row_steps = std::ssize(code.finish);
  for (const TileSweep& sweep : code.sweeps) row_steps += std::ssize(sweep.before);
  const int64_t for_rows = bytes_at(code, Level::Row);
  const int64_t for_line = length * bytes_at(code, Level::Element) + (rows_adjacent ? 0 : for_rows) + 1;
  const int64_t room = room_for_tiles(code) - (rows_adjacent ? length * for_rows : 0);
  // A chain takes a line's last few vectors from 16 lines at once.
  const bool has_short_tail = length < 16 * line_elements && length % (4 * line_elements) != 0;
  const int64_t wanted = std::max({present, rows_adjacent ? 4 : row_steps / 2, int64_t{has_short_tail ? 16 : 1}});
  const int64_t lines = std::min({wanted, largest_tile_of_lines / length, room / for_line});
  return lines > 4 ? lines / 4 * 4 : std::max<int64_t>(lines, 1);
}

/// AMD's processors measure fastest with long reads, and Intel's with long writes.
int64_t deep_tile_width() {
#if defined(__x86_64__)
  if (__builtin_cpu_is("intel")) return 8 * line_elements;
#endif
  return line_elements;
}

/// Whether an operand runs across the lines of a tile, which then has to be some cache lines deep.
bool has_crossed_operand(const LoopNest& nest) {
  const auto [lines, along] =
      nest.rows_adjacent ? std::pair(&nest.columns, &nest.rows) : std::pair(&nest.rows, &nest.columns);
  for (std::size_t i = 0; i < lines->strides.size(); ++i) {
    if (lines->strides[i].back() == 1 && along->strides[i].back() > 1) return true;
  }
  return false;
}

void swap_loops(Loops& loops, std::size_t a, std::size_t b) {
  std::swap(loops.sizes[a], loops.sizes[b]);
  for (Strides& steps : loops.strides) std::swap(steps[a], steps[b]);
}

int operands_by_row(const LoopNest& nest) {
  int count = 0;
  for (std::size_t i = 0; i < nest.rows.strides.size(); ++i)
    count += nest.rows.moves(i) && !nest.columns.moves(i) ? 1 : 0;
  return count;
}

}  // namespace

RowFold fold_short_loop(const Op& op, LoopNest& nest) {
  Loops& outer = nest.rows_adjacent ? nest.rows : nest.columns;
  RowFold fold{.size = outer.sizes.back(), .shares_totals = !nest.rows_adjacent};
  if (outer.sizes.size() < 2 || fold.size >= 64) return {};
  const Loops inner = outer.split_innermost();
  if (nest.rows.sizes.back() == 1 || std::ranges::count(inner.strides, Strides{1}) == 0) return {};
  int surplus = 0;  // Of operands that then run along memory, over those that move in pieces.
  for (std::size_t i = 0; i < inner.strides.size(); ++i) {
    int64_t& step = nest.rows.strides[i].back();
    const int64_t inner_step = inner.strides[i][0];
    fold.outer_steps.push_back(step);
    fold.inner_steps.push_back(inner_step);
    const bool is_even = step == inner_step * fold.size;
    if (is_even || step == 0) step = inner_step;
    if (nest.columns.moves(i)) surplus += is_even ? 1 : -1;
    if (is_even) continue;
    const Operand& operand = operand_at(op, i);
    const bool is_plain_input = i < op.inputs.size() && operand.source == Source::Memory;
    // Taking from a table counts on one step from row to row.
    if (operand.table || (nest.columns.moves(i) && inner_step > 1)) return {};
    if (!is_plain_input && (inner_step != 0 || nest.columns.moves(i))) return {};
    fold.uneven_operands |= std::uint64_t{1} << i;
  }
  if (surplus < 0) return {};
  nest.rows.sizes.back() *= fold.size;
  nest.rows_adjacent = true;
  return fold;
}

RowFold fold_short_columns(const Op& /*op*/, LoopNest& nest) {
  Loops& columns = nest.columns;
  const int64_t size = columns.sizes.back();
  if (columns.sizes.size() < 2 || size >= 128 || nest.rows.count() * size >= 256) return {};
  if (nest.rows_adjacent && nest.rows.sizes.back() >= line_elements) return {};
  const Loops inner = columns.split_innermost();
  const std::size_t last = columns.sizes.size() - 1;
  if (size * columns.sizes[last] < 128)
    swap_loops(columns, last, std::ranges::max_element(columns.sizes) - columns.sizes.begin());
  if (size < 2 || columns.sizes[last] < 4 * nest.rows.count()) return {};
  const bool has_one_row = nest.rows.count() == 1;
  nest.rows.sizes.resize(has_one_row ? 0 : nest.rows.sizes.size());
  nest.rows.sizes.push_back(size);
  for (std::size_t i = 0; i < inner.strides.size(); ++i) {
    nest.rows.strides[i].resize(nest.rows.sizes.size());
    nest.rows.strides[i].back() = inner.strides[i][0];
  }
  nest.rows_adjacent = true;
  return {.size = size, .shares_totals = true};
}

TileForm tile_form(const LoopNest& nest, Extents extents, bool has_row_work) {
  const int64_t height = nest.rows.sizes.back();
  const int64_t width = nest.columns.sizes.back();
  const int64_t line = nest.rows_adjacent ? height : width;
  const bool is_plain = !nest.rows_adjacent && !has_crossed_operand(nest);
  const bool has_one_row =
      is_plain && extents != Extents::Block && width > (has_row_work && height > 1 ? largest_tile : largest_tile / 2);
  const bool needs_planes = nest.rows.sizes.size() > 1 && height * width <= largest_tile / 2;
  // Partly filled vectors are worth it sooner where the lines spare copies of several numbers.
  const bool spares_copies = !nest.rows_adjacent && (extents == Extents::Rows || operands_by_row(nest) > 1);
  const bool fills_vectors = line >= (line % line_elements == 0 || spares_copies ? 2 : 4) * line_elements;
  const bool goes_by_lines = !has_one_row && !needs_planes && fills_vectors && std::min(height, width) > 1;
  // Shorter rows would leave much of their last vector empty.
  const bool suits_softmax = width == line_elements || (width >= 24 && width <= largest_tile);
  const bool holds_rows = extents == Extents::Rows && is_plain && nest.columns.sizes.size() == 1 && suits_softmax;
  return {has_one_row, goes_by_lines, is_plain && width >= 16 * line_elements && (has_one_row || goes_by_lines),
          holds_rows};
}

void face_crossed_operand(LoopNest& nest) {
  const auto [lines, along] =
      nest.rows_adjacent ? std::pair(&nest.columns, &nest.rows) : std::pair(&nest.rows, &nest.columns);
  if (along->sizes.back() < line_elements || has_crossed_operand(nest)) return;
  for (std::size_t i = 0; i < lines->strides.size(); ++i) {
    const Strides& steps = lines->strides[i];
    const std::size_t loop = std::ranges::find(steps, 1) - steps.begin();
    if (loop < steps.size() && lines->sizes[loop] >= line_elements / 2 && along->strides[i].back() > 1)
      return swap_loops(*lines, loop, steps.size() - 1);
  }
}

int64_t lengthen_rows(LoopNest& nest) {
  Loops& rows = nest.rows;
  const std::size_t last = rows.sizes.size() - 1;
  const int64_t shorter = rows.sizes[last];
  // Planes come from the loop around the innermost.
  if (last > 1 && rows.sizes[last - 1] * shorter * nest.columns.sizes.back() < 4 * smallest_plane) {
    const std::size_t longest = std::max_element(rows.sizes.begin(), rows.sizes.end() - 1) - rows.sizes.begin();
    if (rows.sizes[longest] >= 4 * rows.sizes[last - 1]) swap_loops(rows, longest, last - 1);
  }
  if (last == 0 || shorter * nest.columns.sizes.back() >= smallest_plane || rows.sizes[last - 1] < 4 * shorter)
    return 1;
  swap_loops(rows, last, last - 1);
  return shorter;
}

Tiling::Tiling(const LoopNest& nest, const TileCode& code, Extents extents, RowFold row_fold, int64_t widest_band)
    : fold(std::move(row_fold)) {
  const bool rereads = code.sweeps.size() > 1;
  const bool is_crossed = has_crossed_operand(nest);
  // Past the caches a transposing map waits for memory, and larger tiles give it longer runs.
  const bool is_deep = extents == Extents::Map && is_crossed && nest.rows.sizes.back() > largest_tile / line_elements &&
                       nest.rows.count() * nest.columns.count() > 1 << 20;
  const bool has_whole_lines = (code.form.has_one_row || code.form.goes_by_lines) && !nest.rows_adjacent && !is_crossed;
  const int64_t height = nest.rows.sizes.back();
  const int64_t width = std::max<int64_t>(nest.columns.sizes.back(), 1);
  const bool is_turned = nest.rows_adjacent && is_crossed;
  const bool has_whole_rows = is_turned || (extents == Extents::Rows && !nest.rows_adjacent && !is_crossed);
  const int64_t shortest = has_whole_lines ? line_elements : (has_whole_rows ? std::min(width, line_elements) : 1);
  // Moments leave nothing in the cache, and more rows share the steps that finish them.
  const bool takes_moments = std::ranges::count(code.sweeps[0].body, TileStep::Kind::Moments, &TileStep::kind) > 0 &&
                             !rereads && (is_turned || (has_whole_lines && !code.form.has_one_row));
  const int64_t capacity = tile_capacity(code, shortest, code.form.has_one_row || extents == Extents::Block,
                                         is_deep ? largest_deep_tile : (takes_moments ? 2 : 1) * largest_tile);
  const int64_t depth =
      is_crossed ? std::min(std::max(is_deep ? capacity / deep_tile_width() : 0, line_elements), capacity) : 1;
  // Several columns in a tile share the widening of its totals. Past the caches, copying them there costs little.
  const bool takes_bands =
      rereads && nest.rows_adjacent && height > 8 * largest_tile && nest.rows.count() * nest.columns.count() > 1 << 23;
  if (nest.rows_adjacent) {
    rows = std::min(height, capacity / std::min(width, depth));
    // A narrow band of rows is still in cache for the next sweep.
    if (rereads && nest.columns.count() <= longest_band) rows = std::min(rows, std::max<int64_t>(height / 16, 256));
    rows = std::min(rows, widest_band);
    if (fold.size <= capacity / 4) rows = std::max(rows, fold.size);
    if (takes_bands) rows = std::min(rows, largest_tile / 2);
    const int64_t granule = rows >= std::lcm(fold.size, line_elements) ? std::lcm(fold.size, line_elements) : fold.size;
    if (rows < height && rows > granule) rows = rows / granule * granule;
    columns = std::min(width, capacity / rows);
  } else {
    columns = std::min(width, capacity / std::min(height, depth));
    if (is_deep && columns < width && columns > line_elements) columns -= columns % line_elements;
    rows = code.form.has_one_row ? 1 : std::min(height, capacity / columns);
    // Tiles of short rows then start on cache lines, and end on whole vectors.
    if (rows < height && rows >= 2 * line_elements)
      rows -= rows % (rows >= 8 * line_elements ? 4 * line_elements : line_elements);
  }
  const int64_t small_tile = rows * columns;
  if (code.form.goes_by_lines && !is_crossed && extents != Extents::Block) {
    if (!nest.rows_adjacent && columns == width) rows = std::min(lines_wanted(code, false, width, rows), height);
    if (nest.rows_adjacent && (takes_bands || (rows == height && !rereads)))
      columns = std::min(lines_wanted(code, true, rows, columns), width);
  }
  row_tiles = ceil_div(height, rows);
  column_tiles = ceil_div(width, columns);
  row_groups = nest.rows.count() / height * row_tiles;
  if (const Shape& loops = nest.rows.sizes; loops.size() > 1 && rows == height && fold.size == 1 && !is_deep &&
                                            !code.form.has_one_row && !code.form.goes_by_lines) {
    planes = std::min(loops[loops.size() - 2], capacity / (rows * columns));
    // Side by side, the planes move one column at a time.
    if (nest.rows_adjacent && columns > 4 * planes) planes = 1;
    if (planes > 1) {
      rows *= planes;
      row_tiles = ceil_div(loops[loops.size() - 2], planes);
      row_groups = row_groups / loops[loops.size() - 2] * row_tiles;
    }
  }
  most_rows = extents == Extents::Block ? std::max(rows, std::min(height, rows * columns / line_elements)) : rows;
  sweep_tiles = nest.columns.count() / width * column_tiles;
  constexpr int64_t plenty = 64;
  // Parts lose what one sweep leaves in cache for the next, which is worth it sooner when the groups are few.
  if (row_groups < plenty && (!rereads || rows * nest.columns.count() >= row_groups << 17U)) {
    parts = std::clamp<int64_t>(sweep_tiles * rows * columns / small_tile / tiles_in_part, 1, 4 * plenty / row_groups);
  }

  constexpr int64_t most_cached_elements = 1 << 18;
  constexpr int64_t columns_in_stretch = 64;  // Each row looks at its maximum once for so many elements.
  if (code.shift && code.carried.empty() && fold.size == 1 && rows * nest.columns.count() > most_cached_elements)
    stretch = std::max<int64_t>(columns_in_stretch / columns, 8);

  std::size_t used = round_up(code.slot_of.size() * sizeof(void*), 64);
  std::vector<std::size_t> slot_offsets;
  for (std::size_t slot = 0; slot < code.slot_bytes.size(); ++slot) {
    const Level level = code.slot_levels[slot];
    const int64_t count = level == Level::Uniform ? 1 : (level == Level::Row ? most_rows : rows * columns);
    slot_offsets.push_back(used);
    used += round_up(count * code.slot_bytes[slot], slot_alignment(code));
  }
  Expects(std::cmp_less_equal(used, tile_scratch_bytes));
  for (const int slot : code.slot_of) homes.push_back({static_cast<std::uint32_t>(slot_offsets[slot]), false});
  if (sweep_tiles == 1) return;
  carried_bytes = static_cast<int64_t>(round_up(code.carried.size() * sizeof(void*), 64));
  for (const Carried& value : code.carried) {
    homes[value.held] = {static_cast<std::uint32_t>(carried_bytes), true};
    carried_bytes += static_cast<int64_t>(round_up(rows * columns * code.slot_bytes[code.slot_of[value.held]], 64));
  }
}

}  // namespace tenon::detail::cpu
