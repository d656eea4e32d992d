// Runs tile code over one thread's share of the rows.

#include "kernels/cpu/map/tile_worker.hpp"

#include "kernels/cpu/map/online_softmax.hpp"
#include "kernels/cpu/map/prefetching.hpp"
#include "kernels/cpu/map/tile_patches.hpp"
#include "kernels/cpu/memory.hpp"
#include "kernels/cpu/simd/prefetch.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;
using Kind = TileStep::Kind;

/// Moves each operand to a tile along the loop numbered `along`, and returns the tile's length.
int64_t seek(const Loops& loops, std::size_t along, int64_t tile, int64_t tiles_in_line, int64_t length,
             int64_t* offsets) {
  const std::size_t operands = loops.strides.size();
  int64_t line = along == 0 ? 0 : tile / tiles_in_line;
  const int64_t start = (tile - line * tiles_in_line) * length;
  for (std::size_t i = 0; i < operands; ++i) offsets[i] = start * loops.strides[i][along];
  for (std::size_t axis = along; axis-- > 0;) {
    const int64_t position = axis == 0 ? line : std::exchange(line, line / loops.sizes[axis]) % loops.sizes[axis];
    for (std::size_t i = 0; i < operands; ++i) offsets[i] += position * loops.strides[i][axis];
  }
  return std::min(length, loops.sizes[along] - start);
}

}  // namespace

TiledProgram::TiledProgram(const Op& op, LoopNest loops, std::shared_ptr<const TileCode> translation, Tiling tiles,
                           std::size_t first_fetched)
    : nest(std::move(loops)),
      tiling(std::move(tiles)),
      code(with_prefetches(std::move(translation), nest, tiling, first_fetched)),
      name(op.name) {
  if (std::ranges::none_of(op.inputs, [](const Operand& input) { return input.table.has_value(); })) return;
  for (const Operand& input : op.inputs) tables.push_back(input.table.value_or(backend::TableAxis{}));
}

TileWorker::TileWorker(const TiledProgram& program, const Word* arguments)
    : program_(program), tiling_(program.tiling), arguments_(arguments), operands_(program.nest.rows.strides.size()) {
  for (std::size_t i = 0; i < operands_; ++i) {
    row_steps_[i] = program.nest.rows.strides[i].back();
    column_steps_[i] = program.nest.columns.strides[i].back();
    row_offsets_[i] = column_offsets_[i] = 0;
    kept_from_[i] = nullptr;
  }
  for (std::uint64_t outputs = program.code->streamed; outputs != 0; outputs &= outputs - 1) {
    const int output = std::countr_zero(outputs);
    if (std::count(arguments, arguments + operands_, arguments[output]) == 1) streamed_ |= std::uint64_t{1} << output;
  }
  if (tiling_.carried_bytes > 0) {
    all_carried_ =
        static_cast<std::byte*>(thread_scratch(ScratchUse::Sweeps, tiling_.carried_bytes * tiling_.sweep_tiles));
  }
  execute(program.code->setup, Level::Uniform);
}

TileWorker::~TileWorker() {
  if (streamed_ != 0) finish_streaming();
}

void TileWorker::run_group(int64_t group) {
  seek_group(group);
  std::span<const TileSweep> sweeps = program_.code->sweeps;
  if (tiling_.stretch > 0) {
    std::array<float, largest_tile> used;
    begin_sweep(sweeps[0]);
    run_stretches(0, tiling_.sweep_tiles, used.data());
    execute(sweeps[1].before, Level::Row);
    rescale_sums(static_cast<double*>(at(sweeps[1].totals[0].totals)), used.data(), shifts(), rows_);
    sweeps = sweeps.subspan(2);
  }
  for (const TileSweep& sweep : sweeps) {
    begin_sweep(sweep);
    run_tiles(sweep, 0, tiling_.sweep_tiles);
    if (tiling_.fold.shares_totals) fold_totals(sweep);
  }
  execute(program_.code->finish, Level::Row);
}

void TileWorker::run_part(const TileSweep& sweep, int64_t group, int64_t part, Word* partials) {
  resume(sweep, group, partials);
  const int64_t first = tiling_.sweep_tiles * part / tiling_.parts;
  const int64_t last = tiling_.sweep_tiles * (part + 1) / tiling_.parts;
  const std::vector<TileSweep>& sweeps = program_.code->sweeps;
  if (tiling_.stretch == 0 || &sweep > &sweeps[1]) {
    run_tiles(sweep, first, last);
    return save_totals(sweep, group, part, partials);
  }
  const auto own = [&](int reduction) { return partials + program_.partial_at(group, part, reduction); };
  auto* const used = reinterpret_cast<float*>(own(program_.code->shift->reduction));
  if (&sweep == &sweeps[1])
    return rescale_sums(reinterpret_cast<double*>(own(sweep.totals[0].reduction)), used, shifts(), rows_);
  run_stretches(first, last, used);
  save_totals(sweeps[1], group, part, partials);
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
  if (&sweep == &program_.code->sweeps.back()) return execute(program_.code->finish, Level::Row);
  save_totals(sweep, group, 0, partials);
}

inline void TileWorker::run_tile(const TileSweep& sweep) {
  const auto tile = std::tuple(&sweep, rows_, columns_);
  is_like_last_tile_ = std::exchange(last_tile_, tile) == tile;
  execute(sweep.body, Level::Element);
  has_same_rows_ = true;
}

void TileWorker::run_block(int64_t rows, int64_t columns, int64_t first_row_step) {
  row_steps_[0] = first_row_step;
  const TileSweep& sweep = program_.code->sweeps[0];
  const int64_t height = std::clamp(tiling_.rows * tiling_.columns / columns, tiling_.rows, tiling_.most_rows);
  for (int64_t row = 0; row < rows; row += height) {
    rows_ = std::min(height, rows - row);
    rows_after_ = rows - row - rows_;
    for (std::size_t i = 0; i < operands_; ++i) row_offsets_[i] = row * row_steps_[i];
    begin_sweep(sweep);
    for (int64_t column = 0; column < columns; column += tiling_.columns) {
      columns_ = std::min(tiling_.columns, columns - column);
      for (std::size_t i = 0; i < operands_; ++i) column_offsets_[i] = column * column_steps_[i];
      run_tile(sweep);
    }
    execute(program_.code->finish, Level::Row);
  }
}

[[gnu::always_inline]] inline bool TileWorker::works_in_place(const TileStep& step) const {
  if (!step.in_place || has_axis(tiling_.fold.uneven_operands, step.operand)) return false;
  if (planes_ > 1) {
    const Patches all = patches_of_planes(Level::Element, step.operand);
    return step.part == LoadedPart::All && all.count == 1 && all.each.outer == 1 && all.each.inner_stride == 1;
  }
  const auto [lines, across, length, along] = lines_of_tile(row_steps_[step.operand], column_steps_[step.operand]);
  if (step.part == LoadedPart::FirstOfEachLine) return across == 1;
  return along == 1 && (across == length || lines == 1 || step.part == LoadedPart::FirstLine);
}

[[gnu::always_inline]] inline void* TileWorker::place(Level level, const TileStep& step) {
  if (!works_in_place(step) || has_axis(streamed_, step.operand)) return own_tile(step.target);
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
  const Loops& loops = program_.nest.rows;
  if (tiling_.planes > 1) {
    planes_ = seek(loops, loops.sizes.size() - 2, group, tiling_.row_tiles, tiling_.planes, row_offsets_.data());
    rows_ = planes_ * loops.sizes.back();
    return;
  }
  rows_ = seek(loops, loops.sizes.size() - 1, group, tiling_.row_tiles, tiling_.rows, row_offsets_.data());
  const RowFold& fold = tiling_.fold;
  if (loops.sizes.size() == 1 && fold.uneven_operands == 0) rows_after_ = loops.sizes[0] - group * tiling_.rows - rows_;
  for (std::uint64_t uneven = fold.uneven_operands; uneven != 0; uneven &= uneven - 1) {
    const int i = std::countr_zero(uneven);
    const int64_t start = group % tiling_.row_tiles * tiling_.rows;
    row_offsets_[i] += start / fold.size * fold.outer_steps[i] - start * row_steps_[i];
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
  has_same_rows_ = false;
  if (!sweep.before.empty()) execute(sweep.before, Level::Row);
  for (const TileTotal& total : sweep.totals) {
    Word* const totals = static_cast<Word*>(own_tile(total.totals));
    *totals = total.identity;
    if (rows_ > 1) total.fill(totals, &total.identity, {1, 0, rows_, 0});
  }
}

void TileWorker::resume(const TileSweep& sweep, int64_t group, const Word* partials) {
  seek_group(group);
  for (const TileSweep& earlier : std::span(program_.code->sweeps.data(), &sweep)) {
    execute(earlier.before, Level::Row);
    for (const TileTotal& total : earlier.totals) {
      std::memcpy(own_tile(total.totals), partials + program_.partial_at(group, 0, total.reduction),
                  rows_ * sizeof(Word));
    }
  }
  begin_sweep(sweep);
}

void TileWorker::run_carrying_tile(const TileSweep& sweep, int64_t tile) {
  const std::vector<Carried>& carried = program_.code->carried;
  const auto number = static_cast<std::size_t>(&sweep - program_.code->sweeps.data());
  carried_ = all_carried_ + tile * tiling_.carried_bytes;
  void** const pointers = reinterpret_cast<void**>(carried_);
  for (std::size_t i = 0; i < carried.size(); ++i) {
    if (carried[i].sweep < number) at(carried[i].held) = pointers[i];
  }
  run_tile(sweep);
  for (std::size_t i = 0; i < carried.size(); ++i) {
    if (carried[i].sweep == number) pointers[i] = at(carried[i].held);
  }
}

inline void TileWorker::run_tiles(const TileSweep& sweep, int64_t first, int64_t last) {
  const Loops& loops = program_.nest.columns;
  for (int64_t tile = first; tile < last; ++tile) {
    columns_ = seek(loops, loops.sizes.size() - 1, tile, tiling_.column_tiles, tiling_.columns, column_offsets_.data());
    fetches_next_rows_ = program_.code->prefetches_wrap && tile + 1 == tiling_.sweep_tiles;
    all_carried_ != nullptr ? run_carrying_tile(sweep, tile) : run_tile(sweep);
  }
}

void TileWorker::run_stretches(int64_t first, int64_t last, float* used) {
  const TileSweep& maxima = program_.code->sweeps[0];
  const TileSweep& sums = program_.code->sweeps[1];
  auto* const totals = static_cast<double*>(own_tile(sums.totals[0].totals));
  std::fill_n(totals, rows_, 0);
  std::fill_n(used, rows_, std::numeric_limits<float>::lowest());
  for (; first < last; first += tiling_.stretch) {
    const int64_t end = std::min(first + tiling_.stretch, last);
    run_tiles(maxima, first, end);
    execute(sums.before, Level::Row);
    follow_maxima(totals, used, shifts(), rows_);
    run_tiles(sums, first, end);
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

inline void TileWorker::load(Level level, const TileStep& step) {
  void* const first = memory(level, step);
  if (step.is_kept && std::exchange(kept_from_[step.operand], first) == first && is_like_last_tile_) return;
  if (works_in_place(step)) return static_cast<void>(at(step.target) = first);
  const Patches all = patches(level, step);
  auto* const tile = static_cast<std::byte*>(own_tile(step.target));
  for (int64_t i = 0; i < all.count; ++i) {
    step.copy(tile + i * all.area() * register_bytes(step.type),
              static_cast<std::byte*>(first) + i * all.stride * step.element_bytes, all.each);
  }
}

void TileWorker::stream(const TileStep& step) {
  const auto [lines, line_step, length, unit] = patches(Level::Element, step).each;
  const int64_t held_bytes = register_bytes(backend::register_type(step.type));
  const bool is_as_held = step.type == backend::register_type(step.type) && step.type != bool_;
  alignas(64) std::array<std::byte, 4096> narrowed;
  const int64_t run = is_as_held ? length : std::ssize(narrowed) / step.element_bytes;
  for (int64_t line = 0; line < lines; ++line) {
    for (int64_t done = 0; done < length; done += run) {
      const int64_t count = std::min(run, length - done);
      const std::byte* const values =
          static_cast<const std::byte*>(at(step.args[0])) + (line * length + done) * held_bytes;
      if (!is_as_held) step.copy(narrowed.data(), values, {1, 0, count, 1});
      program_.code->loops->stream(
          static_cast<std::byte*>(memory(Level::Element, step)) + (line * line_step + done) * step.element_bytes,
          is_as_held ? values : narrowed.data(), count * step.element_bytes);
    }
  }
}

inline void TileWorker::store(Level level, const TileStep& step) {
  auto* const first = static_cast<std::byte*>(memory(level, step));
  const auto* const tile = static_cast<const std::byte*>(at(step.args[0]));
  if (first == tile) return;
  if (has_axis(streamed_, step.operand)) return stream(step);
  const Patches all = patches(level, step);
  for (int64_t i = 0; i < all.count; ++i) {
    step.copy(first + i * all.stride * step.element_bytes,
              tile + i * all.area() * register_bytes(backend::register_type(step.type)), all.each);
  }
}

inline void TileWorker::spread(const TileStep& step) {
  if (step.is_kept && is_like_last_tile_ && has_same_rows_) return;
  step.copy(own_tile(step.target), at(step.args[0]),
            step.from == Level::Row ? joined(lines_of_tile(1, 0)) : Patch{1, 0, tiling_.rows * tiling_.columns, 0});
}

inline void TileWorker::add_moments(const TileStep& step) {
  const VectorLoops& loops = *program_.code->loops;
  const auto [terms, origins, squares, unused] = step.args;
  (program_.nest.rows_adjacent ? loops.moments_across : loops.moments_along)(
      static_cast<double*>(at(step.target)), static_cast<double*>(at(squares)), static_cast<const float*>(at(terms)),
      static_cast<const double*>(at(origins)), rows_, columns_,
      step.paced.empty() ? static_cast<const char*>(at(terms)) : first_line(step.paced[0]));
}

void TileWorker::take_softmax(const TileStep& step) {
  const auto* const scores = static_cast<const float*>(at(step.args[0]));
  step.softmax->along(static_cast<float*>(place(Level::Element, step)), scores, rows_, columns_,
                      step.paced.empty() ? scores : reinterpret_cast<const float*>(first_line(step.paced[0])));
}

inline const char* TileWorker::first_line(const Prefetch& run) const {
  const int i = run.operand;
  const int64_t tile =
      row_offsets_[i] +
      (fetches_next_rows_ ? rows_ * row_steps_[i] - tiling_.columns * column_steps_[i] : column_offsets_[i]);
  return Word{arguments_[run.operand].integer + tile * run.element_bytes + run.offset}.pointer<char>();
}

inline void TileWorker::run_chain(const TileStep& step, int64_t count) {
  std::array<const char*, most_paced_prefetches> ahead;
  std::ranges::transform(step.paced, ahead.begin(), [&](const Prefetch& run) { return first_line(run); });
  const Patch lines = lines_of_tile(0, 0);
  step.chain({step.links.data(), &at(0), ahead.data()}, step.goes_by_lines ? lines.outer : 1,
             step.goes_by_lines ? lines.inner : count);
}

void TileWorker::execute(const std::vector<TileStep>& steps, Level level) {
  const int64_t count = level == Level::Element ? rows_ * columns_ : rows_;
  for (const TileStep& step : steps) {
    for (const Prefetch& run : step.prefetches) {
      const char* first = first_line(run);
      for (const char* line = first; line != first + 64 * run.lines; line += 64)
        run.is_written ? prefetch_to_write(line) : prefetch(line);
    }
    switch (step.kind) {
      case Kind::Immediate: set_immediate(step); break;
      case Kind::Position: write_positions(level, step); break;
      case Kind::Mark: mark(step); break;
      case Kind::Pick: pick(step); break;
      case Kind::Take: take(level, step); break;
      case Kind::CheckIndex: check_indices(step, count); break;
      case Kind::Reduce: step.reduce(at(step.target), at(step.args[0]), rows_, columns_); break;
      case Kind::Moments: add_moments(step); break;
      case Kind::Softmax: take_softmax(step); break;
      case Kind::Load: load(level, step); break;
      case Kind::Compute:
        step.map(place(level, step), argument(step, 0), argument(step, 1), argument(step, 2), count);
        break;
      case Kind::Fetching:
        step.fetching(static_cast<float*>(place(level, step)), static_cast<const float*>(at(step.args[0])), count,
                      first_line(step.paced[0]), 64 * step.paced[0].lines);
        break;
      case Kind::Choose: {
        const std::array<const void*, 4> all{at(step.args[0]), at(step.args[1]), at(step.args[2]), at(step.args[3])};
        step.choice(place(level, step), all.data(), step.singles, count);
        break;
      }
      case Kind::Place: place(level, step); break;
      case Kind::Chain: run_chain(step, count); break;
      case Kind::Spread: spread(step); break;
      case Kind::Store: store(level, step); break;
    }
  }
}

}  // namespace tenon::detail::cpu
