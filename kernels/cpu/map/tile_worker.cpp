// Runs tile code over one thread's share of the rows.

#include "kernels/cpu/map/tile_worker.hpp"

#include "core/fail.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;
using Kind = TileStep::Kind;

/// Moves each operand to a tile, and returns the tile's length.
int64_t seek(const Loops& loops, int64_t tile, int64_t tiles_in_line, int64_t length, const int64_t* steps,
             int64_t* offsets) {
  const std::size_t outer_rank = loops.sizes.size() - 1;
  const std::size_t operands = loops.strides.size();
  int64_t line = outer_rank == 0 ? 0 : tile / tiles_in_line;
  const int64_t start = (tile - line * tiles_in_line) * length;
  for (std::size_t i = 0; i < operands; ++i) offsets[i] = start * steps[i];
  for (std::size_t axis = outer_rank; axis-- > 0;) {
    const int64_t position = axis == 0 ? line : std::exchange(line, line / loops.sizes[axis]) % loops.sizes[axis];
    for (std::size_t i = 0; i < operands; ++i) offsets[i] += position * loops.strides[i][axis];
  }
  return std::min(length, loops.sizes.back() - start);
}

}  // namespace

TileWorker::TileWorker(const TiledProgram& program, const Word* arguments)
    : program_(program), tiling_(program.tiling), arguments_(arguments), operands_(program.nest.rows.strides.size()) {
  for (std::size_t i = 0; i < operands_; ++i) {
    row_steps_[i] = program.nest.rows.strides[i].back();
    column_steps_[i] = program.nest.columns.strides[i].back();
    row_offsets_[i] = 0;
  }
  execute(program.code.setup, Level::Uniform);
}

void TileWorker::run_group(int64_t group) {
  seek_group(group);
  for (const TileSweep& sweep : program_.code.sweeps) {
    begin_sweep(sweep);
    run_tiles(sweep, 0, tiling_.sweep_tiles);
    if (tiling_.fold.shares_totals) fold_totals(sweep);
  }
  execute(program_.code.finish, Level::Row);
}

void TileWorker::run_part(const TileSweep& sweep, int64_t group, int64_t part, Word* partials) {
  resume(sweep, group, partials);
  run_tiles(sweep, tiling_.sweep_tiles * part / tiling_.parts, tiling_.sweep_tiles * (part + 1) / tiling_.parts);
  save_totals(sweep, group, part, partials);
}

void TileWorker::join_parts(const TileSweep& sweep, int64_t group, Word* partials) {
  resume(sweep, group, partials);
  for (const TileTotal& total : sweep.totals) {
    for (int64_t part = 0; part < tiling_.parts; ++part) {
      total.combine(at(total.totals), partials + program_.partial_at(group, part, total.reduction), rows_, 1);
    }
  }
  if (tiling_.fold.shares_totals) fold_totals(sweep);
  if (&sweep == &program_.code.sweeps.back()) return execute(program_.code.finish, Level::Row);
  save_totals(sweep, group, 0, partials);
}

void TileWorker::run_block(int64_t rows, int64_t columns, int64_t first_row_step) {
  row_steps_[0] = first_row_step;
  const TileSweep& sweep = program_.code.sweeps[0];
  for (int64_t row = 0; row < rows; row += tiling_.rows) {
    rows_ = std::min(tiling_.rows, rows - row);
    for (std::size_t i = 0; i < operands_; ++i) row_offsets_[i] = row * row_steps_[i];
    begin_sweep(sweep);
    for (int64_t column = 0; column < columns; column += tiling_.columns) {
      columns_ = std::min(tiling_.columns, columns - column);
      for (std::size_t i = 0; i < operands_; ++i) column_offsets_[i] = column * column_steps_[i];
      execute(sweep.body, Level::Element);
    }
    execute(program_.code.finish, Level::Row);
  }
}

inline Patch TileWorker::patch(Level level, int64_t row_stride, int64_t column_stride) const {
  if (level != Level::Element) return {1, 0, rows_, row_stride};
  const Patch lines = program_.nest.rows_adjacent ? Patch{columns_, column_stride, rows_, row_stride}
                                                  : Patch{rows_, row_stride, columns_, column_stride};
  const bool one_line = lines.outer_stride == lines.inner * lines.inner_stride;
  return one_line ? Patch{1, 0, rows_ * columns_, lines.inner_stride} : lines;
}

inline Patch TileWorker::patch(Level level, const TileStep& step) const {
  if (level == Level::Row && has_axis(tiling_.fold.shared_operands, step.operand)) {
    return {rows_ / tiling_.fold.size, row_steps_[step.operand], tiling_.fold.size, 0};
  }
  return patch(level, row_steps_[step.operand], column_steps_[step.operand]);
}

inline int64_t TileWorker::offset(Level level, const TileStep& step) const {
  return row_offsets_[step.operand] + (level == Level::Element ? column_offsets_[step.operand] : 0);
}

inline void* TileWorker::memory(Level level, const TileStep& step) const {
  return arguments_[step.operand].pointer() + offset(level, step) * step.element_bytes;
}

inline bool TileWorker::works_in_place(Level level, const TileStep& step) const {
  if (!step.in_place) return false;
  const Patch lines = patch(level, step);
  return lines.outer == 1 && lines.inner_stride == 1;
}

inline void* TileWorker::place(Level level, const TileStep& step) {
  if (!works_in_place(level, step)) return own_tile(step.target);
  for (std::uint64_t inputs = step.read_later; inputs != 0; inputs &= inputs - 1) {
    if (arguments_[std::countr_zero(inputs)].integer == arguments_[step.operand].integer) return own_tile(step.target);
  }
  return at(step.target) = memory(level, step);
}

inline void TileWorker::seek_group(int64_t group) {
  if (const int64_t count = tiling_.interleaved; count > 1) {
    const int64_t within = group % (count * tiling_.row_tiles);
    group += within % count * tiling_.row_tiles + within / count - within;
  }
  rows_ = seek(program_.nest.rows, group, tiling_.row_tiles, tiling_.rows, row_steps_.data(), row_offsets_.data());
  for (std::uint64_t shared = tiling_.fold.shared_operands; shared != 0; shared &= shared - 1) {
    const int64_t start = group % tiling_.row_tiles * tiling_.rows;
    row_offsets_[std::countr_zero(shared)] -=
        (start - start / tiling_.fold.size) * row_steps_[std::countr_zero(shared)];
  }
}

void TileWorker::fold_totals(const TileSweep& sweep) {
  const int64_t size = tiling_.fold.size;
  for (const TileTotal& total : sweep.totals) {
    auto* const totals = static_cast<std::byte*>(at(total.totals));
    for (std::byte* first = totals; first != totals + rows_ * sizeof(Word); first += size * sizeof(Word)) {
      total.combine(first, first + sizeof(Word), 1, size - 1);
      for (int64_t row = 1; row < size; ++row) std::memcpy(first + row * sizeof(Word), first, sizeof(Word));
    }
  }
}

void TileWorker::begin_sweep(const TileSweep& sweep) {
  if (!sweep.before.empty()) execute(sweep.before, Level::Row);
  for (const TileTotal& total : sweep.totals) {
    std::fill_n(static_cast<Word*>(own_tile(total.totals)), rows_, total.identity);
  }
}

void TileWorker::resume(const TileSweep& sweep, int64_t group, const Word* partials) {
  seek_group(group);
  for (const TileSweep& earlier : std::span(program_.code.sweeps.data(), &sweep)) {
    execute(earlier.before, Level::Row);
    for (const TileTotal& total : earlier.totals) {
      std::memcpy(own_tile(total.totals), partials + program_.partial_at(group, 0, total.reduction),
                  rows_ * sizeof(Word));
    }
  }
  begin_sweep(sweep);
}

inline void TileWorker::run_tiles(const TileSweep& sweep, int64_t first, int64_t last) {
  for (int64_t tile = first; tile < last; ++tile) {
    columns_ = seek(program_.nest.columns, tile, tiling_.column_tiles, tiling_.columns, column_steps_.data(),
                    column_offsets_.data());
    execute(sweep.body, Level::Element);
  }
}

void TileWorker::save_totals(const TileSweep& sweep, int64_t group, int64_t part, Word* partials) {
  for (const TileTotal& total : sweep.totals) {
    std::memcpy(partials + program_.partial_at(group, part, total.reduction), at(total.totals), rows_ * sizeof(Word));
  }
}

void TileWorker::set_immediate(const TileStep& step) {
  const Word word = step.operand < 0 ? step.immediate : arguments_[step.operand];
  void* tile = own_tile(step.target);
  if (step.type == float32) {
    *static_cast<float*>(tile) = static_cast<float>(word.real());
  } else if (step.type == bool_) {
    *static_cast<std::int32_t*>(tile) = word.integer != 0 ? 1 : 0;
  } else {
    std::memcpy(tile, &word, sizeof word);
  }
}

void TileWorker::write_positions(Level level, const TileStep& step) {
  program_.code.loops->positions(static_cast<int64_t*>(own_tile(step.target)),
                                 arguments_[step.operand].integer + offset(level, step), patch(level, step));
}

void TileWorker::take(Level level, const TileStep& step) {
  const auto* index = static_cast<const int64_t*>(at(step.args[0]));
  const auto* const first = static_cast<const std::byte*>(memory(level, step));
  auto* tile = static_cast<std::byte*>(own_tile(step.target));
  const int bytes = register_bytes(step.type);
  const auto next = [&](int64_t offset) {
    if (*index < 0 || *index >= step.table.size)
      fail_index(step.immediate.pointer<const char>(), *index, step.table.size);
    return first + (offset + *index++ * step.table.stride) * step.element_bytes;
  };
  if (step.from != level) {
    for (int64_t row = 0; row < rows_; ++row, tile += columns_ * bytes) {
      step.copy(tile, next(row * row_steps_[step.operand]), {1, 0, columns_, column_steps_[step.operand]});
    }
    return;
  }
  const Patch lines = patch(level, step);
  for (int64_t outer = 0; outer < lines.outer; ++outer) {
    for (int64_t inner = 0; inner < lines.inner; ++inner, tile += bytes) {
      const std::byte* const element = next(outer * lines.outer_stride + inner * lines.inner_stride);
      if (step.type == float32 && step.element_bytes == sizeof(float)) {
        std::memcpy(tile, element, sizeof(float));
      } else {
        step.copy(tile, element, {1, 0, 1, 1});
      }
    }
  }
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

inline const char* TileWorker::first_line(const Prefetch& run) const {
  const int64_t tile = row_offsets_[run.operand] + column_offsets_[run.operand];
  return Word{arguments_[run.operand].integer + tile * run.element_bytes + run.offset}.pointer<char>();
}

inline void TileWorker::run_chain(const TileStep& step, int64_t count) {
  std::array<const char*, most_paced_prefetches> ahead;
  std::ranges::transform(step.paced, ahead.begin(), [&](const Prefetch& run) { return first_line(run); });
  step.chain({step.links.data(), step.links.data() + step.links.size(), &at(0), ahead.data()}, count);
}

void TileWorker::execute(const std::vector<TileStep>& steps, Level level) {
  const int64_t count = level == Level::Element ? rows_ * columns_ : rows_;
  for (const TileStep& step : steps) {
    for (const Prefetch& run : step.prefetches) {
      const char* first = first_line(run);
      for (int64_t line = 0; line < run.lines; ++line) __builtin_prefetch(first + 64 * line, 0, 2);
    }
    switch (step.kind) {
      case Kind::Immediate: set_immediate(step); break;
      case Kind::Position: write_positions(level, step); break;
      case Kind::Take: take(level, step); break;
      case Kind::CheckIndex: check_indices(step, count); break;
      case Kind::Reduce: step.reduce(at(step.target), at(step.args[0]), rows_, columns_); break;
      case Kind::Load:
        if (works_in_place(level, step)) {
          at(step.target) = memory(level, step);
        } else {
          step.copy(own_tile(step.target), memory(level, step), patch(level, step));
        }
        break;
      case Kind::Compute:
        step.map(place(level, step), argument(step, 0), argument(step, 1), argument(step, 2), count);
        break;
      case Kind::Place: place(level, step); break;
      case Kind::Chain: run_chain(step, count); break;
      case Kind::Spread:
        step.copy(own_tile(step.target), at(step.args[0]),
                  step.from == Level::Row ? patch(level, 1, 0) : Patch{1, 0, tiling_.rows * tiling_.columns, 0});
        break;
      case Kind::Store:
        if (void* to = memory(level, step); to != at(step.args[0])) {
          step.copy(to, at(step.args[0]), patch(level, step));
        }
        break;
    }
  }
}

}  // namespace tenon::detail::cpu
