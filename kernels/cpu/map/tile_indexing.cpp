// The steps of tile code that deal in positions, labels and indices into tables.

#include "core/fail.hpp"
#include "kernels/cpu/map/tile_patches.hpp"
#include "kernels/cpu/row_prefetch.hpp"

#include <algorithm>

namespace tenon::detail::cpu {

using std::int64_t;

void TileWorker::write_positions(Level level, const TileStep& step) {
  const Patches all = patches(level, step);
  auto* const tile = static_cast<int64_t*>(own_tile(step.target));
  const int64_t first = arguments_[step.operand].integer + offset(level, step);
  for (int64_t i = 0; i < all.count; ++i)
    program_.code->loops->positions(tile + i * all.area(), first + i * all.stride, all.each);
}

template <class Visit>
void TileWorker::for_each_marked(const TileStep& step, const Visit& visit) {
  const auto* const labels = static_cast<const std::uint64_t*>(at(step.args[0]));
  const std::uint64_t first = arguments_[step.operand].integer + offset(Level::Element, step);
  const auto [rows, columns] = std::pair<std::uint64_t, std::uint64_t>(rows_, columns_);
  const std::uint64_t label_step = step.from == Level::Row ? 1 : 0;
  for (std::uint64_t row = 0; row < rows; ++row) {
    const std::uint64_t column = labels[row * label_step] - first;
    if (column < columns) visit(row, row * columns + column);
  }
}

void TileWorker::mark(const TileStep& step) {
  const auto mark_with = [&]<class T>(T one) {
    auto* const tile = static_cast<T*>(own_tile(step.target));
    std::fill_n(tile, rows_ * columns_, T{});
    for_each_marked(step, [=](std::size_t /*row*/, std::size_t place) { tile[place] = one; });
  };
  if (step.type == bool_) return mark_with(std::int32_t{1});
  step.type == float32 ? mark_with(1.0F) : mark_with(1.0);
}

void TileWorker::pick(const TileStep& step) {
  auto* const totals = static_cast<double*>(at(step.target));
  const auto pick_from = [&](const auto* tile) {
    for_each_marked(step, [=](std::size_t row, std::size_t place) { totals[row] += tile[place]; });
  };
  const void* const tile = at(step.args[1]);
  step.type == float32 ? pick_from(static_cast<const float*>(tile)) : pick_from(static_cast<const double*>(tile));
}

void TileWorker::require_below(const char* op, const int64_t* indices, int64_t count, int64_t size) const {
  if (program_.code->loops->are_below(indices, count, size)) return;
  fail_index(op, *std::find_if(indices, indices + count, [&](int64_t i) { return i < 0 || i >= size; }), size);
}

void TileWorker::take(Level level, const TileStep& step) {
  const auto* indices = static_cast<const int64_t*>(at(step.args[0]));
  const bool by_columns = step.part == LoadedPart::FirstOfEachLine;
  require_below(step.immediate.pointer<const char>(), indices,
                (by_columns ? planes_ : rows_) * (step.from == Level::Element ? columns_ : 1), table_of(step).size);
  if (by_columns) return take_columns(step);
  if (step.from != level) return take_rows(step);
  const Patches all = patches(level, step);
  auto* const tile = static_cast<std::byte*>(own_tile(step.target));
  const auto* const table = static_cast<const std::byte*>(memory(level, step));
  for (int64_t i = 0; i < all.count; ++i) {
    step.take(tile + i * all.area() * register_bytes(step.type), table + i * all.stride * step.element_bytes, all.each,
              {indices + i * all.area(), table_of(step).stride, all.each.inner, false});
  }
}

void TileWorker::take_columns(const TileStep& step) {
  const auto* indices = static_cast<const int64_t*>(at(step.args[0]));
  const int64_t next_plane = planes_ > 1 ? plane_step(step.operand) : 0;
  std::array<int64_t, largest_tile> starts;
  for (int64_t column = 0, line = 0; column < columns_; ++column) {
    for (int64_t plane = 0; plane < planes_; ++plane, ++line)
      starts[line] = indices[line] * table_of(step).stride + column * column_steps_[step.operand] + plane * next_plane;
  }
  step.take(own_tile(step.target), memory(Level::Element, step),
            {columns_ * planes_, 0, rows_ / planes_, row_steps_[step.operand]}, {starts.data(), 1, 1, true});
}

void TileWorker::fetch_next_rows(const TileStep& step) const {
  const int64_t bytes = step.element_bytes;
  if (step.index_operand < 0 || column_steps_[step.operand] != 1 || row_steps_[step.operand] != 0 ||
      table_of(step).size * table_of(step).stride * bytes <= least_uncached_table)
    return;
  const int64_t* const indices = arguments_[step.index_operand].pointer<int64_t>() + row_offsets_[step.index_operand];
  const int64_t table = Word::of(memory(Level::Element, step)).integer;
  for (int64_t row = rows_; row < rows_ + std::min(rows_, rows_after_); ++row)
    prefetch_row(table, indices[row * row_steps_[step.index_operand]], table_of(step).stride * bytes, columns_ * bytes);
}

void TileWorker::take_rows(const TileStep& step) {
  fetch_next_rows(step);
  const auto* indices = static_cast<const int64_t*>(at(step.args[0]));
  const int64_t row_step = row_steps_[step.operand];
  const int64_t column_step = column_steps_[step.operand];
  const bool by_lines = !program_.nest.rows_adjacent;
  const auto take = [&](const Patch& lines, const TableIndices& at) {
    step.take(own_tile(step.target), memory(Level::Element, step), lines, at);
  };
  if (planes_ == 1)
    return take(lines_of_tile(row_step, column_step), {indices, table_of(step).stride, by_lines ? 1 : 0, by_lines});
  const int64_t height = program_.nest.rows.sizes.back();
  const int64_t next_plane = plane_step(step.operand);
  if (by_lines && step.takes_planes && row_step == columns_ * column_step) {
    return take({planes_, next_plane, height * columns_, column_step}, {indices, table_of(step).stride, height, true});
  }
  std::array<int64_t, largest_tile> starts;
  for (int64_t plane = 0, row = 0; plane < planes_; ++plane) {
    for (int64_t i = 0; i < height; ++i, ++row)
      starts[row] = indices[row] * table_of(step).stride + plane * next_plane + i * row_step;
  }
  take(lines_of_tile(0, column_step), {starts.data(), 1, by_lines ? 1 : 0, by_lines});
}

void TileWorker::check_indices(const TileStep& step, int64_t count) {
  const auto* indices = static_cast<const int64_t*>(at(step.args[0]));
  const auto* sizes = static_cast<const int64_t*>(at(step.args[1]));
  auto* checked = static_cast<int64_t*>(own_tile(step.target));
  for (int64_t i = 0; i < count; ++i) {
    if (indices[i] < 0 || indices[i] >= sizes[i]) fail_index(program_.name, indices[i], sizes[i]);
    checked[i] = indices[i];
  }
}

}  // namespace tenon::detail::cpu
