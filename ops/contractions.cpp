// The products that are a matmul or a map of rearranged operands.

#include "ops/composition.hpp"

#include <tenon/ops/indexing.hpp>
#include <tenon/ops/products.hpp>
#include <tenon/ops/reductions.hpp>
#include <tenon/ops/views.hpp>

#include <algorithm>

namespace tenon {

using namespace detail;

namespace {

Tensor product_of_ranks(const char* op, const Tensor& a, const Tensor& b, std::int64_t a_rank, std::int64_t b_rank) {
  if (a.dim() != a_rank || b.dim() != b_rank || (a_rank == 3 && a.size(0) != b.size(0)) ||
      a.size(-1) != b.size(a_rank - 2)) {
    const char* const wanted =
        b_rank == 1 ? "[M, K] and [K]" : (b_rank == 2 ? "[M, K] and [K, N]" : "[B, M, K] and [B, K, N]");
    fail<ShapeError>("{}: shapes {} and {} must be {}; matmul broadcasts", op, a.shape(), b.shape(), wanted);
  }
  return matmul(a, b);
}

Tensor plus_product(const char* op, const Tensor& x, const Tensor& product, const AddmmOptions& options) {
  static const Formula& formula =
      complex_builtin("addmm", [](const Expr& base, const Expr& term, const Expr& beta, const Expr& alpha) {
        return beta * where(beta == 0, 0, base) + alpha * term;
      });
  if (!broadcasts_to(x.shape(), product.shape())) {
    fail<ShapeError>("{}: shape {} does not broadcast to the product, {}", op, x.shape(), product.shape());
  }
  if (!modes.autocast) require_same_dtype(op, x, product);
  return formula(Domain{product.shape(), product.dtype()}, {x, product, number(options.beta), number(options.alpha)});
}

/// As a matrix, with the listed axes as its rows and the others, whose sizes join `kept`, as its columns.
Tensor summed_axes_first(const Tensor& x, const Axes& summed, Shape& kept) {
  const AxisMask mask = summed.empty() ? 0 : checked_axes("tensordot", summed, x.shape());
  Axes order = summed;
  for (std::int64_t axis = 0; axis < x.dim(); ++axis) {
    if (!has_axis(mask, axis)) order.push_back(axis);
  }
  kept.append(reduced_shape(x.shape(), mask, false));
  return reshaped(x.permute(order), {reduced_count(x.shape(), mask), reduced_count(x.shape(), ~mask)});
}

}  // namespace

Tensor mm(const Tensor& a, const Tensor& b) { return product_of_ranks("mm", a, b, 2, 2); }
Tensor bmm(const Tensor& a, const Tensor& b) { return product_of_ranks("bmm", a, b, 3, 3); }
Tensor mv(const Tensor& a, const Tensor& b) { return product_of_ranks("mv", a, b, 2, 1); }

Tensor addmm(const Tensor& x, const Tensor& a, const Tensor& b, const AddmmOptions& options) {
  return plus_product("addmm", x, product_of_ranks("addmm", a, b, 2, 2), options);
}

Tensor baddbmm(const Tensor& x, const Tensor& a, const Tensor& b, const AddmmOptions& options) {
  return plus_product("baddbmm", x, product_of_ranks("baddbmm", a, b, 3, 3), options);
}

Tensor tensordot(const Tensor& a, const Tensor& b, std::int64_t count) {
  if (count < 0 || count > std::min(a.dim(), b.dim())) {
    fail<ShapeError>("tensordot: shapes {} and {} do not each have {} axes", a.shape(), b.shape(), count);
  }
  Axes last;
  Axes first;
  for (std::int64_t i = 0; i < count; ++i) {
    last.push_back(i - count);
    first.push_back(i);
  }
  return tensordot(a, b, last, first);
}

Tensor tensordot(const Tensor& a, const Tensor& b, const Axes& axes_of_a, const Axes& axes_of_b) {
  if (axes_of_a.size() != axes_of_b.size())
    fail<ShapeError>("tensordot: axes {} do not pair with {}", axes_of_a, axes_of_b);
  Tensor left = a;
  Tensor right = b;
  for (std::size_t i = 0; i < axes_of_a.size(); ++i) {
    const std::int64_t p = axis_of("tensordot", axes_of_a[i], a);
    const std::int64_t q = axis_of("tensordot", axes_of_b[i], b);
    if (a.size(p) == 1) left = expanded(left, with_size(left.shape(), p, b.size(q)));
    if (b.size(q) == 1) right = expanded(right, with_size(right.shape(), q, a.size(p)));
    if (left.size(p) != right.size(q)) {
      fail<ShapeError>("tensordot: axis {} of {} does not match axis {} of {}", p, a.shape(), q, b.shape());
    }
  }
  Shape shape;
  left = summed_axes_first(left, axes_of_a, shape);
  right = summed_axes_first(right, axes_of_b, shape);
  return reshape(matmul(left.t(), right), shape);
}

Tensor kron(const Tensor& a, const Tensor& b) {
  Shape outer;
  Shape inner;
  Shape shape;
  for (std::int64_t axis = -std::max(a.dim(), b.dim()); axis < 0; ++axis) {
    const auto size_in = [&](const Tensor& x) { return -axis <= x.dim() ? x.size(axis) : 1; };
    outer.append(Shape{size_in(a), 1});
    inner.append(Shape{1, size_in(b)});
    shape.push_back(checked_count("kron", {size_in(a), size_in(b)}));
  }
  const DType dtype = result_type({a, b});
  return reshape(reshape(cast(a, dtype), outer) * reshape(cast(b, dtype), inner), shape);
}

Tensor cross(const Tensor& a, const Tensor& b, std::optional<std::int64_t> axis) {
  static const Formula& determinant = complex_builtin(
      "cross", [](const Expr& p, const Expr& q, const Expr& r, const Expr& s) { return p * q - r * s; });
  require_numeric("cross", result_type({a, b}), "the operands");
  const Shape shape = broadcast_shape("cross", {a, b});
  const std::int64_t rank = std::ssize(shape);
  // Counted from the back, where the operands line up.
  std::int64_t along = axis ? static_cast<std::int64_t>(checked_axis("cross", *axis, shape)) - rank : -1;
  while (!axis && -along < rank && shape[rank + along] != 3) --along;
  if (rank == 0 || std::min(a.dim(), b.dim()) < -along || a.size(along) != 3 || b.size(along) != 3) {
    fail<ShapeError>("cross: shapes {} and {} must both have size 3 along the axis", a.shape(), b.shape());
  }
  const std::vector<Tensor> u = a.split(1, along);
  const std::vector<Tensor> v = b.split(1, along);
  const auto component = [&](int i, int j) { return map(determinant, Gives::Promoted, {u[i], v[j], u[j], v[i]}); };
  return cat({component(1, 2), component(2, 0), component(0, 1)}, along);
}

Tensor trace(const Tensor& x) {
  if (x.dim() != 2) fail<ShapeError>("trace: shape {} is no matrix", x.shape());
  return x.diagonal().sum();
}

}  // namespace tenon
