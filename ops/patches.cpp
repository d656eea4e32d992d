// Windows as copies: `unfold` and `fold`, and convolutions of volumes, which may unfold their depth into channels.

#include "autograd/aliasing.hpp"
#include "ops/composition.hpp"
#include "ops/convolution.hpp"

#include <tenon/ops/indexing.hpp>
#include <tenon/ops/views.hpp>

namespace tenon {

using namespace detail;

namespace {

/// The windows along one axis of a convolution's options, and the zeros or outputs that it adds on the far side.
template <class Options>
std::pair<WindowAxis, std::int64_t> axis_window(const char* op, int spatial_axes, int axis, const Shape& kernel_size,
                                                Options options) {
  const auto only = [&](const char* name, const Shape& numbers, int least) {
    return PerAxis(each_axis(op, name, numbers, spatial_axes, least)[axis]);
  };
  options.stride = only("stride", options.stride, 1);
  options.dilation = only("dilation", options.dilation, 1);
  if constexpr (std::is_same_v<Options, ConvOptions>) {
    if (!options.padding.is_same()) options.padding = only("padding", options.padding, 0);
  } else {
    options.padding = only("padding", options.padding, 0);
    options.output_padding = only("output_padding", options.output_padding, 0);
  }
  const ConvWindow settings = conv_window(op, 1, only("kernel size", kernel_size, 1), options);
  return {settings.window.along, settings.extra[1]};
}

PerAxis of_planes(const Shape& numbers) {
  return numbers.size() == 1 ? PerAxis(numbers[0]) : PerAxis{numbers[1], numbers[2]};
}

/// The checked input of a convolution of volumes, with a batch axis.
Tensor volumes_for(const char* op, const Tensor& x, const Tensor& weight, const Tensor& bias, std::int64_t groups,
                   bool is_transposed) {
  check_image(op, x, 3);
  require_floating(op, x.dtype());
  if (weight.dim() != 5) fail<ShapeError>("{}: weight {} must have 5 axes", op, weight.shape());
  const std::int64_t grouped = weight.size(1) * each_axis(op, "groups", {groups}, 1, 1)[0];
  const auto [in, out] = is_transposed ? std::pair(weight.size(0), grouped) : std::pair(grouped, weight.size(0));
  if (x.size(-4) != in || weight.size(0) % groups != 0) {
    fail<ShapeError>("{}: input {} has {} channels, which weight {} in {} groups does not fit", op, x.shape(),
                     x.size(-4), weight.shape(), groups);
  }
  if (bias.defined() && bias.shape() != Shape{out}) {
    fail<ShapeError>("{}: bias {} does not match the {} output channels of weight {}", op, bias.shape(), out,
                     weight.shape());
  }
  return autocast_lowered(x.dim() == 4 ? x.unsqueeze(0) : x);
}

/// With the bias, and without a batch axis unless `x` has one. Undefined if the depth has to be unfolded.
template <class Options>
Tensor convolved_whole(const char* op, const Tensor& x, const Tensor& volumes, const Tensor& weight, const Tensor& bias,
                       const Options& options, const Shape& shape) {
  constexpr bool is_transposed = std::is_same_v<Options, ConvTransposeOptions>;
  Window window{.groups = static_cast<std::int32_t>(options.groups)};
  for (int axis = 0; WindowAxis * settings : {&window.deep, &window.down, &window.along}) {
    const auto [found, extra] = axis_window(op, 3, axis++, spliced(weight.shape(), 0, 2, {}), options);
    if (!is_transposed && extra > 0) return {};
    *settings = found;
  }
  Tensor result = convolve_volumes(op, window, volumes, autocast_lowered(weight), shape, is_transposed);
  if (!result.defined()) return result;
  if (bias.defined()) {
    const Tensor addend = autocast_lowered(bias);
    require_same_dtype(op, result, addend);
    result = result + aligned_at(addend, 1, 5);
  }
  return x.dim() == 4 ? result.squeeze(0) : result;
}

[[noreturn]] void fail_without_output(const char* op, const Tensor& x, const Tensor& weight) {
  fail<ShapeError>("{}: input {} leaves no output with weight {} and these options", op, x.shape(), weight.shape());
}

/// Where the taps of each window lie in padded, contiguous images, as [N, C, taps down, taps along, rows, columns].
struct PatchLayout {
  PatchLayout(const char* op, const Shape& images, const Shape& kernel_size, const FoldOptions& options)
      : window(checked_window(op, 2, kernel_size, options.stride, options.padding, options.dilation)),
        padded{images[0], images[1], images[2] + 2 * std::int64_t{window.down.padding},
               images[3] + 2 * std::int64_t{window.along.padding}} {
    const WindowAxis& down = window.down;
    const WindowAxis& along = window.along;
    const Shape shape{
        images[0], images[1], down.size, along.size, window_count(down, images[2]), window_count(along, images[3])};
    if (shape[4] < 1 || shape[5] < 1)
      fail<ShapeError>("{}: images {} have no window with {}", op, images, window_text(window, 2));
    checked_count(op, padded);
    checked_count(op, shape);
    const Strides steps = contiguous_strides(padded);
    region = View::positions(
        shape, {steps[0], steps[1], steps[2] * down.dilation, along.dilation, steps[2] * down.stride, along.stride});
    columns = {shape[0], shape[1] * shape[2] * shape[3], shape[4] * shape[5]};
  }

  /// -1 takes the padding off.
  Shape widths(std::int64_t sign) const {
    return {sign * window.along.padding, sign * window.along.padding, sign * window.down.padding,
            sign * window.down.padding};
  }

  Window window;
  Shape padded;
  View region;
  Shape columns;
};

}  // namespace

Shape detail::conv_pad_widths(const char* op, int spatial_axes, const Shape& kernel_size, const ConvOptions& options) {
  Shape widths;
  for (int axis = spatial_axes; axis-- > 0;) {
    const auto [window, extra] = axis_window(op, spatial_axes, axis, kernel_size, options);
    widths.append(Shape{window.padding, window.padding + extra});
  }
  return widths;
}

void detail::check_conv_options(const char* op, int spatial_axes, const Shape& kernel_size,
                                const ConvTransposeOptions& options) {
  for (int axis = 0; axis < spatial_axes; ++axis) axis_window(op, spatial_axes, axis, kernel_size, options);
}

Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  const char* const op = "conv3d";
  Tensor volumes = volumes_for(op, x, weight, bias, options.groups, false);
  const Shape kernel_size = spliced(weight.shape(), 0, 2, {});
  const auto count_along = [&](int axis) {
    const auto [window, extra] = axis_window(op, 3, axis, kernel_size, options);
    return window_count(window, volumes.size(2 + axis) + extra);
  };
  const std::int64_t planes = count_along(0);
  const Shape shape{volumes.size(0), weight.size(0), planes, count_along(1), count_along(2)};
  if (std::min({planes, shape[3], shape[4]}) < 1) fail_without_output(op, x, weight);
  checked_count(op, shape);
  if (Tensor whole = convolved_whole(op, x, volumes, weight, bias, options, shape); whole.defined()) return whole;

  const auto [depth, extra] = axis_window(op, 3, 0, kernel_size, options);
  if (depth.padding + extra > 0) volumes = pad(volumes, {0, 0, 0, 0, depth.padding, depth.padding + extra});
  TensorList taps;
  for (std::int64_t tap = 0; tap < depth.size; ++tap) {
    const std::int64_t first = tap * depth.dilation;
    taps.push_back(volumes.slice(2, first, first + (planes - 1) * depth.stride + 1, depth.stride).transpose(1, 2));
  }
  const ConvPadding padding = options.padding.is_same() ? options.padding : ConvPadding(of_planes(options.padding));
  const Tensor images = conv2d(stack(taps, 3).flatten(2, 3).flatten(0, 1), weight.flatten(1, 2), bias,
                               {of_planes(options.stride), padding, of_planes(options.dilation), options.groups});
  const Tensor result = as_contiguous(images.unflatten(0, {volumes.size(0), planes}).transpose(1, 2));
  return x.dim() == 4 ? result.squeeze(0) : result;
}

Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  const char* const op = "conv_transpose3d";
  const Tensor volumes = volumes_for(op, x, weight, bias, options.groups, true);
  const Shape kernel_size = spliced(weight.shape(), 0, 2, {});
  Shape shape{volumes.size(0), weight.size(1) * options.groups};
  for (int axis = 0; axis < 3; ++axis) {
    const auto [window, extra] = axis_window(op, 3, axis, kernel_size, options);
    shape.push_back((volumes.size(2 + axis) - 1) * window.stride - 2 * std::int64_t{window.padding} +
                    window_span(window) + extra);
    if (shape.back() < 1) fail_without_output(op, x, weight);
  }
  checked_count(op, shape);
  if (Tensor whole = convolved_whole(op, x, volumes, weight, bias, options, shape); whole.defined()) return whole;

  // Each plane gives one plane for each tap of the depth, and those that coincide are added.
  const WindowAxis depth = axis_window(op, 3, 0, kernel_size, options).first;
  const Tensor images =
      conv_transpose2d(volumes.transpose(1, 2).flatten(0, 1), weight.flatten(1, 2), {},
                       {of_planes(options.stride), of_planes(options.padding), of_planes(options.output_padding),
                        options.groups, of_planes(options.dilation)});
  const Shape uncut = with_size(shape, 2, shape[2] + 2 * std::int64_t{depth.padding});
  checked_count(op, uncut);
  const Strides steps = contiguous_strides(uncut);
  const View region = View::positions({shape[0], volumes.size(2), shape[1], depth.size, shape[3] * shape[4]},
                                      {steps[0], steps[2] * depth.stride, steps[1], steps[2] * depth.dilation, 1});
  Tensor result = placed(reshaped(images, region.shape), {region}, uncut).narrow(2, depth.padding, shape[2]);
  if (bias.defined()) require_same_dtype(op, images, autocast_lowered(bias));
  result = as_contiguous(bias.defined() ? result + aligned_at(autocast_lowered(bias), 1, 5) : result);
  return x.dim() == 4 ? result.squeeze(0) : result;
}

Tensor unfold(const Tensor& x, const PerAxis& kernel_size, const FoldOptions& options) {
  const ImageBatch batch("unfold", x, 2);
  const PatchLayout layout("unfold", batch.images.shape(), kernel_size, options);
  const Tensor patches =
      as_contiguous(pad(batch.images, layout.widths(1))).as_strided(layout.region.shape, layout.region.strides);
  const Tensor columns = reshaped(patches, layout.columns);
  return batch.restored(view_of(columns).storage == view_of(patches).storage ? as_contiguous(cloned(columns))
                                                                             : columns);
}

Tensor fold(const Tensor& x, const PerAxis& output_size, const PerAxis& kernel_size, const FoldOptions& options) {
  const char* const op = "fold";
  if (x.dim() != 2 && x.dim() != 3)
    fail<ShapeError>("{}: input {} must be [N, C * taps, windows], or one sample", op, x.shape());
  const Tensor columns = x.dim() == 2 ? x.unsqueeze(0) : x;
  const Shape size = each_axis(op, "output_size", output_size, 2, 1);
  const std::int64_t taps = element_count(each_axis(op, "kernel size", kernel_size, 2, 1));
  const PatchLayout layout(op, {columns.size(0), columns.size(1) / taps, size[0], size[1]}, kernel_size, options);
  if (columns.shape() != layout.columns) {
    fail<ShapeError>("{}: input {} must have a multiple of {} rows, and {} columns, for output_size {}", op, x.shape(),
                     taps, layout.columns[2], size);
  }
  const Tensor images =
      pad(placed(reshaped(columns, layout.region.shape), {layout.region}, layout.padded), layout.widths(-1));
  return x.dim() == 2 ? images.squeeze(0) : images;
}

}  // namespace tenon
