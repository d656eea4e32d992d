#pragma once

// Ops that change the size of [N, C, L], [N, C, H, W] or [N, C, D, H, W], and keep its memory format. Pooling also
// takes one sample without the first axis.

#include <tenon/ops/reductions.hpp>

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
TENON_API Tensor max_pool3d(const Tensor& x, const PerAxis& kernel_size, const MaxPoolOptions& options = {});
/// Also gives the row-major position of each maximum within its channel.
TENON_API ValuesAndIndices max_pool1d_with_indices(const Tensor& x, const PerAxis& kernel_size,
                                                   const MaxPoolOptions& options = {});
TENON_API ValuesAndIndices max_pool2d_with_indices(const Tensor& x, const PerAxis& kernel_size,
                                                   const MaxPoolOptions& options = {});
TENON_API ValuesAndIndices max_pool3d_with_indices(const Tensor& x, const PerAxis& kernel_size,
                                                   const MaxPoolOptions& options = {});

struct AvgPoolOptions {
  PerAxis stride{};
  PerAxis padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
  std::optional<std::int64_t> divisor_override{};
};

TENON_API Tensor avg_pool1d(const Tensor& x, const PerAxis& kernel_size, const AvgPoolOptions& options = {});
TENON_API Tensor avg_pool2d(const Tensor& x, const PerAxis& kernel_size, const AvgPoolOptions& options = {});
TENON_API Tensor avg_pool3d(const Tensor& x, const PerAxis& kernel_size, const AvgPoolOptions& options = {});

/// Output i of n is the mean of the inputs from floor(i * size / n) up to ceil((i + 1) * size / n).
TENON_API Tensor adaptive_avg_pool1d(const Tensor& x, const PerAxis& output_size);
TENON_API Tensor adaptive_avg_pool2d(const Tensor& x, const PerAxis& output_size);
TENON_API Tensor adaptive_avg_pool3d(const Tensor& x, const PerAxis& output_size);
/// The maxima of the same ranges.
TENON_API Tensor adaptive_max_pool1d(const Tensor& x, const PerAxis& output_size);
TENON_API Tensor adaptive_max_pool2d(const Tensor& x, const PerAxis& output_size);
TENON_API Tensor adaptive_max_pool3d(const Tensor& x, const PerAxis& output_size);
/// With indices as those of `max_pool2d_with_indices`.
TENON_API ValuesAndIndices adaptive_max_pool1d_with_indices(const Tensor& x, const PerAxis& output_size);
TENON_API ValuesAndIndices adaptive_max_pool2d_with_indices(const Tensor& x, const PerAxis& output_size);
TENON_API ValuesAndIndices adaptive_max_pool3d_with_indices(const Tensor& x, const PerAxis& output_size);

/// `Linear` is for three axes, `Bilinear` and `Bicubic` for four, and `Trilinear` for five.
enum class InterpolateMode : std::uint8_t { Nearest, Linear, Bilinear, Trilinear, Bicubic, Area, NearestExact };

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
  bool align_corners = false;  ///< Only for the linear modes and `Bicubic`.
  bool antialias = false;  ///< For `Bilinear` and `Bicubic`: the filter widens as the image shrinks, as Pillow's does.
};

/// Resamples to a larger or smaller size.
TENON_API Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

enum class GridPadding : std::uint8_t { Zeros, Border, Reflection };
struct GridSampleOptions {
  InterpolateMode mode = InterpolateMode::Bilinear;  ///< For volumes too; or `Nearest`, or for images `Bicubic`.
  GridPadding padding_mode = GridPadding::Zeros;
  bool align_corners = false;
};
/// Samples [N, C, H, W] at the points of [N, OH, OW, 2], or a volume at those of [N, OD, OH, OW, 3]. A point has the
/// last axis's coordinate first, and -1 and 1 are the edges.
TENON_API Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options = {});

struct AffineGridOptions {
  bool align_corners = false;
};
/// The grid that the matrices [N, 2, 3] or [N, 3, 4] make of the pixels of a result of shape `size`.
TENON_API Tensor affine_grid(const Tensor& theta, const Shape& size, const AffineGridOptions& options = {});

}  // namespace tenon
