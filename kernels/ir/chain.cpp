// Classifies the members of a chain, and lays out what passes between them.

#include "kernels/ir/chain.hpp"

#include "kernels/ir/program_builder.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

/// Whether it only sums inputs as they are, and works on the totals.
bool sums_plain_inputs(const Op& reduction) {
  const std::vector<Instruction>& code = reduction.program->code;
  const auto has_rows = [&](int value) {
    if (code[value].opcode != Opcode::Input) return false;
    const Operand& input = reduction.inputs[operand_of(code[value])];
    return input.source != Source::Scalar && input.strides[0] != 0;
  };
  return std::ranges::all_of(code, [&](const Instruction& instruction) {
    if (!backend::is_reduction(instruction.opcode)) {
      return !checks_index(instruction) && std::ranges::none_of(arguments(instruction), has_rows);
    }
    if (instruction.opcode != Opcode::ReduceSum || !has_rows(instruction.args[0])) return false;
    const Operand& terms = reduction.inputs[operand_of(code[instruction.args[0]])];
    return is_floating_point(terms.dtype) && instruction.type == backend::register_type(terms.dtype) &&
           RowLayout(terms.shape, terms.strides, 0).width == reduced_count(reduction.shape, axis_bit(1));
  });
}

}  // namespace

std::optional<ChainRole> role_in_chain(const Op& op) {
  if (op.shape.empty() || op.shape.size() > 2 || element_count(op.shape) == 0) return {};
  if (reduced_count(op.shape, axis_bit(1)) > widest_in_chain) return {};
  const bool is_tall = op.shape[0] > widest_in_chain;
  if (traits_of(op.kind).family == backend::OpFamily::Matmul) {
    const bool is_deep = op.inputs[0].shape[1] > widest_in_chain;
    if (is_tall == is_deep || !is_floating_point(op.inputs[0].dtype)) return {};
    if (is_tall) return ChainRole::Product;
    return op.kind == OpKind::Matmul && op.inputs.size() == 2 ? std::optional(ChainRole::ProductSum) : std::nullopt;
  }
  if (is_tall && op.kind == OpKind::Map) return ChainRole::Map;
  const bool sums = is_tall && op.kind == OpKind::Reduce && op.reduced_axes == axis_bit(0) && sums_plain_inputs(op);
  return sums ? std::optional(ChainRole::ColumnSum) : std::nullopt;
}

std::optional<std::size_t> ChainMember::row_axis(std::size_t operand) const {
  if (role == ChainRole::ProductSum) return operand < 2 ? std::optional(1 - operand) : std::nullopt;
  if (role == ChainRole::Product && operand < 2) return operand == 0 ? std::optional(0) : std::nullopt;
  return operand_at(op, operand).strides[0] != 0 ? std::optional(0) : std::nullopt;
}

std::int64_t ChainMember::row_bytes(std::size_t operand) const {
  const Operand& x = operand_at(op, operand);
  const std::optional<std::size_t> axis = row_axis(operand);
  return axis ? RowLayout(x.shape, x.strides, *axis).width * static_cast<std::int64_t>(element_size(x.dtype)) : 0;
}

std::vector<ChainMember> members_of(const Op& chain) {
  std::vector<ChainMember> members;
  std::size_t arguments = 0;
  for (const Op& op : chain.members) {
    members.push_back({op, role_in_chain(op).value_or(ChainRole::Map), arguments});
    arguments += argument_count(op);
  }
  return members;
}

RowLayout::RowLayout(const Shape& shape, const Strides& strides, std::size_t row_axis)
    : rows(shape[row_axis]), row_stride(strides[row_axis]) {
  const std::size_t other = 1 - row_axis;
  if (shape.size() < 2 || shape[other] == 1 || strides[other] == 0) return;
  width = shape[other];
  stride = strides[other];
}

Op join_of(const ChainMember& sum, std::int64_t count) {
  Op join = sum.op;
  if (sum.role == ChainRole::ProductSum) {
    const DType type = backend::register_type(join.outputs[0].dtype);
    ProgramBuilder builder;
    const int total = builder.add({Opcode::ReduceSum, type, {builder.input(0, type)}});
    join.kind = OpKind::Reduce;
    join.reduced_axes = axis_bit(0);
    join.program = builder.finish({&total, 1});
    join.shape.insert_at(0, count);
    join.inputs = {{Source::Memory, type, join.shape, contiguous_strides(join.shape)}};
    join.outputs[0].strides.insert_at(0, 0);
  }
  join.shape[0] = count;
  for (std::size_t i = 0; i < join.inputs.size(); ++i) {
    Operand& input = join.inputs[i];
    input.shape = join.shape;
    if (sum.row_axis(i)) {
      input = {Source::Memory, backend::register_type(input.dtype), join.shape, contiguous_strides(join.shape)};
    }
  }
  for (Operand& output : join.outputs) output.shape = join.shape;
  return join;
}

}  // namespace tenon::detail
