// Keeps a step's plans, chooses one for each piece, and recovers from a run that fails.

#include "compiler/piece_runner.hpp"

#include "compiler/trace/gradient_log.hpp"
#include "core/fail.hpp"
#include "core/hash.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

constexpr std::size_t max_reports = 256;

/// Whether it comes from a launch that has checked values, or from a user's kernel.
bool is_about_values(const std::exception_ptr& error, const Piece& piece) {
  try {
    std::rethrow_exception(error);
  } catch (const IndexError&) {
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  } catch (...) {
    return piece.collectives().empty();
  }
}

std::string message_of(const std::exception_ptr& error) {
  try {
    if (error) std::rethrow_exception(error);
    return {};
  } catch (const std::exception& thrown) {
    return thrown.what();
  }
}

/// A gradient that `zero_grad` has dropped is needed only if an earlier launch fails. It lends its memory to a result
/// that is written after the last that can.
void reuse_old_gradients(const Piece& piece, const Journal& journal, GradientLog& gradients) {
  if (!gradients.offer_abandoned()) return;
  for (const int number : piece.results()) {
    const Piece::Buffer& buffer = piece.buffers()[number];
    if ((journal.can_restore() && !journal.is_safe(number)) || !buffer.device->is_host()) continue;
    if (const Ref<Storage>* lender = gradients.borrow(buffer.storage->bytes())) buffer.storage->allocate_from(*lender);
  }
}

}  // namespace

bool PieceRunner::begin_call(bool must_plan) {
  if (!policy_.begin_call() && !must_plan) {
    ++stats_.eager_calls;
    return false;
  }
  earlier_reports_.swap(reports_);
  reports_.clear();
  plans_in_this_call_ = 0;
  is_replay_ = true;
  return true;
}

void PieceRunner::end_call(bool is_traced) noexcept {
  if (!is_traced) {
    earlier_reports_.swap(reports_);
    ++stats_.eager_calls;
    return;
  }
  earlier_reports_.clear();
  ++(is_replay_ ? stats_.replays : stats_.recordings);
  policy_.end_traced_call();
}

PieceRunner::Plans::iterator PieceRunner::plan_to_push_out() {
  if (plans_.size() < capacity()) return plans_.end();
  const auto oldest = std::ranges::min_element(plans_, {}, &PiecePlan::last_call);
  return (*oldest)->last_call == policy_.call() ? plans_.end() : oldest;
}

PieceRunner::Choice PieceRunner::make_plan(const Piece& piece, std::uint64_t structure_hash, bool is_resizable,
                                           const PiecePlan* relative) {
  const PiecePlan* nearest = relative;
  if (nearest == nullptr && reports_.size() < earlier_reports_.size()) {
    nearest = earlier_reports_[reports_.size()].choice.plan.get();
  }
  const auto plan = std::make_shared<PiecePlan>(piece, is_resizable, relative,
                                                nearest != nullptr ? nearest->difference(piece) : std::string());
  plan->structure_hash = structure_hash;
  ++stats_.plannings;
  if (!plan->why().empty()) stats_.last_replanning = plan->why();
  for (auto oldest = plan_to_push_out(); oldest != plans_.end(); oldest = plan_to_push_out()) {
    plans_.erase(oldest);
    results_.release(0, policy_.call() - 1);
  }
  plans_.push_back(plan);
  return {plan, How::Planned};
}

PieceRunner::Choice PieceRunner::with_numbers_apart(const Piece& piece, std::shared_ptr<PiecePlan> plan, How how) {
  if (plan->first_parted_number(piece) < 0) return {std::move(plan), how};
  std::erase(plans_, plan);
  policy_.note_run(plan->runs == 1 ? 2 : 0);  // Its trace has come back.
  return make_plan(piece, plan->structure_hash, plan->is_resizable(), plan.get());
}

PieceRunner::Choice PieceRunner::choose(const Piece& piece) {
  // Most pieces are as the one at the same place in the call before.
  if (reports_.size() < earlier_reports_.size()) {
    const std::shared_ptr<PiecePlan>& expected = earlier_reports_[reports_.size()].choice.plan;
    if (expected && expected->has_structure_of(piece)) {
      const bool fits =
          !expected->is_resizable() && expected->has_sizes_of(piece) && expected->first_parted_number(piece) < 0;
      return fits ? Choice{expected, How::Replayed}
                  : choose_among_relatives(piece, expected->structure_hash, expected.get());
    }
  }
  return choose_among_relatives(piece, hash_words(piece.structure()), nullptr);
}

PieceRunner::Choice PieceRunner::choose_among_relatives(const Piece& piece, std::uint64_t structure_hash,
                                                        const PiecePlan* known) {
  Plans relatives;
  for (const std::shared_ptr<PiecePlan>& plan : plans_) {
    if (plan->structure_hash != structure_hash) continue;
    if (!(known != nullptr && plan->has_structure_of(*known)) && !plan->has_structure_of(piece)) continue;
    known = plan.get();
    if (!plan->is_resizable() && plan->has_sizes_of(piece)) return with_numbers_apart(piece, plan, How::Replayed);
    relatives.push_back(plan);
  }
  std::ranges::stable_sort(relatives, std::greater(), &PiecePlan::last_call);
  const PiecePlan* const nearest = relatives.empty() ? nullptr : relatives[0].get();
  if (piece.is_deterministic()) return make_plan(piece, structure_hash, false, nearest);

  const std::uint64_t sizes_hash = hash_words(piece.sizes(), structure_hash);
  const PlanningPolicy::Sightings sizes = policy_.note(sizes_hash);
  if (sizes.count > 1 && sizes.last_call + 1 >= policy_.call()) policy_.count_launches(piece.size(), true);
  const bool can_resize = nearest != nullptr && nearest->structure_can_resize();
  const bool has_room = plans_.size() + max_plans_ / 4 < capacity();
  if (can_resize && policy_.allows_fixed_plan(sizes, has_room, nearest->is_on_host())) {
    policy_.forget(sizes_hash);
    return make_plan(piece, structure_hash, false, nearest);
  }
  for (const std::shared_ptr<PiecePlan>& plan : relatives) {
    if (plan->is_resizable() && plan->resize(piece, sizes.count > 1))
      return with_numbers_apart(piece, plan, How::Resized);
  }
  if (nearest != nullptr && nearest->is_resizable() && policy_.stays_eager(nearest->most_gain_for(piece))) return {};
  const bool sizes_decide = nearest != nullptr && !can_resize;
  const PlanningPolicy::Sightings trace = sizes_decide ? sizes : policy_.note(structure_hash);
  const auto oldest = plan_to_push_out();
  if (oldest != plans_.end() && !policy_.displaces(trace, (*oldest)->last_call)) {
    policy_.count_crowded_out(piece.size());
    return {};
  }
  if (!policy_.allows_plan(trace)) return {};
  policy_.forget(sizes_decide ? sizes_hash : structure_hash);
  return make_plan(piece, structure_hash, can_resize, nearest);
}

void PieceRunner::prepare(const Piece& piece, PiecePlan& plan, GradientLog& gradients) {
  policy_.note_run(++plan.runs);
  if (std::exchange(plan.last_call, policy_.call()) != policy_.call()) {
    most_plans_in_a_call_ = std::max(most_plans_in_a_call_, ++plans_in_this_call_);
  }
  Executable& executable = plan.executable();
  const bool will_repeat = plan.runs > 1 && !plan.is_resizable();
  if (will_repeat && plan.runs == 2) executable.tune();
  reuse_old_gradients(piece, plan.journal(), gradients);
  if (piece.has_lenders()) plan.handover().run(piece, plan.journal(), gradients.buffers(), plan.is_resizable());
  results_.provide(piece, will_repeat, policy_.call());
  executable.start(arenas_);
  executable.set_numbers(piece.numbers());
  int number = 0;
  for (const Piece::Buffer& buffer : piece.buffers()) {
    if (!buffer.is_temporary) executable.bind(number, *buffer.storage, buffer.anchor * buffer.element_bytes);
    ++number;
  }
  plan.journal().save(piece);
}

void PieceRunner::report(const Piece& piece, const Choice& choice, const char* ended_by) {
  const bool is_served = choice.how == How::Replayed || choice.how == How::Resized;
  is_replay_ &= is_served;
  policy_.count_launches(piece.size(), is_served || piece.is_deterministic());
  if (choice.plan && !piece.is_deterministic())
    policy_.count_gain(choice.plan->gain(piece) - (ended_by != nullptr ? HostGain::for_a_split : 0));
  stats_.resized_pieces += choice.how == How::Resized ? 1 : 0;
  stats_.unplanned_pieces += choice.how == How::Unplanned ? 1 : 0;
  if (ended_by != nullptr) {
    const auto known = std::ranges::find(stats_.splits, std::string_view(ended_by), &CompileStats::Split::reason);
    ++(known != stats_.splits.end() ? *known : stats_.splits.emplace_back(CompileStats::Split{ended_by})).count;
  }
  if (reports_.size() < max_reports) {
    reports_.push_back({choice, piece.size(), piece[piece.size() - 1].type->step.name, ended_by});
  }
}

std::optional<Failure> PieceRunner::run(Piece& piece, GradientLog& gradients, const char* ended_by) {
  if (piece.size() == 0) return run_unplanned(piece, gradients);
  Choice choice;
  try {
    choice = choose(piece);
    if (choice.plan) prepare(piece, *choice.plan, gradients);
  } catch (const std::exception& error) {
    // Launch by launch it may fit, and otherwise fails where eager code does.
    choice = {.error = std::current_exception()};
    discard_results(piece);
    arenas_.clear();
    results_.release();
    const bool is_bad_index = dynamic_cast<const IndexError*>(&error) != nullptr;
    if (piece.is_deterministic() && !is_bad_index) return Failure{0, std::current_exception()};
  }
  report(piece, choice, ended_by);
  if (!choice.plan) return run_unplanned(piece, gradients);

  PiecePlan& plan = *choice.plan;
  try {
    plan.executable().run(plan.runs > 1 && !plan.is_resizable());
    plan.journal().forget();
    return std::nullopt;
  } catch (...) {
    const std::exception_ptr error = std::current_exception();
    const bool runs_again = plan.journal().can_restore() && is_about_values(error, piece);
    if (!runs_again) gradients.release_lent();
    discard_results(piece);
    if (!runs_again) return Failure{0, error};
  }
  plan.journal().restore(piece);
  return run_unplanned(piece, gradients);
}

Plan PieceRunner::plan() const {
  if (stats_.recordings + stats_.replays == 0)
    fail<CompileError>("plan: there is none yet; call the compiled step first");
  Plan whole;
  for (const auto& [choice, launches, last_op, ended_by] : reports_) {
    const std::size_t first = whole.kernels.size();
    whole.pieces.push_back({first, launches, last_op, ended_by != nullptr ? ended_by : "", choice.how,
                            choice.plan ? choice.plan->why() : "", message_of(choice.error)});
    whole.recorded_launches += launches;
    if (!choice.plan) continue;
    Plan part = choice.plan->executable().plan();
    whole.segments += part.segments;
    whole.arena_bytes = std::max(whole.arena_bytes, part.arena_bytes);
    for (Plan::Kernel& kernel : part.kernels) {
      for (std::size_t& earlier : kernel.after) earlier += first;
      whole.kernels.push_back(std::move(kernel));
    }
  }
  return whole;
}

CompileStats PieceRunner::stats() const {
  CompileStats stats = stats_;
  stats.plans = plans_.size();
  return stats;
}

void PieceRunner::forget(const Session& session) {
  std::erase_if(plans_, [&](const std::shared_ptr<PiecePlan>& plan) { return plan->uses(session); });
  reports_.clear();
  results_.release();
}

void PieceRunner::clear() {
  plans_.clear();
  reports_.clear();
  arenas_.clear();
  results_.clear();
  policy_ = {};
}

}  // namespace tenon::detail
