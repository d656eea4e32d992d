// Max, average and adaptive pooling.

#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/pooling.hpp>

#include "autograd/core_ops.hpp"
#include "autograd/tape.hpp"
#include "core/fail.hpp"
#include "ops/composition.hpp"
#include "ops/elementwise.hpp"
#include "ops/images.hpp"
#include "ops/window_decompositions.hpp"
#include "runtime/routing.hpp"

namespace tenon {

using namespace detail;

namespace {

struct PoolGeometry {
  /// `SumPool` or its transpose. Both are linear, and each is the other's gradient.
  Tensor summed(OpKind kind, const Tensor& x, const Tensor& taps, DType dtype) const {
    const Tensor dense = in_format(x, format_of(window));
    ViewList inputs{&view_of(dense)};
    if (taps.defined()) inputs.push_back(&view_of(taps));
    const Route route(inputs);
    const View out = allocate(route, kind == OpKind::SumPool ? result : image, dtype);
    route.run({{kind, op, out.shape, nullptr, backend::WindowAttributes{window}, sum_pool_by_maps}, inputs, {&out}});
    return on_tape(out, dense, taps, kind == OpKind::SumPool ? OpKind::SumPoolGradient : OpKind::SumPool);
  }

  /// With the number of each one's tap.
  ValuesAndIndices maxima(const Tensor& x) const {
    const Tensor dense = in_format(x, format_of(window));
    const Route route({&view_of(dense)});
    const View out = allocate(route, result, x.dtype());
    const View taps = allocate(route, result, tap_count(window) <= UINT8_MAX ? uint8 : int32);
    route.run({{OpKind::MaxPool, op, result, nullptr, backend::WindowAttributes{window}, max_pool_by_maps},
               {&view_of(dense)},
               {&out, &taps}});
    const Tensor chosen = make_tensor(taps);
    return {on_tape(out, dense, chosen, OpKind::SumPoolGradient), chosen};
  }

  void describe(LibraryLoop& loop) const { loop.add_to_key(window, image, result); }

  const char* op;
  Window window;
  Shape image;
  Shape result;

 private:
  View allocate(const Route& route, const Shape& shape, DType dtype) const {
    return route.allocate(shape, format_strides(shape, format_of(window)), dtype);
  }

  Tensor on_tape(const View& elements, const Tensor& x, const Tensor& taps, OpKind transpose) const {
    Tensor out = make_tensor(elements);
    if (!is_taped({x})) return out;
    const auto rule = [](Backward& pass, const PoolGeometry& self, OpKind kind, bool has_taps) {
      const Tensor chosen = has_taps ? pass.input(1) : Tensor();
      pass.gradients[0] = self.summed(kind, pass.grad(), chosen, pass.node.edges[0].dtype);
    };
    Node& node = tape(out, op, {x, taps}, RuleWith(rule, *this, transpose, taps.defined()));
    if (taps.defined()) node.save_input(1, taps);
    return out;
  }
};

std::int64_t pooled_size(const WindowAxis& axis, std::int64_t size, bool ceil_mode) {
  const std::int64_t room =
      size + 2 * std::int64_t{axis.padding} - window_span(axis) + (ceil_mode ? axis.stride - 1 : 0);
  if (room < 0) return 0;
  const std::int64_t last = room / axis.stride;
  // Rounding up must not add a window that starts in the far padding.
  return ceil_mode && tap_position(axis, last, 0) >= size ? last : last + 1;
}

template <class Options>
PoolGeometry pool_geometry(const char* op, int spatial_axes, const Tensor& x, const Tensor& images,
                           const Shape& kernel_size, const Shape& dilation, const Options& options) {
  require_floating(op, x.dtype());
  const Shape& stride = options.stride.empty() ? kernel_size : options.stride;
  Window window = checked_window(op, spatial_axes, kernel_size, stride, options.padding, dilation);
  window.channels_last = format_of(images) == channels_last;
  for (const WindowAxis& axis : {window.down, window.along}) {
    if (axis.padding > window_span(axis) / 2) {
      fail<ValueError>("{}: the padding must be at most half of the window, with {}", op,
                       window_text(window, spatial_axes));
    }
  }
  const Shape result{images.size(0), images.size(1), pooled_size(window.down, images.size(2), options.ceil_mode),
                     pooled_size(window.along, images.size(3), options.ceil_mode)};
  if (result[2] < 1 || result[3] < 1) {
    fail<ShapeError>("{}: input {} leaves no output with {}", op, x.shape(), window_text(window, spatial_axes));
  }
  checked_count(op, result);
  return {op, window, images.shape(), result};
}

/// The row-major position of each tap in its image.
Tensor tap_positions(const PoolGeometry& pool, const Tensor& taps) {
  const WindowAxis& down = pool.window.down;
  const WindowAxis& along = pool.window.along;
  const auto starts = [&](const WindowAxis& axis, std::int64_t count) {
    return arange(count, {.device = taps.device()}) * axis.stride - axis.padding;
  };
  const Tensor tap = cast(taps, int64);
  const Tensor rows = starts(down, pool.result[2]).unsqueeze(1) + floor_divide(tap, along.size) * down.dilation;
  return rows * pool.image[3] + (starts(along, pool.result[3]) + remainder(tap, along.size) * along.dilation);
}

/// The indices are undefined unless they are wanted.
ValuesAndIndices max_pool(const char* op, int spatial_axes, const Tensor& x, const Shape& kernel_size,
                          const MaxPoolOptions& options, bool wants_indices) {
  const ImageBatch batch(op, x, spatial_axes);
  const PoolGeometry pool = pool_geometry(op, spatial_axes, x, batch.images, kernel_size, options.dilation, options);
  const auto [values, taps] = pool.maxima(batch.images);
  return {batch.restored(values), wants_indices ? batch.restored(tap_positions(pool, taps)) : Tensor()};
}

Tensor divided_by_counts(const Tensor& totals, const PoolGeometry& pool, DType dtype, const AvgPoolOptions& options) {
  static const Formula& by_number =
      builtin("avg_pool", [](const Expr& total, const Expr& count) { return total / count; });
  static const Formula& by_overlap =
      builtin("avg_pool", [](const Expr& total, const Expr& top, const Expr& height, const Expr& rows, const Expr& left,
                             const Expr& width, const Expr& columns) {
        const auto overlap = [](const Expr& first, const Expr& size, const Expr& limit) {
          const Expr start = read_as(first, Kind::Index);
          return minimum(start + read_as(size, Kind::Index), read_as(limit, Kind::Index)) - maximum(start, 0);
        };
        return total / as_kind(overlap(top, height, rows) * overlap(left, width, columns), Kind::Value);
      });
  const Domain domain{.shape = pool.result, .dtype = dtype};
  const WindowAxis& down = pool.window.down;
  const WindowAxis& along = pool.window.along;
  const bool may_be_cut = options.ceil_mode || (!options.count_include_pad && down.padding + along.padding > 0);
  if (options.divisor_override || !may_be_cut) {
    return by_number(domain, {totals, number(options.divisor_override.value_or(tap_count(pool.window)))});
  }
  // Positions are measured from the first one that counts.
  const auto counted = [&](const WindowAxis& axis) {
    return options.count_include_pad ? std::int64_t{axis.padding} : 0;
  };
  return by_overlap(
      domain, {totals, position_operand({pool.result[2], 1}, {down.stride, 0}, counted(down) - down.padding),
               number(down.size), number(pool.image[2] + 2 * counted(down)),
               position_operand({pool.result[3]}, {along.stride}, counted(along) - along.padding), number(along.size),
               number(pool.image[3] + 2 * counted(along))});
}

Tensor avg_pool(const char* op, int spatial_axes, const Tensor& x, const Shape& kernel_size,
                const AvgPoolOptions& options) {
  const ImageBatch batch(op, x, spatial_axes);
  const PoolGeometry pool = pool_geometry(op, spatial_axes, x, batch.images, kernel_size, {1}, options);
  if (options.divisor_override == 0) fail<ValueError>("{}: divisor_override must not be 0", op);
  const Tensor totals = pool.summed(OpKind::SumPool, batch.images, {}, backend::register_type(x.dtype()));
  return batch.restored(divided_by_counts(totals, pool, x.dtype(), options));
}

/// A pool over a volume is one over each of its planes, and then one along the depth.
template <class Options>
struct VolumePool {
  VolumePool(const char* op, const Tensor& x, const Shape& kernel_size, const Shape& dilation, const Options& options)
      : planes(options), depth(options), shape(x.shape()) {
    check_image(op, x, 3);
    const Shape size = each_axis(op, "kernel size", kernel_size, 3, 1);
    const Shape stride = each_axis(op, "stride", options.stride.empty() ? kernel_size : options.stride, 3, 1);
    const Shape padding = each_axis(op, "padding", options.padding, 3, 0);
    const Shape gaps = each_axis(op, "dilation", dilation, 3, 1);
    for (std::size_t i = 0; i < 3; ++i) {
      const WindowAxis axis = checked_window(op, 1, {size[i]}, {stride[i]}, {padding[i]}, {gaps[i]}).along;
      std::int64_t& side = shape[shape.size() - 3 + i];
      side = pooled_size(axis, side, options.ceil_mode);
      if (side < 1)
        fail<ShapeError>("{}: input {} leaves no output with kernel size {}, stride {}, padding {} and dilation {}", op,
                         x.shape(), size, stride, padding, gaps);
    }
    plane_size = {size[1], size[2]};
    depth_size = {size[0], 1};
    planes.stride = {stride[1], stride[2]};
    depth.stride = {stride[0], 1};
    planes.padding = {padding[1], padding[2]};
    depth.padding = {padding[0], 0};
    if constexpr (std::is_same_v<Options, MaxPoolOptions>) {
      planes.dilation = {gaps[1], gaps[2]};
      depth.dilation = {gaps[0], 1};
    } else if (options.divisor_override) {
      depth.divisor_override = 1;
    }
  }

  /// As [channels, D, H, W].
  static Tensor as_images(const Tensor& x) { return as_contiguous(x).flatten(0, -4); }
  /// As [channels, D, pixels].
  static Tensor as_columns(const Tensor& images) { return images.flatten(2); }

  Options planes;
  Options depth;
  Shape plane_size;
  Shape depth_size;
  Shape shape;  ///< Of the result.
};

ValuesAndIndices max_pool_of_volumes(const Tensor& x, const Shape& kernel_size, const MaxPoolOptions& options,
                                     bool wants_indices) {
  const char* const op = "max_pool3d";
  const VolumePool pool(op, x, kernel_size, options.dilation, options);
  const auto [of_planes, in_planes] = max_pool(op, 2, pool.as_images(x), pool.plane_size, pool.planes, wants_indices);
  const Tensor columns = pool.as_columns(of_planes);
  const auto [values, in_columns] = max_pool(op, 2, columns, pool.depth_size, pool.depth, wants_indices);
  if (!wants_indices) return {reshaped(values, pool.shape), {}};
  const Tensor plane = clamp(floor_divide(in_columns, columns.size(2)), 0, x.size(-3) - 1);
  return {reshaped(values, pool.shape),
          reshaped(plane * (x.size(-2) * x.size(-1)) + gather(pool.as_columns(in_planes), 1, plane), pool.shape)};
}

}  // namespace

Tensor max_pool1d(const Tensor& x, const PerAxis& kernel_size, const MaxPoolOptions& options) {
  return max_pool("max_pool1d", 1, x, kernel_size, options, false).values;
}

Tensor max_pool2d(const Tensor& x, const PerAxis& kernel_size, const MaxPoolOptions& options) {
  return max_pool("max_pool2d", 2, x, kernel_size, options, false).values;
}

Tensor avg_pool1d(const Tensor& x, const PerAxis& kernel_size, const AvgPoolOptions& options) {
  return avg_pool("avg_pool1d", 1, x, kernel_size, options);
}

Tensor avg_pool2d(const Tensor& x, const PerAxis& kernel_size, const AvgPoolOptions& options) {
  return avg_pool("avg_pool2d", 2, x, kernel_size, options);
}

Tensor max_pool3d(const Tensor& x, const PerAxis& kernel_size, const MaxPoolOptions& options) {
  return max_pool_of_volumes(x, kernel_size, options, false).values;
}

ValuesAndIndices max_pool1d_with_indices(const Tensor& x, const PerAxis& kernel_size, const MaxPoolOptions& options) {
  return max_pool("max_pool1d", 1, x, kernel_size, options, true);
}

ValuesAndIndices max_pool2d_with_indices(const Tensor& x, const PerAxis& kernel_size, const MaxPoolOptions& options) {
  return max_pool("max_pool2d", 2, x, kernel_size, options, true);
}

ValuesAndIndices max_pool3d_with_indices(const Tensor& x, const PerAxis& kernel_size, const MaxPoolOptions& options) {
  return max_pool_of_volumes(x, kernel_size, options, true);
}

Tensor avg_pool3d(const Tensor& x, const PerAxis& kernel_size, const AvgPoolOptions& options) {
  const char* const op = "avg_pool3d";
  const VolumePool pool(op, x, kernel_size, {1}, options);
  require_floating(op, x.dtype());
  const Tensor of_planes = avg_pool(op, 2, pool.as_images(in_register_type(x)), pool.plane_size, pool.planes);
  return reshaped(cast(avg_pool(op, 2, pool.as_columns(of_planes), pool.depth_size, pool.depth), x.dtype()),
                  pool.shape);
}

}  // namespace tenon
