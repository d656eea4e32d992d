// Fuses the map that follows a matmul or a convolution into it.

#include "compiler/cost_model.hpp"
#include "compiler/lineage.hpp"
#include "compiler/passes/fusion.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/passes/step_dag.hpp"
#include "kernels/ir/crosswise.hpp"
#include "kernels/ir/windows.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

/// Stands for the product, which lies in no buffer, among the inputs of its epilogue.
constexpr int product_buffer = -2;

bool lay_out_densely(std::span<const Access* const> /*given*/, std::span<Access> results) {
  results[0].strides = contiguous_strides(results[0].shape);
  return true;
}

/// What a product does after multiplying, as a map.
Step epilogue_of(const Step& product) {
  const DType dtype = product.inputs[0].dtype;
  Step map = product;
  map.kind = OpKind::Map;
  map.options = {};
  map.attributes = {};
  map.inputs.erase(map.inputs.begin());
  map.inputs[0] = {{{}, product.shape, contiguous_strides(product.shape), 0, dtype}, product_buffer, map.shape_node};
  if (map.lineage != nullptr) map.lineage->derive(lay_out_densely, {}, std::array{map.inputs.data()});
  for (Access& input : map.inputs) input = fitted(map, input, shape_of(map));
  for (Access& output : map.outputs) output = fitted(map, output, shape_of(map));
  if (product.program != nullptr) return map;

  const DType type = backend::register_type(dtype);
  ProgramBuilder builder;
  int value = builder.input(0, type);
  if (map.inputs.size() == 2) value = builder.add({Opcode::Add, type, {value, builder.input(1, type)}});
  map.set_program(builder.finish(std::array{value}));
  return map;
}

/// An interpreter then keeps partial sums in memory anyway, and its map would push the packed factor out of the cache.
bool is_deep_and_large(const Step& matmul, const CostModel& model) {
  const Access& left = matmul.inputs[0];
  return model.speeds().interprets_programs && matmul.program == nullptr && !is_half(left.dtype) &&
         left.shape.back() * element_size(left.dtype) >= 4096 && !model.stays_in_cache(matmul.outputs[0]);
}

/// With channels first, a box of a convolution is many short lines, which cost more to gather than a trip through the
/// cache saves. Short sums also leave no time to fetch them from the outer cache.
bool is_quicker_apart(const Step& convolution, OpKind kind, const CostModel& model) {
  const backend::Window& window = convolution.window();
  const std::int64_t phases = kind == OpKind::Convolution ? 1 : window.down.stride * window.along.stride;
  const std::int64_t terms = convolution.inputs[ConvolutionRoles(kind).weight].numel() / convolution.shape[1] / phases;
  return model.stays_in_cache(convolution.outputs[0], terms < 128 && window.groups == 1 ? 8 : 1);
}

/// What the step is with an epilogue, if it can have one.
std::optional<OpKind> fused_kind(const Step& step) {
  const auto* const kinds =
      std::ranges::find(epilogue_kinds, without_epilogue(step.kind), &std::pair<OpKind, OpKind>::first);
  if (kinds == epilogue_kinds.end()) return {};
  const CostModel model(step);
  if (kinds->first == OpKind::Matmul)
    return is_deep_and_large(step, model) ? std::nullopt : std::optional(kinds->second);
  if (!step.window().channels_last && is_quicker_apart(step, kinds->first, model)) return {};
  // A device's library runs the others, and each refusal costs another run of the passes.
  const bool is_own = model.speeds().interprets_programs ||
                      (step.inputs[0].dtype == float32 && !step.options.allow_tf32 && step.window().groups == 1);
  return is_own && model.speeds().fuses_convolutions ? std::optional(kinds->second) : std::nullopt;
}

std::optional<Step> with_epilogue(const Step& product, OpKind kind, Step map) {
  // The product's instruction is the first, so it is operand 0 unless nothing reads it.
  if (map.inputs.empty() || map.inputs[0].buffer != product_buffer) return {};
  if (!holds(map, same_shape, shape_of(map), shape_of(product))) return {};
  for (const Access& output : map.outputs) {
    if (overlap(output, product.inputs[0]) || overlap(output, product.inputs[1])) return {};
  }
  map.kind = kind;
  map.attributes = product.attributes;
  map.name = product.name;
  map.options = product.options;
  map.inputs[0] = product.inputs[1];
  map.inputs.insert(map.inputs.begin(), product.inputs[0]);
  return map;
}

/// A tile of one matrix would take a single element from each line of such an operand.
bool lies_along_batch(const Step& epilogue) {
  const AxisMask axes = axes_along_memory(epilogue, CostModel(epilogue).most_elements_to_cross());
  return epilogue.shape.size() > 2 && (axes & (axis_bit(epilogue.shape.size() - 2) - 1)) != 0;
}

bool try_to_fuse(StepDag& dag, int product, int map) {
  const Step& first = dag[product];
  const std::optional<OpKind> kind = fused_kind(first);
  if (!kind || first.fusion_limit != FusionLimit::Any || !first.runs_beside(dag[map])) return false;
  const auto is_read = [&](const Access& output) {
    return std::ranges::any_of(dag[map].inputs, [&](const Access& input) { return overlap(input, output); });
  };
  if (std::ranges::none_of(first.outputs, is_read) || !dag.can_join(product, map)) return false;

  std::optional<Step> epilogue = merged(epilogue_of(first), dag[map]);
  if (!epilogue) return false;
  drop_outputs(*epilogue, [&](const Access& output) { return dag.is_private(output, product, map); });
  if (!fits_one_kernel(*epilogue) || (kind == OpKind::FusedMatmul && lies_along_batch(*epilogue))) return false;
  const CostModel model(first);
  // As for an optimizer's update. An interpreter is quicker over its many streams in one long line than block by block.
  constexpr std::size_t many_outputs = 3;
  if (dag[map].outputs.size() >= many_outputs && model.stays_in_cache(first.outputs[0])) return false;
  // A BLAS writes a large product out first, so one that has to be kept as well would be written twice.
  const bool is_for_blas = first.kind == OpKind::Matmul && first.inputs[0].dtype != float32;
  const bool keeps_product = is_for_blas && !dag.is_private(first.outputs[0], product, map);
  if (keeps_product && !first.device->is_host() && model.in_launches(model.bytes_moved(first, first.outputs[0])) > 1)
    return false;

  std::optional<Step> fused = with_epilogue(first, *kind, std::move(*epilogue));
  if (fused) dag.join(product, map, std::move(*fused));
  return fused.has_value();
}

}  // namespace

void fuse_epilogues(Graph& graph) {
  StepDag dag(graph);
  for (int step = 0; step < dag.size(); ++step) {
    const Step& map = dag[step];
    if (!map.is_map() || map.fusion_limit == FusionLimit::None || contains(*map.program, Opcode::CheckIndex)) continue;
    for (const int earlier : dag.predecessors(step)) {
      // An earlier product that took the map would have to wait for the sum.
      if (is_sum_for_chain(dag[earlier]) || is_sum_after_short_chain(dag[earlier]) || try_to_fuse(dag, earlier, step))
        break;
    }
  }
  dag.finish();
}

}  // namespace tenon::detail
