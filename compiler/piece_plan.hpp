#pragma once

// The plan for one piece of a step, with all that a later piece must have in common with it.

#include "compiler/execute/executable.hpp"
#include "compiler/execute/handover.hpp"
#include "compiler/host_gain.hpp"
#include "compiler/layout_solver.hpp"

namespace tenon::detail {

class PiecePlan : Scope {
 public:
  /// A fixed plan is for these sizes alone, and is tuned and captured once it is used again. A resizable one captures
  /// only kernels that its sizes leave alone. Numbers and sizes that have differed for `relative`, which has the same
  /// structure, or for its relatives stay apart.
  PiecePlan(const Piece& piece, bool is_resizable, const PiecePlan* relative, std::string why);

  bool has_structure_of(const Piece& piece) const;
  bool has_structure_of(const PiecePlan& other) const noexcept { return family_ == other.family_; }
  /// Those that it was planned for.
  bool has_sizes_of(const Piece& piece) const;
  /// The first number that the plan takes from an earlier one, but that now differs from it; -1 if there is none.
  int first_parted_number(const Piece& piece) const;
  /// For a piece with the same structure. False if the plan cannot take its sizes.
  bool resize(const Piece& piece, bool sizes_recur);
  /// Where and how `piece` differs, in words.
  std::string difference(const Piece& piece) const;

  bool is_resizable() const noexcept { return lineage_ != nullptr; }
  bool is_on_host() const noexcept { return is_on_host_; }
  /// False if no plan of this structure can be resized.
  bool structure_can_resize() const noexcept { return collectives_.empty() && !executable_->has_fallbacks(); }
  bool uses(const Session& session) const;
  /// In its last run; see `HostGain`.
  std::int64_t gain(const Piece& piece) const noexcept { return gain_.of_a_call(piece, last_sizes_); }
  std::int64_t most_gain_for(const Piece& piece) const { return gain_.at_most(piece); }
  const std::string& why() const noexcept { return why_; }
  Executable& executable() const noexcept { return *executable_; }
  Journal& journal() noexcept { return *journal_; }
  const Handover& handover();

  std::uint64_t structure_hash = 0;
  std::uint64_t runs = 0;
  std::uint64_t last_call = 0;

 private:
  /// What relatives share. Values that are equal in one call by chance would make a plan that fits no other.
  struct Family {
    std::vector<std::int64_t> structure;
    std::vector<int> number_sources;       ///< Of the latest plan.
    std::optional<SizeVariables> sizes{};  ///< From the first resizable plan on.
  };

  void note_size_histories(const Piece& piece, const PiecePlan& relative, Graph& graph);
  /// For the sizes that the solver has just taken.
  bool is_outgrown();
  bool differs_at(const Piece& piece, std::size_t launch) const;

  std::shared_ptr<Family> family_;
  std::vector<std::int64_t> sizes_;
  std::vector<bool> has_varied_;  ///< For each launch: its sizes have, here or in a relative.
  std::vector<int>
      number_sources_;  ///< For each number, the first that is equal to it, so that both can be one operand.
  std::vector<std::pair<std::size_t, std::shared_ptr<const Collective>>> collectives_;
  SmallVector<Session*, 2> sessions_;
  std::string why_;
  std::unique_ptr<Lineage> lineage_;
  std::optional<SizeVariables> variables_;
  std::unique_ptr<LayoutSolver> solver_;  ///< Null until the sizes first change.
  std::unique_ptr<Executable> executable_;
  std::optional<Journal> journal_;
  std::optional<Handover> handover_;  ///< From its first use.
  bool is_on_host_ = false;
  HostGain gain_;
  HostGain::Sizes last_sizes_ = HostGain::Sizes::Steady;
  std::int64_t sizes_met_ = 0;
  int aged_runs_ = 0;
  SizeVariables::Change pending_ = SizeVariables::Change::None;  ///< What the executable has not taken.
};

}  // namespace tenon::detail
