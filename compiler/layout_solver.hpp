#pragma once

// Works a plan's lineage through for new sizes.

#include "compiler/lineage.hpp"
#include "compiler/size_variables.hpp"
#include "compiler/trace/piece.hpp"

#include <map>

namespace tenon::detail {

/// Nodes that are made in the same way from the same variables, as in layers of one kind, share a form. A call's work
/// is then in proportion to the distinct forms that vary, whatever the length of the plan.
class LayoutSolver : Scope {
 public:
  /// For as long as `variables` keep their grouping. `piece` has the structure that the lineage began with.
  LayoutSolver(const Lineage& lineage, const Piece& piece, const SizeVariables& variables);

  /// False if the plan cannot take these values of the variables.
  bool solve(std::span<const std::int64_t> values);
  /// In the last `solve`, the greatest factor by which an operand has grown or shrunk since the passes ran.
  std::int64_t growth() const noexcept { return growth_; }

  int form_of(int node) const { return form_of_[node]; }
  bool varies(int form) const { return varies_[form]; }
  /// It names no buffer of the plan, and a scalar has no value.
  const Access& layout(int form) const { return layouts_[form]; }
  /// A number that buffers with the same size in each call share; -1 if the size has not varied.
  int size_of(int buffer) const { return size_of_[buffer]; }
  std::size_t bytes(int size) const { return sizes_[size].bytes; }

 private:
  using Numbering = std::map<std::vector<std::int64_t>, int>;

  /// What a form was like when the passes ran.
  struct Pattern {
    explicit Pattern(const Access& access);

    AxisMask ones = 0;
    AxisMask repeats = 0;
    std::int64_t count = 0;
  };
  /// A recorded form.
  struct Reading {
    int form;
    View variables;
    std::optional<Shape> domain;  ///< The variables of the program's shape that it is fitted to.
  };
  /// Of a buffer that the piece made, a variable. Any other ends where its accesses do.
  struct Size {
    int variable = -1;
    std::vector<int> accesses{};
    std::size_t bytes = 0;
  };

  bool keeps_pattern(int form);
  int add_form(const Access& node, bool varies);
  void add_readings(const Lineage& lineage, const Piece& piece, const SizeVariables& variables);
  void add_derivations(const Lineage& lineage);
  void add_sizes(const Lineage& lineage, const SizeVariables& variables);
  void add_checks(const Lineage& lineage);
  bool read(std::span<const std::int64_t> values);
  bool derive();
  bool check() const;

  std::vector<int> form_of_;  ///< For each node.
  std::vector<Access> layouts_;
  std::vector<Pattern> patterns_;
  std::vector<bool> varies_;
  std::vector<int> size_of_;  ///< For each buffer.
  std::vector<Size> sizes_;

  // Only what varies, with forms in place of nodes.
  std::vector<Reading> readings_;
  std::vector<Lineage::Derivation> derivations_;
  std::vector<Lineage::Requirement> requirements_;
  std::vector<std::vector<Lineage::Bound>> orders_;
  struct Filling {
    int form;
    int size;
    std::size_t bytes;  ///< Where the size has not varied.

    auto operator<=>(const Filling&) const = default;
  };
  std::vector<Filling> fillings_;

  std::vector<const Access*> given_;
  std::int64_t growth_ = 1;
};

}  // namespace tenon::detail
