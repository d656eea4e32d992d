// Resamples both axes of an image in one pass: a line of the result at a time, while its sources are in the cache.

#include "core/layout.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/memory.hpp"
#include "kernels/cpu/simd/instruction_set.hpp"
#include "kernels/cpu/thread_pool.hpp"

#include <algorithm>
#include <numeric>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

/// The taps of one axis, or their transpose.
template <class T>
class AxisTaps {
 public:
  AxisTaps(const Operand& indices, int64_t outputs, bool is_transposed)
      : taps_(indices.shape[1]),
        count_(element_count(indices.shape)),
        outputs_(outputs),
        is_transposed_(is_transposed) {}

  std::size_t bytes() const { return (outputs_ + 2) * sizeof(int64_t) + count_ * sizeof(Term<T>); }
  int64_t terms_of_an_output() const { return ceil_div(count_, outputs_); }

  /// Sorts the terms by their output, into `memory`.
  SparseRows<T> list(const int64_t* indices, const T* weights, std::byte* memory) const {
    auto* const starts = reinterpret_cast<int64_t*>(memory);
    auto* const terms = reinterpret_cast<Term<T>*>(starts + outputs_ + 2);
    const auto for_each = [&](const auto& visit) {
      for (int64_t at = 0, row = 0; at < count_; ++row) {
        for (const int64_t end = at + taps_; at < end; ++at) {
          if (weights[at] != 0)
            is_transposed_ ? visit(indices[at], row, weights[at]) : visit(row, indices[at], weights[at]);
        }
      }
    };
    std::fill_n(starts, outputs_ + 2, 0);
    for_each([&](int64_t output, int64_t /*source*/, T /*weight*/) { ++starts[output + 2]; });
    std::partial_sum(starts, starts + outputs_ + 2, starts);
    for_each([&](int64_t output, int64_t source, T weight) { terms[starts[output + 1]++] = {source, weight}; });
    return {starts, terms, outputs_};
  }

 private:
  int64_t taps_;
  int64_t count_;
  int64_t outputs_;
  bool is_transposed_;
};

template <class T>
class ResamplingKernel final : public Kernel {
 public:
  explicit ResamplingKernel(const Op& op)
      : from_(op.inputs[0].shape),
        to_(op.shape),
        output_(op.inputs.size()),
        columns_(op.inputs[1], to_[2], op.kind == OpKind::ResampleGradient) {
    if (op.inputs.size() == 5) rows_.emplace(op.inputs[3], to_[1], op.kind == OpKind::ResampleGradient);
  }

  std::size_t workspace_bytes() const { return columns_.bytes() + (rows_ ? rows_->bytes() : 0); }

  void run(const Word* arguments, void* workspace) const override {
    auto* const memory = static_cast<std::byte*>(workspace);
    const auto list = [&](const AxisTaps<T>& taps, std::size_t position, std::byte* at) {
      return taps.list(arguments[position].pointer<int64_t>(), arguments[position + 1].pointer<T>(), at);
    };
    const Run all{arguments[0].pointer<T>(), arguments[output_].pointer<T>(), list(columns_, 1, memory),
                  rows_ ? list(*rows_, 3, memory + columns_.bytes()) : SparseRows<T>{}};
    const int64_t lines = to_[0] * to_[1];
    const int64_t together = to_[3] < side ? side : 1;
    const int64_t cost =
        from_line() * (rows_ ? rows_->terms_of_an_output() : 0) + to_line() * (1 + columns_.terms_of_an_output());
    parallel_for(ceil_div(lines, together), cost * together, [&](int64_t begin, int64_t end) {
      const int64_t room = together == 1 ? from_line() : side * (2 * from_line() + to_line());
      auto* const scratch = static_cast<T*>(thread_scratch(ScratchUse::Kernel, room * sizeof(T)));
      for (int64_t first = begin * together; first < std::min(end * together, lines); first += together) {
        together == 1 ? run_line(all, first, scratch)
                      : run_narrow_lines(all, first, std::min(side, lines - first), scratch);
      }
    });
  }

 private:
  /// Pixels with fewer channels than this are taken from so many lines at once.
  static constexpr int64_t side = 64 / sizeof(T);

  struct Run {
    const T* source;
    T* result;
    SparseRows<T> columns;
    SparseRows<T> rows;
  };

  int64_t from_line() const { return from_[2] * from_[3]; }
  int64_t to_line() const { return to_[2] * to_[3]; }

  /// Lines of the result's height and the source's width. They are in `spare` only if the rows change.
  const T* mixed_rows(const Run& all, int64_t first, int64_t count, T* spare) const {
    if (!rows_) return all.source + first * from_line();
    for (int64_t line = first; line < first + count; ++line) {
      const T* const image = all.source + line / to_[1] * from_[1] * from_line();
      loops_.weighted_sums({all.rows.starts + line % to_[1], all.rows.terms, 1}, image, from_line(),
                           spare + (line - first) * from_line());
    }
    return spare;
  }

  void run_line(const Run& all, int64_t line, T* scratch) const {
    loops_.weighted_sums(all.columns, mixed_rows(all, line, 1, scratch), to_[3], all.result + line * to_line());
  }

  void run_narrow_lines(const Run& all, int64_t first, int64_t count, T* scratch) const {
    T* const sources = scratch + side * from_line();
    T* const results = sources + side * from_line();
    loops_.transpose(sources, count, mixed_rows(all, first, count, scratch), from_line(), count, from_line());
    loops_.weighted_sums(all.columns, sources, to_[3] * count, results);
    loops_.transpose(all.result + first * to_line(), to_line(), results, count, to_line(), count);
  }

  const PoolingLoops<T>& loops_ = loops_in<T>(pooling_loops());
  Shape from_;
  Shape to_;
  std::size_t output_;
  AxisTaps<T> columns_;
  std::optional<AxisTaps<T>> rows_;
};

}  // namespace

Prepared prepare_resampling(const Op& op) {
  const auto prepare = [&]<class T>(T /*element*/) {
    const auto kernel = std::make_shared<ResamplingKernel<T>>(op);
    return Prepared{kernel, kernel->workspace_bytes()};
  };
  return op.inputs[0].dtype == float32 ? prepare(float{}) : prepare(double{});
}

}  // namespace tenon::detail::cpu
