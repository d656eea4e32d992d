#pragma once

// Ops that change the size of [N, C, L] or [N, C, H, W], and keep its memory format. Pooling also takes one sample
// without the first axis.

#include <tenon/tensor.hpp>

namespace tenon {

struct MaxPoolOptions {
  PerAxis stride{};     ///< By default, the kernel size.
  PerAxis padding = 0;  ///< At most half of the window.
  PerAxis dilation = 1;
  bool ceil_mode = false;  ///< Keeps a last window that reaches past the padding.
};

/// The gradient goes to the first of equal maxima.
TENON_API Tensor max_pool1d(const Tensor& x, const PerAxis& kernel_size, const MaxPoolOptions& options = {});
TENON_API Tensor max_pool2d(const Tensor& x, const PerAxis& kernel_size, const MaxPoolOptions& options = {});

struct AvgPoolOptions {
  PerAxis stride{};
  PerAxis padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
  std::optional<std::int64_t> divisor_override{};
};

TENON_API Tensor avg_pool1d(const Tensor& x, const PerAxis& kernel_size, const AvgPoolOptions& options = {});
TENON_API Tensor avg_pool2d(const Tensor& x, const PerAxis& kernel_size, const AvgPoolOptions& options = {});

/// Output i of n is the mean of the inputs from floor(i * size / n) up to ceil((i + 1) * size / n).
TENON_API Tensor adaptive_avg_pool1d(const Tensor& x, const PerAxis& output_size);
TENON_API Tensor adaptive_avg_pool2d(const Tensor& x, const PerAxis& output_size);

/// `Linear` is for three axes, and `Bilinear` for four.
enum class InterpolateMode : std::uint8_t { Nearest, Linear, Bilinear };

/// A factor for each spatial axis, in braces, or one for them all.
struct ScaleFactors : std::vector<double> {
  ScaleFactors() = default;
  ScaleFactors(double factor) : vector{factor} {}
  ScaleFactors(std::initializer_list<double> factors) : vector(factors) {}
};

struct InterpolateOptions {
  PerAxis size{};  ///< Give either this or the next.
  ScaleFactors scale_factor{};
  InterpolateMode mode = InterpolateMode::Nearest;
  bool align_corners = false;  ///< Not for `Nearest`.
};

/// Resamples to a larger or smaller size, without antialiasing.
TENON_API Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

}  // namespace tenon
