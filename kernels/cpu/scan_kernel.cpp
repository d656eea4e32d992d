// Scans: running sums, products and extremes, and linear recurrences.

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/thread_pool.hpp"

#include <algorithm>

namespace tenon::detail::cpu {
namespace {

using backend::ScanFold;
using std::int64_t;

// A fold makes its state from a line's first element, and takes in each later one, which lies `step` after the last.
// Both return what is stored there.

template <class T, class Join>
struct RunningTotal {
  using Total = std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>;
  using Input = T;

  T start(const T* x, const T* /*terms*/) { return static_cast<T>(total = static_cast<Total>(*x)); }
  T take(const T* x, const T* /*terms*/, int64_t /*step*/, int64_t /*number*/) {
    return static_cast<T>(total = Join()(total, static_cast<Total>(*x)));
  }

  Total total;
};

template <class T, class Wins>
struct RunningExtreme {
  using Input = T;

  int64_t start(const T* x, const T* /*terms*/) {
    best = *x;
    return position = 0;
  }
  int64_t take(const T* x, const T* /*terms*/, int64_t /*step*/, int64_t number) {
    const bool wins = Wins()(*x, best) || *x != *x;  // NOLINT(misc-redundant-expression): a test for NaN.
    best = wins ? *x : best;
    return position = wins ? number : position;
  }

  T best;
  int64_t position;
};

template <class T>
struct LinearRecurrence {
  using Input = T;

  T start(const T* /*factors*/, const T* terms) { return static_cast<T>(value = *terms); }
  T take(const T* factors, const T* terms, int64_t step, int64_t /*number*/) {
    return static_cast<T>(value = value * factors[std::max<int64_t>(-step, 0)] + *terms);
  }

  double value;
};

template <class Fold>
class ScanKernel final : public Kernel {
 public:
  explicit ScanKernel(const Op& op)
      : outer_(op.shape[0]),
        length_(op.shape[1]),
        inner_(op.shape[2]),
        output_(op.inputs.size()),
        step_(op.kind == OpKind::FoldingScan && op.fold == ScanFold::TransposedLinear ? -inner_ : inner_) {}

  void run(const Word* arguments, void* /*workspace*/) const override {
    if (length_ == 0) return;
    const int64_t strips = ceil_div(inner_, strip_width);
    parallel_for(outer_ * strips, length_ * std::min(inner_, strip_width), [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t column = item % strips * strip_width;
        const int64_t first = (item / strips * length_ + (step_ < 0 ? length_ - 1 : 0)) * inner_ + column;
        const Lines lines{arguments[0].pointer<T>() + first, arguments[output_ - 1].pointer<T>() + first,
                          arguments[output_].pointer<Result>() + first};
        // The state of a single line stays in registers.
        inner_ == 1 ? scan<1>(lines, 1) : scan<strip_width>(lines, std::min(strip_width, inner_ - column));
      }
    });
  }

 private:
  using T = typename Fold::Input;
  using Result = decltype(Fold().start(nullptr, nullptr));
  static constexpr int64_t strip_width = 256;

  struct Lines {
    const T* x;
    const T* terms;
    Result* results;
  };

  template <int64_t most>
  void scan(const Lines& lines, int64_t count) const {
    const auto [x, terms, results] = lines;
    const int64_t step = step_;
    std::array<Fold, most> folds;  // NOLINT(cppcoreguidelines-pro-type-member-init): `start` sets those in use.
    for (int64_t i = 0; i < std::min(count, most); ++i) results[i] = folds[i].start(x + i, terms + i);
    for (int64_t number = 1, length = length_, at = step; number < length; ++number, at += step) {
      for (int64_t i = 0; i < (most == 1 ? 1 : count); ++i)
        results[at + i] = folds[i].take(x + at + i, terms + at + i, step, number);
    }
  }

  int64_t outer_;
  int64_t length_;
  int64_t inner_;
  std::size_t output_;
  int64_t step_;
};

template <class Fold>
Prepared prepare_fold(const Op& op) {
  return {std::make_shared<ScanKernel<Fold>>(op)};
}

}  // namespace

Prepared prepare_scan(const Op& op) {
  return visit_wide_type(op.inputs[0].dtype, [&]<class T>(T) -> Prepared {
    if (op.kind == OpKind::Scan) return prepare_fold<RunningTotal<T, std::plus<>>>(op);
    if (op.fold == ScanFold::Product) return prepare_fold<RunningTotal<T, std::multiplies<>>>(op);
    if (op.fold == ScanFold::ArgMax) return prepare_fold<RunningExtreme<T, std::greater_equal<>>>(op);
    if (op.fold == ScanFold::ArgMin) return prepare_fold<RunningExtreme<T, std::less_equal<>>>(op);
    if constexpr (std::is_floating_point_v<T>) return prepare_fold<LinearRecurrence<T>>(op);
    return {.refusal = "a linear recurrence takes reals"};
  });
}

}  // namespace tenon::detail::cpu
