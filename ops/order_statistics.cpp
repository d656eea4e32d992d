// Extremes with their positions, medians and quantiles.

#include "autograd/tape.hpp"
#include "ops/composition.hpp"
#include "ops/gathering.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/reductions.hpp>

namespace tenon {

using namespace detail;

namespace {

constexpr const char* bad_quantile = "quantile: q lies outside [0, 1]";

/// `indices` has size 1 along `axis`.
ValuesAndIndices taken_at(const Tensor& x, std::int64_t axis, const Tensor& indices, const ReduceOptions& options) {
  const Tensor values = gather(cast(x, options.dtype.value_or(x.dtype())), axis, indices);
  if (options.keepdim) return {values, indices};
  return {values.squeeze(axis), indices.squeeze(axis)};
}

std::int64_t ranked_length(const char* op, const Tensor& x, std::int64_t axis) {
  const std::int64_t length = with_an_axis(x).size(axis_of(op, axis, x));
  if (length == 0) fail<ShapeError>("{}: axis {} of shape {} is empty", op, axis, x.shape());
  return length;
}

Tensor position_of_rank(const Tensor& x, std::int64_t axis, std::int64_t rank) {
  const Tensor order = argsort(x, axis);
  return x.dim() == 0 ? order : as_contiguous(order.narrow(axis, rank, 1));
}

}  // namespace

Tensor max(const Tensor& x) { return amax(x); }
Tensor min(const Tensor& x) { return amin(x); }
Tensor max(const Tensor& a, const Tensor& b) { return maximum(a, b); }
Tensor min(const Tensor& a, const Tensor& b) { return minimum(a, b); }

ValuesAndIndices max(const Tensor& x, std::int64_t axis, const ReduceOptions& options) {
  ranked_length("max", x, axis);
  return taken_at(x, axis, argmax(x, axis, {true, options.dtype}), options);
}

ValuesAndIndices min(const Tensor& x, std::int64_t axis, const ReduceOptions& options) {
  ranked_length("min", x, axis);
  return taken_at(x, axis, argmin(x, axis, {true, options.dtype}), options);
}

ValuesAndIndices kthvalue(const Tensor& x, std::int64_t k, std::int64_t axis, const ReduceOptions& options) {
  if (k < 1 || k > ranked_length("kthvalue", x, axis)) {
    fail<ValueError>("kthvalue: k = {} is out of range for axis {} of shape {}", k, axis, x.shape());
  }
  return taken_at(x, axis, position_of_rank(x, axis, k - 1), options);
}

ValuesAndIndices median(const Tensor& x, std::int64_t axis, const ReduceOptions& options) {
  const Tensor middle = position_of_rank(x, axis, (ranked_length("median", x, axis) - 1) / 2);
  if (!x.is_floating_point()) return taken_at(x, axis, middle, options);
  const ReduceOptions kept{.keepdim = true};
  return taken_at(x, axis, where(any(isnan(x), axis, kept), argmax(x, axis, kept), middle), options);
}

Tensor median(const Tensor& x) {
  if (x.numel() == 0 && x.is_floating_point()) return x.mean();
  Tensor value = median(x.detach().flatten(), 0).values;
  if (!is_taped({x})) return value;
  const Tensor ties = (x == value) | isnan(x);
  return with_derivatives_of(value, where(ties, x, 0).sum() / ties.sum());
}

Tensor quantile(const Tensor& x, const TensorOrScalar& q, std::optional<std::int64_t> axis,
                const QuantileOptions& options) {
  const char* const op = "quantile";
  require_floating(op, x.dtype());
  const Tensor& given = TensorImpl::unwrap(q);
  if (given.dim() > 1) fail<ShapeError>("{}: q must be a number or a vector, not shape {}", op, given.shape());
  const AxisMask reduced = checked_axes(op, axis ? Axes(*axis) : Axes(), x.shape());
  const Tensor rows = axis ? with_an_axis(x).movedim(*axis, -1) : x.flatten();
  const auto last = static_cast<double>(ranked_length(op, axis ? x : rows, axis.value_or(0)) - 1);

  // Ranks are rounded as PyTorch's are, in the input's type, where that can count the elements.
  const DType rank_type = x.dtype() == float32 && last < 1 << 24 ? float32 : float64;
  const Tensor shares = is_number(given) ? x.new_full({1}, view_of(given).scalar_value(), {.dtype = rank_type})
                                         : cast(with_an_axis(given), rank_type);
  const Tensor valid = checked_by<bad_quantile>((shares >= 0) & (shares <= 1), shares);
  const Tensor sorted = sort(in_register_type(rows)).values;
  // NaN is sorted last.
  const Tensor ranks = where(isnan(sorted.slice(-1, -1)), last, valid * last);
  const auto at = [&](const Tensor& whole) {
    return gathered(op, sorted, sorted.shape().size() - 1, cast(whole, int64));
  };
  const auto interpolated = [&] {
    switch (options.interpolation) {
      case Interpolation::Lower: return at(floor(ranks));
      case Interpolation::Higher: return at(ceil(ranks));
      case Interpolation::Nearest: return at(round(ranks));
      case Interpolation::Midpoint: return lerp(at(floor(ranks)), at(ceil(ranks)), 0.5);
      case Interpolation::Linear: break;
    }
    return lerp(at(floor(ranks)), at(ceil(ranks)), ranks - floor(ranks));
  };
  const Shape shape = spliced(reduced_shape(x.shape(), reduced, options.keepdim), 0, 0, given.shape());
  return reshaped(as_contiguous(cast(interpolated(), x.dtype()).movedim(-1, 0)), shape);
}

}  // namespace tenon
