// The rank, the pseudoinverse and least squares, from singular values.

#include "autograd/tape.hpp"
#include "ops/linalg/routines.hpp"

namespace tenon::linalg {

using namespace detail;

namespace {

/// Which of the singular values of `a` count. NaN does, so that it spreads.
Tensor significant_values(const char* op, const Tensor& a, const Tensor& values, const RankOptions& options) {
  const double usual = finfo(a.dtype()).eps * static_cast<double>(std::max(a.size(-2), a.size(-1)));
  const double rtol = options.rtol.value_or(options.atol > 0 ? 0 : usual);
  if (!(rtol >= 0 && options.atol >= 0)) fail<ValueError>("{}: atol and rtol must not be negative", op);
  return ~(values <= clamp_min(values.slice(-1, 0, 1) * rtol, options.atol));
}

TensorList pinv_backward(const CustomOp::Context& context) {
  const Tensor& a = context.inputs[0];
  const Tensor& inverse = context.outputs[0];
  const Tensor& gradient = context.grad_outputs[0];
  // In this order no product is square in the number of rows.
  const auto tall = [](const Tensor& x, const Tensor& p, const Tensor& g) {
    const Tensor outside_range = matmul(g.mT(), matmul(p, p.mT()));
    const Tensor outside_rows = matmul(p.mT(), matmul(p, g.mT()));
    return outside_range - matmul(x, matmul(p, outside_range)) + outside_rows - matmul(outside_rows, matmul(p, x)) -
           matmul(p.mT(), matmul(g, p.mT()));
  };
  return {a.size(-2) >= a.size(-1) ? tall(a, inverse, gradient) : tall(a.mT(), inverse.mT(), gradient.mT()).mT()};
}

struct Pseudoinverse {
  Pseudoinverse(const char* op, const Tensor& a, const RankOptions& options)
      : factors(svd(a.detach(), {.full_matrices = false})),
        counts(significant_values(op, a, factors.s, options)),
        scaled(factors.vh.mT() * where(counts, 1 / factors.s, 0).unsqueeze(-2)) {}

  Tensor matrix(const char* op, const Tensor& a) const {
    return with_backward(op, {a}, {matmul(scaled, factors.u.mT())}, pinv_backward)[0];
  }

  SvdFactors factors;
  Tensor counts;
  Tensor scaled;  ///< V over the singular values.
};

}  // namespace

Tensor matrix_rank(const Tensor& a, const RankOptions& options) {
  const char* const op = "linalg::matrix_rank";
  const Tensor matrices = as_matrices(op, a);
  return significant_values(op, matrices, svdvals(matrices.detach()), options).sum(-1);
}

Tensor pinv(const Tensor& a, const RankOptions& options) {
  const char* const op = "linalg::pinv";
  const Tensor matrices = as_matrices(op, a);
  const Autocast off(std::nullopt);
  return Pseudoinverse(op, matrices, options).matrix(op, matrices);
}

LeastSquares lstsq(const Tensor& a, const Tensor& b, const RankOptions& options) {
  const char* const op = "linalg::lstsq";
  const Tensor matrices = as_matrices(op, a);
  const bool has_vectors = holds_vectors(a, b);
  const Tensor sides = as_right_side(op, matrices, has_vectors ? b.unsqueeze(-1) : b);
  const Autocast off(std::nullopt);
  const Pseudoinverse inverse(op, matrices, options);
  // Applied factor by factor, it leaves a small residual however ill-conditioned the matrix is.
  Tensor x = matmul(inverse.scaled, matmul(inverse.factors.u.mT(), sides));
  if (is_taped({a})) x = with_derivatives_of(x, matmul(inverse.matrix(op, matrices), sides));
  return {has_vectors ? x.squeeze(-1) : x, (matmul(matrices, x) - sides).square().sum(-2), inverse.counts.sum(-1),
          inverse.factors.s};
}

}  // namespace tenon::linalg
