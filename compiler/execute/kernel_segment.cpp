// Captures a run of kernels on the device, and follows its buffers when they move.

#include "compiler/execute/kernel_segment.hpp"

#include "compiler/cost_model.hpp"
#include "compiler/execute/hazards.hpp"
#include "kernels/cpu/side_by_side.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

constexpr std::size_t max_captures = 8;
/// Capturing costs as much as dozens of runs, so misses are forgiven slowly.
constexpr double tolerated_misses = 6;
constexpr double forgiven_per_run = 1.0 / 256;

bool may_be_captured(const Step& step) { return step.user_kernel() == nullptr || step.user_kernel()->may_be_captured; }

/// It can report an error, or calls code that may expect that stream.
bool needs_own_stream(const Step& step) {
  return step.checks_indices() || step.kind == OpKind::User || step.kind == OpKind::Fft || step.kind == OpKind::Linalg;
}

}  // namespace

KernelSegment::KernelSegment(const Step& first, std::size_t position, bool is_steady)
    : session_(first.session),
      context_(session_->stream_context(*first.device)),
      first_position_(position),
      is_steady_(is_steady),
      may_be_captured_(is_steady && may_be_captured(first)),
      backend_captures_(may_be_captured_ && !first.device->is_host()) {}

bool KernelSegment::takes(const Step& step, bool is_steady) const noexcept {
  return step.session == session_ && step.device == &context_.device() &&
         (step.device->is_host() || (is_steady && may_be_captured(step)) == may_be_captured_);
}

KernelSegment::~KernelSegment() {
  try {
    context_.queue().drain();  // Its kernels may still be waiting there.
  } catch (const Error&) {     // NOLINT(bugprone-empty-catch): a failed device runs nothing more.
  }
}

void KernelSegment::add(std::shared_ptr<const backend::Kernel> kernel, std::span<const Argument> arguments,
                        const Step& step) {
  has_waves_ |= step.is_beside_previous;
  if (step.kind == OpKind::User) user_calls_.push_back(calls_.size());
  calls_.push_back({std::move(kernel), words_.size(), arguments.size() - 1, relocations_.size(),
                    step.is_beside_previous, step.is_plain_copy()});
  arguments_.insert(arguments_.end(), arguments.begin(), arguments.end());
  for (const auto& [value, location, reach, writes, is_dense, number] : arguments) {
    if (number >= 0) number_uses_.push_back({calls_.size() - 1, words_.size()});
    if (location) {
      const auto [use, is_new] = use_of_slot_.try_emplace(location->slot, uses_.size());
      if (is_new) uses_.push_back({location->slot});
      Use& known = uses_[use->second];
      known.writes |= writes;
      if (writes && is_dense) known.longest_write = std::max<std::size_t>(known.longest_write, reach.size());
      relocations_.push_back({words_.size(), use->second, location->offset});
    }
    words_.push_back(value);
  }
  addresses_.resize(uses_.size());
  numbers_.resize(number_uses_.size());
}

void KernelSegment::replace_kernel(std::size_t position, const std::shared_ptr<const backend::Kernel>& kernel) {
  constexpr std::size_t max_retired = 256;
  Call& call = calls_[position - first_position_];
  if (retired_.size() == max_retired) {
    context_.queue().drain();
    retired_.clear();
  }
  if (call.kernel.use_count() == 1 && context_.queue().is_asynchronous()) retired_.push_back(call.kernel);
  call.kernel = kernel;
}

void KernelSegment::shift(std::size_t position, std::size_t argument, std::int64_t distance) {
  const Call& call = calls_[position - first_position_];
  const std::size_t word = call.first_word + argument;
  words_[word].integer += distance;
  for (Relocation& relocation : std::span(relocations_).subspan(call.first_relocation)) {
    if (relocation.word == word) relocation.offset += distance;
    if (relocation.word >= word) return;
  }
}

void KernelSegment::set_numbers(std::span<const Word> numbers) {
  for (std::size_t i = 0; i < number_uses_.size(); ++i) {
    const std::size_t word = number_uses_[i].word;
    words_[word] = numbers_[i] = numbers[arguments_[word].number];
  }
}

void KernelSegment::allow_staging(int slot, std::size_t bytes, bool may_have_gaps) {
  const auto found = use_of_slot_.find(slot);
  if (found == use_of_slot_.end()) return;
  Use& use = uses_[found->second];
  if (!may_have_gaps || !use.writes || use.longest_write >= bytes) use.staged_bytes = bytes;
}

void KernelSegment::use_lanes(std::span<const Step> plan) {
  constexpr std::size_t shortest_run = 8;
  const CostModel model(context_.device());
  if (is_steady_ || calls_.size() < shortest_run || !model.speeds().runs_side_by_side ||
      !context_.queue().is_asynchronous())
    return;
  find_dependencies();
  std::vector<Lanes::Launch> launches;
  for (const Step& step : plan.subspan(first_position_, calls_.size()))
    launches.push_back({after_[launches.size()], model.seconds_of_memory(step), needs_own_stream(step)});
  lanes_.emplace(launches, context_.device().backend());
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

backend::SegmentStep KernelSegment::step_at(std::size_t call) const {
  const Word* words = &words_[calls_[call].first_word];
  const std::size_t count = calls_[call].argument_count;
  return {calls_[call].kernel.get(), {words, count}, words[count].pointer(), after_[call]};
}

bool KernelSegment::update(Capture& capture) {
  if (capture.numbers == numbers_ && user_calls_.empty()) return true;
  relocate();
  // A user's function may read more than its arguments, so it runs for each launch.
  for (const std::size_t call : user_calls_) {
    if (!capture.segment->update(call, step_at(call))) return false;
  }
  std::size_t updated = calls_.size();
  for (std::size_t i = 0; i < numbers_.size(); ++i) {
    const std::size_t call = number_uses_[i].call;
    if (capture.numbers[i] == numbers_[i] || std::exchange(updated, call) == call) continue;
    if (!std::ranges::binary_search(user_calls_, call) && !capture.segment->update(call, step_at(call))) return false;
  }
  capture.numbers = numbers_;
  return true;
}

void KernelSegment::find_dependencies() {
  if (after_.size() == calls_.size()) return;
  Hazards hazards;
  after_.clear();
  for (const Call& call : calls_) {
    for (const Argument& argument : std::span(arguments_).subspan(call.first_word, call.argument_count + 1)) {
      if (argument.location) hazards.touch(argument.location->slot, argument.reach, argument.writes);
    }
    after_.push_back(hazards.next_step());
  }
}

backend::Segment* KernelSegment::capture() {
  relocate();
  find_dependencies();
  std::vector<backend::SegmentStep> steps;
  steps.reserve(calls_.size());
  for (std::size_t call = 0; call < calls_.size(); ++call) steps.push_back(step_at(call));
  std::unique_ptr<backend::Segment> segment = context_.queue().with_stream(
      [&](backend::Stream* stream) { return context_.device().backend().capture(steps, stream); });
  backend_captures_ = segment != nullptr;
  if (!segment) return nullptr;
  if (captures_.size() == max_captures) {
    context_.queue().drain();
    captures_.pop_back();
  }
  captures_.push_front({addresses_, std::move(segment), numbers_});
  return captures_.front().segment.get();
}

backend::Segment* KernelSegment::captured(std::span<const Slot> slots) {
  recent_misses_ = std::max(recent_misses_ - forgiven_per_run, 0.0);
  if (const auto known = std::ranges::find(captures_, addresses_, &Capture::addresses); known != captures_.end()) {
    captures_.splice(captures_.begin(), captures_, known);
    if (update(*known)) return known->segment.get();
    context_.queue().drain();
    captures_.pop_front();
  }
  if (recent_misses_ >= tolerated_misses) stage_moving_slots(slots);
  if (recent_misses_ >= tolerated_misses) return nullptr;
  ++recent_misses_;
  return capture();
}

void KernelSegment::launch(const Call& call, backend::Stream* stream) const {
  if (is_idle(call)) return;
  const Word* words = &words_[call.first_word];
  context_.device().backend().launch(*call.kernel, {words, call.argument_count}, words[call.argument_count].pointer(),
                                     stream);
}

void KernelSegment::launch_one_by_one() {
  relocate();
  if (lanes_)
    return lanes_->run(context_.queue(), [&](std::size_t call, backend::Stream* lane) { launch(calls_[call], lane); });
  context_.queue().with_stream([&](backend::Stream* stream) {
    for (const Call& call : calls_) launch(call, stream);
  });
}

void KernelSegment::launch_in_waves() {
  relocate();
  SmallVector<cpu::BoundKernel, 16> wave;
  for (auto call = calls_.begin(); call != calls_.end(); wave.clear()) {
    do {
      if (is_idle(*call)) continue;
      const Word* words = &words_[call->first_word];
      wave.push_back(
          {static_cast<const cpu::Kernel*>(call->kernel.get()), words, words[call->argument_count].pointer()});
    } while (++call != calls_.end() && call->is_beside_previous);
    cpu::run_side_by_side({wave.data(), wave.size()});
  }
}

void KernelSegment::launch_profiled(std::span<const Work> work) {
  relocate();
  for (std::size_t i = 0; i < calls_.size(); ++i) {
    const Call& call = calls_[i];
    if (is_idle(call)) continue;
    modes.profiler->time(context_, work[first_position_ + i],
                         [&] { context_.queue().with_stream([&](backend::Stream* stream) { launch(call, stream); }); });
  }
}

void KernelSegment::copy(void* to, const void* from, std::size_t bytes) {
  profiled_transfer(context_, "copy", bytes, [&] { context_.queue().copy(to, from, bytes); });
}

void KernelSegment::run(const Run& run) {
  const auto& [slots, will_repeat, work] = run;
  Queue& queue = context_.queue();
  find_addresses(slots);
  const bool is_timed = !work.empty() && is_profiling();
  backend::Segment* segment = will_repeat && backend_captures_ && !is_timed ? captured(slots) : nullptr;
  for (const Use& use : uses_) {
    const Slot& slot = slots[use.slot];
    use.writes ? slot.storage->before_write(queue) : slot.storage->before_read(queue);
    if (use.stand_in) copy(use.stand_in->data(), slot.address, use.staged_bytes);
  }
  if (segment != nullptr) {
    queue.with_stream([&](backend::Stream* stream) { segment->launch(stream); });
  } else if (is_timed) {
    launch_profiled(work);
  } else if (has_waves_) {
    launch_in_waves();
  } else {
    launch_one_by_one();
  }
  for (const Use& use : uses_) {
    if (use.stand_in && use.writes) copy(slots[use.slot].address, use.stand_in->data(), use.staged_bytes);
  }
  session_->count_launches(context_.device(), calls_.size(), segment != nullptr ? 1 : 0);
}

}  // namespace tenon::detail
