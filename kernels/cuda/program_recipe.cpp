// Maps, reductions and programs over rows: the traversals that an op needs, alone or with copies and joins.

#include "core/fail.hpp"
#include "kernels/cuda/traversal.hpp"
#include "kernels/ir/crosswise.hpp"

namespace tenon::detail::cuda {
namespace {

using std::int64_t;

/// The blocks' own sums go to the workspace, and a reduction adds them up.
void add_with_column_sums(Recipe& recipe, const Op& op, const TraversalGeometry& geometry, Slots slots) {
  const int64_t blocks = geometry.summing_blocks;
  const int64_t count = reduced_count(op.shape, op.reduced_axes);
  Op sweep = op;
  std::vector<Slot> sweep_slots(slots.begin(), slots.end());
  Op join{{}, OpKind::Reduce, op.name, {blocks, count}};
  join.reduced_axes = axis_bit(0);
  std::vector<Slot> join_slots(2 * geometry.summed.size());
  ProgramBuilder builder;
  std::vector<int> sums;
  for (const std::size_t operand : geometry.summed) {
    Operand& partial = sweep.outputs[operand - op.inputs.size()];
    join.outputs.push_back({Source::Memory, partial.dtype, join.shape, {0, 1}});
    partial.dtype = backend::register_type(partial.dtype);
    join.inputs.push_back({Source::Memory, partial.dtype, join.shape, {count, 1}});
    sweep_slots[operand] = recipe.reserve(blocks * count * static_cast<int64_t>(element_size(partial.dtype)));
    join_slots[sums.size()] = sweep_slots[operand];
    join_slots[geometry.summed.size() + sums.size()] = slots[operand];
    sums.push_back(builder.add({Opcode::ReduceSum, partial.dtype, {builder.input(sums.size(), partial.dtype)}}));
  }
  join.program = builder.finish(sums);
  add_traversal(recipe, sweep, geometry, sweep_slots);
  add_program(recipe, join, join_slots);
}

/// The elements of the dense table that a map's last output adds to, if so many terms go to each that they would queue
/// for longer than two more launches take. Otherwise 0.
int64_t crowded_elements(const Op& op) {
  constexpr int64_t long_queue = 1024;
  const Operand& out = op.outputs.back();
  if (op.kind != OpKind::Map || !out.table || op.program->code[op.program->outputs.back()].opcode != Opcode::PutAdd)
    return 0;
  int64_t count = out.table->size;
  int64_t span = 1 + (out.table->size - 1) * out.table->stride;
  for (std::size_t axis = 0; axis < out.shape.size(); ++axis) {
    if (out.strides[axis] < 0) return 0;
    if (out.strides[axis] > 0) count *= out.shape[axis];
    span += (out.shape[axis] - 1) * out.strides[axis];
  }
  const bool is_summed_as_stored = out.dtype == backend::register_type(out.dtype);
  return is_summed_as_stored && span == count && element_count(op.shape) >= std::max<int64_t>(count, 16) * long_queue
             ? count
             : 0;
}

/// The blocks take turns among copies of the table, which a reduction then adds to it.
void add_with_table_copies(Recipe& recipe, const Op& op, const TraversalGeometry& geometry, Slots slots,
                           int64_t count) {
  constexpr int64_t copies = 128;
  const DType dtype = op.outputs.back().dtype;
  const auto size = static_cast<int64_t>(element_size(dtype));
  const auto pitch = static_cast<int64_t>(round_up(count, 32));
  std::vector<Slot> spread(slots.begin(), slots.end());
  spread.back() = add_zeros(recipe, dtype, copies * pitch);
  add_traversal(recipe, op, geometry, spread, text(" + block % {} * {}", copies, pitch * size));

  ProgramBuilder builder;
  const int sum = builder.add({Opcode::ReduceSum, dtype, {builder.input(0, dtype)}});
  const int total = builder.add({Opcode::Add, dtype, {sum, builder.input(1, dtype)}});
  Op join{{}, OpKind::Reduce, op.name, {copies, count}, builder.finish({&total, 1})};
  join.reduced_axes = axis_bit(0);
  join.outputs = {{Source::Memory, dtype, join.shape, {0, 1}}};
  join.inputs = {{Source::Memory, dtype, join.shape, {pitch, 1}}, join.outputs[0]};
  add_program(recipe, join, std::array{spread.back(), slots.back(), slots.back()});
}

/// The operands that do not lie along `axis` pass through copies that do.
void add_with_transposes(Recipe& recipe, const Op& op, Slots slots, std::size_t axis) {
  const auto along = [&](std::size_t i) { return axis_along_memory(operand_at(op, i), op.shape); };
  std::size_t model = 0;
  while (along(model) != axis) ++model;
  const Strides strides = dense_strides(op.shape, operand_at(op, model).strides);
  Op aligned = op;
  std::vector<Slot> places(slots.begin(), slots.end());
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (along(i).value_or(axis) == axis) continue;
    Operand& copy = i < op.inputs.size() ? aligned.inputs[i] : aligned.outputs[i - op.inputs.size()];
    copy.strides = strides;
    places[i] = recipe.reserve(element_count(op.shape) * static_cast<int64_t>(element_size(copy.dtype)));
    if (i < op.inputs.size()) add_copy(recipe, op.inputs[i], copy, slots[i], places[i]);
  }
  add_program(recipe, aligned, places);
  for (std::size_t i = op.inputs.size(); i < slots.size(); ++i) {
    if (along(i).value_or(axis) != axis)
      add_copy(recipe, operand_at(aligned, i), operand_at(op, i), places[i], slots[i]);
  }
}

/// Dense, and 0 for an axis of one element.
Strides strides_in_order_of(const Shape& shape, const Strides& model) {
  Strides strides = model;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    strides[axis] = shape[axis] > 1 ? 1 : 0;
    for (std::size_t other = 0; other < shape.size(); ++other) {
      if (std::pair(std::abs(model[other]), other) < std::pair(std::abs(model[axis]), axis))
        strides[axis] *= shape[other];
    }
  }
  return strides;
}

/// An input that repeats, such as an embedding of positions beside images with channels last, is first copied to lie
/// as the whole operands do. False if none lies across them.
bool add_with_repeats_turned(Recipe& recipe, const Op& op, Slots slots) {
  constexpr int64_t worth_a_launch = 1 << 22;
  constexpr int64_t least_repeats = 4;
  const AxisMask axes = element_count(op.shape) >= worth_a_launch ? axes_along_memory(op) : 0;
  if (!std::has_single_bit(axes)) return false;
  const auto axis = static_cast<std::size_t>(std::countr_zero(axes));
  std::size_t model = 0;
  while (axis_along_memory(operand_at(op, model), op.shape) != axis) ++model;
  for (std::size_t i = 0; i < op.inputs.size(); ++i) {
    Operand distinct = op.inputs[i];
    if (distinct.source != Source::Memory || distinct.table || std::abs(distinct.strides[axis]) <= 1) continue;
    distinct.shape = op.shape;
    for (std::size_t each = 0; each < op.shape.size(); ++each) {
      if (distinct.strides[each] == 0) distinct.shape[each] = 1;
    }
    const int64_t count = element_count(distinct.shape);
    if (count * least_repeats > element_count(op.shape)) continue;
    Operand copy = distinct;
    copy.strides = strides_in_order_of(copy.shape, operand_at(op, model).strides);
    if (copy.strides[axis] != 1) continue;
    Op turned = op;
    turned.inputs[i].strides = copy.strides;
    std::vector<Slot> places(slots.begin(), slots.end());
    places[i] = recipe.reserve(count * static_cast<int64_t>(element_size(copy.dtype)));
    add_copy(recipe, distinct, copy, slots[i], places[i]);
    add_program(recipe, turned, places);
    return true;
  }
  return false;
}

}  // namespace

void add_program(Recipe& recipe, const Op& op, Slots slots) {
  if (std::string reason = program_refusal(op); !reason.empty()) {
    recipe.refusal = std::move(reason);
    return;
  }
  if (add_unrolled_rows(recipe, op, slots)) return;
  if (const std::optional<std::size_t> axis = axis_of_crosswise(op))
    return add_with_transposes(recipe, op, slots, *axis);
  if (add_with_repeats_turned(recipe, op, slots)) return;
  const TraversalGeometry geometry(op, recipe.card);
  if (!geometry.refusal.empty()) {
    recipe.refusal = geometry.refusal;
  } else if (const int64_t count = crowded_elements(op); count > 0) {
    add_with_table_copies(recipe, op, geometry, slots, count);
  } else if (geometry.summed.empty()) {
    add_traversal(recipe, op, geometry, slots);
  } else {
    add_with_column_sums(recipe, op, geometry, slots);
  }
}

}  // namespace tenon::detail::cuda
