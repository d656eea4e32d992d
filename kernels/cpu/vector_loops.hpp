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

/// Finds the loops of one instruction set.
struct VectorLoops {
  /// `argument` is the type of the instruction's last argument.
  MapLoop (*map)(const backend::Instruction& instruction, DType argument);
  CopyLoop (*load)(DType dtype);
  CopyLoop (*store)(DType dtype);
  ReduceLoop (*reduce)(backend::Opcode opcode, DType type, bool rows_adjacent);
};

extern const VectorLoops baseline_loops;
extern const VectorLoops avx2_loops;
extern const VectorLoops avx512_loops;

}  // namespace tenon::detail::cpu
