// Runs a Fourier transform along each of its axes, and takes real lines to complex ones and back.

#include "kernels/cpu/fft/dft.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/simd/instruction_set.hpp"
#include "kernels/cpu/thread_pool.hpp"

#include <vector>

namespace tenon::detail::cpu {
namespace {

using backend::FftType;
using std::int64_t;

/// Shares the items if there are enough for all threads, and otherwise leaves those to the work within an item.
template <class Body>
void share_or_nest(int64_t count, int64_t cost, const Body& body) {
  const int64_t threads = threads_for(count * cost);
  share_among(count >= threads ? threads : 1, count, body);
}

/// The transform along the last axis.
template <class T>
class RowTransform {
 public:
  RowTransform(const Op& op, int64_t rows)
      : type_(op.fft_type),
        scale_(static_cast<T>(op.fft_scale)),
        length_(op.shape.back()),
        is_halved_(is_real() && length_ % 2 == 0),
        dft_(Dft<T>::plan(is_halved_ ? length_ / 2 : length_, rows, false)) {
    if (!is_halved_) return;
    const int64_t count = length_ / 4 + 1;
    roots_.resize(2 * count);
    for (int64_t k = 0; k < count; ++k) {
      const std::complex<double> root = root_of_unity(k, length_);
      roots_[k] = static_cast<T>(root.real());
      roots_[count + k] = static_cast<T>(root.imag());
    }
  }

  bool is_real() const noexcept { return type_ == FftType::FromReal || type_ == FftType::ToReal; }
  int64_t frequencies() const noexcept { return is_real() ? length_ / 2 + 1 : length_; }
  /// Of a row, in reals.
  int64_t input_size() const noexcept { return type_ == FftType::FromReal ? length_ : 2 * frequencies(); }
  int64_t output_size() const noexcept { return type_ == FftType::ToReal ? length_ : 2 * frequencies(); }

  void run(const T* in, T* out, int64_t rows) const {
    const int64_t group = std::min(rows, dft_->lines_at_once());
    share_or_nest(ceil_div(rows, group), 8 * group * length_, [&](int64_t begin, int64_t end) {
      const int64_t reals_for_each = is_halved_ ? static_cast<int>(type_ == FftType::ToReal) : 4;
      const auto spare = std::make_unique_for_overwrite<T[]>(is_real() ? reals_for_each * group * length_ : 0);
      for (int64_t row = begin * group; row < std::min(rows, end * group); row += group) {
        run_group(in + row * input_size(), out + row * output_size(), std::min(group, rows - row), spare.get());
      }
    });
  }

 private:
  void run_group(const T* in, T* out, int64_t rows, T* spare) const {
    if (!is_real()) return dft_->run({in, length_, 1}, {out, length_, 1}, rows, type_ == FftType::Inverse, scale_);
    if (!is_halved_)
      return type_ == FftType::FromReal ? from_odd_reals(in, out, rows, spare) : to_odd_reals(in, out, rows, spare);
    const int64_t half = length_ / 2;
    if (type_ == FftType::FromReal) {
      dft_->run({in, half, 1}, {out, half + 1, 1}, rows, false, scale_);
      for (int64_t row = 0; row < rows; ++row) loops_.separate(out + row * output_size(), half, roots_.data());
    } else {
      for (int64_t row = 0; row < rows; ++row)
        loops_.combine(spare + row * length_, in + row * input_size(), half, roots_.data());
      dft_->run({spare, half, 1}, {out, half, 1}, rows, true, scale_);
    }
  }

  void from_odd_reals(const T* in, T* out, int64_t rows, T* signals) const {
    T* const spectra = signals + 2 * rows * length_;
    for (int64_t i = 0; i < rows * length_; ++i) {
      signals[2 * i] = in[i];
      signals[2 * i + 1] = 0;
    }
    dft_->run({signals, length_, 1}, {spectra, length_, 1}, rows, false, scale_);
    for (int64_t row = 0; row < rows; ++row) {
      std::copy_n(spectra + 2 * row * length_, output_size(), out + row * output_size());
      out[row * output_size() + 1] = 0;
    }
  }

  /// The negative frequencies add the conjugate of what the positive ones do, and so as much to the real part.
  void to_odd_reals(const T* in, T* out, int64_t rows, T* spectra) const {
    T* const signals = spectra + 2 * rows * length_;
    for (int64_t row = 0; row < rows; ++row) {
      T* const spectrum = spectra + 2 * row * length_;
      std::fill(std::copy_n(in + row * input_size(), input_size(), spectrum), spectrum + 2 * length_, T{0});
      spectrum[0] /= 2;
      spectrum[1] = 0;
    }
    dft_->run({spectra, length_, 1}, {signals, length_, 1}, rows, true, 2 * scale_);
    for (int64_t i = 0; i < rows * length_; ++i) out[i] = signals[2 * i];
  }

  const FftLoops<T>& loops_ = loops_in<T>(fft_loops());
  FftType type_;
  T scale_;
  int64_t length_;
  bool is_halved_;  ///< A real row of even length is transformed as half as many complex numbers.
  std::unique_ptr<const Dft<T>> dft_;
  std::vector<T> roots_;
};

template <class T>
class FftKernel final : public Kernel {
 public:
  explicit FftKernel(const Op& op)
      : type_(op.fft_type),
        batch_(op.shape[0]),
        rows_(element_count(op.shape) / batch_ / op.shape.back()),
        last_(op, batch_ * rows_) {
    int64_t inner = last_.frequencies();
    for (std::size_t axis = op.shape.size() - 2; axis > 0; inner *= op.shape[axis--]) {
      leading_.push_back({op.shape[axis], inner, Dft<T>::plan(op.shape[axis], inner, true)});
    }
  }

  /// The input must stay as it is, and the output is too small for the spectrum.
  std::size_t workspace_bytes() const {
    return type_ == FftType::ToReal && !leading_.empty() ? batch_ * rows_ * last_.input_size() * sizeof(T) : 0;
  }

  void run(const Word* arguments, void* workspace) const override {
    const T* const in = arguments[0].pointer<T>();
    T* const out = arguments[1].pointer<T>();
    if (leading_.empty()) return last_.run(in, out, batch_);
    // A few signals go through all axes while they are in cache.
    const int64_t group = ceil_div(64, rows_);
    const int64_t in_size = rows_ * last_.input_size();
    const int64_t out_size = rows_ * last_.output_size();
    share_or_nest(ceil_div(batch_, group), 8 * group * in_size, [&](int64_t begin, int64_t end) {
      for (int64_t first = begin * group; first < std::min(batch_, end * group); first += group) {
        const int64_t rows = std::min(group, batch_ - first) * rows_;
        T* const result = out + first * out_size;
        if (type_ == FftType::ToReal) {
          T* const spectra = static_cast<T*>(workspace) + begin * group * in_size;
          run_leading(in + first * in_size, spectra, rows);
          last_.run(spectra, result, rows);
        } else {
          last_.run(in + first * in_size, result, rows);
          run_leading(result, result, rows);
        }
      }
    });
  }

 private:
  struct LeadingAxis {
    int64_t length;
    int64_t inner;  ///< The distance between neighbours.
    std::unique_ptr<const Dft<T>> dft;
  };

  void run_leading(const T* in, T* out, int64_t rows) const {
    const bool is_inverse = type_ == FftType::Inverse || type_ == FftType::ToReal;
    for (const LeadingAxis& axis : leading_) {
      const int64_t slab = axis.length * axis.inner;
      share_or_nest(rows * last_.frequencies() / slab, 8 * slab, [&](int64_t begin, int64_t end) {
        for (int64_t at = 2 * begin * slab; at < 2 * end * slab; at += 2 * slab) {
          axis.dft->run({in + at, 1, axis.inner}, {out + at, 1, axis.inner}, axis.inner, is_inverse, 1);
        }
      });
      in = out;
    }
  }

  FftType type_;
  int64_t batch_;
  int64_t rows_;  ///< Of one signal.
  RowTransform<T> last_;
  std::vector<LeadingAxis> leading_;
};

template <class T>
Prepared prepare_fft_in(const Op& op) {
  const auto kernel = std::make_shared<FftKernel<T>>(op);
  return {kernel, kernel->workspace_bytes()};
}

}  // namespace

Prepared prepare_fft(const Op& op) {
  return op.inputs[0].dtype == float64 ? prepare_fft_in<double>(op) : prepare_fft_in<float>(op);
}

}  // namespace tenon::detail::cpu
