#pragma once

// Divides products among threads.

#include "core/layout.hpp"
#include "kernels/cpu/gemm/gemm.hpp"
#include "kernels/cpu/thread_pool.hpp"

namespace tenon::detail::cpu {

/// A result cut into equal rectangles.
struct ProductGrid {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t down = 1;
  std::int64_t across = 1;

  /// Into at most `parts`. Each packs its own columns, and reads its rows once for each block of those.
  ProductGrid split(std::int64_t parts, std::int64_t column_granule, std::int64_t block_columns) const {
    const auto cost = [&](const ProductGrid& grid) {
      return (grid.rows + 24) * grid.columns + 16 * grid.rows * ceil_div(grid.columns, block_columns);
    };
    ProductGrid best = *this;
    for (std::int64_t bands = parts; bands >= 1; --bands) {
      const std::int64_t height = ceil_div(ceil_div(rows, bands), strip_rows) * strip_rows;
      const std::int64_t width = ceil_div(ceil_div(columns, parts / bands), column_granule) * column_granule;
      const ProductGrid grid{std::min(height, rows), std::min(width, columns), ceil_div(rows, height),
                             ceil_div(columns, width)};
      if (cost(grid) < cost(best)) best = grid;
    }
    return best;
  }
};

/// As `parallel_for` counts. Reading a factor's element costs some multiplications, which matters to a thin product.
constexpr std::int64_t gemm_cost(std::int64_t rows, std::int64_t columns, std::int64_t depth) {
  return (std::min(rows, columns) + 24) * (std::max(rows, columns) + 8) * depth / 8;
}

/// A matrix that is a little larger than the cache, and is read over and over as a recurrence's weights are, leaves it
/// just before each part is needed again. Going to and fro finds the parts that were read last still there.
enum class PartOrder : std::uint8_t { Any, To, Fro };

/// Calls `body(number, rectangle)` for the parts of `count` products of the sizes of `shape`, which take so many
/// `operations` in all.
template <class Runner, class T, class Body>
void share_gemms(const Runner& runner, const Gemm<T>& shape, std::int64_t count, std::int64_t operations,
                 const Body& body, PartOrder order = PartOrder::Any) {
  const std::int64_t threads = runner.uses_blas() ? 1 : threads_for(operations);
  ProductGrid grid{shape.rows, shape.columns};
  if (order != PartOrder::Any && count == 1) {
    grid.columns = round_up(ceil_div(shape.columns, 8 * threads), 16);
    grid.across = ceil_div(shape.columns, grid.columns);
  } else if (threads > 1 && count < (order == PartOrder::Any ? 4 : 1) * threads) {
    // Spare parts let the others make up for a slow thread, where they are large enough to cost little.
    const std::int64_t spare = std::clamp<std::int64_t>(count * shape.rows * shape.columns / threads >> 17, 1, 4);
    grid = grid.split(ceil_div(threads * spare, count), runner.column_granule(), runner.block_columns());
  }
  const std::int64_t parts = grid.down * grid.across;
  share_among(threads, count * parts, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t turn = begin; turn < end; ++turn) {
      const std::int64_t item = order == PartOrder::Fro ? mirrored_in_share(turn, threads, count * parts) : turn;
      const std::int64_t row = item % parts / grid.across * grid.rows;
      const std::int64_t column = item % grid.across * grid.columns;
      body(item / parts, Rectangle{row, column, std::min(grid.rows, shape.rows - row),
                                   std::min(grid.columns, shape.columns - column)});
    }
  });
}

/// For a kernel that multiplies as one of its steps.
template <class T>
void multiply(const OwnLoops& loops, const Gemm<T>& product) {
  const Gemm<T> turned = product.oriented();
  const GemmRunner<T> runner(&loops, turned);
  share_gemms(runner, turned, 1, gemm_cost(turned.rows, turned.columns, turned.depth),
              [&](std::int64_t /*number*/, const Rectangle& part) { runner.run(turned, part); });
}

}  // namespace tenon::detail::cpu
