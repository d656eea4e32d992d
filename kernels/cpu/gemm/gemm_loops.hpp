#pragma once

// GEMM's micro-kernels and packing, for one instruction set.

#include <cstdint>

namespace tenon::detail::cpu {

/// The rows of a product that are kept in registers at once.
inline constexpr std::int64_t strip_rows = 6;

/// Cache lines that lie `step` bytes apart.
struct LineRun {
  const char* first;
  std::int64_t step;
  std::int64_t count;
};

/// Cache lines that will be needed soon. A product leaves the memory bus idle, and so fetches them meanwhile.
struct Upcoming {
  LineRun* next = nullptr;
  LineRun* end = nullptr;
};

/// Removes up to `most` lines from the next run, which must exist.
[[gnu::always_inline]] static inline LineRun take_lines(Upcoming& upcoming, std::int64_t most) {
  LineRun& rest = *upcoming.next;
  const LineRun taken{rest.first, rest.step, rest.count < most ? rest.count : most};
  rest.first += taken.count * rest.step;
  rest.count -= taken.count;
  if (rest.count == 0) ++upcoming.next;
  return taken;
}

/// out = a times b, plus the addend if there is one, over operands that fit in the cache. `a` is read as strips of rows
/// and `b` as panels of columns, which may be packed copies or the matrices themselves. Steps are in elements.
template <class T>
struct GemmBlock {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  const T* a;
  std::int64_t a_strip_step;
  std::int64_t a_row_step;
  std::int64_t a_depth_step;
  const T* b;
  std::int64_t b_panel_step;
  std::int64_t b_depth_step;
  const T* addend;  ///< May be `out`.
  std::int64_t addend_row_step;
  T* out;
  std::int64_t out_row_step;
  Upcoming* upcoming;  ///< May be null.
};

/// The inner loops of matrix products, for one instruction set.
template <class T>
struct GemmLoops {
  std::int64_t panel_columns;
  void (*multiply)(const GemmBlock<T>& block);
  /// Copies [depth, columns], which has a unit step on either axis, as panels of [depth, panel_columns].
  void (*pack_panels)(T* to, const T* from, std::int64_t depth_step, std::int64_t column_step, std::int64_t depth,
                      std::int64_t columns);
  /// Copies [depth, rows], whose rows are neighbours, as strips of [depth, strip_rows] with a gap of 2 or more.
  void (*pack_strips)(T* to, std::int64_t strip_step, const T* from, std::int64_t depth_step, std::int64_t depth,
                      std::int64_t rows);
};

struct GemmLoopSet {
  GemmLoops<float> floats;
  GemmLoops<double> doubles;
};

extern const GemmLoopSet baseline_products;
extern const GemmLoopSet avx2_products;
extern const GemmLoopSet avx512_products;

}  // namespace tenon::detail::cpu
