// Chooses the tiles and the parts of a BF16x6 product, and writes its kernel.

#include "kernels/cuda/bf16x6.hpp"

#include "core/fail.hpp"
#include "kernels/cuda/epilogue_turns.hpp"

#include <algorithm>
#include <cmath>

namespace tenon::detail::cuda {
namespace {

using std::int64_t;

/// In elements. A smaller factor was usually written so lately that it is still in the L2 cache.
constexpr int64_t least_streamed = 1 << 21;

struct PieceTiling {
  int rows;
  int columns;
  int depth;  ///< Of a step.
  int resident_blocks;
  double step_cycles;           ///< That a multiprocessor takes for one step of one block, when it has enough of them.
  bool needs_matrices = false;  ///< Finding a deep step of windows takes too many registers.
};

constexpr std::array<PieceTiling, 9> piece_tilings{{{128, 128, 32, 1, 2820},
                                                    {128, 64, 32, 2, 1650},
                                                    {64, 128, 32, 2, 1780},
                                                    {64, 64, 64, 2, 2400, true},
                                                    {64, 64, 16, 4, 590},
                                                    {64, 32, 16, 5, 450},
                                                    {32, 64, 32, 4, 850, true},
                                                    {32, 64, 16, 5, 480},
                                                    {32, 32, 16, 6, 360}}};

class Bf16x6Writer {
 public:
  Bf16x6Writer(Recipe& recipe, const Bf16x6Product& product)
      : recipe_(recipe),
        product_(product),
        shape_(product.epilogue.shape),
        column_axis_(shape_.size() - product.column_rank),
        row_axis_(column_axis_ - product.row_rank) {
    for (std::size_t axis = column_axis_; axis < shape_.size(); ++axis) column_packs_.push_back(shape_[axis]);
    column_packs_.back() = ceil_div(shape_.back(), 4);
    plan_ = {element_count(along_rows(shape_)), 4 * element_count(column_packs_), shape_.back(), product.depth, 0};
    choose_tiling();
  }

  void add_calls() {
    if (is_hindered_) {
      recipe_.refusal = "its depth is better shared among blocks, which this epilogue would prevent";
      return;
    }
    if (parts_ == team()) return add_product(product_.epilogue, product_.slots, {});
    const int64_t count = element_count(shape_);
    const Slot partials = recipe_.reserve(parts_ * count * int64_t{sizeof(float)});
    Operand terms{Source::Memory, float32, shape_, contiguous_strides(shape_)};
    add_product(storing(terms), {&partials, 1}, count);
    terms.shape.insert_at(0, parts_);
    terms.strides.insert_at(0, count);
    add_sum_with_epilogue(recipe_, terms, partials, product_.epilogue, product_.slots);
  }

 private:
  Shape along_rows(const Shape& all) const {
    Shape part;
    part.append(std::span(all.begin() + row_axis_, product_.row_rank));
    return part;
  }
  int64_t matrices() const { return reduced_count(shape_, axis_bit(row_axis_) - 1); }
  Shape grid(const PieceTiling& tiling, int64_t parts) const {
    return {parts, matrices(), ceil_div(plan_.rows, tiling.rows), ceil_div(plan_.columns, tiling.columns)};
  }

  bool has_matrices() const { return product_.header == Bf16x6Product::of_matrices; }

  double cycles_to_join(int64_t parts) const {
    constexpr double launch_cycles = 3400;
    constexpr double bytes_in_a_cycle = 5000;
    return launch_cycles + 2 * static_cast<double>(parts * element_count(shape_)) * sizeof(float) / bytes_in_a_cycle;
  }

  /// In each step of a block, unless other blocks fill them. A block that is alone fills its own.
  double waiting_cycles(const PieceTiling& tiling) const {
    if (tiling.resident_blocks == 1) return 0;
    if (!has_matrices()) return 300 + 19 * tiling.depth;
    const bool is_from_memory = std::max(plan_.rows, plan_.columns) * plan_.depth >= 2 * least_streamed;
    return (is_from_memory ? 1500 : 250) + 5 * tiling.depth;
  }

  double cycles(const PieceTiling& tiling, int64_t parts) const {
    const int64_t blocks = ceil_div(element_count(grid(tiling, parts)), recipe_.card.multiprocessors);
    // Only a later block can hide the start and the end of one.
    const bool is_exposed = tiling.resident_blocks == 1 || (has_matrices() && blocks <= tiling.resident_blocks);
    const double steps_to_finish = (is_exposed ? 64.0 : 32.0) / tiling.depth;
    const double steps = static_cast<double>(ceil_div(ceil_div(plan_.depth, parts), tiling.depth)) + steps_to_finish;
    const double step =
        std::max(static_cast<double>(blocks) * tiling.step_cycles, tiling.step_cycles + waiting_cycles(tiling));
    return steps * step;
  }

  /// All the parts, if they are a cluster that adds them up itself.
  int team() const { return parts_ == 2 ? 2 : 1; }

  void choose_tiling() {
    const bool can_join = can_follow_sum(product_.epilogue);
    double least = INFINITY;
    double least_if_joined = INFINITY;
    for (const PieceTiling& tiling : piece_tilings) {
      if (tiling.needs_matrices && !has_matrices()) continue;
      const auto consider = [&](int64_t wanted) {
        const auto part_depth = static_cast<int64_t>(round_up(ceil_div(plan_.depth, wanted), tiling.depth));
        const int64_t parts = ceil_div(plan_.depth, part_depth);
        // Larger clusters leave some multiprocessors idle.
        constexpr double cycles_to_pair = 400;
        const bool is_pair = parts == 2;
        const bool joins = parts > 1 && !is_pair;
        const double all = cycles(tiling, parts) + (joins ? cycles_to_join(parts) : is_pair ? cycles_to_pair : 0);
        least_if_joined = std::min(least_if_joined, all);
        if ((joins && !can_join) || all >= least) return;
        least = all;
        tiling_ = tiling;
        parts_ = parts;
        plan_.part_depth = part_depth;
      };
      const int64_t tiles = element_count(grid(tiling, 1));
      for (int64_t waves = 0; waves <= tiling.resident_blocks; ++waves)
        consider(std::max<int64_t>(waves * recipe_.card.multiprocessors / tiles, 1));
      if (tiles < recipe_.card.multiprocessors) consider(2);
    }
    // Apart, the epilogue costs what one more join does.
    is_hindered_ = least > least_if_joined + cycles_to_join(1);
  }

  void add_product(const Op& epilogue, Slots slots, std::optional<int64_t> part_stride) {
    std::vector<Strides> strides{product_.left.batch_strides, product_.right.batch_strides};
    for (std::size_t i = 1; i < argument_count(epilogue); ++i) strides.push_back(operand_at(epilogue, i).strides);
    const Loops batches = make_loops(shape_, axis_bit(row_axis_) - 1, strides);
    const auto& [rows, columns, depth, resident_blocks, step_cycles, needs_matrices] = tiling_;
    const Shape blocks = grid(tiling_, parts_ / team());
    Call call{.name = "tenon_bf16x6",
              .header = product_.header,
              .blocks = element_count(blocks) * team(),
              .threads = piece_threads(rows),
              .resident_blocks = resident_blocks,
              .cluster_blocks = team()};
    constexpr int64_t stages = 2;
    constexpr int64_t pieces = 3;
    call.shared_bytes = std::max(stages * pieces * (rows + columns) * depth * element_size(bfloat16),
                                 int64_t{rows} * (columns + piece_sum_gap) * sizeof(float));
    const std::array arguments{call.pass_plan("Bf16x6Plan", plan_), call.pass_sizes(blocks),
                               call.pass_sizes(batches.sizes), call.pass_sizes(along_rows(shape_)),
                               call.pass_sizes(column_packs_)};
    call.prelude = text("Bf16x6Tile<{}, {}, {}, {}, {}, {}, {}> product({}, block);\n", rows, columns, depth, team(),
                        batches.sizes.size(), product_.row_rank, product_.column_rank, argument_list(arguments));
    const std::array factors{product_.left.pass(call, call.pass_offset("product.batch", batches.strides[0])),
                             product_.right.pass(call, call.pass_offset("product.batch", batches.strides[1]))};

    std::vector<Place> places(argument_count(epilogue));
    for (std::size_t i = 1; i < places.size(); ++i) {
      const Strides& steps = operand_at(epilogue, i).strides;
      Strides along_columns;
      along_columns.append(std::span(steps.begin() + column_axis_, steps.end()));
      places[i].word = call.pass(slots[i - 1]);
      places[i].offset = call.pass_offset("product.batch", batches.strides[i + 1]);
      places[i].offset += call.pass_offset("product.row", along_rows(steps));
      places[i].offset += call.pass_offset("product.column", along_columns);
      if (part_stride) places[i].offset += " + product.part * " + call.pass(*part_stride);
      places[i].step = pass_step(call, steps.back());
    }
    // The epilogue has the registers that have held the sums.
    write_in_turns(call, epilogue, std::move(places),
                   {.opening = text("product.multiply({});\n", argument_list(factors)),
                    .turns = rows * columns / 4 / piece_threads(rows) / team(),
                    .spare_registers = columns});
    recipe_.calls.push_back(std::move(call));
  }

  Recipe& recipe_;
  const Bf16x6Product& product_;
  const Shape& shape_;
  std::size_t column_axis_;
  std::size_t row_axis_;
  Shape column_packs_;
  Bf16x6Plan plan_{};
  PieceTiling tiling_{};
  int64_t parts_ = 1;

  bool is_hindered_ = false;
};

}  // namespace

Bf16x6Factor Bf16x6Factor::dense(Slot slot, const Side& side, int64_t depth, Lines lines, Strides batch_strides) {
  const bool streams = side.size * depth >= least_streamed;
  return {lines, std::move(batch_strides), [=](Call& call, const std::string& offset) {
            const std::string first = call.pass_pointer("float", slot);
            return text("DenseFactor<Lines::{}, {}>{{{}{}, {}}}",
                        lines == Lines::AlongDepth ? "AlongDepth" : "AcrossDepth", streams, first, offset,
                        call.pass_plan("Side", side));
          }};
}

bool suits_bf16x6(const Recipe& recipe, const Op& op, int64_t rows, int64_t columns, int64_t depth) {
  return recipe.card.has_wgmma && op.inputs[0].dtype == float32 && !op.allow_tf32 &&
         std::min({rows, columns, depth}) >= least_bf16x6_side && std::max({rows, columns, depth}) <= max_small_count;
}

void add_bf16x6(Recipe& recipe, const Bf16x6Product& product) { Bf16x6Writer(recipe, product).add_calls(); }

bool can_follow_sum(const Op& epilogue) { return std::ranges::none_of(epilogue.program->code, checks_index); }

void add_sum_with_epilogue(Recipe& recipe, const Operand& terms, Slot terms_slot, const Op& epilogue, Slots slots) {
  Op join = epilogue;
  join.kind = OpKind::Reduce;
  join.reduced_axes = axis_bit(0);
  join.shape = terms.shape;
  for (std::vector<Operand>* side : {&join.inputs, &join.outputs}) {
    for (Operand& operand : *side) {
      operand.shape = join.shape;
      operand.strides.insert_at(0, 0);
    }
  }
  join.inputs[0] = terms;
  ProgramBuilder builder;
  std::vector<int> inputs;
  for (const Operand& input : join.inputs)
    inputs.push_back(builder.input(inputs.size(), backend::register_type(input.dtype)));
  inputs[0] = builder.add({Opcode::ReduceSum, float32, {inputs[0]}});
  join.program = builder.finish(builder.splice(*epilogue.program, inputs));
  std::vector all_slots{terms_slot};
  all_slots.insert(all_slots.end(), slots.begin(), slots.end());
  add_program(recipe, join, all_slots);
}

Op with_axes_swapped(Op epilogue, std::size_t first, std::size_t second) {
  std::swap(epilogue.shape[first], epilogue.shape[second]);
  for (std::vector<Operand>* side : {&epilogue.inputs, &epilogue.outputs}) {
    for (Operand& operand : *side) {
      operand.shape = epilogue.shape;
      std::swap(operand.strides[first], operand.strides[second]);
    }
  }
  return epilogue;
}

Op storing(const Operand& result) {
  ProgramBuilder builder;
  Op map{{}, OpKind::Map, {}, result.shape, builder.finish(std::array{builder.input(0, float32)})};
  map.inputs = {{Source::Memory, float32, result.shape, contiguous_strides(result.shape)}};
  map.outputs = {result};
  return map;
}

}  // namespace tenon::detail::cuda
