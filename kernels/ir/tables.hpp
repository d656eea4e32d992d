#pragma once

// Gathers and scatters as maps, in which the indexed operand is a table.

#include "kernels/ir/loop_nest.hpp"
#include "kernels/ir/program_builder.hpp"

namespace tenon::detail {

/// The map that does a `Gather` or `Scatter` of `dtype`, over the same operands. `name` must outlive it.
inline std::shared_ptr<Program> indexing_program(OpKind kind, bool accumulate, DType dtype, const char* name) {
  const DType type = backend::register_type(dtype);
  const Opcode put = accumulate ? Opcode::PutAdd : Opcode::Put;
  ProgramBuilder builder;
  const int source = builder.input(0, type);
  const int index = builder.input(1, int64);
  const int result = builder.add({kind == OpKind::Gather ? Opcode::Take : put, type, {source, index}, Word::of(name)});
  return builder.finish({&result, 1});
}

/// Turns `axis` of an operand into its table axis, which leaves it repeated along that axis of `domain`.
template <class Indexed>
void make_table(Indexed& operand, std::size_t axis, const Shape& domain) {
  operand.table = {operand.shape[axis], operand.strides[axis]};
  operand.shape = domain;
  operand.strides[axis] = 0;
}

}  // namespace tenon::detail
