// Many rows times a small matrix by BF16x6; see device/tall_product.cuh.

#include "core/fail.hpp"
#include "kernels/cuda/bf16x6.hpp"
#include "kernels/cuda/epilogue_turns.hpp"

#include <algorithm>
#include <bit>

namespace tenon::detail::cuda {

bool add_tall_product(Recipe& recipe, const Bf16x6Product& product) {
  using std::int64_t;
  constexpr int64_t longest_side = 128;
  constexpr int64_t tile_rows = 64;
  const Op& epilogue = product.epilogue;
  const std::size_t row_axis = epilogue.shape.size() - 2;
  const int64_t rows = epilogue.shape[row_axis];
  const int64_t all_columns = epilogue.shape.back();
  const auto columns =
      static_cast<int>(std::bit_ceil<std::uint64_t>(std::clamp<int64_t>(all_columns, 32, longest_side)));
  const int64_t bands = ceil_div(all_columns, columns);
  const int64_t multiprocessors = recipe.card.multiprocessors;
  // Only several tiles repay a block for splitting its band of the matrix. All bands must have as many blocks.
  const bool fills_card = ceil_div(rows, tile_rows) * bands >= 5 * multiprocessors && 8 * bands <= multiprocessors;
  if (product.left.lines != Lines::AlongDepth || product.depth > longest_side || !fills_card ||
      element_count(epilogue.shape) != rows * all_columns)
    return false;

  const auto steps = static_cast<int>(round_up(ceil_div(product.depth, piece_depth), 2));
  const int threads = tall_product_threads(columns, steps);
  Call call{.name = "tenon_tall_product",
            .header = "tall_product.cuh",
            .blocks = multiprocessors / bands * bands,
            .threads = threads,
            .resident_blocks = 1};
  constexpr int64_t pieces = 3;
  call.shared_bytes = pieces * steps * columns * piece_depth * element_size(bfloat16) +
                      int64_t{threads} / warp_threads * 16 * (columns + piece_sum_gap) * sizeof(float);
  const std::string plan =
      call.pass_plan("Bf16x6Plan", Bf16x6Plan{rows, all_columns, all_columns, product.depth, product.depth});
  call.prelude = text("TallProduct<{}, {}> product({}, {}, block);\n", columns, steps, plan, call.pass(bands));
  const std::array factors{product.left.pass(call, {}), product.right.pass(call, {})};

  std::vector<Place> places(argument_count(epilogue));
  for (std::size_t i = 1; i < places.size(); ++i) {
    const Strides& strides = operand_at(epilogue, i).strides;
    places[i].word = call.pass(product.slots[i - 1]);
    places[i].offset = call.pass_offset("product.row", {strides[row_axis]});
    places[i].offset += call.pass_offset("product.column", {strides.back()});
    places[i].step = pass_step(call, strides.back());
  }
  write_in_turns(call, epilogue, std::move(places),
                 {.opening = text("product.start({0});\nwhile (product.multiply({0})) {{\n", argument_list(factors)),
                  .closing = "}\n",
                  .turns = columns / 8,
                  .spare_registers = 32});
  recipe.calls.push_back(std::move(call));
  return true;
}

}  // namespace tenon::detail::cuda
