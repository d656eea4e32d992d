#pragma once

// Programs that both the small and the large cases run.

#include "tests/backends/cuda/cases.hpp"

namespace tenon::test {

inline std::vector<int> multiply_add(ProgramBuilder& builder, const std::vector<int>& x) {
  const int factor = builder.convert(x[1], builder.type(x[0]));
  return {apply(builder, Opcode::Add, {apply(builder, Opcode::Mul, {x[0], factor}), x[0]})};
}

inline Formula reduction(Opcode opcode) {
  return
      [=](ProgramBuilder& builder, const std::vector<int>& x) { return std::vector{apply(builder, opcode, {x[0]})}; };
}

inline Op reduce_op(Opcode opcode, const Operand& input, detail::AxisMask axes) {
  return program_op(OpKind::Reduce, axes, {input}, {repeated(input.dtype, input.shape, axes)}, reduction(opcode));
}

/// Three sweeps, as in a softmax, but exact for whole numbers. Gives the shares and their denominator.
inline std::vector<int> shares(ProgramBuilder& builder, const std::vector<int>& x) {
  const int weight = apply(builder, Opcode::Sub, {apply(builder, Opcode::ReduceMax, {x[0]}), x[0]});
  const int total = apply(builder, Opcode::ReduceSum, {weight});
  return {apply(builder, Opcode::Div, {weight, total}), total};
}

inline Op shares_op(const Operand& x, detail::AxisMask axes) {
  return program_op(OpKind::Rows, axes, {x}, {x, repeated(x.dtype, x.shape, axes)}, shares);
}

inline Op batch_op(std::vector<Op> members) {
  Op batch = make_op(OpKind::Batch, {}, {}, {});
  batch.members = std::move(members);
  return batch;
}

}  // namespace tenon::test
