// The launches of attention and of its backward.

#include "core/fail.hpp"
#include "kernels/cuda/recipe.hpp"
#include "kernels/ir/attention.hpp"

#include <algorithm>

namespace tenon::detail::cuda {
namespace {

using std::int64_t;

std::string listed(std::span<const std::string> arguments) {
  std::string list = arguments[0];
  for (const std::string& argument : arguments.subspan(1)) list += ", " + argument;
  return list;
}

class AttentionWriter {
 public:
  AttentionWriter(Recipe& recipe, const Op& op, Slots slots)
      : recipe_(recipe),
        op_(op),
        slots_(slots),
        at_(op),
        dtype_(op.inputs[AttentionOperands::query].dtype),
        features_(op.inputs[AttentionOperands::query].shape[3]),
        values_(op.shape[3]),
        group_(op.shape[1] / op.inputs[AttentionOperands::key].shape[1]),
        heads_(op.shape[0] * op.shape[1] / group_) {
    const int64_t keys = op.inputs[AttentionOperands::key].shape[2];
    // Few rows or keys leave most of a warpgroup's tile empty, and plain multiply-adds are then as fast.
    in_pieces_ = recipe.card.has_wgmma && dtype_ == float32 && op.shape[2] * group_ > least_tile / 2 && keys > 16 &&
                 padded(features_) + padded(values_) <= widest_in_pieces;
    plan_ = {.key_heads = op.shape[1] / group_,
             .rows = op.shape[2] * group_,
             .keys = keys,
             .lead = op.causal_lead(op.shape[2], keys),
             .tiles = 1,
             .parts = 1,
             .part_length = keys,
             .threshold = op.dropout_threshold(),
             .scale = op.scale,
             .kept_scale = 1 / (1 - op.dropout_p)};
  }

  void add_calls() {
    // The sums of a warp's rows must fit its registers.
    const int64_t widths = padded(features_) + padded(values_);
    if (dtype_ != float32 && !is_half(dtype_)) recipe_.refusal = text("no attention for {}", dtype_);
    if (widths > (at_.is_backward ? 320 : 512) || values_ > 256)
      recipe_.refusal = "the heads are too wide for its registers";
    // Blocks of queries then go through matmuls on tensor cores.
    if (dtype_ == float32 && recipe_.card.has_wgmma && widths > widest_in_pieces &&
        std::min<int64_t>(op_.shape[2], plan_.keys) >= least_tile)
      recipe_.refusal = "float32 matmuls are faster for such wide heads";
    if (std::max(plan_.rows * values_, plan_.keys * group_) > max_small_count)
      recipe_.refusal = "the sequences are too long";
    if (!recipe_.refusal.empty()) return;
    at_.is_backward ? add_backward(widths) : add_forward(widths);
  }

 private:
  static constexpr int64_t least_tile = int64_t{16} * attention_threads / warp_threads;
  static constexpr int64_t widest_in_pieces = 256;

  static int64_t padded(int64_t length) { return static_cast<int64_t>(round_up(length, 16)); }
  /// Whether a block's warps multiply as one warpgroup.
  bool by_group() const { return in_pieces_ || (recipe_.card.has_wgmma && is_half(dtype_)); }
  /// For tiles of twice the size. A warpgroup holds no fragments of its factors.
  bool has_registers_to_spare(int64_t widths) const { return is_half(dtype_) && widths <= (by_group() ? 256 : 128); }
  int statistics() const { return op_.has_mask ? 2 : 1; }
  DType mask_dtype() const { return op_.has_mask ? op_.inputs[at_.mask].dtype : bool_; }

  std::string_view mask_shape() const {
    if (!op_.has_mask) return "None";
    const Operand& mask = op_.inputs[at_.mask];
    return step_along(mask, 2) == 0 && (group_ == 1 || step_along(mask, 1) == 0) ? "ByKey" : "Full";
  }

  /// Of so many queries and their gradients, or keys and their values.
  int64_t line_bytes(int64_t lines, bool with_values = true) const {
    const auto bytes = [&](int64_t length) {
      return by_group() ? lines * padded(length) * (in_pieces_ ? 6 : 2) : tile_bytes(dtype_, lines, padded(length));
    };
    return bytes(features_) + (with_values ? bytes(values_) : 0);
  }
  int64_t mask_bytes(int64_t rows, int64_t keys) const {
    return tile_bytes(mask_dtype(), mask_shape() == "Full" ? rows : 1, keys);
  }
  /// Of so many stages of so many lines; see `StageLayout`.
  int64_t stage_bytes(int64_t stages, int64_t lines, int64_t extra_bytes) const {
    if (in_pieces_) return line_bytes(lines) + stages * stage_bytes_of(extra_bytes, true);
    return stages * stage_bytes_of(line_bytes(lines) + extra_bytes, by_group());
  }
  int64_t key_stage_bytes(int64_t stages, int64_t rows, int64_t keys) const {
    return stage_bytes(stages, keys, mask_bytes(rows, keys) + tile_bytes(uint32, 1, keys));
  }
  /// The lines that pass a tile of pieces at a time.
  static int64_t streamed_pieces(int64_t widths) { return widths <= 64 ? 64 : 32; }

  static std::string heads(Call& call, std::string_view type, Slot slot, const HeadStrides& strides) {
    const std::string first = call.pass_pointer(type, slot);
    return text("Heads<{}>{{{}, &{}}}", type, first, call.pass_plan("HeadStrides", strides));
  }
  std::string heads(Call& call, std::size_t position) const {
    const Operand& x = operand_at(op_, position);
    return heads(call, text("{}{}", position < op_.inputs.size() ? "const " : "", stored_type(x.dtype)),
                 slots_[position], {0, step_along(x, 0), step_along(x, 1), step_along(x, 2), step_along(x, 3)});
  }

  /// Defines `attention`, for blocks that each take one of `plan.tiles` and one of `plan.parts` in one head.
  Call start(std::string_view name, const AttentionPlan& plan, int64_t row_tile, int64_t key_tile,
             int64_t shared_bytes) const {
    Call call{.name = name,
              .header = at_.is_backward ? "attention_backward.cuh" : "attention.cuh",
              .blocks = heads_ * plan.tiles * plan.parts,
              .threads = attention_threads,
              .shared_bytes = shared_bytes};
    // Narrow heads come within a few registers of a third block.
    if (at_.is_backward && is_half(dtype_) && padded(features_) + padded(values_) <= 128) call.resident_blocks = 3;
    // Tiles of pieces do not load in the background, so they need other blocks beside them.
    const int64_t room = (recipe_.card.shared_bytes + reserved_shared_bytes) / (shared_bytes + reserved_shared_bytes);
    if (in_pieces_) call.resident_blocks = static_cast<int>(std::clamp<int64_t>(room, 1, 3));
    std::string inputs;
    for (const auto& [position, is_there] : {std::pair{AttentionOperands::query, true},
                                             {AttentionOperands::key, true},
                                             {AttentionOperands::value, true},
                                             {at_.mask, op_.has_mask},
                                             {at_.query_seeds, op_.dropout_p > 0},
                                             {at_.key_seeds, op_.dropout_p > 0}}) {
      inputs += (is_there ? heads(call, position) : "{}") + ", ";
    }
    std::string type = text("Attention<{}, {}, {}, {}, {}, {}, {}, MaskShape::{}, {}, {}, {}>", stored_type(dtype_),
                            stored_type(mask_dtype()), features_, values_, group_, row_tile, key_tile, mask_shape(),
                            op_.causal, op_.dropout_p > 0, by_group());
    if (at_.is_backward) type = text("AttentionBackward<{}>", type);
    call.prelude =
        text("const {} attention({}, {{{}}}, block);\n", type, call.pass_plan("AttentionPlan", plan), inputs);
    return call;
  }

  void finish(Call call, const std::string& function, const std::vector<std::string>& arguments) {
    call.body = text("attention.{}({});\n", function, listed(arguments));
    recipe_.calls.push_back(std::move(call));
  }

  /// For `tiles` blocks in each head, each split in up to `room` that share `length` lines, `step` at a time.
  AttentionPlan in_parts(int64_t tiles, int64_t length, int64_t step, int64_t room) const {
    constexpr int64_t most_parts = 32;
    AttentionPlan plan = plan_;
    plan.tiles = tiles;
    plan.part_length = step * ceil_div(ceil_div(length, step), std::clamp<int64_t>(room, 1, most_parts));
    plan.parts = ceil_div(length, plan.part_length);
    return plan;
  }

  /// Of the parts' floats, `length` for each line of an operand.
  HeadStrides dense_strides_of(std::size_t position, int64_t length) const {
    const Shape& shape = operand_at(op_, position).shape;
    const int64_t head = shape[2] * length;
    return {shape[0] * shape[1] * head, shape[1] * head, head, length, 1};
  }

  void add_forward(int64_t widths) {
    const int64_t processors = recipe_.card.multiprocessors;
    // With two tiles of rows in a warp, each fragment of the keys and values is loaded half as often.
    const bool is_tall = has_registers_to_spare(widths) && plan_.rows > least_tile &&
                         heads_ * ceil_div(plan_.rows, 2 * least_tile) >= 2 * processors;
    const int64_t row_tile = is_tall ? 2 * least_tile : least_tile;
    const int64_t key_tile = in_pieces_ ? streamed_pieces(widths) : is_half(dtype_) && widths <= 256 ? 64 : 32;
    // Few rows, as in decoding, would leave most of the card idle, so they share out the keys.
    constexpr int64_t tiles_worth_a_launch = 4;
    const int64_t tiles = ceil_div(plan_.rows, row_tile);
    const bool is_shared = plan_.keys > tiles_worth_a_launch * key_tile && heads_ * tiles < processors;
    const AttentionPlan plan = in_parts(tiles, plan_.keys, key_tile, is_shared ? 2 * processors / (heads_ * tiles) : 1);

    Call call = start("tenon_attention", plan, row_tile, key_tile,
                      key_stage_bytes(2, row_tile, key_tile) + line_bytes(row_tile, false));
    if (plan.parts == 1) {
      const std::vector arguments{heads(call, at_.result), heads(call, at_.statistics)};
      return finish(std::move(call), text("forward<{}>", statistics()), arguments);
    }
    const auto dense = [&](int64_t length) { return dense_strides_of(at_.result, length); };
    const Slot results = recipe_.reserve(plan.parts * dense(values_).part * int64_t{sizeof(float)});
    const Slot shares = recipe_.reserve(plan.parts * dense(2).part * int64_t{sizeof(float)});
    const std::vector partial{heads(call, "float", results, dense(values_)), heads(call, "float", shares, dense(2))};
    finish(std::move(call), "forward<2>", partial);

    AttentionPlan whole = plan_;
    whole.tiles = ceil_div(plan.rows * values_, attention_threads);
    Call join = start("tenon_attention_join", whole, row_tile, key_tile, 0);
    const std::vector arguments{heads(join, "const float", results, dense(values_)),
                                heads(join, "const float", shares, dense(2)), heads(join, at_.result),
                                heads(join, at_.statistics), join.pass(plan.parts)};
    finish(std::move(join), text("join<{}>", statistics()), arguments);
  }

  /// Few queries or few keys, as across two sequences, would leave most of the card idle in one of the two kernels.
  AttentionPlan plan_backward(int64_t kept, int64_t streamed, int64_t step) const {
    constexpr int64_t resident_blocks = 3;
    constexpr int64_t steps_worth_a_part = 8;
    const int64_t tiles = ceil_div(kept, least_tile);
    const int64_t room = resident_blocks * recipe_.card.multiprocessors / (heads_ * tiles);
    return in_parts(tiles, streamed, step, std::min(room, streamed / step / steps_worth_a_part));
  }

  /// Where `call` stores a gradient: in the operand, or in parts that `join` then adds up.
  std::string gradient(Call& call, Call& join, const AttentionPlan& plan, std::size_t position) {
    if (plan.parts == 1) return heads(call, position);
    const Shape& shape = operand_at(op_, position).shape;
    const HeadStrides strides = dense_strides_of(position, shape[3]);
    const Slot parts = recipe_.reserve(plan.parts * strides.part * int64_t{sizeof(float)});
    const std::vector arguments{join.pass_pointer("const float", parts),
                                join.pass(plan.parts),
                                join.pass(strides.part),
                                join.pass(shape[1]),
                                join.pass(shape[2]),
                                heads(join, position)};
    join.body += text("add_parts<{}>({}, block);\n", shape[3], listed(arguments));
    join.blocks = std::max(join.blocks, ceil_div(strides.part, attention_threads));
    return heads(call, "float", parts, strides);
  }

  void add_backward(int64_t widths) {
    const int64_t streamed = in_pieces_ ? streamed_pieces(widths) : has_registers_to_spare(widths) ? 64 : 32;
    const Slot facts = recipe_.reserve(heads_ * plan_.rows * 4 * int64_t{sizeof(float)});
    Call join{
        .name = "tenon_attention_sum", .header = "attention_backward.cuh", .blocks = 0, .threads = attention_threads};
    AttentionPlan plan = plan_backward(plan_.rows, plan_.keys, streamed);
    Call queries = start("tenon_attention_queries", plan, least_tile, streamed,
                         key_stage_bytes(2, least_tile, streamed) + line_bytes(least_tile));
    std::vector arguments{heads(queries, at_.result), heads(queries, at_.statistics),
                          heads(queries, AttentionOperands::result_gradient), queries.pass_pointer("RowFacts", facts),
                          gradient(queries, join, plan, at_.query_gradient)};
    if (at_.has_score_gradient) arguments.push_back(heads(queries, at_.score_gradient));
    finish(std::move(queries), text("differentiate_queries<{}>", statistics()), arguments);

    plan = plan_backward(plan_.keys, plan_.rows, streamed);
    const int64_t row_extras = mask_bytes(streamed, least_tile) + tile_bytes(float32, 1, 4 * streamed);
    Call keys = start("tenon_attention_keys", plan, streamed, least_tile,
                      stage_bytes(2, streamed, row_extras) + key_stage_bytes(1, streamed, least_tile));
    arguments = {heads(keys, AttentionOperands::result_gradient), keys.pass_pointer("RowFacts", facts),
                 gradient(keys, join, plan, at_.key_gradient), gradient(keys, join, plan, at_.value_gradient)};
    finish(std::move(keys), "differentiate_keys", arguments);
    if (join.blocks > 0) recipe_.calls.push_back(std::move(join));
  }

  Recipe& recipe_;
  const Op& op_;
  Slots slots_;
  AttentionOperands at_;
  DType dtype_;
  int64_t features_;
  int64_t values_;
  int64_t group_;           ///< The heads that share keys and values.
  int64_t heads_;           ///< Of the keys, in all samples.
  bool in_pieces_ = false;  ///< Float32 goes as BF16x6.
  AttentionPlan plan_{};
};

}  // namespace

void add_attention(Recipe& recipe, const Op& op, Slots slots) { AttentionWriter(recipe, op, slots).add_calls(); }

}  // namespace tenon::detail::cuda
