// The kernels that work through a row in order: running sums and sorting.

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/thread_pool.hpp"

#include <algorithm>
#include <numeric>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

template <class T>
class ScanKernel final : public Kernel {
 public:
  explicit ScanKernel(const Shape& shape) : outer_(shape[0]), length_(shape[1]), inner_(shape[2]) {}

  void run(const Word* arguments, void* /*workspace*/) const override {
    constexpr int64_t width = 64;
    const int64_t strips = ceil_div(inner_, width);
    parallel_for(outer_ * strips, length_ * std::min(inner_, width), [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t first = item % strips * width;
        const int64_t count = std::min(width, inner_ - first);
        std::array<Total, width> totals{};
        for (int64_t step = 0; step < length_; ++step) {
          const int64_t at = (item / strips * length_ + step) * inner_ + first;
          for (int64_t i = 0; i < count; ++i) {
            totals[i] += static_cast<Total>(arguments[0].pointer<T>()[at + i]);
            arguments[1].pointer<T>()[at + i] = static_cast<T>(totals[i]);
          }
        }
      }
    });
  }

 private:
  using Total = std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>;

  int64_t outer_;
  int64_t length_;
  int64_t inner_;
};

template <class T>
class SortKernel final : public Kernel {
 public:
  explicit SortKernel(const Op& op) : rows_(op.shape[0]), length_(op.shape[1]), descending_(op.descending) {}

  void run(const Word* arguments, void* /*workspace*/) const override {
    constexpr int64_t cost_of_element = 64;
    parallel_for(rows_, length_ * cost_of_element, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const T* keys = arguments[0].pointer<T>() + row * length_;
        int64_t* order = arguments[1].pointer<int64_t>() + row * length_;
        std::iota(order, order + length_, 0);
        // Ties go by position, which makes std::sort stable without std::stable_sort's allocation.
        std::sort(order, order + length_, [&](int64_t a, int64_t b) {
          if (below(keys[a], keys[b])) return !descending_;
          return below(keys[b], keys[a]) ? descending_ : a < b;
        });
      }
    });
  }

 private:
  // NOLINTNEXTLINE(misc-redundant-expression): tests for NaN.
  static bool below(T a, T b) { return a < b || (b != b && a == a); }

  int64_t rows_;
  int64_t length_;
  bool descending_;
};

}  // namespace

Prepared prepare_scan(const Op& op) {
  return visit_wide_type(op.inputs[0].dtype,
                         [&]<class T>(T) { return Prepared{.kernel = std::make_shared<ScanKernel<T>>(op.shape)}; });
}

Prepared prepare_sort(const Op& op) {
  return visit_wide_type(op.inputs[0].dtype,
                         [&]<class T>(T) { return Prepared{.kernel = std::make_shared<SortKernel<T>>(op)}; });
}

}  // namespace tenon::detail::cpu
