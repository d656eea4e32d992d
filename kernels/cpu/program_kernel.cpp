// Runs a program by interpreting it over tiles: a few rows by a few columns, small enough to stay in L1.

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/thread_pool.hpp"
#include "kernels/cpu/tile_code.hpp"
#include "kernels/fail.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;
using Kind = TileStep::Kind;

constexpr int64_t largest_tile = 1024;
constexpr int64_t scratch_bytes = 96 << 10;  // On the stack, so that a launch allocates nothing.
constexpr int64_t cached_bytes = 24 << 10;
// Parts of a row have a fixed size, so that a sum does not depend on the number of threads.
constexpr int64_t tiles_in_part = 32;

/// How the loops are cut into tiles, and the tiles into items that threads share.
struct Tiling {
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t row_tiles = 1;     ///< Along the innermost loop of the rows.
  int64_t column_tiles = 1;  ///< Along the innermost loop of the columns.
  int64_t row_groups = 1;    ///< Tiles' worth of rows, over all their loops.
  int64_t sweep_tiles = 1;   ///< Tiles in one sweep.
  int64_t parts = 1;         ///< Items for each row group.
};

Tiling make_tiling(const LoopNest& nest, int64_t capacity, bool splittable) {
  const int64_t rows = nest.rows.sizes.back();
  const int64_t columns = std::max<int64_t>(nest.columns.sizes.back(), 1);
  // An operand that runs the other way needs a tile some cache lines deep.
  bool crossed = nest.rows_adjacent;
  for (std::size_t i = 0; i < nest.rows.strides.size(); ++i) {
    crossed = crossed || (nest.rows.strides[i].back() == 1 && nest.columns.strides[i].back() > 1);
  }
  Tiling tiling;
  const int64_t depth = crossed ? std::min<int64_t>(16, capacity) : 1;
  if (nest.rows_adjacent) {
    tiling.rows = std::min(rows, capacity / std::min<int64_t>({columns, 4, capacity}));
    tiling.columns = std::min(columns, capacity / tiling.rows);
  } else {
    tiling.columns = std::min(columns, capacity / std::min(rows, depth));
    tiling.rows = std::min(rows, capacity / tiling.columns);
  }
  tiling.row_tiles = ceil_div(rows, tiling.rows);
  tiling.column_tiles = ceil_div(columns, tiling.columns);
  tiling.row_groups = nest.rows.count() / rows * tiling.row_tiles;
  tiling.sweep_tiles = nest.columns.count() / columns * tiling.column_tiles;
  constexpr int64_t plenty = 64;
  if (splittable && tiling.row_groups < plenty) {
    tiling.parts = std::clamp<int64_t>(tiling.sweep_tiles / tiles_in_part, 1, 4 * plenty / tiling.row_groups);
  }
  return tiling;
}

/// The most elements in a tile of this code.
int64_t tile_capacity(const TileCode& code) {
  int64_t hot = 1;
  int64_t all = 1;
  for (std::size_t slot = 0; slot < code.slot_bytes.size(); ++slot) {
    if (code.slot_levels[slot] == Level::Element) hot += code.slot_bytes[slot];
    if (code.slot_levels[slot] != Level::Uniform) all += code.slot_bytes[slot];
  }
  const int64_t room = scratch_bytes - 8 * std::ssize(code.slot_of) - 24 * std::ssize(code.slot_bytes);
  const int64_t capacity = std::min({largest_tile, std::max<int64_t>(cached_bytes / hot, 256), room / all});
  return capacity >= 16 ? capacity / 16 * 16 : capacity;
}

class ProgramKernel final : public Kernel {
 public:
  ProgramKernel(const Op& op, LoopNest nest, TileCode code, const Tiling& tiling)
      : name_(op.name), nest_(std::move(nest)), code_(std::move(code)), tiling_(tiling) {
    std::size_t used = round_up(code_.slot_of.size() * sizeof(void*), 64);
    std::vector<std::size_t> slot_offsets;
    for (std::size_t slot = 0; slot < code_.slot_bytes.size(); ++slot) {
      const Level level = code_.slot_levels[slot];
      const int64_t count = level == Level::Uniform ? 1 : tiling.rows * (level == Level::Row ? 1 : tiling.columns);
      slot_offsets.push_back(used);
      used += round_up(count * code_.slot_bytes[slot], 16);
    }
    for (const int slot : code_.slot_of) offsets_.push_back(slot_offsets[slot]);
    for (const TileSweep& sweep : code_.sweeps) item_cost_ += std::ssize(sweep.body);
    item_cost_ *= tiling.rows * tiling.columns * std::max<int64_t>(tiling.sweep_tiles / tiling.parts, 1);
  }

  std::size_t workspace_bytes() const { return tiling_.parts == 1 ? 0 : partial_at(tiling_.row_groups, 0, 0) * 8; }

  void run(const Word* arguments, void* workspace) const override {
    auto* partials = static_cast<Word*>(workspace);
    parallel_for(tiling_.row_groups * tiling_.parts, item_cost_, [&](int64_t begin, int64_t end) {
      Worker worker(*this, arguments);
      for (int64_t item = begin; item < end; ++item) worker.run_item(item, partials);
    });
    if (tiling_.parts == 1 || code_.finish.empty()) return;
    Worker worker(*this, arguments);
    for (int64_t group = 0; group < tiling_.row_groups; ++group) worker.join_parts(group, partials);
  }

 private:
  int64_t partial_at(int64_t group, int64_t part, int64_t total) const {
    return ((group * tiling_.parts + part) * std::ssize(code_.sweeps[0].totals) + total) * tiling_.rows;
  }

  class Worker {
   public:
    Worker(const ProgramKernel& kernel, const Word* arguments)
        : kernel_(kernel), nest_(kernel.nest_), tiling_(kernel.tiling_), arguments_(arguments) {
      std::fill_n(row_offsets_.begin(), nest_.rows.strides.size(), 0);
      execute(kernel.code_.setup, Level::Uniform);
    }

    void run_item(int64_t item, Word* partials) {
      const bool whole = tiling_.parts == 1;
      const int64_t group = whole ? item : item / tiling_.parts;
      const int64_t part = whole ? 0 : item % tiling_.parts;
      const int64_t first = whole ? 0 : tiling_.sweep_tiles * part / tiling_.parts;
      const int64_t last = whole ? tiling_.sweep_tiles : tiling_.sweep_tiles * (part + 1) / tiling_.parts;
      rows_ = seek(nest_.rows, group, tiling_.row_tiles, tiling_.rows, row_offsets_);
      for (const TileSweep& sweep : kernel_.code_.sweeps) {
        begin_sweep(sweep);
        for (int64_t tile = first; tile < last; ++tile) {
          columns_ = seek(nest_.columns, tile, tiling_.column_tiles, tiling_.columns, column_offsets_);
          execute(sweep.body, Level::Element);
        }
      }
      if (whole) return execute(kernel_.code_.finish, Level::Row);
      int64_t number = 0;
      for (const TileTotal& total : kernel_.code_.sweeps[0].totals) {
        std::memcpy(partials + kernel_.partial_at(group, part, number++), at(total.totals), rows_ * sizeof(Word));
      }
    }

    void join_parts(int64_t group, const Word* partials) {
      rows_ = seek(nest_.rows, group, tiling_.row_tiles, tiling_.rows, row_offsets_);
      begin_sweep(kernel_.code_.sweeps[0]);
      int64_t number = 0;
      for (const TileTotal& total : kernel_.code_.sweeps[0].totals) {
        for (int64_t part = 0; part < tiling_.parts; ++part) {
          total.combine(at(total.totals), partials + kernel_.partial_at(group, part, number), rows_, 1);
        }
        ++number;
      }
      execute(kernel_.code_.finish, Level::Row);
    }

   private:
    using Offsets = std::array<int64_t, max_operands>;

    /// Moves each operand to a tile, and returns the tile's length.
    static int64_t seek(const Loops& loops, int64_t tile, int64_t tiles_in_line, int64_t length, Offsets& offsets) {
      const std::size_t outer_rank = loops.sizes.size() - 1;
      const int64_t line = outer_rank == 0 ? 0 : tile / tiles_in_line;
      const int64_t start = (tile - line * tiles_in_line) * length;
      for (std::size_t i = 0; i < loops.strides.size(); ++i) {
        offsets[i] = offset_at(line, loops.sizes, loops.strides[i], outer_rank) + start * loops.strides[i].back();
      }
      return std::min(length, loops.sizes.back() - start);
    }

    void*& at(int held) { return reinterpret_cast<void**>(scratch_.data())[held]; }
    void* own_tile(int held) { return at(held) = scratch_.data() + kernel_.offsets_[held]; }
    const void* argument(const TileStep& step, std::size_t i) { return step.args[i] < 0 ? nullptr : at(step.args[i]); }

    void begin_sweep(const TileSweep& sweep) {
      execute(sweep.before, Level::Row);
      for (const TileTotal& total : sweep.totals) {
        std::fill_n(static_cast<Word*>(own_tile(total.totals)), rows_, total.identity);
      }
    }

    Patch patch(Level level, int64_t row_stride, int64_t column_stride) const {
      if (level != Level::Element) return {1, 0, rows_, row_stride};
      const Patch lines = nest_.rows_adjacent ? Patch{columns_, column_stride, rows_, row_stride}
                                              : Patch{rows_, row_stride, columns_, column_stride};
      const bool one_line = lines.outer_stride == lines.inner * lines.inner_stride;
      return one_line ? Patch{1, 0, rows_ * columns_, lines.inner_stride} : lines;
    }
    Patch patch(Level level, const TileStep& step) const {
      return patch(level, nest_.rows.strides[step.operand].back(), nest_.columns.strides[step.operand].back());
    }
    int64_t offset(Level level, const TileStep& step) const {
      return row_offsets_[step.operand] + (level == Level::Element ? column_offsets_[step.operand] : 0);
    }
    void* memory(Level level, const TileStep& step) const {
      return arguments_[step.operand].pointer() + offset(level, step) * step.element_bytes;
    }
    bool works_in_place(Level level, const TileStep& step) const {
      if (!step.in_place) return false;
      const Patch lines = patch(level, step);
      return lines.outer == 1 && lines.inner_stride == 1;
    }

    void set_immediate(const TileStep& step) {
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

    void write_positions(Level level, const TileStep& step) {
      const Patch lines = patch(level, step);
      auto* tile = static_cast<int64_t*>(own_tile(step.target));
      for (int64_t line = 0; line < lines.outer; ++line) {
        int64_t position = arguments_[step.operand].integer + offset(level, step) + line * lines.outer_stride;
        for (int64_t i = 0; i < lines.inner; ++i, position += lines.inner_stride) *tile++ = position;
      }
    }

    void check_indices(const TileStep& step, int64_t count) {
      const auto* indices = static_cast<const int64_t*>(at(step.args[0]));
      const auto* sizes = static_cast<const int64_t*>(at(step.args[1]));
      auto* checked = static_cast<int64_t*>(own_tile(step.target));
      for (int64_t i = 0; i < count; ++i) {
        if (indices[i] < 0 || indices[i] >= sizes[i]) fail_index(kernel_.name_, indices[i], sizes[i]);
        checked[i] = indices[i];
      }
    }

    void execute(const std::vector<TileStep>& steps, Level level) {
      const int64_t count = level == Level::Element ? rows_ * columns_ : rows_;
      for (const TileStep& step : steps) {
        switch (step.kind) {
          case Kind::Immediate: set_immediate(step); break;
          case Kind::Position: write_positions(level, step); break;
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
            step.map(works_in_place(level, step) ? at(step.target) = memory(level, step) : own_tile(step.target),
                     argument(step, 0), argument(step, 1), argument(step, 2), count);
            break;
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

    alignas(64) std::array<std::byte, scratch_bytes> scratch_;  ///< The registers, then their tiles.
    const ProgramKernel& kernel_;
    const LoopNest& nest_;
    const Tiling& tiling_;
    const Word* arguments_;
    int64_t rows_ = 1;
    int64_t columns_ = 1;
    Offsets row_offsets_;
    Offsets column_offsets_;
  };

  std::string name_;
  LoopNest nest_;
  TileCode code_;
  Tiling tiling_;
  std::vector<std::size_t> offsets_;  ///< Of each register's own tile in the scratch memory.
  int64_t item_cost_ = 1;
};

/// One opcode over contiguous operands needs no tiles.
class DirectKernel final : public Kernel {
 public:
  DirectKernel(const TileStep& compute, const std::array<int, 3>& operands, int64_t count)
      : compute_(compute), operands_(operands), count_(count) {}

  static std::shared_ptr<Kernel> match(const LoopNest& nest, const TileCode& code) {
    if (nest.rows.count() != 1 || nest.columns.sizes.size() != 1 || code.sweeps.size() != 1) return nullptr;
    const std::vector<TileStep>& body = code.sweeps[0].body;
    const bool dense = std::ranges::all_of(nest.columns.strides, [](const Strides& steps) { return steps[0] == 1; });
    if (!dense || !code.setup.empty() || !code.finish.empty() || body.size() < 3) return nullptr;
    const TileStep& compute = body[body.size() - 2];
    if (compute.kind != Kind::Compute || !compute.in_place) return nullptr;
    std::array<int, 3> operands{};
    for (const TileStep& load : std::span(body).first(body.size() - 2)) {
      if (load.kind != Kind::Load || !load.in_place || load.element_bytes != compute.element_bytes) return nullptr;
      for (std::size_t i = 0; i < operands.size(); ++i) {
        if (compute.args[i] == load.target) operands[i] = load.operand;
      }
    }
    return std::make_shared<DirectKernel>(compute, operands, nest.columns.count());
  }

  void run(const Word* arguments, void* /*workspace*/) const override {
    parallel_for(count_, 2, [&](int64_t begin, int64_t end) {
      const auto at = [&](int operand) { return arguments[operand].pointer() + begin * compute_.element_bytes; };
      compute_.map(at(compute_.operand), at(operands_[0]), at(operands_[1]), at(operands_[2]), end - begin);
    });
  }

 private:
  TileStep compute_;
  std::array<int, 3> operands_;
  int64_t count_;
};

}  // namespace

Prepared prepare_program(const Op& op) {
  if (std::string reason = program_refusal(op); !reason.empty()) return {.refusal = std::move(reason)};
  if (argument_count(op) > max_operands) return {.refusal = text("more than {} operands", max_operands)};

  LoopNest nest(op);
  if (op.kind == OpKind::Map) nest.columns = nest.rows.split_innermost();
  // Values stay in their tiles between sweeps if a tile holds whole rows.
  for (const bool keep_elements : {true, false}) {
    const Schedule schedule(op, nest, keep_elements);
    TileCode code(op, nest, schedule, keep_elements);
    if (auto direct = DirectKernel::match(nest, code)) return {.kernel = std::move(direct)};
    const Tiling tiling = make_tiling(nest, tile_capacity(code), schedule.splittable());
    if (keep_elements && !schedule.splittable() && tiling.sweep_tiles > 1) continue;
    const auto kernel = std::make_shared<ProgramKernel>(op, std::move(nest), std::move(code), tiling);
    return {kernel, kernel->workspace_bytes()};
  }
  __builtin_unreachable();
}

}  // namespace tenon::detail::cpu
