#pragma once

// The interpreter of tile code.

#include "kernels/cpu/gemm/gemm.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/map/tiling.hpp"

#include <tuple>

namespace tenon::detail::cpu {

/// A program, ready to be interpreted.
struct TiledProgram {
  /// Operands before `first_fetched` are in cache.
  TiledProgram(const Op& op, LoopNest loops, std::shared_ptr<const TileCode> translation, Tiling tiles,
               std::size_t first_fetched);

  LoopNest nest;
  Tiling tiling;
  std::shared_ptr<const TileCode> code;    ///< Small sizes share one, which so stays in cache while they change.
  std::vector<backend::TableAxis> tables;  ///< For each input, if any has one.
  std::string name;

  /// Where the totals of one reduction for a part of a row group lie among the partial results.
  std::int64_t partial_at(std::int64_t group, std::int64_t part, int reduction) const {
    return ((group * tiling.parts + part) * code->reductions + reduction) * tiling.rows;
  }
};

/// Interprets a program over tiles: a few rows by a few columns, small enough to stay in L1.
class TileWorker : Scope {
 public:
  TileWorker(const TiledProgram& program, const Word* arguments);
  ~TileWorker();

  void run_group(std::int64_t group);
  // Rows that are cut into parts go one sweep at a time: all parts, then the join, which leaves its totals as part 0's.
  void run_part(const TileSweep& sweep, std::int64_t group, std::int64_t part, Word* partials);
  void join_parts(const TileSweep& sweep, std::int64_t group, Word* partials);
  /// For a map with one loop of each kind, from the arguments on. The first operand's rows are `first_row_step` apart.
  void run_block(std::int64_t rows, std::int64_t columns, std::int64_t first_row_step);

 private:
  using PerOperand = std::array<std::int64_t, max_operands>;

  void*& at(int held) { return reinterpret_cast<void**>(scratch_.data())[held]; }
  void* own_tile(int held) {
    const Tiling::Home home = tiling_.homes[held];
    return at(held) = (home.is_carried ? carried_ : scratch_.data()) + home.offset;
  }
  const backend::TableAxis& table_of(const TileStep& take) const { return program_.tables[take.operand]; }
  const void* argument(const TileStep& step, std::size_t i) { return step.args[i] < 0 ? nullptr : at(step.args[i]); }

  /// `count` patches of an operand, `stride` apart, that follow each other in a tile.
  struct Patches {
    Patch each;
    std::int64_t count = 1;
    std::int64_t stride = 0;

    std::int64_t area() const { return each.outer * each.inner; }
  };

  Patch lines_of_tile(std::int64_t row_stride, std::int64_t column_stride) const;
  std::int64_t plane_step(int operand) const;
  Patches patches_of_planes(Level level, int operand) const;
  Patches patches_of_fold(Level level, int operand) const;
  Patches patches(Level level, const TileStep& step) const;
  std::int64_t offset(Level level, const TileStep& step) const;
  void* memory(Level level, const TileStep& step) const;
  bool works_in_place(const TileStep& step) const;
  void* place(Level level, const TileStep& step);

  void seek_group(std::int64_t group);
  void fold_totals(const TileSweep& sweep);
  void begin_sweep(const TileSweep& sweep);
  /// Begins `sweep` from the joined totals of those before it.
  void resume(const TileSweep& sweep, std::int64_t group, const Word* partials);
  void run_tile(const TileSweep& sweep);
  /// Points the registers that earlier sweeps have left at this tile's values, and notes those that this one leaves.
  void run_carrying_tile(const TileSweep& sweep, std::int64_t tile);
  void run_tiles(const TileSweep& sweep, std::int64_t first, std::int64_t last);
  /// Both sweeps of an online softmax. It leaves the sums for the shifts that it has `used` last.
  void run_stretches(std::int64_t first, std::int64_t last, float* used);
  float* shifts() { return static_cast<float*>(at(program_.code->shift->held)); }
  void save_totals(const TileSweep& sweep, std::int64_t group, std::int64_t part, Word* partials);
  void set_immediate(const TileStep& step);
  void write_positions(Level level, const TileStep& step);
  /// Visits the row and the place in the tile of each element that a `Mark` or a `Pick` is about.
  template <class Visit>
  void for_each_marked(const TileStep& step, const Visit& visit);
  void mark(const TileStep& step);
  void pick(const TileStep& step);
  void load(Level level, const TileStep& step);
  void spread(const TileStep& step);
  void require_below(const char* op, const std::int64_t* indices, std::int64_t count, std::int64_t size) const;
  void store(Level level, const TileStep& step);
  void stream(const TileStep& step);
  void take(Level level, const TileStep& step);
  void take_rows(const TileStep& step);
  void take_columns(const TileStep& step);
  void fetch_next_rows(const TileStep& step) const;
  void check_indices(const TileStep& step, std::int64_t count);
  void add_moments(const TileStep& step);
  void take_softmax(const TileStep& step);
  const char* first_line(const Prefetch& run) const;
  void run_chain(const TileStep& step, std::int64_t count);
  void execute(const std::vector<TileStep>& steps, Level level);

  alignas(64) std::array<std::byte, tile_scratch_bytes> scratch_;  ///< The registers, then their tiles.
  const TiledProgram& program_;
  const Tiling& tiling_;
  const Word* arguments_;
  std::size_t operands_;
  std::uint64_t streamed_ = 0;  ///< As `TileCode`'s, less the outputs that are inputs too, and so are in cache.
  std::int64_t rows_ = 1;
  std::int64_t columns_ = 1;
  std::int64_t planes_ = 1;
  std::int64_t rows_after_ = 0;   ///< Those after the tile's whose operands may be read ahead.
  std::byte* carried_ = nullptr;  ///< The current tile's.
  std::byte* all_carried_ = nullptr;
  PerOperand row_steps_;
  PerOperand column_steps_;
  PerOperand row_offsets_;
  PerOperand column_offsets_;
  // What tells whether a step that `is_kept` still has its values.
  std::tuple<const TileSweep*, std::int64_t, std::int64_t> last_tile_{};  ///< Its sweep, rows and columns.
  std::array<const void*, max_operands> kept_from_;
  bool is_like_last_tile_ = false;
  bool has_same_rows_ = false;
  bool fetches_next_rows_ = false;
};

}  // namespace tenon::detail::cpu
