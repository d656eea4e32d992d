#pragma once

// Discrete Fourier transforms, and the short-time transform with its windows.

#include <tenon/ops/indexing.hpp>

namespace tenon {
namespace fft {

/// Which direction divides by the number of points: "backward" or "forward"; with "ortho", each by its root.
struct TENON_API Norm {
  enum class Kind : std::uint8_t { Backward, Ortho, Forward };

  Norm() = default;
  /// Throws `ValueError` for any other name.
  Norm(const char* name);

  Kind kind = Kind::Backward;
};

// Each takes float32, float64, complex or integer tensors, with any other axes as a batch. `n` or `sizes` is the length
// of the signal, to which the input is cut or padded with zeros; -1 among `sizes` keeps the default. Without `axes`,
// they are the last ones that `sizes` counts, or all.

TENON_API Tensor fft(const Tensor& x, std::optional<std::int64_t> n = {}, std::int64_t axis = -1,
                     const Norm& norm = {});
TENON_API Tensor ifft(const Tensor& x, std::optional<std::int64_t> n = {}, std::int64_t axis = -1,
                      const Norm& norm = {});
TENON_API Tensor fft2(const Tensor& x, const Shape& sizes = {}, const Axes& axes = {-2, -1}, const Norm& norm = {});
TENON_API Tensor ifft2(const Tensor& x, const Shape& sizes = {}, const Axes& axes = {-2, -1}, const Norm& norm = {});
TENON_API Tensor fftn(const Tensor& x, const Shape& sizes = {}, const Axes& axes = {}, const Norm& norm = {});
TENON_API Tensor ifftn(const Tensor& x, const Shape& sizes = {}, const Axes& axes = {}, const Norm& norm = {});

/// From a real signal: along the last of the axes, only the n / 2 + 1 frequencies that are not negative.
TENON_API Tensor rfft(const Tensor& x, std::optional<std::int64_t> n = {}, std::int64_t axis = -1,
                      const Norm& norm = {});
TENON_API Tensor rfft2(const Tensor& x, const Shape& sizes = {}, const Axes& axes = {-2, -1}, const Norm& norm = {});
TENON_API Tensor rfftn(const Tensor& x, const Shape& sizes = {}, const Axes& axes = {}, const Norm& norm = {});
/// Back to a real signal, whose last length is even unless it is given.
TENON_API Tensor irfft(const Tensor& x, std::optional<std::int64_t> n = {}, std::int64_t axis = -1,
                       const Norm& norm = {});
TENON_API Tensor irfft2(const Tensor& x, const Shape& sizes = {}, const Axes& axes = {-2, -1}, const Norm& norm = {});
TENON_API Tensor irfftn(const Tensor& x, const Shape& sizes = {}, const Axes& axes = {}, const Norm& norm = {});

/// From half of a Hermitian signal to its real spectrum, and back.
TENON_API Tensor hfft(const Tensor& x, std::optional<std::int64_t> n = {}, std::int64_t axis = -1,
                      const Norm& norm = {});
TENON_API Tensor ihfft(const Tensor& x, std::optional<std::int64_t> n = {}, std::int64_t axis = -1,
                       const Norm& norm = {});

/// The frequency of each element of a transform of `n` samples that lie `spacing` apart.
TENON_API Tensor fftfreq(std::int64_t n, double spacing = 1, const TensorOptions& options = {});
TENON_API Tensor rfftfreq(std::int64_t n, double spacing = 1, const TensorOptions& options = {});
/// Moves frequency 0 to the middle of the axes, or of all, and back.
TENON_API Tensor fftshift(const Tensor& x, const Axes& axes = {});
TENON_API Tensor ifftshift(const Tensor& x, const Axes& axes = {});

}  // namespace fft

struct StftOptions {
  std::optional<std::int64_t> hop_length{};  ///< By default a quarter of `n_fft`.
  std::optional<std::int64_t> win_length{};  ///< By default that of `window`, or `n_fft`.
  Tensor window{};                           ///< By default ones. It is centred in a frame.
  bool center = true;  ///< Pads the signal, so that frame t is centred on sample t * `hop_length`.
  PadMode pad_mode = PadMode::Reflect;
  bool normalized = false;         ///< Divides by the root of `n_fft`.
  std::optional<bool> onesided{};  ///< By default, if the signal and the window are real.
};
/// From [..., samples] to complex [..., frequencies, frames].
TENON_API Tensor stft(const Tensor& x, std::int64_t n_fft, const StftOptions& options = {});

struct IstftOptions {
  std::optional<std::int64_t> hop_length{};
  std::optional<std::int64_t> win_length{};
  Tensor window{};
  bool center = true;
  bool normalized = false;
  std::optional<bool> onesided{};        ///< By default, unless there are `n_fft` frequencies.
  std::optional<std::int64_t> length{};  ///< To which the signal is cut, or padded with zeros.
  bool return_complex = false;
};
/// The signal whose `stft` is nearest to `x`. A sample that no window covers is reported as a bad index is.
TENON_API Tensor istft(const Tensor& x, std::int64_t n_fft, const IstftOptions& options = {});

/// A periodic window is the symmetric one that is one longer, without its last element.
TENON_API Tensor hann_window(std::int64_t length, bool periodic = true, const TensorOptions& options = {});
TENON_API Tensor hamming_window(std::int64_t length, bool periodic = true, const TensorOptions& options = {});
TENON_API Tensor blackman_window(std::int64_t length, bool periodic = true, const TensorOptions& options = {});
TENON_API Tensor bartlett_window(std::int64_t length, bool periodic = true, const TensorOptions& options = {});
TENON_API Tensor kaiser_window(std::int64_t length, bool periodic = true, double beta = 12,
                               const TensorOptions& options = {});

}  // namespace tenon
