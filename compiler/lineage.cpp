// Keeps what the passes derived and relied on.

#include "compiler/lineage.hpp"

#include <algorithm>
#include <map>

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

Lineage::Lineage(Graph& recorded) {
  for (Buffer& buffer : recorded.buffers) {
    buffer.original = static_cast<int>(buffers_.size());
    buffers_.push_back({buffer.bytes, buffer.may_be_borrowed, buffer.original});
  }
  for (Step& step : recorded.steps) {
    step.lineage = this;
    step.shape_node = add({{{}, step.shape, {}, 0, int64, Source::Scalar}});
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
                        result->table,
                        parent.size_history});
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
  requirements_.clear();
  for (int buffer = 0; buffer < std::ssize(buffers_); ++buffer) buffers_[buffer].root = buffer;
}

void Lineage::seal() {
  std::vector<std::vector<int>> groups(buffers_.size());
  std::map<std::uint32_t, std::vector<int>> positions;
  for (int node = 0; node < std::ssize(nodes_); ++node) {
    const Access& access = nodes_[node];
    if (access.source == Source::Position) positions[access.size_history].push_back(node);
    if (access.buffer >= 0) groups[root_of(access.buffer)].push_back(node);
  }
  for (std::vector<int>& group : groups) note_relations(group);
  for (auto& [history, group] : positions) note_relations(group);
}

void Lineage::note_relations(std::vector<int>& accesses) {
  std::ranges::sort(accesses, [&](int first, int second) {
    const Access& a = nodes_[first];
    const Access& b = nodes_[second];
    if (a.offset != b.offset) return a.offset < b.offset;
    return a.shape != b.shape ? std::ranges::lexicographical_compare(a.shape, b.shape)
                              : std::ranges::lexicographical_compare(a.strides, b.strides);
  });
  const bool is_written = std::ranges::any_of(
      accesses, [&](int node) { return nodes_[node].buffer >= 0 && buffers_[nodes_[node].buffer].is_written; });
  std::vector<Bound> bounds;
  int last = -1;
  for (const int node : accesses) {
    const Access& access = nodes_[node];
    if (is_written && !access.table && access.numel() * element_size(access.dtype) == buffers_[access.buffer].bytes)
      fillers_.push_back(node);
    if (last >= 0 && same_layout(nodes_[last], access)) {
      require(same_layout, last, node);
      continue;
    }
    last = node;
    if (is_written && access.numel() > 0) bounds.insert(bounds.end(), {{node, true}, {node, false}});
  }
  std::ranges::sort(bounds, {}, [&](const Bound& bound) {
    const Extent extent = nodes_[bound.node].extent();
    return std::pair(bound.begins ? extent.begin : extent.end, bound.begins);
  });
  if (!bounds.empty()) orders_.push_back(std::move(bounds));
}

}  // namespace tenon::detail
