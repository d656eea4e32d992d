// Joins the programs of two steps into one.

#include "compiler/passes/fusion.hpp"

#include "compiler/cost_model.hpp"
#include "compiler/lineage.hpp"
#include "kernels/ir/crosswise.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

/// The coordinates that lie `distance` elements from the start of the first operand of `loops`.
std::optional<Shape> coordinates_at(const Loops& loops, std::int64_t distance) {
  Shape coordinates;
  for (const std::int64_t stride : loops.strides[0]) {
    coordinates.push_back(stride == 0 ? 0 : distance / stride);
    distance -= coordinates.back() * stride;
  }
  return distance == 0 ? std::optional(coordinates) : std::nullopt;
}

std::int64_t dot(const Shape& coordinates, const Strides& strides) {
  std::int64_t total = 0;
  for (std::size_t loop = 0; loop < coordinates.size(); ++loop) total += coordinates[loop] * strides[loop];
  return total;
}

bool has_distinct_elements(const Access& access) {
  if (is_dense(access.shape, access.strides)) return true;
  const Loops loops = make_loops(access.shape, ~AxisMask{0}, {access.strides});
  std::int64_t reached = 0;
  for (std::size_t loop = loops.sizes.size(); loop-- > 0;) {
    const std::int64_t stride = std::abs(loops.strides[0][loop]);
    if (loops.sizes[loop] > 1 && stride <= reached) return false;
    reached += (loops.sizes[loop] - 1) * stride;
  }
  return true;
}

bool is_per_row(const Step& step, const Access& output) { return output.numel() < element_count(step.shape); }

/// Gives `step` the program, and only the inputs that it reads.
void install(Step& step, const ProgramBuilder& builder, const std::vector<int>& values) {
  const std::shared_ptr<Program> program = builder.finish(values);
  std::vector<Access> read;
  for (const std::size_t operand : compact_inputs(*program)) read.push_back(step.inputs[operand]);
  step.inputs = std::move(read);

  const bool writes_elements = !std::ranges::all_of(step.outputs, std::bind_front(is_per_row, std::cref(step)));
  const bool has_rows = reduced_count(step.shape, step.reduced_axes()) > 1;
  const OpKind kind = program_kind(*program, step.reduced_axes(), writes_elements && has_rows);
  step.become_program(program, kind, step.reduced_axes());
}

/// Writes the programs of several steps over one domain one after another.
class Joiner {
 public:
  explicit Joiner(Step& joint) : joint_(joint) {
    joint.inputs.clear();
    joint.outputs.clear();
  }

  /// False if `step` reads or writes a part of an earlier output, other than point for point.
  bool append(const Step& step, bool stores) {
    std::vector<int> inputs;
    for (const Access& input : step.inputs) {
      if (clashes(input)) return false;
      inputs.push_back(value_of(input));
    }
    const std::vector<int> results = builder_.splice(*step.program, inputs);
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Access& output = step.outputs[i];
      if (clashes(output)) return false;
      std::erase_if(written_, [&](const Written& earlier) { return earlier.access == output; });
      written_.push_back({output, results[i], stores});
    }
    return true;
  }

  /// False if the result would overwrite what another of its points still reads.
  bool finish() {
    std::vector<int> values;
    for (const auto& [access, value, is_stored] : written_) {
      if (!is_stored) continue;
      joint_.outputs.push_back(access);
      values.push_back(value);
    }
    install(joint_, builder_, values);
    return std::ranges::all_of(joint_.outputs, [&](const Access& output) {
      return std::ranges::none_of(joint_.inputs, [&](const Access& input) {
        return (input != output || output.table || is_per_row(joint_, output)) && may_meet(input, output);
      });
    });
  }

 private:
  struct Written {
    Access access;
    int value;
    bool is_stored;
  };

  bool may_meet(const Access& a, const Access& b) const { return overlap(a, b) && !holds(joint_, lie_apart, a, b); }

  bool clashes(const Access& access) const {
    return std::ranges::any_of(written_, [&](const Written& earlier) {
      return earlier.is_stored && (earlier.access != access || access.table) && may_meet(earlier.access, access);
    });
  }

  int value_of(const Access& input) {
    const auto earlier = std::ranges::find(written_, input, &Written::access);
    if (earlier != written_.end()) return builder_.through(earlier->value, input.dtype);
    const auto operand = static_cast<std::size_t>(std::ranges::find(joint_.inputs, input) - joint_.inputs.begin());
    if (operand == joint_.inputs.size()) joint_.inputs.push_back(input);
    return builder_.input(operand, backend::register_type(input.dtype));
  }

  Step& joint_;
  ProgramBuilder builder_;
  std::vector<Written> written_;
};

std::optional<Step> joined(const Step& first, const Step& second, bool stores_first) {
  // The error of a `CheckIndex` names one op.
  const auto needs_name = [](const Step& step) { return contains(*step.program, Opcode::CheckIndex); };
  if (needs_name(first) && needs_name(second) && std::string_view(first.name) != second.name) return {};
  // An axis of one element may count as reduced in only one of them.
  const auto rows_of = [](const Step& step) { return reduced_shape(step.shape, step.reduced_axes()); };
  if (!first.is_map() && !second.is_map() && rows_of(first) != rows_of(second)) return {};
  const auto scatters = [](const Step& step) {
    return std::ranges::any_of(step.outputs, [](const Access& x) { return x.table.has_value(); });
  };
  if ((scatters(first) && !second.is_map()) || (scatters(second) && !first.is_map())) return {};
  Step joint = second;
  joint.is_checked_elsewhere = false;
  if (second.is_map()) joint.attributes = first.attributes;
  if (needs_name(first)) joint.name = first.name;
  joint.origins.insert(joint.origins.begin(), first.origins.begin(), first.origins.end());
  std::ranges::sort(joint.origins);
  joint.origins.erase(std::unique(joint.origins.begin(), joint.origins.end()), joint.origins.end());
  joint.fusion_limit = std::min(first.fusion_limit, second.fusion_limit);
  joint.may_batch = first.may_batch && second.may_batch;
  joint.may_sum_columns = first.may_sum_columns && second.may_sum_columns;
  joint.longest_chain = std::min(first.longest_chain, second.longest_chain);
  Joiner joiner(joint);
  if (!joiner.append(first, stores_first) || !joiner.append(second, true) || !joiner.finish()) return {};
  if (!holds(first, same_shape, shape_of(first), shape_of(second))) return {};
  return joint;
}

/// `map` over the domain of `host`, where the two share `key` and `shared`, with each of its points visited once.
std::optional<Step> moved_onto(const Step& map, const Access& key, const Step& host, const Access& shared) {
  const bool spans_host = shared.shape == host.shape || shared.shape == reduced_shape(host.shape, host.reduced_axes());
  if (!map.is_map() || !spans_host || !holds(map, visits_once, shared, shape_of(map))) return {};
  return rebased(map, key, shape_of(host), shared);
}

/// Moves `operands`, which have the domain of `key`, onto `domain`, just as `key` becomes `target`.
bool rebase(const Access& key, const Shape& domain, const Access& target, std::span<Access* const> operands) {
  std::vector<Strides> strides;
  strides.reserve(operands.size() + 1);
  strides.push_back(key.strides);
  for (const Access* operand : operands) strides.push_back(operand->strides);
  const Loops loops = make_loops(key.shape, ~AxisMask{0}, strides);

  // The target's corner and steps, as coordinates of the loops; it must stay inside them.
  const std::optional<Shape> corner = coordinates_at(loops, target.offset - key.offset);
  if (!corner) return false;
  Shape lowest = *corner;
  Shape highest = *corner;
  SmallVector<Shape, 6> steps;
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    const std::optional<Shape> step = coordinates_at(loops, target.strides[axis]);
    if (!step) return false;
    for (std::size_t loop = 0; loop < step->size(); ++loop) {
      ((*step)[loop] < 0 ? lowest : highest)[loop] += (*step)[loop] * (domain[axis] - 1);
    }
    steps.push_back(*step);
  }
  for (std::size_t loop = 0; loop < loops.sizes.size(); ++loop) {
    if (lowest[loop] < 0 || highest[loop] >= loops.sizes[loop]) return false;
  }

  for (std::size_t i = 0; i < operands.size(); ++i) {
    Access& operand = *operands[i];
    operand.offset += dot(*corner, loops.strides[i + 1]);
    operand.shape = domain;
    operand.strides.clear();
    for (const Shape& step : steps) operand.strides.push_back(dot(step, loops.strides[i + 1]));
    operand.fit(domain);
  }
  return true;
}

bool rebase_again(std::span<const Access* const> given, std::span<Access> results) {
  SmallVector<Access*, 24> operands;
  for (Access& result : results) operands.push_back(&result);
  return rebase(*given[0], given[1]->shape, *given[2], operands);
}

}  // namespace

bool visits_once(const Access& access, const Access& domain) {
  return !access.table && same_count(access, domain) && has_distinct_elements(access);
}

std::optional<Step> rebased(const Step& map, const Access& key, const Access& domain, const Access& target) {
  if (target.table || key.shape != map.shape || !holds(map, visits_once, key, shape_of(map))) return {};
  Step result = map;
  result.shape = domain.shape;
  result.shape_node = domain.node;
  if (key == target && holds(map, same_shape, shape_of(map), domain) && holds(map, same_layout, key, target)) {
    return result;
  }
  SmallVector<Access*, 24> operands;
  for (Access& input : result.inputs) operands.push_back(&input);
  for (Access& output : result.outputs) operands.push_back(&output);
  if (!rebase(key, domain.shape, target, operands)) return {};
  if (map.lineage != nullptr) map.lineage->derive(rebase_again, {key.node, domain.node, target.node}, operands);
  return result;
}

std::optional<Step> inlined_at(const Step& source, const Step& reader, const Access& input) {
  const std::optional<Step> moved = rebased(source, source.outputs[0], shape_of(reader), input);
  std::optional<Step> joint = moved ? joined(*moved, reader, false) : std::nullopt;
  return joint && fits_one_kernel(*joint) ? joint : std::nullopt;
}

std::optional<Step> merged(const Step& first, const Step& second) {
  if (first.shape == second.shape) {
    if (std::optional<Step> joint = joined(first, second, true)) return joint;
  }
  for (const Access& output : first.outputs) {
    for (const Access& input : second.inputs) {
      if (input.buffer != output.buffer) continue;
      if (const std::optional<Step> moved = moved_onto(second, input, first, output))
        return joined(first, *moved, true);
      if (const std::optional<Step> moved = moved_onto(first, output, second, input))
        return joined(*moved, second, true);
    }
  }
  return {};
}

void drop_outputs(Step& step, const std::function<bool(const Access&)>& is_dead) {
  if (std::ranges::none_of(step.outputs, is_dead)) return;
  ProgramBuilder builder;
  std::vector<int> inputs;
  inputs.reserve(step.inputs.size());
  for (const Access& input : step.inputs)
    inputs.push_back(builder.input(inputs.size(), backend::register_type(input.dtype)));
  std::vector<int> values = builder.splice(*step.program, inputs);
  for (std::size_t i = values.size(); i-- > 0 && values.size() > 1;) {
    if (step.outputs[i].table || !is_dead(step.outputs[i])) continue;
    values.erase(values.begin() + static_cast<std::ptrdiff_t>(i));
    step.outputs.erase(step.outputs.begin() + static_cast<std::ptrdiff_t>(i));
  }
  install(step, builder, values);
}

void erase_emptied_steps(Graph& graph) {
  std::erase_if(graph.steps, [](const Step& step) { return step.outputs.empty() && !step.collective; });
}

void drop_term(Step& step, int buffer) {
  ProgramBuilder builder;
  std::vector<int> inputs;
  inputs.reserve(step.inputs.size());
  for (const Access& input : step.inputs) {
    const DType type = backend::register_type(input.dtype);
    // Unlike 0, this leaves the sign of a zero as it is.
    inputs.push_back(input.buffer == buffer ? builder.constant(-0.0, type) : builder.input(inputs.size(), type));
  }
  install(step, builder, builder.splice(*step.program, inputs));
}

bool fits_one_kernel(const Step& step) {
  constexpr std::size_t max_operands = 24;
  constexpr std::size_t max_instructions = 256;
  const std::int64_t small = step.kind == OpKind::Rows ? CostModel(step).most_elements_to_cross() : small_to_cross;
  return step.inputs.size() + step.outputs.size() <= max_operands && step.program->code.size() <= max_instructions &&
         (!step.is_program() || !axis_of_crosswise(step, small));
}

}  // namespace tenon::detail
