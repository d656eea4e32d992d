// Matrix products: small ones by the tiled kernels and float32 by BF16x6, with any epilogue, tall and narrow ones as a
// chain, and the rest by cuBLASLt.

#include "core/fail.hpp"
#include "kernels/cuda/bf16x6.hpp"
#include "kernels/cuda/program_writer.hpp"
#include "kernels/ir/chain.hpp"

#include <algorithm>

namespace tenon::detail::cuda {
namespace {

using std::int64_t;

/// Whether a `FusedMatmul` only adds a row vector, which cuBLASLt does as it stores.
bool only_adds_bias(const Op& op) {
  if (op.inputs.size() != 3 || op.outputs.size() != 1) return false;
  const Operand& bias = op.inputs[2];
  const Operand& out = op.outputs[0];
  const DType dtype = op.inputs[0].dtype;
  if (bias.table || out.table || bias.source != Source::Memory || bias.dtype != dtype || out.dtype != dtype)
    return false;
  if (reach(op.shape, bias.strides).size() != op.shape.back() || bias.strides.back() != 1) return false;
  if (!matrix_layout(out.shape, out.strides)) return false;
  const std::vector<Instruction>& code = op.program->code;
  const auto is_input = [&](int value) { return code[value].opcode == Opcode::Input; };
  const Instruction& sum = code[op.program->outputs[0]];
  return code.size() == 3 && sum.opcode == Opcode::Add && sum.type == backend::register_type(dtype) &&
         is_input(sum.args[0]) && is_input(sum.args[1]) && code[sum.args[0]].immediate != code[sum.args[1]].immediate;
}

class MatmulPlanner {
 public:
  MatmulPlanner(Recipe& recipe, const Op& op) : recipe_(recipe), op_(op), row_axis_(op.shape.size() - 2) {
    std::vector<Strides> strides(argument_count(op));
    for (std::size_t i = 0; i < strides.size(); ++i) strides[i] = operand_at(op, i).strides;
    batches_ = make_loops(op.shape, axis_bit(row_axis_) - 1, strides);
    plan_.depth = op.inputs[0].shape.back();
    const bool is_halved = is_half(op.inputs[0].dtype);
    cut_into(32);
    if (tiles() < recipe.card.multiprocessors / 2 || std::min(plan_.left.size, plan_.right.size) <= 16) cut_into(16);

    constexpr int64_t panels_worth_a_launch = 16;
    const int64_t panel_depth = is_halved ? half_panel_depth(tile_) : panel_elements / tile_;
    const int64_t panels = ceil_div(plan_.depth, panel_depth);
    const int64_t room = std::max<int64_t>(2 * recipe.card.multiprocessors / tiles(), 1);
    plan_.part_bits = panels <= panels_worth_a_launch ? 0 : bits_for(std::min(panels, room) + 1) - 1;
    plan_.part_depth = panel_depth * ceil_div(panels, parts());
    plan_.stage = parts() > 1 ? Stage::Split : Stage::Whole;
  }

  /// cuBLASLt has the higher rate, and the tiled kernel the lower latency.
  bool beats_library() const {
    const DType dtype = op_.inputs[0].dtype;
    if (is_tiny()) return true;
    if (std::max(tiles_along(plan_.left), tiles_along(plan_.right)) > max_tiles) return false;
    const double limit = steps_per_multiprocessor() * static_cast<double>(recipe_.card.multiprocessors);
    // cuBLASLt needs a launch for each step of all batch axes but one.
    const int64_t tiles_in_launch = tiles() / batches_.count() * std::ranges::max(batches_.sizes);
    // However shallow, a tile takes about as long as a launch, once a few have filled a multiprocessor.
    constexpr int64_t most_results = int64_t{6} * 32 * 32;
    if (tiles_in_launch * tile_ * tile_ > most_results * recipe_.card.multiprocessors && tile_ == 32) return false;
    // A shallow product takes as long as this one.
    const int64_t least_depth = is_half(dtype) ? half_panel_depth(tile_) / 4 : 16;
    const auto depth = static_cast<double>(std::max<int64_t>(plan_.depth, least_depth));
    return static_cast<double>(tiles_in_launch * tile_ * tile_) * depth <= limit;
  }

  /// In a stack of ragged products cuBLASLt gives each tile's whole depth to one block, however few the tiles are.
  bool is_deep_stack() const {
    constexpr int64_t deep = 1024;
    return batches_.count() > 1 && (plan_.left.size | plan_.right.size) % 8 != 0 && plan_.depth >= deep &&
           tiles() <= 2 * recipe_.card.multiprocessors;
  }

  /// Enough small half products to fill the card, which cuBLASLt would load one element at a time, or in many launches.
  bool is_small_stack() const {
    const auto [shorter, longer] = std::minmax(plan_.left.size, plan_.right.size);
    const bool is_awkward = (plan_.left.size | plan_.right.size | plan_.depth) % 8 != 0 || batches_.sizes.size() > 1;
    return is_half(op_.inputs[0].dtype) && is_awkward && batches_.count() >= recipe_.card.multiprocessors &&
           shorter > 16 && std::max(longer, plan_.depth) <= int64_t{2} * stack_tile;
  }

  void add_small_stack(Slots slots) {
    cut_into(stack_tile);
    const DType dtype = op_.inputs[0].dtype;
    call_ = {.name = "tenon_small_stack",
             .header = "small_stack.cuh",
             .blocks = batches_.count(),
             .threads = stack_threads,
             .shared_bytes = tile_pitch_bytes(stack_tile, 2) * stack_tile * 2};
    call_.tiles = {tiles_along(plan_.left), tiles_along(plan_.right)};
    const std::array arguments{call_.pass_plan("MatmulPlan", plan_), call_.pass_sizes(batches_.sizes)};
    const bool by_columns = op_.outputs[0].strides[row_axis_] == 1;
    call_.prelude =
        text("SmallStack<{}, {}, {}, {}, {}> product({}, block);\nconst int count = product.count;\n",
             stored_type(dtype), lines(0), lines(1), batches_.sizes.size(), by_columns, argument_list(arguments));
    const std::string matrices = pass_factors(slots);
    const Op epilogue = epilogue_part(op_);
    const auto elements = ElementSchedule::of(epilogue);
    ProgramWriter writer(call_, epilogue, elements->schedule,
                         pass_places(slots, by_columns ? row_axis_ : row_axis_ + 1, warp_threads), 2, 1);
    const auto write = [&] {
      call_.body += text("product.multiply({});\n#pragma unroll 1\n", matrices);
      call_.body +=
          "for (int turn = 0; turn < product.turns && product.take_turn(turn); ++turn) {\nconst auto m0 = "
          "product.values(turn);\n";
      writer.load(elements->stretch());
      writer.compute_and_store(elements->stretch());
      call_.body += "}\n";
    };
    writer.write_once(write, matrices);
    recipe_.calls.push_back(std::move(call_));
  }

  void add_calls(Slots slots) {
    write_body(slots);
    if (is_tiny()) {
      call_.blocks = ceil_div(element_count(tiny_threads()), block_threads);
      return recipe_.calls.push_back(std::move(call_));
    }
    call_.blocks = batches_.count() * parts();
    call_.tiles = {tiles_along(plan_.left), tiles_along(plan_.right)};
    recipe_.calls.push_back(call_);
    if (plan_.stage != Stage::Split) return;
    plan_.stage = Stage::Join;
    call_.overwrite(0, plan_);
    call_.blocks = batches_.count();
    recipe_.calls.push_back(std::move(call_));
  }

 private:
  /// The multiply-adds up to which the tiled kernel is the quicker, which are fewer where tensor cores are its rival.
  double steps_per_multiprocessor() const {
    constexpr double in_float32 = 1 << 20;
    const DType dtype = op_.inputs[0].dtype;
    if (dtype == float64) return in_float32 / 8;
    if (is_half(dtype)) return in_float32 / 5;
    if (op_.allow_tf32) return in_float32 / 4;
    constexpr int64_t deep = 256;
    const bool is_deep =
        plan_.depth >= deep && suits_bf16x6(recipe_, op_, plan_.left.size, plan_.right.size, plan_.depth);
    return is_deep ? in_float32 / 3 : in_float32;
  }

  /// Whether there are more products than the card runs blocks, each of which would leave most of a tile empty.
  bool is_tiny() const {
    constexpr int64_t least_tile = 16;
    return batches_.count() > 8 * recipe_.card.multiprocessors && plan_.depth <= 4 * least_tile &&
           plan_.left.size * plan_.right.size * plan_.depth < least_tile * least_tile * least_tile;
  }
  /// Only neighbours in memory are worth a pack.
  int tiny_width() const { return plan_.right.stride == 1 && plan_.right.size % 4 == 0 ? 4 : 1; }
  Shape tiny_threads() const { return {batches_.count(), plan_.left.size, plan_.right.size / tiny_width()}; }

  int64_t parts() const { return int64_t{1} << plan_.part_bits; }
  int64_t tiles_along(const Side& side) const { return ceil_div(side.size, tile_); }
  int64_t tiles() const { return batches_.count() * tiles_along(plan_.left) * tiles_along(plan_.right); }

  std::string_view lines(std::size_t factor) const {
    const Operand& matrix = op_.inputs[factor];
    const bool transposed = matrix_layout(matrix.shape, matrix.strides).value_or(MatrixLayout{}).transposed;
    return transposed == (factor == 1) ? "Lines::AlongDepth" : "Lines::AcrossDepth";
  }

  void cut_into(int tile) {
    const auto side = [&](const Operand& matrix, std::size_t axis, std::size_t depth_axis) {
      return Side{op_.shape[axis], matrix.strides[axis], matrix.strides[depth_axis]};
    };
    tile_ = tile;
    plan_.left = side(op_.inputs[0], row_axis_, row_axis_ + 1);
    plan_.right = side(op_.inputs[1], row_axis_ + 1, row_axis_);
  }

  std::string pass_factors(Slots slots) {
    std::array<std::string, 2> factors;
    for (std::size_t i = 0; i < 2; ++i) {
      factors.at(i) = call_.pass_pointer(stored_type(op_.inputs[0].dtype), slots[i]);
      factors.at(i) += call_.pass_offset("product.batch", batches_.strides[i]);
    }
    return argument_list(factors);
  }

  /// The places of the epilogue's operands, of which the first is the product. A pack's elements lie `spread` apart
  /// along `axis`.
  std::vector<Place> pass_places(Slots slots, std::size_t axis, int spread) {
    std::vector<Place> places(slots.size() - 1);
    for (std::size_t i = 2; i < slots.size(); ++i) {
      const Strides& strides = operand_at(op_, i).strides;
      Place& place = places[i - 1];
      place.word = call_.pass(slots[i]);
      place.offset = call_.pass_offset("product.batch", batches_.strides[i]);
      place.offset += call_.pass_offset("product.place", {strides[row_axis_], strides.back()});
      place.step = pass_step(call_, strides[axis] * spread);
    }
    return places;
  }

  void write_body(Slots slots) {
    const DType dtype = op_.inputs[0].dtype;
    const std::string_view type = stored_type(dtype);
    const DType held = backend::register_type(dtype);
    call_.name = "tenon_matmul";
    call_.header = "matmul.cuh";
    const std::string plan = call_.pass_plan("MatmulPlan", plan_);
    const std::string sizes = call_.pass_sizes(batches_.sizes);
    std::string matrices = pass_factors(slots);
    if (is_tiny()) {
      call_.prelude = text("const TinyProducts<{}, {}, {}> product({}, {}, {}, block);\n", type, tiny_width(),
                           batches_.sizes.size(), plan, sizes, call_.pass_sizes(tiny_threads()));
    } else {
      if (is_half(dtype)) call_.shared_bytes = half_panel_bytes(tile_) * 2 * half_stages;
      call_.prelude = text("const MatmulTile<{}, {}, {}, {}, {}> product({}, {}, block);\n", type, tile_, lines(0),
                           lines(1), batches_.sizes.size(), plan, sizes);
      const int64_t partials = parts() > 1 ? tiles() * parts() * tile_ * tile_ : 0;
      matrices += ", " + call_.pass_pointer(held_type(held),
                                            recipe_.reserve(partials * static_cast<int64_t>(element_size(held))));
    }
    call_.prelude += "const int count = product.count;\n";

    const Op epilogue = epilogue_part(op_);
    const auto elements = ElementSchedule::of(epilogue);
    ProgramWriter writer(call_, epilogue, elements->schedule, pass_places(slots, row_axis_ + 1, 1),
                         is_tiny() ? tiny_width() : tile_ * tile_ / block_threads, 1);
    const auto write = [&] {
      writer.load(elements->stretch());  // First, so that the product hides the wait.
      call_.body += text("const auto m0 = product.compute({});\nif (!product.finishes) return;\n", matrices);
      writer.compute_and_store(elements->stretch());
    };
    writer.write_once(write, matrices);
  }

  Recipe& recipe_;
  const Op& op_;
  std::size_t row_axis_;
  Loops batches_;
  int tile_ = 0;
  MatmulPlan plan_{};
  Call call_;
};

/// As the transposed product if the result's columns are contiguous.
Bf16x6Product as_bf16x6(const Op& fused, Slots slots) {
  const std::size_t last = fused.shape.size() - 1;
  const auto factor = [&](std::size_t i) {
    const Operand& matrix = fused.inputs[i];
    const std::size_t axis = last - 1 + i;
    const MatrixLayout layout = matrix_layout(matrix.shape, matrix.strides).value_or(MatrixLayout{});
    return Bf16x6Factor::dense(slots[i], {matrix.shape[axis], matrix.strides[axis], matrix.strides[last - i]},
                               matrix.shape[last - i],
                               layout.transposed == (i == 1) ? Lines::AlongDepth : Lines::AcrossDepth, matrix.strides);
  };
  Bf16x6Product product{epilogue_part(fused), slots.subspan(2), 1, fused.inputs[0].shape[last], factor(0), factor(1)};
  if (fused.outputs[0].strides[last - 1] != 1) return product;
  std::swap(product.left, product.right);
  product.epilogue = with_axes_swapped(product.epilogue, last - 1, last);
  return product;
}

/// False if the chain's kernel refuses it.
bool add_as_chain(Recipe& recipe, const Op& op, Slots slots) {
  Op chain{{}, OpKind::Chain};
  chain.members = {op};
  add_chain(recipe, chain, slots);
  return std::exchange(recipe.refusal, {}).empty();
}

/// Whether cuBLASLt's tiles would be mostly empty, in a product over many rows.
bool has_short_rows(const Op& op) {
  constexpr int64_t quarter_of_a_tile = 32;
  return std::min({op.shape[0], op.shape[1], op.inputs[0].shape[1]}) <= quarter_of_a_tile;
}

}  // namespace

void add_matmul(Recipe& recipe, const Op& op, Slots slots) {
  const DType dtype = op.inputs[0].dtype;
  const Op fused = as_fused(op);
  recipe.refusal = is_floating_point(dtype) ? program_refusal(fused) : text("no product for {}", dtype);
  for (const Operand& factor : std::span(op.inputs).first(2)) {
    if (!matrix_layout(factor.shape, factor.strides)) recipe.refusal = "a factor has no contiguous axis";
  }
  if (!recipe.refusal.empty()) return;
  MatmulPlanner planner(recipe, fused);
  const bool has_epilogue = op.kind == OpKind::FusedMatmul && !only_adds_bias(op);
  if (planner.is_small_stack()) return planner.add_small_stack(slots);
  if (planner.beats_library()) return planner.add_calls(slots);
  if (suits_bf16x6(recipe, op, op.shape[op.shape.size() - 2], op.shape.back(), op.inputs[0].shape.back())) {
    const Bf16x6Product product = as_bf16x6(fused, slots);
    if (!add_tall_product(recipe, product)) add_bf16x6(recipe, product);
    return;
  }
  if (planner.is_deep_stack()) return planner.add_calls(slots);
  if (role_in_chain(op) && (has_epilogue || has_short_rows(op)) && add_as_chain(recipe, op, slots)) return;
  if (has_epilogue) {
    recipe.refusal = "cuBLASLt and a separate map are faster at this size and dtype";
    return;
  }
  recipe.library_matmul = op;
  if (op.inputs.size() == 3) add_copy(recipe, op.inputs[2], op.outputs[0], slots[2], slots[3]);
}

}  // namespace tenon::detail::cuda
