// Fourier transforms against their definition and their identities, at lengths for each of the methods.

#include "tests/support/scopes.hpp"
#include "tests/support/test.hpp"

#include <numbers>

namespace tenon::test {
namespace {

/// The first frequencies of each line of the last axis, and the last ones, by their sums.
std::pair<Tensor, Tensor> some_frequencies(const Tensor& x) {
  const int64_t n = x.size(-1);
  const Tensor chosen = cat({arange(24), arange(24) * 7919, n - 1 - arange(24)}) % n;
  const Tensor turns = (arange(n).unsqueeze(1) * chosen % n).to(float64) / n;
  return {chosen, x.to(complex128).matmul(polar(1, -2 * std::numbers::pi * turns))};
}

/// For the norm "ortho", which keeps elements near 1.
Tolerance transform_error(const Tensor& x) { return within(finfo(x.dtype()).eps * 64); }

void check_lines(const Tensor& z) {
  BOOST_TEST_INFO_SCOPE(z.shape() << " " << z.dtype());
  const int64_t n = z.size(-1);
  const Tolerance error = transform_error(z);
  const Tensor spectrum = fft::fft(z, {}, -1, "ortho");
  const auto [chosen, sums] = some_frequencies(z);
  check_close(spectrum.index_select(-1, chosen), sums / std::sqrt(n), error);
  check_close(spectrum.to(complex128).norm(), z.to(complex128).norm(), error);
  check_close(fft::ifft(spectrum, {}, -1, "ortho"), z, error);
  const Tensor half = fft::rfft(z.real(), {}, -1, "ortho");
  check_close(half, fft::fft(z.real(), {}, -1, "ortho").narrow(-1, 0, n / 2 + 1), error);
  check_close(fft::irfft(half, n, -1, "ortho"), z.real(), error);
}

TENON_BACKEND_TEST(fourier, lines_of_any_length) {
  for (const DType dtype : {complex64, complex128}) {
    for (const int n : {1, 2, 3, 6, 16, 35, 47, 53, 64, 106, 143, 360, 1009, 2048}) {
      for (const int lines : {1, 19}) check_lines(randn({lines, n}, dtype));
    }
    for (const int n : {9000, 10007, 16384}) check_lines(randn({2, n}, dtype));
  }
}

TENON_BACKEND_TEST(fourier, several_axes_are_one_after_another) {
  for (const Shape& shape : {Shape{3, 5, 6, 7}, {70, 2, 1, 4}, {1, 3, 59, 40}, {1, 1, 20000, 2}}) {
    BOOST_TEST_INFO_SCOPE(shape);
    const Tensor z = randn(shape, complex64);
    const Tolerance error = transform_error(z);
    const auto leading = [](const Tensor& y) { return fft::ifft(fft::ifft(y, {}, 1, "ortho"), {}, 2, "ortho"); };
    check_close(fft::ifftn(z, {}, {1, 2, 3}, "ortho"), fft::ifft(leading(z), {}, 3, "ortho"), error);
    check_close(leading(fft::rfftn(z.imag(), {}, {1, 2, 3}, "ortho")), fft::rfft(z.imag(), {}, 3, "ortho"), error);
    // No real signal has this spectrum.
    for (const int64_t n : {2 * shape[3] - 2, 2 * shape[3] - 1}) {
      const Tensor twice = leading(z) * where(arange(shape[3]) * 2 % n == 0, 1, 2);
      check_close(fft::irfftn(z, {-1, -1, n}, {}, "ortho"), fft::ifft(twice, n, 3, "ortho").real(), error);
    }
  }
}

TENON_BACKEND_TEST(fourier, takes_any_view_and_leaves_it_alone) {
  const Tensor x = randn({41});
  const Tensor before = x.clone();
  const auto round_trip = [](const Tensor& signal) { return fft::irfft(fft::rfft(signal)); };
  const auto compiled = compile(round_trip);
  for (int start = 0; start < 6; ++start)
    check_close(compiled(x.narrow(0, start, 32)), x.narrow(0, start, 32), within(1e-5));
  check_close(round_trip(x.slice(0, 1, {}, 2)), x.slice(0, 1, {}, 2), within(1e-5));
  fft::irfft(view_as_complex(x.narrow(0, 0, 18).view({9, 2})));
  check_close(x, before, exact);
  BOOST_CHECK_EQUAL(fft::rfft2(empty({0, 4, 6})).shape(), (Shape{0, 4, 4}));
  check_values(view_as_real(fft::fft(empty({0}), 2)), {0, 0, 0, 0});
  check_values(fft::fft(tensor({1, 2})).real(), {3, -1});
  check_values(fft::rfft(tensor({{1.0, nan}, {1.0, 2.0}})).real(), {nan, nan, 3, -1});
}

TENON_TEST(fourier, the_number_of_threads_changes_no_bit) {
  const DeviceSession session("cpu");
  for (const Shape& shape : {Shape{1, 1, 1 << 17}, {300, 1, 1009}, {5, 120, 256}}) {
    const Tensor x = randn(shape);
    const auto with_threads = [&](int count) {
      const ScopedThreadCount threads(count);
      return fft::irfft2(fft::rfft2(x));
    };
    check_close(with_threads(3), with_threads(1), exact);
  }
}

TENON_BACKEND_TEST(fourier, istft_undoes_stft) {
  const Tensor x = randn({2, 3, 500}, float64);
  for (const int hop : {7, 16, 25}) {
    const Tensor window = hann_window(50, true, {float64});
    const Tensor frames = stft(x, 64, {.hop_length = hop, .window = window});
    BOOST_CHECK_EQUAL(frames.shape(), (Shape{2, 3, 33, 1 + 500 / hop}));
    check_close(istft(frames, 64, {.hop_length = hop, .window = window, .length = 500}), x, within(1e-10));
  }
  TENON_CHECK_THROWS(IndexError,
                     to_array(istft(ones({5, 4}, complex64), 8, {.window = hann_window(8), .center = false})), "istft",
                     "windows are 0");
}

TENON_BACKEND_TEST(fourier, bad_arguments_are_named) {
  TENON_CHECK_THROWS(DTypeError, fft::rfft(ones({4}, complex64)), "fft::rfft", "real");
  TENON_CHECK_THROWS(DTypeError, fft::fft(ones({4}, bfloat16)), "fft::fft", "bfloat16");
  TENON_CHECK_THROWS(ShapeError, fft::irfft(ones({1})), "fft::irfft", "0 points");
  TENON_CHECK_THROWS(ShapeError, fft::fft(ones({})), "fft::fft");
  TENON_CHECK_THROWS(ShapeError, fft::fft2(ones({4})), "fft::fft2");
  TENON_CHECK_THROWS(ShapeError, fft::fftn(ones({4, 4}), {2}, {0, 1}), "sizes");
  TENON_CHECK_THROWS(ValueError, fft::fft(ones({4}), {}, -1, "unitary"), "unitary");
  TENON_CHECK_THROWS(ShapeError, stft(ones({4}), 8, {.center = false}), "shorter");
  TENON_CHECK_THROWS(ValueError, stft(ones({40}), 8, {.window = ones({9})}), "win_length");
  TENON_CHECK_THROWS(ShapeError, istft(ones({4, 4}, complex64), 8), "[..., 5, frames]");
}

}  // namespace
}  // namespace tenon::test
