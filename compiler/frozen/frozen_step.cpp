// Decides for each call whether to replay or to record, and keeps the plans.

#include "compiler/frozen/comparison.hpp"
#include "compiler/frozen/guards.hpp"
#include "compiler/frozen/replay.hpp"
#include "core/fail.hpp"
#include "core/log.hpp"
#include "runtime/primitives.hpp"

#include <algorithm>
#include <list>

namespace tenon::detail {
namespace {

/// State that is made on first use takes one or two calls to settle.
constexpr int max_mismatches = 3;

Tensor as_number(View element) {
  Tensor tensor = make_tensor(std::move(element));
  tensor.impl().is_number = true;
  return tensor;
}

/// Inside another compiled step, and while anomalies are sought, the function simply runs.
void run_eagerly(const StepArguments& arguments, const StepBody& body, StepResults& results) {
  StepTensors numbers;
  for (const double value : arguments.numbers) {
    numbers.push_back(as_number(filled(current_session().device(), {}, value, float64)));
  }
  body(numbers.data(), results);
  if (modes.recorder != nullptr) return;
  for (Tensor& result : results.tensors) result = result.defined() ? result.detach() : result;
}

/// The recorded call's gradients have no values.
void clear_new_gradients(const Boundary& boundary, const StepTensors& arguments) {
  for (std::size_t i = 0; i < boundary.tracked_tensors.size(); ++i) {
    if (boundary.tracked_tensors[i].sets_gradient) boundary.tensor(i, arguments).grad = Tensor();
  }
}

}  // namespace

/// The device scalars that real arguments arrive in. They stay in place from call to call.
class NumberArguments {
 public:
  void append_to(StepArguments& arguments) {
    if (arguments.numbers.empty()) return;
    Session& session = current_session();
    if (!can_reuse(arguments.numbers.size(), session.device())) {
      const View all = session.allocate(session.device(), {arguments.numbers.size()}, float64);
      tensors_.clear();
      for (std::int64_t i = 0; i < all.numel(); ++i) tensors_.push_back(as_number(all.selected(0, i)));
    }
    Storage& storage = *view_of(tensors_[0]).storage;
    StreamContext& context = session.stream_context(session.device());
    storage.before_write(context.queue());
    session.upload_bytes(context, storage.data(), arguments.numbers.data(), storage.bytes());
    arguments.tensors.append(tensors_);
  }

 private:
  bool can_reuse(std::size_t count, const DeviceState& device) const {
    return tensors_.size() == count && std::ranges::all_of(tensors_, [&](const Tensor& number) {
             const TensorImpl& impl = number.impl();
             return impl.use_count() == 1 && !impl.requires_grad && impl.view.device() == &device &&
                    impl.view.storage->use_count() == std::ssize(tensors_);
           });
  }

  StepTensors tensors_;
};

class PlanCache final : public Counted {
 public:
  explicit PlanCache(const CompileOptions& options) : options_(options) {
    if (options.max_plans == 0) fail<ValueError>("compile: max_plans must be at least 1");
  }

  void call(StepArguments& arguments, const StepBody& body, StepResults& results) {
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

  Plan plan() const {
    const std::scoped_lock lock(mutex_);
    if (entries_.empty()) fail<CompileError>("plan: there is none yet; call the compiled step first");
    return entries_.front().executable->plan();
  }

  CompileStats stats() const {
    const std::scoped_lock lock(mutex_);
    return {stats_.recordings, stats_.replays, entries_.size()};
  }

  void clear() {
    if (modes.recorder != nullptr) fail<CompileError>("clear: call it outside any compiled step");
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
      if (!fresh.executable) fresh.executable = std::make_unique<Executable>(fresh.recording.graph);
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
  mutable std::recursive_mutex mutex_;
  Arenas arenas_;
  NumberArguments numbers_;
  std::list<Entry> entries_;  ///< Most recently used first.
  std::vector<std::int64_t> key_;
  CompileStats stats_;
  std::size_t evictions_ = 0;
};

CompiledStep::CompiledStep(const CompileOptions& options) : cache_(Ref<PlanCache>::make(options)) {}
Plan CompiledStep::plan() const { return cache_->plan(); }
CompileStats CompiledStep::stats() const { return cache_->stats(); }
void CompiledStep::clear() const { cache_->clear(); }

void CompiledStep::call(StepArguments& arguments, const StepBody& body, StepResults& results) const {
  if (modes.recorder != nullptr || modes.detect_anomaly) return run_eagerly(arguments, body, results);
  cache_->call(arguments, body, results);
}

}  // namespace tenon::detail
