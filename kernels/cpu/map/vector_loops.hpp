#pragma once

// The vector loops of the opcodes, for one instruction set.

#include <tenon/backend/program.hpp>

#include <cstddef>
#include <cstdint>

namespace tenon::detail::cpu {

/// In elements, except for transposing maps and for tiles that go by lines.
inline constexpr std::int64_t largest_tile = 1024;

/// A rectangle of strided memory. In a tile it is packed densely, with `inner` running fastest.
struct Patch {
  std::int64_t outer;
  std::int64_t outer_stride;
  std::int64_t inner;
  std::int64_t inner_stride;
};

/// Tiles hold register types; a bool takes 32 bits there, to match a float's lanes. `out` may be an argument.
using MapLoop = void (*)(void* out, const void* a, const void* b, const void* c, std::int64_t count);
/// A costly function of floats, which meanwhile fetches `bytes` from `ahead`.
using FetchingLoop = void (*)(float* out, const float* x, std::int64_t count, const char* ahead, std::int64_t bytes);
/// Compares the first two arguments, and gives the third where that holds and else the fourth. `singles` has a bit for
/// each that is one value for all elements.
using ChoiceLoop = void (*)(void* out, const void* const* arguments, unsigned singles, std::int64_t count);
using CopyLoop = void (*)(void* to, const void* from, const Patch& patch);

/// What moves each element of a patch along a table's axis. They have been checked.
struct TableIndices {
  const std::int64_t* indices;
  std::int64_t stride;     ///< Of that axis.
  std::int64_t line_step;  ///< From the indices of one line of the patch to those of the next.
  bool is_one_a_line;
};
using TakeLoop = void (*)(void* tile, const void* table, const Patch& patch, const TableIndices& at);

/// Folds a tile into one total for each row: a double for the floating types, else an int64.
using ReduceLoop = void (*)(void* totals, const void* tile, std::int64_t rows, std::int64_t columns);

/// Adds each float's distance from its row's origin to one total, and the square of that to another. Meanwhile it
/// fetches as many bytes from `ahead` as the tile has.
using MomentsLoop = void (*)(double* sums, double* squares, const float* tile, const double* origins, std::int64_t rows,
                             std::int64_t columns, const char* ahead);

/// One action of a chain on its running value, which stays in the processor's registers. None is contracted with the
/// next, so a chain rounds as its separate loops do.
struct Link {
  enum class Action : std::uint8_t {
    Take,  ///< Starts again from the tile.
    TakeNumber,
    Keep,   ///< Writes the tile.
    Sum,    ///< Adds each line to its total, which is a double.
    Fetch,  ///< Starts to load its share of some cache lines.
    FetchToWrite,
    Negate,
    Root,
    Square,
    AddTile,
    AddNumber,
    SubtractTile,
    SubtractNumber,
    SubtractFromTile,
    SubtractFromNumber,
    MultiplyByTile,
    MultiplyByNumber,
    DivideByTile,
    DivideByNumber,
    DivideIntoTile,
    DivideIntoNumber,
    AtLeastNumber,
    AtMostNumber,
    NumberAtLeast,  ///< The number is the first argument, which matters between zeros of either sign.
    NumberAtMost,
    End,
  };

  Action action;
  int held = -1;  ///< The register of the tile, number or totals, or the place in `ahead` of what to fetch.
  int pace = 0;   ///< The cache lines to fetch for each `1 << pace_bits` elements.
  /// For a tile, that it has only one line, which serves all. For a number, that each line has its own.
  bool is_by_lines = false;
};
inline constexpr int pace_bits = 16;

struct ChainCall {
  const Link* links;  ///< The last is `End`.
  void* const* registers;
  const char* const* ahead;
};
using ChainLoop = void (*)(const ChainCall& chain, std::int64_t lines, std::int64_t width);

/// What a loop fetches while it computes: from each of some lines, as many bytes as a line of its tile has.
struct FetchedLines {
  const char* first;
  std::int64_t count;
  std::int64_t step;
};

/// Of the rows that successive elements belong to. They repeat, and a vector may be read from any place in the period.
struct SoftmaxTotals {
  const float* maxima;
  const float* normalizers;  ///< The reciprocals of the sums, or their logarithms.
  std::int64_t period;
};

struct SoftmaxLoops {
  /// For rows that follow each other. `out` may be `x`. Meanwhile it fetches as much from `ahead`.
  void (*along)(float* out, const float* x, std::int64_t rows, std::int64_t length, const float* ahead);
  /// In place, down each column of a patch.
  void (*across)(float* tile, const Patch& patch, const FetchedLines& ahead);
  /// Down each column, raises the maximum, and keeps the sum of exp(x - maximum) in step.
  void (*add_to_totals)(float* maxima, double* sums, const float* x, const Patch& patch);
  void (*write)(float* out, const float* x, std::int64_t count, const SoftmaxTotals& totals, const float* ahead,
                bool streams);
};

/// Finds the loops of one instruction set.
struct VectorLoops {
  /// `argument` is the type of the instruction's last argument.
  MapLoop (*map)(const backend::Instruction& instruction, DType argument);
  /// For arguments of which some, one bit each in `singles`, hold one value for all elements. Null if there is none.
  MapLoop (*map_with_singles)(backend::Opcode opcode, DType argument, unsigned singles);
  /// Null for an opcode that has none.
  FetchingLoop (*fetching)(backend::Opcode opcode);
  ChoiceLoop (*choice)(backend::Opcode comparison, DType type);
  /// The first argument plus the rounded product of the others, of which the last may be one value.
  MapLoop (*add_products)(DType type, bool is_single);
  ChainLoop (*chain)(DType type);
  CopyLoop (*load)(DType dtype);
  CopyLoop (*store)(DType dtype);
  /// Writes to memory without reading it into the caches first. `finish_streaming` must follow on that thread.
  void (*stream)(std::byte* to, const std::byte* from, std::int64_t bytes);
  TakeLoop (*take)(DType dtype);
  /// Whether all lie in [0, size).
  bool (*are_below)(const std::int64_t* indices, std::int64_t count, std::int64_t size);
  ReduceLoop (*reduce)(backend::Opcode opcode, DType type, bool rows_adjacent);
  /// From positions, one salt and one threshold.
  MapLoop dropout_mask;
  MomentsLoop moments_along;
  MomentsLoop moments_across;
  SoftmaxLoops softmax;
  SoftmaxLoops log_softmax;
  /// Fills a tile with `first` plus the offset of each element of the patch.
  void (*positions)(std::int64_t* tile, std::int64_t first, const Patch& patch);
};

extern const VectorLoops baseline_loops;
extern const VectorLoops avx2_loops;
extern const VectorLoops avx512_loops;

}  // namespace tenon::detail::cpu
