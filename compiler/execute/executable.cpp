// Builds a lowered graph into stages, and runs them.

#include "compiler/execute/executable.hpp"

#include "compiler/execute/kernel_segment.hpp"
#include "compiler/execute/plan_text.hpp"
#include "runtime/collective.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

Location locate(const Access& access, const std::vector<Location>& places) {
  const auto [slot, offset] = places[access.buffer];
  return {slot, offset + access.offset * static_cast<std::int64_t>(element_size(access.dtype))};
}

class Transfer final : public Stage {
 public:
  Transfer(const Step& step, const std::vector<Location>& places)
      : session_(step.session),
        context_(session_->stream_context(*step.device)),
        to_(locate(step.outputs[0], places)),
        from_(locate(step.inputs[0], places)),
        bytes_(step.outputs[0].byte_extent().size()) {}

  void run(std::span<const Slot> slots, bool /*will_repeat*/) override {
    const Slot& to = slots[to_.slot];
    const Slot& from = slots[from_.slot];
    if (from.storage->device().is_host()) {
      to.storage->before_write(context_.queue());
      session_->upload_bytes(context_, to.address + to_.offset, from.address + from_.offset, bytes_);
    } else {
      from.storage->before_read(context_.queue());
      session_->download_bytes(context_, to.address + to_.offset, from.address + from_.offset, bytes_);
    }
  }

 private:
  Ref<Session> session_;
  StreamContext& context_;
  Location to_;
  Location from_;
  std::size_t bytes_;
};

/// It lies between segments, so that no backend has to capture another library's calls.
class CollectiveStage final : public Stage {
 public:
  CollectiveStage(const Step& step, const std::vector<Location>& places, Work work)
      : session_(step.session),
        context_(session_->stream_context(*step.device)),
        collective_(step.collective),
        to_(locate(step.outputs[0], places)),
        from_(locate(step.inputs[0], places)),
        work_(std::move(work)) {}

  void run(std::span<const Slot> slots, bool /*will_repeat*/) override {
    const Slot& to = slots[to_.slot];
    const Slot& from = slots[from_.slot];
    from.storage->before_read(context_.queue());
    to.storage->before_write(context_.queue());
    run_collective(context_, *collective_, work_, from.address + from_.offset, to.address + to_.offset);
  }

 private:
  Ref<Session> session_;
  StreamContext& context_;
  std::shared_ptr<const Collective> collective_;
  Location to_;
  Location from_;
  Work work_;
};

void add_arguments(const Step& step, const std::vector<Location>& places, std::vector<KernelSegment::Argument>& to) {
  for (const Step& member : step.members) add_arguments(member, places, to);
  if (step.kind == OpKind::Batch) return;
  const auto add = [&](const Access& access, bool writes) {
    if (!access.is_memory()) return to.push_back({access.word()});
    const std::int64_t start = places[access.buffer].offset;
    const Extent bytes = access.byte_extent();
    const bool is_dense = access.extent().size() == access.without_repeats().numel();
    to.push_back({{}, locate(access, places), {start + bytes.begin, start + bytes.end}, writes, is_dense});
  };
  for (const Access& input : step.inputs) add(input, false);
  for (const Access& output : step.outputs) add(output, true);
}

/// Reusing memory makes a kernel wait for the last one that used it. Small kernels gain more from running side by side.
Lifetime with_slack(Lifetime block, const DeviceState& device) {
  constexpr std::size_t small = 2 << 20;
  constexpr int steps = 24;
  if (device.is_asynchronous() && block.bytes <= small) block.last += steps;
  return block;
}

}  // namespace

Executable::Executable(const Graph& recorded) {
  LoweredGraph lowered = lower_graph(recorded);
  plan_ = describe_plan(lowered);
  plan_.recorded_launches = recorded.steps.size();
  add_stages(lowered, place(lowered));
  fallbacks_ = std::move(lowered.fallbacks);
}

std::vector<Location> Executable::place(const LoweredGraph& lowered) {
  const auto& [buffers, steps] = lowered.graph;
  std::vector<Location> places(buffers.size() + steps.size());
  for (int buffer = 0; buffer < std::ssize(buffers); ++buffer) places[buffer].slot = buffer;
  slots_.resize(buffers.size());

  std::vector<std::map<std::size_t, Lifetime>> blocks;  // For each arena, by position in `places`.
  for (int position = 0; position < std::ssize(steps); ++position) {
    const Step& step = steps[position];
    const auto need = [&](std::size_t place, DeviceState& device, std::size_t bytes) {
      const auto arena = std::ranges::find(arenas_, &device, &Arena::device) - arenas_.begin();
      if (arena == std::ssize(arenas_)) {
        arenas_.push_back({step.session, &device, 0, static_cast<int>(slots_.size())});
        slots_.emplace_back();
        blocks.emplace_back();
      }
      blocks[arena].try_emplace(place, Lifetime{bytes, position}).first->second.last = position;
    };
    for_each_access(step, [&](const Access& access, bool /*writes*/) {
      const Buffer& buffer = lowered.graph.buffers[access.buffer];
      if (buffer.is_temporary) need(access.buffer, *buffer.device, buffer.bytes);
    });
    const std::size_t workspace = lowered.kernels[position].workspace_bytes;
    if (workspace > 0) need(buffers.size() + position, *step.device, workspace);
  }

  for (std::size_t i = 0; i < arenas_.size(); ++i) {
    std::vector<Lifetime> lifetimes;
    for (const auto& [place, block] : blocks[i]) lifetimes.push_back(with_slack(block, *arenas_[i].device));
    const ArenaLayout layout = lay_out(lifetimes);
    auto offset = layout.offsets.begin();
    for (const auto& [place, block] : blocks[i])
      places[place] = {arenas_[i].slot, static_cast<std::int64_t>(*offset++)};
    arenas_[i].bytes = layout.bytes;
    plan_.arena_bytes += layout.bytes;
  }
  return places;
}

void Executable::add_stages(const LoweredGraph& lowered, const std::vector<Location>& places) {
  // Beyond this, copying a buffer costs more than launching the kernels one by one.
  constexpr std::size_t max_staged_bytes = 32 << 20;
  const Graph& graph = lowered.graph;
  std::vector<Work> work = describe_work(lowered);
  KernelSegment* segment = nullptr;
  for (std::size_t position = 0; position < graph.steps.size(); ++position) {
    const Step& step = graph.steps[position];
    if (step.is_transfer) {
      if (step.collective) {
        stages_.push_back(std::make_unique<CollectiveStage>(step, places, std::move(work[position])));
      } else {
        stages_.push_back(std::make_unique<Transfer>(step, places));
      }
      segment = nullptr;
      continue;
    }
    if (segment == nullptr || !segment->takes(step)) {
      auto fresh = std::make_unique<KernelSegment>(*step.session, *step.device);
      segment = fresh.get();
      stages_.push_back(std::move(fresh));
      ++plan_.segments;
    }
    const backend::Prepared& prepared = lowered.kernels[position];
    std::vector<KernelSegment::Argument> arguments;
    add_arguments(step, places, arguments);
    arguments.emplace_back();
    if (const auto bytes = static_cast<std::int64_t>(prepared.workspace_bytes); bytes > 0) {
      const Location workspace = places[graph.buffers.size() + position];
      arguments.back() = {{}, workspace, {workspace.offset, workspace.offset + bytes}, true};
    }
    segment->add(prepared.kernel, arguments, std::move(work[position]));
    for_each_access(step, [&](const Access& access, bool /*writes*/) {
      const Buffer& buffer = graph.buffers[access.buffer];
      if (buffer.is_temporary || buffer.bytes > max_staged_bytes) return;
      segment->allow_staging(access.buffer, buffer.bytes, buffer.may_be_borrowed);
    });
  }
}

void Executable::start(Arenas& arenas) {
  for (const Fallback& fallback : fallbacks_) fallback.count();
  for (const auto& [session, device, bytes, slot] : arenas_) {
    bind(slot, arenas.at_least(bytes, *device, session->stream_context(*device).queue()));
  }
}

void Executable::run(bool will_repeat) {
  for (const std::unique_ptr<Stage>& stage : stages_) stage->run(slots_, will_repeat);
}

}  // namespace tenon::detail
