// Gather and scatter on the CPU.

#include "core/fail.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/row_prefetch.hpp"
#include "kernels/cpu/simd/instruction_set.hpp"
#include "kernels/cpu/thread_pool.hpp"

#include <algorithm>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

enum class Movement : std::uint8_t { Gather, Scatter, ScatterAdd, ScatterMax, ScatterMin };

/// Goes through each distinct index once.
class IndexCheck {
 public:
  IndexCheck(const Op& op, int64_t size) : name_(op.name), size_(size) {
    Shape distinct = op.shape;
    for (std::size_t axis = 0; axis < distinct.size(); ++axis) {
      if (op.inputs[1].strides[axis] == 0) distinct[axis] = 1;
    }
    lines_ = make_loops(distinct, ~AxisMask{0}, {op.inputs[1].strides});
    line_ = lines_.split_innermost();
  }

  void run(const int64_t* indices) const {
    const auto check_lines = [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        check(indices + offset_at(line, lines_.sizes, lines_.strides[0], lines_.sizes.size()));
      }
    };
    try {
      parallel_for(lines_.count(), line_.count(), check_lines);
    } catch (const IndexError&) {
      check_lines(0, lines_.count());  // The first bad index is reported, whichever thread met one.
      throw;
    }
  }

 private:
  void check(const int64_t* indices) const {
    const int64_t count = line_.sizes[0];
    const int64_t step = line_.strides[0][0];
    if (step == 1 && loops_.are_below(indices, count, size_)) return;
    for (int64_t i = 0; i < count; ++i) {
      if (const int64_t index = indices[i * step]; index < 0 || index >= size_) fail_index(name_, index, size_);
    }
  }

  const VectorLoops& loops_ = vector_loops();
  std::string name_;
  int64_t size_;
  Loops lines_;
  Loops line_;
};

template <class T, Movement movement>
class IndexingKernel final : public Kernel {
 public:
  explicit IndexingKernel(const Op& op)
      : size_(operand_at(op, indexed).shape[op.axis]),
        axis_stride_(operand_at(op, indexed).strides[op.axis]),
        check_(op, size_),
        outer_(make_loops(op.shape, ~AxisMask{0}, indexing_strides(op))),
        line_(outer_.split_innermost()) {
    // This file is compiled for the narrowest vectors.
    if (movement == Movement::ScatterAdd && line_.count() * sizeof(T) >= 128)
      add_rows_ = vector_loops().map({backend::Opcode::Add, op.outputs[0].dtype}, op.outputs[0].dtype);
  }

  void run(const Word* arguments, void* /*workspace*/) const override {
    // All indices are checked first, so that an error leaves the output as it was.
    check_.run(arguments[1].pointer<int64_t>());
    const int64_t threads = threads_for(outer_.count() * line_.count() * (moves_rows() ? 1 : 4));
    if (gathers || has_lines_apart()) {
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
  static constexpr bool gathers = movement == Movement::Gather;
  static constexpr std::size_t indexed = gathers ? 0 : 2;
  /// For unit steps. Only the commonest size is worth their code.
  static constexpr bool has_special_loops = sizeof(T) == 4;

  /// The first of some lines that follow each other in the innermost of the outer loops.
  struct Line {
    const T* source;
    const int64_t* indices;
    T* out;
  };

  int64_t step(std::size_t operand) const { return line_.strides[operand][0]; }
  int64_t line_step(std::size_t operand) const { return outer_.strides[operand].back(); }
  bool moves_rows() const { return step(0) == 1 && step(1) == 0 && step(2) == 1; }
  /// Lines run along the indexed axis, and along memory.
  bool has_unit_steps() const {
    return axis_stride_ == 1 && step(indexed) == 0 && step(1) == 1 && step(2 - indexed) == 1;
  }
  /// Whether no two lines of a scatter can write the same element.
  bool has_lines_apart() const { return std::ranges::count(outer_.strides[2], 0) == 0; }

  static void put(T& to, T value) {
    if constexpr (movement == Movement::ScatterMax || movement == Movement::ScatterMin) {
      const T extreme = movement == Movement::ScatterMax ? std::max(to, value) : std::min(to, value);
      to = value != value ? value : extreme;  // NOLINT(misc-redundant-expression): a test for NaN.
    } else {
      to = movement == Movement::ScatterAdd ? static_cast<T>(to + value) : value;
    }
  }

  /// A line is left out if its first index lies outside `taken`.
  void move_lines(const Word* arguments, const Extent& lines, const Extent& taken) const {
    const int64_t run = outer_.sizes.back();
    for (int64_t first = lines.begin, count = 0; first < lines.end; first += count) {
      count = std::min(run - first % run, lines.end - first);
      const auto offset = [&](std::size_t i) {
        return offset_at(first, outer_.sizes, outer_.strides[i], outer_.sizes.size());
      };
      const Line line{arguments[0].pointer<T>() + offset(0), arguments[1].pointer<int64_t>() + offset(1),
                      arguments[2].pointer<T>() + offset(2)};
      if (!moves_rows()) {
        move_elements(line, count, taken);
      } else if (line_.count() <= 4) {
        move_short_rows(line, count);
      } else {
        move_rows(line, count, taken);
      }
    }
  }

  void move_short_rows(Line line, int64_t count) const {
    const auto [width, stride] = std::pair(line_.sizes[0], axis_stride_);
    const std::array steps{line_step(0), line_step(1), line_step(2)};
    for (; count > 0; --count, line.source += steps[0], line.indices += steps[1], line.out += steps[2]) {
      const T* const source = line.source + (gathers ? *line.indices * stride : 0);
      T* const out = line.out + (gathers ? 0 : *line.indices * stride);
      for (int64_t i = 0; i < 4 && i < width; ++i) put(out[i], source[i]);
    }
  }

  void move_rows(Line line, int64_t count, Extent taken) const {
    constexpr int64_t lead = 8;
    const auto [width, stride] = std::pair(line_.sizes[0], axis_stride_);
    const std::array steps{line_step(0), line_step(1), line_step(2)};
    constexpr int64_t size = sizeof(T);
    const bool fetches = size_ * width * size > least_uncached_table && steps[1] != 0;
    const auto is_taken = [=](int64_t index) { return index >= taken.begin && index < taken.end; };
    for (; count > 0; --count, line.source += steps[0], line.indices += steps[1], line.out += steps[2]) {
      if (count > lead && fetches && is_taken(line.indices[lead * steps[1]])) {
        const T* const table = (gathers ? line.source : line.out) + lead * steps[indexed];
        prefetch_row(Word::of(table).integer, line.indices[lead * steps[1]], stride * size, width * size);
      }
      if (!is_taken(*line.indices)) continue;
      const T* __restrict const source = line.source + (gathers ? *line.indices * stride : 0);
      T* __restrict const out = line.out + (gathers ? 0 : *line.indices * stride);
      if (movement == Movement::ScatterAdd && add_rows_ != nullptr) {
        add_rows_(out, out, source, nullptr, width);
      } else {
        for (int64_t i = 0; i < width; ++i) put(out[i], source[i]);
      }
    }
  }

  void move_elements(const Line& first, int64_t count, const Extent& taken) const {
    // Lines with the same indices load each once, and their sums do not wait for each other.
    const bool share_indices = step(1) != 0 && line_step(1) == 0 && line_step(2) != 0;
    const auto line_at = [&](int64_t i) {
      return Line{first.source + i * line_step(0), first.indices + i * line_step(1), first.out + i * line_step(2)};
    };
    if constexpr (has_special_loops) {
      if (const Extent run = share_indices && count >= 4 ? longest_run(first.indices) : Extent{}; run.size() >= 8) {
        for (int64_t line = 0; line < count; ++line) move_around_run(line_at(line), run);
        return;
      }
    }
    int64_t done = 0;
    for (; share_indices && line_step(indexed) == 1 && done + 8 <= count; done += 8) move<8>(line_at(done));
    for (; share_indices && done + 4 <= count; done += 4) move<4>(line_at(done));
    for (; done < count; ++done) {
      const Line line = line_at(done);
      if (*line.indices >= taken.begin && *line.indices < taken.end) move<1>(line);
    }
  }

  /// The most elements of a line that are neighbours on both sides, as in padding; empty unless they are half of it.
  Extent longest_run(const int64_t* indices) const {
    Extent longest;
    if (!has_unit_steps()) return longest;
    for (int64_t begin = 0, end = 1; end <= line_.sizes[0]; ++end) {
      if (end < line_.sizes[0] && indices[end] == indices[end - 1] + 1) continue;
      if (end - begin > longest.size()) longest = {begin, end};
      begin = end;
    }
    return 2 * longest.size() >= line_.sizes[0] ? longest : Extent{};
  }

  void move_around_run(const Line& line, const Extent& run) const {
    const auto move_one = [&](int64_t i) {
      put(line.out[gathers ? i : line.indices[i]], line.source[gathers ? line.indices[i] : i]);
    };
    for (int64_t i = 0; i < run.begin; ++i) move_one(i);
    const T* __restrict const source = line.source + (gathers ? line.indices[run.begin] : run.begin);
    T* __restrict const out = line.out + (gathers ? run.begin : line.indices[run.begin]);
    for (int64_t i = 0, length = run.size(); i < length; ++i) put(out[i], source[i]);
    for (int64_t i = run.end; i < line_.sizes[0]; ++i) move_one(i);
  }

  template <int lines>
  void move(Line first) const {
    if constexpr (has_special_loops && lines < 8) {
      if (has_unit_steps()) return move<lines>(first, 1, {gathers ? 0 : 1, 1, gathers ? 1 : 0});
    }
    move<lines>(first, axis_stride_, {step(0), step(1), step(2)});
  }

  template <int lines>
  [[gnu::always_inline]] void move(Line first, int64_t axis_stride, const std::array<int64_t, 3>& steps) const {
    const int64_t count = line_.sizes[0];
    const int64_t source_jump = gathers ? axis_stride : 0;
    const int64_t out_jump = axis_stride - source_jump;
    const auto [source_step, index_step, out_step] = steps;
    const auto [source_line, out_line] = std::pair(line_step(0), line_step(2));
#pragma GCC unroll 2
    for (int64_t i = 0; i < count; ++i) {
      const int64_t index = first.indices[i * index_step];
#pragma GCC unroll 8
      for (int line = 0; line < lines; ++line) {
        put(first.out[line * out_line + i * out_step + index * out_jump],
            first.source[line * source_line + i * source_step + index * source_jump]);
      }
    }
  }

  int64_t size_;
  int64_t axis_stride_;
  IndexCheck check_;
  Loops outer_;
  Loops line_;
  MapLoop add_rows_ = nullptr;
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

template <Movement movement>
Prepared make_by_type(const Op& op) {
  // Sums wrap.
  using Integer = std::conditional_t<movement == Movement::ScatterAdd, std::uint64_t, int64_t>;
  switch (op.outputs[0].dtype) {
    case float32: return make<float, movement>(op);
    case float64: return make<double, movement>(op);
    case int64: return make<Integer, movement>(op);
    default: return {.refusal = text("no scatter combines values of {}", op.outputs[0].dtype)};
  }
}

}  // namespace

Prepared prepare_indexing(const Op& op) {
  if (op.kind == OpKind::Gather) return make_by_size<Movement::Gather>(op);
  if (op.kind == OpKind::ScatterMax) return make_by_type<Movement::ScatterMax>(op);
  if (op.kind == OpKind::ScatterMin) return make_by_type<Movement::ScatterMin>(op);
  return op.accumulate ? make_by_type<Movement::ScatterAdd>(op) : make_by_size<Movement::Scatter>(op);
}

}  // namespace tenon::detail::cpu
