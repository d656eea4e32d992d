// Sampling images and volumes at any points.

#include "ops/composition.hpp"
#include "ops/cubic.hpp"
#include "ops/gathering.hpp"
#include "ops/images.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/pooling.hpp>
#include <tenon/ops/products.hpp>
#include <tenon/ops/views.hpp>

namespace tenon {

using namespace detail;

namespace {

/// One pixel that each point reads.
struct GridTap {
  Tensor offset;  ///< Row-major; negative outside the image.
  Tensor weight;
};

/// Brings coordinates, in pixels, inside an axis as the padding says.
Tensor padded_coordinates(const Tensor& x, std::int64_t size, const GridSampleOptions& options) {
  constexpr auto clipped = [](const Expr& at, const Expr& last) {
    return where(at <= 0, 0, where(at >= last, last, at));
  };
  static const Formula& reflected = builtin("grid_sample", [=](const Expr& at, const Expr& last, const Expr& margin) {
    const Expr span = last + 2 * margin;
    const Expr distance = where(at < -margin, -margin - at, at + margin);
    const Expr rest = operation(Opcode::Mod, {distance, span});
    const Expr is_forward = operation(Opcode::Mod, {floor(distance / span), 2}) == 0;
    return clipped(where(is_forward, rest, span - rest) - margin, last);
  });
  if (options.padding_mode == GridPadding::Zeros) return x;
  if (options.padding_mode == GridPadding::Border || size == 1)
    return mapped_by<clipped>("grid_sample", Gives::Floating, x, number(size - 1));
  return map(reflected, Gives::Floating, {x, number(size - 1), number(options.align_corners ? 0 : 0.5)});
}

std::vector<GridTap> axis_taps(const Tensor& normalized, std::int64_t size, std::int64_t stride,
                               const GridSampleOptions& options) {
  static const Formula& offset_of = builtin("grid_sample", [](const Expr& at, const Expr& count, const Expr& step) {
    return where(at >= 0 && at < count, as_kind(at, Kind::Index) * read_as(step, Kind::Index), INT64_MIN / 4);
  });
  const auto tap = [&](const Tensor& pixel, const Tensor& weight) {
    const Domain domain{.shape = pixel.shape(), .dtype = int64, .operand_dtype = pixel.dtype()};
    return GridTap{offset_of(domain, {pixel, number(size), number(stride)}), weight};
  };
  const Tensor at = options.align_corners ? (normalized + 1) / 2 * (size - 1) : ((normalized + 1) * size - 1) / 2;
  if (options.mode == InterpolateMode::Bicubic) {
    const Tensor before = floor(at.detach());
    std::vector<GridTap> taps;
    for (const Tensor& weight : cubic_weights(at - before)) {
      taps.push_back(tap(padded_coordinates(before + (std::ssize(taps) - 1), size, options), weight));
    }
    return taps;
  }
  const Tensor inside = padded_coordinates(at, size, options);
  if (options.mode == InterpolateMode::Nearest) return {tap(round(inside.detach()), ones_like(inside))};
  const Tensor before = floor(inside.detach());
  return {tap(before, before + 1 - inside), tap(before + 1, inside - before)};
}

void check_grid(const Tensor& x, const Tensor& grid, InterpolateMode mode) {
  using enum InterpolateMode;
  const char* const op = "grid_sample";
  if ((x.dim() != 4 && x.dim() != 5) || grid.dim() != x.dim() || grid.size(0) != x.size(0) ||
      grid.size(-1) != x.dim() - 2) {
    fail<ShapeError>(
        "{}: input {} and grid {} must be [N, C, H, W] and [N, OH, OW, 2], or [N, C, D, H, W] and [N, OD, OH, OW, 3]",
        op, x.shape(), grid.shape());
  }
  check_image(op, x, static_cast<int>(x.dim()) - 2);
  require_floating(op, x.dtype());
  require_floating(op, grid.dtype(), "the grid");
  if (mode != Nearest && mode != Bilinear && mode != (x.dim() == 4 ? Bicubic : Trilinear)) {
    fail<ValueError>("{}: input {} takes the modes Nearest, Bilinear and {}", op, x.shape(),
                     x.dim() == 4 ? "Bicubic" : "Trilinear");
  }
}

}  // namespace

Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options) {
  static const Formula& add_pixel =
      builtin("grid_sample", [](const Expr& total, const Expr& pixel, const Expr& offset, const Expr& weight) {
        const Expr is_inside = read_as(offset, Kind::Index) >= 0;
        return total + where(is_inside, pixel, 0) * where(is_inside, weight, 0);
      });
  check_grid(x, grid, options.mode);
  const DType working_type = backend::register_type(promote_types(x.dtype(), grid.dtype()));
  const std::vector<Tensor> coordinates = cast(grid, working_type).flatten(1, -2).unsqueeze(1).unbind(-1);
  std::vector<GridTap> taps = axis_taps(coordinates[0], x.size(-1), 1, options);
  std::int64_t stride = x.size(-1);
  for (std::int64_t i = 1; i < std::ssize(coordinates); stride *= x.size(-1 - i++)) {
    std::vector<GridTap> crossed;
    for (const GridTap& outer : axis_taps(coordinates[i], x.size(-1 - i), stride, options)) {
      for (const GridTap& inner : taps) crossed.push_back({outer.offset + inner.offset, outer.weight * inner.weight});
    }
    taps = std::move(crossed);
  }

  const Tensor pixels = cast(x, working_type).flatten(2);
  const Shape shape{x.size(0), x.size(1), coordinates[0].size(2)};
  Tensor total = number(0.0);
  for (const auto& [offset, weight] : taps) {
    const Tensor values = gathered("grid_sample", pixels, 2, expanded(maximum(offset, 0), shape));
    total = add_pixel(Domain{shape, working_type}, {total, values, offset, weight});
  }
  Shape result = spliced(grid.shape(), 1, 0, {x.size(1)});
  result.pop_back();
  return reshaped(cast(total, autocast_widened(x.dtype())), result);
}

Tensor affine_grid(const Tensor& theta, const Shape& size, const AffineGridOptions& options) {
  const char* const op = "affine_grid";
  require_floating(op, theta.dtype(), "theta");
  const std::int64_t axes = std::ssize(size) - 2;
  if ((axes != 2 && axes != 3) || theta.shape() != Shape{size[0], axes, axes + 1}) {
    fail<ShapeError>("{}: theta {} and size {} must be [N, 2, 3] and [N, C, H, W], or [N, 3, 4] and [N, C, D, H, W]",
                     op, theta.shape(), size);
  }
  checked_count(op, size);
  const std::vector<Tensor> columns = in_register_type(theta).unbind(2);
  Shape matrices{size[0]};
  matrices.resize(axes + 1, 1);
  matrices.push_back(axes);
  Tensor grid = reshaped(columns.back(), matrices);
  for (std::int64_t i = 0; i < axes; ++i) {
    const std::int64_t count = size[size.size() - 1 - i];
    const double edge = count < 2 ? 0 : 1 - (options.align_corners ? 0 : 1 / static_cast<double>(count));
    const Tensor centres = linspace(-edge, edge, count, grid.options());
    grid = addcmul(grid, reshaped(columns[i], matrices), aligned_at(centres, axes - i, axes + 2));
  }
  return cast(grid, theta.dtype());
}

}  // namespace tenon
