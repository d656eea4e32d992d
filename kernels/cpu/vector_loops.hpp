#pragma once

#include <tenon/backend/program.hpp>

#include <cstdint>

namespace tenon::detail::cpu {

/// A rectangle of strided memory. In a tile it is packed densely, with `inner` running fastest.
struct Patch {
  std::int64_t outer;
  std::int64_t outer_stride;
  std::int64_t inner;
  std::int64_t inner_stride;
};

/// Tiles hold register types; a bool takes 32 bits there, to match a float's lanes. `out` may be an argument.
using MapLoop = void (*)(void* out, const void* a, const void* b, const void* c, std::int64_t count);
using CopyLoop = void (*)(void* to, const void* from, const Patch& patch);
/// Folds a tile into one total for each row: a double for the floating types, else an int64.
using ReduceLoop = void (*)(void* totals, const void* tile, std::int64_t rows, std::int64_t columns);

/// Copies or adds contiguous lines of floats or doubles. Steps are in elements.
using LineLoop = void (*)(void* to, std::int64_t to_step, const void* from, std::int64_t from_step, std::int64_t lines,
                          std::int64_t length);

/// Finds the loops of one instruction set.
struct VectorLoops {
  /// `argument` is the type of the instruction's last argument.
  MapLoop (*map)(const backend::Instruction& instruction, DType argument);
  /// For arguments of which some, one bit each in `singles`, hold one value for all elements. Null if there is none.
  MapLoop (*map_with_singles)(backend::Opcode opcode, DType argument, unsigned singles);
  CopyLoop (*load)(DType dtype);
  CopyLoop (*store)(DType dtype);
  ReduceLoop (*reduce)(backend::Opcode opcode, DType type, bool rows_adjacent);
  LineLoop (*lines)(DType dtype, bool adds);
  /// Fills a tile with `first` plus the offset of each element of the patch.
  void (*positions)(std::int64_t* tile, std::int64_t first, const Patch& patch);
};

extern const VectorLoops baseline_loops;
extern const VectorLoops avx2_loops;
extern const VectorLoops avx512_loops;

}  // namespace tenon::detail::cpu
