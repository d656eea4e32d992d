#pragma once

// A program as steps over tiles that stay in the L1 cache.

#include "kernels/cpu/map/vector_loops.hpp"
#include "kernels/ir/schedule.hpp"

#include <optional>
#include <vector>

namespace tenon::detail::cpu {

constexpr int register_bytes(DType type) { return type == float32 || type == bool_ ? 4 : 8; }

/// Neighbouring cache lines of an operand.
struct Prefetch {
  int operand;
  int element_bytes;
  bool is_written;
  std::int64_t offset;  ///< In bytes, from its place in the current tile.
  std::int64_t lines = 1;
};

inline constexpr std::size_t most_paced_prefetches = 16;

/// A tile's lines are its rows, or its columns if the rows are adjacent. A chain needs no copies of what they repeat.
enum class LoadedPart : std::uint8_t { All, FirstLine, FirstOfEachLine };

/// What a translation may count on in each tile.
struct TileForm {
  bool has_one_row = false;    ///< A row's values serve as numbers, and are not spread.
  bool goes_by_lines = false;  ///< Lines are long enough for chains to take them one by one, and there are no planes.
  bool has_long_rows = false;  ///< Chains add them up faster than a loop of their own.
  bool holds_rows = false;  ///< They lie whole in it one after another, and are long enough for the loop of a softmax.
};

/// One call of a vector loop over a tile. Registers point at tiles: their own slot's, or an operand's memory.
struct TileStep {
  enum class Kind : std::uint8_t {
    Immediate,   ///< One constant or scalar argument.
    Load,        ///< From `operand`.
    Take,        ///< From the table `operand`, at the indices in `args[0]`.
    Position,    ///< The coordinates of `operand`.
    Mark,        ///< 1 where those equal the row's number in `args[0]`, and 0 elsewhere.
    Pick,        ///< Adds the elements of `args[1]` that `Mark` would mark to the totals in `target`.
    Compute,     ///< `map` over `args`.
    Fetching,    ///< `fetching` over `args[0]`.
    Choose,      ///< `choice` over `args`.
    Place,       ///< Points `target` at its tile, for the next chain to fill.
    Chain,       ///< `chain` over `links`.
    CheckIndex,  ///< The opcode of that name.
    Spread,      ///< Repeats a per-row or uniform register.
    Reduce,      ///< Folds `args[0]` into the totals in `target`.
    Moments,     ///< From the terms and origins in `args`, to the totals in `target` and in the third argument.
    Softmax,     ///< `softmax` over the rows of `args[0]`.
    Store,       ///< `args[0]` to `operand`.
  };

  Kind kind = Kind::Compute;
  DType type = float32;
  Level from = Level::Row;  ///< Of what a spread repeats, or of the indices of a take or a mark.
  bool in_place = false;    ///< May use the operand's memory as the tile, where that is dense.
  bool is_kept = false;     ///< A load or spread whose tile often serves the next one too, and so lasts for its sweep.
  bool takes_planes = false;   ///< Its indices do not change along the innermost loop of the rows.
  bool goes_by_lines = false;  ///< A chain that tells a tile's lines apart.
  LoadedPart part = LoadedPart::All;
  int target = -1;
  std::array<int, 4> args{-1, -1, -1, -1};
  int operand = -1;
  int index_operand = -1;  ///< For a take, the input that holds an index for each row, if one does.
  int element_bytes = 0;
  std::uint64_t read_later = 0;  ///< A bit for each input that an output written in place must not be.
  Word immediate{};
  Opcode opcode = Opcode::Constant;
  unsigned singles = 0;  ///< A bit for each argument that is one value for the whole tile.
  MapLoop map = nullptr;
  FetchingLoop fetching = nullptr;
  ChoiceLoop choice = nullptr;
  CopyLoop copy = nullptr;
  TakeLoop take = nullptr;
  ReduceLoop reduce = nullptr;
  ChainLoop chain = nullptr;
  const SoftmaxLoops* softmax = nullptr;
  std::vector<Link> links{};
  std::vector<Prefetch> prefetches{};  ///< Started before the step.
  std::vector<Prefetch> paced{};       ///< Started bit by bit, by links of a chain or by a long loop.
};

/// The running totals of one reduction.
struct TileTotal {
  int reduction;  ///< Its number, counted through all sweeps.
  int totals;
  Word identity;
  CopyLoop fill;
  ReduceLoop combine;  ///< Folds in the totals of another part of the rows.
};

struct TileSweep {
  std::vector<TileStep> before;  ///< Over the tile's rows.
  std::vector<TileStep> body;    ///< Over each tile of those rows.
  std::vector<TileTotal> totals;
};

/// A value for each element that a later sweep reads.
struct Carried {
  int held;
  std::size_t sweep;  ///< The one that makes it.
};

/// For a program whose first two sweeps can be an online softmax.
struct SoftmaxShift {
  int held;
  int reduction;  ///< Among the partial results, each part's shift has the place of one more reduction.
};

/// In a sweep, as far as can be told before their size is chosen.
inline bool has_many_tiles(const LoopNest& nest) { return nest.columns.count() > (nest.rows_adjacent ? 4 : 256); }

/// Whether an operand is positions that go up by one along a tile's rows, and are the same in each.
inline bool counts_columns(const Op& op, const LoopNest& nest, std::size_t operand) {
  return operand_at(op, operand).source == Source::Position && !nest.rows_adjacent && !nest.rows.moves(operand) &&
         nest.columns.strides[operand].back() == 1;
}

/// A schedule as calls of vector loops, with registers sharing slots so that the tiles stay in L1.
struct TileCode {
  /// For `translated`, whose key must hold all that this and the schedule ask of `op` and `nest`.
  TileCode(const Op& op, const LoopNest& nest, const Schedule& schedule, TileForm tile_form);

  const VectorLoops* loops;
  TileForm form;
  std::vector<TileStep> setup;  ///< Uniform values: computed on one element, then spread once for all tiles.
  std::vector<TileSweep> sweeps;
  std::vector<TileStep> finish;
  std::vector<Carried> carried;
  std::optional<SoftmaxShift> shift;
  bool takes_softmax = false;  ///< In one step, which counts on `TileForm::holds_rows`.
  /// Its prefetches are one tile further along the rows, so the last tile's go to the start of the next rows.
  bool prefetches_wrap = false;
  std::uint64_t streamed = 0;  ///< A bit for each output that is written past the caches.
  int reductions = 0;
  std::vector<int> slot_of;  ///< For each register.
  std::vector<Level> slot_levels;
  std::vector<int> slot_bytes;  ///< For each element.
};

}  // namespace tenon::detail::cpu
