// Unfolds the rows of a strided convolution's images, as a partial im2col.

#include "ops/stride_folding.hpp"

#include "autograd/core_ops.hpp"
#include "autograd/tape.hpp"
#include "ops/elementwise.hpp"

#include <tenon/ops/indexing.hpp>

namespace tenon::detail {
namespace {

/// From contiguous `rows` [N, H, W, C] to [N, H, windows, width]: the elements under each window, and then zeros.
/// The rows must be long enough for the last window to have `width` elements.
Tensor unfolded_rows(const Tensor& rows, const WindowAxis& along, std::int64_t windows, std::int64_t width) {
  static const Formula& formula = builtin("unfold", [](const Expr& element, const Expr& beyond_window) {
    return where(read_as(beyond_window, Kind::Index) < 0, element, 0);
  });
  const std::int64_t channels = rows.size(3);
  View overlapping = view_of(rows);
  overlapping.shape = {rows.size(0), rows.size(1), windows, width};
  overlapping.strides[2] = along.stride * channels;
  overlapping.strides[3] = 1;
  Tensor unfolded = formula(Domain{overlapping.shape, rows.dtype()},
                            {make_tensor(overlapping), position_operand({width}, {1}, -along.size * channels)});
  const auto rule = [](const Tensor& grad, const WindowAxis& axis, const Shape& shape) {
    const Tensor total = zeros_beside(grad, shape);
    for (std::int64_t tap = 0; tap < axis.size; ++tap) {
      total.slice(2, tap, {}, axis.stride).narrow(2, 0, grad.size(2)).add_(grad.narrow(3, tap * shape[3], shape[3]));
    }
    return total;
  };
  return taped(std::move(unfolded), "unfold", rows, RuleWith(rule, along, rows.shape()));
}

}  // namespace

ConvOperands as_the_backend_wants(const ConvOperands& given, const Shape& result) {
  const auto& [images, weight, window] = given;
  const WindowAxis& along = window.along;
  if (window.groups != 1 || !window.channels_last || along.dilation != 1 || images.numel() == 0) return given;
  const BackendDevice& backend = current_session().device().backend();
  const auto [channels, multiple] = backend.unfolding(window, images.dtype(), images.shape(), result);
  const std::int64_t added = channels - images.size(1);
  if (added < 0) return given;
  const std::int64_t width = ceil_div(along.size * channels, multiple) * multiple;
  const std::int64_t reach = (result[3] - 1) * along.stride + ceil_div(width, channels);
  const Tensor rows = pad(images.permute({0, 2, 3, 1}),
                          {0, added, along.padding, std::max<std::int64_t>(reach - along.padding - images.size(3), 0)});
  const Tensor taps = pad(pad(weight.permute({0, 2, 3, 1}), {0, added}).flatten(2), {0, width - along.size * channels});
  return {unfolded_rows(rows, along, result[3], width).permute({0, 3, 1, 2}),
          taps.unsqueeze(2).permute({0, 3, 1, 2}),
          {.down = window.down, .channels_last = true}};
}

}  // namespace tenon::detail
