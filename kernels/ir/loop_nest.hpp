#pragma once

// An op's shape as loops over rows and columns.

#include "core/layout.hpp"

#include <tenon/backend/op.hpp>

#include <array>
#include <vector>

namespace tenon::detail {

using backend::Op;
using backend::Operand;
using backend::OpKind;
using backend::Source;

/// Loops over some axes, outermost first, ordered for locality and merged where every operand allows. Never empty.
struct Loops {
  Shape sizes;
  std::vector<Strides> strides;  ///< For each operand.

  std::int64_t count() const noexcept { return element_count(sizes); }
  bool moves(std::size_t operand) const noexcept;
  /// Takes the innermost loop out, as loops of its own.
  Loops split_innermost();
};

/// Loops over the `axes` of `shape`. Earlier operands have more say in the order.
Loops make_loops(const Shape& shape, AxisMask axes, const std::vector<Strides>& strides);

/// How to walk a program's operands, inputs then outputs: the kept axes make rows, the reduced ones columns.
struct LoopNest {
  /// Unless `inputs_lead`, operands that repeat no element choose the order first, and among them the outputs:
  /// scattered writes cost more than scattered reads.
  explicit LoopNest(const Op& op, bool inputs_lead = false);

  Loops rows;
  Loops columns;
  bool rows_adjacent = false;  ///< Neighbours in memory are in different rows, as in a sum over the first axis.
};

/// Operand number `position`, counting inputs, then outputs.
template <class AnyOp>
auto& operand_at(AnyOp& op, std::size_t position) {
  return position < op.inputs.size() ? op.inputs[position] : op.outputs[position - op.inputs.size()];
}

/// What an operand's argument grows by from one element to the next: an address by bytes, and a position by 1.
inline std::int64_t argument_step(Source source, DType dtype) noexcept {
  return source == Source::Position ? 1 : static_cast<std::int64_t>(element_size(dtype));
}

/// Whether an output of a `RowsAndColumnSums` is one of the sums.
bool is_column_sum(const Op& op, const Operand& output) noexcept;

/// How many words launching `op` takes.
std::size_t argument_count(const Op& op) noexcept;

/// The loops of a gather or scatter over source, index and output; the indexed operand ignores `op.axis`.
std::vector<Strides> indexing_strides(const Op& op);

/// The kinds that can take the map which follows them, each with the kind that it then is.
inline constexpr std::array<std::pair<OpKind, OpKind>, 3> epilogue_kinds{
    {{OpKind::Matmul, OpKind::FusedMatmul},
     {OpKind::Convolution, OpKind::FusedConvolution},
     {OpKind::ConvolutionImageGradient, OpKind::FusedImageGradient}}};

constexpr OpKind without_epilogue(OpKind kind) noexcept {
  for (const auto& [plain, fused] : epilogue_kinds) {
    if (kind == fused) return plain;
  }
  return kind;
}
constexpr bool has_epilogue(OpKind kind) noexcept { return without_epilogue(kind) != kind; }

/// A `Matmul` as the `FusedMatmul` that stores the product, or adds its third input to it.
Op as_fused(Op op);
/// The two halves of an op with an epilogue, joined by a contiguous product.
Op product_part(const Op& fused);
Op epilogue_part(const Op& fused);
/// The map of a `Recurrence`. Its first operands lie in one step's contiguous product, which is in the register type.
Op cell_part(const Op& recurrence);

}  // namespace tenon::detail
