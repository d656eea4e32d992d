// Powers, the exponential and norms of matrices.

#include "ops/linalg/routines.hpp"
#include "runtime/recorder.hpp"

#include <algorithm>
#include <cmath>

namespace tenon::linalg {

using namespace detail;

namespace {

/// For a 1-norm of at most 1. The series is a polynomial in the fourth power, which takes few products.
Tensor exponential_series(const Tensor& a) {
  const Tensor square = matmul(a, a);
  const std::array powers{identity_like(a, a.size(-1), a.size(-1)), a, square, matmul(square, a)};
  const Tensor fourth = matmul(square, square);
  Tensor total;
  for (int first = a.dtype() == float64 ? 16 : 8; first >= 0; first -= 4) {
    Tensor block = total.defined() ? matmul(fourth, total) : a.new_zeros({});
    for (int i = 3; i >= 0; --i) block = block + powers[i] / std::tgamma(first + i + 1);
    total = block;
  }
  return total;
}

/// One value for each sample of the `vmap`s around the caller.
std::vector<std::int64_t> of_all_samples(const Tensor& x) {
  std::vector<std::int64_t> values;
  const auto read = [&](const View& all) { values = make_tensor(all).to_vector<std::int64_t>(); };
  modes.recorder != nullptr ? modes.recorder->with_all_samples(view_of(x), read) : read(view_of(x));
  return values;
}

}  // namespace

Tensor matrix_exp(const Tensor& a) {
  const Tensor matrices = as_square_matrices("linalg::matrix_exp", a);
  if (a.numel() == 0) return cloned(matrices);
  const Autocast off(std::nullopt);
  const Tensor size = per_matrix(matrix_norm(matrices.detach(), 1));
  const Tensor halvings = where(isfinite(size), clamp_min(ceil(log2(size)), 0), 0);
  Tensor result = exponential_series(matrices * exp2(-halvings));
  const Tensor identity = identity_like(matrices, a.size(-1), a.size(-1));
  const std::vector<std::int64_t> counts = of_all_samples(halvings.max());
  const std::int64_t most = counts.empty() ? 0 : std::ranges::max(counts);
  const bool is_alone = a.dim() == 2 && counts.size() == 1;
  for (std::int64_t i = 0; i < most; ++i) {
    // The identity holds a matrix that is done. Squaring and discarding it could overflow, and spoil its gradient.
    result = matmul(result, is_alone ? result : where(halvings > i, result, identity));
  }
  return result;
}

Tensor matrix_power(const Tensor& a, std::int64_t n) {
  const char* const op = "linalg::matrix_power";
  if (a.dim() < 2 || a.size(-2) != a.size(-1)) fail<ShapeError>("{}: shape {} holds no square matrices", op, a.shape());
  require_numeric(op, a.dtype(), "the input");
  if (n == 0) return cloned(identity_like(a, a.size(-1), a.size(-1)));
  if (n == 1) return cloned(a);
  Tensor power = n < 0 ? inv(a) : a;
  Tensor result;
  for (std::uint64_t bits = n < 0 ? 0 - static_cast<std::uint64_t>(n) : n; bits != 0; bits /= 2) {
    if (bits % 2 == 1) result = result.defined() ? matmul(result, power) : power;
    if (bits > 1) power = matmul(power, power);
  }
  return result;
}

NormOrder::NormOrder(const char* name) : kind(std::string_view(name) == "fro" ? Kind::Frobenius : Kind::Nuclear) {
  if (kind == Kind::Nuclear && std::string_view(name) != "nuc") {
    fail<ValueError>(R"(linalg::matrix_norm: the order must be a number, "fro" or "nuc", not "{}")", name);
  }
}

Tensor vector_norm(const Tensor& x, double order, const Axes& axes, const ReduceOptions& options) {
  return tenon::norm(x, order, axes, options);
}

Tensor matrix_norm(const Tensor& a, const NormOrder& order, const Axes& axes, const ReduceOptions& options) {
  const char* const op = "linalg::matrix_norm";
  if (a.dim() < 2 || axes.size() != 2) fail<ShapeError>("{}: it needs two axes of shape {}", op, a.shape());
  const Shape shape = reduced_shape(a.shape(), checked_axes(op, axes, a.shape()), options.keepdim);
  const Tensor x = cast(a, options.dtype.value_or(a.dtype())).movedim(axes, {-2, -1});
  require_inexact(op, x.dtype());
  if (order.kind == NormOrder::Kind::Frobenius) return tenon::norm(x, 2, {-2, -1}).reshape(shape);
  if (order.kind == NormOrder::Kind::Nuclear) return svdvals(x).sum(-1).reshape(shape);
  const double magnitude = std::abs(order.value);
  if (magnitude != 1 && magnitude != 2 && !std::isinf(magnitude)) {
    fail<ValueError>("{}: the order must be 1, 2, infinity or the negative of one, not {}", op, order.value);
  }
  const Tensor candidates = magnitude == 2 ? svdvals(x) : x.abs().sum(magnitude == 1 ? -2 : -1);
  if (candidates.size(-1) == 0 && order.value > 0) return candidates.sum(-1).reshape(shape);
  return (order.value > 0 ? candidates.amax(-1) : candidates.amin(-1)).reshape(shape);
}

Tensor norm(const Tensor& x, const std::optional<NormOrder>& order, const Axes& axes, const ReduceOptions& options) {
  if (!order) return vector_norm(x, 2, axes, options);
  if (axes.size() == 2 || (axes.empty() && x.dim() == 2))
    return matrix_norm(x, *order, axes.empty() ? Axes{0, 1} : axes, options);
  if (order->kind != NormOrder::Kind::Number || (axes.empty() ? x.dim() : std::ssize(axes)) != 1) {
    fail<ShapeError>("linalg::norm: an order needs one axis, or two for a matrix norm, of shape {}", x.shape());
  }
  return vector_norm(x, order->value, axes, options);
}

}  // namespace tenon::linalg
