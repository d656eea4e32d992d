// Builds the operands and ops of the CUDA backend's cases.

#include "tests/backends/cuda/cases.hpp"

#include <algorithm>

namespace tenon::test {
namespace {

std::shared_ptr<backend::Program> make_program(const std::vector<Operand>& inputs, const Formula& formula) {
  ProgramBuilder builder;
  std::vector<int> values(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) values[i] = builder.input(i, backend::register_type(inputs[i].dtype));
  return builder.finish(formula(builder, values));
}

}  // namespace

Operand dense(DType dtype, const Shape& shape) {
  return {Source::Memory, dtype, shape, detail::contiguous_strides(shape)};
}

Operand transposed(DType dtype, const Shape& shape) {
  Operand operand = dense(dtype, shape);
  operand.strides.back() = shape[shape.size() - 2];
  operand.strides[shape.size() - 2] = 1;
  return operand;
}

Operand padded(DType dtype, const Shape& shape) {
  Shape wider = shape;
  for (int64_t& size : wider) ++size;
  return {Source::Memory, dtype, shape, detail::contiguous_strides(wider)};
}

Operand reversed(Operand operand, std::size_t axis) {
  operand.strides[axis] *= -1;
  return operand;
}

Operand repeated(DType dtype, const Shape& shape, detail::AxisMask axes) {
  Operand operand = dense(dtype, detail::reduced_shape(shape, axes));
  operand.shape = shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) operand.strides[axis] *= detail::has_axis(axes, axis) ? 0 : 1;
  return operand;
}

Operand scalar(DType dtype, const Shape& shape) {
  Operand operand = repeated(dtype, shape, ~detail::AxisMask{0});
  operand.source = Source::Scalar;
  return operand;
}

int apply(ProgramBuilder& builder, Opcode opcode, std::initializer_list<int> arguments) {
  const bool compares = traits_of(opcode).category == backend::OpcodeClass::Comparison;
  backend::Instruction instruction{opcode, compares ? bool_ : builder.type(*std::rbegin(arguments))};
  std::ranges::copy(arguments, instruction.args.begin());
  return builder.add(instruction);
}

Op make_op(OpKind kind, const Shape& shape, std::vector<Operand> inputs, std::vector<Operand> outputs) {
  return {{}, kind, "tested_op", shape, nullptr, std::move(inputs), std::move(outputs)};
}

Op program_op(OpKind kind, detail::AxisMask reduced_axes, std::vector<Operand> inputs, std::vector<Operand> outputs,
              const Formula& formula) {
  const Shape shape = outputs[0].shape;
  Op op = make_op(kind, shape, std::move(inputs), std::move(outputs));
  op.reduced_axes = reduced_axes;
  op.program = make_program(op.inputs, formula);
  return op;
}

Op product_op(const Operand& left, const Operand& right, const Operand& out) {
  return make_op(OpKind::Matmul, out.shape, {left, right}, {out});
}

Op fused_product_op(const Operand& left, const Operand& right, const std::vector<Operand>& extras,
                    const std::vector<Operand>& outputs, const Formula& formula) {
  std::vector<Operand> inputs{right};
  inputs.insert(inputs.end(), extras.begin(), extras.end());
  Op op = program_op(OpKind::FusedMatmul, 0, inputs, outputs, formula);
  op.inputs.insert(op.inputs.begin(), left);
  return op;
}

}  // namespace tenon::test
