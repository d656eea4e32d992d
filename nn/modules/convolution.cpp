// The convolution modules, and their initial weights.

#include <tenon/nn/convolution.hpp>

#include "nn/modules/construction.hpp"
#include "ops/composition.hpp"
#include "ops/convolution.hpp"

#include <cmath>

namespace tenon::nn {

using namespace detail;

namespace {

const char* conv_name(int spatial_axes) { return std::array{"Conv1d", "Conv2d", "Conv3d"}.at(spatial_axes - 1); }
const char* transpose_name(int spatial_axes) {
  return std::array{"ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"}.at(spatial_axes - 1);
}

tenon::ConvOptions op_options(const ConvOptions& options) {
  return {options.stride, options.padding, options.dilation, options.groups};
}

tenon::ConvTransposeOptions op_options(const ConvTransposeOptions& options) {
  return {options.stride, options.padding, options.output_padding, options.groups, options.dilation};
}

/// The part of a description that both kinds share. It comes first, so it makes the checks.
template <class Options>
std::string describe_conv(const char* layer, int spatial_axes, std::int64_t in_channels, std::int64_t out_channels,
                          const PerAxis& kernel_size, const Options& options) {
  if constexpr (std::is_same_v<Options, ConvOptions>) {
    conv_pad_widths(layer, spatial_axes, kernel_size, op_options(options));
  } else {
    check_conv_options(layer, spatial_axes, kernel_size, op_options(options));
  }
  require_layer_size(layer, "in_channels", in_channels);
  require_layer_size(layer, "out_channels", out_channels);
  if (in_channels % options.groups != 0 || out_channels % options.groups != 0) {
    fail<ValueError>("{}: in_channels {} and out_channels {} must both divide into {} groups", layer, in_channels,
                     out_channels, options.groups);
  }
  return text("{}({}, {}, kernel_size={}, stride={}, dilation={}, groups={}, bias={}", layer, in_channels, out_channels,
              kernel_size, options.stride, options.dilation, options.groups, options.bias);
}

std::string describe_padding(const ConvOptions& options) {
  constexpr std::array modes{"", ", padding_mode=reflect", ", padding_mode=replicate", ", padding_mode=circular"};
  return text(", padding={}{})", options.padding.is_same() ? "same" : to_string(options.padding),
              modes.at(static_cast<std::size_t>(options.padding_mode)));
}

Shape conv_weight_shape(Shape channels, int spatial_axes, const PerAxis& kernel_size) {
  channels.append(each_axis("Conv", "kernel size", kernel_size, spatial_axes, 1));
  return channels;
}

double conv_bound(const Shape& weight) {
  double fan_in = 1;
  for (std::size_t axis = 1; axis < weight.size(); ++axis) fan_in *= static_cast<double>(weight[axis]);
  return 1 / std::sqrt(fan_in);
}

}  // namespace

ConvBase::ConvBase(int spatial_axes, std::int64_t in_channels, std::int64_t out_channels, const PerAxis& kernel_size,
                   const ConvOptions& options)
    : UnaryModule(
          describe_conv(conv_name(spatial_axes), spatial_axes, in_channels, out_channels, kernel_size, options) +
          describe_padding(options)),
      options_(options) {
  const ParameterMaker make(conv_name(spatial_axes), options);
  const Shape shape = conv_weight_shape({out_channels, in_channels / options.groups}, spatial_axes, kernel_size);
  weight = register_parameter("weight", make.uniform(shape, conv_bound(shape)));
  bias = register_parameter("bias", options.bias ? make.uniform({out_channels}, conv_bound(shape)) : Tensor());
}

Tensor ConvBase::forward(const Tensor& x) const {
  const int spatial_axes = static_cast<int>(weight.dim()) - 2;
  const auto convolve = std::array{conv1d, conv2d, conv3d}.at(spatial_axes - 1);
  tenon::ConvOptions options = op_options(options_);
  if (options_.padding_mode == PadMode::Constant) return convolve(x, weight, bias, options);

  const Shape widths =
      conv_pad_widths(conv_name(spatial_axes), spatial_axes, spliced(weight.shape(), 0, 2, {}), options);
  options.padding = {};
  const Tensor padded = pad(x, widths, {.mode = options_.padding_mode});
  return convolve(format_of(x) == channels_last ? padded.to(channels_last) : padded, weight, bias, options);
}

ConvTransposeBase::ConvTransposeBase(int spatial_axes, std::int64_t in_channels, std::int64_t out_channels,
                                     const PerAxis& kernel_size, const ConvTransposeOptions& options)
    : UnaryModule(
          describe_conv(transpose_name(spatial_axes), spatial_axes, in_channels, out_channels, kernel_size, options) +
          text(", padding={}, output_padding={})", options.padding, options.output_padding)),
      options_(op_options(options)) {
  const ParameterMaker make(transpose_name(spatial_axes), options);
  const Shape shape = conv_weight_shape({in_channels, out_channels / options.groups}, spatial_axes, kernel_size);
  weight = register_parameter("weight", make.uniform(shape, conv_bound(shape)));
  bias = register_parameter("bias", options.bias ? make.uniform({out_channels}, conv_bound(shape)) : Tensor());
}

Tensor ConvTransposeBase::forward(const Tensor& x) const {
  return std::array{conv_transpose1d, conv_transpose2d, conv_transpose3d}.at(weight.dim() - 3)(x, weight, bias,
                                                                                               options_);
}

}  // namespace tenon::nn
