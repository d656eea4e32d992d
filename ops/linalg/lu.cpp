// The LU factorisation, and the solutions, inverses and determinants that come from it.

#include "ops/linalg/routines.hpp"

#include <bit>
#include <span>

namespace tenon::linalg {

using namespace detail;

namespace {

CheckedLuFactors lu_without_history(const char* op, const Tensor& a) {
  const std::int64_t n = a.size(-1);
  const TensorList results =
      run_routine(op, {LinalgRoutine::Lu}, batch_shape_of(a), {a}, {{{n, n}, a.dtype()}, {{n}, int32}, {{}, int32}});
  return {results[0], results[1], results[2]};
}

/// [..., n, 1]: the row of A that each row of L U is.
Tensor row_order(const char* op, const Tensor& pivots) {
  const Shape batch = spliced(pivots.shape(), pivots.dim() - 1, 1, {});
  return run_routine(op, {LinalgRoutine::RowOrder}, batch, {pivots}, {{{pivots.size(-1)}, int64}})[0].unsqueeze(-1);
}

/// The rows of `x` in that order; or with `is_undone`, back from it.
Tensor reordered(const Tensor& x, const Tensor& order, bool is_undone) {
  const Shape shape = broadcast_shape("linalg::lu_solve", {x, order});
  if (!is_undone) return gather(x.expand(shape), -2, order.expand(shape));
  return x.new_zeros(shape).scatter_(-2, order.expand(shape), x.expand(shape));
}

/// In ops that are differentiable by the factors.
Tensor lu_substitution(const Tensor& lu, const Tensor& order, const Tensor& b, bool adjoint) {
  if (!adjoint) return triangular_solution(lu, triangular_solution(lu, reordered(b, order, false), false, true), true);
  return reordered(triangular_solution(lu.mT(), triangular_solution(lu.mT(), b, false), true, true), order, true);
}

Tensor cofactor_derivative(const char* op, const TensorList& operands);

/// Of `cofactor_derivative`. All of a determinant's derivatives are symmetric in their directions.
auto cofactor_backward(const char* op) {
  return [op](const CustomOp::Context& context) {
    TensorList gradients;
    for (std::size_t i = 0; i < context.inputs.size(); ++i) {
      TensorList operands = context.inputs;
      if (i > 0) operands.erase_at(i);
      operands.push_back(context.grad_outputs[0]);
      gradients.push_back(context.needs_input_grad[i] ? cofactor_derivative(op, operands) : Tensor());
    }
    return gradients;
  };
}

/// A matrix with its factors, which have no history: derivatives go straight to the matrix, and reuse them.
struct Factored {
  Factored(const char* name, Tensor matrix, Tensor factors, Tensor exchanges)
      : op(name), a(std::move(matrix)), lu(std::move(factors)), pivots(std::move(exchanges)) {}
  /// In the backward function of an op whose first three inputs are those.
  Factored(const char* name, const CustomOp::Context& context)
      : Factored(name, context.inputs[0], context.inputs[1], context.inputs[2]) {}

  Tensor solve(const Tensor& b, bool adjoint) const {
    const Tensor x =
        run_solver(op, {.routine = LinalgRoutine::LuSolve, .transposed = adjoint}, {lu, pivots}, b.detach());
    return with_backward(op, {a, lu, pivots, b}, {x}, [name = op, adjoint](const CustomOp::Context& context) {
      const Tensor for_b = Factored(name, context).solve(context.grad_outputs[0], !adjoint);
      TensorList gradients{Tensor(), Tensor(), Tensor(), sum_to(for_b, context.inputs[3].shape())};
      if (context.needs_input_grad[0]) {
        const Tensor whole = adjoint ? matmul(context.outputs[0], for_b.mT()) : matmul(for_b, context.outputs[0].mT());
        gradients[0] = -sum_to(whole, context.inputs[0].shape());
      }
      return gradients;
    })[0];
  }

  Tensor inverse(bool adjoint) const { return solve(identity_like(a, a.size(-1), a.size(-1)), adjoint); }

  /// Each pivot, negated if its row was exchanged.
  Tensor signed_pivots() const {
    const Tensor diagonal = lu.diagonal(0, -2, -1);
    return where(pivots == arange(1, a.size(-1) + 1, pivots.options()), diagonal, -diagonal);
  }

  /// With a pivot of the size of rounding errors for each zero. The adjugate is a polynomial, so it hardly changes.
  Factored regularised() const {
    Tensor shifted = cloned(lu);
    const Tensor diagonal = shifted.diagonal(0, -2, -1);
    const Tensor largest = lu.abs().amax({-2, -1}).unsqueeze(-1);
    diagonal.copy_(where(diagonal == 0, where(largest == 0, 1, largest) * finfo(a.dtype()).eps, diagonal));
    return {op, a, std::move(shifted), pivots};
  }

  /// The derivative of the cofactors in each of `directions` in turn, without a history. Subsets of those are numbered
  /// by their bits, and each has its derivative of the inverse and of the determinant.
  Tensor cofactors_by_inverse(std::span<const Tensor> directions = {}) const {
    const Factored near = regularised();
    const std::size_t all = (std::size_t{1} << directions.size()) - 1;
    TensorList inverses{near.inverse(true).mT()};
    TensorList determinants{per_matrix(near.signed_pivots().prod(-1))};
    const auto of_cofactors = [&](std::size_t set) {
      Tensor sum = determinants[0] * inverses[set].mT();
      for (std::size_t part = set; part != 0; part = (part - 1) & set)
        sum = sum + determinants[part] * inverses[set ^ part].mT();
      return sum;
    };
    for (std::size_t set = 1; set <= all; ++set) {
      Tensor sum;
      for (std::size_t i = 0; i < directions.size(); ++i) {
        if (!has_axis(set, i)) continue;
        const Tensor term = matmul(inverses[set ^ axis_bit(i)], directions[i]);
        sum = sum.defined() ? sum + term : term;
      }
      inverses.push_back(-matmul(sum, inverses[0]));
      const Tensor& first = directions[std::countr_zero(set)];
      determinants.push_back(per_matrix((of_cofactors(set & (set - 1)) * first).sum({-2, -1})));
    }
    return of_cofactors(all);
  }

  Tensor cofactors() const {
    return with_backward(op, {a}, {Factored(op, a.detach(), lu, pivots).cofactors_by_inverse()},
                         cofactor_backward(op))[0];
  }

  Tensor determinant() const {
    return with_backward(op, {a, lu, pivots}, {signed_pivots().prod(-1)},
                         [name = op](const CustomOp::Context& context) {
                           return TensorList{per_matrix(context.grad_outputs[0]) * Factored(name, context).cofactors(),
                                             Tensor(), Tensor()};
                         })[0];
  }

  const char* op;
  Tensor a;
  Tensor lu;
  Tensor pivots;
};

/// Near a singular matrix the inverse's derivatives are huge terms that cancel. But if E has rank r, all that comes
/// from the cofactors of A + t E is a polynomial of degree r in t. So matrices whose r least singular values E has
/// lifted give that of A. A derivative of order r is 0 where further ones vanish.
Tensor interpolated_derivative(const char* op, const Tensor& a, std::span<const Tensor> directions) {
  const std::int64_t n = a.size(-1);
  const std::int64_t rank = std::ssize(directions) + 1;
  if (rank > n) return zeros_like(a);
  const auto [u, s, vh] = svd(a);
  const Tensor largest = s.select(-1, 0);
  const Tensor lift =
      rank < n ? s.select(-1, n - rank - 1) + largest * finfo(a.dtype()).eps : where(largest == 0, 1, largest);
  const Tensor change = per_matrix(2 * lift) * matmul(u.narrow(-1, n - rank, rank), vh.narrow(-2, n - rank, rank));
  const std::int64_t pairs = rank / 2 + 1;
  TensorList points;
  for (std::int64_t t = 1; t <= pairs; ++t) points.append(std::array{a - t * change, a + t * change});
  const Tensor lifted = stack(points);
  const CheckedLuFactors factors = lu_without_history(op, lifted);
  const Tensor at = Factored(op, lifted, factors.lu, factors.pivots).cofactors_by_inverse(directions);
  Tensor total = zeros_like(a);
  for (std::int64_t t = 1; t <= pairs; ++t) {
    double weight = 0.5;  // Lagrange's, for the even part.
    for (std::int64_t other = 1; other <= pairs; ++other) {
      if (other != t) weight *= static_cast<double>(other * other) / static_cast<double>(other * other - t * t);
    }
    total = total + weight * (at[2 * t - 2] + at[2 * t - 1]);
  }
  return total;
}

/// That of the cofactors of the first operand, in the direction of each other one.
Tensor cofactor_derivative(const char* op, const TensorList& operands) {
  TensorList wide;
  for (const Tensor& operand : operands) wide.push_back(cast(operand.detach(), float64));
  const Tensor values = interpolated_derivative(op, wide[0], {wide.begin() + 1, wide.end()});
  return with_backward(op, operands, {cast(values, operands[0].dtype())}, cofactor_backward(op))[0];
}

TensorList lu_backward(const CustomOp::Context& context) {
  const Tensor& lu = context.outputs[0];
  const Tensor& gradient = context.grad_outputs[0];
  const Tensor lower = tril(lu, -1) + identity_like(lu, lu.size(-1), lu.size(-1));
  const Tensor inner = tril(matmul(lower.mT(), tril(gradient, -1)), -1) + triu(matmul(triu(gradient), triu(lu).mT()));
  const Tensor half = triangular_solution(lu, inner.mT(), true).mT();
  const Tensor order = row_order("linalg::lu_factor", context.inputs[1]);
  return {reordered(triangular_solution(lu.mT(), half, true, true), order, true), Tensor()};
}

/// Column by column in ordinary ops, since the backends' routine takes only square matrices.
CheckedLuFactors tall_lu_factors(const char* op, const Tensor& a) {
  const std::int64_t m = a.size(-2);
  const std::int64_t n = a.size(-1);
  const Tensor rows = arange(m, {.device = a.device()}).unsqueeze(-1);
  const Tensor columns = arange(n, {.device = a.device()});
  Tensor lu = a.detach();
  Tensor order = rows;
  Tensor pivots = zeros(spliced(a.shape(), a.dim() - 2, 1, {}), columns.options());
  Tensor info = zeros(batch_shape_of(a), columns.options());
  for (std::int64_t k = 0; k < n; ++k) {
    const Tensor best = lu.select(-1, k).slice(-1, k).abs().argmax(-1) + k;
    const Tensor exchange = where(rows == k, per_matrix(best), where(rows == per_matrix(best), k, rows));
    lu = reordered(lu, exchange, false);
    order = reordered(order, exchange, false);
    const Tensor pivot = lu.select(-1, k).select(-1, k);
    const Tensor multipliers = lu.narrow(-1, k, 1) / per_matrix(where(pivot == 0, 1, pivot));
    lu = where((rows <= k) | (columns < k), lu,
               where(columns == k, multipliers, lu - multipliers * lu.narrow(-2, k, 1)));
    pivots = where(columns == k, best.unsqueeze(-1) + 1, pivots);
    info = where((info == 0) & (pivot == 0), k + 1, info);
  }
  if (is_grad_enabled() && a.requires_grad()) {
    const Tensor sorted = reordered(a, order, false);
    const Tensor unmoved = cast(columns + 1, int32).expand(pivots.shape());
    const Tensor top =
        with_backward(op, {sorted.slice(-2, 0, n), unmoved}, {cloned(lu.slice(-2, 0, n))}, lu_backward)[0];
    lu = with_derivatives_of(lu, cat({top, triangular_solution(top.mT(), sorted.slice(-2, n).mT(), false).mT()}, -2));
  }
  return {lu, cast(pivots, int32), cast(info, int32)};
}

CheckedLuFactors lu_factors(const char* op, const Tensor& given) {
  const Tensor a = as_matrices(op, given);
  const std::int64_t m = a.size(-2);
  if (m > a.size(-1)) return tall_lu_factors(op, a);
  const Tensor left = a.slice(-1, 0, m);
  auto [lu, pivots, info] = lu_without_history(op, left);
  lu = with_backward(op, {left, pivots}, {lu}, lu_backward)[0];
  if (m == a.size(-1)) return {lu, pivots, info};
  const Tensor right = reordered(a.slice(-1, m), row_order(op, pivots), false);
  return {cat({lu, triangular_solution(lu, right, false, true)}, -1), pivots, info};
}

Checked lu_solution(const char* op, const Tensor& given, const Tensor& b, bool left) {
  const Tensor a = as_square_matrices(op, given);
  const bool has_vectors = holds_vectors(a, b);
  const std::int64_t added_axis = left ? -1 : -2;
  const Tensor sides = as_right_side(op, a, has_vectors ? b.unsqueeze(added_axis) : b, left);
  const auto [lu, pivots, info] = lu_without_history(op, a);
  const Factored factored(op, a, lu, pivots);
  const Tensor x = left ? factored.solve(sides, false) : factored.solve(sides.mT(), true).mT();
  return {has_vectors ? x.squeeze(added_axis) : x, info};
}

Checked lu_inverse(const char* op, const Tensor& given) {
  const Tensor a = as_square_matrices(op, given);
  const auto [lu, pivots, info] = lu_without_history(op, a);
  const auto backward = [](const CustomOp::Context& context) {
    const Tensor transposed = context.outputs[0].mT();
    return TensorList{-matmul(matmul(transposed, context.grad_outputs[0]), transposed)};
  };
  return {with_backward(op, {a}, {Factored(op, a.detach(), lu, pivots).inverse(false)}, backward)[0], info};
}

/// Of up to three rows, as a polynomial, all of whose derivatives hold at singular matrices.
Tensor small_determinant(const Tensor& a) {
  const auto at = [&](std::int64_t i, std::int64_t j) { return a.select(-2, i).select(-1, j); };
  if (a.size(-1) < 2) return a.diagonal(0, -2, -1).prod(-1);
  if (a.size(-1) == 2) return at(0, 0) * at(1, 1) - at(0, 1) * at(1, 0);
  return (a.select(-2, 0) * cross(a.select(-2, 1), a.select(-2, 2), -1)).sum(-1);
}

}  // namespace

CheckedLuFactors lu_factor_ex(const Tensor& a) { return lu_factors("linalg::lu_factor_ex", a); }

LuFactors lu_factor(const Tensor& a) {
  static constexpr const char* fault = "linalg::lu_factor: the matrix is singular at batch index ";
  const auto [lu, pivots, info] = lu_factors("linalg::lu_factor", a);
  return {unless_failed<fault>(info, lu), pivots};
}

Tensor lu_solve(const Tensor& lu, const Tensor& pivots, const Tensor& b, const LuSolveOptions& options) {
  const char* const op = "linalg::lu_solve";
  const Tensor factors = as_square_matrices(op, lu);
  const Tensor sides = as_right_side(op, factors, b, options.left);
  require_integer(op, pivots.dtype(), "the pivots");
  if (pivots.shape() != spliced(lu.shape(), lu.dim() - 1, 1, {})) {
    fail<ShapeError>("{}: pivots {} do not belong to factors {}", op, pivots.shape(), lu.shape());
  }
  const Tensor order = row_order(op, cast(pivots, int32));
  if (options.left) return lu_substitution(factors, order, sides, options.adjoint);
  return lu_substitution(factors, order, sides.mT(), !options.adjoint).mT();
}

Checked solve_ex(const Tensor& a, const Tensor& b, const SolveOptions& options) {
  return lu_solution("linalg::solve_ex", a, b, options.left);
}

Tensor solve(const Tensor& a, const Tensor& b, const SolveOptions& options) {
  static constexpr const char* fault = "linalg::solve: the matrix is singular at batch index ";
  const auto [x, info] = lu_solution("linalg::solve", a, b, options.left);
  return unless_failed<fault>(info, x, holds_vectors(a, b) ? 1 : 2);
}

Checked inv_ex(const Tensor& a) { return lu_inverse("linalg::inv_ex", a); }

Tensor inv(const Tensor& a) {
  static constexpr const char* fault = "linalg::inv: the matrix is singular at batch index ";
  const auto [inverse, info] = lu_inverse("linalg::inv", a);
  return unless_failed<fault>(info, inverse);
}

Tensor det(const Tensor& a) {
  const char* const op = "linalg::det";
  const Tensor matrices = as_square_matrices(op, a);
  // Float64 takes the cancellation that pivoting would have avoided.
  if (a.size(-1) <= 3) return cast(small_determinant(cast(matrices, float64)), matrices.dtype());
  const CheckedLuFactors factors = lu_without_history(op, matrices);
  return Factored(op, matrices, factors.lu, factors.pivots).determinant();
}

SignAndLog slogdet(const Tensor& a) {
  constexpr const char* op = "linalg::slogdet";
  const Tensor matrices = as_square_matrices(op, a);
  const CheckedLuFactors factors = lu_without_history(op, matrices);
  const Tensor diagonal = Factored(op, matrices, factors.lu, factors.pivots).signed_pivots();
  const auto backward = [](const CustomOp::Context& context) {
    return TensorList{per_matrix(context.grad_outputs[0]) * Factored(op, context).inverse(true), Tensor(), Tensor()};
  };
  return {diagonal.sign().prod(-1),
          with_backward(op, {matrices, factors.lu, factors.pivots}, {diagonal.abs().log().sum(-1)}, backward)[0]};
}

}  // namespace tenon::linalg
