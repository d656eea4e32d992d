// A thin product reads its large factor once, as it is stored. Any other multiplies packed blocks.

#include "kernels/cpu/gemm/half_gemm.hpp"

#include "core/layout.hpp"
#include "kernels/cpu/memory.hpp"
#include "kernels/cpu/simd/instruction_set.hpp"

#include <algorithm>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

float* float_scratch(int64_t count) {
  return static_cast<float*>(thread_scratch(ScratchUse::Packing, count * sizeof(float)));
}

}  // namespace

HalfGemmRunner::HalfGemmRunner(DType dtype, const Gemm<Element>& product)
    : packed_(packed_half_loops(dtype)),
      panel_columns_(packed_.tile_side > 0 ? 2 * packed_.tile_side : gemm_loops().floats.panel_columns),
      halves_(matrix_loops(dtype)),
      floats_(matrix_loops(float32)),
      block_words_(even_piece(ceil_div(product.depth, packed_.terms_per_word), deepest_block, 16)),
      block_columns_(columns_in_cache(block_words_ * int64_t{sizeof(float)}, panel_columns_)) {
  const int64_t few = std::min(product.rows, product.columns);
  const bool runs_along_depth = few == product.rows ? product.b.row_step == 1 : product.a.column_step == 1;
  is_thin_ = runs_along_depth ? is_quicker_by_dots(few, product.depth) : few <= 2 * strip_rows;
  // Tiles are quicker even when most of their rows are padding.
  if (packed_.tile_side > 0 && few > 4) is_thin_ = false;
}

void HalfGemmRunner::run(const Gemm<Element>& whole, const Rectangle& part, const BlockSink* sink) const {
  if (is_thin_) return run_thin(whole, part, sink);
  const int64_t height = even_piece(part.rows, 1024, packed_.tile_side > 0 ? panel_columns_ : strip_rows);
  const int64_t width = even_piece(part.columns, block_columns_, panel_columns_);
  for (int64_t row = 0; row < part.rows; row += height) {
    for (int64_t column = 0; column < part.columns; column += width) {
      run_block(whole,
                {part.row + row, part.column + column, std::min(height, part.rows - row),
                 std::min(width, part.columns - column)},
                sink);
    }
  }
}

void HalfGemmRunner::run_thin(const Gemm<Element>& product, const Rectangle& part, const BlockSink* sink) const {
  const bool has_few_rows = product.rows <= product.columns;
  const Matrix<Element> a = product.a.from(part.row, 0);
  const Matrix<Element> b = product.b.from(0, part.column).transposed();
  const auto [lines, vectors] = has_few_rows ? std::pair(b, a) : std::pair(a, b);
  const auto [many, few] = has_few_rows ? std::pair(part.columns, part.rows) : std::pair(part.rows, part.columns);
  const int64_t width = std::min<int64_t>(round_up(many, 16), 4096 / few / 16 * 16);
  const int64_t depth = std::min<int64_t>(product.depth, 8192);
  const auto vector_step = static_cast<int64_t>(round_up(depth, 16));
  float* const factors = float_scratch(few * (vector_step + 2 * width));
  float* const sums = factors + few * vector_step;
  float* const spare = sums + few * width;

  for (int64_t first = 0; first < many; first += width) {
    const int64_t count = std::min(width, many - first);
    std::fill_n(sums, few * width, 0);
    for (int64_t k = 0; k < product.depth; k += depth) {
      const int64_t terms = std::min(depth, product.depth - k);
      if (first == 0 || depth < product.depth) {
        halves_.widen({factors, vector_step, 1}, vectors.from(0, k).steps(), few, terms);
      }
      if (lines.column_step != 1) {
        halves_.add_rows({lines.at(first, k), lines.column_step, terms, count, factors, vector_step, few, sums, width});
        continue;
      }
      halves_.dot_rows({lines.at(first, k), lines.row_step, count, terms, factors, vector_step, few, spare, width});
      for (int64_t v = 0; v < few * width; v += width) {
        std::transform(sums + v, sums + v + count, spare + v, sums + v, std::plus());
      }
    }
    if (has_few_rows) {
      finish(product, {part.row, part.column + first, few, count}, {sums, width}, spare, sink);
    } else {
      floats_.widen({spare, few, 1}, {sums, 1, width}, count, few);
      finish(product, {part.row + first, part.column, count, few}, {spare, few}, sums, sink);
    }
  }
}

void HalfGemmRunner::run_block(const Gemm<Element>& product, const Rectangle& block, const BlockSink* sink) const {
  const int64_t panel = panel_columns_;
  const auto width = static_cast<int64_t>(round_up(block.columns, panel));
  // Rows that lie side by side are packed by whole cache lines. Others are used while they are still in L1.
  const int64_t tile = packed_.tile_side;
  const bool has_rows_adjacent = product.a.column_step != 1 && tile == 0;
  const int64_t height = tile > 0 ? 2 * tile : (has_rows_adjacent ? 8 : 1) * strip_rows;
  const auto line_words = static_cast<int64_t>(round_up(block_words_, 16));
  const int64_t row_step = has_rows_adjacent ? 1 : line_words + 16;
  const int64_t depth_step = has_rows_adjacent ? height : 1;
  const int64_t terms = packed_.terms_per_word;
  const int64_t block_depth = block_words_ * terms;
  const bool keeps_sums = product.depth > block_depth;
  const auto sum_rows = static_cast<int64_t>(keeps_sums ? round_up(block.rows, height) : height);
  const int64_t sum_step = width + 16;  // The rows of sums fall in different sets of the cache.
  float* const panels = float_scratch(line_words * width + (sum_rows + 1) * sum_step + height * (line_words + 16));
  float* const sums = panels + line_words * width;
  float* const spare = sums + sum_rows * sum_step;
  float* const strips = spare + sum_step;

  for (int64_t k = 0; k < product.depth; k += block_depth) {
    const int64_t depth = std::min(block_depth, product.depth - k);
    const int64_t used_words = ceil_div(depth, terms);
    const auto words = static_cast<int64_t>(round_up(used_words, std::max<int64_t>(tile, 1)));
    for (int64_t column = 0; column < width && used_words < words; column += panel) {
      std::fill_n(panels + column * words + used_words * panel, (words - used_words) * panel, 0);
    }
    for (int64_t row = 0; row < height && used_words < words; ++row) {
      std::fill_n(strips + row * row_step + used_words, words - used_words, 0);
    }
    // A few rows at a time, so that each is read in order.
    const int64_t slab = product.b.column_step == 1 ? 8 : depth;
    for (int64_t done = 0; done < depth; done += slab) {
      for (int64_t column = 0; column < block.columns; column += panel) {
        packed_.pack({panels + column * words + done / terms * panel, 1, panel},
                     product.b.from(k + done, block.column + column).transposed().steps(),
                     std::min(panel, block.columns - column), std::min(slab, depth - done));
      }
    }
    for (int64_t row = 0; row < block.rows; row += height) {
      const int64_t rows = std::min(height, block.rows - row);
      float* const out = keeps_sums ? sums + row * sum_step : sums;
      packed_.pack({strips, row_step, depth_step}, product.a.from(block.row + row, k).steps(), rows, depth);
      packed_.multiply({.rows = rows,
                        .columns = block.columns,
                        .depth = words,
                        .a = strips,
                        .a_strip_step = strip_rows * row_step,
                        .a_row_step = row_step,
                        .a_depth_step = depth_step,
                        .b = panels,
                        .b_panel_step = panel * words,
                        .b_depth_step = panel,
                        .addend = k > 0 ? out : nullptr,
                        .addend_row_step = sum_step,
                        .out = out,
                        .out_row_step = sum_step});
      if (k + depth < product.depth) continue;
      finish(product, {block.row + row, block.column, rows, block.columns}, {out, sum_step}, spare, sink);
    }
  }
}

void HalfGemmRunner::finish(const Gemm<Element>& product, const Rectangle& block, Matrix<float> sums, float* spare,
                            const BlockSink* sink) const {
  if (sink != nullptr) return sink->take(block, sums.first, sums.row_step);
  for (int64_t row = 0; row < block.rows && product.addend.first != nullptr; ++row) {
    if (row == 0 || product.addend.row_step != 0) {
      halves_.widen({spare, 0, 1}, product.addend.from(block.row + row, block.column).steps(), 1, block.columns);
    }
    std::transform(spare, spare + block.columns, sums.at(row, 0), sums.at(row, 0), std::plus());
  }
  halves_.narrow(product.out.from(block.row, block.column).steps(), sums.steps(), block.rows, block.columns);
}

}  // namespace tenon::detail::cpu
