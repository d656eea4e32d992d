// Adaptive pooling and interpolation, which resize an image one axis at a time.

#include "autograd/core_ops.hpp"
#include "core/fail.hpp"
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
  std::size_t number;  ///< 0 for down, and 1 for along.
};

/// Applies `resize` to each spatial axis, with the axes in the order of memory so that results keep the format.
template <class Resize>
Tensor resized(const char* op, const ImageBatch& batch, const AxisPair& size, DType working_type,
               const Resize& resize) {
  const Tensor& images = batch.images;
  checked_count(op, {images.size(0), images.size(1), size[0], size[1]});
  const bool is_channels_last = format_of(images) == channels_last;
  const Tensor start = is_channels_last ? images.permute({0, 2, 3, 1}) : images;
  Tensor x = cast(start, working_type);
  for (const std::size_t number : {0U, 1U}) {
    const std::int64_t axis = static_cast<std::int64_t>(number) + (is_channels_last ? 1 : 2);
    if (x.size(axis) != size.at(number)) x = resize(x, AxisResize{axis, x.size(axis), size.at(number), number});
  }
  x = x.is_same(start) ? cloned(x) : cast(as_contiguous(x), images.dtype());
  return batch.restored(is_channels_last ? x.permute({0, 3, 1, 2}) : x);
}

Shape with_axis_split(Shape shape, std::int64_t axis, std::int64_t outer, std::int64_t inner) {
  shape[axis] = inner;
  shape.insert_at(axis, outer);
  return shape;
}

/// `values`, whose last axis lies along `axis` of a tensor of that rank.
Tensor aligned_at(const Tensor& values, std::int64_t axis, std::int64_t rank) {
  Shape shape = values.shape();
  shape.resize(shape.size() + rank - 1 - axis, 1);
  return reshaped(values, shape);
}

Tensor adaptive_means(const Tensor& x, const AxisResize& resize) {
  const auto [axis, from, to, number] = resize;
  if (from % to == 0) return reshaped(x, with_axis_split(x.shape(), axis, to, from / to)).mean(axis + 1);
  const std::int64_t longest = ceil_div(from, to) + 1;
  const Tensor scaled = arange(to, {.device = x.device()}) * from;
  const Tensor begin = floor_divide(scaled, to);
  const Tensor end = floor_divide(scaled + (from + to - 1), to);
  const Tensor positions = begin.unsqueeze(1) + arange(longest, {.device = x.device()});
  const Tensor windows = reshaped(index_select(x, axis, clamp(positions, {}, from - 1).flatten()),
                                  with_axis_split(x.shape(), axis, to, longest));
  const Tensor counts = aligned_at(positions < end.unsqueeze(1), axis + 1, windows.dim());
  return where(counts, windows, 0).sum(axis + 1) / aligned_at(end - begin, axis, x.dim());
}

Tensor adaptive_avg_pool(const char* op, int spatial_axes, const Tensor& x, const Shape& output_size) {
  const ImageBatch batch(op, x, spatial_axes);
  require_floating(op, x.dtype());
  return resized(op, batch, per_axis(op, "output_size", output_size, spatial_axes, 1),
                 backend::register_type(x.dtype()), adaptive_means);
}

/// `step` is the distance in the input between two outputs.
Tensor nearest_samples(const Tensor& x, const AxisResize& resize, double step) {
  const auto [axis, from, to, number] = resize;
  const std::int64_t repeats = to / from;
  if (to % from == 0 && step == 1 / static_cast<double>(repeats)) {
    Shape shape = x.shape();
    shape[axis] = to;
    return reshaped(as_contiguous(expanded(x.unsqueeze(axis + 1), with_axis_split(x.shape(), axis, from, repeats))),
                    shape);
  }
  // In float32 whatever the dtype, which decides the pixel where PyTorch's product lands just beside a whole number.
  const Tensor positions = arange(to, {.dtype = float32, .device = x.device()}) * static_cast<float>(step);
  return index_select(x, axis, clamp(cast(positions, int64), {}, from - 1));
}

Tensor linear_samples(const Tensor& x, const AxisResize& resize, double step, bool align_corners) {
  static const Formula& blend = builtin(
      "interpolate", [](const Expr& a, const Expr& b, const Expr& share) { return a * (1 - share) + b * share; });
  const auto [axis, from, to, number] = resize;
  const Tensor outputs = arange(to, {.dtype = float64, .device = x.device()});
  const auto last = static_cast<double>(from - 1);
  const Tensor centres = align_corners ? outputs * (last / static_cast<double>(std::max<std::int64_t>(to - 1, 1)))
                                       : (outputs + 0.5) * step - 0.5;
  const Tensor positions = clamp(centres, 0.0, last);
  const Tensor before = cast(positions, int64);
  const Tensor a = index_select(x, axis, before);
  const Tensor b = index_select(x, axis, clamp(before + 1, {}, from - 1));
  return blend(Domain{a.shape(), a.dtype()}, {a, b, aligned_at(cast(positions - before, x.dtype()), axis, x.dim())});
}

Shape scaled_size(const Tensor& x, const ScaleFactors& factors) {
  if (factors.size() != 1 && std::ssize(factors) != x.dim() - 2) {
    fail<ValueError>("interpolate: there are {} scale factors for input {}", factors.size(), x.shape());
  }
  Shape size;
  for (std::int64_t axis = 2; axis < x.dim(); ++axis) {
    const double factor = axis == 2 ? factors.front() : factors.back();
    const double scaled = std::floor(static_cast<double>(x.size(axis)) * factor);
    if (!(scaled >= 1 && scaled <= INT32_MAX)) {
      fail<ShapeError>("interpolate: scale factor {} makes axis {} of input {} {} long", factor, axis, x.shape(),
                       scaled);
    }
    size.push_back(static_cast<std::int64_t>(scaled));
  }
  return size;
}

void check_interpolation(const Tensor& x, const InterpolateOptions& options) {
  if (x.dim() != 3 && x.dim() != 4) {
    fail<ShapeError>("interpolate: input {} must be [N, C, L] or [N, C, H, W]", x.shape());
  }
  if (options.size.empty() == options.scale_factor.empty()) {
    fail<ValueError>("interpolate: give either size or scale_factor");
  }
  if (options.mode == InterpolateMode::Nearest) {
    if (options.align_corners) fail<ValueError>("interpolate: align_corners is not for the mode Nearest");
    return;
  }
  require_floating("interpolate", x.dtype());
  if (options.mode != (x.dim() == 3 ? InterpolateMode::Linear : InterpolateMode::Bilinear)) {
    fail<ShapeError>("interpolate: input {} needs the mode {}", x.shape(), x.dim() == 3 ? "Linear" : "Bilinear");
  }
}

}  // namespace

Tensor adaptive_avg_pool1d(const Tensor& x, const PerAxis& output_size) {
  return adaptive_avg_pool("adaptive_avg_pool1d", 1, x, output_size);
}

Tensor adaptive_avg_pool2d(const Tensor& x, const PerAxis& output_size) {
  return adaptive_avg_pool("adaptive_avg_pool2d", 2, x, output_size);
}

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  const char* const op = "interpolate";
  check_interpolation(x, options);
  const int spatial_axes = static_cast<int>(x.dim()) - 2;
  const ImageBatch batch(op, x, spatial_axes);
  const ScaleFactors& factors = options.scale_factor;
  const AxisPair size =
      per_axis(op, "size", factors.empty() ? Shape(options.size) : scaled_size(x, factors), spatial_axes, 1);
  const bool is_nearest = options.mode == InterpolateMode::Nearest;
  return resized(op, batch, size, is_nearest ? x.dtype() : backend::register_type(x.dtype()),
                 [&](const Tensor& part, const AxisResize& resize) {
                   const double step = factors.empty()
                                           ? static_cast<double>(resize.from) / static_cast<double>(resize.to)
                                           : 1 / (resize.number == 0 ? factors.front() : factors.back());
                   return is_nearest ? nearest_samples(part, resize, step)
                                     : linear_samples(part, resize, step, options.align_corners);
                 });
}

}  // namespace tenon
