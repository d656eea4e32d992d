// The pooling and upsampling modules.

#include <tenon/nn/pooling.hpp>

#include "core/fail.hpp"
#include "ops/images.hpp"

#include <tenon/ops/shapes.hpp>

#include <fmt/ranges.h>

namespace tenon::nn {

using namespace detail;

namespace {

template <class Options>
std::string describe_pool(const char* layer, int spatial_axes, const PerAxis& kernel_size, const PerAxis& dilation,
                          const Options& options) {
  const PerAxis& stride = options.stride.empty() ? kernel_size : options.stride;
  each_axis(layer, "kernel size", kernel_size, spatial_axes, 1);
  each_axis(layer, "stride", stride, spatial_axes, 1);
  each_axis(layer, "padding", options.padding, spatial_axes, 0);
  each_axis(layer, "dilation", dilation, spatial_axes, 1);
  return text("{}(kernel_size={}, stride={}, padding={}, ceil_mode={}", layer, kernel_size, stride, options.padding,
              options.ceil_mode);
}

std::string describe_pool(const char* layer, int spatial_axes, const PerAxis& size, const MaxPoolOptions& options) {
  return describe_pool(layer, spatial_axes, size, options.dilation, options) + text(", dilation={})", options.dilation);
}

std::string describe_pool(const char* layer, int spatial_axes, const PerAxis& size, const AvgPoolOptions& options) {
  return describe_pool(layer, spatial_axes, size, 1, options) +
         (options.divisor_override ? text(", divisor_override={})", *options.divisor_override)
                                   : text(", count_include_pad={})", options.count_include_pad));
}

std::string describe_adaptive_pool(const char* layer, int spatial_axes, const PerAxis& output_size) {
  each_axis(layer, "output_size", output_size, spatial_axes, 1);
  return text("{}(output_size={})", layer, output_size);
}

std::string describe_upsample(const InterpolateOptions& options) {
  const ScaleFactors& factors = options.scale_factor;
  if (options.size.empty() == factors.empty()) fail<ValueError>("Upsample: give either size or scale_factor");
  std::string amount = text("size={}", options.size);
  if (factors.size() == 1) amount = text("scale_factor={}", factors.front());
  if (factors.size() > 1) {
    // Not by `fmt::join`, in which GCC 12 wrongly finds an overflow.
    amount = text("scale_factor=[{}", factors[0]);
    for (std::size_t i = 1; i < factors.size(); ++i) amount += text(", {}", factors[i]);
    amount += ']';
  }
  constexpr std::array modes{"nearest", "linear", "bilinear", "trilinear", "bicubic", "area", "nearest-exact"};
  return text("Upsample({}, mode={}, align_corners={})", amount, modes.at(static_cast<std::size_t>(options.mode)),
              options.align_corners);
}

}  // namespace

MaxPool1d::MaxPool1d(const PerAxis& kernel_size, const MaxPoolOptions& options)
    : Functional(describe_pool("MaxPool1d", 1, kernel_size, options),
                 [=](const Tensor& x) { return max_pool1d(x, kernel_size, options); }) {}

MaxPool2d::MaxPool2d(const PerAxis& kernel_size, const MaxPoolOptions& options)
    : Functional(describe_pool("MaxPool2d", 2, kernel_size, options),
                 [=](const Tensor& x) { return max_pool2d(x, kernel_size, options); }) {}

MaxPool3d::MaxPool3d(const PerAxis& kernel_size, const MaxPoolOptions& options)
    : Functional(describe_pool("MaxPool3d", 3, kernel_size, options),
                 [=](const Tensor& x) { return max_pool3d(x, kernel_size, options); }) {}

AvgPool1d::AvgPool1d(const PerAxis& kernel_size, const AvgPoolOptions& options)
    : Functional(describe_pool("AvgPool1d", 1, kernel_size, options),
                 [=](const Tensor& x) { return avg_pool1d(x, kernel_size, options); }) {}

AvgPool2d::AvgPool2d(const PerAxis& kernel_size, const AvgPoolOptions& options)
    : Functional(describe_pool("AvgPool2d", 2, kernel_size, options),
                 [=](const Tensor& x) { return avg_pool2d(x, kernel_size, options); }) {}

AvgPool3d::AvgPool3d(const PerAxis& kernel_size, const AvgPoolOptions& options)
    : Functional(describe_pool("AvgPool3d", 3, kernel_size, options),
                 [=](const Tensor& x) { return avg_pool3d(x, kernel_size, options); }) {}

AdaptiveAvgPool1d::AdaptiveAvgPool1d(const PerAxis& output_size)
    : Functional(describe_adaptive_pool("AdaptiveAvgPool1d", 1, output_size),
                 [=](const Tensor& x) { return adaptive_avg_pool1d(x, output_size); }) {}

AdaptiveAvgPool2d::AdaptiveAvgPool2d(const PerAxis& output_size)
    : Functional(describe_adaptive_pool("AdaptiveAvgPool2d", 2, output_size),
                 [=](const Tensor& x) { return adaptive_avg_pool2d(x, output_size); }) {}

AdaptiveAvgPool3d::AdaptiveAvgPool3d(const PerAxis& output_size)
    : Functional(describe_adaptive_pool("AdaptiveAvgPool3d", 3, output_size),
                 [=](const Tensor& x) { return adaptive_avg_pool3d(x, output_size); }) {}

AdaptiveMaxPool1d::AdaptiveMaxPool1d(const PerAxis& output_size)
    : Functional(describe_adaptive_pool("AdaptiveMaxPool1d", 1, output_size),
                 [=](const Tensor& x) { return adaptive_max_pool1d(x, output_size); }) {}

AdaptiveMaxPool2d::AdaptiveMaxPool2d(const PerAxis& output_size)
    : Functional(describe_adaptive_pool("AdaptiveMaxPool2d", 2, output_size),
                 [=](const Tensor& x) { return adaptive_max_pool2d(x, output_size); }) {}

AdaptiveMaxPool3d::AdaptiveMaxPool3d(const PerAxis& output_size)
    : Functional(describe_adaptive_pool("AdaptiveMaxPool3d", 3, output_size),
                 [=](const Tensor& x) { return adaptive_max_pool3d(x, output_size); }) {}

Upsample::Upsample(const InterpolateOptions& options)
    : Functional(describe_upsample(options), [=](const Tensor& x) { return interpolate(x, options); }) {}

PixelShuffle::PixelShuffle(std::int64_t factor)
    : Functional(text("PixelShuffle({})", factor), [=](const Tensor& x) { return pixel_shuffle(x, factor); }) {}

PixelUnshuffle::PixelUnshuffle(std::int64_t factor)
    : Functional(text("PixelUnshuffle({})", factor), [=](const Tensor& x) { return pixel_unshuffle(x, factor); }) {}

Unfold::Unfold(const PerAxis& kernel_size, const FoldOptions& options)
    : Functional(text("Unfold(kernel_size={})", kernel_size),
                 [=](const Tensor& x) { return unfold(x, kernel_size, options); }) {}

Fold::Fold(const PerAxis& output_size, const PerAxis& kernel_size, const FoldOptions& options)
    : Functional(text("Fold(output_size={}, kernel_size={})", output_size, kernel_size),
                 [=](const Tensor& x) { return fold(x, output_size, kernel_size, options); }) {}

}  // namespace tenon::nn
