// Running sums and sorting.

#include "core/fail.hpp"
#include "kernels/cuda/recipe.hpp"

#include <algorithm>
#include <array>

namespace tenon::detail::cuda {
namespace {

using std::int64_t;

/// Lines longer than a chunk first have their chunks summed, and those sums scanned in the same way.
void add_scan_passes(Recipe& recipe, const Shape& shape, DType dtype, Slot in, Slot out) {
  ScanPlan plan{.lines = shape[0] * shape[2], .length = shape[1], .inner = shape[2]};
  const int side_by_side_bits = std::min(bits_for(plan.inner), 4);
  plan.lane_bits = std::min(bits_for(ceil_div(plan.length, scan_span)), block_bits - side_by_side_bits);
  plan.chunks = ceil_div(plan.length, scan_span << plan.lane_bits);
  const DType total_type = dtype == float32 ? float64 : dtype;
  const Slot chunk_sums = recipe.reserve(plan.chunks > 1 ? 8 * plan.lines * plan.chunks : 0);

  const auto add_pass = [&](Stage stage) {
    Call call{.name = "tenon_scan", .header = "scan.cuh", .body = "scan("};
    call.blocks = ceil_div(plan.lines, block_threads >> plan.lane_bits) * plan.chunks;
    for (const Slot slot : {in, out}) call.body += call.pass_pointer(summed_type(dtype), slot) + ", ";
    call.body += call.pass_pointer(summed_type(total_type), chunk_sums) + ", ";
    call.body += call.pass_plan("ScanPlan", plan) + ", ";
    call.body += call.pass_plan("Stage", stage) + ", block);\n";
    recipe.calls.push_back(std::move(call));
  };
  if (plan.chunks == 1) return add_pass(Stage::Whole);
  add_pass(Stage::Split);
  add_scan_passes(recipe, {shape[0], plan.chunks, shape[2]}, total_type, chunk_sums, chunk_sums);
  add_pass(Stage::Join);
}

struct SortBuffers {
  Slot keys;
  Slot positions;

  std::string pass(Call& call) const {
    const std::string first = call.pass_pointer("u64", keys);
    return text("{}, {}, ", first, call.pass_pointer("i64", positions));
  }
};

}  // namespace

void add_scan(Recipe& recipe, const Op& op, Slots slots) {
  const DType dtype = op.inputs[0].dtype;
  if (require_wide(recipe, dtype, "scan")) add_scan_passes(recipe, op.shape, dtype, slots[0], slots[1]);
}

void add_sort(Recipe& recipe, const Op& op, Slots slots) {
  const DType dtype = op.inputs[0].dtype;
  if (!require_wide(recipe, dtype, "sort")) return;
  SortPlan plan{.rows = op.shape[0], .length = op.shape[1], .descending = op.descending ? 1 : 0};
  plan.run = std::min<int64_t>(int64_t{1} << bits_for(plan.length), sort_tile);
  const int64_t runs = ceil_div(plan.length, plan.run);
  const int merges = bits_for(runs);

  // Passes alternate between two sets of buffers, and the last one writes the output.
  const int64_t bytes = merges > 0 ? 8 * plan.rows * plan.length : 0;
  const std::array<SortBuffers, 2> buffers{
      {{recipe.reserve(bytes), slots[1]}, {recipe.reserve(bytes), recipe.reserve(bytes)}}};
  Call first{.name = "tenon_sort", .header = "sort.cuh", .blocks = ceil_div(plan.rows * runs * plan.run, sort_tile)};
  first.body = text("sort_runs({}, ", first.pass_pointer(stored_type(dtype), slots[0]));
  first.body += buffers.at(merges % 2).pass(first);
  first.body += first.pass_plan("SortPlan", plan) + ", block);\n";
  recipe.calls.push_back(std::move(first));

  for (int left = merges; left > 0; --left, plan.run *= 2) {
    Call merge{.name = "tenon_merge", .header = "sort.cuh", .body = "merge_runs("};
    merge.blocks = ceil_div(plan.rows * plan.length, block_threads);
    merge.body += buffers.at(left % 2).pass(merge);
    merge.body += buffers.at(1 - left % 2).pass(merge);
    merge.body += merge.pass_plan("SortPlan", plan) + ", block);\n";
    recipe.calls.push_back(std::move(merge));
  }
}

}  // namespace tenon::detail::cuda
