#include "ops/stride_folding.hpp"

#include "autograd/core_ops.hpp"
#include "autograd/routing.hpp"

#include <tenon/ops/indexing.hpp>

namespace tenon::detail {
namespace {

constexpr std::int64_t channel_multiple = 8;

/// One axis, counted in blocks of a stride.
struct FoldedAxis {
  FoldedAxis(const WindowAxis& axis, std::int64_t outputs)
      : stride(axis.stride),
        padding(ceil_div(axis.padding, stride)),
        first_tap(padding * stride - axis.padding),
        taps(ceil_div(first_tap + axis.size, stride)),
        blocks(outputs + taps - 1) {}

  std::int64_t stride;
  std::int64_t padding;
  std::int64_t first_tap;  ///< The zeros before the weight, which make up for rounding the padding.
  std::int64_t taps;
  std::int64_t blocks;
};

/// [N, C, H, W] as [N, H / stride, W / stride, stride, stride, C].
Tensor in_blocks(const Tensor& x, const FoldedAxis& down, const FoldedAxis& along) {
  const Shape split{x.size(0), x.size(1), x.size(2) / down.stride, down.stride, x.size(3) / along.stride, along.stride};
  return reshaped(x, split).permute({0, 2, 4, 3, 5, 1});
}

/// Channels last, with zeros in the new channels and around `blocks`, which start at `top` and `left`.
Tensor as_pixels(const Tensor& blocks, std::int64_t height, std::int64_t width, std::int64_t top, std::int64_t left) {
  const std::int64_t channels = blocks.size(3) * blocks.size(4) * blocks.size(5);
  const Tensor pixels =
      zeros_beside(blocks, {blocks.size(0), height, width, ceil_div(channels, channel_multiple) * channel_multiple});
  const Tensor inside = blocks.slice(1, 0, height - top).slice(2, 0, width - left);
  const Tensor place = pixels.narrow(1, top, inside.size(1)).narrow(2, left, inside.size(2)).narrow(3, 0, channels);
  reshaped(place, inside.shape()).copy_(inside);
  return pixels.permute({0, 3, 1, 2});
}

}  // namespace

bool pays_to_fold_strides(const ConvOperands& given, const Shape& result) {
  constexpr std::int64_t large = 1 << 20;
  const auto& [images, weight, window] = given;
  const auto folds = [](const WindowAxis& axis, std::int64_t size) {
    return axis.stride > 1 && axis.dilation == 1 && axis.size >= axis.stride && axis.padding < axis.size &&
           size % axis.stride == 0;
  };
  return element_size(images.dtype()) == 2 && images.size(1) < channel_multiple && window.groups == 1 &&
         window.channels_last && folds(window.down, images.size(2)) && folds(window.along, images.size(3)) &&
         element_count(result) >= large && !current_session().device().is_host();
}

ConvOperands with_folded_strides(const ConvOperands& given, const Shape& result) {
  const auto& [images, weight, window] = given;
  const FoldedAxis down(window.down, result[2]);
  const FoldedAxis along(window.along, result[3]);
  const Tensor taps = pad(weight, {along.first_tap, along.taps * along.stride - along.first_tap - window.along.size,
                                   down.first_tap, down.taps * down.stride - down.first_tap - window.down.size});
  return {as_pixels(in_blocks(images, down, along), down.blocks, along.blocks, down.padding, along.padding),
          as_pixels(in_blocks(taps, down, along), down.taps, along.taps, 0, 0),
          {.down = {.size = static_cast<std::int32_t>(down.taps)},
           .along = {.size = static_cast<std::int32_t>(along.taps)},
           .channels_last = true}};
}

}  // namespace tenon::detail
