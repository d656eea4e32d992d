// A product with one row or one column only streams its matrix. As a reduction it does that too, and fuses with the
// norm before it, the maps after it and the other products of the same vector.

#include "compiler/cost_model.hpp"
#include "compiler/lineage.hpp"
#include "compiler/passes/passes.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

/// For the step's shape, both factors, the optional addend and the output, from [..., M, N] to [..., M, N, K].
bool add_depth_axis(std::span<const Access* const> /*given*/, std::span<Access> results) {
  const std::size_t rank = results[0].shape.size();
  const auto turn_into = [](Access& operand, const View& layout) {
    operand.shape = layout.shape;
    operand.strides = layout.strides;
  };
  results[0].shape.push_back(results[1].shape.back());
  turn_into(results[1], results[1].unsqueezed(rank - 1));
  turn_into(results[2], results[2].transposed(rank - 2, rank - 1).unsqueezed(rank - 2));
  for (Access& operand : results.subspan(3)) turn_into(operand, operand.unsqueezed(rank));
  for (Access& operand : results.subspan(1)) operand.fit(results[0].shape);
  return true;
}

/// A few features of many samples, rather than weights. A product of those is as quick, and fuses with longer maps.
bool is_small_batch(const Step& step) {
  constexpr std::int64_t tall = 32;
  const Access& matrix = step.inputs[step.shape.back() == 1 ? 0 : 1];
  const auto [width, length] = std::minmax(matrix.shape.back(), matrix.shape[matrix.shape.size() - 2]);
  return length >= tall * width && CostModel(step).gains_from_running_beside(matrix.byte_extent().size());
}

bool is_vector_product(const Step& step) {
  if (step.kind != OpKind::Matmul || step.fusion_limit != FusionLimit::Any) return false;
  const Access& output = step.outputs[0];
  const bool is_thin = std::min(step.shape.back(), step.shape[step.shape.size() - 2]) == 1;
  return is_thin && step.inputs[0].shape.back() > 1 && is_floating_point(output.dtype) &&
         CostModel(step).speeds().sums_products && !overlap(step.inputs.back(), output) && !suits_chain(step) &&
         !is_small_batch(step);
}

}  // namespace

void reduce_vector_products(Graph& graph) {
  for (Step& step : graph.steps) {
    if (!is_vector_product(step)) continue;
    Access domain = shape_of(step);
    std::vector operands{&domain};
    for_each_access(step, [&](Access& operand, bool /*writes*/) { operands.push_back(&operand); });
    if (operands.size() != step.inputs.size() + 2 || !transform(step, add_depth_axis, operands)) continue;
    step.shape = domain.shape;
    step.shape_node = domain.node;

    const DType type = backend::register_type(step.outputs[0].dtype);
    ProgramBuilder builder;
    const int left = builder.input(0, type);
    int value =
        builder.add({Opcode::ReduceSum, type, {builder.add({Opcode::Mul, type, {left, builder.input(1, type)}})}});
    if (step.inputs.size() == 3) value = builder.add({Opcode::Add, type, {value, builder.input(2, type)}});
    step.become_program(builder.finish({&value, 1}), OpKind::Reduce, axis_bit(step.shape.size() - 1));
  }
}

}  // namespace tenon::detail
