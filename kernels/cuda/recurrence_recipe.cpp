// The launch of recurrent layers: writes the loop over their steps around the cell's program.

#include "core/fail.hpp"
#include "kernels/cuda/program_writer.hpp"
#include "kernels/cuda/recurrence_geometry.hpp"

#include <algorithm>

namespace tenon::detail::cuda {
namespace {

using std::int64_t;

class RecurrenceWriter {
 public:
  RecurrenceWriter(const Op& op, const RecurrenceGeometry& geometry) : op_(op), cell_(cell_part(op)), g_(geometry) {}

  Call call(Slots slots, Slot mailboxes) {
    start(slots, mailboxes);
    pass_places(slots);
    std::string& body = call_.body;
    body += "#pragma unroll 1\nfor (int step = 0; step < plan.steps; ++step) {\n";
    body += g_.takes_turns()
                ? "#pragma unroll 1\nfor (int row = layer.first_row(); row < plan.state.size; row += layer.row_step()) "
                  "{\n"
                : "{\nconst int row = layer.first_row();\n";
    body += "const Point<3> point = layer.element(step, row);\nconst int count = layer.count(row);\n";
    const ElementSchedule elements(cell_);
    ProgramWriter writer(call_, cell_, elements.schedule, places_, g_.width(), 1);
    writer.load(elements.stretch());  // First, so that the wait for the other blocks hides this one.
    body += "const auto products = layer.multiply(step, row);\nRecurrenceTile<Product>::Next next{};\n";
    body += "if (count > 0) {\n";
    for (int64_t gate = 0; gate < g_.gates; ++gate) body += text("const auto m{0} = products.at[{0}];\n", gate);
    writer.compute_and_store(elements.stretch());
    for (int64_t run = 0; run < g_.runs; ++run)
      body += text("next.at[{}] = m{};\n", run, std::ssize(cell_.inputs) + run);
    body += "}\nlayer.hand_on(step, row, next);\n}\nlayer.finish_step();\n}\n";
    return std::move(call_);
  }

 private:
  /// Defines `plan` and `layer`.
  void start(Slots slots, Slot mailboxes) {
    const Operand& weight = op_.inputs[1];
    const RecurrencePlan plan{op_.shape[0],
                              op_.shape[2],
                              g_.unit_groups,
                              g_.row_groups,
                              g_.state_words,
                              g_.mailbox_words,
                              g_.mailboxes,
                              {op_.shape[1], op_.inputs[0].strides[1], 1},
                              {weight.shape[1], weight.strides[1], weight.strides[0]}};
    call_ = {.name = "tenon_recurrence",
             .header = "recurrence.cuh",
             .blocks = g_.unit_groups * g_.row_groups,
             .resident_blocks = g_.resident_blocks,
             .shared_bytes = g_.shared_bytes,
             .is_cooperative = !g_.is_cluster,
             .cluster_blocks = g_.is_cluster ? static_cast<int>(g_.unit_groups) : 1};
    const std::string_view type = stored_type(weight.dtype);
    call_.prelude = text("const RecurrencePlan& plan = {};\n", call_.pass_plan("RecurrencePlan", plan));
    call_.prelude += text("using Product = RecurrentProduct<{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}>;\n", type,
                          g_.pieces, g_.gates, g_.runs, g_.rows, g_.units, g_.parts, g_.column_warps, g_.batch,
                          g_.batches, g_.is_padded, g_.in_registers);
    std::string factors = call_.pass_pointer(type, slots[0]);
    factors += ", " + call_.pass_pointer(type, slots[1]);
    call_.body = g_.is_cluster
                     ? text("ClusterRecurrence<Product, {}> layer(plan, block, {});\n", g_.unit_groups, factors)
                     : text("GridRecurrence<Product, {}> layer(plan, block, {}, {});\n", g_.takes_turns(), factors,
                            call_.pass_pointer("u32", mailboxes));
  }

  /// Of the cell's operands, of which the first are the product's.
  void pass_places(Slots slots) {
    places_.resize(g_.gates);
    for (std::size_t i = places_.size(); i < argument_count(cell_); ++i) {
      const Strides& strides = operand_at(cell_, i).strides;
      // The gates share their offset, which is then worked out once.
      auto twin = static_cast<std::size_t>(g_.gates);
      while (operand_at(cell_, twin).strides != strides) ++twin;
      const bool is_small = reach(op_.shape, strides).size() <= max_small_count;
      Place place = twin < i ? places_[twin]
                             : Place{.offset = call_.pass_offset("point", strides, is_small),
                                     .step = pass_step(call_, g_.width() > 1 ? strides[1] * g_.rows / g_.width() : 0)};
      place.word = call_.pass(slots[i + 2 - g_.gates]);
      places_.push_back(std::move(place));
    }
  }

  const Op& op_;
  const Op cell_;
  const RecurrenceGeometry& g_;
  Call call_;
  std::vector<Place> places_;
};

std::vector<Call> calls_of(std::span<const Op> ops, const RecurrenceGeometry& geometry, Slots slots, Slot mailboxes) {
  std::vector<Call> calls;
  for (const Op& op : ops) {
    calls.push_back(RecurrenceWriter(op, geometry).call(slots, mailboxes));
    slots = slots.subspan(argument_count(op));
    mailboxes.shift += geometry.ring_words() * int64_t{sizeof(std::uint32_t)};
  }
  return calls;
}

bool have_one_kernel(std::span<const Call> calls) {
  return std::ranges::all_of(calls, [&](const Call& call) { return call.source() == calls[0].source(); });
}

/// Each has its own words, and as many blocks.
Call side_by_side(std::span<const Call> calls) {
  Call joint = calls[0];
  for (const Call& call : calls.subspan(1)) {
    for (const auto& [word, slot] : call.bindings) joint.bindings.push_back({joint.words.size() + word, slot});
    joint.words.insert(joint.words.end(), call.words.begin(), call.words.end());
    joint.blocks += call.blocks;
  }
  const std::string each = text("u32({})", joint.pass(calls[0].blocks));
  joint.prelude = text("const u32 member = block / {0};\nblock -= member * {0};\nw += member * {1};\n{2}", each,
                       calls[0].words.size(), joint.prelude);
  return joint;
}

bool are_alike(const Op& a, const Op& b) {
  return a.shape == b.shape && a.inputs[1].shape == b.inputs[1].shape && a.inputs[1].dtype == b.inputs[1].dtype &&
         a.allow_tf32 == b.allow_tf32;
}

}  // namespace

void add_recurrences(Recipe& recipe, std::span<const Op> ops, Slots slots) {
  const Op& first = ops[0];
  const DType dtype = first.inputs[1].dtype;
  for (const Op& op : ops) {
    if (recipe.refusal.empty()) recipe.refusal = program_refusal(cell_part(op));
    if (!are_alike(op, first)) recipe.refusal = "the recurrences differ in size";
  }
  if (dtype != float32 && !is_half(dtype)) recipe.refusal = text("no recurrence for {}", dtype);
  if (!recipe.refusal.empty()) return;
  const std::optional<RecurrenceGeometry> alone = RecurrenceGeometry::of(first, recipe.card);
  if (!alone || std::max(first.shape[0], first.shape[1]) > 1 << 24) {
    recipe.refusal = "a product for each step is faster at this size";
    return;
  }

  const int64_t count = std::ssize(ops);
  const std::optional<RecurrenceGeometry> shared =
      count > 1 ? RecurrenceGeometry::of(first, recipe.card, count) : std::nullopt;
  const bool shares =
      shared && shared->cycles < alone->cycles * count && have_one_kernel(calls_of(ops, *shared, slots, {}));
  const RecurrenceGeometry& geometry = shares ? *shared : *alone;
  const Slot mailboxes = geometry.is_cluster ? Slot{} : add_zeros(recipe, uint32, count * geometry.ring_words());
  std::vector<Call> calls = calls_of(ops, geometry, slots, mailboxes);
  if (shares) calls = {side_by_side(calls)};
  std::ranges::move(calls, std::back_inserter(recipe.calls));
}

}  // namespace tenon::detail::cuda
