// Queries on the steps and buffers of a graph.

#include "compiler/graph.hpp"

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

bool operator==(const Access& a, const Access& b) {
  return a.buffer == b.buffer && a.offset == b.offset && a.source == b.source && a.dtype == b.dtype &&
         a.shape == b.shape && a.strides == b.strides;
}

bool overlap(const Access& a, const Access& b) noexcept {
  return a.buffer >= 0 && a.buffer == b.buffer && a.extent().overlaps(b.extent());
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

void Step::fit_operands() {
  if (element_count(shape) == 0) {
    fusion_limit = FusionLimit::None;
  } else if (is_program()) {
    for (Access& input : inputs) input.fit(shape);
    for (Access& output : outputs) output.fit(shape);
  }
}

bool Step::checks_indices() const {
  if (kind == OpKind::Gather || kind == OpKind::Scatter) return true;
  if (program != nullptr) return contains(*program, Opcode::CheckIndex);
  return std::ranges::any_of(members, &Step::checks_indices);
}

bool Graph::has_large_temporary(const std::vector<Access>& operands) const {
  constexpr std::size_t small = 1 << 20;
  return std::ranges::any_of(
      operands, [&](const Access& x) { return x.buffer >= 0 && is_temporary(x) && buffers[x.buffer].bytes > small; });
}

bool Graph::is_costly_to_delay(const Step& step, double distance) const {
  constexpr double nearby = 6;
  constexpr std::int64_t negligible = 2 << 20;
  if (distance <= nearby) return false;
  std::int64_t held = 0;
  for_each_access(step, [&](const Access& access, bool writes) {
    if (is_temporary(access)) held += (writes ? -1 : 1) * access.byte_extent().size();
  });
  return held > negligible;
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

Launch launch_of(const Step& step) {
  Launch launch{step};
  for (const Access& input : step.inputs) launch.inputs.push_back(&input);
  for (const Access& output : step.outputs) launch.outputs.push_back(&output);
  return launch;
}

Op describe(const Step& step) {
  if (step.kind != OpKind::Batch) return describe(launch_of(step));
  Op batch{{}, OpKind::Batch, step.name};
  for (const Step& member : step.members) batch.members.push_back(describe(member));
  return batch;
}

void write_key(const Step& step, std::vector<std::int64_t>& key) {
  key.push_back(std::ssize(step.members));
  for (const Step& member : step.members) write_key(member, key);
  if (step.kind == OpKind::Batch) return;
  LaunchKey own;
  write_key(launch_of(step), own);
  key.push_back(std::ssize(own));
  key.insert(key.end(), own.begin(), own.end());
}

}  // namespace tenon::detail
