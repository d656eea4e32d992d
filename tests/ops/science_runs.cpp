// Complex numbers, transforms, linear algebra and distributions, as tests/fixtures/make_pytorch_science.py has them.

#include "tests/ops/science_runs.hpp"

#include <tenon/tenon.hpp>

#include <complex>

namespace tenon::test {
namespace {

Tensor definite(const Tensor& a) { return a.matmul(a.mT()) + eye(a.size(-2), a.options()); }

/// Inputs: the parameters of two distributions, and what becomes a value.
template <class Make>
Run distribution_run(Make make, const TensorFunction& value) {
  return [=](Tensors x) {
    return stack({make(x[0]).log_prob(value(x[2])), make(x[0]).entropy(), kl_divergence(make(x[0]), make(x[1]))});
  };
}

}  // namespace

std::map<std::string, Run> science_runs() {
  std::map<std::string, Run> runs;
  const auto add = [&](const std::string& name, const Run& run) { runs["science:" + name] = run; };
  add("abs", [](Tensors x) { return abs(x[0]); });
  add("sqrt", [](Tensors x) { return sqrt(x[0]); });
  add("rsqrt", [](Tensors x) { return rsqrt(x[0]); });
  add("reciprocal", [](Tensors x) { return reciprocal(x[0]); });
  add("square", [](Tensors x) { return square(x[0]); });
  add("exp", [](Tensors x) { return exp(x[0]); });
  add("exp2", [](Tensors x) { return exp2(x[0]); });
  add("expm1", [](Tensors x) { return expm1(x[0]); });
  add("log", [](Tensors x) { return log(x[0]); });
  add("log2", [](Tensors x) { return log2(x[0]); });
  add("log10", [](Tensors x) { return log10(x[0]); });
  add("log1p", [](Tensors x) { return log1p(x[0]); });
  add("sin", [](Tensors x) { return sin(x[0]); });
  add("cos", [](Tensors x) { return cos(x[0]); });
  add("tan", [](Tensors x) { return tan(x[0]); });
  add("sinh", [](Tensors x) { return sinh(x[0]); });
  add("cosh", [](Tensors x) { return cosh(x[0]); });
  add("tanh", [](Tensors x) { return tanh(x[0]); });
  add("asin", [](Tensors x) { return asin(x[0]); });
  add("acos", [](Tensors x) { return acos(x[0]); });
  add("atan", [](Tensors x) { return atan(x[0]); });
  add("asinh", [](Tensors x) { return asinh(x[0]); });
  add("acosh", [](Tensors x) { return acosh(x[0]); });
  add("atanh", [](Tensors x) { return atanh(x[0]); });
  add("sigmoid", [](Tensors x) { return sigmoid(x[0]); });
  add("sinc", [](Tensors x) { return sinc(x[0]); });
  add("quotient", [](Tensors x) { return x[0] / x[1] - x[2] / x[0] + x[1] / x[2]; });
  add("numbers", [](Tensors x) { return std::complex(1.0, -2.0) * x[0] + x[1] * std::complex(0.0, 1.0) - 3; });
  add("pow", [](Tensors x) { return pow(x[0], x[1]) + pow(x[2], x[1]) + pow(x[0], -1.5) + pow(2, x[0]); });
  add("addcmul",
      [](Tensors x) { return addcdiv(addcmul(x[0], x[0], x[1], 0.5), x[1], x[0], 2) + lerp(x[0], x[1], 0.25); });
  add("where", [](Tensors x) { return where(x[1] > 0, x[0], x[1]).tril(); });
  add("reductions", [](Tensors x) {
    return stack({x[0].sum(1), x[0].mean(1), x[0].prod(1), x[0].var(1), x[0].std(1), x[0].norm(3, 1)});
  });
  add("scans", [](Tensors x) { return x[0].cumsum(-1) + x[0].cumprod(1); });
  add("matmul", [](Tensors x) { return matmul(x[0], x[1].mH()); });
  add("linear", [](Tensors x) { return linear(x[0].t(), x[1], x[2]); });
  add("einsum", [](Tensors x) { return einsum("bix,iox->box", {x[0], x[1]}); });
  add("indexing",
      [](Tensors x) { return pad(x[0].index_add(1, tensor({2, 2, 0}), x[0])[tensor({1, 1})].roll(1, 1), {1, 0}); });
  add("fft", [](Tensors x) { return fft::fft(x[0], 5, 0); });
  add("ifft", [](Tensors x) { return fft::ifft(x[0], 3, -1, "ortho"); });
  add("rfft", [](Tensors x) { return fft::rfft(x[0]); });
  add("irfft", [](Tensors x) { return fft::irfft(x[0], 7); });
  add("hfft", [](Tensors x) { return fft::hfft(x[0]); });
  add("ihfft", [](Tensors x) { return fft::ihfft(x[0], {}, 0, "forward"); });
  add("fft2", [](Tensors x) { return fft::fft2(x[0]); });
  add("ifft2", [](Tensors x) { return fft::ifft2(x[0], {2, -1}, {2, 0}); });
  add("rfft2", [](Tensors x) { return fft::rfft2(x[0], {}, {-2, -1}, "ortho"); });
  add("irfft2", [](Tensors x) { return fft::irfft2(x[0]); });
  add("fftn", [](Tensors x) { return fft::fftn(x[0]); });
  add("ifftn", [](Tensors x) { return fft::ifftn(x[0], {3}); });
  add("rfftn", [](Tensors x) { return fft::rfftn(x[0]); });
  add("irfftn", [](Tensors x) { return fft::irfftn(x[0], {2, 3, 2, 4}); });
  add("fftshift", [](Tensors x) { return fft::fftshift(x[0]); });
  add("ifftshift", [](Tensors x) { return fft::ifftshift(x[0], 1); });
  add("frequencies",
      [](Tensors x) { return cat({fft::fftfreq(5, 0.5, {float64}), fft::rfftfreq(4, 2, {float64})}) * x[0]; });
  add("windows", [](Tensors x) {
    return cat({hann_window(4, true, {float64}), hamming_window(5, false, {float64}),
                blackman_window(6, true, {float64}), bartlett_window(4, false, {float64}),
                kaiser_window(5, true, 3, {float64})}) *
           x[0];
  });
  add("stft", [](Tensors x) { return stft(x[0], 6, {.hop_length = 4, .window = x[1], .normalized = true}); });
  add("stft_complex", [](Tensors x) { return stft(x[0], 4, {.window = x[1], .center = false}); });
  add("istft", [](Tensors x) { return istft(x[0], 6, {.hop_length = 4, .window = x[1].exp(), .length = 9}); });
  add("istft_complex", [](Tensors x) { return istft(x[0], 4, {.window = x[1].exp(), .return_complex = true}); });
  add("cholesky", [](Tensors x) { return linalg::cholesky(definite(x[0])); });
  add("cholesky_solve", [](Tensors x) { return linalg::cholesky_solve(x[1], linalg::cholesky(definite(x[0]))); });
  add("solve", [](Tensors x) { return linalg::solve(x[0], x[1]); });
  add("solve_triangular", [](Tensors x) { return linalg::solve_triangular(x[0], x[1], {.upper = true}); });
  add("lu_factor", [](Tensors x) { return linalg::lu_factor(x[0]).lu + linalg::lu_factor(x[0]).pivots.unsqueeze(-1); });
  for (const char* name : {"lu_factor_tall", "lu_factor_wide"}) {
    add(name, [](Tensors x) { return linalg::lu_factor(x[0]).lu + linalg::lu_factor(x[0]).pivots[0][1]; });
  }
  add("lu_solve", [](Tensors x) {
    return linalg::lu_solve(linalg::lu_factor(x[0]).lu, linalg::lu_factor(x[0]).pivots, x[1], {.adjoint = true});
  });
  add("inv", [](Tensors x) { return linalg::inv(x[0]); });
  add("det", [](Tensors x) { return linalg::det(x[0]) + linalg::slogdet(x[0]).logabsdet; });
  add("qr", [](Tensors x) { return cat({linalg::qr(x[0]).q, linalg::qr(x[0]).r}); });
  add("eigh", [](Tensors x) {
    return linalg::eigh(x[0] + x[0].mT()).eigenvectors.square() + linalg::eigvalsh(definite(x[0])).unsqueeze(-1);
  });
  add("svd", [](Tensors x) { return linalg::svd(x[0], {false}).u.square() + linalg::svdvals(x[0]); });
  add("pinv", [](Tensors x) { return linalg::pinv(x[0]); });
  add("lstsq", [](Tensors x) { return linalg::lstsq(x[0], x[1]).solution; });
  add("matrix_exp", [](Tensors x) { return linalg::matrix_exp(x[0]) + linalg::matrix_power(x[0], 3); });
  add("matrix_norm", [](Tensors x) {
    return linalg::matrix_norm(x[0], "nuc") + linalg::matrix_norm(x[0], -2) + linalg::matrix_norm(x[0], 1);
  });
  add("normal", distribution_run([](const Tensor& p) { return distributions::Normal(p, p.exp()); },
                                 [](const Tensor& v) { return v; }));
  add("uniform", distribution_run([](const Tensor& p) { return distributions::Uniform(-2 - p, 2 + p); },
                                  [](const Tensor& v) { return v; }));
  add("exponential", distribution_run([](const Tensor& p) { return distributions::Exponential(p.exp()); },
                                      [](const Tensor& v) { return v.exp(); }));
  add("gamma", distribution_run([](const Tensor& p) { return distributions::Gamma(p.exp() + 20, p.square()); },
                                [](const Tensor& v) { return v.exp(); }));
  add("beta", distribution_run([](const Tensor& p) { return distributions::Beta(8 * p.exp() + 40, p.square() + 50); },
                               [](const Tensor& v) { return v.sigmoid(); }));
  add("dirichlet", distribution_run([](const Tensor& p) { return distributions::Dirichlet(p.exp() + 20); },
                                    [](const Tensor& v) { return v.softmax(-1); }));
  add("bernoulli", distribution_run([](const Tensor& p) { return distributions::Bernoulli({.logits = p}); },
                                    [](const Tensor& v) { return (v > 0).to(float64); }));
  add("categorical", distribution_run([](const Tensor& p) { return distributions::Categorical({.logits = p}); },
                                      [](const Tensor& v) { return v.argmax(-1); }));
  add("multivariate_normal",
      distribution_run([](const Tensor& p) { return distributions::MultivariateNormal(p, definite(p.mT())); },
                       [](const Tensor& v) { return v; }));
  add("lbfgs", [](Tensors x) {
    const Tensor z = x[0].clone().requires_grad_();
    const optim::LBFGS optimizer({z}, {.lr = 0.5, .max_iter = 4});
    optimizer.step([&] {
      Tensor loss = (z * z - 1).abs().square().sum();
      loss.backward();
      return loss;
    });
    return z.detach();
  });
  add("adamw", [](Tensors x) {
    const Tensor z = x[0].clone().requires_grad_();
    const optim::AdamW optimizer({z}, {.lr = 0.1});
    for (int step = 0; step < 4; ++step) {
      optimizer.zero_grad();
      (z * z - 1).abs().sum().backward();
      clip_grad_norm_({z}, 1);
      optimizer.step();
    }
    return z.detach();
  });
  return runs;
}

}  // namespace tenon::test
