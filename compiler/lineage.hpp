#pragma once

// How a plan's sizes follow from its trace's, so that the plan can take other sizes without running the passes again.

#include "compiler/graph.hpp"

#include <functional>
#include <span>

namespace tenon::detail {

/// Each operand's layout and each step's shape is a node: recorded, or derived from others by a rule of the passes.
/// With new recorded nodes, the derived ones are worked out again, and all that the passes relied on is checked:
/// - what they have asked for through `holds`;
/// - which axes have one element or no stride, which accesses to a buffer are equal, which lie apart, and which fill
///   it. The passes may use these facts freely.
class Lineage : Scope {
 public:
  /// `results` start as copies of the last of `given`. False if they cannot be derived.
  using Rule = bool (*)(std::span<const Access* const> given, std::span<Access> results);
  using Test = bool (*)(const Access& a, const Access& b);

  /// Makes nodes of all that the steps hold: for each its shape, its inputs, its outputs.
  explicit Lineage(Graph& recorded);

  /// Notes that `rule` has made each of `results` from the node that it still names, and from `context`.
  void derive(Rule rule, std::initializer_list<int> context, std::span<Access* const> results);
  /// A node whose offset is `value` for good, as the context of a rule.
  int constant(std::int64_t value) { return add({{{}, {}, {}, value, int64, Source::Scalar}}); }
  void require(Test test, int a, int b) { tests_.push_back({test, a, b}); }
  /// From now on the passes compare accesses to either as accesses to one buffer.
  void identify(int buffer, int other);
  /// For another run of the passes.
  void forget_passes();
  /// After the last pass.
  void seal();

  /// Gives the recorded step at `position` new sizes.
  void update(std::size_t position, const Step& step);
  /// Only for a buffer that the piece made. Any other ends where its accesses do.
  void set_bytes(int buffer, std::size_t bytes);
  /// Works the changes through. False if the plan cannot take these sizes, or would suit them badly.
  bool propagate();
  /// Changes add up until this is called.
  void forget_changes();

  bool has_changed(int node) const { return is_changed_[node] != 0; }
  const Access& operator[](int node) const { return nodes_[node]; }
  std::size_t bytes(int buffer) const { return buffers_[buffer].bytes; }

 private:
  struct Derivation {
    Rule rule;
    SmallVector<int, 12> given;
    int first_result;
    int result_count;
  };
  struct Requirement {
    Test test;
    int a;
    int b;
  };
  /// What a node was like when the passes ran.
  struct Pattern {
    explicit Pattern(const Access& access);
    bool admits(const Access& access) const;

    AxisMask ones = 0;
    AxisMask repeats = 0;
    std::int64_t count = 0;
    bool fills_buffer = false;
  };
  /// The accesses to one buffer, or to several that are identified.
  struct Group {
    std::vector<int> members;
    std::vector<std::pair<int, int>> twins;
    std::vector<std::pair<int, bool>> bounds;  ///< Where each access begins (true) or ends, in order.
    bool is_written = false;
    bool has_changed = false;
  };
  struct BufferFacts {
    std::size_t bytes;
    bool is_preexisting;
    int root;
    bool is_written = false;
  };

  int add(Access node);
  void set(int node, const Access& layout);
  int root_of(int buffer) const;
  /// -1 for a scalar or a shape. Positions form the last group.
  int group_of(const Access& node) const;
  bool fills_buffer(const Access& node) const;
  void describe(Group& group);
  bool still_holds(const Group& group);

  std::vector<Access> nodes_;
  std::size_t recorded_count_ = 0;
  std::vector<int> first_nodes_;  ///< For each recorded step.
  std::vector<BufferFacts> buffers_;
  std::vector<Derivation> derivations_;
  std::vector<Requirement> tests_;
  std::vector<Pattern> patterns_;
  std::vector<Group> groups_;
  std::vector<std::uint8_t> is_changed_;
  std::vector<int> changed_;
};

/// `test(a, b)`, noted in the lineage of `step` if it is true.
inline bool holds(const Step& step, Lineage::Test test, const Access& a, const Access& b) {
  if (!test(a, b)) return false;
  if (step.lineage != nullptr) step.lineage->require(test, a.node, b.node);
  return true;
}

/// The step's shape, for `holds`.
inline Access shape_of(const Step& step) { return {{{}, step.shape}, -1, step.shape_node}; }

bool same_shape(const Access& a, const Access& b);
bool same_count(const Access& a, const Access& b);
/// Equal, if they were in one buffer.
bool same_layout(const Access& a, const Access& b);

/// Applies `rule` to `operands`, and notes that in the lineage of `step`. False if the rule fails.
bool transform(const Step& step, Lineage::Rule rule, std::span<Access* const> operands, std::int64_t parameter = 0);

/// `access.fitted(domain.shape)`, noted in the lineage of `step`.
Access fitted(const Step& step, const Access& access, const Access& domain);

}  // namespace tenon::detail
