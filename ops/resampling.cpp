// Adaptive pooling and interpolation, which resize an image one axis at a time.

#include "autograd/core_ops.hpp"
#include "core/fail.hpp"
#include "ops/composition.hpp"
#include "ops/cubic.hpp"
#include "ops/elementwise.hpp"
#include "ops/images.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/maps.hpp>
#include <tenon/ops/pooling.hpp>

#include <cmath>

namespace tenon {

using namespace detail;

namespace {

struct AxisResize {
  std::int64_t axis;
  std::int64_t from;
  std::int64_t to;
  std::size_t number;  ///< Among the spatial axes.
};

/// Applies `resize` to each spatial axis, with the axes in the order of memory so that results keep the format.
template <class Resize>
Tensor resized(const char* op, const Tensor& images, const Shape& size, DType working_type, const Resize& resize) {
  const std::size_t first = images.shape().size() - size.size();
  checked_count(op, spliced(images.shape(), first, size.size(), size));
  const bool is_channels_last = first == 2 && size.size() == 2 && format_of(images) == channels_last;
  const Tensor start = is_channels_last ? images.permute({0, 2, 3, 1}) : images;
  Tensor x = cast(start, working_type);
  const auto resize_axis = [&](std::size_t number) {
    const auto axis = static_cast<std::int64_t>(number + (is_channels_last ? 1 : first));
    x = resize(x, AxisResize{axis, x.size(axis), size[number], number});
  };
  // Inner axes move the shortest runs of memory, so they go while the image is smallest.
  for (std::size_t number = 0; number < size.size(); ++number) {
    if (size[number] < images.shape()[first + number]) resize_axis(number);
  }
  for (std::size_t number = size.size(); number-- > 0;) {
    if (size[number] > images.shape()[first + number]) resize_axis(number);
  }
  x = x.is_same(start) ? cloned(x) : cast(as_contiguous(x), images.dtype());
  return is_channels_last ? x.permute({0, 3, 1, 2}) : x;
}

Shape with_axis_split(const Shape& shape, std::int64_t axis, std::int64_t outer, std::int64_t inner) {
  return spliced(shape, axis, 1, {outer, inner});
}

/// The range of each output along a new axis after `resize.axis`. A short range repeats its last element.
struct AdaptiveWindows {
  AdaptiveWindows(const Tensor& x, const AxisResize& resize) {
    const auto [axis, from, to, number] = resize;
    if (from % to == 0) {
      values = reshaped(x, with_axis_split(x.shape(), axis, to, from / to));
      return;
    }
    const std::int64_t longest = ceil_div(from, to) + 1;
    const Tensor scaled = arange(to, {.device = x.device()}).unsqueeze(1) * from;
    const Tensor end = floor_divide(scaled + (from + to - 1), to);
    const Tensor positions = floor_divide(scaled, to) + arange(longest, {.device = x.device()});
    values = reshaped(index_select(x, axis, minimum(positions, end - 1).flatten()),
                      with_axis_split(x.shape(), axis, to, longest));
    counts = aligned_at(positions < end, axis + 1, values.dim());
  }

  Tensor values;
  Tensor counts;  ///< False for the repeats; undefined if there are none.
};

Tensor adaptive_means(const Tensor& x, const AxisResize& resize) {
  const auto [values, counts] = AdaptiveWindows(x, resize);
  const std::int64_t window = resize.axis + 1 - values.dim();
  return counts.defined() ? where(counts, values, 0).sum(window) / counts.sum(window) : values.mean(window);
}

Tensor adaptive_avg_pool(const char* op, int spatial_axes, const Tensor& x, const Shape& output_size) {
  check_image(op, x, spatial_axes);
  require_floating(op, x.dtype());
  return resized(op, x, each_axis(op, "output_size", output_size, spatial_axes, 1), backend::register_type(x.dtype()),
                 adaptive_means);
}

/// The indices are undefined unless wanted.
ValuesAndIndices adaptive_max_pool(const char* op, int spatial_axes, const Tensor& x, const Shape& output_size,
                                   bool wants_indices) {
  check_image(op, x, spatial_axes);
  require_floating(op, x.dtype());
  const Shape size = each_axis(op, "output_size", output_size, spatial_axes, 1);
  const std::int64_t first = x.dim() - spatial_axes;
  ValuesAndIndices result{x, {}};
  if (wants_indices) {
    const Shape channel = spliced(x.shape(), 0, first, {});
    result.indices = expanded(reshaped(arange(element_count(channel), {.device = x.device()}), channel), x.shape());
  }
  // From the last axis to the first, so that the gradient goes to the first of equal maxima.
  for (std::size_t number = size.size(); number-- > 0;) {
    const std::int64_t axis = first + static_cast<std::int64_t>(number);
    const AxisResize resize{axis, x.size(axis), size[number], number};
    const auto [values, taps] = max(AdaptiveWindows(result.values, resize).values, axis + 1);
    result.values = values;
    if (!wants_indices) continue;
    const Tensor candidates = AdaptiveWindows(result.indices, resize).values;
    result.indices = gather(candidates, axis + 1, taps.unsqueeze(axis + 1)).squeeze(axis + 1);
  }
  if (spatial_axes == 2) result.values = in_format(result.values, format_of(x));
  return result;
}

/// `step` is the distance in the input between two outputs, and `shift` where in an output its sample lies.
Tensor nearest_samples(const Tensor& x, const AxisResize& resize, double step, double shift) {
  const auto [axis, from, to, number] = resize;
  const std::int64_t repeats = to / from;
  if (to % from == 0 && step == 1 / static_cast<double>(repeats)) {
    Shape shape = x.shape();
    shape[axis] = to;
    return reshaped(as_contiguous(expanded(x.unsqueeze(axis + 1), with_axis_split(x.shape(), axis, from, repeats))),
                    shape);
  }
  // In float32 whatever the dtype, which decides the pixel where PyTorch's product lands just beside a whole number.
  const Tensor positions = (arange(to, {.dtype = float32, .device = x.device()}) + shift) * static_cast<float>(step);
  return index_select(x, axis, clamp(cast(positions, int64), {}, from - 1));
}

/// The step that puts the first and the last output on those of the input.
double corner_step(const AxisResize& resize) {
  return resize.to > 1 ? static_cast<double>(resize.from - 1) / static_cast<double>(resize.to - 1) : 0;
}

/// Where each output lies in the input.
Tensor sample_centres(const Tensor& x, const AxisResize& resize, double step, bool align_corners) {
  const Tensor outputs = arange(resize.to, {.dtype = float64, .device = x.device()});
  if (!align_corners) return (outputs + 0.5) * step - 0.5;
  return outputs * corner_step(resize);
}

Tensor linear_samples(const Tensor& x, std::int64_t axis, const Tensor& centres) {
  static const Formula& blend = builtin(
      "interpolate", [](const Expr& a, const Expr& b, const Expr& share) { return a * (1 - share) + b * share; });
  const Tensor positions = clamp(centres, 0, x.size(axis) - 1);
  const Tensor before = cast(positions, int64);
  const Tensor a = index_select(x, axis, before);
  const Tensor b = index_select(x, axis, clamp(before + 1, {}, x.size(axis) - 1));
  return blend(Domain{a.shape(), a.dtype()}, {a, b, aligned_at(cast(positions - before, x.dtype()), axis, x.dim())});
}

Tensor cubic_samples(const Tensor& x, std::int64_t axis, const Tensor& centres) {
  const Tensor before = cast(floor(centres), int64);
  Tensor total;
  std::int64_t offset = -1;
  for (const Tensor& weight : cubic_weights(cast(centres - before, x.dtype()))) {
    const Tensor pixels = index_select(x, axis, clamp(before + offset++, 0, x.size(axis) - 1));
    const Tensor factors = aligned_at(weight, axis, x.dim());
    total = total.defined() ? addcmul(total, pixels, factors) : pixels * factors;
  }
  return total;
}

/// A triangle or Keys' cubic with a = -0.5, stretched over `step` pixels, of which those outside get no weight.
Tensor filtered_samples(const Tensor& x, const AxisResize& resize, double step, bool is_cubic) {
  static const Formula& triangle = builtin("interpolate", [](const Expr& d) { return maximum(1 - d, 0); });
  static const Formula& cubic = builtin("interpolate", [](const Expr& d) {
    return where(d < 1, (1.5 * d - 2.5) * d * d + 1, where(d < 2, -0.5 * (d - 1) * square(d - 2), 0));
  });
  const auto [axis, from, to, number] = resize;
  const double stretch = std::max(step, 1.0);
  const double radius = stretch * (is_cubic ? 2 : 1);
  const std::int64_t taps = 2 * static_cast<std::int64_t>(std::ceil(radius)) + 1;
  const Tensor centres = (arange(to, {float64, x.device()}).unsqueeze(1) + 0.5) * step;
  const Tensor first = clamp(cast(centres - radius + 0.5, int64), 0);
  const Tensor end = clamp(cast(centres + radius + 0.5, int64), {}, from);
  const Tensor positions = first + arange(taps, {.device = x.device()});
  const Tensor distances = abs(positions - centres + 0.5) / stretch;
  const Tensor weights = where(positions < end, map(is_cubic ? cubic : triangle, Gives::Floating, {distances}), 0);
  const Tensor totals = weights.sum(1, {.keepdim = true});
  const Tensor shares = cast(weights / where(totals == 0, 1, totals), x.dtype());
  const Tensor windows = reshaped(index_select(x, axis, clamp(minimum(positions, end - 1), 0).flatten()),
                                  with_axis_split(x.shape(), axis, to, taps));
  return (windows * aligned_at(shares, axis + 1, windows.dim())).sum(axis + 1);
}

double factor_for(const ScaleFactors& factors, std::size_t number) { return factors[factors.size() == 1 ? 0 : number]; }

Shape scaled_size(const Tensor& x, const ScaleFactors& factors) {
  if (factors.size() != 1 && std::ssize(factors) != x.dim() - 2) {
    fail<ValueError>("interpolate: there are {} scale factors for input {}", factors.size(), x.shape());
  }
  Shape size;
  for (std::int64_t axis = 2; axis < x.dim(); ++axis) {
    const double factor = factor_for(factors, axis - 2);
    const double scaled = std::floor(static_cast<double>(x.size(axis)) * factor);
    if (!(scaled >= 1 && scaled <= INT32_MAX)) {
      fail<ShapeError>("interpolate: scale factor {} makes axis {} of input {} {} long", factor, axis, x.shape(),
                       scaled);
    }
    size.push_back(static_cast<std::int64_t>(scaled));
  }
  return size;
}

bool is_nearest(InterpolateMode mode) {
  return mode == InterpolateMode::Nearest || mode == InterpolateMode::NearestExact;
}

void check_interpolation(const Tensor& x, const InterpolateOptions& options) {
  using enum InterpolateMode;
  if (x.dim() < 3 || x.dim() > 5) {
    fail<ShapeError>("interpolate: input {} must be [N, C, L], [N, C, H, W] or [N, C, D, H, W]", x.shape());
  }
  check_image("interpolate", x, static_cast<int>(x.dim()) - 2);
  if (options.size.empty() == options.scale_factor.empty()) {
    fail<ValueError>("interpolate: give either size or scale_factor");
  }
  if (options.antialias && options.mode != Bilinear && options.mode != Bicubic) {
    fail<ValueError>("interpolate: antialias is only for the modes Bilinear and Bicubic");
  }
  if (!is_nearest(options.mode)) require_floating("interpolate", x.dtype());
  if (is_nearest(options.mode) || options.mode == Area) {
    if (options.align_corners)
      fail<ValueError>("interpolate: align_corners is not for the modes Nearest, NearestExact and Area");
  } else if ((options.mode == Bicubic ? Bilinear : options.mode) !=
             std::array{Linear, Bilinear, Trilinear}.at(x.dim() - 3)) {
    fail<ShapeError>("interpolate: input {} needs the mode {}", x.shape(),
                     std::array{"Linear", "Bilinear or Bicubic", "Trilinear"}.at(x.dim() - 3));
  }
}

}  // namespace

Tensor adaptive_avg_pool1d(const Tensor& x, const PerAxis& output_size) {
  return adaptive_avg_pool("adaptive_avg_pool1d", 1, x, output_size);
}

Tensor adaptive_avg_pool2d(const Tensor& x, const PerAxis& output_size) {
  return adaptive_avg_pool("adaptive_avg_pool2d", 2, x, output_size);
}

Tensor adaptive_avg_pool3d(const Tensor& x, const PerAxis& output_size) {
  return adaptive_avg_pool("adaptive_avg_pool3d", 3, x, output_size);
}

Tensor adaptive_max_pool1d(const Tensor& x, const PerAxis& output_size) {
  return adaptive_max_pool("adaptive_max_pool1d", 1, x, output_size, false).values;
}

ValuesAndIndices adaptive_max_pool1d_with_indices(const Tensor& x, const PerAxis& output_size) {
  return adaptive_max_pool("adaptive_max_pool1d", 1, x, output_size, true);
}

Tensor adaptive_max_pool2d(const Tensor& x, const PerAxis& output_size) {
  return adaptive_max_pool("adaptive_max_pool2d", 2, x, output_size, false).values;
}

ValuesAndIndices adaptive_max_pool2d_with_indices(const Tensor& x, const PerAxis& output_size) {
  return adaptive_max_pool("adaptive_max_pool2d", 2, x, output_size, true);
}

Tensor adaptive_max_pool3d(const Tensor& x, const PerAxis& output_size) {
  return adaptive_max_pool("adaptive_max_pool3d", 3, x, output_size, false).values;
}

ValuesAndIndices adaptive_max_pool3d_with_indices(const Tensor& x, const PerAxis& output_size) {
  return adaptive_max_pool("adaptive_max_pool3d", 3, x, output_size, true);
}

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  const char* const op = "interpolate";
  check_interpolation(x, options);
  const auto& [given_size, factors, mode, align_corners, antialias] = options;
  const Shape size = each_axis(op, "size", factors.empty() ? Shape(given_size) : scaled_size(x, factors),
                               static_cast<int>(x.dim()) - 2, 1);
  const auto resample = [&options](const Tensor& part, const AxisResize& resize) {
    if (options.mode == InterpolateMode::Area) return adaptive_means(part, resize);
    const double step = options.scale_factor.empty() ? static_cast<double>(resize.from) / static_cast<double>(resize.to)
                                                     : 1 / factor_for(options.scale_factor, resize.number);
    if (is_nearest(options.mode))
      return nearest_samples(part, resize, step, options.mode == InterpolateMode::Nearest ? 0 : 0.5);
    if (options.antialias) {
      return filtered_samples(part, resize, options.align_corners ? corner_step(resize) : step,
                              options.mode == InterpolateMode::Bicubic);
    }
    const Tensor centres = sample_centres(part, resize, step, options.align_corners);
    return (options.mode == InterpolateMode::Bicubic ? cubic_samples : linear_samples)(part, resize.axis, centres);
  };
  return resized(op, x, size, is_nearest(mode) ? x.dtype() : backend::register_type(x.dtype()), resample);
}

}  // namespace tenon
