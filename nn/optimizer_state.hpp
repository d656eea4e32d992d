#pragma once

#include "nn/update_rule.hpp"

#include <tenon/optim/optimizers.hpp>

namespace tenon::detail {

/// What an `Optimizer` points to. Kinds of optimizer differ only in their groups' rules.
class OptimizerState final : public Counted {
 public:
  struct Group {
    TensorList parameters;
    double lr;  ///< At construction.
    UpdateRule rule;
  };

  OptimizerState(const char* name, std::vector<Group> groups);

  void step();
  void reset();
  StateDict state_dict() const;
  /// Moves the state of any parameter that has moved.
  void follow_parameters() const;

  const TensorList& parameters() const noexcept { return parameters_; }
  std::size_t group_count() const noexcept { return groups_.size(); }
  /// Float64, one for each group: the rates in use, and those that schedules scale.
  const Tensor& rates() const noexcept { return rates_; }
  const Tensor& initial_rates() const noexcept { return initial_rates_; }
  Tensor step_count() const { return counts_[0]; }

 private:
  void add_parameters(const char* name, const Group& group);
  /// For the slots of `counts_` from `first` to `end`, all of one group.
  void step_slots(const UpdateRule& rule, const UpdateRule::Shared& shared, const TensorList& gradients,
                  std::int64_t first, std::int64_t end) const;

  std::vector<Group> groups_;
  TensorList parameters_;
  std::vector<TensorList> moments_;  ///< For each parameter.
  Tensor rates_;
  Tensor initial_rates_;
  Tensor counts_;  ///< The optimizer's own; then one for each parameter, since one without a gradient sits a step out.
};

/// Throws `ValueError` unless 0 <= `value` < `beyond`.
void check_setting(const char* optimizer, const char* setting, double value, double beyond = __builtin_inf());

}  // namespace tenon::detail
