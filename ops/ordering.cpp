// Ops that follow the order along one axis: running sums and sorting.

#include "autograd/core_ops.hpp"
#include "autograd/tape.hpp"
#include "core/fail.hpp"
#include "ops/gathering.hpp"
#include "ops/typing.hpp"
#include "runtime/primitives.hpp"

#include <tenon/ops/indexing.hpp>
#include <tenon/ops/reductions.hpp>

#include <bit>

namespace tenon {

using namespace detail;

namespace {

/// The first `count` sorting positions along `axis`, or all of them.
Tensor order_of(const char* op, const Tensor& x, std::size_t axis, bool descending,
                std::optional<std::int64_t> count = {}) {
  if (x.dim() == 0) return make_tensor(sorting_order(op, view_of(x), {descending}));
  const std::size_t last = x.shape().size() - 1;
  // Rounded up, so that a compiled step whose count changes meets few different launches.
  const auto leading = static_cast<std::int64_t>(count ? std::bit_ceil(static_cast<std::uint64_t>(*count)) : 0);
  const View order = sorting_order(op, view_of(x).transposed(axis, last), {descending, leading}).transposed(axis, last);
  if (!count || *count == x.shape()[axis]) return as_contiguous(make_tensor(order));
  return make_tensor(copied(order.sliced(axis, 0, *count), int64));
}

ValuesAndIndices with_values(const char* op, const Tensor& x, std::size_t axis, const Tensor& indices) {
  return {x.dim() == 0 ? cloned(x) : gathered(op, x, axis, indices), indices};
}

}  // namespace

Tensor cumsum(const Tensor& x, std::int64_t axis, const DTypeOptions& options) {
  if (options.dtype) return cast(cumsum(cast(x, *options.dtype), axis), *options.dtype);
  if (x.is_complex()) {
    const auto along = static_cast<std::int64_t>(checked_axis("cumsum", axis, x.shape()));
    return x.dim() == 0 ? cloned(x) : as_complex(cumsum(as_reals(x), along));
  }
  const Tensor sums = make_tensor(running_sums("cumsum", view_of(x), checked_axis("cumsum", axis, x.shape())));
  return taped(cast(sums, accumulated(x.dtype())), "cumsum", x,
               [axis](const Tensor& grad) { return flip(cumsum(flip(grad, axis), axis), axis); });
}

Tensor argsort(const Tensor& x, std::int64_t axis, const SortOptions& options) {
  return order_of("argsort", x, checked_axis("argsort", axis, x.shape()), options.descending);
}

ValuesAndIndices sort(const Tensor& x, std::int64_t axis, const SortOptions& options) {
  const std::size_t along = checked_axis("sort", axis, x.shape());
  return with_values("sort", x, along, order_of("sort", x, along, options.descending));
}

ValuesAndIndices topk(const Tensor& x, std::int64_t k, std::int64_t axis, const TopkOptions& options) {
  const std::size_t along = checked_axis("topk", axis, x.shape());
  if (k < 0 || k > (x.dim() == 0 ? 1 : x.shape()[along])) {
    fail<ValueError>("topk: k = {} is out of range for axis {} of shape {}", k, axis, x.shape());
  }
  return with_values("topk", x, along, order_of("topk", x, along, options.largest, k));
}

}  // namespace tenon
