// Queries on the steps and buffers of a graph.

#include "compiler/graph.hpp"
#include "runtime/primitives.hpp"

#include <algorithm>

namespace tenon::detail {

Access Access::fitted(const Shape& domain) const {
  Access result = *this;
  result.fit(domain);
  return result;
}

void Access::fit(const Shape& domain) {
  if (shape != domain) {
    strides = broadcast_strides(shape, strides, domain);
    shape = domain;
  }
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    if (domain[axis] == 1) strides[axis] = 0;
    if (strides[axis] == 0) shape[axis] = 1;
  }
}

Extent Access::extent() const noexcept {
  Extent range = View::extent();
  if (table) (table->stride < 0 ? range.begin : range.end) += (table->size - 1) * table->stride;
  return range;
}

Extent Access::byte_extent() const noexcept {
  const auto size = static_cast<std::int64_t>(element_size(dtype));
  const Extent range = extent();
  return {range.begin * size, range.end * size};
}

bool operator==(const Access& a, const Access& b) {
  return a.buffer == b.buffer && a.offset == b.offset && a.source == b.source && a.dtype == b.dtype &&
         a.shape == b.shape && a.strides == b.strides && a.table == b.table && a.size_history == b.size_history;
}

bool overlap(const Access& a, const Access& b) noexcept {
  return a.buffer >= 0 && a.buffer == b.buffer && a.extent().overlaps(b.extent());
}

bool lie_apart(const Access& a, const Access& b) {
  const auto within_period = [](const Access& x, std::int64_t period) {
    Access rest = x;
    rest.offset %= period;
    for (std::int64_t& stride : rest.strides) stride %= period;
    if (rest.table) rest.table->stride %= period;
    return rest.extent();
  };
  const auto parts_them = [&](std::int64_t period) {
    if (period <= 1) return false;
    const Extent first = within_period(a, period);
    const Extent second = within_period(b, period);
    return Extent{0, period}.contains(first) && Extent{0, period}.contains(second) && !first.overlaps(second);
  };
  return !overlap(a, b) || std::ranges::any_of(a.strides, parts_them) || (a.table && parts_them(a.table->stride));
}

Step Step::of(Session& session, DeviceState& device, const LaunchHeader& header) {
  Step step;
  static_cast<LaunchHeader&>(step) = header;
  step.code_ = header.code();
  step.session = Ref(&session);
  step.device = &device;
  step.is_recomputed = modes.recomputing;
  return step;
}

Step Step::transfer(Session& session, const View& to, const View& from) {
  Step step =
      of(session, from.device()->is_host() ? *to.device() : *from.device(), {OpKind::Map, "transfer", to.shape});
  step.is_transfer = true;
  step.is_recomputed = false;
  step.fusion_limit = FusionLimit::None;
  return step;
}

void Step::set_program(std::shared_ptr<const Program> code) {
  program = code.get();
  code_ = std::move(code);
}

void Step::become_program(std::shared_ptr<const Program> code, OpKind as, AxisMask axes) {
  set_program(intern(std::move(code)));
  static_cast<LaunchHeader&>(*this) = program_header(name, *program, shape, axes, as);
}

void Step::become_group(OpKind as) {
  if (is_group()) return;
  members = {*this};
  kind = as;
  shape = {};
  shape_node = -1;
  attributes = {};
  set_program(nullptr);
}

void Step::add_member(const Step& member) {
  members.push_back(member);
  inputs.insert(inputs.end(), member.inputs.begin(), member.inputs.end());
  outputs.insert(outputs.end(), member.outputs.begin(), member.outputs.end());
  origins.insert(origins.end(), member.origins.begin(), member.origins.end());
  longest_chain = std::min(longest_chain, member.longest_chain);
}

bool Step::is_plain_copy() const noexcept {
  return is_map() && inputs.size() == 1 && outputs.size() == 1 && inputs[0].is_memory() &&
         inputs[0].dtype == outputs[0].dtype && program->code.size() == 1 &&
         program->code[0].type == backend::register_type(inputs[0].dtype);
}

bool Step::has_tables() const noexcept {
  const auto is_table = [](const Access& x) { return x.table.has_value(); };
  return std::ranges::any_of(inputs, is_table) || std::ranges::any_of(outputs, is_table);
}

bool Step::writes_to(int buffer) const noexcept { return std::ranges::count(outputs, buffer, &Access::buffer) > 0; }

void Step::fit_operands() {
  if (element_count(shape) == 0) {
    fusion_limit = FusionLimit::None;
  } else if (is_program()) {
    for (Access& input : inputs) input.fit(shape);
    for (Access& output : outputs) output.fit(shape);
  }
}

bool Step::checks_indices() const {
  if (traits_of(kind).family == backend::OpFamily::Indexing) return true;
  if (program != nullptr) return std::ranges::any_of(program->code, checks_index);
  return std::ranges::any_of(members, &Step::checks_indices);
}

bool Graph::is_on_host() const {
  return std::ranges::all_of(steps, [](const Step& step) { return step.device->is_host(); });
}

bool Graph::has_large_temporary(const std::vector<Access>& operands) const {
  return std::ranges::any_of(operands, [&](const Access& x) {
    return x.buffer >= 0 && is_temporary(x) && buffers[x.buffer].bytes > negligible_bytes;
  });
}

bool Graph::is_costly_to_delay(const Step& step, double distance) const {
  if (distance <= nearby_steps) return false;
  std::int64_t held = 0;
  for_each_access(step, [&](const Access& access, bool writes) {
    if (is_temporary(access)) held += (writes ? -1 : 1) * access.byte_extent().size();
  });
  // What waits on the host also leaves the core's cache.
  return held > (step.device->is_host() ? 32 << 10 : 2 * negligible_bytes);
}

std::vector<std::vector<int>> Graph::users() const {
  std::vector<std::vector<int>> users(buffers.size());
  for (int position = 0; position < std::ssize(steps); ++position) {
    for_each_access(steps[position], [&](const Access& access, bool /*writes*/) {
      std::vector<int>& known = users[access.buffer];
      if (known.empty() || known.back() != position) known.push_back(position);
    });
  }
  return users;
}

std::vector<int> Graph::waves() const {
  std::vector<int> waves;
  waves.reserve(steps.size());
  int wave = -1;
  for (const Step& step : steps) waves.push_back(step.is_beside_previous ? wave : ++wave);
  return waves;
}

Launch launch_of(const Step& step) {
  Launch launch{step};
  for (const Access& input : step.inputs) launch.inputs.push_back(&input);
  for (const Access& output : step.outputs) launch.outputs.push_back(&output);
  return launch;
}

Op describe(const Step& step) {
  if (step.is_group()) {
    Op group{{}, step.kind, step.name};
    for (const Step& member : step.members) group.members.push_back(describe(member));
    return group;
  }
  Op op = describe(launch_of(step));
  const auto complete = [](std::vector<Operand>& operands, const std::vector<Access>& accesses) {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      operands[i].table = accesses[i].table;
      operands[i].link = accesses[i].link;
    }
  };
  complete(op.inputs, step.inputs);
  complete(op.outputs, step.outputs);
  return op;
}

void write_key(const Step& step, std::vector<std::int64_t>& key) {
  key.push_back(std::ssize(step.members));
  for (const Step& member : step.members) write_key(member, key);
  if (step.is_group()) return key.push_back(static_cast<std::int64_t>(step.kind));
  LaunchKey own;
  write_key(launch_of(step), own);
  key.push_back(std::ssize(own));
  key.insert(key.end(), own.begin(), own.end());
  for_each_access(step, [&](const Access& x, bool /*writes*/) {
    key.push_back(x.link);
    if (x.table) key.insert(key.end(), {x.table->size, x.table->stride});
  });
}

}  // namespace tenon::detail
