#pragma once

// Where a worker's current tile lies in each operand. Inline, since nearly every step asks.

#include "kernels/cpu/map/tile_worker.hpp"

namespace tenon::detail::cpu {

/// As one line, if they follow each other. A choice between whole patches would go through memory, and stall.
inline Patch joined(const Patch& lines) {
  const bool one_line = lines.outer_stride == lines.inner * lines.inner_stride;
  return {one_line ? 1 : lines.outer, one_line ? 0 : lines.outer_stride, lines.inner * (one_line ? lines.outer : 1),
          lines.inner_stride};
}

inline Patch TileWorker::lines_of_tile(std::int64_t row_stride, std::int64_t column_stride) const {
  const bool is_turned = program_.nest.rows_adjacent;
  return {is_turned ? columns_ : rows_, is_turned ? column_stride : row_stride, is_turned ? rows_ : columns_,
          is_turned ? row_stride : column_stride};
}

inline std::int64_t TileWorker::plane_step(int operand) const {
  const Strides& steps = program_.nest.rows.strides[operand];
  return steps[steps.size() - 2];
}

inline TileWorker::Patches TileWorker::patches_of_planes(Level level, int operand) const {
  const std::int64_t height = program_.nest.rows.sizes.back();
  const Patch rows{planes_, plane_step(operand), height, row_steps_[operand]};
  if (level != Level::Element) return {joined(rows)};
  if (joined(rows).outer == 1) return {joined(lines_of_tile(rows.inner_stride, column_steps_[operand]))};
  if (program_.nest.rows_adjacent) return {rows, columns_, column_steps_[operand]};
  const Patch plane = joined({height, rows.inner_stride, columns_, column_steps_[operand]});
  if (plane.outer == 1) return {{planes_, rows.outer_stride, plane.inner, plane.inner_stride}};
  return {plane, planes_, rows.outer_stride};
}

inline TileWorker::Patches TileWorker::patches_of_fold(Level level, int operand) const {
  const RowFold& fold = tiling_.fold;
  const Patch rows{rows_ / fold.size, fold.outer_steps[operand], fold.size, fold.inner_steps[operand]};
  if (level != Level::Element) return {rows};
  if (column_steps_[operand] != rows.outer * rows.outer_stride) return {rows, columns_, column_steps_[operand]};
  return {{rows.outer * columns_, rows.outer_stride, rows.inner, rows.inner_stride}};
}

[[gnu::always_inline]] inline TileWorker::Patches TileWorker::patches(Level level, const TileStep& step) const {
  const std::int64_t row_step = row_steps_[step.operand];
  if (planes_ > 1 && step.part == LoadedPart::All) return patches_of_planes(level, step.operand);
  if (planes_ > 1) return {{columns_, column_steps_[step.operand], planes_, plane_step(step.operand)}};
  if (has_axis(tiling_.fold.uneven_operands, step.operand)) return patches_of_fold(level, step.operand);
  if (level == Level::Element) {
    const Patch lines = lines_of_tile(row_step, column_steps_[step.operand]);
    if (step.part == LoadedPart::All) return {joined(lines)};
    const bool is_line = step.part == LoadedPart::FirstLine;
    return {{1, 0, is_line ? lines.inner : lines.outer, is_line ? lines.inner_stride : lines.outer_stride}};
  }
  return {{1, 0, rows_, row_step}};
}

inline std::int64_t TileWorker::offset(Level level, const TileStep& step) const {
  return row_offsets_[step.operand] + (level == Level::Element ? column_offsets_[step.operand] : 0);
}

inline void* TileWorker::memory(Level level, const TileStep& step) const {
  return arguments_[step.operand].pointer() + offset(level, step) * step.element_bytes;
}

}  // namespace tenon::detail::cpu
