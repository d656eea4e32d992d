// Computes a cheap map inside its readers, in place of storing it.

#include "compiler/lineage.hpp"
#include "compiler/passes/fusion.hpp"
#include "compiler/passes/passes.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

/// Roughly in additions.
int cost_of(const Program& program) {
  int cost = 0;
  for (const Instruction& instruction : program.code) cost += traits_of(instruction.opcode).cost;
  return cost;
}

/// For each of its points.
std::size_t bytes_read(const Step& map) {
  std::size_t bytes = 0;
  for (const Access& input : map.inputs) {
    if (input.is_memory() && input.shape == map.shape) bytes += element_size(input.dtype);
  }
  return bytes;
}

/// Whether computing it again costs no more than reading it.
bool is_cheap(const Step& map) {
  const bool is_uniform = std::ranges::all_of(map.inputs, [](const Access& input) { return input.numel() == 1; });
  if (is_uniform) return cost_of(*map.program) <= 24 && map.inputs.size() <= 4;
  return cost_of(*map.program) <= 4 && bytes_read(map) <= element_size(map.outputs[0].dtype);
}

class Inliner {
 public:
  explicit Inliner(Graph& graph) : graph_(graph), uses_(graph.buffers.size()), users_(graph.users()) {
    for (const Step& step : graph.steps) count_reads(step, 1);
  }

  void run() {
    for (int position = 0; position < std::ssize(graph_.steps); ++position) {
      Step& step = graph_.steps[position];
      while (can_inline_into(step) && inline_one_input(position)) {
      }
      for (const Access& output : step.outputs) uses_[output.buffer].writes.emplace_back(position, output.extent());
    }
  }

 private:
  struct Uses {
    int readers = 0;
    int other_readers = 0;  ///< Those that need it in memory.
    std::vector<std::pair<int, Extent>> writes;
  };

  static bool can_inline_into(const Step& step) { return step.is_program() && step.fusion_limit != FusionLimit::None; }

  void count_reads(const Step& step, int change) {
    for (auto input = step.inputs.begin(); input != step.inputs.end(); ++input) {
      if (input->buffer < 0 || std::find(step.inputs.begin(), input, *input) != input) continue;
      uses_[input->buffer].readers += change;
      if (!can_inline_into(step)) uses_[input->buffer].other_readers += change;
    }
  }

  int last_writer(const Access& access) const {
    if (access.buffer < 0) return -1;
    const Extent range = access.extent();
    const auto& writes = uses_[access.buffer].writes;
    const auto last =
        std::find_if(writes.rbegin(), writes.rend(), [&](const auto& x) { return x.second.overlaps(range); });
    return last == writes.rend() ? -1 : last->first;
  }

  /// Whether only programs read what the step writes, until one of them replaces all of it.
  bool is_replaced_by_programs(int position) const {
    const int buffer = graph_.steps[position].outputs[0].buffer;
    for (const int user : users_[buffer]) {
      if (user <= position) continue;
      const Step& step = graph_.steps[user];
      if (!can_inline_into(step)) return false;
      const auto written = std::ranges::find(step.outputs, buffer, &Access::buffer);
      if (written != step.outputs.end()) return graph_.fills_buffer(*written);
    }
    return false;
  }

  bool pays(int position, const Step& consumer, const Access& input) const {
    const Step& producer = graph_.steps[position];
    // Such as a gradient that comes in a half type, and is clipped in place. Small ones would only split a batch.
    constexpr std::int64_t large = 1 << 19;
    const bool widens = is_cheap(producer) && bytes_read(producer) < element_size(producer.outputs[0].dtype);
    if (widens && element_count(producer.shape) >= large && is_replaced_by_programs(position)) return true;
    const Uses& uses = uses_[input.buffer];
    const bool can_vanish = graph_.is_temporary(input) && uses.other_readers == 0;
    if (is_cheap(producer)) return can_vanish || std::ranges::none_of(producer.inputs, &Access::is_memory);
    return can_vanish && uses.readers == 1 && input.shape == consumer.shape;
  }

  bool inline_one_input(int now) {
    Step& consumer = graph_.steps[now];
    for (const Access& input : consumer.inputs) {
      const int position = last_writer(input);
      if (position < 0) continue;
      const Step& producer = graph_.steps[position];
      if (!producer.is_map() || producer.fusion_limit == FusionLimit::None || producer.outputs.size() != 1) continue;
      if (!producer.runs_beside(consumer) || producer.checks_indices() || !pays(position, consumer, input)) continue;
      if (!is_cheap(producer) && graph_.is_costly_to_delay(producer, now - position)) continue;
      const auto has_changed = [&](const Access& source) { return last_writer(source) >= position; };
      if (std::ranges::any_of(producer.inputs, has_changed)) continue;

      const std::optional<Step> moved = rebased(producer, producer.outputs[0], shape_of(consumer), input);
      std::optional<Step> joint = moved ? inlined(*moved, consumer) : std::nullopt;
      if (!joint || !fits_one_kernel(*joint)) continue;
      count_reads(consumer, -1);
      count_reads(*joint, 1);
      if (uses_[input.buffer].readers == 0) count_reads(producer, -1);
      consumer = std::move(*joint);
      return true;
    }
    return false;
  }

  Graph& graph_;
  std::vector<Uses> uses_;
  std::vector<std::vector<int>> users_;  ///< As they were before inlining.
};

}  // namespace

void inline_maps(Graph& graph) { Inliner(graph).run(); }

}  // namespace tenon::detail
