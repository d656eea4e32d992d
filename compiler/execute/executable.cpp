// Builds a lowered graph into stages, fits them to new sizes, and runs them.

#include "compiler/execute/executable.hpp"

#include "compiler/cost_model.hpp"
#include "compiler/execute/plan_text.hpp"
#include "compiler/execute/transfer_stage.hpp"
#include "compiler/lineage.hpp"
#include "kernels/cpu/thread_pool.hpp"

#include <algorithm>
#include <unordered_map>

namespace tenon::detail {
namespace {

/// Beyond this, copying a buffer costs more than launching the kernels one by one.
constexpr std::size_t max_staged_bytes = 32 << 20;

/// Reusing memory makes a kernel wait for the last one that used it. Small kernels gain more from running side by side.
Lifetime with_slack(Lifetime block, const DeviceState& device) {
  constexpr int steps = 24;
  if (CostModel(device).gains_from_running_beside(block.bytes)) block.last += steps;
  return block;
}

/// Room to grow in, so that the arena is seldom laid out again.
std::size_t with_headroom(std::size_t bytes) {
  constexpr std::size_t negligible = 64 << 10;
  return bytes + std::max(bytes / 8, std::min(3 * bytes, negligible));
}

bool have_same_sizes(const Access& a, const Access& b) {
  return a.shape == b.shape && a.strides == b.strides && a.table == b.table;
}

enum class Change : std::uint8_t { None, Offsets, Sizes };

/// Gives `step` what has changed in `lineage`.
Change follow(Step& step, const Lineage& lineage) {
  Change change = Change::None;
  for (Step& member : step.members) change = std::max(change, follow(member, lineage));
  if (step.shape_node >= 0 && lineage.has_changed(step.shape_node)) {
    const Shape& shape = lineage[step.shape_node].shape;
    change = std::max(change, step.shape == shape ? Change::Offsets : Change::Sizes);
    step.shape = shape;
  }
  for (std::vector<Access>* side : {&step.inputs, &step.outputs}) {
    for (Access& operand : *side) {
      if (!lineage.has_changed(operand.node)) continue;
      const Access& now = lineage[operand.node];
      change = std::max(change, have_same_sizes(operand, now) ? Change::Offsets : Change::Sizes);
      operand.table = now.table;
      operand.shape = now.shape;
      operand.strides = now.strides;
      operand.offset = now.offset;
    }
  }
  return change;
}

bool have_same_sizes(const Step& a, const Step& b) {
  const auto is_alike = [](const Access& x, const Access& y) { return have_same_sizes(x, y); };
  return a.shape == b.shape && std::ranges::equal(a.inputs, b.inputs, is_alike) &&
         std::ranges::equal(a.outputs, b.outputs, is_alike) && a.members.empty();
}

}  // namespace

Executable::Executable(Graph recorded, bool tunes)
    : recorded_launches_(recorded.steps.size()), lowered_(lower_graph(std::move(recorded), tunes)) {
  capacities_.resize(graph().buffers.size() + graph().steps.size());
  has_varied_.resize(capacities_.size());
  for (std::size_t place = 0; place < capacities_.size(); ++place) capacities_[place] = need(place);
  std::unordered_map<const backend::Kernel*, std::size_t> first_users;
  for (const backend::Prepared& prepared : lowered_.kernels) {
    twins_.push_back(first_users.try_emplace(prepared.kernel.get(), twins_.size()).first->second);
  }
  build();
}

std::size_t Executable::need(std::size_t place) const {
  const std::vector<Buffer>& buffers = graph().buffers;
  if (place >= buffers.size()) return lowered_.kernels[place - buffers.size()].workspace_bytes;
  return buffers[place].is_temporary ? buffers[place].bytes : 0;
}

void Executable::tune() {
  for (std::size_t position = 0; position < graph().steps.size(); ++position) {
    Step& step = lowered_.graph.steps[position];
    if (!is_tunable(step) || std::exchange(step.options.is_replayed, true)) continue;
    backend::Prepared tuned = prepare_step(step);
    if (!tuned.kernel) continue;
    is_built_ = false;
    capacities_[graph().buffers.size() + position] = tuned.workspace_bytes;
    lowered_.kernels[position] = std::move(tuned);
  }
  if (!is_built_) build();
}

bool Executable::prepare_again(const std::vector<std::size_t>& changed, bool sizes_recur) {
  std::vector<backend::Prepared>& kernels = lowered_.kernels;
  const std::vector<Step>& steps = graph().steps;
  std::vector<std::size_t> distinct;
  for (const std::size_t position : changed) {
    const std::size_t twin = twins_[position];
    if (!kernels[position].kernel && (twin == position || !have_same_sizes(steps[position], steps[twin])))
      distinct.push_back(position);
  }
  // A device is idle meanwhile. The CPU's kernels are prepared for the threads that are free.
  constexpr std::int64_t kernels_for_a_thread = 16;
  const bool on_host = std::ranges::any_of(distinct, [&](std::size_t at) { return steps[at].device->is_host(); });
  const auto threads =
      std::min<std::int64_t>({std::ssize(distinct) / kernels_for_a_thread, cpu::threads_free(), cpu::few_threads});
  cpu::share_among(on_host ? 1 : threads, std::ssize(distinct), [&](std::int64_t begin, std::int64_t end) {
    for (const std::size_t position : std::span(distinct).subspan(begin, end - begin)) {
      const Step& step = steps[position];
      kernels[position] = sizes_recur ? prepare_step(step) : step.device->backend().prepare(describe(step));
    }
  });
  if (std::ranges::any_of(distinct, [&](std::size_t position) { return !kernels[position].kernel; })) return false;
  for (const std::size_t position : changed) {
    if (!kernels[position].kernel) kernels[position] = kernels[twins_[position]];
  }
  return true;
}

void Executable::note_variation(std::size_t place, const DeviceState& device) {
  if (has_varied_[place] || device.is_host()) return;
  has_varied_[place] = true;
  is_built_ = false;
}

bool Executable::resize(const Lineage& lineage, bool sizes_recur) {
  work_.clear();
  // Results that change their size cannot lend their memory.
  if (!std::exchange(was_resized_, true) && lends_results_) is_built_ = false;
  std::vector<std::size_t> changed;
  for (std::size_t position = 0; position < graph().steps.size(); ++position) {
    Step& step = lowered_.graph.steps[position];
    const Change change = follow(step, lineage);
    if (change == Change::None || step.is_transfer) continue;
    changed.push_back(position);
    note_variation(graph().buffers.size() + position, *step.device);
    if (change == Change::Sizes) lowered_.kernels[position] = {};
  }
  if (!prepare_again(changed, sizes_recur)) return false;

  std::vector<std::size_t> moving;
  for (Buffer& buffer : lowered_.graph.buffers) {
    const std::size_t bytes = lineage.bytes(buffer.original);
    if (std::exchange(buffer.bytes, bytes) == bytes) continue;
    moving.push_back(&buffer - graph().buffers.data());
    note_variation(moving.back(), *buffer.device);
  }
  for (const std::size_t position : changed) moving.push_back(graph().buffers.size() + position);
  if (std::ranges::any_of(moving, [&](std::size_t place) { return need(place) > capacities_[place]; })) {
    for (const std::size_t place : moving)
      capacities_[place] = std::max(capacities_[place], with_headroom(need(place)));
    is_built_ = false;
  }
  if (!is_built_) {
    build();
    return true;
  }
  for (const std::size_t position : changed) {
    list_arguments(position);
    segment_of_[position]->replace(position, lowered_.kernels[position].kernel, arguments_);
  }
  return true;
}

void Executable::build() {
  segments_.clear();
  segment_of_.clear();
  stages_.clear();
  numbers_.clear();
  place();
  add_stages();
  is_built_ = true;
  runs_since_build_ = 0;
}

void Executable::place() {
  const std::vector<Buffer>& buffers = graph().buffers;
  places_.assign(capacities_.size(), {});
  for (int buffer = 0; buffer < std::ssize(buffers); ++buffer) places_[buffer].slot = buffer;
  slots_.resize(buffers.size());
  arenas_.clear();

  std::vector<std::map<std::size_t, Lifetime>> blocks;  // For each arena, by place.
  std::map<int, int> first_uses;                        // Of the results whose memory temporaries may have until then.
  for (int position = 0; position < std::ssize(graph().steps); ++position) {
    const Step& step = graph().steps[position];
    const auto use = [&](std::size_t place, DeviceState& device) {
      const auto arena = std::ranges::find(arenas_, &device, &Arena::device) - arenas_.begin();
      if (arena == std::ssize(arenas_)) {
        arenas_.push_back({step.session, &device, 0, static_cast<int>(slots_.size())});
        slots_.emplace_back();
        blocks.emplace_back();
      }
      blocks[arena].try_emplace(place, Lifetime{capacities_[place], position}).first->second.last = position;
    };
    for_each_access(step, [&](const Access& access, bool /*writes*/) {
      const Buffer& buffer = buffers[access.buffer];
      if (buffer.is_temporary) use(access.buffer, *buffer.device);
      // On the host, a result may lie in an old gradient, which a step that fails must give back.
      if (buffer.is_new_result && buffer.bytes > max_staged_bytes && !buffer.device->is_host() && !was_resized_)
        first_uses.try_emplace(access.buffer, position);
    });
    if (capacities_[buffers.size() + position] > 0) use(buffers.size() + position, *step.device);
  }

  lends_results_ = !first_uses.empty();
  for (std::size_t i = 0; i < arenas_.size(); ++i) {
    std::vector<Lifetime> lifetimes;
    for (const auto& [place, block] : blocks[i]) lifetimes.push_back(with_slack(block, *arenas_[i].device));
    std::vector<int> lenders;
    std::vector<Vacancy> vacancies;
    for (const auto& [buffer, first_use] : first_uses) {
      if (buffers[buffer].device.get() != arenas_[i].device) continue;
      lenders.push_back(buffer);
      vacancies.push_back({buffers[buffer].bytes, first_use});
    }
    const std::vector<std::optional<Lodging>> lodgings = lodge(lifetimes, vacancies);
    const ArenaLayout layout = lay_out(lifetimes);
    for (std::size_t number = 0; const auto& [place, block] : blocks[i]) {
      const std::optional<Lodging>& lodging = lodgings[number];
      places_[place] = lodging ? Location{lenders[lodging->vacancy], static_cast<std::int64_t>(lodging->offset)}
                               : Location{arenas_[i].slot, static_cast<std::int64_t>(layout.offsets[number])};
      ++number;
    }
    arenas_[i].bytes = layout.bytes;
  }
}

void Executable::add_arguments(const Step& step) {
  for (const Step& member : step.members) add_arguments(member);
  if (step.is_group()) return;
  const auto add = [&](const Access& access, bool writes) {
    if (!access.is_memory()) return arguments_.push_back({.value = access.word(), .number = graph().number_of(access)});
    const std::int64_t start = places_[access.buffer].offset;
    const Extent bytes = access.byte_extent();
    const bool is_dense = writes && !access.table && access.extent().size() == access.without_repeats().numel();
    arguments_.push_back({{}, locate(access, places_), {start + bytes.begin, start + bytes.end}, writes, is_dense});
  };
  for (const Access& input : step.inputs) add(input, false);
  for (const Access& output : step.outputs) add(output, true);
}

void Executable::list_arguments(std::size_t position) {
  arguments_.clear();
  add_arguments(graph().steps[position]);
  arguments_.emplace_back();
  const std::size_t place = graph().buffers.size() + position;
  if (const auto bytes = static_cast<std::int64_t>(capacities_[place]); bytes > 0) {
    const Location workspace = places_[place];
    arguments_.back() = {{}, workspace, {workspace.offset, workspace.offset + bytes}, true};
  }
}

std::vector<bool> Executable::steady_steps() const {
  constexpr std::ptrdiff_t shortest_run = 8;  // Fewer kernels are as quickly launched one by one.
  std::vector<bool> is_steady(graph().steps.size(), !was_resized_);
  const auto first = has_varied_.end() - std::ssize(is_steady);
  for (auto begin = first; was_resized_ && begin != has_varied_.end();) {
    const auto end = std::find(begin, has_varied_.end(), true);
    if (end - begin >= shortest_run) std::fill_n(is_steady.begin() + (begin - first), end - begin, true);
    begin = std::find(end, has_varied_.end(), false);
  }
  return is_steady;
}

void Executable::add_stages() {
  const std::vector<bool> is_steady = steady_steps();
  KernelSegment* segment = nullptr;
  for (std::size_t position = 0; position < graph().steps.size(); ++position) {
    const Step& step = graph().steps[position];
    if (step.is_transfer) {
      stages_.push_back(std::make_unique<TransferStage>(step, places_));
      segment_of_.push_back(segment = nullptr);
      continue;
    }
    if (segment == nullptr || !segment->takes(step, is_steady[position])) {
      auto fresh = std::make_unique<KernelSegment>(step, position, is_steady[position]);
      segment = fresh.get();
      stages_.push_back(std::move(fresh));
      segments_.push_back(segment);
    }
    segment_of_.push_back(segment);
    list_arguments(position);
    segment->add(lowered_.kernels[position].kernel, arguments_, step.kind == OpKind::User);
    for_each_access(step, [&](const Access& access, bool /*writes*/) {
      const Buffer& buffer = graph().buffers[access.buffer];
      if (buffer.is_temporary || buffer.bytes > max_staged_bytes || has_varied_[access.buffer]) return;
      segment->allow_staging(access.buffer, buffer.bytes, buffer.may_be_borrowed);
    });
  }
}

void Executable::set_numbers(std::span<const Word> numbers) {
  if (std::ranges::equal(numbers, numbers_)) return;
  numbers_.assign(numbers.begin(), numbers.end());
  for (KernelSegment* segment : segments_) segment->set_numbers(numbers);
}

void Executable::start(Arenas& arenas) {
  if (!is_built_) build();
  for (const auto& [session, device, bytes, slot] : arenas_) {
    bind(slot, arenas.at_least(bytes, *device, session->stream_context(*device).queue()));
  }
  for (const Fallback& fallback : lowered_.fallbacks) fallback.count();
}

void Executable::run(bool will_repeat) {
  // Sizes that still outgrow the arena would soon undo a capture.
  constexpr std::uint64_t runs_to_settle = 3;
  will_repeat |= was_resized_ && ++runs_since_build_ > runs_to_settle;
  if (is_profiling() && work_.empty()) work_ = describe_work(lowered_);
  for (const std::unique_ptr<Stage>& stage : stages_) stage->run({slots_, will_repeat, work_});
}

Plan Executable::plan() const {
  Plan plan = describe_plan(lowered_);
  plan.recorded_launches = recorded_launches_;
  plan.segments = segments_.size();
  for (const Arena& arena : arenas_) plan.arena_bytes += arena.bytes;
  return plan;
}

}  // namespace tenon::detail
