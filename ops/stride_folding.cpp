// Unfolds the rows of a strided convolution's images, as a partial im2col.

#include "ops/stride_folding.hpp"

#include "autograd/core_ops.hpp"
#include "ops/elementwise.hpp"
#include "runtime/session.hpp"

#include <tenon/ops/indexing.hpp>

namespace tenon::detail {

std::optional<StrideFolding> StrideFolding::of(const Window& window, DType dtype, const Shape& images,
                                               const Shape& result) {
  if (window.groups != 1 || window.along.dilation != 1 || element_count(images) == 0 || element_count(result) == 0)
    return {};
  const auto [channels, multiple] = current_session().device().backend().unfolding(window, dtype, images, result);
  if (channels < images[1]) return {};
  StrideFolding folding;
  folding.given_ = window;
  folding.images_ = images;
  folding.windows_ = result[3];
  folding.channels_ = channels;
  folding.width_ = ceil_div(window.along.size * channels, multiple) * multiple;
  return folding;
}

std::int64_t StrideFolding::row_length() const {
  return std::max((windows_ - 1) * given_.along.stride + ceil_div(width_, channels_),
                  given_.along.padding + images_[3]);
}

Tensor StrideFolding::images(const Tensor& given) const {
  static const Formula& formula = builtin("unfold", [](const Expr& element, const Expr& beyond_window) {
    return where(read_as(beyond_window, Kind::Index) < 0, element, 0);
  });
  const WindowAxis& along = given_.along;
  const std::int64_t after = row_length() - along.padding - images_[3];
  const Tensor rows =
      as_contiguous(pad(given.detach().permute({0, 2, 3, 1}), {0, channels_ - images_[1], along.padding, after}));
  View overlapping = view_of(rows);
  overlapping.shape = {images_[0], images_[2], windows_, width_};
  overlapping.strides[2] = along.stride * channels_;
  overlapping.strides[3] = 1;
  const Tensor beyond_window = position_operand({width_}, {1}, -along.size * channels_);
  return formula(Domain{overlapping.shape, rows.dtype()}, {make_tensor(overlapping), beyond_window})
      .permute({0, 3, 1, 2});
}

Tensor StrideFolding::weight(const Tensor& given) const {
  const Tensor rows = pad(given.detach().permute({0, 2, 3, 1}), {0, channels_ - images_[1]}).flatten(2);
  return pad(rows, {0, width_ - rows.size(2)}).unsqueeze(2).permute({0, 3, 1, 2});
}

Tensor StrideFolding::given_images(const Tensor& folded) const {
  const Tensor windows = folded.permute({0, 2, 3, 1});
  const Tensor rows = zeros_beside(folded, {images_[0], images_[2], row_length(), channels_});
  for (std::int64_t tap = 0; tap < given_.along.size; ++tap) {
    rows.slice(2, tap, {}, given_.along.stride)
        .narrow(2, 0, windows_)
        .add_(windows.narrow(3, tap * channels_, channels_));
  }
  return rows.narrow(2, given_.along.padding, images_[3]).narrow(3, 0, images_[1]).permute({0, 3, 1, 2});
}

Tensor StrideFolding::given_weight(const Tensor& folded) const {
  const Tensor rows = folded.squeeze(3).permute({0, 2, 1}).narrow(2, 0, given_.along.size * channels_);
  return rows.unflatten(2, {given_.along.size, channels_}).narrow(3, 0, images_[1]).permute({0, 3, 1, 2});
}

}  // namespace tenon::detail
