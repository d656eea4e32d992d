// Rows of a few elements, such as vectors in space or the copies of a pixel, as a map with an operand for each. A
// thread then takes whole rows, and shares no totals with others.

#include "kernels/cuda/recipe.hpp"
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

bool suits_unrolling(const Op& op) {
  constexpr int64_t large = 1 << 20;
  constexpr int64_t most_columns = 4;
  constexpr int64_t most_instructions = 400;
  const int64_t columns = reduced_count(op.shape, op.reduced_axes);
  return (op.kind == OpKind::Reduce || op.kind == OpKind::Rows) && columns <= most_columns &&
         element_count(op.shape) > large && columns * std::ssize(op.program->code) <= most_instructions &&
         std::ranges::none_of(op.outputs, [](const Operand& output) { return output.table.has_value(); });
}

}  // namespace

bool add_unrolled_rows(Recipe& recipe, const Op& op, Slots slots) {
  if (!suits_unrolling(op)) return false;
  const Loops columns = LoopNest(op).columns;
  Op map{{}, OpKind::Map, op.name, reduced_shape(op.shape, op.reduced_axes)};
  std::vector<Slot> map_slots;
  std::vector<int64_t> copies;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    Operand operand = operand_at(op, i);
    operand.shape = map.shape;
    const int64_t unit = argument_step(operand.source, operand.dtype);
    copies.push_back(columns.moves(i) ? columns.count() : 1);
    for (int64_t column = 0; column < copies.back(); ++column) {
      (i < op.inputs.size() ? map.inputs : map.outputs).push_back(operand);
      map_slots.push_back(slots[i]);
      map_slots.back().shift += offset_at(column, columns.sizes, columns.strides[i], columns.sizes.size()) * unit;
    }
  }
  map.program =
      *remembered(Form(op).add(copies, columns.count()), [&] { return unrolled(op, copies, columns.count()); });
  add_program(recipe, map, map_slots);
  return true;
}

}  // namespace tenon::detail::cuda
