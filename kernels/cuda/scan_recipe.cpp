// The launches of a scan.

#include "core/fail.hpp"
#include "kernels/cuda/recipe.hpp"

#include <algorithm>

namespace tenon::detail::cuda {
namespace {

/// Lines longer than a chunk first have their chunks folded, and those totals scanned in the same way. `fold` is a type
/// of scan.cuh, and `slots` are its `input` pointers and then the `result` one.
void add_scan_passes(Recipe& recipe, const Shape& shape, const std::string& fold, std::string_view input,
                     std::string_view result, Slots slots) {
  ScanPlan plan{.lines = {make_divisor(shape[0]), make_divisor(shape[2])}, .length = shape[1]};
  const int side_by_side_bits = std::min(bits_for(shape[2]), 4);
  plan.lane_bits = std::min(bits_for(ceil_div(plan.length, scan_span)), block_bits - side_by_side_bits);
  plan.chunks = ceil_div(plan.length, scan_span << plan.lane_bits);
  const std::int64_t lines = shape[0] * shape[2];
  const std::string state = fold + "::State";
  constexpr std::int64_t largest_state = 16;
  const Slot totals = recipe.reserve(plan.chunks > 1 ? largest_state * lines * plan.chunks : 0);

  const auto add_pass = [&](Stage stage) {
    Call call{.name = "tenon_scan", .header = "scan.cuh", .body = text("scan({}{{", fold)};
    call.blocks = ceil_div(lines, block_threads >> plan.lane_bits) * plan.chunks;
    for (const Slot slot : slots.first(slots.size() - 1)) call.body += call.pass_pointer(input, slot) + ", ";
    call.body += text("}}, {}, ", call.pass_pointer(result, slots.back()));
    call.body += call.pass_pointer(state, totals) + ", ";
    call.body += call.pass_plan("ScanPlan", plan) + ", ";
    call.body += call.pass_plan("Stage", stage) + ", block);\n";
    recipe.calls.push_back(std::move(call));
  };
  if (plan.chunks == 1) return add_pass(Stage::Whole);
  add_pass(Stage::Split);
  add_scan_passes(recipe, {shape[0], plan.chunks, shape[2]}, text("ChunkTotals<{}>", fold), state, state,
                  std::array{totals, totals});
  add_pass(Stage::Join);
}

}  // namespace

void add_scan(Recipe& recipe, const Op& op, Slots slots) {
  const DType dtype = op.inputs[0].dtype;
  if (!require_wide(recipe, dtype, "scan") || element_count(op.shape) == 0) return;
  const auto add = [&](std::string_view fold, std::string_view type, bool flag, std::string_view result) {
    add_scan_passes(recipe, op.shape, text("{}<{}, {}>", fold, type, flag), type, result, slots);
  };
  using enum backend::ScanFold;
  const std::string_view summed = summed_type(dtype);
  if (op.kind == OpKind::Scan || op.fold == Product)
    return add("RunningTotals", summed, op.kind != OpKind::Scan, summed);
  if (op.fold == ArgMax || op.fold == ArgMin)
    return add("RunningExtremes", stored_type(dtype), op.fold == ArgMax, "i64");
  add("LinearRecurrence", summed, op.fold == TransposedLinear, summed);
}

}  // namespace tenon::detail::cuda
