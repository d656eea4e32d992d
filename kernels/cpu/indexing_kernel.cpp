// Gather and scatter on the CPU.

#include "core/fail.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/thread_pool.hpp"

#include <algorithm>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

enum class Movement : std::uint8_t { Gather, Scatter, ScatterAdd };

template <class T, Movement movement>
class IndexingKernel final : public Kernel {
 public:
  explicit IndexingKernel(const Op& op)
      : name_(op.name),
        outer_(make_loops(op.shape, ~AxisMask{0}, indexing_strides(op))),
        line_(outer_.split_innermost()) {
    for (std::size_t axis = 0; axis < outer_.sizes.size(); ++axis) {
      distinct_lines_.push_back(outer_.strides[1][axis] == 0 ? 1 : outer_.sizes[axis]);
    }
    const Operand& indexed = movement == Movement::Gather ? op.inputs[0] : op.outputs[0];
    size_ = indexed.shape[op.axis];
    axis_stride_ = indexed.strides[op.axis];
  }

  void run(const Word* arguments, void* /*workspace*/) const override {
    // All indices are checked first, so that an error leaves the output as it was.
    check_all(arguments);
    const int64_t threads = threads_for(outer_.count() * line_.count() * (moves_rows() ? 1 : 4));
    if (movement == Movement::Gather || has_lines_apart()) {
      return share_among(threads, outer_.count(),
                         [&](int64_t begin, int64_t end) { move_lines(arguments, {begin, end}, {0, size_}); });
    }
    // Repeated indices would race. So each thread goes through all of them in order, and takes those of its own range.
    const int64_t ranges = step(1) == 0 && line_.count() >= 16 ? std::min(threads, size_) : 1;
    share_among(ranges, ranges, [&](int64_t begin, int64_t end) {
      move_lines(arguments, {0, outer_.count()}, {size_ * begin / ranges, size_ * end / ranges});
    });
  }

 private:
  bool moves_rows() const { return step(0) == 1 && step(1) == 0 && step(2) == 1; }
  /// Whether no two lines of a scatter can write the same element.
  bool has_lines_apart() const { return std::ranges::count(outer_.strides[2], 0) == 0; }

  void check_all(const Word* arguments) const {
    const auto check_lines = [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        check(arguments[1].pointer<int64_t>() +
              offset_at(line, distinct_lines_, outer_.strides[1], distinct_lines_.size()));
      }
    };
    try {
      parallel_for(element_count(distinct_lines_), step(1) == 0 ? 4 : line_.count(), check_lines);
    } catch (const IndexError&) {
      check_lines(0, element_count(distinct_lines_));  // The first bad index is reported, whichever thread met one.
      throw;
    }
  }

  /// A line is left out if its first index lies outside `taken`.
  void move_lines(const Word* arguments, const Extent& lines, const Extent& taken) const {
    // Lines with the same indices load each once, and their sums do not wait for each other.
    constexpr int together = 4;
    const int64_t run = outer_.sizes.back();
    const bool share_indices = step(1) != 0 && outer_.strides[1].back() == 0 && has_lines_apart();
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const int64_t* const indices = start<int64_t>(arguments, 1, line);
      if (*indices < taken.begin || *indices >= taken.end) continue;
      const bool is_group = share_indices && line + together <= lines.end && line % run + together <= run;
      const T* const source = start<T>(arguments, 0, line);
      T* const out = start<T>(arguments, 2, line);
      is_group ? move<together>(source, indices, out) : move<1>(source, indices, out);
      if (is_group) line += together - 1;
    }
  }

  int64_t step(std::size_t operand) const { return line_.strides[operand][0]; }

  template <class Element>
  Element* start(const Word* arguments, std::size_t operand, int64_t line) const {
    return arguments[operand].pointer<Element>() +
           offset_at(line, outer_.sizes, outer_.strides[operand], outer_.sizes.size());
  }

  void check(const int64_t* indices) const {
    const int64_t count = step(1) == 0 ? 1 : line_.count();
    for (int64_t i = 0; i < count; ++i) {
      const int64_t index = indices[i * step(1)];
      if (index < 0 || index >= size_) fail_index(name_, index, size_);
    }
  }

  static void put(T& to, T value) { to = movement == Movement::ScatterAdd ? static_cast<T>(to + value) : value; }

  template <int lines>
  void move(const T* source, const int64_t* indices, T* out) const {
    const int64_t count = line_.count();
    const int64_t source_jump = movement == Movement::Gather ? axis_stride_ : 0;
    const int64_t out_jump = axis_stride_ - source_jump;
    if (moves_rows()) {
      source += *indices * source_jump;
      out += *indices * out_jump;
      for (int64_t i = 0; i < count; ++i) put(out[i], source[i]);
      return;
    }
    const auto [source_step, index_step, out_step] = std::array{step(0), step(1), step(2)};
    const int64_t source_line = outer_.strides[0].back();
    const int64_t out_line = outer_.strides[2].back();
    for (int64_t i = 0; i < count; ++i) {
      const int64_t index = indices[i * index_step];
      for (int line = 0; line < lines; ++line) {
        put(out[line * out_line + i * out_step + index * out_jump],
            source[line * source_line + i * source_step + index * source_jump]);
      }
    }
  }

  std::string name_;
  Loops outer_;
  Loops line_;
  Shape distinct_lines_;  ///< The sizes of `outer_`, with 1 where the indices repeat.
  int64_t size_ = 0;
  int64_t axis_stride_ = 0;
};

template <class T, Movement movement>
Prepared make(const Op& op) {
  return {.kernel = std::make_shared<IndexingKernel<T, movement>>(op)};
}

template <Movement movement>
Prepared make_by_size(const Op& op) {
  switch (element_size(op.outputs[0].dtype)) {
    case 1: return make<std::uint8_t, movement>(op);
    case 2: return make<std::uint16_t, movement>(op);
    case 4: return make<std::uint32_t, movement>(op);
    default: return make<std::uint64_t, movement>(op);
  }
}

}  // namespace

Prepared prepare_indexing(const Op& op) {
  if (op.kind == OpKind::Gather) return make_by_size<Movement::Gather>(op);
  if (!op.accumulate) return make_by_size<Movement::Scatter>(op);
  switch (op.outputs[0].dtype) {
    case float32: return make<float, Movement::ScatterAdd>(op);
    case float64: return make<double, Movement::ScatterAdd>(op);
    case int64: return make<std::uint64_t, Movement::ScatterAdd>(op);
    default: return {.refusal = text("no scatter-add for {}", op.outputs[0].dtype)};
  }
}

}  // namespace tenon::detail::cpu
