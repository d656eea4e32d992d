#pragma once

// How a plan's sizes follow from its trace's, so that the plan can take other sizes without running the passes again.

#include "compiler/graph.hpp"

#include <span>

namespace tenon::detail {

/// Each operand's layout and each step's shape is a node: recorded, or derived from others by a rule of the passes.
/// For new sizes a `LayoutSolver` works the derived ones out again, and checks all that the passes relied on:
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
  void require(Test test, int a, int b) { requirements_.push_back({test, a, b}); }
  /// From now on the passes compare accesses to either as accesses to one buffer.
  void identify(int buffer, int other);
  /// For another run of the passes.
  void forget_passes();
  /// After the last pass.
  void seal();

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
  /// Where an access begins or ends.
  struct Bound {
    int node;
    bool begins;

    auto operator<=>(const Bound&) const = default;
  };

 private:
  friend class LayoutSolver;

  struct BufferFacts {
    std::size_t bytes;
    bool is_preexisting;
    int root;
    bool is_written = false;
  };

  int add(Access node);
  int root_of(int buffer) const;
  /// For the accesses to one buffer, or to several that are identified.
  void note_relations(std::vector<int>& accesses);

  std::vector<Access> nodes_;  ///< As the passes saw them.
  std::size_t recorded_count_ = 0;
  std::vector<BufferFacts> buffers_;
  std::vector<Derivation> derivations_;
  std::vector<Requirement> requirements_;
  std::vector<std::vector<Bound>> orders_;  ///< For each buffer that is written, in ascending order.
  std::vector<int> fillers_;                ///< The accesses to such buffers that fill them.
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
