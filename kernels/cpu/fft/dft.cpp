// Short lines run side by side, a long one as a matrix of short ones, and one of an awkward length as a convolution.

#include "kernels/cpu/fft/dft.hpp"

#include "core/layout.hpp"
#include "kernels/cpu/memory.hpp"
#include "kernels/cpu/simd/instruction_set.hpp"
#include "kernels/cpu/thread_pool.hpp"

#include <bit>
#include <numbers>
#include <vector>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

/// Beyond this, the lines in a vector's lanes outgrow the second level of cache.
constexpr int64_t longest_side_by_side = 4096;

template <class T>
const FftLoops<T>& loops_for() {
  return loops_in<T>(fft_loops());
}

template <class T>
void append_root(std::vector<T>& table, int64_t k, int64_t n) {
  const std::complex<double> root = root_of_unity(k, n);
  table.insert(table.end(), {static_cast<T>(root.real()), static_cast<T>(root.imag())});
}

/// Of its factors that have a butterfly, those of the last pass come first. Their product may fall short.
std::vector<int> radices_of(int64_t length) {
  std::vector<int> radices;
  for (int prime = largest_radix; prime > 2; prime -= 2) {
    bool is_prime = true;
    for (int divisor = 3; divisor * divisor <= prime; divisor += 2) is_prime = is_prime && prime % divisor != 0;
    for (; is_prime && length % prime == 0; length /= prime) radices.push_back(prime);
  }
  int bits = std::countr_zero(static_cast<std::uint64_t>(length));
  for (; bits % 3 != 0; bits -= bits == 1 ? 1 : 2) radices.push_back(bits == 1 ? 2 : 4);
  radices.insert(radices.end(), bits / 3, 8);
  return radices;
}

bool has_butterflies(int64_t length) {
  for (const int radix : radices_of(length)) length /= radix;
  return length == 1;
}

template <class T>
ComplexLines<T> from_line(ComplexLines<T> lines, int64_t line) {
  lines.first += 2 * line * lines.line_step;
  return lines;
}

template <class T>
class ShortDft final : public Dft<T> {
 public:
  explicit ShortDft(int64_t length) : length_(length), radices_(radices_of(length)), order_(length) {
    for (int64_t j = 0; j < length; ++j) {
      append_root(roots_, j, length);
      int64_t rest = j;
      for (const int radix : radices_) {
        order_[j] = static_cast<std::int32_t>(int64_t{order_[j]} * radix + rest % radix);
        rest /= radix;
      }
    }
  }

  void run(ComplexLines<const T> in, ComplexLines<T> out, int64_t count, bool is_inverse, T scale) const override {
    run_twisted(in, out, count, is_inverse, scale, nullptr, nullptr);
  }
  int64_t lines_at_once() const noexcept override { return loops_.lanes; }
  int64_t length() const noexcept { return length_; }

  /// See `FftBlock`. The first table has the elements of each block in turn.
  void run_twisted(ComplexLines<const T> in, ComplexLines<T> out, int64_t count, bool is_inverse, T scale,
                   const T* block_twiddles, const T* lane_twiddles) const {
    const int64_t lanes = loops_.lanes;
    const RadixPlan<T> plan{length_, radices_.data(), roots_.data(), order_.data()};
    parallel_for(ceil_div(count, lanes), 8 * lanes * length_, [&](int64_t begin, int64_t end) {
      auto* const scratch = static_cast<T*>(thread_scratch(ScratchUse::Packing, 2 * length_ * lanes * sizeof(T)));
      for (int64_t block = begin; block < end; ++block) {
        const int64_t line = block * lanes;
        loops_.transform({plan, from_line(in, line), from_line(out, line),
                          static_cast<int>(std::min(lanes, count - line)), is_inverse, scale,
                          block_twiddles != nullptr ? block_twiddles + 2 * block * length_ : nullptr, lane_twiddles,
                          scratch});
      }
    });
  }

 private:
  const FftLoops<T>& loops_ = loops_for<T>();
  int64_t length_;
  std::vector<int> radices_;
  std::vector<T> roots_;
  std::vector<std::int32_t> order_;
};

/// The four-step method: a line is a matrix, whose columns are transformed, twisted and transposed, and transformed
/// again.
template <class T>
class LongDft final : public Dft<T> {
 public:
  LongDft(int64_t rows, int64_t columns) : first_(rows), second_(columns) {
    const int64_t lanes = loops_for<T>().lanes;
    for (int64_t column = 0; column < columns; column += lanes) {
      for (int64_t k = 0; k < rows; ++k) append_root(block_twiddles_, k * column, rows * columns);
    }
    lane_twiddles_.resize(2 * rows * lanes);
    for (int64_t k = 0; k < rows; ++k) {
      for (int64_t lane = 0; lane < lanes; ++lane) {
        const std::complex<double> root = root_of_unity(k * lane, rows * columns);
        lane_twiddles_[2 * k * lanes + lane] = static_cast<T>(root.real());
        lane_twiddles_[(2 * k + 1) * lanes + lane] = static_cast<T>(root.imag());
      }
    }
  }

  void run(ComplexLines<const T> in, ComplexLines<T> out, int64_t count, bool is_inverse, T scale) const override {
    const int64_t rows = first_.length();
    const int64_t columns = second_.length();
    for (int64_t line = 0; line < count; ++line) {
      T* const result = from_line(out, line).first;
      first_.run_twisted({from_line(in, line).first, 1, columns}, {result, rows, 1}, columns, is_inverse, 1,
                         block_twiddles_.data(), lane_twiddles_.data());
      second_.run({result, 1, rows}, {result, 1, rows}, rows, is_inverse, scale);
    }
  }
  int64_t lines_at_once() const noexcept override { return 1; }

 private:
  ShortDft<T> first_;
  ShortDft<T> second_;
  std::vector<T> block_twiddles_;
  std::vector<T> lane_twiddles_;
};

/// The least number with no prime factor above 5 that is at least `least`.
int64_t next_smooth(int64_t least) {
  auto best = static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(least)));
  for (int64_t fives = 1; fives < best; fives *= 5) {
    for (int64_t odd = fives; odd < best; odd *= 3) {
      best =
          std::min(best, odd * static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(ceil_div(least, odd)))));
    }
  }
  return best;
}

/// Copies lines to contiguous memory and back. If their length has no butterflies, it transforms them there by
/// Bluestein's method: a convolution with a chirp, of a longer length that has.
template <class T>
class StagedDft final : public Dft<T> {
  using Complex = std::complex<T>;

 public:
  StagedDft(int64_t length, int64_t count)
      : length_(length),
        padded_(has_butterflies(length) ? length : next_smooth(2 * length - 1)),
        inner_(Dft<T>::plan(padded_, count, false)) {
    if (padded_ == length) return;
    std::vector<Complex> response(padded_);
    for (int64_t j = 0, square = 0; j < length; square = (square + 2 * j++ + 1) % (2 * length)) {
      chirp_.emplace_back(root_of_unity(square, 2 * length));
      response[j] = response[(padded_ - j) % padded_] = std::conj(chirp_.back());
    }
    filter_.resize(padded_);
    transform(response.data(), filter_.data(), 1, false, T{1} / static_cast<T>(padded_));
  }

  void run(ComplexLines<const T> in, ComplexLines<T> out, int64_t count, bool is_inverse, T scale) const override {
    const int64_t group = std::min(count, lines_at_once());
    parallel_for(ceil_div(count, group), 32 * group * padded_, [&](int64_t begin, int64_t end) {
      std::vector<Complex> staged(2 * group * padded_);
      for (int64_t line = begin * group; line < std::min(count, end * group); line += group) {
        run_group(from_line(in, line), from_line(out, line), std::min(group, count - line), is_inverse ? -1 : 1, scale,
                  staged.data());
      }
    });
  }
  int64_t lines_at_once() const noexcept override { return inner_->lines_at_once(); }

 private:
  /// Unlike `*`, it makes no call to recover infinities.
  static Complex product(Complex a, Complex b) {
    return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
  }
  Complex chirped(Complex z, int64_t j) const { return chirp_.empty() ? z : product(z, chirp_[j]); }

  void transform(const Complex* from, Complex* to, int64_t lines, bool is_inverse, T scale) const {
    inner_->run({reinterpret_cast<const T*>(from), padded_, 1}, {reinterpret_cast<T*>(to), padded_, 1}, lines,
                is_inverse, scale);
  }

  /// The inverse is the forward transform between two conjugations, which `sign` makes.
  void run_group(ComplexLines<const T> in, ComplexLines<T> out, int64_t lines, T sign, T scale,
                 Complex* signals) const {
    Complex* const spectra = signals + lines * padded_;
    for (int64_t line = 0; line < lines; ++line) {
      const T* from = from_line(in, line).first;
      Complex* const signal = signals + line * padded_;
      for (int64_t j = 0; j < length_; ++j, from += 2 * in.step) signal[j] = chirped({from[0], sign * from[1]}, j);
      std::fill(signal + length_, signal + padded_, Complex());
    }
    transform(signals, spectra, lines, false, scale);
    if (!chirp_.empty()) {
      for (Complex* spectrum = spectra; spectrum != spectra + lines * padded_; spectrum += padded_) {
        std::transform(spectrum, spectrum + padded_, filter_.begin(), spectrum,
                       [](Complex a, Complex b) { return product(a, b); });
      }
      transform(spectra, signals, lines, true, 1);
    }
    for (int64_t line = 0; line < lines; ++line) {
      const Complex* const result = (chirp_.empty() ? spectra : signals) + line * padded_;
      T* to = from_line(out, line).first;
      for (int64_t k = 0; k < length_; ++k, to += 2 * out.step) {
        const Complex z = chirped(result[k], k);
        to[0] = z.real();
        to[1] = sign * z.imag();
      }
    }
  }

  int64_t length_;
  int64_t padded_;
  std::unique_ptr<const Dft<T>> inner_;
  std::vector<Complex> chirp_;
  std::vector<Complex> filter_;
};

}  // namespace

std::complex<double> root_of_unity(int64_t k, int64_t n) {
  const int64_t quarters = (4 * k + n / 2) / n;
  const double angle = std::numbers::pi / 2 * static_cast<double>(4 * k - quarters * n) / static_cast<double>(n);
  std::complex<double> root(std::cos(angle), -std::sin(angle));
  for (int64_t turn = 0; turn < quarters % 4; ++turn) root = {root.imag(), -root.real()};
  return root;
}

template <class T>
std::unique_ptr<const Dft<T>> Dft<T>::plan(int64_t length, int64_t count, bool crosses_memory) {
  const int64_t lanes = loops_for<T>().lanes;
  if (!has_butterflies(length) || (crosses_memory && length > 4 * longest_side_by_side)) {
    return std::make_unique<StagedDft<T>>(length, count);
  }
  auto rows = static_cast<int64_t>(std::sqrt(static_cast<double>(length)));
  while (length % rows != 0) --rows;
  const bool fills_lanes_better = 2 * count < std::min(rows, lanes);
  if (crosses_memory || (length <= longest_side_by_side && !fills_lanes_better))
    return std::make_unique<ShortDft<T>>(length);
  return std::make_unique<LongDft<T>>(rows, length / rows);
}

template class Dft<float>;
template class Dft<double>;

}  // namespace tenon::detail::cpu
