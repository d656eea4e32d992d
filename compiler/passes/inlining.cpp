// Computes a cheap map inside its readers, in place of storing it.

#include "compiler/cost_model.hpp"
#include "compiler/lineage.hpp"
#include "compiler/passes/fusion.hpp"
#include "compiler/passes/passes.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

/// For each of its points. What is broadcast stays in a cache.
double bytes_read(const Step& map) {
  double bytes = 0;
  for (const Access& input : map.inputs) {
    if (input.table || input.shape == map.shape) bytes += CostModel(map).bytes_moved(map, input);
  }
  return bytes / static_cast<double>(element_count(map.shape));
}

double bytes_written(const Step& map) { return static_cast<double>(element_size(map.outputs[0].dtype)); }

bool is_single(const Access& input) { return input.numel() == 1; }

/// Whether computing it again costs no more than reading it.
bool is_cheap(const Step& map) {
  // A reader computes these once, so they only have to be few.
  if (std::ranges::all_of(map.inputs, is_single)) return operations_of(*map.program) <= 24 && map.inputs.size() <= 4;
  return operations_of(*map.program) <= CostModel(map).hidden_operations() && bytes_read(map) <= bytes_written(map);
}

/// Whether a reader that broadcasts the map would spend longer on repeating it than the map's own launch takes.
bool is_costly_to_repeat(const Step& map, const Step& consumer, const Access& input) {
  const backend::Speeds speeds = CostModel(map).speeds();
  if (!speeds.interprets_programs || is_single(input) || std::ranges::all_of(map.inputs, is_single)) return false;
  const auto repeats = static_cast<double>(element_count(consumer.shape) - input.numel());
  return repeats * operations_of(*map.program) > speeds.launch_seconds * speeds.operations_per_second;
}

/// Whether so many readers would spend longer on the map, each for itself, than its values take to pass through memory.
bool is_costly_to_share(const Step& map, int readers) {
  const CostModel model(map);
  if (!model.speeds().interprets_programs || readers < 2 || std::ranges::all_of(map.inputs, is_single)) return false;
  const double share = model.stays_in_cache(map.outputs[0]) ? CostModel::share_in_cache : 1;
  const double saved = (1 + readers) * bytes_written(map) - (readers - 1) * bytes_read(map);
  const double added = (readers - 1) * model.interpreted_operations(map) - share * saved * model.hidden_operations();
  return added * static_cast<double>(element_count(map.shape)) >
         model.speeds().launch_seconds * model.speeds().operations_per_second;
}

/// Whether `producer` works on one row, such as the norm of one token, which each row of `consumer` reads whole.
bool is_read_by_each_row(const Step& producer, const Step& consumer, const Access& input) {
  return producer.kind == OpKind::Rows && reduced_count(producer.shape, ~producer.reduced_axes()) == 1 &&
         consumer.reduced_axes() != 0 && input.shape == reduced_shape(consumer.shape, ~consumer.reduced_axes()) &&
         holds(producer, visits_once, input, shape_of(producer));
}

class Inliner {
 public:
  explicit Inliner(Graph& graph) : graph_(graph), uses_(graph.buffers.size()), users_(graph.users()) {
    for (const Step& step : graph.steps) count_reads(step, 1);
  }

  bool run() {
    for (int position = 0; position < std::ssize(graph_.steps); ++position) {
      Step& step = graph_.steps[position];
      while (can_inline_into(step) && inline_one_input(position)) {
      }
      for (const Access& output : step.outputs) uses_[output.buffer].writes.emplace_back(position, output.extent());
    }
    return has_kept_shared_;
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

  bool pays(int position, const Step& consumer, const Access& input) {
    const Step& producer = graph_.steps[position];
    if (producer.is_map() && is_costly_to_repeat(producer, consumer, input)) return false;
    // Such as a gradient that comes in a half type, and is clipped in place. Small ones would only split a batch.
    const bool widens = producer.is_map() && is_cheap(producer) && bytes_read(producer) < bytes_written(producer) &&
                        !producer.has_tables();
    const CostModel model(producer);
    const bool is_small = model.gains_from_running_beside(graph_.buffers[input.buffer].bytes);
    if (widens && !is_small && is_replaced_by_programs(position)) return true;
    const Uses& uses = uses_[input.buffer];
    const bool can_vanish = graph_.is_temporary(input) && uses.other_readers == 0;
    if (!producer.is_map()) return can_vanish;
    if (can_vanish && is_cheap(producer) && is_costly_to_share(producer, uses.readers)) {
      has_kept_shared_ = true;
      return false;
    }
    if (is_cheap(producer)) return can_vanish || std::ranges::none_of(producer.inputs, &Access::is_memory);
    return can_vanish && uses.readers == 1 && input.shape == consumer.shape;
  }

  static bool may_inline(const Step& producer, const Step& consumer, const Access& input) {
    if (!producer.is_program() || producer.fusion_limit == FusionLimit::None || producer.outputs.size() != 1)
      return false;
    if (!producer.runs_beside(consumer) || input.table || producer.outputs[0].table) return false;
    if (contains(*producer.program, Opcode::CheckIndex)) return false;
    if (!producer.is_map()) return is_read_by_each_row(producer, consumer, input);
    // Every index must still be checked.
    return !producer.has_tables() || holds(producer, visits_once, input, shape_of(producer));
  }

  /// As a map, whose reductions then run over the axes of the step that it is inlined into.
  static Step over_rows_of_reader(Step row) {
    row.kind = OpKind::Map;
    row.attributes = {};
    return row;
  }

  /// Each sweep along a row may repeat the producer's work.
  static bool is_faster(const Step& joint, const Step& producer, const Step& consumer) {
    if (producer.is_map() && is_cheap(producer)) return true;
    const CostModel model(joint);
    return model.seconds(joint) <= model.seconds(producer) + model.seconds(consumer);
  }

  bool inline_one_input(int now) {
    Step& consumer = graph_.steps[now];
    for (const Access& input : consumer.inputs) {
      const int position = last_writer(input);
      if (position < 0) continue;
      Step& producer = graph_.steps[position];
      if (!may_inline(producer, consumer, input) || !pays(position, consumer, input)) continue;
      if (!is_cheap(producer) && graph_.is_costly_to_delay(producer, now - position)) continue;
      const auto has_changed = [&](const Access& source) { return last_writer(source) >= position; };
      if (std::ranges::any_of(producer.inputs, has_changed)) continue;

      std::optional<Step> joint =
          inlined_at(producer.is_map() ? producer : over_rows_of_reader(producer), consumer, input);
      if (!joint || (joint->kind == OpKind::Rows && !is_faster(*joint, producer, consumer))) continue;
      producer.is_checked_elsewhere = true;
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
  bool has_kept_shared_ = false;
};

}  // namespace

bool inline_maps(Graph& graph) { return Inliner(graph).run(); }

}  // namespace tenon::detail
