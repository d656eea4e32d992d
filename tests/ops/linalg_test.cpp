// Linear algebra against its identities, against finite differences, and on matrices that fail.

#include "tests/support/test.hpp"

#include <cmath>

namespace tenon::test {

namespace {

using namespace linalg;

/// On both sides of the sizes at which LAPACK takes over, and on a GPU a warp and then cuSOLVER.
constexpr std::array matrix_sides{0, 1, 3, 8, 9, 35, 70};

Tensor random_matrices(int64_t rows, int64_t columns, DType dtype = float64) {
  return randn({2, rows, columns}, dtype);
}
Tensor identity_for(const Tensor& a, int64_t n) { return eye(n, a.options()).expand({a.size(0), n, n}); }
Tensor positive_definite(const Tensor& a) { return a.matmul(a.mT()) + eye(a.size(-2), a.options()); }
Tensor hilbert_matrix(int64_t n) { return 1 / (arange(n, float64) + arange(n, float64).unsqueeze(1) + 1); }
Tolerance identity_error(const Tensor& a) {
  return within(finfo(a.dtype()).eps * 30 * static_cast<double>(a.size(-1) + a.size(-2)));
}

void check_factorisations(const Tensor& a) {
  BOOST_TEST_INFO_SCOPE(a.shape() << " " << a.dtype());
  const Tolerance error = identity_error(a);
  const int64_t k = std::min(a.size(-2), a.size(-1));
  for (const bool is_full : {false, true}) {
    const auto [q, r] = qr(a, is_full ? QrMode::Complete : QrMode::Reduced);
    check_close(q.matmul(r), a, error);
    check_close(r, r.triu(), exact);
    const auto [u, s, vh] = svd(a, {is_full});
    check_close((u.narrow(-1, 0, k) * s.unsqueeze(-2)).matmul(vh.narrow(-2, 0, k)), a, error);
    check_close(s, svdvals(a).sort(-1, true).values, error);
    for (const Tensor& basis : {q, u})
      check_close(basis.mT().matmul(basis), identity_for(a, is_full ? a.size(-2) : k), error);
    check_close(vh.matmul(vh.mT()), identity_for(a, is_full ? a.size(-1) : k), error);
  }
  if (a.size(-2) != a.size(-1)) return;
  for (const bool upper : {false, true}) {
    const Tensor symmetric = upper ? a.triu() + a.triu(1).mT() : a.tril() + a.tril(-1).mT();
    const auto [values, vectors] = eigh(a, {upper});
    check_close((vectors * values.unsqueeze(-2)).matmul(vectors.mT()), symmetric, error);
    check_close(vectors.mT().matmul(vectors), identity_for(a, k), error);
    check_close(values, eigvalsh(a, {upper}).sort().values, error);
    const Tensor definite = positive_definite(a) / std::max<int64_t>(k, 1);
    const Tensor factor = cholesky(upper ? definite.triu() : definite.tril(), {upper});
    check_close(upper ? factor.mT().matmul(factor) : factor.matmul(factor.mT()), definite, error);
    check_close(factor, upper ? factor.triu() : factor.tril(), exact);
  }
}

TENON_BACKEND_TEST(linear_algebra, factors_multiply_back) {
  for (const DType dtype : {float32, float64}) {
    for (const int n : matrix_sides) {
      for (const int more : {0, 2}) {
        check_factorisations(random_matrices(n + more, n, dtype));
        check_factorisations(random_matrices(n + more, n, dtype).mT());
      }
    }
    for (const int n : {6, 14, 66}) {
      check_factorisations(stack({hilbert_matrix(n), ones({n, n}), zeros({n, n}), eye(n)}).to(dtype));
    }
    check_factorisations(empty({0, 3, 3}, dtype));
    check_factorisations(randn({300, 3, 3}, dtype));
  }
}

TENON_BACKEND_TEST(linear_algebra, huge_and_tiny_values_keep_their_digits) {
  for (const int n : {3, 12, 70}) {
    const Tensor a = random_matrices(n, n, float32);
    const Tolerance error = identity_error(a);
    for (const double scale : {0x1p100, 0x1p-100}) {
      BOOST_TEST_INFO_SCOPE(n << " " << scale);
      check_close(svdvals(a * scale) / scale, svdvals(a), error);
      check_close(eigvalsh(a * scale) / scale, eigvalsh(a), error);
      check_close(qr(a * scale).r / scale, qr(a).r, error);
    }
  }
}

TENON_BACKEND_TEST(linear_algebra, a_matrix_of_a_batch_is_as_if_alone) {
  for (const int n : {2, 5, 8}) {
    const Tensor a = randn({37, n, n}) * exp(3 * randn({37, 1, 1}));
    a[20] = nan;
    a[21] = 0;
    const auto all_of = [](const Tensor& x) {
      const auto [lu, pivots, info] = lu_factor_ex(x);
      return cat({lu, pivots.unsqueeze(-1), solve_ex(x, x.sin()).result, eigh(x).eigenvectors}, -1);
    };
    for (const int i : {0, 19, 22, 36}) check_close(all_of(a)[i], all_of(a[i]), exact);
  }
}

TENON_BACKEND_TEST(linear_algebra, stacks_of_tiny_products_in_any_layout) {
  for (const DType dtype : {float32, float64}) {
    const Tensor poses = randn({3, 301, 4, 4}, dtype);
    const Tensor turns = poses.index({ellipsis, Slice{0, 3}, Slice{0, 3}});
    const auto by_sums = [](const Tensor& a, const Tensor& b) { return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2); };
    for (const auto& [a, b] : {std::pair{poses, poses.mT()},
                               {turns.mT(), turns[0]},
                               {turns, randn({3, 1, 3, 1}, dtype)},
                               {randn({70, 8, 1}, dtype), randn({70, 1, 7}, dtype)}}) {
      check_close(a.matmul(b), by_sums(a, b), identity_error(a));
      check_close(compile([&, left = a, right = b] { return left.matmul(right) + 1; })(), by_sums(a, b) + 1,
                  identity_error(a));
    }
    const auto layer = [](const Tensor& w, const Tensor& x) { return linear(x, w, w[0]); };
    check_close(vmap(layer)(poses[0], poses[1]), by_sums(poses[1], poses[0].mT()) + poses[0].narrow(1, 0, 1),
                identity_error(poses));
  }
}

TENON_BACKEND_TEST(linear_algebra, large_matrices_in_a_compiled_step) {
  const auto step = [](const Tensor& a) {
    const Tensor solved = solve(positive_definite(a), a) + solve(positive_definite(a), a.sum(-1)).unsqueeze(-1);
    return grad((solved + cholesky(positive_definite(a)) + qr(a).r).square().sum(), a)[0];
  };
  const auto with_spectra = [&](const Tensor& a) { return step(a) + (eigvalsh(a) + svdvals(a)).unsqueeze(-1); };
  for (const TensorFunction& function : {TensorFunction(step), TensorFunction(with_spectra)}) {
    const auto compiled = compile(function);
    for (int call = 0; call < 4; ++call) {
      const Tensor a = random_matrices(70, 70).requires_grad_();
      check_close(compiled(a), function(a), within(1e-7));
    }
  }
}

TENON_BACKEND_TEST(linear_algebra, solutions_solve) {
  const Tolerance error = within(1e-9);
  for (const int n : matrix_sides) {
    BOOST_TEST_INFO_SCOPE(n);
    const Tensor a = random_matrices(n, n);
    const Tensor b = randn({4, 1, n, 5}, float64);
    const Tensor all_b = b.expand({4, 2, n, 5});
    check_close(a.matmul(solve(a, b)), all_b, error);
    check_close(a[0].matmul(solve(a[0], b)), b, error);
    check_close(solve(a, b.mT(), {.left = false}).matmul(a), all_b.mT(), error);
    check_close(a.matmul(solve(a, a.sum(-2)).unsqueeze(-1)).squeeze(-1), a.sum(-2), error);
    check_close(a.matmul(inv(a)), identity_for(a, n), error);
    const auto [lu, pivots] = lu_factor(a);
    check_close(a.mT().matmul(lu_solve(lu, pivots, b, {.adjoint = true})), all_b, error);
    check_close(lu_solve(lu, pivots, b.mT(), {.left = false}).matmul(a), all_b.mT(), error);
    check_close(positive_definite(a).matmul(cholesky_solve(b, cholesky(positive_definite(a)))), all_b, error);
    const Tensor gentle = a / (n + 1);
    const Tensor x = solve_triangular(gentle, b.mT(), {.upper = true, .left = false, .unitriangular = true});
    check_close(x + x.matmul(gentle.triu(1)), all_b.mT(), error);
    const auto [sign, logarithm] = slogdet(a);
    check_close(det(a), sign * exp(logarithm), error);
    check_close(logarithm, svdvals(a).log().sum(-1), error);
    check_close(matrix_power(gentle, 5).matmul(matrix_power(a, -1)),
                gentle.matmul(gentle).matmul(matrix_power(gentle, 2)) / (n + 1), error);
  }
}

TENON_BACKEND_TEST(linear_algebra, known_values) {
  const Tensor exchange = eye(5, float64)[tensor({1, 0, 2, 3, 4})];
  check_values(det(stack({2 * exchange, exchange.matmul(exchange)})), {-32, 1});
  const Tensor turn = tensor({{0, -1}, {1, 0}}, float64);
  check_values(matrix_exp(stack({0.5 * turn, 100 * turn})).select(-1, 0),
               {std::cos(0.5), std::sin(0.5), std::cos(100.0), std::sin(100.0)});
  check_values(matrix_exp(turn.to(float32))[1], {std::sin(1.0), std::cos(1.0)});

  const Tensor twice = tensor({{1, 1}, {2, 2}, {2, 2}}, float64);
  const auto [solution, residuals, rank, values] = lstsq(twice, tensor({9, 0, 0}, float64));
  check_values(cat({solution, residuals, rank.unsqueeze(0), values}), {0.5, 0.5, 72, 1, std::sqrt(18), 0});
  check_close(pinv(twice), twice.t() / 18);
  check_values(matrix_rank(hilbert_matrix(3), {.atol = 0.01}), {2});

  const Tensor a = tensor({{3, 0}, {-4, 5}}, float64);
  const Tensor norms =
      stack({matrix_norm(a), matrix_norm(a, "nuc"), matrix_norm(a, 2), matrix_norm(a, -2), matrix_norm(a, 1),
             matrix_norm(a, -inf), linalg::norm(a, 1, {1, 0}), linalg::norm(a[1], 1), vector_norm(a, inf)});
  check_values(norms, {std::sqrt(50), std::sqrt(80), std::sqrt(45), std::sqrt(5), 7, 3, 9, 9, 5});
}

/// Functions of [2, rows, columns] whose values do not depend on the signs of vectors.
std::vector<std::pair<const char*, TensorFunction>> matrix_functions(bool is_square) {
  std::vector<std::pair<const char*, TensorFunction>> all{
      {"lu_factor", [](const Tensor& a) { return lu_factor(a).lu; }},
      {"qr", [](const Tensor& a) { return cat({qr(a).q.flatten(), qr(a).r.flatten()}); }},
      {"svd",
       [](const Tensor& a) {
         const auto [u, s, vh] = svd(a, {false});
         return (u * s.sin().unsqueeze(-2)).matmul(vh);
       }},
      {"pinv", [](const Tensor& a) { return pinv(a); }},
      {"lstsq", [](const Tensor& a) { return lstsq(a, a.cos()).solution; }}};
  if (!is_square) return all;
  all.insert(all.end(), {{"cholesky", [](const Tensor& a) { return cholesky(positive_definite(a), {.upper = true}); }},
                         {"solve",
                          [](const Tensor& a) {
                            return solve(a, a[0].sin().narrow(1, 0, 1)) + solve(a[1], a[0][0], {false}).unsqueeze(1);
                          }},
                         {"solve_triangular",
                          [](const Tensor& a) {
                            return solve_triangular(a[0], a, {true, false, true}) +
                                   solve_triangular(a.flip(-2), a[1], {});
                          }},
                         {"inv", [](const Tensor& a) { return inv(a); }},
                         {"det", [](const Tensor& a) { return det(a) + slogdet(a).logabsdet; }},
                         {"eigh",
                          [](const Tensor& a) {
                            const auto [values, vectors] = eigh(a + a.mT());
                            return (vectors * values.sin().unsqueeze(-2)).matmul(vectors.mT());
                          }},
                         {"matrix_exp", [](const Tensor& a) { return matrix_exp(a); }}});
  return all;
}

TENON_BACKEND_TEST(linear_algebra, two_derivatives_eager_and_compiled) {
  for (const auto& [rows, columns] : {std::pair{4, 4}, {3, 2}, {2, 3}}) {
    const Tensor a = (random_matrices(rows, columns) / 2 + eye(rows, columns).flip(0) * 2).requires_grad_();
    for (const auto& [name, function] : matrix_functions(rows == columns)) {
      BOOST_TEST_INFO_SCOPE(name << " of " << a.shape());
      const TensorFunction f = function;
      // A few numbers show every element's derivative, at a fraction of the cost.
      const auto summary = [&](const TensorList& x) {
        const Tensor y = f(x[0]).flatten();
        return (y * cos(arange(y.numel(), float64))).sum();
      };
      BOOST_CHECK(gradcheck(summary, {a}, {.atol = 1e-7, .rtol = 1e-6}));
      BOOST_CHECK(gradgradcheck(summary, {a}, {.atol = 1e-6, .rtol = 1e-6}));
      const auto slope = [&](const Tensor& x) { return grad(summary({x}), x)[0]; };
      const auto compiled = compile(slope);
      for (const double scale : {1.0, 1.5, 0.5}) {
        const Tensor x = (a.detach() * scale).requires_grad_();
        check_close(compiled(x), slope(x), within(1e-10));
      }
    }
  }
}

TENON_BACKEND_TEST(linear_algebra, matrix_exp_squares_each_sample_of_a_vmap_as_often_as_it_needs) {
  const Tensor turn = tensor({{0, -1}, {1, 0}}, float64);
  const auto sine = [&](const Tensor& angle) { return matrix_exp(angle * turn)[1][0]; };
  const auto slopes = vmap(vmap(jacrev(sine)));
  const auto compiled = compile(slopes);
  for (const double scale : {1.0, 1.0, 0.001}) {
    const Tensor angles = tensor({{0.25, 100.0}, {3.0, -20.0}}, float64) * scale;
    check_close(vmap(sine)(angles[0]), sin(angles[0]), within(1e-11));
    check_close(slopes(angles), cos(angles), within(1e-11));
    check_close(compiled(angles), cos(angles), within(1e-11));
  }
  check_close(vmap([&](const Tensor& x) { return x * sine(tensor(3.0, float64)); })(turn), turn * std::sin(3.0));
  BOOST_CHECK_EQUAL(vmap(sine)(zeros({0}, float64)).shape(), Shape{0});
}

TENON_BACKEND_TEST(linear_algebra, lu_factor_of_empty_and_singular_oblongs) {
  for (const Shape& shape : {Shape{3, 0}, Shape{0, 3}, Shape{0, 3, 2}, Shape{0, 2, 3}}) {
    BOOST_CHECK_EQUAL(lu_factor(ones(shape)).lu.shape(), shape);
  }
  const auto [lu, pivots, info] = lu_factor_ex(tensor({{1.0, 2.0}, {4.0, 8.0}, {2.0, 4.0}}));
  check_values(lu, {4, 8, 0.25, 0, 0.5, 0});
  check_values(pivots, {2, 2});
  check_values(info, {2});
}

TENON_BACKEND_TEST(linear_algebra, gradients_at_singular_points) {
  for (const int n : {3, 5, 10}) {
    const Tensor a = diag(arange(n, float64)).requires_grad_();
    check_close(grad(det(a), a)[0], diag((arange(n) == 0) * std::tgamma(n)), Tolerance{1e-12, 1e-9});
    const Tensor equal_values = eye(n, {float64, {}, true});
    check_close(grad(eigvalsh(equal_values).square().sum() + svdvals(equal_values).sum(), equal_values)[0], 3 * eye(n));
    // The nearest rotation follows the skew part of a change.
    const auto [u, s, vh] = svd(equal_values);
    const Tensor weights = randn({n, n}, float64);
    check_close(grad((u.matmul(vh) * weights).sum(), equal_values)[0], (weights - weights.t()) / 2);
  }
}

TENON_BACKEND_TEST(linear_algebra, a_slope_that_cannot_be_had_is_nan_and_not_wrong) {
  const Tensor a = stack({eye(4, float64), diag(arange(1, 5, float64))}).requires_grad_();
  const auto [values, vectors] = eigh(a);
  const auto [u, s, vh] = svd(a);
  for (const Tensor& logarithm :
       {(vectors * values.log().unsqueeze(-2)).matmul(vectors.mT()), (u * s.log().unsqueeze(-2)).matmul(vh)}) {
    const Tensor slopes = grad(logarithm.sum(), a)[0];
    check_values(slopes.select(1, 0).select(1, 1), {nan, std::log(2.0)});
  }
}

Tensor det_by_minors(const Tensor& a) {
  if (a.size(1) <= 3) return det(a);
  Tensor total = zeros({a.size(0)}, float64);
  for (int j = 0; j < a.size(2); ++j) {
    const Tensor rest = cat({a.slice(2, 0, j), a.slice(2, j + 1)}, 2).slice(1, 1);
    total = total + (j % 2 == 0 ? 1 : -1) * a.select(1, 0).select(1, j) * det_by_minors(rest);
  }
  return total;
}

TENON_BACKEND_TEST(linear_algebra, det_has_every_derivative_at_any_rank) {
  constexpr int n = 5;
  std::vector<Tensor> matrices{diag(ones({n - 1}, float64), 1), arange(n * n, float64).view({n, n}) / 7};
  for (int rank = 0; rank <= n; ++rank) {
    matrices.push_back(randn({n, rank}, float64).matmul(randn({rank, n}, float64)));
    matrices.push_back(diag((arange(n) < rank).to(float64)));
  }
  const Tensor a = stack(matrices).requires_grad_();
  Tensor found = det(a);
  Tensor expected = det_by_minors(a);
  for (int order = 1; order <= n; ++order) {
    const Tensor weights = randn_like(found);
    found = grad((found * weights).sum(), a, {.create_graph = true})[0];
    expected = grad((expected * weights).sum(), a, {.create_graph = true})[0];
    check_close(found, expected, Tolerance{1e-9, 1e-9});
  }
  check_values(grad(found.sum(), a)[0].abs().sum(), {0});

  // Here the directions depend on the matrix too.
  const auto steepening = [&](Tensor slopes) {
    for (int order = 1; order <= 3; ++order) slopes = grad(sin(slopes / 16).sum(), a, {.create_graph = true})[0];
    return slopes;
  };
  check_close(steepening(det(a)), steepening(det_by_minors(a)), Tolerance{1e-9, 1e-9});
}

TENON_BACKEND_TEST(linear_algebra, failures_name_the_matrix) {
  for (const int n : {3, 12, 70}) {
    const Tensor a = eye(n).repeat({2, 2, 1, 1});
    a.index({1, 0, 1, 1}) = 0;
    check_values(cholesky_ex(a).info, {0, 0, 2, 0});
    check_values(stack({inv_ex(a).info, solve_ex(a, a).info, lu_factor_ex(a).info}).sum(0), {0, 0, 6, 0});
    TENON_CHECK_THROWS(IndexError, to_array(cholesky(a)), "linalg::cholesky", "not positive definite", "batch index 2");
    TENON_CHECK_THROWS(IndexError, to_array(solve(a, ones({n}))), "linalg::solve", "singular", "batch index 2");
    TENON_CHECK_THROWS(IndexError, to_array(compile([&] { return inv(a); })()), "linalg::inv", "batch index 2");
    TENON_CHECK_THROWS(IndexError, to_array(lu_solve(eye(n), full({n}, n + 1), eye(n))), "out of range");
    a.index({1, 0, 1, 1}) = nan;
    check_values(cholesky_ex(a).info, {0, 0, 2, 0});
    for (const Tensor& result : {eigh(a).eigenvectors, svd(a).u, pinv(a), matrix_exp(a), inv_ex(a).result}) {
      check_values(result.isnan().any({-2, -1}), {0, 0, 1, 0});
    }
  }
  TENON_CHECK_THROWS(ShapeError, inv(ones({2, 3})), "linalg::inv", "square");
  TENON_CHECK_THROWS(ShapeError, solve(ones({2, 3, 3}), ones({4, 3, 1})), "linalg::solve", "[4, 3, 1]");
  TENON_CHECK_THROWS(DTypeError, det(eye(2, bfloat16)), "linalg::det", "bfloat16");
  TENON_CHECK_THROWS(ShapeError, qr(ones({1}).expand({1 << 15, 1 << 14})), "2^28");
}

}  // namespace

}  // namespace tenon::test
