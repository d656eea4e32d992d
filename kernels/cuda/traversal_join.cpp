// Finishes a reduction across memory, whose blocks have each totalled a part of the columns.

#include "kernels/cuda/traversal.hpp"
#include "kernels/ir/memo.hpp"

namespace tenon::detail::cuda {
namespace {

Shape join_shape(const TraversalGeometry& geometry) {
  Shape shape = geometry.nest.rows.sizes;
  shape.back() = geometry.plan.packed_length;
  shape.push_back(geometry.plan.parts);
  return shape;
}

struct JoinProgram {
  /// The partial totals are numbered after the op's `input_count`.
  JoinProgram(const Schedule& schedule, std::size_t input_count) {
    ProgramBuilder builder;
    std::vector<int> values;
    for (Instruction instruction : schedule.program.code) {
      if (schedule.levels[values.size()] == Level::Element) {
        values.push_back(-1);
        continue;
      }
      for (int i = 0; i < backend::arity(instruction.opcode); ++i)
        instruction.args.at(i) = values[instruction.args.at(i)];
      if (backend::is_reduction(instruction.opcode))
        instruction.args[0] = builder.input(input_count++, instruction.type);
      values.push_back(builder.add(instruction));
    }
    std::vector<int> outputs;
    for (const std::size_t output : schedule.row_outputs) outputs.push_back(values[schedule.program.outputs[output]]);
    const std::shared_ptr<Program> made = builder.finish(outputs);
    inputs = compact_inputs(*made);
    program = made;
  }

  std::shared_ptr<const Program> program;
  std::vector<std::size_t> inputs;
};

}  // namespace

Strides partial_strides(const TraversalGeometry& geometry) {
  Shape padded = join_shape(geometry);
  padded.back() = static_cast<std::int64_t>(round_up(padded.back(), 4));
  return contiguous_strides(padded);
}

void add_join(Recipe& recipe, const Op& op, const TraversalGeometry& geometry, Slots slots, Slots partials) {
  const Schedule& schedule = geometry.schedule;
  if (schedule.row_outputs.empty()) return;
  Form form(op);
  form.add(schedule.levels, schedule.row_outputs);
  const auto code = remembered(form, [&] { return JoinProgram(schedule, op.inputs.size()); });
  Op join{{}, OpKind::Reduce, op.name, join_shape(geometry), code->program};
  join.reduced_axes = axis_bit(join.shape.size() - 1);
  std::vector<Slot> join_slots;
  const auto for_each_row = [&](std::size_t position) {
    Operand operand = operand_at(op, position);
    operand.shape = join.shape;
    operand.strides = geometry.nest.rows.strides[position];
    operand.strides.push_back(0);
    join_slots.push_back(slots[position]);
    return operand;
  };
  for (const std::size_t input : code->inputs) {
    if (input < op.inputs.size()) {
      join.inputs.push_back(for_each_row(input));
      continue;
    }
    const std::size_t number = input - op.inputs.size();
    const DType type = schedule.program.code[schedule.sweeps[0].reductions[number]].type;
    join.inputs.push_back({Source::Memory, type, join.shape, partial_strides(geometry)});
    join_slots.push_back(partials[number]);
  }
  for (const std::size_t output : schedule.row_outputs) join.outputs.push_back(for_each_row(op.inputs.size() + output));
  add_traversal(recipe, join, TraversalGeometry(join, recipe.card), join_slots);
}

}  // namespace tenon::detail::cuda
