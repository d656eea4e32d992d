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
      for (int64_t line = begin; line < end; ++line) check(start<int64_t>(arguments, 1, line));
    };
    try {
      parallel_for(outer_.count(), step(1) == 0 ? 4 : line_.count(), check_lines);
    } catch (const IndexError&) {
      check_lines(0, outer_.count());  // The first bad index is reported, whichever thread met one.
      throw;
    }
  }

  /// A line is left out if its first index lies outside `taken`.
  void move_lines(const Word* arguments, const Extent& lines, const Extent& taken) const {
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const int64_t* const indices = start<int64_t>(arguments, 1, line);
      if (*indices < taken.begin || *indices >= taken.end) continue;
      move(start<T>(arguments, 0, line), indices, start<T>(arguments, 2, line));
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
    for (int64_t i = 0; i < count; ++i) {
      const int64_t index = indices[i * step(1)];
      put(out[i * step(2) + index * out_jump], source[i * step(0) + index * source_jump]);
    }
  }

  std::string name_;
  Loops outer_;
  Loops line_;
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
