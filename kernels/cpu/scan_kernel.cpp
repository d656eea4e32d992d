// Running sums.

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/thread_pool.hpp"

#include <algorithm>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

template <class T>
class ScanKernel final : public Kernel {
 public:
  explicit ScanKernel(const Shape& shape) : outer_(shape[0]), length_(shape[1]), inner_(shape[2]) {}

  void run(const Word* arguments, void* /*workspace*/) const override {
    const int64_t strips = ceil_div(inner_, strip_width);
    parallel_for(outer_ * strips, length_ * std::min(inner_, strip_width), [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t column = item % strips * strip_width;
        const int64_t first = item / strips * length_ * inner_ + column;
        const T* const terms = arguments[0].pointer<T>() + first;
        T* const sums = arguments[1].pointer<T>() + first;
        inner_ == 1 ? scan_line(terms, sums) : scan_strip(terms, sums, std::min(strip_width, inner_ - column));
      }
    });
  }

 private:
  using Total = std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>;
  static constexpr int64_t strip_width = 64;

  /// Its one total stays in a register.
  void scan_line(const T* terms, T* sums) const {
    Total total = 0;
    for (int64_t i = 0, length = length_; i < length; ++i)
      sums[i] = static_cast<T>(total += static_cast<Total>(terms[i]));
  }

  void scan_strip(const T* terms, T* sums, int64_t count) const {
    std::array<Total, strip_width> totals{};
    for (int64_t step = 0; step < length_; ++step, terms += inner_, sums += inner_) {
      for (int64_t i = 0; i < count; ++i) sums[i] = static_cast<T>(totals[i] += static_cast<Total>(terms[i]));
    }
  }

  int64_t outer_;
  int64_t length_;
  int64_t inner_;
};

}  // namespace

Prepared prepare_scan(const Op& op) {
  return visit_wide_type(op.inputs[0].dtype,
                         [&]<class T>(T) { return Prepared{.kernel = std::make_shared<ScanKernel<T>>(op.shape)}; });
}

}  // namespace tenon::detail::cpu
