// Bisection, and the ops that find equal elements by sorting.

#include "ops/composition.hpp"
#include "ops/gathering.hpp"
#include "runtime/recorder.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/reductions.hpp>
#include <tenon/ops/searching.hpp>

namespace tenon {

using namespace detail;

namespace {

/// Whether the answer for a value lies beyond an element.
using Passes = Expr (*)(const Expr& element, const Expr& value);

// A NaN among the elements is passed, as in PyTorch, except by the third.
Expr passes_lesser(const Expr& element, const Expr& value) { return !(element >= value); }
Expr passes_equal(const Expr& element, const Expr& value) { return !(element > value); }
Expr passes_lesser_number(const Expr& element, const Expr& value) { return element < value; }

/// `sorted` and `values` have one dtype and rank.
template <Passes passes>
Tensor bisected(const char* op, const Tensor& sorted, const Tensor& values) {
  // The answer lies in [begin, begin + size], and `size` halves alike for all values.
  static const Formula& advance =
      builtin("searchsorted", [](const Expr& element, const Expr& value, const Expr& begin, const Expr& step) {
        return read_as(begin, Kind::Index) + where(passes(element, value), read_as(step, Kind::Index), 0);
      });
  const Domain domain{.shape = values.shape(), .dtype = int64, .operand_dtype = values.dtype()};
  Tensor begin = values.new_zeros(values.shape(), {.dtype = int64});
  for (std::int64_t size = sorted.size(-1); size > 0; size /= 2) {
    const Tensor middles = gathered(op, sorted.slice(-1, size / 2), sorted.shape().size() - 1, begin);
    begin = advance(domain, {middles, values, begin, number(size - size / 2)});
  }
  return begin;
}

Tensor search_positions(const char* op, const Tensor& sorted, const Tensor& values, const SearchOptions& options) {
  if (const Tensor& sorter = options.sorter; sorter.defined()) {
    if (sorter.shape() != sorted.shape()) {
      fail<ShapeError>("{}: sorter {} must have the shape of the sequence, {}", op, sorter.shape(), sorted.shape());
    }
    return search_positions(op, gather(sorted, -1, sorter), values, {options.right, options.out_int32});
  }
  const bool is_shared = sorted.dim() == 1;
  if (!is_shared &&
      (sorted.dim() == 0 || sorted.dim() != values.dim() ||
       with_size(sorted.shape(), sorted.dim() - 1, 0) != with_size(values.shape(), values.dim() - 1, 0))) {
    fail<ShapeError>("{}: the sorted {} must be a vector, or match values {} in all but the last axis", op,
                     sorted.shape(), values.shape());
  }
  const DType dtype = result_type({sorted, values});
  const Tensor keys = is_number(values) ? sorted.new_full({}, view_of(values).scalar_value(),
                                                          {.dtype = is_floating_point(dtype) ? dtype : int64})
                                        : cast(values.detach(), dtype);
  const auto search = options.right ? bisected<passes_equal> : bisected<passes_lesser>;
  const Tensor found = search(op, cast(sorted.detach(), dtype), is_shared ? keys.flatten() : keys);
  return reshaped(cast(found, options.out_int32 ? int32 : int64), values.shape());
}

/// The order of the rows of a matrix, by their first column, then their second, and so on.
Tensor row_order(const Tensor& rows) {
  if (rows.size(1) == 0) return arange(rows.size(0), {.device = rows.device()});
  Tensor order = argsort(rows.select(1, -1));
  for (std::int64_t column = rows.size(1) - 1; column-- > 0;) {
    order = index_select(order, 0, argsort(index_select(rows.select(1, column), 0, order)));
  }
  return order;
}

}  // namespace

Tensor searchsorted(const Tensor& sorted, const TensorOrScalar& values, const SearchOptions& options) {
  return search_positions("searchsorted", sorted, TensorImpl::unwrap(values), options);
}

Tensor bucketize(const Tensor& x, const Tensor& boundaries, const SearchOptions& options) {
  if (boundaries.dim() != 1) fail<ShapeError>("bucketize: boundaries {} must be a vector", boundaries.shape());
  return search_positions("bucketize", boundaries, x, options);
}

Tensor isin(const Tensor& x, const Tensor& candidates, const IsinOptions& options) {
  const DType dtype = result_type({x, candidates});
  const Tensor keys = cast(x.detach(), dtype).flatten();
  const Tensor all = cast(candidates.detach(), dtype).flatten();
  const auto among_many = [&] {
    const Tensor sorted = sort(all).values;
    const Tensor nearest = minimum(bisected<passes_lesser_number>("isin", sorted, keys), all.numel() - 1);
    return gathered("isin", sorted, 0, nearest) == keys;
  };
  constexpr std::int64_t few = 16;
  const Tensor found = all.numel() > few ? among_many() : any(all.unsqueeze(1) == keys, 0);
  return reshaped(options.invert ? ~found : found, x.shape());
}

Tensor bincount(const Tensor& x, const BincountOptions& options) {
  const char* const op = "bincount";
  const Tensor& weights = options.weights;
  require_integer(op, x.dtype(), "the values");
  if (x.dim() != 1) fail<ShapeError>("{}: the values {} must be a vector", op, x.shape());
  if (weights.defined() && weights.shape() != x.shape()) {
    fail<ShapeError>("{}: weights {} must have the shape of the values, {}", op, weights.shape(), x.shape());
  }
  if (options.minlength < 0) fail<ValueError>("{}: minlength must not be negative, but is {}", op, options.minlength);
  const HostRead reading(op);
  const std::int64_t largest = x.numel() == 0 ? -1 : amax(x).item<std::int64_t>();
  const Shape shape{std::max(std::min(largest, INT64_MAX - 1) + 1, options.minlength)};
  checked_count(op, shape);
  const Tensor terms = weights.defined() ? cast(weights, weights.dtype() == float32 ? float32 : float64)
                                         : expanded(x.new_ones({}, {.dtype = int64}), x.shape());
  return scattered_sum(op, shape, 0, cast(x, int64), terms);
}

Tensor unique(const Tensor& x) { return unique(x, {}).values; }

UniqueResult unique(const Tensor& x, const UniqueOptions& options) {
  const Tensor source = options.axis ? with_an_axis(x.detach()) : x.detach().flatten();
  const std::int64_t axis = axis_of("unique", options.axis.value_or(0), source);
  const std::int64_t length = source.size(axis);
  const Tensor rows = reshaped(source.movedim(axis, 0), {length, reduced_count(source.shape(), ~axis_bit(axis))});
  const Tensor order = row_order(rows);
  const Tensor sorted = index_select(rows, 0, order);
  const Tensor differs = any(sorted.slice(0, 1) != sorted.slice(0, 0, -1), 1);
  const Tensor starts_run = length == 0 ? differs : pad(differs, {1, 0}, {.value = true});
  const Tensor starts = true_positions("unique", starts_run);

  UniqueResult result{index_select(source, axis, index_select(order, 0, starts))};
  if (options.return_inverse) {
    result.inverse = scatter(empty_like(order), 0, order, cumsum(starts_run, 0) - 1);
    if (!options.axis) result.inverse = reshaped(result.inverse, x.shape());
  }
  if (options.return_counts) result.counts = diff(pad(starts, {0, 1}, {.value = length}));
  return result;
}

}  // namespace tenon
