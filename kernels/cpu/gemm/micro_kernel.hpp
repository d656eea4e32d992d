#pragma once

// The innermost loops of a GEMM, for the instruction set being compiled for. See half.hpp for why all is static.

#include "kernels/cpu/gemm/gemm_loops.hpp"
#include "kernels/cpu/simd/simd.hpp"

namespace tenon::detail::cpu {

template <class T>
static constexpr std::int64_t panel_columns = panel_vectors * std::int64_t{lanes<T>};

static constexpr std::int64_t at_most(std::int64_t value, std::int64_t limit) { return value < limit ? value : limit; }

/// Where one strip and one panel meet.
template <class T>
struct Crossing {
  const T* a;
  const T* b;
  const T* addend;
  T* out;
  const T* ahead;  ///< `depth` elements to fetch meanwhile.
  int columns;
};

/// Unless the panel `is_whole`, its last vector is cut short.
template <class Terms, class T, int rows, int vectors, bool is_whole>
[[gnu::noinline]] static void multiply_in_registers(const GemmBlock<T>& block, const Crossing<T>& at) {
  const int last_lanes = at.columns - (vectors - 1) * lanes<T>;
  const auto load = [&](const T* line, int v) {
    return is_whole || v + 1 < vectors ? load_vector(line + v * lanes<T>) : load_first(line + v * lanes<T>, last_lanes);
  };
  Vector<T> totals[rows][vectors];
#pragma GCC unroll 24
  for (int i = 0; i < rows * vectors; ++i) totals[i / vectors][i % vectors] = Vector<T>{};

  const std::int64_t row_step = block.a_row_step;
  const std::int64_t a_step = block.a_depth_step;
  const std::int64_t b_step = block.b_depth_step;
  const T* a = at.a;
  const T* b = at.b;
  const auto add_terms = [&]() __attribute__((always_inline)) {
    Vector<T> right[vectors];
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) right[v] = load(b, v);
#pragma GCC unroll 8
    for (int row = 0; row < rows; ++row) {
      const T factor = a[row * row_step];
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) totals[row][v] = Terms::add_term(totals[row][v], factor, right[v]);
    }
    a += a_step;
    b += b_step;
  };
  const std::int64_t out_step = block.out_row_step;
  T* out = at.out;
#pragma GCC unroll 24
  for (int i = 0; i < rows * vectors; ++i) prefetch(out + i / vectors * out_step + i % vectors * lanes<T>);
  std::int64_t left = block.depth;
  if (Upcoming* const upcoming = rows > 2 ? block.upcoming : nullptr) {
    while (left > 0 && upcoming->next != upcoming->end) {
      auto [line, step, count] = take_lines(*upcoming, left);
      for (left -= count; count > 0; --count, line += step) {
        add_terms();
        prefetch(line);
      }
    }
  }
  if (left % 2 != 0) add_terms();
  const T* const end = at.ahead + block.depth;
  for (const T* ahead = end - left / 2 * 2; ahead != end; ahead += 2) {
    add_terms();
    prefetch(ahead);
    add_terms();
  }

  if (const T* addend = at.addend) {
#pragma GCC unroll 8
    for (int row = 0; row < rows; ++row, addend += block.addend_row_step) {
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) totals[row][v] += load(addend, v);
    }
  }
#pragma GCC unroll 8
  for (int row = 0; row < rows; ++row, out += out_step) {
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) {
      T* const to = out + v * lanes<T>;
      is_whole || v + 1 < vectors ? store_vector(to, totals[row][v]) : store_first(to, totals[row][v], last_lanes);
    }
  }
}

template <class Terms, class T, int rows, int vectors = panel_vectors>
static void multiply_crossing(const GemmBlock<T>& block, const Crossing<T>& at) {
  if constexpr (vectors > 1) {
    if (at.columns <= (vectors - 1) * lanes<T>) return multiply_crossing<Terms, T, rows, vectors - 1>(block, at);
  }
  if constexpr (rows >= 4 && vectors == panel_vectors) {
    if (at.columns == panel_columns<T>) return multiply_in_registers<Terms, T, rows, vectors, true>(block, at);
  }
  multiply_in_registers<Terms, T, rows, vectors, false>(block, at);
}

/// Rows of one strip, from `first` on, against every panel. Each panel fetches a row of the next strip.
template <class Terms, class T, int rows>
static void multiply_rows(const GemmBlock<T>& block, std::int64_t first) {
  const T* strip = block.a + first / strip_rows * block.a_strip_step;
  Crossing<T> at{strip + first % strip_rows * block.a_row_step, block.b};
  for (std::int64_t panel = 0, column = 0; column < block.columns; ++panel, column += panel_columns<T>) {
    at.addend = block.addend != nullptr ? block.addend + first * block.addend_row_step + column : nullptr;
    at.out = block.out + first * block.out_row_step + column;
    at.ahead = strip + block.a_strip_step + at_most(panel, strip_rows - 1) * block.a_row_step;
    at.columns = static_cast<int>(at_most(block.columns - column, panel_columns<T>));
    multiply_crossing<Terms, T, rows>(block, at);
    at.b += block.b_panel_step;
  }
}

/// Eight rows that are not packed, against half a panel at a time. Two rows alone would wait for their loads.
template <class Terms, class T>
static void multiply_eight_rows(const GemmBlock<T>& block, std::int64_t first) {
  constexpr std::int64_t width = panel_columns<T> / 2;
  Crossing<T> at{block.a + first * block.a_row_step};
  at.ahead = at.a + 8 * block.a_row_step;
  for (std::int64_t column = 0; column < block.columns; column += width) {
    at.b = block.b + column / panel_columns<T> * block.b_panel_step + column % panel_columns<T>;
    at.addend = block.addend != nullptr ? block.addend + first * block.addend_row_step + column : nullptr;
    at.out = block.out + first * block.out_row_step + column;
    at.columns = static_cast<int>(at_most(block.columns - column, width));
    multiply_crossing<Terms, T, 8, panel_vectors / 2>(block, at);
  }
}

/// `Terms::add_term(total, left, right)` is one step of a vector of sums.
template <class Terms, class T>
static void multiply_block(const GemmBlock<T>& block) {
  constexpr bool has_room_for_eight = vector_registers == 32;
  // Two rows alone would wait for their sums, so they join a strip: as eight rows, or as four and four.
  std::int64_t rows = block.rows;
  if (block.a_strip_step == strip_rows * block.a_row_step) {
    while (rows >= 8 && rows % strip_rows >= 2 && (has_room_for_eight || rows % strip_rows < 4)) rows -= 8;
  }
  std::int64_t row = 0;
  for (; row + strip_rows <= rows; row += strip_rows) multiply_rows<Terms, T, strip_rows>(block, row);
  if constexpr (has_room_for_eight) {
    for (std::int64_t first = rows; first < block.rows; first += 8) multiply_eight_rows<Terms>(block, first);
  } else {
    for (rows = block.rows; row + 4 <= rows; row += 4) multiply_rows<Terms, T, 4>(block, row);
  }
  for (; row + 2 <= rows; row += 2) multiply_rows<Terms, T, 2>(block, row);
  if (row < rows) multiply_rows<Terms, T, 1>(block, row);
}

}  // namespace tenon::detail::cpu
