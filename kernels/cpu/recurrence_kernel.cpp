// The steps of a recurrent layer, each as a product and a map.

#include "kernels/cpu/kernels.hpp"
#include "kernels/ir/program_builder.hpp"

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

Operand one_step(Operand operand) {
  operand.shape.erase_at(0);
  operand.strides.erase_at(0);
  return operand;
}

/// One step's product, which keeps all its digits for the map.
Op step_product(const Op& op) {
  const Shape shape{op.shape[1], op.inputs[1].shape[1]};
  const DType type = backend::register_type(op.inputs[1].dtype);
  Op product{{}, OpKind::Matmul, op.name, shape, nullptr, {one_step(op.inputs[0]), op.inputs[1]}};
  product.outputs = {{Source::Memory, type, shape, contiguous_strides(shape)}};
  if (type == op.inputs[1].dtype) return product;
  ProgramBuilder builder;
  product.kind = OpKind::FusedMatmul;
  product.program = builder.finish(std::array{builder.input(0, type)});
  return product;
}

Op step_map(Op cell) {
  cell.shape.erase_at(0);
  for (Operand& input : cell.inputs) input = one_step(input);
  for (Operand& output : cell.outputs) output = one_step(output);
  return cell;
}

struct RecurrenceKernel final : Kernel {
  explicit RecurrenceKernel(const Op& described) : op(described), cell(cell_part(described)) {
    const Op product_op = step_product(op);
    product = product_op.kind == OpKind::Matmul ? prepare_matmul(product_op) : prepare_fused_matmul(product_op);
    map = prepare_program(step_map(cell));
    product_bytes = round_up(element_count(product_op.shape) * element_size(product_op.outputs[0].dtype), 64);
  }

  void run(const Word* arguments, void* workspace) const override {
    const std::size_t gates = cell.inputs.size() + 2 - op.inputs.size();
    void* const scratch = static_cast<std::byte*>(workspace) + product_bytes;
    std::array<Word, max_operands> words;
    for (std::size_t gate = 0; gate < gates; ++gate) {
      words[gate] = advanced(Word::of(workspace), cell.inputs[gate], static_cast<int64_t>(gate) * op.shape[2]);
    }
    for (int64_t step = 0; step < op.shape[0]; ++step) {
      const auto at = [&](std::size_t i) {
        return advanced(arguments[i], operand_at(op, i), step * operand_at(op, i).strides[0]);
      };
      cpu::run(product, std::array{at(0), arguments[1], words[0]}.data(), scratch);
      for (std::size_t i = 2; i < argument_count(op); ++i) words[gates + i - 2] = at(i);
      cpu::run(map, words.data(), scratch);
    }
  }

  Op op;
  Op cell;
  Prepared product;
  Prepared map;
  std::size_t product_bytes = 0;
};

}  // namespace

Prepared prepare_recurrence(const Op& op) {
  const auto kernel = std::make_shared<RecurrenceKernel>(op);
  for (const Prepared* part : {&kernel->product, &kernel->map}) {
    if (!part->kernel) return *part;
  }
  return {kernel, kernel->product_bytes + std::max(kernel->product.workspace_bytes, kernel->map.workspace_bytes)};
}

}  // namespace tenon::detail::cpu
