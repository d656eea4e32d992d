#pragma once

// An optimizer's update, as one formula over a parameter and its moments.

#include "autograd/formula/formula.hpp"

namespace tenon::detail {

/// How an optimizer changes one parameter, written as expressions. They become two formulas: a small one in float64
/// that counts the step and works out coefficients, and one over the parameter's elements. Settings are operands, so
/// groups that differ only in numbers share their programs, and a compiled step batches them into one launch.
class UpdateRule {
 public:
  /// From a parameter's gradient, its moments before the step, and the momentum if a schedule sets that.
  using Direction = std::function<Tensor(const Tensor& gradient, const TensorList& moments, const Tensor& momentum)>;

  explicit UpdateRule(bool has_scheduled_momentum) : has_scheduled_momentum_(has_scheduled_momentum) {}

  static Expr parameter() { return symbol(Parameter); }
  static Expr gradient() { return symbol(Gradient); }
  static Expr lr() { return symbol(Rate); }
  /// From 1. Only for `coefficient`.
  static Expr step() { return as_kind(symbol(Count, Kind::Index) + 1, Kind::Value); }

  Expr number(double value);
  /// `value`, worked out in float64 once for each parameter, from `step`, `lr` and numbers.
  Expr coefficient(const Expr& value);
  /// `fixed`, unless a schedule sets the momentum; and 1 minus that.
  Expr momentum(double fixed);
  Expr momentum_complement(double fixed);
  /// An operand that needs more than elementwise ops.
  Expr direction(Direction function);
  /// Adds state that starts at zero, and returns its new value, which `next` makes from the old one.
  Expr moment(const char* name, const std::function<Expr(const Expr&)>& next);
  void finish(const char* name, const Expr& new_parameter);

  const std::vector<const char*>& moment_names() const noexcept { return moment_names_; }
  std::int64_t coefficient_count() const noexcept { return std::ssize(coefficients_); }
  bool has_scheduled_momentum() const noexcept { return has_scheduled_momentum_; }
  bool reads_scheduled_momentum() const noexcept { return momentum_operand_.has_value(); }
  /// Empty for an elementwise rule.
  const Direction& direction() const noexcept { return direction_; }

  /// What both formulas read. `proceeds` is null, or a bool that is false for a step that must change nothing.
  struct Shared {
    const View& lr;
    const View* proceeds;
    const Tensor& momentum;
  };
  /// Adds 1 to a vector of step counts, and fills one row of `coefficients` for each coefficient.
  void advance(const Shared& shared, const View& counts, const View& coefficients) const;
  /// `coefficients` is this parameter's column.
  void update(const Shared& shared, const View& parameter, const View& gradient, const Tensor& direction,
              const TensorList& moments, const View& coefficients) const;

 private:
  /// The operands that every rule has. Numbers, coefficients and moments follow.
  enum Operand : std::uint8_t { Parameter, Gradient, Count, Rate, Proceeds, OperandCount };
  struct Result {
    std::size_t operand;
    Expr value;
  };
  struct Variants {
    Ref<Formula> plain;
    Ref<Formula> skippable;

    const Formula& for_step(const Shared& shared) const { return shared.proceeds != nullptr ? *skippable : *plain; }
  };

  ViewList operands_for(const Shared& shared) const;

  std::size_t arity_ = OperandCount;
  bool has_scheduled_momentum_;
  std::optional<std::size_t> momentum_operand_;
  Direction direction_;
  std::size_t direction_operand_ = 0;
  std::vector<std::pair<std::size_t, View>> numbers_;
  std::vector<Result> coefficients_;
  std::vector<Result> moments_;
  std::vector<const char*> moment_names_;
  Variants advance_;
  Variants update_;
};

}  // namespace tenon::detail
