// Optimises and prepares a graph, again and again until its backends refuse nothing.

#include "compiler/lowering.hpp"

#include "compiler/lineage.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/trace/step_log.hpp"
#include "compiler/waves.hpp"
#include "kernels/cpu/thread_pool.hpp"

#include <algorithm>
#include <map>

namespace tenon::detail {
namespace {

std::vector<std::shared_ptr<const void>> code_of(const Step& step) {
  std::vector code{step.code()};
  for (const Step& member : step.members) code.push_back(member.code());
  return code;
}

/// Prepares each distinct op once.
class KernelTable {
 public:
  /// Nothing for a step that need not be prepared yet, since another is refused and the plan will change.
  std::vector<std::optional<backend::Prepared>> prepare(const std::vector<Step>& steps) {
    std::vector<const Entry*> entries;
    std::vector<Entry*> missing;
    for (const Step& step : steps) {
      entries.push_back(nullptr);
      if (step.is_transfer) continue;
      std::vector<std::int64_t> key{Word::of(step.device).integer};
      write_key(step, key);
      Entry& entry = entries_[std::move(key)];
      if (!entry.prepared && entry.step == nullptr) missing.push_back(&(entry = {&step, code_of(step)}));
      entries.back() = &entry;
    }
    keep_only_refused(missing);

    // A device's compiler takes tens of milliseconds for each; the CPU has none.
    const bool compiles =
        std::ranges::any_of(missing, [](const Entry* entry) { return !entry->step->device->is_host(); });
    cpu::parallel_for(std::ssize(missing), compiles ? 1 << 20 : 1, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) missing[i]->prepared = prepare_step(*missing[i]->step);
    });

    std::vector<std::optional<backend::Prepared>> kernels;
    kernels.reserve(entries.size());
    for (const Entry* entry : entries) kernels.push_back(entry != nullptr ? entry->prepared : std::nullopt);
    return kernels;
  }

 private:
  struct Entry {
    const Step* step = nullptr;                     ///< While it is being prepared.
    std::vector<std::shared_ptr<const void>> code;  ///< Their addresses are in the key.
    std::optional<backend::Prepared> prepared{};
  };

  /// If a backend can tell of any at once.
  static void keep_only_refused(std::vector<Entry*>& missing) {
    const auto others = std::ranges::stable_partition(missing, [](const Entry* entry) {
      const Step& step = *entry->step;
      return !step.device->is_host() && step.device->backend().surely_refuses(describe(step));
    });
    if (others.begin() == missing.begin()) return;
    for (Entry* entry : others) entry->step = nullptr;
    missing.erase(others.begin(), missing.end());
  }

  std::map<std::vector<std::int64_t>, Entry> entries_;
};

/// Forbids the recorded steps the fusion that led to `refused`.
void limit_fusion(std::vector<Step>& recorded, const Step& refused) {
  const FusionLimit lower = refused.fusion_limit == FusionLimit::Any ? FusionLimit::Inline : FusionLimit::None;
  for (const int origin : refused.origins) {
    Step& step = recorded[origin];
    if (refused.kind == OpKind::Batch) {
      step.may_batch = false;
    } else if (refused.kind == OpKind::Chain) {
      step.longest_chain = std::min(step.longest_chain, refused.members.size() / 2);
    } else if (refused.kind == OpKind::RowsAndColumnSums) {
      step.may_sum_columns = false;
    } else if (!has_epilogue(refused.kind) || step.kind == without_epilogue(refused.kind)) {
      step.fusion_limit = std::min(step.fusion_limit, lower);
    }
  }
}

/// A sum that was kept bare for a chain, and has joined none, takes an epilogue next time. False if there is no such
/// sum.
bool release_unchained_sums(std::vector<Step>& recorded, const std::vector<Step>& planned) {
  // Each saves one small launch, which does not repay planning a far longer graph again.
  if (1024 * std::ranges::count_if(planned, is_sum_for_chain) < std::ssize(planned)) return false;
  bool has_changed = false;
  for (const Step& step : planned) {
    if (!is_sum_for_chain(step)) continue;
    for (const int origin : step.origins) has_changed |= std::exchange(recorded[origin].longest_chain, 1) > 1;
  }
  return has_changed;
}

/// What an eager launch would do in place of `step`. New buffers are added to `buffers`.
std::vector<Step> fallback_steps(Step step, const Fallback& fallback, std::vector<Buffer>& buffers) {
  StepLog log;
  std::map<int, Ref<Storage>> placeholders;
  std::map<int, int> buffer_of;
  for_each_access(step, [&](Access& access, bool /*writes*/) {
    Ref<Storage>& storage = placeholders[access.buffer];
    if (!storage) storage = Ref<Storage>::make(*buffers[access.buffer].device, buffers[access.buffer].bytes);
    if (buffers[access.buffer].may_be_borrowed) storage->stand_for_borrowed();
    access.storage = storage;
    buffer_of[log.access_to(access).buffer] = access.buffer;
  });
  {
    const DeviceSession::Activation session(*step.session);
    const Override recorder(modes.recorder, &log);
    fallback.run(launch_of(step));
  }
  for (Step& part : log.steps) {
    part.is_recomputed = step.is_recomputed;
    part.is_fallback = fallback.is_round_trip() && !part.is_transfer;
    for_each_access(part, [&](Access& access, bool /*writes*/) {
      const Storage& storage = *log.storages[access.buffer].storage;
      const auto [known, is_new] = buffer_of.try_emplace(access.buffer, buffers.size());
      if (is_new) buffers.push_back({Ref(&storage.device()), storage.bytes()});
      access.buffer = known->second;
    });
  }
  return std::move(log.steps);
}

/// `refusals` has the reason for each step that must fall back, by position.
void fall_back(Graph& graph, const std::map<int, std::string>& refusals, std::vector<Fallback>& fallbacks) {
  std::vector<Step> steps;
  for (int position = 0; position < std::ssize(graph.steps); ++position) {
    Step& step = graph.steps[position];
    const auto refusal = refusals.find(position);
    if (refusal == refusals.end()) {
      steps.push_back(std::move(step));
      continue;
    }
    const Fallback& fallback = fallbacks.emplace_back(*step.session, *step.device, step, refusal->second);
    std::ranges::move(fallback_steps(std::move(step), fallback, graph.buffers), std::back_inserter(steps));
  }
  // A decomposition decides by sizes, in ways that no lineage sees.
  for (Step& step : steps) step.lineage = nullptr;
  graph.steps = std::move(steps);
}

}  // namespace

backend::Prepared prepare_step(const Step& step) {
  // Through the session's own cache where that can hold it, since other plans and eager ops use the same kernels.
  if (step.is_group() || step.has_tables()) return step.device->backend().prepare(describe(step));
  return step.session->stream_context(*step.device).prepare(launch_of(step))->prepared;
}

bool is_tunable(const Step& step) { return traits_of(step.kind).is_tunable && !step.device->is_host(); }

LoweredGraph lower_graph(Graph recorded, bool tunes) {
  KernelTable table;
  LoweredGraph lowered;
  for (bool is_refused = true; is_refused;) {
    lowered.origin_names.clear();
    lowered.origin_is_fallback.clear();
    for (Step& step : recorded.steps) {
      step.origins = {static_cast<int>(lowered.origin_names.size())};
      lowered.origin_names.push_back(step.name);
      lowered.origin_is_fallback.push_back(step.is_fallback);
    }
    if (!recorded.steps.empty() && recorded.steps[0].lineage != nullptr) recorded.steps[0].lineage->forget_passes();
    lowered.graph = recorded;
    optimise(lowered.graph);
    for (Step& step : lowered.graph.steps) step.options.is_replayed = tunes && is_tunable(step);
    const std::vector<std::optional<backend::Prepared>> kernels = table.prepare(lowered.graph.steps);
    lowered.kernels.clear();

    is_refused = false;
    std::map<int, std::string> refusals;
    for (std::size_t i = 0; i < kernels.size(); ++i) {
      const Step& step = lowered.graph.steps[i];
      const backend::Prepared& prepared = lowered.kernels.emplace_back(kernels[i].value_or(backend::Prepared{}));
      if (!kernels[i] || prepared.kernel) continue;
      is_refused = true;
      if (step.origins.size() > 1 || step.kind != recorded.steps[step.origins[0]].kind) {
        limit_fusion(recorded.steps, step);
      } else {
        refusals[step.origins[0]] = prepared.refusal;
      }
    }
    if (!refusals.empty()) fall_back(recorded, refusals, lowered.fallbacks);
    is_refused = is_refused || release_unchained_sums(recorded.steps, lowered.graph.steps);
  }
  gather_waves(lowered);
  return lowered;
}

}  // namespace tenon::detail
