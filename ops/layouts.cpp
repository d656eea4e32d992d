// Views that lay memory out anew: windows, any strides, and another dtype.

#include "autograd/aliasing.hpp"
#include "ops/composition.hpp"
#include "runtime/recorder.hpp"

#include <tenon/ops/views.hpp>

namespace tenon {

using namespace detail;

Tensor unfold(const Tensor& x, std::int64_t axis, std::int64_t size, std::int64_t step) {
  const std::size_t along = checked_axis("unfold", axis, x.shape());
  const Tensor line = with_an_axis(x);
  const std::int64_t length = line.shape()[along];
  if (step < 1) fail<ValueError>("unfold: the step must be positive, not {}", step);
  if (size < 0 || size > length)
    fail<ShapeError>("unfold: axis {} of {} has no window of size {}", axis, x.shape(), size);
  if (x.dim() == 0) return line.narrow(0, 0, size);
  const std::int64_t count = (length - size) / step + 1;
  checked_count("unfold", spliced(x.shape(), along, 1, {count, size}));
  return part("unfold", x, [&](const View& whole) {
    View windows = whole.sliced(along, 0, count, step);
    windows.shape.push_back(size);
    windows.strides.push_back(whole.strides[along]);
    return windows;
  });
}

Tensor as_strided(const Tensor& x, const Shape& shape, const Strides& strides, std::optional<std::int64_t> offset) {
  const View& given = view_of(x);
  const std::int64_t length = checked_reach("as_strided", shape, strides);
  const View view{given.storage, shape, strides, offset.value_or(given.offset), given.dtype};
  const auto held = static_cast<std::int64_t>(given.storage->bytes() / element_size(given.dtype));
  if (view.offset < 0 || (length > 0 && view.offset > held - length)) {
    fail<ShapeError>("as_strided: shape {} with strides {} from offset {} reaches beyond the memory's {} elements",
                     shape, strides, view.offset, held);
  }
  if (length == 0) return reshaped(x.flatten().narrow(0, 0, 0), shape);
  Tensor result = alias(x, View(view));
  TensorImpl& impl = result.impl();
  if (!impl.base) return result;
  if (!impl.base->view.extent().contains(view.extent())) {
    if (!is_taped({x})) return make_tensor(view);
    fail<AutogradError>("as_strided: the view reaches beyond the tensor that requires gradients; detach() it");
  }
  // Its history is that of any view whose base has changed.
  --impl.rewrites;
  refresh_history(impl);
  return result;
}

Tensor Tensor::reinterpreted(DType dtype) const {
  View view = view_of(*this);
  if (dtype == view.dtype) return *this;
  if (dtype == bool_) fail<DTypeError>("view: the bytes of {} are not all bools; compare with 0", view.dtype);
  const auto from = static_cast<std::int64_t>(element_size(view.dtype));
  const auto to = static_cast<std::int64_t>(element_size(dtype));
  if (from != to) {
    bool fits =
        dim() > 0 && (view.strides.back() == 1 || view.shape.back() == 1) && (numel() == 0 || view.is_aligned(to));
    const auto rescale = [&](std::int64_t& elements) {
      fits &= elements * from % to == 0;
      elements = elements * from / to;
    };
    for (std::size_t axis = 0; fits && axis < view.shape.size(); ++axis) {
      const bool is_last = axis + 1 == view.shape.size();
      if (is_last || view.shape[axis] > 1) rescale(is_last ? view.shape[axis] : view.strides[axis]);
    }
    if (numel() > 0) rescale(view.offset);
    if (!fits) {
      fail<ShapeError>(
          "view: {} of shape {} with strides {} cannot be seen as {}; its last axis must be contiguous, and each row "
          "hold and start at a whole element of that",
          view.dtype, shape(), strides(), dtype);
    }
    view.strides.back() = 1;
  }
  // Plans take a storage in one dtype, so they must take this one a launch at a time.
  if (is_freezing()) fail_two_dtypes();
  const HostRead reading("view as another dtype");
  Claimant::settle(view.storage->claims.load());
  view.storage->expose(view.dtype);
  view.dtype = dtype;
  return make_tensor(std::move(view));
}

}  // namespace tenon
