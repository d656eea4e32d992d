// Short rows, such as vectors in space or the scores of a few classes, as a map with an operand for each element. A
// thread then takes whole rows, and shares no totals with others.

#include "kernels/cuda/traversal.hpp"
#include "kernels/ir/memo.hpp"
#include "kernels/ir/program_builder.hpp"

#include <algorithm>

namespace tenon::detail::cuda {
namespace {

using std::int64_t;

int folded(ProgramBuilder& builder, const Instruction& reduction, std::span<const int> terms) {
  const Opcode opcode = reduction.opcode == Opcode::ReduceSum    ? Opcode::Add
                        : reduction.opcode == Opcode::ReduceProd ? Opcode::Mul
                        : reduction.opcode == Opcode::ReduceMin  ? Opcode::Min
                                                                 : Opcode::Max;
  // A sum of negative zeros is a positive one.
  int total = opcode == Opcode::Add
                  ? builder.add({opcode, reduction.type, {builder.constant(0, reduction.type), terms[0]}})
                  : terms[0];
  for (const int term : terms.subspan(1)) total = builder.add({opcode, reduction.type, {total, term}});
  return total;
}

/// Operand `i` has become `copies[i]` operands: one, or one for each of the `columns`.
std::shared_ptr<const Program> unrolled(const Op& op, const std::vector<int64_t>& copies, int64_t columns) {
  std::vector<int64_t> firsts{0};
  for (const int64_t count : copies) firsts.push_back(firsts.back() + count);
  // The builder shares what is the same in all columns.
  ProgramBuilder builder;
  std::vector<std::vector<int>> values;
  for (const Instruction& instruction : op.program->code) {
    std::vector<int> own;
    for (int64_t column = 0; column < columns; ++column) {
      Instruction copy = instruction;
      for (int i = 0; i < backend::arity(copy.opcode); ++i) copy.args.at(i) = values[copy.args.at(i)][column];
      if (copy.opcode == Opcode::Input) copy.immediate = {firsts[operand_of(copy)] + column % copies[operand_of(copy)]};
      own.push_back(backend::is_reduction(copy.opcode) ? folded(builder, copy, values[instruction.args[0]])
                                                       : builder.add(copy));
    }
    values.push_back(std::move(own));
  }
  std::vector<int> outputs;
  for (std::size_t i = 0; i < op.outputs.size(); ++i)
    std::copy_n(values[op.program->outputs[i]].begin(), copies[op.inputs.size() + i], std::back_inserter(outputs));
  return builder.finish(outputs);
}

bool has_dense_rows(const LoopNest& nest, std::size_t operand) {
  return nest.columns.strides[operand] == Strides{1} && nest.rows.strides[operand] == Strides{nest.columns.count()};
}

/// Longer rows gain only if they lie along memory, and not at 16, where packs fill their lanes.
bool suits_longer_rows(const Op& op, const LoopNest& nest) {
  if (nest.rows_adjacent || nest.columns.sizes.size() > 1 || nest.columns.count() == 16) return false;
  for (std::size_t i = 0; i < argument_count(op); ++i) {
    const bool writes_elements = i >= op.inputs.size() && nest.columns.moves(i);
    if (operand_at(op, i).table || (writes_elements && !has_dense_rows(nest, i))) return false;
  }
  return true;
}

bool suits_unrolling(const Op& op) {
  constexpr int64_t large = 1 << 20;
  constexpr int64_t few_columns = 4;
  constexpr int64_t most_columns = 31;
  constexpr int64_t most_instructions = 800;
  constexpr int64_t most_operands = 192;
  const int64_t columns = reduced_count(op.shape, op.reduced_axes);
  if ((op.kind != OpKind::Reduce && op.kind != OpKind::Rows) || columns > most_columns ||
      element_count(op.shape) <= large || columns * std::ssize(op.program->code) > most_instructions ||
      std::ranges::any_of(op.outputs, [](const Operand& output) { return output.table.has_value(); }))
    return false;
  const LoopNest nest(op);
  int64_t operands = 0;
  for (std::size_t i = 0; i < argument_count(op); ++i) operands += nest.columns.moves(i) ? columns : 1;
  return operands <= most_operands && (columns <= few_columns || suits_longer_rows(op, nest));
}

}  // namespace

bool add_unrolled_rows(Recipe& recipe, const Op& op, Slots slots) {
  if (!suits_unrolling(op)) return false;
  const LoopNest nest(op);
  const Loops& columns = nest.columns;
  Op map{{}, OpKind::Map, op.name, reduced_shape(op.shape, op.reduced_axes)};
  std::vector<Slot> map_slots;
  std::vector<int64_t> copies;
  std::vector<std::size_t> interleaved;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    Operand operand = operand_at(op, i);
    operand.shape = map.shape;
    const int64_t unit = argument_step(operand.source, operand.dtype);
    copies.push_back(columns.moves(i) ? columns.count() : 1);
    // From four columns on, a thread's own stores are slower than a warp's through shared memory.
    if (i >= op.inputs.size() && copies.back() >= 4 && has_dense_rows(nest, i)) interleaved.push_back(map_slots.size());
    for (int64_t column = 0; column < copies.back(); ++column) {
      (i < op.inputs.size() ? map.inputs : map.outputs).push_back(operand);
      map_slots.push_back(slots[i]);
      map_slots.back().shift += offset_at(column, columns.sizes, columns.strides[i], columns.sizes.size()) * unit;
    }
  }
  map.program =
      *remembered(Form(op).add(copies, columns.count()), [&] { return unrolled(op, copies, columns.count()); });
  if (nest.rows.sizes.size() > 1 || !program_refusal(map).empty()) {
    add_program(recipe, map, map_slots);
    return true;
  }
  TraversalGeometry geometry(map, recipe.card, true);
  if (geometry.width > 1) interleaved.clear();
  for (const std::size_t first : interleaved) {
    const auto bytes = static_cast<int64_t>(element_size(operand_at(map, first).dtype));
    geometry.shared_bytes = std::max(geometry.shared_bytes, columns.count() * bytes * block_threads);
  }
  geometry.interleaved = std::move(interleaved);
  geometry.row_length = columns.count();
  add_traversal(recipe, map, geometry, map_slots);
  return true;
}

}  // namespace tenon::detail::cuda
