// Takes a softmax of rows that fit the cache tile by tile, and reads longer ones twice.

#include "kernels/cpu/map/softmax_kernel.hpp"

#include "kernels/cpu/map/prefetching.hpp"
#include "kernels/cpu/map/softmaxes.hpp"
#include "kernels/cpu/memory.hpp"
#include "kernels/cpu/simd/instruction_set.hpp"
#include "kernels/cpu/simd/prefetch.hpp"
#include "kernels/cpu/thread_pool.hpp"

#include <cmath>
#include <limits>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

constexpr int64_t operations_for_a_score = 8;
constexpr int64_t floats_in_line = 16;
constexpr int64_t least_transposed_rows = 12;

/// Whether the program takes the logarithm, if it is a softmax of its one input in float32.
std::optional<bool> match_softmax(const Op& op) {
  if (op.kind != OpKind::Rows || op.inputs.size() != 1 || op.outputs.size() != 1) return {};
  const Operand& input = op.inputs[0];
  if (input.source != Source::Memory || input.table || backend::register_type(input.dtype) != float32 ||
      backend::register_type(op.outputs[0].dtype) != float32)
    return {};
  const std::vector<Softmax> found = find_softmaxes(*op.program);
  if (found.empty() || found[0].result != op.program->outputs[0]) return {};
  return op.program->code[found[0].score].opcode == Opcode::Input ? std::optional(found[0].takes_log) : std::nullopt;
}

bool is_streamed(const Op& op) {
  return op.outputs[0].dtype == float32 && element_count(op.shape) * 4 >= least_streamed_bytes;
}

/// The input or the output.
struct Scores {
  Scores(const Op& op, const LoopNest& nest, std::size_t position)
      : dtype(operand_at(op, position).dtype),
        element_bytes(static_cast<int64_t>(element_size(dtype))),
        row_step(nest.rows.strides[position].back()),
        column_step(nest.columns.strides[position].back()) {}

  DType dtype;
  int64_t element_bytes;
  int64_t row_step;
  int64_t column_step;
};

/// Long rows lie one after another in a tile, and short ones or those that cross memory side by side.
class TiledSoftmax final : public Kernel {
 public:
  TiledSoftmax(const Op& op, const LoopNest& nest, const SoftmaxLoops& loops)
      : loops_(loops),
        rows_(nest.rows),
        in_(op, nest, 0),
        out_(op, nest, 1),
        load_(vector_loops().load(in_.dtype)),
        store_(vector_loops().store(out_.dtype)),
        length_(nest.columns.count()),
        crosses_memory_(nest.rows_adjacent),
        is_side_by_side_(crosses_memory_ || (length_ < 24 && rows_.sizes.back() >= least_transposed_rows)) {
    tile_rows_ = std::min(rows_.sizes.back(), rows_wanted(element_count(op.shape)));
    const bool has_whole_lines = crosses_memory_ ? out_.row_step == 1 && out_.column_step % floats_in_line == 0 &&
                                                       rows_.sizes.back() % floats_in_line == 0
                                                 : has_dense_rows(out_);
    streams_ = is_streamed(op) && has_whole_lines;
    operations = element_count(op.shape) * operations_for_a_score;
  }

  void run(const Word* arguments, void* /*workspace*/) const override {
    const int64_t height = rows_.sizes.back();
    const int64_t tiles = ceil_div(height, tile_rows_);
    const int64_t area = tile_rows_ * length_;
    const bool streams = streams_ && arguments[0] != arguments[1];
    parallel_for(rows_.count() / height * tiles, area * operations_for_a_score, [&](int64_t begin, int64_t end) {
      auto* const tile = static_cast<float*>(
          thread_scratch(ScratchUse::Sweeps, 2 * (area + floats_in_line * length_) * sizeof(float)));
      for (int64_t item = begin; item < end; ++item) {
        const int64_t row = item % tiles * tile_rows_;
        const auto corner = [&](std::size_t i, const Scores& scores) {
          const int64_t plane = offset_at(item / tiles, rows_.sizes, rows_.strides[i], rows_.sizes.size() - 1);
          return arguments[i].pointer() + (plane + row * scores.row_step) * scores.element_bytes;
        };
        const Tile at{corner(0, in_), corner(1, out_), std::min(tile_rows_, height - row), tile, streams};
        crosses_memory_ ? run_across(at) : (is_side_by_side_ ? run_transposed(at) : run_along(at));
      }
      if (streams) finish_streaming();
    });
  }

 private:
  struct Tile {
    const std::byte* in;
    std::byte* out;
    int64_t rows;
    float* values;  ///< With room for padding, or for as many again.
    bool streams;
  };

  int64_t rows_wanted(int64_t elements) const {
    if (!is_side_by_side_) return ceil_div(2048, length_);
    if (!crosses_memory_) return 7 * floats_in_line;
    // A tile fits L1, unless it comes from memory, which likes runs of a page.
    const int64_t lines =
        elements > 1 << 21 ? std::clamp<int64_t>(4096 / length_, 16, 64) : std::clamp<int64_t>(256 / length_, 4, 64);
    return lines * floats_in_line;
  }

  bool has_dense_rows(const Scores& scores) const {
    return scores.dtype == float32 && scores.column_step == 1 && (scores.row_step == length_ || tile_rows_ == 1);
  }

  const char* next_tile(const Tile& tile) const {
    return Word{Word::of(tile.in).integer + tile.rows * in_.row_step * in_.element_bytes}.pointer<char>();
  }

  static void stream(std::byte* out, const float* values, int64_t count) {
    vector_loops().stream(out, reinterpret_cast<const std::byte*>(values), count * 4);
  }

  void run_along(const Tile& tile) const {
    const bool reads_directly = has_dense_rows(in_);
    const bool writes_directly = has_dense_rows(out_) && !tile.streams;
    if (!reads_directly) load_(tile.values, tile.in, {tile.rows, in_.row_step, length_, in_.column_step});
    // The next tile shares this cache line, so it is not streamed.
    if (const std::byte* end = tile.out + tile.rows * length_ * 4; tile.streams && Word::of(end).integer % 64 != 0)
      prefetch_to_write(end - 1);
    loops_.along(writes_directly ? reinterpret_cast<float*>(tile.out) : tile.values,
                 reads_directly ? reinterpret_cast<const float*>(tile.in) : tile.values, tile.rows, length_,
                 reinterpret_cast<const float*>(next_tile(tile)));
    if (tile.streams) return stream(tile.out, tile.values, tile.rows * length_);
    if (!writes_directly) store_(tile.out, tile.values, {tile.rows, out_.row_step, length_, out_.column_step});
  }

  void run_transposed(const Tile& tile) const {
    load_(tile.values, tile.in, {length_, in_.column_step, tile.rows, in_.row_step});
    loops_.across(tile.values, {length_, tile.rows, tile.rows, 1}, {next_tile(tile), length_, tile.rows * 4});
    float* const turned = tile.values + tile.rows * length_;
    store_(tile.streams ? static_cast<void*>(turned) : tile.out, tile.values,
           {length_, out_.column_step, tile.rows, out_.row_step});
    if (tile.streams) stream(tile.out, turned, tile.rows * length_);
  }

  void run_across(const Tile& tile) const {
    // More lines could all fall into one set of the cache, and push each other out. In the tile, an odd number of cache
    // lines keeps them apart.
    constexpr int64_t lines_fetched = 16;
    const int64_t step = (ceil_div(tile.rows, floats_in_line) | 1) * floats_in_line;
    const int64_t line_bytes = in_.column_step * in_.element_bytes;
    for (int64_t line = 0; line < length_; ++line) {
      const std::byte* const from = tile.in + line * line_bytes;
      for (int64_t at = 0; line + lines_fetched < length_ && at < tile.rows * in_.element_bytes; at += 64)
        prefetch(from + lines_fetched * line_bytes + at);
      load_(tile.values + line * step, from, {1, 0, tile.rows, in_.row_step});
    }
    loops_.across(tile.values, {length_, step, tile.rows, 1}, {next_tile(tile), lines_fetched, line_bytes});
    for (int64_t line = 0; line < length_; ++line) {
      std::byte* const to = tile.out + line * out_.column_step * out_.element_bytes;
      const float* const results = tile.values + line * step;
      tile.streams ? stream(to, results, tile.rows) : store_(to, results, {1, 0, tile.rows, out_.row_step});
    }
  }

  const SoftmaxLoops& loops_;
  Loops rows_;
  Scores in_;
  Scores out_;
  CopyLoop load_;
  CopyLoop store_;
  int64_t length_;
  bool crosses_memory_;
  bool is_side_by_side_;
  int64_t tile_rows_ = 1;
  bool streams_ = false;
};

/// Takes dense matrices of floats whose columns are the softmax's rows, of which there may be just one. The first pass
/// is an online softmax. Narrow matrices count as wider ones, in which each row has several copies of its totals.
class TwoPassSoftmax final : public Kernel {
 public:
  TwoPassSoftmax(const Op& op, Loops matrices, int64_t rows, const SoftmaxLoops& loops, bool takes_log)
      : loops_(loops),
        exp_(vector_loops().map({Opcode::Exp, float32}, float32)),
        matrices_(std::move(matrices)),
        takes_log_(takes_log),
        streams_(is_streamed(op)),
        rows_(rows),
        area_(element_count(op.shape) / matrices_.count()),
        width_(rows >= 64 ? rows : rows * floats_in_line * ceil_div(8, rows)),
        lines_(area_ / width_),
        bands_(ceil_div(width_, widest_band)),
        band_(static_cast<int64_t>(round_up(ceil_div(width_, bands_), 16 * floats_in_line))),
        parts_(std::clamp<int64_t>(std::min(lines_ / 64, area_ >> 15), 1, ceil_div(32, bands_))) {
    operations = element_count(op.shape) * 2 * operations_for_a_score;
  }

  void run(const Word* arguments, void* /*workspace*/) const override {
    const auto run_matrices = [&](int64_t begin, int64_t end) {
      for (int64_t matrix = begin; matrix < end; ++matrix) {
        const auto first = [&](std::size_t i) {
          return arguments[i].pointer<float>() +
                 offset_at(matrix, matrices_.sizes, matrices_.strides[i], matrices_.sizes.size());
        };
        run_matrix(first(1), first(0));
      }
    };
    const int64_t count = matrices_.count();
    const bool has_plenty = count >= std::min<int64_t>(bands_ * parts_, 4 * int64_t{threads_free()});
    share_among(has_plenty ? threads_for(operations) : 1, count, run_matrices);
  }

 private:
  static constexpr int64_t widest_band = 2048;

  /// Visits each item's first element, its place among the totals, and its extent.
  template <class Visit>
  void for_each_item(const Visit& visit) const {
    const int64_t items = bands_ * parts_;
    parallel_for(items, area_ / items * operations_for_a_score, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t part = item / bands_;
        const int64_t column = std::min(item % bands_ * band_, width_);
        const auto first_line = [&](int64_t of) { return of == parts_ ? lines_ : lines_ * of / parts_ / 16 * 16; };
        const int64_t line = first_line(part);
        visit(line * width_ + column, part, column,
              Patch{first_line(part + 1) - line, width_, std::min(band_, width_ - column), 1});
      }
    });
  }

  void run_matrix(float* out, const float* x) const {
    const int64_t count = parts_ * width_;
    const int64_t padded = width_ + floats_in_line;
    auto* const sums = static_cast<double*>(thread_scratch(ScratchUse::Sweeps, count * 12 + padded * 8));
    auto* const maxima = reinterpret_cast<float*>(sums + count);
    const int64_t rest = area_ - lines_ * width_;
    for_each_item([&](int64_t first, int64_t part, int64_t column, const Patch& patch) {
      const int64_t own = part * width_ + column;
      std::fill_n(maxima + own, patch.inner, std::numeric_limits<float>::lowest());
      std::fill_n(sums + own, patch.inner, 0);
      loops_.add_to_totals(maxima + own, sums + own, x + first, patch);
    });
    loops_.add_to_totals(maxima, sums, x + area_ - rest, {1, 0, rest, 1});

    float* const largest = maxima + count;
    float* const normalizers = largest + padded;
    join(largest, normalizers, maxima, sums);
    const bool streams = streams_ && out != x;
    for_each_item([&](int64_t first, int64_t /*part*/, int64_t column, const Patch& patch) {
      const SoftmaxTotals totals{largest + column, normalizers + column, width_};
      const int64_t runs = bands_ == 1 ? 1 : patch.outer;
      for (int64_t at = first; at < first + runs * width_; at += width_) {
        loops_.write(out + at, x + at, patch.outer / runs * patch.inner, totals, x + at + (bands_ == 1 ? 2048 : width_),
                     streams);
      }
      if (streams) finish_streaming();
    });
    loops_.write(out + area_ - rest, x + area_ - rest, rest, {largest, normalizers, width_}, x, false);
  }

  /// Overwrites the parts' totals. Those of the rows repeat, up to a vector past the width.
  void join(float* largest, float* normalizers, float* maxima, double* sums) const {
    const int64_t count = parts_ * width_;
    const auto for_each_total = [&](int64_t from, const auto& visit) {
      for (int64_t first = from; first < count; first += rows_) {
        for (int64_t row = 0; row < rows_; ++row) visit(row, first + row);
      }
    };
    std::copy_n(maxima, rows_, largest);
    for_each_total(rows_, [&](int64_t row, int64_t at) { largest[row] = std::max(largest[row], maxima[at]); });
    for_each_total(0, [&](int64_t row, int64_t at) { maxima[at] -= largest[row]; });
    exp_(maxima, maxima, nullptr, nullptr, count);
    for (int64_t at = 0; at < count; ++at) sums[at] *= maxima[at];
    for_each_total(rows_, [&](int64_t row, int64_t at) { sums[row] += sums[at]; });
    for (int64_t row = 0; row < rows_; ++row) {
      // Only a row of nothing but -inf lacks the 1 of its largest score.
      const float sum = sums[row] < 0.5 ? std::numeric_limits<float>::quiet_NaN() : static_cast<float>(sums[row]);
      normalizers[row] = takes_log_ ? std::log(sum) : 1 / sum;
    }
    for (int64_t at = rows_; at < width_ + floats_in_line; ++at) {
      largest[at] = largest[at - rows_];
      normalizers[at] = normalizers[at - rows_];
    }
  }

  const SoftmaxLoops& loops_;
  MapLoop exp_;
  Loops matrices_;
  bool takes_log_;
  bool streams_;
  int64_t rows_;
  int64_t area_;
  int64_t width_;
  int64_t lines_;
  int64_t bands_;
  int64_t band_;
  int64_t parts_;  ///< Of the lines. The sizes alone decide it, and so the order of the sums.
};

}  // namespace

Prepared prepare_softmax(const Op& op, const LoopNest& nest) {
  const std::optional<bool> takes_log = match_softmax(op);
  if (!takes_log || nest.columns.sizes.size() > 1 || !nest.columns.moves(1) || element_count(op.shape) == 0) return {};
  const SoftmaxLoops& loops = *takes_log ? vector_loops().log_softmax : vector_loops().softmax;
  const int64_t length = nest.columns.count();
  const int64_t rows = nest.rows_adjacent ? nest.rows.sizes.back() : 1;
  if (length <= (nest.rows_adjacent ? 256 : 1 << 17)) {
    // Short rows are transposed, which for half types takes whole squares of vectors.
    const bool transposes_quickly = op.inputs[0].dtype == float32 && nest.rows.sizes.back() >= least_transposed_rows;
    // The interpreter reads many short lines where they lie.
    const bool has_long_lines = rows >= (length > 32 ? 16 : 2) * floats_in_line;
    const bool gains = nest.rows_adjacent ? has_long_lines : length >= 8 || transposes_quickly;
    return {gains ? std::make_shared<TiledSoftmax>(op, nest, loops) : nullptr};
  }
  for (const std::size_t i : {0U, 1U}) {
    const Scores scores(op, nest, i);
    if (scores.dtype != float32 || scores.column_step != rows || (rows > 1 && scores.row_step != 1)) return {};
  }
  if (rows * length < 1 << 14) return {};
  Loops matrices = nest.rows;
  if (nest.rows_adjacent) matrices.split_innermost();
  return {std::make_shared<TwoPassSoftmax>(op, std::move(matrices), rows, loops, *takes_log)};
}

}  // namespace tenon::detail::cpu
