#pragma once

// What an `Optimizer` points to.

#include "nn/optim/learning_rates.hpp"
#include "nn/optim/update_rule.hpp"
#include "nn/state_loading.hpp"
#include "runtime/recorder.hpp"

#include <tenon/optim/optimizers.hpp>

#include <any>

namespace tenon::detail {

/// What an `Optimizer` points to. Kinds of optimizer differ only in their groups' rules.
class OptimizerState final : public Counted {
 public:
  struct Group {
    TensorList parameters;
    double lr;  ///< At construction.
    std::function<UpdateRule(bool has_scheduled_momentum)> make_rule;
    UpdateRule rule = make_rule(false);
  };
  /// Fills in a `ParamGroup`, or a group of the optimizer's own kind, from its options.
  using Resolver = std::function<Group(const std::any& group)>;

  OptimizerState(const char* name, std::vector<Group> groups, Resolver resolver);

  void add_group(const std::any& settings);
  /// From now on, every group takes its momentum from `rates()`. Throws `ValueError` for a kind that has none.
  void schedule_momentum(const char* schedule);

  void step();
  void reset();
  StateDict state_dict();
  /// False while a parameter whose rule has moments has never had a gradient.
  bool has_all_moments() const;

  /// The tensors that a state dict is copied into. Those that the optimizer lacks join it in `finish_loading`.
  struct Loading {
    StateTargets targets;
    std::vector<TensorList> moments;
  };
  /// Changes nothing but `values`, from which moments are dropped or to which zeros are added.
  Loading plan_loading(StateDict& values);
  void finish_loading(Loading loading) noexcept { moments_ = std::move(loading.moments); }

  /// Moves the state of any parameter that has moved.
  void follow_parameters() const;

  const TensorList& parameters() const noexcept { return parameters_; }
  std::size_t group_count() const noexcept { return groups_.size(); }
  LearningRates& rates() noexcept { return rates_; }
  Tensor step_count() const { return counts_[0]; }

 private:
  /// Checks the group's parameters, and drops those that repeat.
  void admit(Group& group) const;
  void list_parameters(std::size_t group);
  /// For each parameter with a gradient whose rule has one; empty if there is none.
  TensorList directions(const TensorList& gradients);
  const std::vector<const char*>& moment_names(std::size_t parameter) const;
  TensorList zero_moments(std::size_t parameter) const;
  /// All of `state_dict` but the moments.
  StateDict counts_and_rates();
  void describe(LibraryLoop& loop, const View& rates) const;
  /// For the slots of `counts_` from `first` to `end`, all of one group.
  void step_slots(const UpdateRule& rule, const UpdateRule::Shared& shared, const TensorList& gradients,
                  const TensorList& directions, std::int64_t first, std::int64_t end) const;

  const char* name_;
  Resolver resolver_;
  std::int64_t serial_;  ///< Stands for the groups and their rules.
  std::vector<Group> groups_;
  TensorList parameters_;
  std::vector<std::size_t> group_of_;  ///< For each parameter.
  std::vector<TensorList> moments_;    ///< For each parameter; none until its first gradient.
  LearningRates rates_;
  Tensor counts_;  ///< The optimizer's own; then one for each parameter, since one without a gradient sits a step out.
};

/// Throws `ValueError` unless 0 <= `value` < `beyond`.
void check_setting(const char* optimizer, const char* setting, double value, double beyond = __builtin_inf());

}  // namespace tenon::detail
