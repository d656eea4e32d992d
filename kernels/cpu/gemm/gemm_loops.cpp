// Compiled once for each instruction set; TENON_PRODUCTS names this copy's table.

#include "kernels/cpu/gemm/gemm_loops.hpp"

#include "kernels/cpu/gemm/micro_kernel.hpp"
#include "kernels/cpu/simd/moves.hpp"

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

struct MultiplyAdd {
  template <class T>
  static Vector<T> add_term(Vector<T> total, T left, Vector<T> right) {
    return total + left * right;
  }
};

template <class T>
void pack_panels(T* to, const T* from, int64_t depth_step, int64_t column_step, int64_t depth, int64_t columns) {
  constexpr int64_t width = panel_columns<T>;
  if (column_step != 1) {
    for (int64_t column = 0; column < columns; column += width) {
      copy_transposed(to + column * depth, width, from + column * column_step, column_step,
                      at_most(columns - column, width), depth);
    }
    return;
  }
  for (int64_t k = 0; k < depth; ++k, from += depth_step, to += width) {
    for (int64_t column = 0; column < columns; column += lanes<T>) {
      prefetch(from + 4 * depth_step + column);
      store_vector(to + column / width * width * depth + column % width,
                   load_some(from + column, static_cast<int>(at_most(columns - column, lanes<T>))));
    }
  }
}

template <class T>
void pack_strips(T* to, int64_t strip_step, const T* from, int64_t depth_step, int64_t depth, int64_t rows) {
  for (int64_t k = 0; k < depth; ++k, from += depth_step, to += strip_rows) {
    for (int64_t row = 0; row < rows; row += 64 / sizeof(T)) prefetch(from + 8 * depth_step + row);
    T* strip = to;
    int64_t row = 0;
    // Eight elements move at once; the next line of the strip overwrites the last two.
    for (; row + 8 <= rows; row += strip_rows, strip += strip_step) __builtin_memcpy(strip, from + row, 8 * sizeof(T));
    for (int64_t i = 0; row + i < rows; ++i) strip[i / strip_rows * strip_step + i % strip_rows] = from[row + i];
  }
}

template <class T>
constexpr GemmLoops<T> gemm_loops_of{panel_columns<T>, multiply_block<MultiplyAdd, T>, pack_panels<T>, pack_strips<T>};

}  // namespace

const GemmLoopSet TENON_PRODUCTS{gemm_loops_of<float>, gemm_loops_of<double>};

}  // namespace tenon::detail::cpu
