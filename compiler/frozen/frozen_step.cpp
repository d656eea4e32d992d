// Decides for each call of a frozen step whether to replay or to record, and keeps the plans.

#include "compiler/frozen/comparison.hpp"
#include "compiler/frozen/guards.hpp"
#include "compiler/frozen/replay.hpp"
#include "compiler/step_runner.hpp"
#include "core/fail.hpp"
#include "core/log.hpp"
#include "core/turn_lock.hpp"

#include <algorithm>
#include <list>

namespace tenon::detail {
namespace {

/// State that is made on first use takes one or two calls to settle.
constexpr int max_mismatches = 3;

/// The recorded call's gradients have no values.
void clear_new_gradients(const Boundary& boundary, const StepTensors& arguments) {
  for (std::size_t i = 0; i < boundary.tracked_tensors.size(); ++i) {
    if (boundary.tracked_tensors[i].sets_gradient) boundary.tensor(i, arguments).grad = Tensor();
  }
}

class FrozenStep final : public StepRunner {
 public:
  explicit FrozenStep(const CompileOptions& options) : options_(options) {}

  void call(StepArguments& arguments, const StepBody& body, StepResults& results) override {
    const std::scoped_lock lock(mutex_);
    numbers_.append_to(arguments);
    write_call_key(arguments, key_);
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      if (entry->key != key_ || !entry->is_confirmed || is_obsolete(*entry)) continue;
      if (fit_of(entry->recording.boundary, arguments.tensors) != Fit::Yes) continue;
      if (options_.check_every != 0 && ++entry->calls_unchecked >= options_.check_every) break;
      entries_.splice(entries_.begin(), entries_, entry);
      ++stats_.replays;
      return entry->replay->run(*entry->executable, arenas_, arguments.tensors, results);
    }
    record_and_run(arguments, body, results);
  }

  Plan plan() const override {
    const std::scoped_lock lock(mutex_);
    if (entries_.empty()) fail<CompileError>("plan: there is none yet; call the compiled step first");
    return entries_.front().executable->plan();
  }

  CompileStats stats() const override {
    const std::scoped_lock lock(mutex_);
    return {stats_.recordings, stats_.replays, entries_.size(), stats_.plannings};
  }

  void clear() override {
    refuse_in_frozen_step("clear");
    const std::scoped_lock lock(mutex_);
    entries_.clear();
    arenas_.clear();
  }

 private:
  struct Entry {
    std::vector<std::int64_t> key;
    Recording recording;
    std::unique_ptr<Executable> executable;
    std::unique_ptr<Replay> replay;
    bool is_confirmed = false;  ///< Two recordings have matched.
    int mismatches = 0;
    std::uint64_t calls_unchecked = 0;
  };
  using Position = std::list<Entry>::iterator;

  /// An unconfirmed recording outlives a dropped capture, so that rebinding on every call is counted and reported.
  static bool is_obsolete(const Entry& entry) {
    const Boundary& boundary = entry.recording.boundary;
    return has_moved_capture(boundary) || (entry.is_confirmed && has_dropped_capture(boundary));
  }

  void record_and_run(const StepArguments& arguments, const StepBody& body, StepResults& results) {
    entries_.remove_if(is_obsolete);
    std::vector<std::pair<Position, Fit>> candidates;
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      const Fit fit = entry->key == key_ ? fit_of(entry->recording.boundary, arguments.tensors) : Fit::No;
      if (fit != Fit::No) candidates.emplace_back(entry, fit);
    }
    ++stats_.recordings;
    Entry fresh{key_, record(arguments.tensors, arguments.numbers.size(), body, results)};
    std::string complaint;
    try {
      if (!fresh.recording.error) complaint = compare(fresh, candidates);
      if (!fresh.executable) {
        fresh.executable = std::make_unique<Executable>(fresh.recording.graph, true);
        ++stats_.plannings;
      }
      run_recorded(fresh.recording, *fresh.executable, arenas_, arguments.tensors);
    } catch (...) {
      clear_new_gradients(fresh.recording.boundary, arguments.tensors);
      throw;
    }
    if (fresh.recording.error) std::rethrow_exception(fresh.recording.error);

    fresh.recording.places.clear();
    Entry& kept = entries_.emplace_front(std::move(fresh));
    if (std::exchange(kept.is_confirmed, false)) {
      kept.replay = std::make_unique<Replay>(kept.recording);
      kept.is_confirmed = true;  // Not before, since that may run out of memory.
    }
    evict();
    if (!complaint.empty()) fail<CompileError>("compile: {}. This call has taken effect", complaint);
  }

  /// Removes the candidates that `fresh` takes the place of. Returns what the program has to be told, if anything.
  std::string compare(Entry& fresh, const std::vector<std::pair<Position, Fit>>& candidates) {
    std::vector<std::string> differences;
    for (const auto& [entry, fit] : candidates) {
      differences.push_back(first_difference(entry->recording, fresh.recording));
      if (!differences.back().empty()) continue;
      unpin_moved_inputs(fresh.recording.boundary, entry->recording.boundary);
      fresh.executable = std::move(entry->executable);
      fresh.is_confirmed = true;
      entries_.erase(entry);
      return {};
    }

    std::string complaint;
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      const auto& [entry, fit] = candidates[i];
      // A plan that is only pinned elsewhere still serves there, unless the program wants to hear of any change.
      if (entry->is_confirmed && fit != Fit::Yes && options_.check_every == 0) continue;
      if (entry->is_confirmed && fit == Fit::Yes) complaint = text("the plan has gone stale: {}", differences[i]);
      if (!entry->is_confirmed) fresh.mismatches = entry->mismatches + 1;
      if (fresh.mismatches >= max_mismatches) complaint = text("no two calls in a row do the same: {}", differences[i]);
      entries_.erase(entry);
    }
    return complaint;
  }

  void evict() {
    if (entries_.size() <= options_.max_plans) return;
    entries_.pop_back();
    if (++evictions_ != 2 * options_.max_plans) return;
    warn(
        text("compile: this step keeps needing new plans, beyond the {} that it keeps; pad inputs to a few shapes, "
             "pass changing integers as tensors, or raise max_plans",
             options_.max_plans));
  }

  CompileOptions options_;
  mutable TurnLock mutex_;
  Arenas arenas_;
  NumberArguments numbers_;
  std::list<Entry> entries_;  ///< Most recently used first.
  std::vector<std::int64_t> key_;
  CompileStats stats_;
  std::size_t evictions_ = 0;
};

}  // namespace

Ref<StepRunner> make_frozen_step(const CompileOptions& options) { return Ref<StepRunner>::make<FrozenStep>(options); }

}  // namespace tenon::detail
