// Running products and extremes, and differences.

#include "ops/scans.hpp"
#include "autograd/tape.hpp"
#include "ops/composition.hpp"
#include "ops/gathering.hpp"
#include "runtime/primitives.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/reductions.hpp>
#include <tenon/ops/views.hpp>

namespace tenon {

using namespace detail;
using backend::ScanFold;

namespace {

TensorList every_other(TensorList items, std::int64_t start, std::int64_t count) {
  for (Tensor& x : items) x = x.slice(0, start, start + 2 * count, 2);
  return items;
}

/// The first row, and then the rows of the other two in turn.
Tensor interleaved(const Tensor& first, const Tensor& odd, const Tensor& even) {
  const Route route({&view_of(first), &view_of(odd), &view_of(even)});
  const View whole = route.allocate(with_size(odd.shape(), 0, 1 + odd.size(0) + even.size(0)), odd.dtype());
  const Operands parts{first, odd, even};
  for (std::int64_t i = 0; i < 3; ++i)
    route.run(copy_launch(whole.sliced(0, i, parts[i]->size(0), 2), view_of(*parts[i]), "scan"));
  Tensor result = make_tensor(whole);
  if (!is_inexact(result.dtype()) || !is_taped(parts)) return result;
  tape(result, "scan", parts, [](Backward& pass) {
    pass.gradients = {pass.grad().narrow(0, 0, 1), pass.grad().slice(0, 1, {}, 2), pass.grad().slice(0, 2, {}, 2)};
  });
  return result;
}

/// With `axis` as the first of a contiguous tensor, where the scan's steps move whole rows.
Tensor scanned_along(const char* op, const Tensor& x, std::int64_t axis, DType working_type, DType dtype,
                     Combine combine) {
  const std::int64_t along = axis_of(op, axis, x);
  const Tensor rows = as_contiguous(cast(with_an_axis(x).transpose(0, along), working_type));
  const Tensor result = associative_scan({rows}, combine)[0];
  const Tensor own = result.is_same(rows) ? cloned(result) : result;
  return reshaped(as_contiguous(cast(own, dtype).transpose(0, along)), x.shape());
}

ValuesAndIndices running_extremes(const char* op, const Tensor& x, std::int64_t axis, ScanFold fold) {
  const Tensor indices = make_tensor(running_folds(op, fold, view_of(x), checked_axis(op, axis, x.shape())));
  return {gather(x, axis, indices), indices};
}

/// Each element's predecessor along `axis`, and `first` where it has none.
Tensor predecessors(const Tensor& x, std::int64_t axis, int first) {
  if (x.size(axis) == 0) return x;
  return cat({x.new_full(with_size(x.shape(), axis, 1), first), x.slice(axis, 0, -1)}, axis);
}

Tensor linear_recurrence(const Tensor& factors, const Tensor& terms, std::int64_t axis, ScanFold fold) {
  Tensor result = make_tensor(running_folds("cumprod", fold, view_of(factors), axis, &view_of(terms)));
  if (!is_taped({factors, terms})) return result;
  const auto rule = [](Backward& pass, std::int64_t along, ScanFold own) {
    const bool is_forward = own == ScanFold::Linear;
    const Tensor adjoint = linear_recurrence(pass.input(0), pass.grad(), along,
                                             is_forward ? ScanFold::TransposedLinear : ScanFold::Linear);
    pass.gradients[1] = adjoint;
    if (!pass.needs[0]) return;
    const Tensor values = pass.output(0);
    pass.gradients[0] = predecessors(is_forward ? values : adjoint, along, 0) * (is_forward ? adjoint : values);
  };
  Node& node = tape(result, "cumprod", {factors, terms}, RuleWith(rule, axis, fold));
  node.save_input(0, factors);
  node.save_output(0, result);
  return result;
}

/// Its gradient divides by nothing, and so holds at zeros.
Tensor running_products(const Tensor& x, std::int64_t axis) {
  Tensor products = make_tensor(running_folds("cumprod", ScanFold::Product, view_of(x), axis));
  if (!is_taped({x})) return products;
  const auto rule = [](Backward& pass, std::int64_t along) {
    // In float64, since a product of later factors may overflow where no running one does.
    const Tensor later =
        linear_recurrence(cast(pass.input(0), float64), cast(pass.grad(), float64), along, ScanFold::TransposedLinear);
    pass.gradients[0] = cast(predecessors(pass.output(0), along, 1) * later, pass.grad().dtype());
  };
  Node& node = tape(products, "cumprod", {x}, RuleWith(rule, axis));
  node.save_input(0, x);
  node.save_output(0, products);
  return products;
}

}  // namespace

TensorList detail::associative_scan(const TensorList& items, Combine combine) {
  const std::int64_t length = items[0].size(0);
  if (length < 2) return items;
  const TensorList odd =
      associative_scan(combine(every_other(items, 0, length / 2), every_other(items, 1, length / 2)), combine);
  TensorList before_even = odd;
  for (Tensor& x : before_even) x = x.narrow(0, 0, (length - 1) / 2);
  const TensorList even = combine(before_even, every_other(items, 2, (length - 1) / 2));
  TensorList all;
  for (std::size_t i = 0; i < items.size(); ++i) all.push_back(interleaved(items[i].narrow(0, 0, 1), odd[i], even[i]));
  return all;
}

Tensor cumprod(const Tensor& x, std::int64_t axis, const DTypeOptions& options) {
  const Tensor factors = cast(x, options.dtype.value_or(x.dtype()));
  const DType dtype = options.dtype.value_or(accumulated(x.dtype()));
  if (!is_complex(dtype)) {
    const Tensor lines = in_register_type(with_an_axis(factors));
    const Tensor products = running_products(lines, axis_of("cumprod", axis, x));
    return reshaped(cast(products, dtype), x.shape());
  }
  // In complex128, since a product of some neighbours may overflow where no running one does.
  return scanned_along("cumprod", factors, axis, complex128, dtype,
                       [](const TensorList& a, const TensorList& b) { return TensorList{a[0] * b[0]}; });
}

Tensor logcumsumexp(const Tensor& x, std::int64_t axis) {
  require_floating("logcumsumexp", x.dtype());
  return scanned_along("logcumsumexp", x, axis, backend::register_type(x.dtype()), x.dtype(),
                       [](const TensorList& a, const TensorList& b) { return TensorList{logaddexp(a[0], b[0])}; });
}

ValuesAndIndices cummax(const Tensor& x, std::int64_t axis) {
  return running_extremes("cummax", x, axis, ScanFold::ArgMax);
}
ValuesAndIndices cummin(const Tensor& x, std::int64_t axis) {
  return running_extremes("cummin", x, axis, ScanFold::ArgMin);
}

Tensor diff(const Tensor& x, std::int64_t order, std::int64_t axis, const DiffOptions& options) {
  if (x.dim() == 0) fail<ShapeError>("diff: shape [] has no axis");
  if (order < 0) fail<ValueError>("diff: the order must not be negative, but is {}", order);
  const std::int64_t along = axis_of("diff", axis, x);
  if (order == 0) return cloned(x);
  TensorList pieces;
  for (const Tensor& piece : {options.prepend, x, options.append}) {
    if (piece.defined()) pieces.push_back(piece);
  }
  Tensor result = pieces.size() == 1 ? x : cat(pieces, along);
  do {
    const Tensor later = result.slice(along, 1);
    const Tensor earlier = result.slice(along, 0, -1);
    result = result.dtype() == bool_ ? later != earlier : later - earlier;
  } while (--order > 0 && result.size(along) > 0);
  return result;
}

}  // namespace tenon
