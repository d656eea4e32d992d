// Spreads the prefetches of the next tile over the steps of this one.

#include "kernels/cpu/map/prefetching.hpp"

#include <algorithm>
#include <utility>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

constexpr int64_t cache_line = 64;
constexpr int64_t cached_bytes_of_operand = 128 << 10;

int64_t moved_count(const Loops& loops, int operand) {
  int64_t count = 1;
  for (std::size_t axis = 0; axis < loops.sizes.size(); ++axis) {
    if (loops.strides[operand][axis] != 0) count *= loops.sizes[axis];
  }
  return count;
}

bool is_access(const TileStep& step, std::size_t first_operand) {
  return (step.kind == TileStep::Kind::Load || step.kind == TileStep::Kind::Store) &&
         std::cmp_greater_equal(step.operand, first_operand);
}

int64_t bytes_moved(const TileStep& access, const LoopNest& nest) {
  return moved_count(nest.rows, access.operand) * moved_count(nest.columns, access.operand) * access.element_bytes;
}

/// The lines of the operand that `access` moves, in the tile so many `ahead` along the rows. For 0, it is the next one
/// down them.
void add_lines(std::vector<Prefetch>& lines, const TileStep& access, const LoopNest& nest, const Tiling& tiling,
               int64_t ahead) {
  const int64_t bytes = access.element_bytes;
  const int64_t row_step = nest.rows.strides[access.operand].back() * bytes;
  const int64_t column_step = nest.columns.strides[access.operand].back() * bytes;
  int64_t next = ahead > 0 ? ahead * tiling.columns * column_step : tiling.rows * row_step;
  const int64_t size = bytes_moved(access, nest);
  if (next == 0 || size < cached_bytes_of_operand || (row_step != bytes && column_step != bytes)) return;
  Patch patch = column_step == bytes ? Patch{tiling.rows, row_step, tiling.columns * bytes}
                                     : Patch{tiling.columns, column_step, tiling.rows * bytes};
  if (patch.outer_stride == 0) patch.outer = 1;
  if (const Strides& steps = nest.rows.strides[access.operand]; tiling.planes > 1) {
    next = tiling.planes * steps[steps.size() - 2] * bytes;
    if (next <= 0 || next > 2 * tiling.rows * tiling.columns * bytes) return;
    patch = {1, 0, next};
  }
  // Short gaps cost less to fetch than to skip.
  if (const int64_t gap = patch.outer_stride - patch.inner; gap >= 0 && gap <= 2 * cache_line)
    patch = {1, 0, patch.outer * patch.outer_stride};
  // Each run takes as long to start as a line takes to come from the outer caches.
  if (patch.outer > 1 && patch.inner < 4 * cache_line && size < 16 * cached_bytes_of_operand) return;
  for (int64_t run = 0; run < patch.outer; ++run) {
    for (int64_t at = 0; at < patch.inner; at += cache_line) {
      lines.push_back({access.operand, access.element_bytes, access.kind == TileStep::Kind::Store,
                       next + run * patch.outer_stride + at});
    }
  }
}

FetchingLoop fetching_loop(const TileCode& code, const TileStep& step) {
  return step.kind == TileStep::Kind::Compute && step.type == float32 ? code.loops->fetching(step.opcode) : nullptr;
}

/// About how long the step computes, in simple loops over a tile.
std::size_t passes_of(const TileCode& code, const TileStep& step) {
  using enum TileStep::Kind;
  if (fetching_loop(code, step) != nullptr) return 5;
  if (step.kind == Moments) return 4;
  if (step.kind == Softmax) return 10;
  if (step.kind == Chain) return step.links.size() / 2;
  return step.kind == Store || step.kind == Place || (step.kind == Load && step.in_place) ? 0 : 1;
}

void append_line(std::vector<Prefetch>& runs, const Prefetch& line) {
  const auto ends_at_line = [&](const Prefetch& run) {
    return run.operand == line.operand && run.offset + run.lines * cache_line == line.offset;
  };
  if (runs.empty() || !ends_at_line(runs.back())) return runs.push_back(line);
  ++runs.back().lines;
}

/// Asked for all at once, the lines would overfill the processor's queue and hold up the chain.
void pace_prefetches(TileStep& chain, int64_t elements) {
  constexpr int64_t least_lines = 8;
  for (const Prefetch& run : std::exchange(chain.prefetches, {})) {
    const bool is_paced = run.lines >= least_lines && chain.paced.size() < most_paced_prefetches;
    (is_paced ? chain.paced : chain.prefetches).push_back(run);
  }
  const int64_t links = std::ssize(chain.links);
  for (int i = static_cast<int>(chain.paced.size()) - 1; i >= 0; --i) {
    const auto pace = static_cast<int>(ceil_div(chain.paced[i].lines << pace_bits, elements));
    const auto action = chain.paced[i].is_written ? Link::Action::FetchToWrite : Link::Action::Fetch;
    chain.links.insert(chain.links.begin() + i * links / std::ssize(chain.paced), {action, i, pace});
  }
}

/// A costly function's loop takes over the longest run that it can, which is at most a line for each of its vectors.
void pace_longest_run(TileStep& step, FetchingLoop loop, int64_t elements) {
  const auto gain = [&](const Prefetch& run) {
    return run.is_written || run.lines * 16 > elements + 16 ? 0 : run.lines;
  };
  const auto longest = std::ranges::max_element(step.prefetches, {}, gain);
  if (longest == step.prefetches.end() || gain(*longest) == 0) return;
  step.kind = TileStep::Kind::Fetching;
  step.fetching = loop;
  step.paced = {*longest};
  step.prefetches.erase(longest);
}

/// An ordinary store reads each line before it writes it, and so takes a third of a map's time.
std::uint64_t outputs_to_stream(const TileCode& code, const LoopNest& nest, const Tiling& tiling) {
  const auto [lines, along] =
      nest.rows_adjacent ? std::pair(&nest.columns, &nest.rows) : std::pair(&nest.rows, &nest.columns);
  const int64_t length = nest.rows_adjacent ? tiling.rows : tiling.columns;
  std::uint64_t outputs = 0;
  for (const TileSweep& sweep : code.sweeps) {
    for (const TileStep& store : sweep.body) {
      if (store.kind != TileStep::Kind::Store || bytes_moved(store, nest) < least_streamed_bytes) continue;
      // A line that two runs share is read after all.
      const bool has_long_runs =
          length * store.element_bytes >= 8 * cache_line || lines->strides[store.operand].back() == length;
      if (along->strides[store.operand].back() == 1 && has_long_runs) outputs |= std::uint64_t{1} << store.operand;
    }
  }
  return outputs;
}

void plan_prefetches(TileCode& code, const LoopNest& nest, const Tiling& tiling, std::size_t first_operand) {
  // Rows that stay in cache between sweeps are fetched once, during all the sweeps over the rows before.
  const bool rows_stay =
      code.sweeps.size() > 1 && tiling.rows * nest.columns.count() * 4 <= 2 * cached_bytes_of_operand;
  for (std::size_t first = 0, together = 0; first < code.sweeps.size(); first += together) {
    // An online softmax fetches its next stretch during both sweeps over this one.
    const bool is_online = first == 0 && tiling.stretch > 0;
    together = rows_stay ? code.sweeps.size() : is_online ? 2 : 1;
    const int64_t ahead = rows_stay || tiling.sweep_tiles == 1 ? 0 : is_online ? tiling.stretch : 1;
    code.prefetches_wrap = code.sweeps.size() == 1 && ahead == 1 && nest.columns.sizes.size() == 1;
    std::vector<Prefetch> lines;
    std::vector<TileStep*> busy;
    // The steps for each row then take about as long as those for the elements.
    const bool has_short_rows = code.reductions > 0 && tiling.sweep_tiles == 1 && tiling.columns < 32;
    const auto add_row_steps = [&](std::vector<TileStep>& steps) {
      for (TileStep& step : steps) busy.insert(busy.end(), has_short_rows ? 2 * passes_of(code, step) : 0, &step);
    };
    std::vector<bool> is_fetched(nest.rows.strides.size());
    for (TileSweep& sweep : std::span(code.sweeps).subspan(first, together)) {
      add_row_steps(sweep.before);
      for (TileStep& step : sweep.body) {
        busy.insert(busy.end(), passes_of(code, step) * (has_short_rows ? tiling.columns : 1), &step);
        if (!is_access(step, first_operand) || is_fetched[step.operand] || has_axis(code.streamed, step.operand))
          continue;
        is_fetched[step.operand] = true;
        add_lines(lines, step, nest, tiling, ahead);
      }
    }
    add_row_steps(code.finish);
    // One cheap step and a store are quicker left to the processor.
    const auto stores = [](const TileStep* step) { return step->kind == TileStep::Kind::Store || step->in_place; };
    if (busy.empty() || (busy.size() < 3 && stores(busy.back()) && code.streamed == 0)) continue;
    for (std::size_t i = 0; i < lines.size(); ++i)
      append_line(busy[i * busy.size() / lines.size()]->prefetches, lines[i]);
    busy.erase(std::ranges::unique(busy).begin(), busy.end());
    for (TileStep* step : busy) {
      if (has_short_rows) continue;
      const bool fetches_one_tile = step->prefetches.size() == 1 &&
                                    step->prefetches[0].lines == ceil_div(tiling.rows * tiling.columns * 4, cache_line);
      const bool can_pace = step->kind == TileStep::Kind::Moments || step->kind == TileStep::Kind::Softmax;
      if (can_pace && fetches_one_tile) step->paced = std::exchange(step->prefetches, {});
      if (const FetchingLoop loop = fetching_loop(code, *step))
        pace_longest_run(*step, loop, tiling.rows * tiling.columns);
      if (step->kind == TileStep::Kind::Chain) pace_prefetches(*step, tiling.rows * tiling.columns);
    }
  }
}

}  // namespace

std::shared_ptr<const TileCode> with_prefetches(std::shared_ptr<const TileCode> code, const LoopNest& nest,
                                                const Tiling& tiling, std::size_t first_operand) {
  // A product fetches for its epilogue what comes from the near caches.
  const int64_t large = cached_bytes_of_operand * (first_operand > 0 ? 4 : 1);
  const auto has_large_operand = [&](const TileSweep& sweep) {
    return std::ranges::any_of(sweep.body, [&](const TileStep& step) {
      return is_access(step, first_operand) && bytes_moved(step, nest) >= large;
    });
  };
  if (std::ranges::none_of(code->sweeps, has_large_operand)) return code;
  auto own = std::make_shared<TileCode>(*code);
  if (first_operand == 0 && tiling.planes == 1) own->streamed = outputs_to_stream(*own, nest, tiling);
  plan_prefetches(*own, nest, tiling, first_operand);
  return own;
}

}  // namespace tenon::detail::cpu
