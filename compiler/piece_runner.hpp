#pragma once

// Runs each piece of a step by a plan that fits it, by a new plan, or by none.

#include "compiler/execute/result_memory.hpp"
#include "compiler/execute/unplanned.hpp"
#include "compiler/piece_plan.hpp"
#include "compiler/planning_policy.hpp"

namespace tenon::detail {

class GradientLog;

class PieceRunner : Scope {
 public:
  explicit PieceRunner(std::size_t max_plans) : max_plans_(max_plans) {}

  /// False if the call should not be traced. One that `must_plan` always is.
  bool begin_call(bool must_plan);
  /// For a call that `begin_call` has allowed to be traced.
  void end_call(bool is_traced) noexcept;
  /// For a closed piece. `ended_by` is null at the end of the call.
  std::optional<Failure> run(Piece& piece, GradientLog& gradients, const char* ended_by);

  /// Of the last call that was traced.
  Plan plan() const;
  CompileStats stats() const;
  void forget(const Session& session);
  void clear();

 private:
  using Plans = std::vector<std::shared_ptr<PiecePlan>>;
  using How = Plan::Piece::How;
  struct Choice {
    std::shared_ptr<PiecePlan> plan;
    How how = How::Unplanned;
    std::exception_ptr error{};  ///< Of making or starting a plan.
  };
  struct Report {
    Choice choice;
    std::size_t launches;
    const char* last_op;
    const char* ended_by;
  };

  Choice choose(const Piece& piece);
  /// `known`, if not null, has the structure of the piece.
  Choice choose_among_relatives(const Piece& piece, std::uint64_t structure_hash, const PiecePlan* known);
  Choice make_plan(const Piece& piece, std::uint64_t structure_hash, bool is_resizable, const PiecePlan* relative);
  /// `plan` again, if numbers that it has merged have come apart.
  Choice with_numbers_apart(const Piece& piece, std::shared_ptr<PiecePlan> plan, How how);
  std::size_t capacity() const noexcept { return max_plans_ + 2 * (most_plans_in_a_call_ - 1); }
  /// The least recently used, or the end if there is room or this call has run them all.
  Plans::iterator plan_to_push_out();
  /// All that can fail before any launch.
  void prepare(const Piece& piece, PiecePlan& plan, GradientLog& gradients);
  void report(const Piece& piece, const Choice& choice, const char* ended_by);

  std::size_t max_plans_;
  Plans plans_;
  PlanningPolicy policy_;
  Arenas arenas_;
  ResultMemory results_;
  std::vector<Report> reports_;          ///< Of this call's first pieces.
  std::vector<Report> earlier_reports_;  ///< Of the call before.
  std::size_t plans_in_this_call_ = 0;
  std::size_t most_plans_in_a_call_ = 1;
  bool is_replay_ = true;
  CompileStats stats_;
};

}  // namespace tenon::detail
