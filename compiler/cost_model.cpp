// Estimates a program's time from the speeds that its backend reports.

#include "compiler/cost_model.hpp"

#include "kernels/ir/schedule.hpp"

#include <algorithm>
#include <cmath>

namespace tenon::detail {
namespace {

/// What an element costs that comes from a cache, beside one from memory.
constexpr double cached_share = 0.25;

/// For each point of a map or a reduction. What depends on single numbers and on totals alone is computed seldom.
double varying_operations(const Step& step) {
  const auto moves = [&](const Access& x) {
    return step.is_map() ? x.numel() > 1 : reduced_count(x.shape, step.reduced_axes()) > 1;
  };
  std::vector<bool> varies;
  double operations = 0;
  for (const Instruction& instruction : step.program->code) {
    varies.push_back(instruction.opcode == Opcode::Input
                         ? moves(step.inputs[operand_of(instruction)])
                         : std::ranges::any_of(arguments(instruction), [&](int value) { return varies[value]; }));
    if (varies.back()) operations += traits_of(instruction.opcode).cost;
    if (backend::is_reduction(instruction.opcode)) varies.back() = false;
  }
  return operations;
}

}  // namespace

bool gains_from_summing_beside(const Step& step) {
  constexpr double launches_that_totals_take = 3;
  const CostModel model(step);
  std::size_t size = element_size(bfloat16);
  for (const Access& input : step.inputs) {
    if (input.is_memory() && input.shape == step.shape && is_floating_point(input.dtype))
      size = std::max(size, element_size(input.dtype));
  }
  const auto bytes = static_cast<double>(element_count(step.shape) * size);
  return model.speeds().sums_beside_maps && model.in_launches(bytes) >= launches_that_totals_take;
}

double CostModel::bytes_moved(const Step& step, const Access& operand) const {
  if (!operand.is_memory()) return 0;
  const auto size = static_cast<double>(element_size(operand.dtype));
  if (operand.table) {
    const double touched = static_cast<double>(element_count(step.shape)) * size;
    return std::clamp(static_cast<double>(operand.byte_extent().size()), cached_share * touched, touched);
  }
  // Gaps that are shorter than a line are moved too.
  const auto count = static_cast<double>(operand.numel());
  std::int64_t nearest = 0;
  for (const std::int64_t stride : operand.strides) {
    if (stride != 0 && (nearest == 0 || std::abs(stride) < nearest)) nearest = std::abs(stride);
  }
  return count * std::clamp(static_cast<double>(nearest) * size, size, static_cast<double>(speeds_.line_bytes));
}

double CostModel::interpreted_operations(const Step& map) const {
  constexpr double to_lay_out_short_runs = 6;
  constexpr double to_take_a_line = 400;
  const Access& result = map.outputs[0];
  std::int64_t run = 1;
  for (std::size_t axis = 0; axis < result.shape.size(); ++axis) {
    if (result.strides[axis] == 1) run = std::max(run, result.shape[axis]);
  }
  const bool has_short_runs = run * static_cast<std::int64_t>(element_size(result.dtype)) < speeds_.line_bytes;
  const auto repeats = [&](const Access& x) { return x.is_memory() && x.numel() > 1 && x.shape != map.shape; };
  const auto repeated = static_cast<double>(std::ranges::count_if(map.inputs, repeats));
  double operations = varying_operations(map) + (has_short_runs ? to_lay_out_short_runs * repeated : 0);
  for (const Access& x : map.inputs) {
    if (!x.table) continue;
    double line = 1;
    for (std::size_t axis = 0; axis < x.shape.size(); ++axis) line *= x.strides[axis] != 0 ? x.shape[axis] : 1;
    operations += to_take_a_line / std::max(line, 16.0);
  }
  return operations;
}

double CostModel::seconds_of_memory(const Step& step) const {
  double bytes = 0;
  for_each_access(step, [&](const Access& x, bool /*writes*/) { bytes += bytes_moved(step, x); });
  return speeds_.launch_seconds + bytes / speeds_.bytes_per_second;
}

double CostModel::seconds(const Step& step) const { return seconds(step, false); }
double CostModel::seconds_by_rows(const Step& step) const { return seconds(step, true); }

double CostModel::seconds(const Step& step, bool by_rows) const {
  double read = 0;
  double written = 0;
  for_each_access(step, [&](const Access& x, bool writes) { (writes ? written : read) += bytes_moved(step, x); });
  double operations = 0;
  double busy_share = 1;
  if (step.kind != OpKind::Rows) {
    operations = varying_operations(step);
  } else {
    const Op op = describe(step);
    const LoopNest nest(op);
    // Rows that lie side by side are taken a line's worth at a time.
    const double rows_together = nest.rows_adjacent ? static_cast<double>(speeds_.line_bytes) / sizeof(float) : 1;
    const double groups = std::ceil(static_cast<double>(nest.rows.count()) / rows_together);
    const bool is_cached = read / groups <= static_cast<double>(speeds_.row_cache_bytes);
    // An interpreter keeps about two values for each element, of several lines of rows.
    const double kept = 2 * sizeof(float) * static_cast<double>(nest.columns.count()) * (nest.rows_adjacent ? 64 : 1);
    const bool has_room = !speeds_.interprets_programs || kept <= static_cast<double>(speeds_.row_cache_bytes);
    const Schedule schedule(op, nest, is_cached && has_room && speeds_.keeps_row_values);
    for (const Sweep& sweep : schedule.sweeps) {
      operations += static_cast<double>(sweep.reductions.size());
      for (const int value : sweep.element_code) operations += traits_of(schedule.program.code[value].opcode).cost;
    }
    if (by_rows || !schedule.splittable()) {
      // A GPU's worker takes several rows at once to hide the waits for those that it cannot hold.
      const double rows_each = is_cached || schedule.splittable() || speeds_.interprets_programs ? 1 : 4;
      busy_share = std::min(groups / rows_each / static_cast<double>(speeds_.row_workers), 1.0);
      // Long rows are read by each sweep, and less smoothly than by kernels of their own.
      if (!is_cached) read *= static_cast<double>(schedule.sweeps.size()) + 1;
    }
  }
  const double computing = operations * static_cast<double>(element_count(step.shape)) / speeds_.operations_per_second;
  // The shorter of the two is partly hidden.
  return speeds_.launch_seconds + std::hypot((read + written) / speeds_.bytes_per_second, computing) / busy_share;
}

}  // namespace tenon::detail
