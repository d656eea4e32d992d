// The launch of a recurrent layer: chooses how blocks share its rows and units, and writes the loop over its steps.

#include "core/fail.hpp"
#include "kernels/cuda/program_writer.hpp"

#include <algorithm>

namespace tenon::detail::cuda {
namespace {

using std::int64_t;

/// Of waiting for other blocks in each step.
constexpr int64_t counter_cycles = 1200;
constexpr int64_t cluster_cycles = 500;

/// One way to share out a recurrence. The blocks with the same rows are a cluster, which runs by itself, or else all
/// blocks run at once, one on each multiprocessor.
struct RecurrenceGeometry {
  RecurrenceGeometry(const Op& op, const CardLimits& card, int64_t tile_rows, int64_t tile_units, bool in_clusters)
      : rows(tile_rows), units(tile_units), unit_groups(ceil_div(op.shape[2], units)), is_cluster(in_clusters) {
    const DType dtype = op.inputs[1].dtype;
    const int64_t least = is_half(dtype) ? 16 : 8;
    if (rows < least || rows * units > block_threads) return;
    if (unit_groups > (is_cluster ? card.cluster_blocks : card.multiprocessors)) return;
    // A cluster sends 16 bytes at a time.
    if (is_cluster && unit_groups > 1 && units < least / 2) return;
    columns = static_cast<int64_t>(round_up(op.inputs[1].shape[1] / op.shape[2] * units, least));
    const int64_t depth = is_cluster ? runs_of_state(op) * unit_groups * units : op.inputs[1].shape[0];
    if (!fit_shared_memory(dtype, depth, card)) return;

    // In cycles: moving the state, and multiplying or reading the factors from shared memory.
    const int64_t moving = rows * depth * static_cast<int64_t>(element_size(dtype)) / 24;
    const int64_t reading = (rows / 8 + columns / 4) * chunks * chunk / (is_half(dtype) ? 8 : 2);
    const int64_t multiplying = rows * columns * chunks * chunk / (is_half(dtype) ? 1024 : 128);
    const int64_t working = moving + std::max(reading, multiplying);
    const int64_t row_tiles = ceil_div(op.shape[1], rows);
    if (!is_cluster) {
      const int64_t turns = ceil_div(row_tiles, card.multiprocessors / unit_groups);
      row_groups = ceil_div(row_tiles, turns);
      cycles = turns * (1000 * chunks + working) + counter_cycles;
      return;
    }
    // Clusters that wait their turn are slower than counters.
    if (unit_groups > 1 && row_tiles > clusters_at_once(card)) return;
    row_groups = row_tiles;
    resident = std::clamp<int64_t>(card.shared_bytes / (shared_bytes + reserved_bytes), 1, 2);
    const int64_t each = ceil_div(row_groups * unit_groups, card.multiprocessors);
    cycles = ceil_div(each, resident) * cluster_cycles + each * working;
  }

  /// A cluster lies within one group of multiprocessors. Most groups have 16 or 18, and all have an even number.
  int64_t clusters_at_once(const CardLimits& card) const {
    return unit_groups == 2 ? card.multiprocessors / 2 : card.multiprocessors / 18 * (16 / unit_groups);
  }

  bool fit_shared_memory(DType dtype, int64_t depth, const CardLimits& card) {
    constexpr int64_t warps = block_threads / warp_threads;
    for (chunks = 1; chunks <= (is_cluster ? 1 : 8); chunks *= 2) {
      chunk = static_cast<int64_t>(round_up(ceil_div(depth, chunks), warps * (is_half(dtype) ? 16 : 4)));
      shared_bytes = tile_bytes(dtype, columns, chunks * chunk) +
                     (is_cluster ? 2 : 1) * tile_bytes(dtype, rows, chunk) +
                     warps * rows * (columns + recurrence_gap) * int64_t{sizeof(float)};
      if (shared_bytes + (is_cluster ? reserved_bytes : 0) <= card.shared_bytes) return true;
    }
    return false;
  }

  static int64_t runs_of_state(const Op& op) { return op.inputs[1].shape[0] / op.shape[2]; }

  static constexpr int64_t reserved_bytes = 1024;  ///< Of shared memory, for the driver and a cluster's barriers.

  int64_t rows;
  int64_t units;
  int64_t unit_groups;
  bool is_cluster;
  int64_t columns = 0;
  int64_t chunk = 0;
  int64_t chunks = 0;
  int64_t row_groups = 0;
  int64_t resident = 0;  ///< A cluster's blocks on each multiprocessor.
  int64_t shared_bytes = 0;
  int64_t cycles = INT64_MAX;  ///< Of a step; this many if it does not fit.
};

RecurrenceGeometry fastest_geometry(const Op& op, const CardLimits& card) {
  std::vector<RecurrenceGeometry> all;
  for (const int64_t rows : {8, 16, 32}) {
    for (const int64_t units : {32, 16, 8, 4}) {
      for (const bool in_clusters : {true, false}) all.emplace_back(op, card, rows, units, in_clusters);
    }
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
  if (geometry.cycles > cycles_apart(op, recipe.card) + counter_cycles ||
      std::max(op.shape[0], op.shape[1]) > 1 << 24) {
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
  Call call{.name = "tenon_recurrence",
            .header = "recurrence.cuh",
            .blocks = geometry.unit_groups * geometry.row_groups,
            .shared_bytes = geometry.shared_bytes,
            .is_cooperative = !geometry.is_cluster};
  const std::string_view type = stored_type(weight.dtype);
  const int64_t runs = RecurrenceGeometry::runs_of_state(op);
  const std::string tile =
      text("{}, {}, {}, {}, {}, {}", type, gates, geometry.rows, geometry.units, geometry.columns, geometry.chunk);
  call.prelude = text("const RecurrencePlan& plan = {};\n", call.pass_plan("RecurrencePlan", plan));
  std::string factors = call.pass_pointer(type, slots[0]);
  factors += ", " + call.pass_pointer(type, slots[1]);
  if (geometry.is_cluster) {
    call.resident_blocks = static_cast<int>(geometry.resident);
    call.cluster_blocks = static_cast<int>(geometry.unit_groups);
    call.body = text("const ClusterRecurrence<{}, {}, {}> layer(plan, block, {});\n", tile, runs, geometry.unit_groups,
                     factors);
  } else {
    const Slot counters = add_zeros(recipe, uint32, geometry.row_groups * counter_spacing);
    call.body = text("const GridRecurrence<{}, {}> layer(plan, block, {}, {});\n", tile, geometry.chunks, factors,
                     call.pass_pointer("u32", counters));
  }
  call.body +=
      text("#pragma unroll 1\nfor (int step = 0; step < plan.steps; ++step) {{\nPack<{}, {}> next{{}};\n", type, runs);
  call.body +=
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
  call.body += "layer.multiply(step, row);\nif (!layer.has_element(row)) continue;\n";
  for (int64_t gate = 0; gate < gates; ++gate) call.body += text("const auto m{0} = layer.product({0});\n", gate);
  writer.compute_and_store(elements.stretch());
  for (int64_t run = 0; run < runs; ++run)
    call.body += text("next.at[{}] = m{}.at[0];\n", run, std::ssize(cell.inputs) + run);
  call.body += "}\nlayer.finish_step(step, next);\n}\n";
  recipe.calls.push_back(std::move(call));
}

}  // namespace tenon::detail::cuda
