#pragma once

// Large float32 products on tensor cores; see device/bf16x6.cuh.

#include "kernels/cuda/recipe.hpp"

#include <functional>

namespace tenon::detail::cuda {

/// A factor of such a product.
struct Bf16x6Factor {
  Lines lines;
  Strides batch_strides;
  /// Passes its words, and gives the expression that makes it. `offset` is that of the block's matrix.
  std::function<std::string(Call& call, const std::string& offset)> pass;

  static Bf16x6Factor dense(Slot slot, const Side& side, std::int64_t depth, Lines lines, Strides batch_strides = {});
};

struct Bf16x6Product {
  static constexpr std::string_view of_matrices = "bf16x6.cuh";

  /// Over the batch's axes, the rows, and the columns. Its first operand is the product, and the others lie in `slots`.
  Op epilogue;
  Slots slots;
  std::size_t column_rank;
  std::int64_t depth;
  Bf16x6Factor left;
  Bf16x6Factor right;
  std::string_view header = of_matrices;
  std::size_t row_rank = 1;
};

/// Most of the narrowest tile.
inline constexpr std::int64_t least_bf16x6_side = 24;

/// Whether a product of these sizes is faster so than by a library's multiply-adds.
bool suits_bf16x6(const Recipe& recipe, const Op& op, std::int64_t rows, std::int64_t columns, std::int64_t depth);
void add_bf16x6(Recipe& recipe, const Bf16x6Product& product);
/// For two dense factors. False unless there are many rows and little depth.
bool add_tall_product(Recipe& recipe, const Bf16x6Product& product);
/// A reduction can neither scatter nor be followed by a table's checks.
bool can_follow_sum(const Op& epilogue);
/// Adds up the first axis of `terms`, and runs the epilogue on that.
void add_sum_with_epilogue(Recipe& recipe, const Operand& terms, Slot terms_slot, const Op& epilogue, Slots slots);
/// The epilogue that only stores the product.
Op storing(const Operand& result);
Op with_axes_swapped(Op epilogue, std::size_t first, std::size_t second);

}  // namespace tenon::detail::cuda
