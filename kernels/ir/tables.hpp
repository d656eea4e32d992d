#pragma once

// Gathers and scatters as maps, in which the indexed operand is a table.

#include "kernels/ir/loop_nest.hpp"
#include "kernels/ir/program_builder.hpp"

#include <algorithm>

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

// A row of a map is all that has one position on its first axis.

inline bool has_dense_rows(const Op& map, const Operand& x) {
  const Strides dense = contiguous_strides(map.shape);
  for (std::size_t axis = 1; axis < map.shape.size(); ++axis) {
    if (map.shape[axis] > 1 && x.strides[axis] != dense[axis]) return false;
  }
  return true;
}

inline bool is_same_along_rows(const Op& map, const Operand& x) {
  for (std::size_t axis = 1; axis < map.shape.size(); ++axis) {
    if (map.shape[axis] > 1 && x.strides[axis] != 0) return false;
  }
  return true;
}

inline bool has_index_for_each_row(const Op& map, const Operand& x) {
  return x.source == Source::Memory && x.dtype == int64 && !x.table && is_same_along_rows(map, x);
}

/// Whether it is a map that only adds dense rows of reals, of a cache line or more, to a table. None of its tables
/// may move from row to row.
inline bool adds_whole_rows(const Op& op) {
  if (op.kind != OpKind::Map || op.outputs.size() != 1 || op.shape.size() < 2 || element_count(op.shape) == 0)
    return false;
  const std::vector<Instruction>& code = op.program->code;
  const Instruction& put = code[op.program->outputs[0]];
  if (put.opcode != Opcode::PutAdd || code[put.args[1]].opcode != Opcode::Input) return false;
  const Operand& table = op.outputs[0];
  const auto moves = [](const Operand& x) { return x.table && x.strides[0] != 0; };
  return has_index_for_each_row(op, op.inputs[operand_of(code[put.args[1]])]) && has_dense_rows(op, table) &&
         table.dtype == put.type && is_floating_point(put.type) &&
         element_count(op.shape) / op.shape[0] * element_size(put.type) >= 64 && !moves(table) &&
         std::ranges::none_of(op.inputs, moves);
}

}  // namespace tenon::detail
