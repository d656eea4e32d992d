// Captures a run of kernels on the device, and follows its buffers when they move.

#include "compiler/execute/kernel_segment.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

constexpr std::size_t max_captures = 8;
/// Capturing costs as much as dozens of runs, so misses are forgiven slowly.
constexpr double tolerated_misses = 6;
constexpr double forgiven_per_run = 1.0 / 256;

}  // namespace

KernelSegment::KernelSegment(Session& session, DeviceState& device)
    : session_(&session), context_(session.stream_context(device)) {}

KernelSegment::~KernelSegment() {
  try {
    context_.queue().drain();  // Its kernels may still be waiting there.
  } catch (const Error&) {     // NOLINT(bugprone-empty-catch): a failed device runs nothing more.
  }
}

void KernelSegment::add(std::shared_ptr<const backend::Kernel> kernel, std::span<const Argument> arguments, Work work) {
  const std::size_t first_word = words_.size();
  for (const auto& [value, location, reach, writes, is_dense] : arguments) {
    if (location) {
      const auto [use, is_new] = use_of_slot_.try_emplace(location->slot, uses_.size());
      if (is_new) uses_.push_back({location->slot});
      Use& known = uses_[use->second];
      known.writes |= writes;
      if (writes && is_dense) known.longest_write = std::max<std::size_t>(known.longest_write, reach.size());
      relocations_.push_back({words_.size(), use->second, location->offset});
      hazards_.touch(location->slot, reach, writes);
    }
    words_.push_back(value);
  }
  calls_.push_back({std::move(kernel), first_word, arguments.size() - 1, hazards_.next_step()});
  work_.push_back(std::move(work));
  addresses_.resize(uses_.size());
}

void KernelSegment::allow_staging(int slot, std::size_t bytes, bool may_have_gaps) {
  const auto found = use_of_slot_.find(slot);
  if (found == use_of_slot_.end()) return;
  Use& use = uses_[found->second];
  if (!may_have_gaps || !use.writes || use.longest_write >= bytes) use.staged_bytes = bytes;
}

void KernelSegment::find_addresses(std::span<const Slot> slots) {
  for (std::size_t i = 0; i < uses_.size(); ++i) {
    Use& use = uses_[i];
    std::byte* address = use.stand_in ? use.stand_in->data() : slots[use.slot].address;
    use.has_moved = std::exchange(addresses_[i], address) != address;
    if (use.has_moved) words_are_current_ = false;
  }
}

void KernelSegment::stage_moving_slots(std::span<const Slot> slots) {
  for (Use& use : uses_) {
    if (!use.has_moved || use.staged_bytes == 0) continue;
    use.stand_in = make_storage(context_.device(), use.staged_bytes, context_.queue());
    recent_misses_ = tolerated_misses - 2;
  }
  find_addresses(slots);
}

void KernelSegment::relocate() {
  if (std::exchange(words_are_current_, true)) return;
  for (const auto& [word, use, offset] : relocations_) words_[word] = {Word::of(addresses_[use]).integer + offset};
}

backend::Segment* KernelSegment::capture() {
  relocate();
  std::vector<backend::SegmentStep> steps;
  steps.reserve(calls_.size());
  for (const auto& [kernel, first_word, count, after] : calls_) {
    steps.push_back({kernel.get(), {&words_[first_word], count}, words_[first_word + count].pointer(), after});
  }
  std::unique_ptr<backend::Segment> segment = context_.queue().with_stream(
      [&](backend::Stream* stream) { return context_.device().backend().capture(steps, stream); });
  backend_captures_ = segment != nullptr;
  if (!segment) return nullptr;
  if (captures_.size() == max_captures) {
    context_.queue().drain();
    captures_.pop_back();
  }
  captures_.push_front({addresses_, std::move(segment)});
  return captures_.front().segment.get();
}

backend::Segment* KernelSegment::captured(std::span<const Slot> slots) {
  recent_misses_ = std::max(recent_misses_ - forgiven_per_run, 0.0);
  if (const auto known = std::ranges::find(captures_, addresses_, &Capture::addresses); known != captures_.end()) {
    captures_.splice(captures_.begin(), captures_, known);
    return known->segment.get();
  }
  if (recent_misses_ >= tolerated_misses) stage_moving_slots(slots);
  if (recent_misses_ >= tolerated_misses) return nullptr;
  ++recent_misses_;
  return capture();
}

void KernelSegment::launch_one_by_one() {
  relocate();
  BackendDevice& backend = context_.device().backend();
  context_.queue().with_stream([&](backend::Stream* stream) {
    for (const auto& [kernel, first_word, count, after] : calls_) {
      backend.launch(*kernel, {&words_[first_word], count}, words_[first_word + count].pointer(), stream);
    }
  });
}

void KernelSegment::launch_profiled() {
  relocate();
  for (std::size_t i = 0; i < calls_.size(); ++i) {
    const Call& call = calls_[i];
    const Word* words = &words_[call.first_word];
    modes.profiler->time(context_, work_[i], [&] {
      context_.queue().launch(*call.kernel, {words, call.argument_count}, words[call.argument_count].pointer());
    });
  }
}

void KernelSegment::copy(void* to, const void* from, std::size_t bytes) {
  profiled_transfer(context_, "copy", bytes, [&] { context_.queue().copy(to, from, bytes); });
}

void KernelSegment::run(std::span<const Slot> slots, bool will_repeat) {
  Queue& queue = context_.queue();
  find_addresses(slots);
  const bool is_timed = is_profiling();
  backend::Segment* segment = will_repeat && backend_captures_ && !is_timed ? captured(slots) : nullptr;
  for (const Use& use : uses_) {
    const Slot& slot = slots[use.slot];
    use.writes ? slot.storage->before_write(queue) : slot.storage->before_read(queue);
    if (use.stand_in) copy(use.stand_in->data(), slot.address, use.staged_bytes);
  }
  if (segment != nullptr) {
    queue.with_stream([&](backend::Stream* stream) { segment->launch(stream); });
  } else if (is_timed) {
    launch_profiled();
  } else {
    launch_one_by_one();
  }
  for (const Use& use : uses_) {
    if (use.stand_in && use.writes) copy(slots[use.slot].address, use.stand_in->data(), use.staged_bytes);
  }
  session_->count_launches(context_.device(), calls_.size(), segment != nullptr ? 1 : 0);
}

}  // namespace tenon::detail
