// The pooling and upsampling modules.

#include <tenon/nn/pooling.hpp>

#include "core/fail.hpp"
#include "ops/images.hpp"

namespace tenon::nn {

using namespace detail;

namespace {

template <class Options>
std::string describe_pool(const char* layer, int spatial_axes, const PerAxis& kernel_size, const PerAxis& dilation,
                          const Options& options) {
  const PerAxis& stride = options.stride.empty() ? kernel_size : options.stride;
  checked_window(layer, spatial_axes, kernel_size, stride, options.padding, dilation);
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
  per_axis(layer, "output_size", output_size, spatial_axes, 1);
  return text("{}(output_size={})", layer, output_size);
}

std::string describe_upsample(const InterpolateOptions& options) {
  const ScaleFactors& factors = options.scale_factor;
  if (options.size.empty() == factors.empty()) fail<ValueError>("Upsample: give either size or scale_factor");
  std::string amount = text("size={}", options.size);
  if (factors.size() == 1) amount = text("scale_factor={}", factors.front());
  if (factors.size() > 1) amount = text("scale_factor=[{}, {}]", factors.front(), factors.back());
  constexpr std::array modes{"nearest", "linear", "bilinear"};
  return text("Upsample({}, mode={}, align_corners={})", amount, modes.at(static_cast<std::size_t>(options.mode)),
              options.align_corners);
}

}  // namespace

MaxPool1d::MaxPool1d(const PerAxis& kernel_size, const MaxPoolOptions& options)
    : Module(describe_pool("MaxPool1d", 1, kernel_size, options)), kernel_size_(kernel_size), options_(options) {}

MaxPool2d::MaxPool2d(const PerAxis& kernel_size, const MaxPoolOptions& options)
    : Module(describe_pool("MaxPool2d", 2, kernel_size, options)), kernel_size_(kernel_size), options_(options) {}

AvgPool1d::AvgPool1d(const PerAxis& kernel_size, const AvgPoolOptions& options)
    : Module(describe_pool("AvgPool1d", 1, kernel_size, options)), kernel_size_(kernel_size), options_(options) {}

AvgPool2d::AvgPool2d(const PerAxis& kernel_size, const AvgPoolOptions& options)
    : Module(describe_pool("AvgPool2d", 2, kernel_size, options)), kernel_size_(kernel_size), options_(options) {}

AdaptiveAvgPool1d::AdaptiveAvgPool1d(const PerAxis& output_size)
    : Module(describe_adaptive_pool("AdaptiveAvgPool1d", 1, output_size)), output_size_(output_size) {}

AdaptiveAvgPool2d::AdaptiveAvgPool2d(const PerAxis& output_size)
    : Module(describe_adaptive_pool("AdaptiveAvgPool2d", 2, output_size)), output_size_(output_size) {}

Upsample::Upsample(const InterpolateOptions& options) : Module(describe_upsample(options)), options_(options) {}

}  // namespace tenon::nn
