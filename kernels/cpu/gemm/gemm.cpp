// A block of `b` is packed to stay in L2, and strips of `a` pass over it, mostly straight from their matrix.

#include "kernels/cpu/gemm/gemm.hpp"

#include "core/layout.hpp"
#include "kernels/cpu/gemm/blas_gemm.hpp"
#include "kernels/cpu/memory.hpp"
#include "kernels/cpu/thread_pool.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <optional>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

constexpr int64_t most_dotted = 32;
constexpr int64_t widest_block = 2048;
constexpr int64_t packed_rows = 16 * strip_rows;
constexpr int64_t kept_rows = 1024;
constexpr int64_t sink_elements = strip_rows * widest_block;

template <class T>
void start_from_addend(Gemm<T>& product, const Rectangle& part) {
  parallel_for(part.rows, part.columns, [&](int64_t begin, int64_t end) {
    for (int64_t row = part.row + begin; row < part.row + end; ++row) {
      T* const line = product.out.at(row, part.column);
      const Matrix<T> terms = product.addend.from(row, part.column);
      for (int64_t i = 0; i < part.columns; ++i) line[i] = terms.first[i * terms.column_step];
    }
  });
  product.addend = product.out;
}

/// Down the first column.
template <class T>
void write_line(const Matrix<T>& out, const Matrix<T>& addend, const T* sums, int64_t count) {
  if (out.row_step == 1 && addend.first == nullptr) return static_cast<void>(std::copy_n(sums, count, out.first));
  if (out.row_step == 1 && addend.row_step == 1) {
    return static_cast<void>(std::transform(sums, sums + count, addend.first, out.first, std::plus()));
  }
  for (int64_t i = 0; i < count; ++i) *out.at(i, 0) = addend.first != nullptr ? sums[i] + *addend.at(i, 0) : sums[i];
}

}  // namespace

bool is_for_blas(int64_t rows, int64_t columns, int64_t depth) {
  constexpr int64_t long_side = 1536;
  const bool is_long = std::min({rows, columns, depth}) >= long_side;
  return *instruction_set_name() == '\0' || (is_long && blas_instruction_set() >= instruction_set());
}

bool is_quicker_by_dots(int64_t few, int64_t depth) {
  // Folding the lanes of a dot product costs as much as 64 of its terms, and packing a line as much as 12 products.
  if (few <= 4) return depth >= 32;
  return 5 * few < depth && few <= (few * depth <= 8192 ? most_dotted : most_dotted / 2);
}

int64_t columns_in_cache(int64_t column_bytes, int64_t panel) {
  static const int64_t half_of_l2 = std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE) / 2, 128 << 10, 1 << 20);
  return std::min(half_of_l2 / column_bytes / panel * panel, widest_block);
}

template <class T>
GemmRunner<T>::GemmRunner(const OwnLoops* loops, const Gemm<T>& product) {
  if (loops == nullptr) return;
  loops_ = &loops_in<T>(*loops->blocks);
  matrices_ = loops_in<T>(*loops);
  const auto& [rows, columns, depth, a, b, out, addend] = product;
  // Few columns are cheap to pack, and many lines of results would have to be transposed.
  const bool is_thin = is_quicker_by_dots(std::min(rows, columns), depth) && (rows < columns || columns <= 4);
  method_ = is_thin && a.column_step == 1 && b.row_step == 1 ? Method::Dots : Method::Blocks;
  if (a.column_step != 1 && columns <= strip_rows && rows > 4 * columns) method_ = Method::Turned;

  const int64_t panel = loops_->panel_columns;
  const bool is_b_small = depth * b.row_step * int64_t{sizeof(T)} <= 16 << 10;
  // Few rows cannot repay a copy of `b`. Sums, or else shallow blocks, read it nearly in order instead.
  const bool streams_b = b.column_step == 1 && b.row_step > panel && rows <= 2 * strip_rows;
  if (streams_b && rows <= 4 && a.column_step == 1 && depth * columns * int64_t{sizeof(T)} > 1 << 20)
    method_ = Method::Sums;
  packs_b_ = b.column_step != 1 || (b.row_step > panel && !is_b_small && !streams_b);
  // Lines of a transposed `a` that lie far apart crowd into a few sets of the cache.
  packs_a_ = a.column_step > 128 && columns > panel && rows > strip_rows;
  block_depth_ = even_piece(depth, streams_b ? 32 : (a.column_step == 1 ? deepest_block : deepest_block / 2), 16);
  block_columns_ = columns_in_cache(block_depth_ * int64_t{sizeof(T)}, panel);
}

template <class T>
void GemmRunner<T>::run(const Gemm<T>& whole, const Rectangle& part, const BlockSink* sink) const {
  Gemm<T> product = whole;
  const bool reads_addend = method_ != Method::Blas && product.addend.column_step == 1;
  if (product.addend.first != nullptr && !reads_addend) start_from_addend(product, part);
  if (method_ == Method::Blocks) return run_blocks(product, part, sink);
  if (method_ == Method::Blas) multiply_with_blas(product);
  if (method_ == Method::Dots) run_dots(product, part);
  if (method_ == Method::Sums) run_sums(product, part);
  if (method_ == Method::Turned) run_turned(product, part);
  if (sink == nullptr) return;
  // The pool is free only after OpenBLAS, which is given a whole product.
  parallel_for(part.rows, 4 * part.columns, [&](int64_t begin, int64_t end) {
    sink->take({part.row + begin, part.column, end - begin, part.columns},
               product.out.at(part.row + begin, part.column), product.out.row_step);
  });
}

template <class T>
void GemmRunner<T>::run_dots(const Gemm<T>& product, const Rectangle& part) const {
  const bool has_few_rows = product.rows < product.columns;
  const auto turned = [&](const Matrix<T>& x) { return has_few_rows ? x.transposed() : x; };
  const Matrix<T> a = product.a.from(part.row, 0);
  const Matrix<T> b = product.b.from(0, part.column).transposed();
  const auto [lines, vectors] = has_few_rows ? std::pair(b, a) : std::pair(a, b);
  const auto [many, few] = has_few_rows ? std::pair(part.columns, part.rows) : std::pair(part.rows, part.columns);
  const Matrix<T> out = turned(product.out.from(part.row, part.column));
  const Matrix<T> addend = turned(product.addend.from(part.row, part.column));
  constexpr int64_t width = 64;
  alignas(64) std::array<T, most_dotted * width> dots;
  for (int64_t first = 0; first < many; first += width) {
    const int64_t count = std::min(many - first, width);
    matrices_->dot_rows({lines.at(first, 0), lines.row_step, count, product.depth, vectors.first, vectors.row_step, few,
                         dots.data(), width});
    for (int64_t v = 0; v < few; ++v) write_line(out.from(first, v), addend.from(first, v), &dots[v * width], count);
  }
}

template <class T>
void GemmRunner<T>::run_sums(const Gemm<T>& product, const Rectangle& part) const {
  // The lines of sums stay in L1, in different sets.
  constexpr int64_t gap = 64 / sizeof(T);
  constexpr int64_t room = (20 << 10) / sizeof(T);
  alignas(64) std::array<T, room> sums;
  const int64_t width = even_piece(part.columns, (room / part.rows / gap - 1) * gap, gap);
  const auto step = static_cast<int64_t>(round_up(width, gap) + gap);
  for (int64_t first = part.column; first < part.column + part.columns; first += width) {
    const int64_t count = std::min(width, part.column + part.columns - first);
    std::fill_n(sums.data(), part.rows * step, 0);
    matrices_->add_rows({product.b.at(0, first), product.b.row_step, product.depth, count, product.a.at(part.row, 0),
                         product.a.row_step, part.rows, sums.data(), step});
    for (int64_t row = 0; row < part.rows; ++row) {
      write_line(product.out.from(part.row + row, first).transposed(),
                 product.addend.from(part.row + row, first).transposed(), &sums[row * step], count);
    }
  }
}

template <class T>
void GemmRunner<T>::run_turned(const Gemm<T>& product, const Rectangle& part) const {
  constexpr int64_t width = 256;
  constexpr int64_t depth = 64;
  const auto& [rows, columns, whole_depth, a, b, out, addend] = product;
  alignas(64) std::array<T, strip_rows * width> sums;
  for (int64_t first = part.row; first < part.row + part.rows; first += width) {
    const int64_t count = std::min(width, part.row + part.rows - first);
    for (int64_t k = 0; k < whole_depth; k += depth) {
      loops_->multiply({.rows = part.columns,
                        .columns = count,
                        .depth = std::min(depth, whole_depth - k),
                        .a = b.at(k, part.column),
                        .a_row_step = b.column_step,
                        .a_depth_step = b.row_step,
                        .b = a.at(first, k),
                        .b_panel_step = loops_->panel_columns,
                        .b_depth_step = a.column_step,
                        .addend = k > 0 ? sums.data() : nullptr,
                        .addend_row_step = width,
                        .out = sums.data(),
                        .out_row_step = width});
    }
    for (int64_t v = 0; v < part.columns; ++v) {
      write_line(out.from(first, part.column + v), addend.from(first, part.column + v), &sums[v * width], count);
    }
  }
}

template <class T>
void GemmRunner<T>::run_blocks(const Gemm<T>& product, const Rectangle& part, const BlockSink* sink) const {
  const int64_t panel = loops_->panel_columns;
  const int64_t width = even_piece(part.columns, block_columns_, panel);
  const int64_t panel_elements = packs_b_ ? round_up(width, panel) * block_depth_ : 0;
  // An odd number of lines, so that the strips, which are written in turn, fall in different sets of the cache.
  const auto strip_step = static_cast<int64_t>((round_up(strip_rows * block_depth_ * sizeof(T), 128) + 64) / sizeof(T));
  // Where several blocks of columns need the same strips, they follow one another and the first one's copy serves all.
  const bool keeps_strips = packs_a_ && width < part.columns;
  if (keeps_strips && part.rows > kept_rows) {
    const int64_t half = round_up(part.rows / 2, strip_rows);
    run_blocks(product, {part.row, part.column, half, part.columns}, sink);
    return run_blocks(product, {part.row + half, part.column, part.rows - half, part.columns}, sink);
  }
  const int64_t strip_elements =
      packs_a_ ? ceil_div(keeps_strips ? part.rows : packed_rows, strip_rows) * strip_step : 0;
  const int64_t elements = panel_elements + strip_elements + (sink != nullptr ? sink_elements : 0);
  T* const panels = static_cast<T*>(thread_scratch(ScratchUse::Packing, elements * sizeof(T)));
  T* const strips = panels + panel_elements;

  const int64_t across = ceil_div(part.columns, width);
  const int64_t deep = ceil_div(product.depth, block_depth_);
  for (int64_t number = 0; number < across * deep; ++number) {
    const int64_t column = part.column + (keeps_strips ? number % across : number / deep) * width;
    const int64_t k = (keeps_strips ? number / across : number % deep) * block_depth_;
    const Matrix<T>& addend = k > 0 ? product.out : product.addend;
    GemmBlock<T> block{.columns = std::min(width, part.column + part.columns - column),
                       .depth = std::min(block_depth_, product.depth - k),
                       .a_row_step = packs_a_ ? 1 : product.a.row_step,
                       .a_depth_step = packs_a_ ? strip_rows : product.a.column_step,
                       .b = packs_b_ ? panels : product.b.at(k, column),
                       .b_depth_step = packs_b_ ? panel : product.b.row_step,
                       .addend_row_step = addend.row_step,
                       .out_row_step = product.out.row_step,
                       .upcoming = FetchList::upcoming()};
    block.a_strip_step = packs_a_ ? strip_step : strip_rows * block.a_row_step;
    block.b_panel_step = panel * (packs_b_ ? block.depth : 1);
    if (packs_b_) {
      loops_->pack_panels(panels, product.b.at(k, column), product.b.row_step, product.b.column_step, block.depth,
                          block.columns);
    }
    for (int64_t row = part.row; row < part.row + part.rows; row += block.rows) {
      T* const copy = keeps_strips ? strips + (row - part.row) / strip_rows * strip_step : strips;
      block.rows = std::min(packs_a_ ? packed_rows : part.rows, part.row + part.rows - row);
      block.a = packs_a_ ? copy : product.a.at(row, k);
      block.addend = addend.from(row, column).first;
      block.out = product.out.from(row, column).first;
      if (packs_a_ && column == part.column)
        loops_->pack_strips(copy, strip_step, product.a.at(row, k), product.a.column_step, block.depth, block.rows);
      if (sink != nullptr && k + block.depth == product.depth) {
        run_rows(block, {row, column, block.rows, block.columns}, *sink, strips + strip_elements);
      } else {
        loops_->multiply(block);
      }
    }
  }
}

/// Finishes a few strips at a time in `values`, which stays in cache for the sink.
template <class T>
void GemmRunner<T>::run_rows(GemmBlock<T> block, const Rectangle& where, const BlockSink& sink, T* values) const {
  constexpr int64_t cached_elements = (24 << 10) / sizeof(T);
  const int64_t strips = std::max<int64_t>(cached_elements / strip_rows / block.columns, 1);
  block.out = values;
  block.out_row_step = block.columns;
  // A chain has a list already, which looks further ahead.
  const bool lists_operands = block.upcoming == nullptr;
  FetchList operands;  // Not optional: GCC 12 would clear all of it each time.
  if (lists_operands) block.upcoming = FetchList::upcoming();
  for (int64_t done = 0; done < where.rows; done += block.rows) {
    block.rows = std::min(strips * strip_rows, where.rows - done);
    if (lists_operands) {
      operands.clear();
      sink.list_memory({where.row + done, where.column, block.rows, block.columns}, operands);
    }
    loops_->multiply(block);
    sink.take({where.row + done, where.column, block.rows, block.columns}, values, block.columns);
    block.a += strips * block.a_strip_step;
    if (block.addend != nullptr) block.addend += block.rows * block.addend_row_step;
  }
}

template class GemmRunner<float>;
template class GemmRunner<double>;

}  // namespace tenon::detail::cpu
