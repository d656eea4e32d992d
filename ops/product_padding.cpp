// Weighs a product's copies against its arithmetic, and makes them.

#include "ops/product_padding.hpp"

#include "autograd/tape.hpp"
#include "runtime/primitives.hpp"

#include <algorithm>

namespace tenon::detail {

std::optional<ProductPadding> ProductPadding::of(const View& left, const View& right, const Shape& shape) {
  if (!is_half(left.dtype) && left.dtype != float32) return {};
  const std::int64_t depth = left.shape.back();
  const std::int64_t columns = shape.back();
  const double steps = static_cast<double>(element_count(shape)) * static_cast<double>(depth);
  constexpr double worth_more_launches = 1 << 28;
  // A compiled step keeps narrow layers on the chip, whatever their sizes.
  constexpr std::int64_t narrow = 128;
  const bool is_narrow = shape.size() == 2 && std::max(std::min(shape[0], depth), columns) <= narrow;
  if (steps < worth_more_launches || columns == 1 || is_narrow) return {};
  Session& session = current_session();
  if (left.dtype == float32 && !session.kernel_options().allow_tf32) return {};
  const std::int64_t unit = std::max<std::int64_t>(
      session.device().backend().speeds().tensor_core_alignment / static_cast<std::int64_t>(element_size(left.dtype)),
      1);

  const auto is_odd = [&](const View& x) {
    const std::size_t last = x.shape.size() - 1;
    const std::size_t line = x.strides[last] == 1 ? last : last - 1;
    return (x.shape[line] | x.strides[2 * last - 1 - line] | x.offset) % unit != 0;
  };
  if (!is_odd(left) && !is_odd(right) && columns % unit == 0) return {};
  ProductPadding padding{ceil_div(depth, unit) * unit, ceil_div(columns, unit) * unit, false, false};
  padding.copies_left = padding.depth != depth || is_odd(left);
  padding.copies_right = padding.depth != depth || padding.columns != columns || is_odd(right);
  const std::int64_t copied = (padding.copies_left ? left.numel() : 0) + (padding.copies_right ? right.numel() : 0) +
                              (padding.columns != columns ? element_count(shape) : 0);
  constexpr double steps_that_repay_an_element = 40;
  if (steps < steps_that_repay_an_element * static_cast<double>(copied)) return {};
  return padding;
}

Tensor cut_or_padded(const Tensor& x, const Shape& shape) {
  const char* const op = "pad";
  const Route route = Route::for_matmul();
  const View whole = route.allocate(shape, x.dtype());
  View to = whole;
  View from = view_of(x);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t kept = std::min(shape[axis], x.shape()[axis]);
    if (kept < shape[axis]) route.run(copy_launch(to.sliced(axis, kept, shape[axis] - kept), View::scalar(0), op));
    to = to.sliced(axis, 0, kept);
    from = from.sliced(axis, 0, kept);
  }
  route.run(copy_launch(to, from, op));
  const auto rule = [](const Tensor& grad, const Shape& given) { return cut_or_padded(grad, given); };
  return taped(make_tensor(whole), op, x, RuleWith(rule, x.shape()));
}

}  // namespace tenon::detail
