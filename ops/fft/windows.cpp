// The windows of spectral analysis.

#include "core/fail.hpp"
#include "ops/creation.hpp"

#include <tenon/fft.hpp>

#include <cmath>
#include <numbers>
#include <vector>

namespace tenon {

using namespace detail;

namespace {

NewTensor new_window(const char* op, std::int64_t length, const TensorOptions& options) {
  NewTensor made(op, {length}, options);
  require_floating(op, made.dtype(), "the dtype");
  return made;
}

/// From the middle of a window to either end, in elements.
double window_radius(std::int64_t length, bool periodic) {
  return static_cast<double>(periodic ? length : length - 1) / 2;
}

/// `shape` takes the distance from the middle, which is 1 at the ends.
template <Expr (*shape)(const Expr&)>
Tensor window_of(const char* op, std::int64_t length, bool periodic, const TensorOptions& options) {
  static const Formula& formula =
      builtin(op, [](const Expr& i, const Expr& radius) { return shape(abs(i / radius - 1)); });
  const NewTensor made = new_window(op, length, options);
  if (length < 2) return made.filled_with(1);
  return made.computed(formula, float64, {position_operand({length}), number(window_radius(length, periodic))});
}

Expr half_wave(const Expr& distance) { return cos(std::numbers::pi * distance); }
Expr hann_shape(const Expr& distance) { return 0.5 + 0.5 * half_wave(distance); }
Expr hamming_shape(const Expr& distance) { return 0.54 + 0.46 * half_wave(distance); }
Expr blackman_shape(const Expr& distance) { return 0.42 + 0.5 * half_wave(distance) + 0.08 * half_wave(2 * distance); }
Expr bartlett_shape(const Expr& distance) { return 1 - distance; }

}  // namespace

Tensor hann_window(std::int64_t length, bool periodic, const TensorOptions& options) {
  return window_of<hann_shape>("hann_window", length, periodic, options);
}

Tensor hamming_window(std::int64_t length, bool periodic, const TensorOptions& options) {
  return window_of<hamming_shape>("hamming_window", length, periodic, options);
}

Tensor blackman_window(std::int64_t length, bool periodic, const TensorOptions& options) {
  return window_of<blackman_shape>("blackman_window", length, periodic, options);
}

Tensor bartlett_window(std::int64_t length, bool periodic, const TensorOptions& options) {
  return window_of<bartlett_shape>("bartlett_window", length, periodic, options);
}

Tensor kaiser_window(std::int64_t length, bool periodic, double beta, const TensorOptions& options) {
  // Beyond that the Bessel function overflows.
  if (!(beta >= 0 && beta <= 700)) fail<ValueError>("kaiser_window: beta must be from 0 to 700, not {}", beta);
  const NewTensor made = new_window("kaiser_window", length, options);
  if (length < 2) return made.filled_with(1);
  std::vector<double> values(length);
  for (std::int64_t i = 0; i < length; ++i) {
    const double distance = static_cast<double>(i) / window_radius(length, periodic) - 1;
    values[i] = std::cyl_bessel_i(0, beta * std::sqrt(1 - distance * distance)) / std::cyl_bessel_i(0, beta);
  }
  return made.copied_from(values.data(), float64);
}

}  // namespace tenon
