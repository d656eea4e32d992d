// The launch of a recurrent layer: chooses how blocks share its rows and units, and writes the loop over its steps.

#include "core/fail.hpp"
#include "kernels/cuda/program_writer.hpp"

#include <algorithm>

namespace tenon::detail::cuda {
namespace {

using std::int64_t;

/// One way to share out a recurrence. All blocks run at once, one on each multiprocessor.
struct RecurrenceGeometry {
  RecurrenceGeometry(const Op& op, const CardLimits& card, int64_t tile_rows, int64_t tile_units)
      : rows(tile_rows), units(tile_units) {
    constexpr int64_t warps = block_threads / warp_threads;
    const DType dtype = op.inputs[1].dtype;
    const int64_t depth = op.inputs[1].shape[0];
    const int64_t least = is_half(dtype) ? 16 : 8;
    columns = static_cast<int64_t>(round_up(op.inputs[1].shape[1] / op.shape[2] * units, least));
    unit_groups = ceil_div(op.shape[2], units);
    if (rows < least || rows * units > block_threads || unit_groups > card.multiprocessors) return;
    const int64_t row_tiles = ceil_div(op.shape[1], rows);
    turns = ceil_div(row_tiles, card.multiprocessors / unit_groups);
    row_groups = ceil_div(row_tiles, turns);
    for (chunks = 1; chunks <= 8; chunks *= 2) {
      chunk = static_cast<int64_t>(round_up(ceil_div(depth, chunks), warps * (is_half(dtype) ? 16 : 4)));
      shared_bytes = tile_bytes(dtype, columns, chunks * chunk) + tile_bytes(dtype, rows, chunk) +
                     warps * rows * (columns + recurrence_gap) * int64_t{sizeof(float)};
      if (shared_bytes <= card.shared_bytes) break;
    }
    if (shared_bytes > card.shared_bytes) return;
    // In cycles: the wait for each load, the load itself, and multiplying or reading the factors from shared memory.
    const int64_t reading = (rows / 8 + columns / 4) * depth / (is_half(dtype) ? 8 : 2);
    const int64_t multiplying = rows * columns * depth / (is_half(dtype) ? 1024 : 128);
    cycles = turns * (1000 * chunks + rows * depth * static_cast<int64_t>(element_size(dtype)) / 24 +
                      std::max(reading, multiplying));
  }

  int64_t rows;
  int64_t units;
  int64_t columns = 0;
  int64_t chunk = 0;
  int64_t chunks = 0;
  int64_t unit_groups = 0;
  int64_t row_groups = 0;
  int64_t turns = 0;  ///< The tiles of rows that a block takes in each step.
  int64_t shared_bytes = 0;
  int64_t cycles = INT64_MAX;  ///< Of a step; this many if it does not fit.
};

RecurrenceGeometry fastest_geometry(const Op& op, const CardLimits& card) {
  std::vector<RecurrenceGeometry> all;
  for (const int64_t rows : {8, 16, 32}) {
    for (const int64_t units : {32, 16, 8, 4}) all.emplace_back(op, card, rows, units);
  }
  return std::ranges::min(all, {}, &RecurrenceGeometry::cycles);
}

/// Of the product and the map of one step, each a kernel of its own.
int64_t cycles_apart(const Op& op, const CardLimits& card) {
  constexpr int64_t launches = 12'000;
  const int64_t float32_rate = card.has_wgmma ? 96 : 64;
  const int64_t rate = card.multiprocessors * (is_half(op.inputs[1].dtype) ? 1024 : float32_rate);
  return launches + op.shape[1] * element_count(op.inputs[1].shape) / rate;
}

}  // namespace

void add_recurrence(Recipe& recipe, const Op& op, Slots slots) {
  const Operand& state = op.inputs[0];
  const Operand& weight = op.inputs[1];
  const Op cell = cell_part(op);
  recipe.refusal = weight.dtype == float32 || is_half(weight.dtype) ? program_refusal(cell)
                                                                    : text("no recurrence for {}", weight.dtype);
  if (!recipe.refusal.empty()) return;
  const RecurrenceGeometry geometry = fastest_geometry(op, recipe.card);
  if (geometry.cycles > cycles_apart(op, recipe.card) || std::max(op.shape[0], op.shape[1]) > 1 << 24) {
    recipe.refusal = "a product for each step is faster at this size";
    return;
  }

  const int64_t gates = weight.shape[1] / op.shape[2];
  const RecurrencePlan plan{op.shape[0],
                            op.shape[2],
                            weight.shape[0],
                            geometry.unit_groups,
                            geometry.row_groups,
                            state.strides[0],
                            {op.shape[1], state.strides[1], 1},
                            {weight.shape[1], weight.strides[1], weight.strides[0]}};
  const Slot counter_slot = add_zeros(recipe, uint32, geometry.row_groups * counter_spacing);
  Call call{.name = "tenon_recurrence",
            .header = "recurrence.cuh",
            .blocks = geometry.unit_groups * geometry.row_groups,
            .shared_bytes = geometry.shared_bytes,
            .is_cooperative = true};
  const std::string_view type = stored_type(weight.dtype);
  call.prelude = text("const RecurrencePlan& plan = {};\n", call.pass_plan("RecurrencePlan", plan));
  call.prelude += text("const Recurrence<{}, {}, {}, {}, {}, {}, {}> layer(plan, block);\n", type, gates, geometry.rows,
                       geometry.units, geometry.columns, geometry.chunk, geometry.chunks);
  call.prelude += text("u32* const counters = {};\n", call.pass_pointer("u32", counter_slot));
  call.body = text("layer.fetch_weights({});\n", call.pass_pointer(type, slots[1]));
  call.body +=
      "#pragma unroll 1\nfor (int step = 0; step < plan.steps; ++step) {\n"
      "#pragma unroll 1\nfor (int row = layer.first_row(); row < plan.state.size; row += layer.row_step()) {\n"
      "const Point<3> point = layer.element(step, row);\nconst int count = 1;\n";

  std::vector<Place> places(gates);
  for (std::size_t i = 2; i < slots.size(); ++i) {
    const std::string word = call.pass(slots[i]);
    places.push_back({word, call.pass_offset("point", operand_at(op, i).strides), "0"});
  }
  const ElementSchedule elements(cell);
  ProgramWriter writer(call, cell, elements.schedule, std::move(places), 1, 1);
  writer.load(elements.stretch());  // First, so that the wait for the other blocks hides this one.
  call.body += "if (row == layer.first_row()) layer.await_step(counters, step);\n";
  call.body += text("layer.multiply({}, step, row);\nif (!layer.has_element(row)) continue;\n",
                    call.pass_pointer(type, slots[0]));
  for (int64_t gate = 0; gate < gates; ++gate) call.body += text("const auto m{0} = layer.product({0});\n", gate);
  writer.compute_and_store(elements.stretch());
  call.body += "}\nlayer.finish_step(counters);\n}\n";
  recipe.calls.push_back(std::move(call));
}

}  // namespace tenon::detail::cuda
