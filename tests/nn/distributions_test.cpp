// Each distribution against its own samples, against known values, and with parameters out of range.

#include "tests/support/test.hpp"

#include <cmath>
#include <numbers>

namespace tenon::test {

namespace {

using namespace distributions;

constexpr int64_t draw_count = 20000;

/// Within five standard errors.
void check_average(const Tensor& samples, const Tensor& expected, Where where = Where::current()) {
  const Tensor x = samples.to(float64);
  BOOST_REQUIRE_EQUAL(x[0].shape(), expected.shape());
  const Tensor excess = abs(x.mean(0) - expected) - 5 * x.std(0) / std::sqrt(x.size(0));
  check_close(clamp_min(excess, 0), zeros_like(excess), within(1e-12), where);
}

/// `make` gives two different distributions for two values of its parameter.
template <class Make>
void check_against_samples(const char* name, const Make& make) {
  BOOST_TEST_INFO_SCOPE(name);
  const Tensor parameter = leaf({0.3, 1.5, 40});
  const auto p = make(parameter);
  const auto q = make(parameter.detach() * 1.2);
  const Tensor x = p.sample({draw_count});
  BOOST_CHECK(!x.requires_grad());
  check_average(x, p.mean());
  check_average(square(x - p.mean()), p.variance());
  check_average(-p.log_prob(x), p.entropy());
  check_average(p.log_prob(x) - q.log_prob(x), kl_divergence(p, q));
  BOOST_CHECK_EQUAL(p.sample({0}).numel(), 0);
  if (!p.has_rsample()) return TENON_CHECK_THROWS(ValueError, p.rsample(), "discrete");

  // With a copy of the parameter for each draw, one backward pass gives the slope of each.
  const Tensor copies = parameter.detach().repeat({draw_count / 4, 1}).requires_grad_();
  const Tensor weights = tensor({1, -2, 3}, float64);
  check_average(grad((make(copies).rsample().square() * weights).sum(), copies)[0],
                grad(((p.variance() + p.mean().square()) * weights).sum(), parameter)[0]);
}

TENON_BACKEND_TEST(probability, moments_entropies_divergences_and_slopes_match_samples) {
  check_against_samples("Normal", [](const Tensor& a) { return Normal(-a, a.sqrt()); });
  check_against_samples("Uniform", [](const Tensor& a) { return Uniform(-1, a); });
  check_against_samples("Exponential", [](const Tensor& a) { return Exponential(a); });
  check_against_samples("Gamma", [](const Tensor& a) { return Gamma(a, 2); });
  check_against_samples("Beta", [](const Tensor& a) { return Beta(a, 0.8); });
  check_against_samples("Dirichlet", [](const Tensor& a) { return Dirichlet(a); });
  check_against_samples("Independent", [](const Tensor& a) { return Independent(Normal(1, a), 1); });
  check_against_samples("Bernoulli", [](const Tensor& a) { return Bernoulli(a / 50); });
  check_against_samples("Bernoulli logits", [](const Tensor& a) { return Bernoulli({.logits = log(a)}); });
  check_against_samples("Categorical",
                        [](const Tensor& a) { return Categorical(stack({a + 1, a.flip(0) * (a < 9)})); });
  check_against_samples("Categorical logits", [](const Tensor& a) { return Categorical({.logits = a.sqrt()}); });
  const auto matrix = [](const Tensor& a) { return diag_embed(a) + 0.5; };
  check_against_samples("covariance", [&](const Tensor& a) { return MultivariateNormal(a.sin(), matrix(a)); });
  check_against_samples("precision",
                        [&](const Tensor& a) { return MultivariateNormal(a.sin(), {.precision_matrix = matrix(a)}); });
  check_against_samples("scale_tril",
                        [&](const Tensor& a) { return MultivariateNormal(a.sin(), {.scale_tril = matrix(a)}); });
}

TENON_BACKEND_TEST(probability, a_covariance_has_the_derivatives_of_its_factor) {
  for (const auto& [of_matrices, of_values] :
       {std::pair<Shape, Shape>{{4, 4}, {4}}, {{4, 4}, {3, 4}}, {{2, 1, 4, 4}, {3, 4}}}) {
    const Tensor root = randn(of_matrices, {float64, {}, true});
    const Tensor loc = randn({4}, {float64, {}, true});
    const Tensor value = randn(of_values, float64);
    const auto results = [&](bool is_factored) {
      const Tensor covariance = root.matmul(root.mT()) + eye(4);
      const Covariance given =
          is_factored ? Covariance{.scale_tril = linalg::cholesky(covariance)} : Covariance{covariance};
      const Tensor loss = MultivariateNormal(loc, given).log_prob(value).sin().sum();
      const std::vector<Tensor> first = grad(loss, {root, loc}, {.create_graph = true});
      const std::vector<Tensor> second =
          grad(first[0].square().sum() + first[1].square().sum(), {root, loc}, {.retain_graph = true});
      return std::vector{loss, grad(loss, covariance)[0], first[0], first[1], second[0], second[1]};
    };
    const std::vector<Tensor> found = results(false);
    const std::vector<Tensor> expected = results(true);
    for (std::size_t i = 0; i < found.size(); ++i) check_close(found[i], expected[i], within(1e-9));
  }
}

TENON_BACKEND_TEST(probability, densities_integrate_to_one) {
  const Tensor x = (arange(40000, float64) + 0.5) / 1000 - 10;
  const auto check = [&](const Distribution& p) { check_values(p.log_prob(x).exp().sum() / 1000, {1}, within(1e-5)); };
  check(Normal(1, 2));
  check(Uniform(-1, 3));
  check(Exponential(2));
  check(Gamma(3, 2));
  check(Beta(3, 4));
  check(TanhTransformed(Normal(0.3, 0.5)));
  const Tensor share = x.slice(0, 10000, 11000);
  check_values(Dirichlet(tensor({3, 4}, float64)).log_prob(stack({share, 1 - share}, 1)).exp().mean(), {1},
               within(1e-5));
}

TENON_BACKEND_TEST(probability, a_gamma_draw_moves_with_its_quantile) {
  // At a concentration of 1, the slope at x is e^x E1(x) + log x + gamma.
  const Tensor concentration = ones({200}, {float64, {}, true});
  const Tensor x = Gamma(concentration, 1).rsample();
  const auto slope = [](double at) { return -std::exp(at) * std::expint(-at) + std::log(at) + std::numbers::egamma; };
  check_close(grad(x.sum(), concentration)[0], mapped(to_array(x), slope), within(1e-7));
}

TENON_BACKEND_TEST(probability, extreme_parameters_stay_finite) {
  const Tensor logits = leaf({1, -inf, 2});
  const Categorical masked({.logits = logits});
  const Tensor loss =
      masked.entropy() + masked.log_prob(masked.sample({50})).sum() + kl_divergence(masked, Categorical(ones({3})));
  const Dirichlet sparse(full({4}, 1e-3));
  const TanhTransformed saturated(Normal(30, 1));
  for (const Tensor& x : {loss, grad(loss, logits)[0], sparse.log_prob(sparse.sample({100})),
                          saturated.log_prob(saturated.sample({9}))}) {
    BOOST_CHECK(x.isfinite().all().item<bool>());
  }
}

TENON_BACKEND_TEST(probability, parameters_are_read_and_checked_at_each_call) {
  const Tensor scale = ones({2});
  const Normal normal(0, scale);
  const auto step = compile([&] { return normal.rsample({3}); });
  const Tensor first = step();
  BOOST_CHECK(!equal(first, step()));
  scale[1] = -1;
  TENON_CHECK_THROWS(IndexError, to_array(step()), "Normal", "scale");
  TENON_CHECK_THROWS(ValueError, Categorical(Odds()), "exactly one");
  TENON_CHECK_THROWS(ValueError, kl_divergence(normal, Exponential(1)), "kl_divergence");
  TENON_CHECK_THROWS(ShapeError, Normal(ones({2}), ones({3})), "Normal");
}

}  // namespace

}  // namespace tenon::test
