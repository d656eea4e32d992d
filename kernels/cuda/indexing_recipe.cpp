// Gathers and scatters: as maps with a table, by atomic extremes, or in the order of a sort where that must repeat.

#include "core/fail.hpp"
#include "kernels/cuda/recipe.hpp"
#include "kernels/ir/tables.hpp"

#include <array>

namespace tenon::detail::cuda {
namespace {

std::string_view element_type(const Op& op) {
  const DType dtype = op.outputs[0].dtype;
  if (op.accumulate) return summed_type(dtype);
  constexpr std::array by_size{"u8", "u16", "u32", "u64"};
  return by_size.at(bits_for(static_cast<std::int64_t>(element_size(dtype))));
}

/// A call with one thread for each position of `loops`, which it names `point`.
Call start_call(std::string_view name, const Op& op, const Loops& loops) {
  Call call{.name = name, .header = "indexing.cuh", .blocks = ceil_div(loops.count(), block_threads)};
  const Operand& indexed = op.outputs[0];
  const IndexedAxis axis{indexed.shape[op.axis], indexed.strides[op.axis], name_number(op.name)};
  call.body = text("if (thread_number(block) >= {}) return;\n", call.pass(loops.count()));
  call.body +=
      text("const Point<{}> point(thread_number(block), {});\n", loops.sizes.size(), call.pass_sizes(loops.sizes));
  call.body += text("const auto& axis = {};\n", call.pass_plan("IndexedAxis", axis));
  call.body += text("const i64 errors = {};\n", call.pass(index_errors));
  return call;
}

void declare_pointer(Call& call, std::string_view name, std::string_view type, Slot slot, const Strides& strides) {
  const std::string base = call.pass_pointer(type, slot);
  call.body += text("auto* const {} = {}{};\n", name, base, call.pass_offset("point", strides));
}

/// Loops over the op's shape. The source chooses their order, as its accesses can coalesce.
Loops index_loops(const Op& op, std::vector<Strides> strides) {
  strides.push_back(op.inputs[0].strides);
  std::swap(strides.front(), strides.back());
  Loops loops = make_loops(op.shape, ~AxisMask{0}, strides);
  std::swap(loops.strides.front(), loops.strides.back());
  return loops;
}

/// Elements that only move do so as integers, which keeps every bit.
void add_unordered(Recipe& recipe, const Op& op, Slots slots) {
  constexpr std::array by_size{uint8, int16, int32, int64};
  const bool adds = op.kind == OpKind::Scatter && op.accumulate;
  Op map = op;
  const DType dtype =
      adds ? op.outputs[0].dtype : by_size.at(bits_for(static_cast<std::int64_t>(element_size(op.outputs[0].dtype))));
  map.kind = OpKind::Map;
  map.inputs[0].dtype = map.outputs[0].dtype = dtype;
  map.program = indexing_program(op.kind, adds, dtype, op.name.c_str());
  make_table(op.kind == OpKind::Gather ? map.inputs[0] : map.outputs[0], op.axis, op.shape);
  add_program(recipe, map, slots);
}

void add_extremes(Recipe& recipe, const Op& op, Slots slots) {
  std::vector<Strides> strides{op.inputs[0].strides, op.inputs[1].strides, op.outputs[0].strides};
  strides[2][op.axis] = 0;
  const Loops loops = make_loops(op.shape, ~AxisMask{0}, strides);
  const std::string_view type = stored_type(op.outputs[0].dtype);
  Call call = start_call("tenon_scatter_extremes", op, loops);
  declare_pointer(call, "source", type, slots[0], loops.strides[0]);
  declare_pointer(call, "index", "i64", slots[1], loops.strides[1]);
  declare_pointer(call, "out", type, slots[2], loops.strides[2]);
  call.body += text(
      "if (check_index(*index, axis.size, axis.name, errors)) put_extreme<{}>(out + *index * axis.stride, *source);\n",
      op.kind == OpKind::ScatterMax);
  recipe.calls.push_back(std::move(call));
}

/// Copies each distinct line of the index, sorts it, and lets one thread apply each run of equal indices.
void add_ordered_scatter(Recipe& recipe, const Op& op, Slots slots) {
  const auto axis = static_cast<std::size_t>(op.axis);
  const std::int64_t length = op.shape[axis];
  Operand lines{.dtype = int64, .shape = op.shape, .strides = op.shape};
  std::int64_t count = length;
  for (std::size_t other = op.shape.size(); other-- > 0;) {
    if (other == axis) continue;
    const bool repeats = op.inputs[1].strides[other] == 0;
    if (repeats) lines.shape[other] = 1;
    lines.strides[other] = repeats ? 0 : count;
    count *= lines.shape[other];
  }
  lines.strides[axis] = 1;
  const std::array sorted{recipe.reserve(8 * count), recipe.reserve(8 * count)};
  add_copy(recipe, op.inputs[1], lines, slots[1], sorted[0]);
  Op sort;
  sort.shape = {count / length, length};
  sort.inputs = {lines};
  add_sort(recipe, sort, sorted);

  Strides rank_strides;
  rank_strides.resize(op.shape.size(), 0);
  rank_strides[axis] = 1;
  std::vector<Strides> strides{op.inputs[0].strides, lines.strides, op.outputs[0].strides};
  for (Strides& steps : strides) steps[axis] = 0;
  strides.push_back(rank_strides);
  const Loops loops = index_loops(op, strides);
  Call call = start_call("tenon_scatter_in_order", op, loops);
  declare_pointer(call, "source", element_type(op), slots[0], loops.strides[0]);
  declare_pointer(call, "indices", "i64", sorted[0], loops.strides[1]);
  declare_pointer(call, "order", "i64", sorted[1], loops.strides[1]);
  declare_pointer(call, "out", element_type(op), slots[2], loops.strides[2]);
  call.body += text("const SortedLine line{{indices, order, {}}};\n", call.pass(length));
  call.body += text("const i64 rank = 0{};\n", call.pass_offset("point", loops.strides[3]));
  call.body += text("scatter_in_order<{}>(source, {}, line, rank, out, axis, errors);\n", op.accumulate,
                    call.pass(op.inputs[0].strides[axis]));
  recipe.calls.push_back(std::move(call));
}

}  // namespace

void add_indexing(Recipe& recipe, const Op& op, Slots slots) {
  const bool scatters = op.kind == OpKind::Scatter;
  const DType dtype = op.outputs[0].dtype;
  if (scatters && op.accumulate && !require_wide(recipe, dtype, "scatter-add")) return;
  const bool takes_extremes = op.kind == OpKind::ScatterMax || op.kind == OpKind::ScatterMin;
  if (takes_extremes && !require_wide(recipe, dtype, "scatter of extremes")) return;
  if (element_count(op.shape) == 0) return;
  if (takes_extremes) return add_extremes(recipe, op, slots);
  const bool order_matters = scatters && op.shape[op.axis] > 1 && !(op.accumulate && dtype == int64);
  if (op.deterministic && order_matters) {
    add_ordered_scatter(recipe, op, slots);
  } else {
    add_unordered(recipe, op, slots);
  }
}

}  // namespace tenon::detail::cuda
