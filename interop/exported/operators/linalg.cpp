// Linear algebra.

#include "interop/exported/operator.hpp"
#include "ops/composition.hpp"

#include <tenon/linalg.hpp>
#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/views.hpp>

#include <cmath>

namespace tenon::detail::exported {
namespace {

TensorList as_list(const linalg::Checked& both) { return {both.result, both.info}; }

/// What `hermitian` means, as the last argument: only the lower triangle is read.
Tensor matrix_of(const Call& c) { return c.flag(c.size() - 1) ? tril(c[0]) + tril(c[0], -1).mH() : c[0]; }

/// The results, and after them the LU factors of the first argument if the graph uses them.
TensorList with_lu(const Call& c, TensorList results) {
  if (c.uses(results.size()) || c.uses(results.size() + 1)) {
    const linalg::CheckedLuFactors factors = linalg::lu_factor_ex(c[0]);
    results.append(TensorList{factors.lu, factors.pivots});
  }
  return results;
}

TensorList sign_and_log(const Tensor& a) {
  const linalg::SignAndLog both = linalg::slogdet(a);
  return {both.sign, both.logabsdet};
}

Tensor identity_like(const Tensor& a) { return eye(a.size(-1), a.options()).expand_as(a); }

bool reads_upper(const Call& c) { return c.text(1) == "U" || c.text(1) == "u"; }

TensorList eigenpairs(const Call& c) {
  if (!c.uses(1)) return {linalg::eigvalsh(c[0], {reads_upper(c)})};
  const linalg::Eigenpairs pairs = linalg::eigh(c[0], {reads_upper(c)});
  return {pairs.eigenvalues, pairs.eigenvectors};
}

TensorList singular_factors(const Call& c, bool is_full, bool gives_v) {
  if (!c.uses(0) && !c.uses(2)) return {Tensor(), linalg::svdvals(c[0])};
  const linalg::SvdFactors factors = linalg::svd(c[0], {is_full});
  return {factors.u, factors.s, gives_v ? factors.vh.mT() : factors.vh};
}

TensorList qr_factors(const Tensor& a, linalg::QrMode mode) {
  const linalg::QrFactors factors = linalg::qr(a, mode);
  return {factors.q.defined() ? factors.q : a.new_empty({0}), factors.r};
}

linalg::RankOptions rank_options(const Call& c) { return {c.real(1), c.maybe_real(2)}; }

TensorList least_squares(const Call& c) {
  const linalg::LeastSquares fit = linalg::lstsq(c[0], c[1], {.rtol = c.maybe_real(2)});
  return {fit.solution, fit.residuals, fit.rank, fit.singular_values};
}

linalg::NormOrder norm_order(const Call& c) {
  return c.is_text(1) ? linalg::NormOrder(c.text(1).c_str()) : linalg::NormOrder(c.real(1));
}

Tensor condition_number(const Call& c) {
  if (!c.is_text(1) && std::abs(c.real(1)) == 2) {
    const Tensor values = linalg::svdvals(c[0]), ratio = values.select(-1, 0) / values.select(-1, -1);
    return c.real(1) > 0 ? ratio : reciprocal(ratio);
  }
  return linalg::matrix_norm(c[0], norm_order(c)) * linalg::matrix_norm(linalg::inv(c[0]), norm_order(c));
}

Tensor vandermonde(const Tensor& x, std::optional<std::int64_t> columns) {
  return pow(with_an_axis(x).unsqueeze(-1), arange(columns ? *columns : x.size(-1)));
}

}  // namespace

Operators linalg_operators() {
  static constexpr Operator table[] = {
      {"linalg_cholesky cholesky", "self upper=False", [](Call& c) { return linalg::cholesky(c[0], {c.flag(1)}); }},
      {"linalg_cholesky_ex", "self upper=False check_errors=False",
       [](Call& c) {
         if (c.flag(2)) linalg::cholesky(c[0], {c.flag(1)});
         return as_list(linalg::cholesky_ex(c[0], {c.flag(1)}));
       }},
      {"cholesky_solve", "self input2 upper=False",
       [](Call& c) { return linalg::cholesky_solve(c[0], c[1], {c.flag(2)}); }},
      {"cholesky_inverse", "self upper=False",
       [](Call& c) { return linalg::cholesky_solve(identity_like(c[0]), c[0], {c.flag(1)}); }},
      {"linalg_solve", "A B left=True", [](Call& c) { return linalg::solve(c[0], c[1], {c.flag(2)}); }},
      {"linalg_solve_ex", "A B left=True check_errors=False",
       [](Call& c) {
         if (c.flag(3)) linalg::solve(c[0], c[1], {c.flag(2)});
         return as_list(linalg::solve_ex(c[0], c[1], {c.flag(2)}));
       }},
      {"_linalg_solve_ex", "A B left=True check_errors=False",
       [](Call& c) {
         const linalg::Checked solved = linalg::solve_ex(c[0], c[1], {c.flag(2)});
         TensorList results = with_lu(c, {solved.result});
         results.resize(3);
         results.push_back(solved.info);
         return results;
       }},
      {"linalg_solve_triangular", "self B upper left=True unitriangular=False",
       [](Call& c) { return linalg::solve_triangular(c[0], c[1], {c.flag(2), c.flag(3), c.flag(4)}); }},
      {"triangular_solve", "self A upper=True transpose=False unitriangular=False",
       [](Call& c) {
         const Tensor a = c.flag(3) ? c[1].mT() : c[1];
         return TensorList{linalg::solve_triangular(a, c[0], {c.flag(2) != c.flag(3), true, c.flag(4)}), c[1]};
       }},
      {"linalg_lu_factor linalg_lu_factor_ex _lu_with_info", "A|self pivot=True check_errors=False",
       [](Call& c) {
         if (!c.flag(1)) c.refuse(1, "true, and Tenon always pivots");
         const linalg::CheckedLuFactors factors = linalg::lu_factor_ex(c[0]);
         return TensorList{factors.lu, factors.pivots, factors.info};
       }},
      {"linalg_lu_solve lu_solve", "LU|LU_data pivots|LU_pivots B|self left=True adjoint=False",
       [](Call& c) { return linalg::lu_solve(c[0], c[1], c[2], {c.flag(3), c.flag(4)}); }},
      {"linalg_inv inverse", "A|self", [](Call& c) { return linalg::inv(c[0]); }},
      {"linalg_inv_ex", "A check_errors=False",
       [](Call& c) {
         if (c.flag(1)) linalg::inv(c[0]);
         return as_list(linalg::inv_ex(c[0]));
       }},
      {"linalg_det det _linalg_det", "A|self", [](Call& c) { return with_lu(c, {linalg::det(c[0])}); }},
      {"linalg_slogdet slogdet _linalg_slogdet", "A|self", [](Call& c) { return with_lu(c, sign_and_log(c[0])); }},
      {"logdet", "self",
       [](Call& c) {
         const TensorList both = sign_and_log(c[0]);
         return where(both[0] < 0, std::nan(""), both[1]);
       }},
      {"linalg_qr", "A mode='reduced'",
       [](Call& c) { return qr_factors(c[0], c.choice<linalg::QrMode>(1, {"reduced", "complete", "r"})); }},
      {"qr", "self some=True",
       [](Call& c) { return qr_factors(c[0], c.flag(1) ? linalg::QrMode::Reduced : linalg::QrMode::Complete); }},
      {"linalg_eigh linalg_eigvalsh _linalg_eigh", "self|A UPLO='L' compute_v?", [](Call& c) { return eigenpairs(c); }},
      {"linalg_svd", "A full_matrices=True", [](Call& c) { return singular_factors(c, c.flag(1), false); }},
      {"_linalg_svd", "A full_matrices=False compute_uv?",
       [](Call& c) { return singular_factors(c, c.flag(1), false); }},
      {"svd", "self some=True compute_uv?", [](Call& c) { return singular_factors(c, !c.flag(1), true); }},
      {"linalg_svdvals", "A", [](Call& c) { return linalg::svdvals(c[0]); }},
      {"linalg_pinv", "self atol=0 rtol|rcond? hermitian=False",
       [](Call& c) { return linalg::pinv(matrix_of(c), rank_options(c)); }},
      {"pinverse", "self atol=0 rcond=1e-15", [](Call& c) { return linalg::pinv(c[0], rank_options(c)); }},
      {"linalg_matrix_rank", "self|input atol|tol=0 rtol? hermitian=False",
       [](Call& c) { return linalg::matrix_rank(matrix_of(c), rank_options(c)); }},
      {"linalg_lstsq", "self b rcond?", [](Call& c) { return least_squares(c); }},
      {"linalg_matrix_exp matrix_exp", "self", [](Call& c) { return linalg::matrix_exp(c[0]); }},
      {"linalg_matrix_power matrix_power", "self n", [](Call& c) { return linalg::matrix_power(c[0], c.integer(1)); }},
      {"linalg_matrix_norm", "self ord='fro' dim=[-2,-1] keepdim=False dtype?",
       [](Call& c) { return linalg::matrix_norm(c[0], norm_order(c), c.axes(2), {c.flag(3), c.maybe_dtype(4)}); }},
      {"nuclear_norm", "self dim=[-2,-1] keepdim=False",
       [](Call& c) { return linalg::matrix_norm(c[0], "nuc", c.axes(1), {c.flag(2)}); }},
      {"linalg_norm", "self ord? dim? keepdim=False dtype?",
       [](Call& c) {
         return linalg::norm(c[0], c.has(1) ? std::optional(norm_order(c)) : std::nullopt, c.axes(2),
                             {c.flag(3), c.maybe_dtype(4)});
       }},
      {"linalg_cond", "self p=2", [](Call& c) { return condition_number(c); }},
      {"linalg_vander", "x N?", [](Call& c) { return vandermonde(c[0], c.maybe_integer(1)); }},
      {"vander", "x N? increasing=False",
       [](Call& c) {
         return c.flag(2) ? vandermonde(c[0], c.maybe_integer(1)) : flip(vandermonde(c[0], c.maybe_integer(1)), -1);
       }},
  };
  return table;
}

}  // namespace tenon::detail::exported
