// Maps, reductions and programs over rows: chooses how threads walk the loops, and writes the kernel's body.

#include "kernels/cuda/program_writer.hpp"
#include "kernels/fail.hpp"

#include <algorithm>

namespace tenon::detail::cuda {
namespace {

using std::int64_t;

constexpr int64_t resident_blocks = 8;  // On each multiprocessor.
constexpr int warp_bits = 5;

/// A map is one row.
LoopNest make_nest(const Op& op) {
  LoopNest nest(op);
  if (op.kind == OpKind::Map) std::swap(nest.rows, nest.columns);
  return nest;
}

/// Enough elements to move 16 bytes of the widest operand that is contiguous along the packed axis.
int pack_width(const Op& op, const LoopNest& nest, const Loops& packed) {
  std::size_t widest = 0;
  for (std::size_t i = 0; i < packed.strides.size(); ++i) {
    const Operand& operand = operand_at(op, i);
    if (operand.source != Source::Memory || !nest.columns.moves(i) || packed.strides[i].back() != 1) continue;
    widest = std::max(widest, element_size(operand.dtype));
  }
  return widest == 0 ? 1 : static_cast<int>(std::min<std::size_t>(16 / widest, 8));
}

std::string_view fold_name(Opcode opcode) {
  if (opcode == Opcode::ReduceSum) return "Sum";
  if (opcode == Opcode::ReduceProd) return "Prod";
  return opcode == Opcode::ReduceMin ? "Min" : "Max";
}

class ProgramPlanner {
 public:
  ProgramPlanner(Recipe& recipe, const Op& op)
      : recipe_(recipe), op_(op), nest_(make_nest(op)), schedule_(op, nest_, false) {
    if (op.kind != OpKind::Map) mode_ = nest_.rows_adjacent ? Mode::Across : Mode::Along;
    width_ = pack_width(op, nest_, packed());
    plan_.packed_length = packed().sizes.back();
    packed().sizes.back() = ceil_div(plan_.packed_length, width_);
    plan_.rows = nest_.rows.count();
    plan_.columns = nest_.columns.count();
    plan_.lane_bits = choose_lane_bits(plan_.columns);
    plan_.parts = choose_parts();
    plan_.stage = plan_.parts > 1 && reduces() ? Stage::Split : Stage::Whole;
  }

  void add_calls(Slots slots) {
    write_body(slots);
    call_.blocks = groups(plan_.lane_bits) * plan_.parts;
    recipe_.calls.push_back(call_);
    if (plan_.stage != Stage::Split) return;
    plan_.stage = Stage::Join;
    plan_.lane_bits = choose_lane_bits(plan_.parts);
    call_.overwrite(0, plan_);
    call_.blocks = groups(plan_.lane_bits);
    recipe_.calls.push_back(std::move(call_));
  }

 private:
  Loops& packed() { return mode_ == Mode::Across ? nest_.rows : nest_.columns; }
  int row_width() const { return mode_ == Mode::Across ? width_ : 1; }
  bool reduces() const { return !schedule_.sweeps[0].reductions.empty(); }
  int64_t full_grid() const { return recipe_.multiprocessors * resident_blocks; }
  int64_t groups(int64_t lane_bits) const { return ceil_div(plan_.rows, block_threads >> lane_bits); }

  /// As many lanes as there are columns, less those that would only add to the cost of combining them.
  int choose_lane_bits(int64_t columns) const {
    if (mode_ == Mode::Flat) return block_bits;
    const bool across = mode_ == Mode::Across;
    // Across rows, a block keeps at least four packs side by side, and a whole warp's if the card is full anyway.
    int bits = std::min(bits_for(columns), across ? block_bits - std::min(bits_for(plan_.rows), 2) : block_bits);
    const int fewest = across ? block_bits - std::min(bits_for(plan_.rows), warp_bits) : warp_bits;
    while (bits > fewest && groups(bits - 1) >= full_grid() && (across || columns >> bits < 8)) --bits;
    return bits;
  }

  int64_t choose_parts() const {
    // With no reduction there is no join to write a row's outputs after all parts have read its inputs.
    if (!schedule_.splittable() || (!reduces() && !schedule_.row_outputs.empty())) return 1;
    const int64_t rounds = ceil_div(plan_.columns, int64_t{1} << plan_.lane_bits);
    const int64_t room = std::max<int64_t>(full_grid() / groups(plan_.lane_bits), 1);
    if (!reduces()) return std::clamp<int64_t>(rounds, 1, 8 * room);
    constexpr int64_t rounds_worth_a_launch = 8;
    return rounds <= rounds_worth_a_launch ? 1 : std::min(rounds / 2, room);
  }

  std::vector<Place> pass_places(Slots slots) {
    std::vector<Place> places(slots.size());
    for (std::size_t i = 0; i < slots.size(); ++i) {
      places[i].word = call_.pass(slots[i]);
      places[i].offset = call_.pass_offset("walk.row", nest_.rows.strides[i]);
      places[i].offset += call_.pass_offset("column", nest_.columns.strides[i]);
      places[i].step = pass_step(call_, packed().strides[i].back());
    }
    return places;
  }

  void write_body(Slots slots) {
    constexpr std::array mode_names{"Flat", "Along", "Across"};
    call_.name = mode_ == Mode::Flat ? "tenon_map" : "tenon_rows";
    call_.header = "walk.cuh";
    const std::string plan = call_.pass_plan("WalkPlan", plan_);
    const std::string row_sizes = call_.pass_sizes(nest_.rows.sizes);
    const std::string column_sizes = call_.pass_sizes(nest_.columns.sizes);
    call_.prelude =
        text("const Walk<Mode::{}, {}, {}, {}> walk({}, {}, {}, block);\n", mode_names.at(static_cast<int>(mode_)),
             width_, nest_.rows.sizes.size(), nest_.columns.sizes.size(), plan, row_sizes, column_sizes);

    ProgramWriter writer(call_, op_, schedule_, pass_places(slots), width_, row_width());
    writer.write({Level::Uniform, schedule_.uniform_code}, "1");
    for (const Sweep& sweep : schedule_.sweeps) write_sweep(writer, sweep);
    if (schedule_.final_code.empty() && schedule_.row_outputs.empty()) return;
    // An output may be an input that other lanes read; combining totals is otherwise the barrier.
    if (!reduces()) call_.body += "__syncthreads();\n";
    call_.body += "if (!walk.leads() || walk.is_partial()) return;\n";
    writer.write({Level::Row, schedule_.final_code, schedule_.row_outputs}, "walk.rows_held()");
  }

  void write_sweep(ProgramWriter& writer, const Sweep& sweep) {
    const std::vector<Instruction>& code = schedule_.program.code;
    writer.write({Level::Row, sweep.row_code}, "walk.rows_held()");
    for (const int value : sweep.reductions) {
      call_.body += text("Totals<{}<{}>, {}> totals{};\n", fold_name(code[value].opcode), held_type(code[value].type),
                         row_width(), value);
    }
    call_.body +=
        "#pragma unroll 1\n"
        "for (i64 number = walk.first; number < walk.end; number += walk.stride) {\n"
        "const auto column = walk.column(number);\n";
    Stretch elements{Level::Element, sweep.element_code, {}, sweep.reductions};
    if (sweep.stores) elements.outputs = schedule_.element_outputs;
    writer.write(elements, "walk.elements_held(column)");
    call_.body += "}\n";

    for (const int value : sweep.reductions) {
      std::string partials;
      if (schedule_.splittable()) {
        const int64_t count = plan_.stage == Stage::Split ? plan_.parts * plan_.rows * row_width() : 0;
        const auto bytes = static_cast<int64_t>(element_size(code[value].type));
        partials = ", " + call_.pass_pointer(held_type(code[value].type), recipe_.reserve(count * bytes));
      }
      writer.declare(value);
      call_.body += text("walk.combine(totals{0}, v{0}{1});\n", value, partials);
    }
  }

  Recipe& recipe_;
  const Op& op_;
  LoopNest nest_;
  Schedule schedule_;
  Mode mode_ = Mode::Flat;
  int width_ = 1;
  WalkPlan plan_{};
  Call call_;
};

}  // namespace

void add_program(Recipe& recipe, const Op& op, Slots slots) {
  if (std::string reason = program_refusal(op); !reason.empty()) {
    recipe.refusal = std::move(reason);
    return;
  }
  if (op.kind == OpKind::Rows) {
    const LoopNest nest(op);
    if (has_few_long_rows(nest, Schedule(op, nest, false), recipe.multiprocessors)) {
      recipe.refusal = "a few long rows would leave most of the card idle";
      return;
    }
  }
  ProgramPlanner(recipe, op).add_calls(slots);
}

}  // namespace tenon::detail::cuda
