// Picks the recipe for each kind of op.

#include "kernels/cuda/recipe.hpp"

#include "core/fail.hpp"
#include "kernels/ir/program_builder.hpp"

#include <array>

namespace tenon::detail::cuda {

Recipe::Recipe(const Op& op, const CardLimits& limits) : card(limits) {
  std::vector<Slot> slots(argument_count(op));
  for (std::size_t i = 0; i < slots.size(); ++i) slots[i].argument = i;
  switch (op.kind) {
    case OpKind::Map:
    case OpKind::Reduce:
    case OpKind::RowsAndColumnSums:
    case OpKind::Rows: add_program(*this, op, slots); break;
    case OpKind::Matmul:
    case OpKind::FusedMatmul: add_matmul(*this, op, slots); break;
    case OpKind::Gather:
    case OpKind::Scatter:
    case OpKind::ScatterMax:
    case OpKind::ScatterMin: add_indexing(*this, op, slots); break;
    case OpKind::Scan:
    case OpKind::FoldingScan: add_scan(*this, op, slots); break;
    case OpKind::Sort: add_sort(*this, op, slots); break;
    case OpKind::Batch: add_batch(*this, op, slots); break;
    case OpKind::Chain: add_chain(*this, op, slots); break;
    case OpKind::Recurrence: add_recurrences(*this, {&op, 1}, slots); break;
    case OpKind::Attention:
    case OpKind::AttentionBackward: add_attention(*this, op, slots); break;
    case OpKind::Convolution:
    case OpKind::FusedConvolution:
    case OpKind::FusedImageGradient:
    case OpKind::ConvolutionImageGradient:
    case OpKind::ConvolutionWeightGradient: add_convolution(*this, op, slots); break;
    case OpKind::MaxPool:
    case OpKind::SumPool:
    case OpKind::SumPoolGradient: add_pooling(*this, op, slots); break;
    case OpKind::Resample:
    case OpKind::ResampleGradient: add_resampling(*this, op, slots); break;
    case OpKind::Linalg: add_linalg(*this, op, slots); break;
    case OpKind::Fft: add_fft(*this, op, slots); break;
    default: refusal = text("unknown op kind {}", static_cast<int>(op.kind));
  }
  for (const Call& call : calls) {
    if (call.words.size() > max_words) refusal = "its sizes and strides do not fit a kernel's parameters";
    if (call.shared_bytes > card.shared_bytes) refusal = "it needs more shared memory than the card has";
    if (call.blocks > INT32_MAX) refusal = "it needs more blocks than a grid holds";
  }
  if (!refusal.empty()) calls.clear();
}

Slot Recipe::reserve(std::int64_t bytes) {
  const Slot slot{.kind = Slot::Kind::Workspace, .shift = static_cast<std::int64_t>(workspace_bytes)};
  workspace_bytes += round_up(bytes, 64);
  return slot;
}

Operand by_group(Operand operand, std::size_t axis, std::int64_t groups) {
  operand.shape[axis] /= groups;
  operand.strides.insert_at(0, groups > 1 ? operand.shape[axis] * operand.strides[axis] : 0);
  operand.shape.insert_at(0, groups);
  return operand;
}

void add_copy(Recipe& recipe, const Operand& from, const Operand& to, Slot from_slot, Slot to_slot) {
  ProgramBuilder builder;
  Op copy;
  copy.shape = to.shape;
  copy.program = builder.finish(std::array{builder.input(0, backend::register_type(from.dtype))});
  copy.inputs = {from};
  copy.outputs = {to};
  add_program(recipe, copy, std::array{from_slot, to_slot});
}

Op zero_fill(DType dtype, std::int64_t count) {
  ProgramBuilder builder;
  Op fill{{}, OpKind::Map, {}, {count}, builder.finish(std::array{builder.constant(0, backend::register_type(dtype))})};
  fill.outputs = {{Source::Memory, dtype, {count}, {1}}};
  return fill;
}

Slot add_zeros(Recipe& recipe, DType dtype, std::int64_t count) {
  const Slot zeros = recipe.reserve(count * static_cast<std::int64_t>(element_size(dtype)));
  add_program(recipe, zero_fill(dtype, count), {&zeros, 1});
  return zeros;
}

bool require_wide(Recipe& recipe, DType dtype, std::string_view what) {
  if (dtype == float32 || dtype == float64 || dtype == int64) return true;
  recipe.refusal = text("no {} for {}", what, dtype);
  return false;
}

std::string_view summed_type(DType dtype) { return dtype == int64 ? "u64" : stored_type(dtype); }

}  // namespace tenon::detail::cuda
