// Keeps what the passes derived and relied on, and checks it against new sizes.

#include "compiler/lineage.hpp"

#include <algorithm>

namespace tenon::detail {

bool same_shape(const Access& a, const Access& b) { return a.shape == b.shape; }
bool same_count(const Access& a, const Access& b) { return a.numel() == b.numel(); }
bool same_layout(const Access& a, const Access& b) {
  return a.offset == b.offset && a.shape == b.shape && a.strides == b.strides && a.table == b.table;
}

bool transform(const Step& step, Lineage::Rule rule, std::span<Access* const> operands, std::int64_t parameter) {
  const Access context{{{}, {}, {}, parameter}};
  std::vector<const Access*> given{&context};
  std::vector<Access> results;
  for (const Access* operand : operands) results.push_back(*given.emplace_back(operand));
  if (!rule(given, results)) return false;
  for (std::size_t i = 0; i < operands.size(); ++i) *operands[i] = std::move(results[i]);
  if (step.lineage != nullptr) step.lineage->derive(rule, {step.lineage->constant(parameter)}, operands);
  return true;
}

Access fitted(const Step& step, const Access& access, const Access& domain) {
  Access result = access.fitted(domain.shape);
  if (step.lineage == nullptr) return result;
  const auto rule = [](std::span<const Access* const> given, std::span<Access> results) {
    if (!broadcasts_to(results[0].shape, given[0]->shape)) return false;
    results[0] = results[0].fitted(given[0]->shape);
    return true;
  };
  step.lineage->derive(rule, {domain.node}, std::array{&result});
  return result;
}

Lineage::Pattern::Pattern(const Access& access) : count(access.numel()) {
  for (std::size_t axis = 0; axis < access.shape.size(); ++axis) {
    if (access.shape[axis] == 1) {
      ones |= axis_bit(axis);
    } else if (axis < access.strides.size() && access.strides[axis] == 0) {
      repeats |= axis_bit(axis);
    }
  }
}

bool Lineage::Pattern::admits(const Access& access) const {
  // The passes chose by size, and their choices age.
  constexpr std::int64_t small = 1 << 12;
  constexpr std::int64_t most_growth = 8;
  const Pattern now(access);
  const auto [least, most] = std::minmax({std::max(count, small), std::max(now.count, small)});
  return ones == now.ones && repeats == now.repeats && (count == 0) == (now.count == 0) && most / most_growth <= least;
}

Lineage::Lineage(Graph& recorded) {
  for (Buffer& buffer : recorded.buffers) {
    buffer.original = static_cast<int>(buffers_.size());
    buffers_.push_back({buffer.bytes, buffer.may_be_borrowed, buffer.original});
  }
  for (Step& step : recorded.steps) {
    step.lineage = this;
    first_nodes_.push_back(step.shape_node = add({{{}, step.shape, {}, 0, int64, Source::Scalar}}));
    for (Access& input : step.inputs) input.node = add(input);
    for (Access& output : step.outputs) {
      output.node = add(output);
      buffers_[output.buffer].is_written = true;
    }
  }
  recorded_count_ = nodes_.size();
}

int Lineage::add(Access node) {
  nodes_.push_back(std::move(node));
  return static_cast<int>(nodes_.size()) - 1;
}

void Lineage::derive(Rule rule, std::initializer_list<int> context, std::span<Access* const> results) {
  Derivation derivation{rule, context, static_cast<int>(nodes_.size()), static_cast<int>(results.size())};
  for (Access* result : results) {
    derivation.given.push_back(result->node);
    // It stays with its parent's buffer, since a pass may have put a copy of that in its place.
    const Access& parent = nodes_[result->node];
    result->node = add({{{}, result->shape, result->strides, result->offset, parent.dtype, parent.source},
                        parent.buffer,
                        -1,
                        result->table});
  }
  derivations_.push_back(std::move(derivation));
}

int Lineage::root_of(int buffer) const {
  while (buffers_[buffer].root != buffer) buffer = buffers_[buffer].root;
  return buffer;
}

void Lineage::identify(int buffer, int other) { buffers_[root_of(buffer)].root = root_of(other); }

void Lineage::forget_passes() {
  nodes_.resize(recorded_count_);
  derivations_.clear();
  tests_.clear();
  for (int buffer = 0; buffer < std::ssize(buffers_); ++buffer) buffers_[buffer].root = buffer;
}

int Lineage::group_of(const Access& node) const {
  if (node.source == Source::Position) return static_cast<int>(buffers_.size());
  return node.buffer >= 0 ? root_of(node.buffer) : -1;
}

bool Lineage::fills_buffer(const Access& node) const {
  return node.buffer >= 0 && !node.table && node.numel() * element_size(node.dtype) == buffers_[node.buffer].bytes;
}

void Lineage::seal() {
  groups_.resize(buffers_.size() + 1);
  is_changed_.resize(nodes_.size());
  for (int node = 0; node < std::ssize(nodes_); ++node) {
    const Access& access = nodes_[node];
    patterns_.emplace_back(access).fills_buffer = fills_buffer(access);
    if (group_of(access) < 0) continue;
    Group& group = groups_[group_of(access)];
    group.members.push_back(node);
    group.is_written |= access.buffer >= 0 && buffers_[access.buffer].is_written;
  }
  for (Group& group : groups_) describe(group);
}

void Lineage::describe(Group& group) {
  std::ranges::sort(group.members, [&](int first, int second) {
    const Access& a = nodes_[first];
    const Access& b = nodes_[second];
    if (a.offset != b.offset) return a.offset < b.offset;
    return a.shape != b.shape ? std::ranges::lexicographical_compare(a.shape, b.shape)
                              : std::ranges::lexicographical_compare(a.strides, b.strides);
  });
  int last = -1;
  for (const int node : group.members) {
    if (last >= 0 && same_layout(nodes_[last], nodes_[node])) {
      group.twins.emplace_back(last, node);
      continue;
    }
    last = node;
    if (group.is_written && nodes_[node].numel() > 0)
      group.bounds.insert(group.bounds.end(), {{node, true}, {node, false}});
  }
  std::ranges::sort(group.bounds, {}, [&](const std::pair<int, bool>& bound) {
    const Extent extent = nodes_[bound.first].extent();
    return std::pair(bound.second ? extent.begin : extent.end, bound.second);
  });
}

void Lineage::set(int node, const Access& layout) {
  Access& known = nodes_[node];
  const std::int64_t offset = known.source == Source::Scalar ? known.offset : layout.offset;
  if (known.offset == offset && known.shape == layout.shape && known.strides == layout.strides &&
      known.table == layout.table)
    return;
  known.table = layout.table;
  known.shape = layout.shape;
  known.strides = layout.strides;
  known.offset = offset;
  if (std::exchange(is_changed_[node], 1) == 0) changed_.push_back(node);
  if (const int group = group_of(known); group >= 0) groups_[group].has_changed = true;
}

void Lineage::update(std::size_t position, const Step& step) {
  int node = first_nodes_[position];
  set(node++, {{{}, step.shape}});
  for (const Access& input : step.inputs) set(node++, input);
  for (const Access& output : step.outputs) set(node++, output);
}

void Lineage::set_bytes(int buffer, std::size_t bytes) {
  if (std::exchange(buffers_[buffer].bytes, bytes) != bytes) groups_[root_of(buffer)].has_changed = true;
}

bool Lineage::still_holds(const Group& group) {
  const auto is_preexisting = [&](int node) {
    return nodes_[node].buffer >= 0 && buffers_[nodes_[node].buffer].is_preexisting;
  };
  for (const int node : group.members) {
    if (is_preexisting(node)) buffers_[nodes_[node].buffer].bytes = 0;
  }
  for (const int node : group.members) {
    if (!is_preexisting(node)) continue;
    std::size_t& bytes = buffers_[nodes_[node].buffer].bytes;
    bytes = std::max<std::size_t>(bytes, nodes_[node].byte_extent().end);
  }
  for (const int node : group.members) {
    if (group.is_written && patterns_[node].fills_buffer && !fills_buffer(nodes_[node])) return false;
  }
  for (const auto& [a, b] : group.twins) {
    if (!same_layout(nodes_[a], nodes_[b])) return false;
  }
  std::int64_t ended = 0;
  for (const auto& [node, begins] : group.bounds) {
    const Extent extent = nodes_[node].extent();
    if (begins && extent.begin < ended) return false;
    if (!begins) ended = std::max(ended, extent.end);
  }
  return true;
}

bool Lineage::propagate() {
  const auto admits_changes = [&](bool recorded) {
    return std::ranges::all_of(changed_, [&](std::size_t node) {
      return (node < recorded_count_) != recorded || patterns_[node].admits(nodes_[node]);
    });
  };
  const auto is_changed = [&](int node) { return has_changed(node); };
  if (!admits_changes(true)) return false;

  std::vector<const Access*> given;
  std::vector<Access> results;
  for (const auto& [rule, sources, first_result, count] : derivations_) {
    if (std::ranges::none_of(sources, is_changed)) continue;
    given.clear();
    results.clear();
    for (const int source : sources) given.push_back(&nodes_[source]);
    for (const Access* parent : std::span(given).last(count)) results.push_back(*parent);
    if (!rule(given, results)) return false;
    for (int i = 0; i < count; ++i) set(first_result + i, results[i]);
  }
  if (!admits_changes(false)) return false;
  for (const auto& [test, a, b] : tests_) {
    if ((has_changed(a) || has_changed(b)) && !test(nodes_[a], nodes_[b])) return false;
  }
  for (Group& group : groups_) {
    if (group.has_changed && !still_holds(group)) return false;
    group.has_changed = false;
  }
  return true;
}

void Lineage::forget_changes() {
  for (const int node : changed_) is_changed_[node] = 0;
  changed_.clear();
}

}  // namespace tenon::detail
