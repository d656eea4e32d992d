// Interpolation, as the taps of each axis.

#include "autograd/core_ops.hpp"
#include "core/fail.hpp"
#include "ops/composition.hpp"
#include "ops/cubic.hpp"
#include "ops/elementwise.hpp"
#include "ops/images.hpp"
#include "ops/resizing.hpp"
#include "runtime/session.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/maps.hpp>
#include <tenon/ops/pooling.hpp>

#include <algorithm>
#include <cmath>

namespace tenon {

using namespace detail;

namespace {

/// As one map, which fuses with its neighbours.
Tensor repeated_pixels(const Tensor& x, std::span<const AxisResize> axes) {
  Shape single;
  Shape copies;
  Shape result = x.shape();
  for (std::int64_t axis = 0; axis < x.dim(); ++axis) {
    single.push_back(x.size(axis));
    copies.push_back(x.size(axis));
    const auto resize = std::ranges::find(axes, axis, &AxisResize::axis);
    if (resize == axes.end()) continue;
    single.push_back(1);
    copies.push_back(resize->to / resize->from);
    result[axis] = resize->to;
  }
  return reshaped(as_contiguous(expanded(reshaped(x, single), copies)), result);
}

/// `step` is the distance in the input between two outputs, and `shift` where in an output its sample lies.
Taps nearest_taps(const Tensor& x, const AxisResize& resize, double step, double shift) {
  // In float32 whatever the dtype, which decides the pixel where PyTorch's product lands just beside a whole number.
  const Tensor positions =
      (arange(resize.to, {.dtype = float32, .device = x.device()}) + shift) * static_cast<float>(step);
  return {clamp(cast(positions, int64), {}, resize.from - 1).unsqueeze(1)};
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

Taps linear_taps(const Tensor& x, std::int64_t size, const Tensor& centres) {
  const Tensor positions = clamp(centres, 0, size - 1).unsqueeze(1);
  const Tensor indices = cast(positions, int64) + arange(2, {.device = x.device()});
  return {clamp(indices, {}, size - 1), cast(1 - abs(positions - indices), x.dtype())};
}

Taps cubic_taps(const Tensor& x, std::int64_t size, const Tensor& centres) {
  const Tensor before = cast(floor(centres), int64);
  const std::array weights = cubic_weights(cast(centres - before, x.dtype()));
  return {clamp(before.unsqueeze(1) + arange(-1, 3, {.device = x.device()}), 0, size - 1),
          stack({weights[0], weights[1], weights[2], weights[3]}, 1)};
}

/// A triangle or Keys' cubic with a = -0.5, stretched over `step` pixels, of which those outside get no weight.
Taps filtered_taps(const Tensor& x, const AxisResize& resize, double step, bool is_cubic) {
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
  return {clamp(minimum(positions, end - 1), 0), cast(weights / where(totals == 0, 1, totals), x.dtype())};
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

double step_of(const AxisResize& resize, const InterpolateOptions& options) {
  return options.scale_factor.empty() ? static_cast<double>(resize.from) / static_cast<double>(resize.to)
                                      : 1 / factor_for(options.scale_factor, resize.number);
}

bool repeats_pixels(const AxisResize& resize, const InterpolateOptions& options) {
  const std::int64_t repeats = resize.to / resize.from;
  return is_nearest(options.mode) && resize.to % resize.from == 0 &&
         step_of(resize, options) == 1 / static_cast<double>(repeats);
}

Taps interpolation_taps(const InterpolateOptions& options, const Tensor& x, const AxisResize& resize) {
  const double step = step_of(resize, options);
  const bool is_cubic = options.mode == InterpolateMode::Bicubic;
  if (repeats_pixels(resize, options))
    return {floor_divide(arange(resize.to, {.device = x.device()}), resize.to / resize.from).unsqueeze(1)};
  if (is_nearest(options.mode))
    return nearest_taps(x, resize, step, options.mode == InterpolateMode::Nearest ? 0 : 0.5);
  if (options.antialias) return filtered_taps(x, resize, options.align_corners ? corner_step(resize) : step, is_cubic);
  return (is_cubic ? cubic_taps : linear_taps)(x, resize.from, sample_centres(x, resize, step, options.align_corners));
}

Tensor interpolated(Tensor x, std::span<const AxisResize> axes, const InterpolateOptions& options) {
  const auto taps_of = std::bind_front(interpolation_taps, options);
  const bool has_kernel = suits_kernel(x, axes);
  const auto repeats = [&](const AxisResize& resize) { return repeats_pixels(resize, options); };
  // The CPU's maps are slow over runs of a few elements.
  if (std::ranges::all_of(axes, repeats) && !(has_kernel && current_session().device().is_host()))
    return repeated_pixels(x, axes);
  if (has_kernel) return through_kernel("interpolate", x, axes, taps_of);
  for (const AxisResize& resize : axes)
    x = (options.antialias ? summed_taps : blended_taps)(x, resize.axis, taps_of(x, resize));
  return x;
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

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  const char* const op = "interpolate";
  check_interpolation(x, options);
  const ScaleFactors& factors = options.scale_factor;
  const Shape size = each_axis(op, "size", factors.empty() ? Shape(options.size) : scaled_size(x, factors),
                               static_cast<int>(x.dim()) - 2, 1);
  const auto resample = [&](const Tensor& images, std::span<const AxisResize> axes) {
    return options.mode == InterpolateMode::Area ? adaptive_means(op, images, axes)
                                                 : interpolated(images, axes, options);
  };
  return resized(op, x, size, is_nearest(options.mode) ? x.dtype() : backend::register_type(x.dtype()), resample);
}

}  // namespace tenon
