// Convolution, pooling and resampling. An op's number of spatial axes is the digit in its name.

#include "interop/exported/operators/images.hpp"

#include "interop/exported/operator.hpp"
#include "ops/composition.hpp"

#include <tenon/ops/convolution.hpp>
#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/pooling.hpp>
#include <tenon/ops/views.hpp>

#include <cmath>

namespace tenon::detail::exported {
namespace {

/// The one of three functions that is for so many spatial axes.
template <class Function>
Function for_rank(std::int64_t rank, Function one, Function two, Function three) {
  return rank == 1 ? one : rank == 2 ? two : three;
}

std::int64_t spatial_rank(const Call& c) {
  const std::string& name = c.node().target;
  return name[name.find_first_of("123")] - '0';
}

ValuesAndIndices max_pooled(const Call& c) {
  const MaxPoolOptions options{c.per_axis(2), c.per_axis(3), c.per_axis(4), c.flag(5)};
  if (!c.uses(1)) return {for_rank(spatial_rank(c), max_pool1d, max_pool2d, max_pool3d)(c[0], c.per_axis(1), options)};
  return for_rank(spatial_rank(c), max_pool1d_with_indices, max_pool2d_with_indices, max_pool3d_with_indices)(
      c[0], c.per_axis(1), options);
}

Tensor average_pooled(const Call& c) {
  return for_rank(spatial_rank(c), avg_pool1d, avg_pool2d, avg_pool3d)(
      c[0], c.per_axis(1), {c.per_axis(2), c.per_axis(3), c.flag(4), c.flag(5), c.maybe_integer(6)});
}

ValuesAndIndices adaptive_maxima(const Call& c) {
  const std::int64_t rank = spatial_rank(c);
  if (!c.uses(1))
    return {for_rank(rank, adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d)(c[0], c.per_axis(1))};
  return for_rank(rank, adaptive_max_pool1d_with_indices, adaptive_max_pool2d_with_indices,
                  adaptive_max_pool3d_with_indices)(c[0], c.per_axis(1));
}

Tensor unpooled(const Call& c) {
  const Shape sizes = c.sizes(2);
  if (std::ssize(sizes) > c[0].dim()) c.refuse(2, "a size for each spatial axis");
  const std::int64_t first = c[0].dim() - std::ssize(sizes);
  const Tensor blank = c[0].new_zeros(spliced(c[0].shape(), first, sizes.size(), sizes));
  return scatter(blank.flatten(first), -1, c[1].flatten(first), c[0].flatten(first)).reshape_as(blank);
}

/// Takes `self output_size align_corners scale_factors`, or in place of the last, a scale for each axis.
InterpolateOptions resampling(const Call& c, InterpolateMode mode) {
  InterpolateOptions options{.mode = mode, .align_corners = c.flag(2)};
  for (std::size_t i = 3; i < c.size(); ++i) {
    for (const double scale : c.reals(i)) options.scale_factor.push_back(scale);
  }
  if (!c.has(1)) return options;
  // A scale comes with the size that it gives, and then decides where the samples lie.
  const PerAxis size = c.per_axis(1);
  bool scales_fit = options.scale_factor.size() == size.size();
  for (std::size_t axis = 0; scales_fit && axis < size.size(); ++axis) {
    const auto length = static_cast<double>(c[0].size(static_cast<std::int64_t>(axis) + 2));
    scales_fit = std::floor(length * options.scale_factor[axis]) == static_cast<double>(size[axis]);
  }
  if (!scales_fit && !options.scale_factor.empty() && !options.align_corners) c.refuse(1, "what the scales give");
  return scales_fit ? options : InterpolateOptions{size, {}, mode, options.align_corners};
}

Tensor upsampled(const Call& c, InterpolateMode mode, bool antialias = false) {
  InterpolateOptions options = resampling(c, mode);
  options.antialias = antialias;
  const bool is_nearest = mode == InterpolateMode::Nearest || mode == InterpolateMode::NearestExact;
  if (is_nearest || c[0].dtype() != uint8) return interpolate(c[0], options);
  return clamp(round(interpolate(c[0].to(float32), options)), 0, 255);
}

FoldOptions fold_options(const Call& c) { return {c.per_axis(2), c.per_axis(3), c.per_axis(4)}; }

}  // namespace

Tensor convolved(const Call& c, const Tensor& x, const Tensor& weight, const Tensor& bias, bool is_transposed) {
  const std::int64_t rank = weight.dim() - 2;
  if (is_transposed) {
    return for_rank(rank, conv_transpose1d, conv_transpose2d, conv_transpose3d)(
        x, weight, bias, {c.per_axis(3), c.per_axis(4), c.per_axis(7), c.integer(6), c.per_axis(5)});
  }
  const ConvPadding padding = c.is_text(4) ? ConvPadding(c.text(4).c_str()) : ConvPadding(c.per_axis(4));
  return for_rank(rank, conv1d, conv2d, conv3d)(x, weight, bias, {c.per_axis(3), padding, c.per_axis(5), c.integer(6)});
}

Tensor sampled_on_grid(const Call& c, const Tensor& x, const Tensor& grid) {
  constexpr std::array modes{InterpolateMode::Bilinear, InterpolateMode::Nearest, InterpolateMode::Bicubic};
  return grid_sample(x, grid,
                     {modes[c.choice<std::size_t>(2, {"bilinear", "nearest", "bicubic"})],
                      c.choice<GridPadding>(3, {"zeros", "border", "reflection"}), c.flag(4)});
}

Operators image_operators() {
  using enum InterpolateMode;
  constexpr const char* upsampling =
      "self|input output_size? align_corners=False scale_factors|scales? scales_d? scales_h? scales_w?";
  static constexpr Operator table[] = {
      {"conv1d conv2d conv3d _convolution_mode", "input weight bias? stride=1 padding=0 dilation=1 groups=1",
       [](Call& c) { return convolved(c, c[0], c[1], c[2], false); }},
      {"conv_transpose1d conv_transpose2d conv_transpose3d",
       "input weight bias? stride=1 padding=0 dilation=1 groups=1 output_padding=0",
       [](Call& c) { return convolved(c, c[0], c[1], c[2], true); }},
      {"convolution _convolution", "input weight bias? stride padding dilation groups output_padding transposed",
       [](Call& c) { return convolved(c, c[0], c[1], c[2], c.flag(8)); }},
      {"im2col", "self kernel_size dilation padding stride",
       [](Call& c) { return unfold(c[0], c.per_axis(1), fold_options(c)); }},
      {"col2im", "self kernel_size dilation padding stride output_size",
       [](Call& c) { return fold(c[0], c.per_axis(5), c.per_axis(1), fold_options(c)); }},

      {"max_pool1d max_pool2d max_pool3d max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices",
       "self kernel_size stride? padding=0 dilation=1 ceil_mode=False", [](Call& c) { return max_pooled(c); }},
      {"avg_pool1d avg_pool2d avg_pool3d",
       "self kernel_size stride? padding=0 ceil_mode=False count_include_pad=True divisor_override?",
       [](Call& c) { return average_pooled(c); }},
      {"adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d",
       "self output_size",
       [](Call& c) {
         return for_rank(spatial_rank(c), adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d)(c[0],
                                                                                                         c.per_axis(1));
       }},
      {"adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d", "self output_size",
       [](Call& c) { return adaptive_maxima(c); }},
      {"max_unpool2d max_unpool3d", "self indices output_size stride? padding?", [](Call& c) { return unpooled(c); }},

      {"upsample_nearest1d upsample_nearest2d upsample_nearest3d", upsampling,
       [](Call& c) { return upsampled(c, Nearest); }},
      {"_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d", upsampling,
       [](Call& c) { return upsampled(c, NearestExact); }},
      {"upsample_linear1d", upsampling, [](Call& c) { return upsampled(c, Linear); }},
      {"upsample_bilinear2d", upsampling, [](Call& c) { return upsampled(c, Bilinear); }},
      {"upsample_trilinear3d", upsampling, [](Call& c) { return upsampled(c, Trilinear); }},
      {"upsample_bicubic2d", upsampling, [](Call& c) { return upsampled(c, Bicubic); }},
      {"_upsample_bilinear2d_aa", upsampling, [](Call& c) { return upsampled(c, Bilinear, true); }},
      {"_upsample_bicubic2d_aa", upsampling, [](Call& c) { return upsampled(c, Bicubic, true); }},
      {"grid_sampler grid_sampler_2d grid_sampler_3d", "input grid interpolation_mode padding_mode align_corners",
       [](Call& c) { return sampled_on_grid(c, c[0], c.like_self(1)); }},
      {"affine_grid_generator", "theta size align_corners",
       [](Call& c) { return affine_grid(c[0], c.sizes(1), {c.flag(2)}); }},
  };
  return table;
}

}  // namespace tenon::detail::exported
