#pragma once

// What a `Schedule` points to.

#include "nn/optim/optimizer_state.hpp"

namespace tenon::detail {

struct ScheduleState final : Counted, LearningRates::Term {
  ScheduleState(Term term, optim::Optimizer owner) : Term(std::move(term)), optimizer(std::move(owner)) {}
  ~ScheduleState() override { rates().remove(*this); }

  LearningRates& rates() const noexcept { return optimizer.state().rates(); }

  optim::Optimizer optimizer;
  StateDict memory;      ///< Of past metrics. Empty unless the schedule follows one.
  bool is_part = false;  ///< Of another schedule, which uses its curve.
};

}  // namespace tenon::detail
