// The short-time Fourier transform, and its inverse.

#include "ops/composition.hpp"

#include <tenon/fft.hpp>
#include <tenon/ops/creation.hpp>
#include <tenon/ops/views.hpp>

namespace tenon {

using namespace detail;

namespace {

/// How a signal is cut into frames, with the options checked.
struct Framing {
  template <class Options>
  Framing(const char* op, const Tensor& x, std::int64_t n_fft, const Options& options)
      : hop(options.hop_length.value_or(n_fft / 4)), norm(options.normalized ? "ortho" : "backward") {
    const Tensor& given = options.window;
    const std::int64_t width = options.win_length.value_or(given.defined() ? given.numel() : n_fft);
    if (n_fft < 1 || hop < 1 || width < 1 || width > n_fft) {
      fail<ValueError>("{}: n_fft {} and hop_length {} must be positive, and win_length {} from 1 to n_fft", op, n_fft,
                       hop, width);
    }
    if (given.defined() && given.shape() != Shape{width}) {
      fail<ShapeError>("{}: window {} must be a vector of win_length {}", op, given.shape(), width);
    }
    window = given.defined() ? given : ones({width}, {real_dtype(x.dtype()), x.device()});
    const std::int64_t before = (n_fft - width) / 2;
    if (width < n_fft) window = pad(window, {before, n_fft - width - before});
  }

  std::int64_t hop;
  fft::Norm norm;
  Tensor window;  ///< As long as a frame.
};

/// The sum of [..., frames, width], where each frame starts `hop` after the one before.
Tensor overlapped(const Tensor& frames, std::int64_t hop) {
  const std::int64_t count = frames.size(-2);
  const std::int64_t width = frames.size(-1);
  const std::int64_t runs = ceil_div(width, hop);
  // Seen as runs of `hop` samples, run r of frame t adds to run t + r. Rows that are read one run shorter than they
  // are written shift by one each.
  const Tensor by_run = pad(frames, {0, runs * hop - width}).unflatten(-1, {runs, hop}).transpose(-3, -2);
  const std::int64_t total = count + runs - 1;
  const Tensor skewed = pad(by_run, {0, 0, 0, runs}).flatten(-3).narrow(-1, 0, runs * total * hop);
  return skewed.unflatten(-1, {runs, total * hop}).sum(-2).narrow(-1, 0, width + (count - 1) * hop);
}

}  // namespace

Tensor stft(const Tensor& x, std::int64_t n_fft, const StftOptions& options) {
  require_inexact("stft", x.dtype());
  const Framing framing("stft", x, n_fft, options);
  const std::int64_t margin = options.center ? n_fft / 2 : 0;
  if (x.dim() == 0 || x.size(-1) + 2 * margin < n_fft) {
    fail<ShapeError>("stft: the signal {} is shorter than one frame of {}", x.shape(), n_fft);
  }
  const Tensor padded = options.center ? pad(x, {margin, margin}, {options.pad_mode}) : x;
  const Tensor frames = padded.unfold(-1, n_fft, framing.hop) * framing.window;
  const bool is_onesided = options.onesided.value_or(!frames.is_complex());
  if (is_onesided && frames.is_complex())
    fail<ValueError>("stft: a complex signal or window has no onesided transform");
  return (is_onesided ? fft::rfft : fft::fft)(frames, {}, -1, framing.norm).mT();
}

Tensor istft(const Tensor& x, std::int64_t n_fft, const IstftOptions& options) {
  static constexpr const char* uncovered = "istft: the windows are 0 at a sample; overlap them more, or set center";
  if (!x.is_complex()) fail<DTypeError>("istft: the input must be complex, not {}", x.dtype());
  const Framing framing("istft", x, n_fft, options);
  const bool is_onesided = options.onesided.value_or(x.dim() < 2 || x.size(-2) != n_fft);
  const std::int64_t frequencies = is_onesided ? n_fft / 2 + 1 : n_fft;
  if (x.dim() < 2 || x.size(-2) != frequencies || x.size(-1) == 0) {
    fail<ShapeError>("istft: the input {} must be [..., {}, frames], with at least one frame", x.shape(), frequencies);
  }
  if (options.return_complex ? is_onesided : framing.window.is_complex()) {
    fail<ValueError>("istft: a complex result needs all frequencies, and a complex window needs return_complex");
  }
  if (framing.hop > n_fft || options.length.value_or(1) < 1) {
    fail<ValueError>("istft: hop_length {} must not exceed n_fft {}, and length must be positive", framing.hop, n_fft);
  }
  const Tensor frames = (options.return_complex ? fft::ifft : fft::irfft)(x.mT(), n_fft, -1, framing.norm);
  const Tensor sums = overlapped(frames * framing.window, framing.hop);
  const Tensor coverage = overlapped(square(framing.window).expand({x.size(-1), n_fft}), framing.hop);

  const std::int64_t margin = options.center ? n_fft / 2 : 0;
  const std::int64_t length = options.length.value_or(sums.size(-1) - 2 * margin);
  const std::int64_t known = std::min(length, sums.size(-1) - margin);
  const Tensor divisor = coverage.narrow(-1, margin, known);
  const Tensor signal = sums.narrow(-1, margin, known) / checked_by<uncovered>(abs(divisor) >= 1e-11, divisor);
  return known < length ? pad(signal, {0, length - known}) : signal;
}

}  // namespace tenon
