// Builds a lowered graph into stages, fits them to new sizes, and runs them.

#include "compiler/execute/executable.hpp"

#include "compiler/cost_model.hpp"
#include "compiler/execute/plan_text.hpp"
#include "compiler/execute/transfer_stage.hpp"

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

/// Whether its kernels last so long that the host has time for the events between several streams.
bool host_runs_ahead(const Graph& graph) {
  constexpr double calls_for_a_kernel = 2;
  double lead = 0;
  for (const Step& step : graph.steps) {
    const CostModel model(step);
    lead += model.seconds_of_memory(step) - calls_for_a_kernel * model.speeds().enqueue_seconds;
  }
  return lead > 0;
}

}  // namespace

Executable::Executable(Graph recorded, bool tunes)
    : recorded_launches_(recorded.steps.size()), lowered_(lower_graph(std::move(recorded), tunes)) {
  for (const Buffer& buffer : graph().buffers) capacities_.push_back(buffer.is_temporary ? buffer.bytes : 0);
  std::unordered_map<const backend::Kernel*, std::size_t> first_users;
  for (const backend::Prepared& prepared : lowered_.kernels) {
    capacities_.push_back(prepared.workspace_bytes);
    const std::size_t position = twins_.size();
    twins_.push_back(prepared.kernel ? first_users.try_emplace(prepared.kernel.get(), position).first->second
                                     : position);
  }
  has_varied_.resize(capacities_.size());
  is_on_host_ = graph().is_on_host();
  build();
}

const backend::Prepared& Executable::kernel_at(std::size_t position) const {
  const VaryingSteps::Steps* family = varying_ ? varying_->family_of(position) : nullptr;
  return family != nullptr ? family->prepared : lowered_.kernels[position];
}

void Executable::tune() {
  for (std::size_t position = 0; position < graph().steps.size(); ++position) {
    Step& step = lowered_.graph.steps[position];
    if (!is_tunable(step) || std::exchange(step.options.is_replayed, true)) continue;
    backend::Prepared tuned = prepare_step(step);
    if (!tuned.kernel) continue;
    is_built_ = false;
    capacities_[workspace_of(position)] = tuned.workspace_bytes;
    lowered_.kernels[position] = std::move(tuned);
  }
  if (!is_built_) build();
}

void Executable::follow(const LayoutSolver& solver) {
  is_built_ = false;
  if (varying_) {
    varying_->catch_up();
    note_variations();
  }
  varying_.emplace(lowered_.graph, twins_, solver);
  for (const VaryingSteps::Steps& family : varying_->steps()) {
    for (const std::size_t position : family.positions) lowered_.kernels[position] = {};
  }
}

void Executable::note_variations() {
  if (is_on_host_) return;
  const auto note = [&](std::size_t place, const DeviceState& device) {
    if (has_varied_[place] || device.is_host()) return;
    has_varied_[place] = true;
    is_built_ = false;
  };
  for (const VaryingSteps::Steps& family : varying_->steps()) {
    const Step& first = graph().steps[family.positions[0]];
    if ((!family.has_new_sizes && family.shifts.empty()) || first.is_transfer) continue;
    for (const std::size_t position : family.positions) note(workspace_of(position), *first.device);
  }
  for (const VaryingSteps::Buffers& family : varying_->buffers()) {
    if (!family.has_changed) continue;
    for (const int buffer : family.numbers) note(buffer, *graph().buffers[buffer].device);
  }
}

void Executable::make_room() {
  const auto for_each_need = [&](const auto& visit) {
    for (const VaryingSteps::Buffers& family : varying_->buffers()) {
      if (graph().buffers[family.numbers[0]].is_temporary) visit(family.numbers, 0, family.bytes);
    }
    for (const VaryingSteps::Steps& family : varying_->steps())
      visit(family.positions, workspace_of(0), family.prepared.workspace_bytes);
  };
  // The places of a family have always grown together.
  bool is_short = false;
  for_each_need([&](const auto& places, std::size_t first, std::size_t bytes) {
    is_short |= bytes > capacities_[first + places[0]];
  });
  if (!is_short) return;
  is_built_ = false;
  for_each_need([&](const auto& places, std::size_t first, std::size_t bytes) {
    for (const std::size_t place : places)
      capacities_[first + place] = std::max(capacities_[first + place], with_headroom(bytes));
  });
}

bool Executable::resize(bool sizes_recur) {
  work_.clear();
  if (!varying_->follow(sizes_recur)) return false;
  note_variations();
  make_room();
  const bool was_built = is_built_;
  if (!was_built) build();
  for (VaryingSteps::Buffers& family : varying_->buffers()) family.has_changed = false;
  for (VaryingSteps::Steps& family : varying_->steps()) {
    for (const std::size_t position : family.positions) {
      KernelSegment* const segment = segment_of_[position];
      if (!was_built || segment == nullptr) break;
      if (family.has_new_sizes) segment->replace_kernel(position, family.prepared.kernel);
      for (const auto [argument, distance] : family.shifts) segment->shift(position, argument, distance);
    }
    family.has_new_sizes = false;
    family.shifts.clear();
  }
  return true;
}

void Executable::build() {
  is_built_ = false;
  if (varying_) varying_->catch_up();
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
  const std::vector<int> waves = graph().waves();
  for (std::size_t position = 0; position < waves.size(); ++position) {
    const Step& step = graph().steps[position];
    const int wave = waves[position];
    const auto use = [&](std::size_t place, DeviceState& device) {
      const auto arena = std::ranges::find(arenas_, &device, &Arena::device) - arenas_.begin();
      if (arena == std::ssize(arenas_)) {
        arenas_.push_back({step.session, &device, 0, static_cast<int>(slots_.size())});
        slots_.emplace_back();
        blocks.emplace_back();
      }
      blocks[arena].try_emplace(place, Lifetime{capacities_[place], wave}).first->second.last = wave;
    };
    for_each_access(step, [&](const Access& access, bool /*writes*/) {
      const Buffer& buffer = buffers[access.buffer];
      if (buffer.is_temporary) use(access.buffer, *buffer.device);
      // On the host, a result may lie in an old gradient, which a step that fails must give back. Nor can one lend
      // memory whose size changes.
      if (buffer.is_new_result && !buffer.may_extend && buffer.bytes > max_staged_bytes && !buffer.device->is_host() &&
          !varying_)
        first_uses.try_emplace(access.buffer, wave);
    });
    if (capacities_[workspace_of(position)] > 0) use(workspace_of(position), *step.device);
  }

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

Extent Executable::room_of(int buffer) const {
  if (!graph().buffers[buffer].is_temporary) return {0, 1};
  const std::int64_t start = places_[buffer].offset;
  return {start, start + static_cast<std::int64_t>(capacities_[buffer])};
}

void Executable::add_arguments(const Step& step, bool is_steady) {
  for (const Step& member : step.members) add_arguments(member, is_steady);
  if (step.is_group()) return;
  const auto add = [&](const Access& access, bool writes) {
    if (!access.is_memory()) return arguments_.push_back({.value = access.word(), .number = graph().number_of(access)});
    if (!is_steady) return arguments_.push_back({{}, locate(access, places_), room_of(access.buffer), writes});
    const std::int64_t start = places_[access.buffer].offset;
    const Extent bytes = access.byte_extent();
    const bool is_dense = writes && !access.table && access.extent().size() == access.without_repeats().numel();
    arguments_.push_back({{}, locate(access, places_), {start + bytes.begin, start + bytes.end}, writes, is_dense});
  };
  for (const Access& input : step.inputs) add(input, false);
  for (const Access& output : step.outputs) add(output, true);
}

void Executable::list_arguments(std::size_t position, bool is_steady) {
  arguments_.clear();
  add_arguments(graph().steps[position], is_steady);
  arguments_.emplace_back();
  const std::size_t place = workspace_of(position);
  if (const auto bytes = static_cast<std::int64_t>(capacities_[place]); bytes > 0) {
    const Location workspace = places_[place];
    arguments_.back() = {{}, workspace, {workspace.offset, workspace.offset + bytes}, true};
  }
}

std::vector<bool> Executable::steady_steps() const {
  constexpr std::ptrdiff_t shortest_run = 8;  // Fewer kernels are as quickly launched one by one.
  std::vector<bool> is_steady(graph().steps.size(), !varying_);
  const auto first = has_varied_.end() - std::ssize(is_steady);
  for (auto begin = first; varying_ && begin != has_varied_.end();) {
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
    list_arguments(position, segment->is_steady());
    segment->add(kernel_at(position).kernel, arguments_, step);
    for_each_access(step, [&](const Access& access, bool /*writes*/) {
      const Buffer& buffer = graph().buffers[access.buffer];
      if (buffer.is_temporary || buffer.bytes > max_staged_bytes || has_varied_[access.buffer]) return;
      segment->allow_staging(access.buffer, buffer.bytes, buffer.may_be_borrowed);
    });
  }
  // A tensor that grows where it lies has two slots.
  if (!varying_ || is_on_host_ || std::ranges::any_of(graph().buffers, &Buffer::may_extend) ||
      !host_runs_ahead(graph()))
    return;
  for (KernelSegment* each : segments_) each->use_lanes(graph().steps);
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
  will_repeat |= varying_ && ++runs_since_build_ > runs_to_settle;
  if (is_profiling() && work_.empty()) {
    if (varying_) varying_->catch_up();
    work_ = describe_work(lowered_);
  }
  for (const std::unique_ptr<Stage>& stage : stages_) stage->run({slots_, will_repeat, work_});
}

Plan Executable::plan() {
  if (varying_) varying_->catch_up();
  Plan plan = describe_plan(lowered_);
  plan.recorded_launches = recorded_launches_;
  plan.segments = segments_.size();
  for (const Arena& arena : arenas_) plan.arena_bytes += arena.bytes;
  return plan;
}

}  // namespace tenon::detail
