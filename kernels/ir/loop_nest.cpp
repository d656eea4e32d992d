// Orders and merges an op's axes into as few loops as its strides allow.

#include "kernels/ir/loop_nest.hpp"
#include "kernels/ir/program_builder.hpp"

#include <algorithm>
#include <cstdlib>

namespace tenon::detail {
namespace {

bool belongs_outside(std::size_t axis, std::size_t other, const std::vector<Strides>& strides) {
  for (const Strides& steps : strides) {
    const std::int64_t own = std::abs(steps[axis]);
    const std::int64_t others = std::abs(steps[other]);
    if (own != 0 && others != 0 && own != others) return own > others;
  }
  return false;
}

bool repeats_nothing(const Operand& operand, const Shape& domain) {
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    if (domain[axis] > 1 && operand.strides[axis] == 0) return false;
  }
  return operand.source == Source::Memory && !operand.table;
}

Operand product_operand(const Op& fused) {
  return {Source::Memory, fused.inputs[0].dtype, fused.shape, contiguous_strides(fused.shape)};
}

}  // namespace

bool Loops::moves(std::size_t operand) const noexcept {
  return std::ranges::any_of(strides[operand], [](std::int64_t step) { return step != 0; });
}

Loops Loops::split_innermost() {
  Loops inner{{sizes.back()}, {}};
  sizes.pop_back();
  for (Strides& steps : strides) {
    inner.strides.push_back({steps.back()});
    steps.pop_back();
    if (steps.empty()) steps.push_back(0);
  }
  if (sizes.empty()) sizes.push_back(1);
  return inner;
}

Loops make_loops(const Shape& shape, AxisMask axes, const std::vector<Strides>& strides) {
  // An insertion sort, because broadcast axes leave the order partial.
  SmallVector<std::size_t, 8> order;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (!has_axis(axes, axis) || shape[axis] == 1) continue;
    std::size_t position = order.size();
    while (position > 0 && belongs_outside(axis, order[position - 1], strides)) --position;
    order.insert_at(position, axis);
  }

  Loops loops{{}, std::vector<Strides>(strides.size())};
  for (const std::size_t axis : order) {
    bool merges = !loops.sizes.empty();
    for (std::size_t i = 0; merges && i < strides.size(); ++i) {
      merges = loops.strides[i].back() == strides[i][axis] * shape[axis];
    }
    if (!merges) loops.sizes.push_back(1);
    loops.sizes.back() *= shape[axis];
    for (std::size_t i = 0; i < strides.size(); ++i) {
      loops.strides[i].resize(loops.sizes.size());
      loops.strides[i].back() = strides[i][axis];
    }
  }
  if (loops.sizes.empty()) return {{1}, std::vector<Strides>(strides.size(), Strides{0})};
  return loops;
}

LoopNest::LoopNest(const Op& op, bool inputs_lead) {
  const std::size_t count = op.inputs.size() + op.outputs.size();
  const auto leads = [&](std::size_t i) {
    return inputs_lead || op.kind == OpKind::Map || repeats_nothing(operand_at(op, i), op.shape);
  };
  SmallVector<std::size_t, 16> order;
  for (const bool is_leading : {true, false}) {
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t position = inputs_lead ? i : (op.inputs.size() + i) % count;
      if (leads(position) == is_leading) order.push_back(position);
    }
  }
  std::vector<Strides> strides;
  strides.reserve(count);
  for (const std::size_t position : order) strides.push_back(operand_at(op, position).strides);
  rows = make_loops(op.shape, ~op.reduced_axes, strides);
  columns = make_loops(op.shape, op.reduced_axes, strides);
  for (Loops* loops : {&rows, &columns}) {
    for (std::size_t i = 0; i < count; ++i) strides[order[i]] = std::move(loops->strides[i]);
    strides.swap(loops->strides);
  }

  for (const bool must_lead : {true, false}) {
    for (std::size_t i = 0; i < count; ++i) {
      const std::int64_t across = std::abs(rows.strides[i].back());
      const std::int64_t along = std::abs(columns.strides[i].back());
      if (operand_at(op, i).source != Source::Memory || across == 0 || along == 0) continue;
      if (must_lead && !leads(i)) continue;
      rows_adjacent = across < along;
      return;
    }
  }
  // Each column then takes a line of its own from a table.
  for (std::size_t i = 0; i < op.inputs.size(); ++i)
    rows_adjacent |= op.inputs[i].table && rows.strides[i].back() == 1 && columns.count() > rows.sizes.back();
}

bool is_column_sum(const Op& op, const Operand& output) noexcept {
  for (std::size_t axis = 0; axis < op.shape.size(); ++axis) {
    if (!has_axis(op.reduced_axes, axis) && op.shape[axis] > 1 && output.strides[axis] != 0) return false;
  }
  return op.kind == OpKind::RowsAndColumnSums;
}

std::size_t argument_count(const Op& op) noexcept {
  std::size_t count = op.inputs.size() + op.outputs.size();
  for (const Op& member : op.members) count += member.inputs.size() + member.outputs.size();
  return count;
}

std::vector<Strides> indexing_strides(const Op& op) {
  std::vector<Strides> strides{op.inputs[0].strides, op.inputs[1].strides, op.outputs[0].strides};
  strides[op.kind == OpKind::Gather ? 0 : 2][op.axis] = 0;
  return strides;
}

Op as_fused(Op op) {
  if (op.kind == OpKind::FusedMatmul) return op;
  const DType type = backend::register_type(op.outputs[0].dtype);
  ProgramBuilder builder;
  int result = builder.input(0, type);
  if (op.inputs.size() == 3) result = builder.add({Opcode::Add, type, {result, builder.input(1, type)}});
  op.kind = OpKind::FusedMatmul;
  op.program = builder.finish(std::array{result});
  return op;
}

Op product_part(const Op& fused) {
  Op product = fused;
  product.kind = without_epilogue(fused.kind);
  product.program = nullptr;
  product.inputs.resize(2);
  product.outputs = {product_operand(fused)};
  return product;
}

Op cell_part(const Op& recurrence) {
  Op map = recurrence;
  map.kind = OpKind::Map;
  const std::int64_t gates = recurrence.inputs[1].shape[1] / recurrence.shape[2];
  const Operand product{
      Source::Memory, backend::register_type(recurrence.inputs[1].dtype), map.shape, {0, gates * map.shape[2], 1}};
  map.inputs.erase(map.inputs.begin(), map.inputs.begin() + 2);
  map.inputs.insert(map.inputs.begin(), gates, product);
  return map;
}

Op epilogue_part(const Op& fused) {
  Op map = fused;
  map.kind = OpKind::Map;
  map.inputs.erase(map.inputs.begin());
  map.inputs[0] = product_operand(fused);
  return map;
}

}  // namespace tenon::detail
