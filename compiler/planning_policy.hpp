#pragma once

// When planning and tracing are worth their cost. A plan costs about as much as 40 eager runs of its piece.

#include <algorithm>
#include <cstdint>
#include <unordered_map>
#include <utility>

namespace tenon::detail {

class PlanningPolicy {
 public:
  /// How often a trace has been met without a plan of its own.
  struct Sightings {
    std::uint32_t count = 0;
    std::uint32_t in_a_row = 0;  ///< Each within a few calls of the one before.
    std::uint64_t last_call = 0;
    std::uint64_t first_call = 0;
  };

  /// Counts from 1.
  std::uint64_t call() const noexcept { return call_; }

  /// False if this call is better run as eager code, because recent ones found no use for their traces.
  bool begin_call() noexcept {
    if (++call_ % calls_per_credit == 0) credit_ = std::min(credit_ + 1, max_credit);
    served_ = unserved_ = 0;
    gain_ = 0;
    if (calls_to_skip_ == 0) return true;
    --calls_to_skip_;
    return false;
  }
  /// `is_served` if a plan was there for the launches, or if their trace was the same in the call before.
  void count_launches(std::size_t count, bool is_served) noexcept { (is_served ? served_ : unserved_) += count; }
  /// See `HostGain`.
  void count_gain(std::int64_t gain) noexcept { gain_ += gain; }
  /// For launches that were traced in vain, since other traces hold all the plans.
  void count_crowded_out(std::size_t count) noexcept {
    const std::int64_t loss = loss_of_an_unplanned_launch * static_cast<std::int64_t>(count);
    debt_ = std::max(debt_, std::min(debt_ + loss, paid_for * loss));
  }
  void end_traced_call() noexcept {
    debt_ = std::max<std::int64_t>(debt_ - std::max<std::int64_t>(gain_, 0), 0);
    balance_ = std::clamp(balance_ + gain_ + tolerated_loss, -most_remembered, most_remembered);
    if (4 * served_ >= unserved_ && balance_ >= 0) {
      if (debt_ == 0) vain_calls_ = 0;
    } else if (++vain_calls_ >= patience && vain_calls_ % 2 == 0) {
      // Two calls in a row are traced, so that a step that has become steady shows.
      calls_to_skip_ = std::min(4 * vain_calls_, max_skipped);
      balance_ = 0;
    }
  }

  /// The result's `last_call` is that of the sighting before.
  Sightings note(std::uint64_t hash) {
    if (history_.size() >= max_history) history_.clear();
    Sightings& seen = history_[hash];
    const Sightings before = seen;
    seen = {seen.count + 1, seen.last_call + near_calls >= call_ ? seen.in_a_row + 1 : 1, call_,
            seen.count == 0 ? call_ : seen.first_call};
    return {seen.count, seen.in_a_row, before.last_call, seen.first_call};
  }
  void forget(std::uint64_t hash) { history_.erase(hash); }

  /// For a structure that no plan serves. The first few are planned at once, later ones when they come back.
  bool allows_plan(const Sightings& structure) noexcept {
    return structure.count >= paid_for || ((unproven_ < max_unproven || structure.count >= 2) && spend_credit());
  }
  /// Whether a trace comes far more often than the plan, last run in `last_call`, that it would push out. Among equally
  /// common traces, a new plan would cost its making and serve no more calls.
  bool displaces(const Sightings& trace, std::uint64_t last_call) const noexcept {
    return trace.in_a_row >= lead_to_displace ||
           (trace.count - 1) * (call_ - last_call) > lead_to_displace * (call_ - trace.first_call);
  }
  /// Whether the step has gone back to eager code, and a plan with this gain would not change that.
  bool stays_eager(std::int64_t gain) const noexcept { return vain_calls_ >= patience && gain < -tolerated_loss; }
  /// For sizes that a resizable plan serves already. On the host, a plan of their own saves only the resizing.
  bool allows_fixed_plan(const Sightings& sizes, bool has_room, bool is_on_host) noexcept {
    if (sizes.in_a_row >= paid_for) return true;
    const bool has_come_back =
        is_on_host ? sizes.count >= 2 * paid_for : sizes.in_a_row >= 4 || sizes.count >= paid_for / 2;
    return has_come_back && has_room && spend_credit();
  }
  /// Comes with each run of a plan, counted from 1.
  void note_run(std::uint64_t runs) noexcept {
    unproven_ += static_cast<int>(runs == 1) - static_cast<int>(runs == 2);
    if (runs == runs_to_refund) credit_ = std::min(credit_ + 1, max_credit);
  }

 private:
  bool spend_credit() noexcept { return std::exchange(credit_, std::max(credit_ - 1, 0)) > 0; }

  static constexpr int max_unproven = 4;  ///< Plans that have run only once.
  static constexpr int max_credit = 16;
  static constexpr std::uint64_t runs_to_refund = 8;
  static constexpr std::uint64_t calls_per_credit = 512;
  static constexpr std::uint32_t paid_for = 64;  ///< This many runs without a plan have lost what one costs.
  static constexpr std::uint32_t lead_to_displace = 16;
  static constexpr std::uint64_t near_calls = 8;
  static constexpr std::size_t max_history = 4096;
  static constexpr std::uint64_t patience = 12;
  static constexpr std::uint64_t max_skipped = 256;
  static constexpr std::int64_t tolerated_loss = 32;  ///< A few microseconds, for which a step stays predictable.
  static constexpr std::int64_t most_remembered = 32 * tolerated_loss;
  static constexpr std::int64_t loss_of_an_unplanned_launch = 3;

  std::uint64_t call_ = 0;
  int unproven_ = 0;
  int credit_ = max_credit;
  std::unordered_map<std::uint64_t, Sightings> history_;
  std::size_t served_ = 0;
  std::size_t unserved_ = 0;
  std::int64_t gain_ = 0;
  std::int64_t balance_ = 0;  ///< Of recent calls, since with changing sizes some gain and others lose.
  std::int64_t debt_ = 0;     ///< What the traces without room have lost, and the others have not yet gained.
  std::uint64_t vain_calls_ = 0;
  std::uint64_t calls_to_skip_ = 0;
};

}  // namespace tenon::detail
