// Times factorisations, transforms, vmap and two scientific training steps. science_peer.py is PyTorch's side.

#include "command_line.hpp"
#include "timing.hpp"

#include <tenon/tenon.hpp>

#include <iostream>
#include <map>

namespace tn = tenon;
namespace linalg = tn::linalg;
using tn::Tensor;

namespace {

/// It returns its results, since a compiled step would not compute what nobody keeps.
using Action = std::function<std::vector<Tensor>()>;

/// `function` of `x`, and its backward pass.
Action with_backward(const Tensor& x, const tn::TensorFunction& function) {
  const Tensor seed = tn::randn_like(function(x));
  return [=, leaf = x.detach().requires_grad_()] {
    const Tensor result = function(leaf);
    return std::vector{result.detach(), tn::grad(result, leaf, {.grad_outputs = {seed}})[0]};
  };
}

Tensor definite(const tn::Shape& shape) {
  const Tensor a = tn::randn(shape);
  return a.matmul(a.mT()) / a.size(-1) + tn::eye(a.size(-1));
}

Action solving(const tn::Shape& shape, std::int64_t sides) {
  const Tensor a = definite(shape);
  const Tensor b = tn::randn_like(a).narrow(-1, 0, sides).contiguous();
  return with_backward(a, [=](const Tensor& x) { return linalg::solve(x, b); });
}

Tensor scaled_eigenvectors(const Tensor& a) {
  const auto [values, vectors] = linalg::eigh(a);
  return vectors * values.unsqueeze(-2);
}

Action per_sample_gradients() {
  const tn::nn::Sequential model{tn::nn::Linear(784, 128), tn::nn::ReLU(), tn::nn::Linear(128, 10)};
  const auto gradients = [=](const Tensor& image, const Tensor& label) {
    return tn::grad(tn::cross_entropy(model(image), label), model.parameters());
  };
  return [=, images = tn::randn({128, 784}), labels = tn::randint(10, {128})] {
    return tn::vmap(gradients)(images, labels);
  };
}

Action jacobian() {
  const Tensor x = tn::randn({1024, 1});
  const auto residuals = [=](const Tensor& p) {
    const Tensor hidden = tn::tanh(x * p.slice(0, 0, 160) + p.slice(0, 160, 320));
    return hidden.matmul(p.slice(0, 320, 480)) + p[480];
  };
  return [=, p = tn::randn({481})] {
    const tn::NoGrad no_grad;
    return std::vector{tn::jacrev(residuals)(p)};
  };
}

Action training(const tn::TensorList& parameters, const std::function<Tensor()>& loss) {
  return [=, optimizer = tn::optim::Adam(parameters, 1e-4)] {
    optimizer.zero_grad();
    const Tensor value = loss();
    value.backward();
    optimizer.step();
    return std::vector{value.detach()};
  };
}

Action gaussian_process() {
  const Tensor x = 20 * tn::rand({300}, tn::float64);
  const Tensor logs = tn::zeros({3}, {.dtype = tn::float64, .requires_grad = true});
  return training({logs}, [=, y = x.sin()] {
    const Tensor kernel = logs[1].exp().square() * tn::exp(-0.5 * tn::square((x.unsqueeze(1) - x) / logs[0].exp()));
    const Tensor covariance = kernel + logs[2].exp().square() * tn::eye(300, tn::float64);
    return -tn::distributions::MultivariateNormal(tn::zeros_like(x), covariance).log_prob(y) / 300;
  });
}

Action fourier_operator() {
  constexpr int width = 64;
  const tn::nn::Linear lift(1, width);
  const tn::nn::Linear project(width, 1);
  tn::TensorList parameters{lift.weight, lift.bias, project.weight, project.bias};
  std::vector<std::pair<Tensor, tn::nn::Linear>> layers;
  for (int i = 0; i < 4; ++i) {
    const auto& [weight, pointwise] = layers.emplace_back(
        (tn::randn({16, width, width}, tn::complex64) / width).requires_grad_(), tn::nn::Linear(width, width));
    parameters.append(std::array{weight, pointwise.weight, pointwise.bias});
  }
  return training(parameters, [=, u = tn::randn({20, 1024, 1})] {
    Tensor x = lift(u);
    for (const auto& [weight, pointwise] : layers) {
      const Tensor low = tn::fft::rfft(x, {}, 1).narrow(1, 0, 16);
      x = tn::gelu(tn::fft::irfft(tn::einsum("nki,kio->nko", {low, weight}), 1024, 1) + pointwise(x));
    }
    return tn::mse_loss(project(x), u);
  });
}

std::map<std::string, std::function<Action()>> cases_for(std::int64_t n) {
  const auto transform = [](const tn::Shape& shape, tn::DType dtype, const tn::TensorFunction& function) {
    return [=] { return with_backward(tn::randn(shape, dtype), function); };
  };
  const auto along_rows = [](const Tensor& x) { return tn::fft::fft(x); };
  return {{"cholesky",
           [=] { return with_backward(definite({n, n}), [](const Tensor& a) { return linalg::cholesky(a); }); }},
          {"solve", [=] { return solving({n, n}, 16); }},
          {"qr", [=] { return with_backward(definite({n, n}), [](const Tensor& a) { return linalg::qr(a).q; }); }},
          {"eigh", [=] { return with_backward(definite({n, n}), scaled_eigenvectors); }},
          {"svd", [=] { return with_backward(definite({n, n}), [](const Tensor& a) { return linalg::svdvals(a); }); }},
          {"solve-3x3", [] { return solving({1'000'000, 3, 3}, 1); }},
          {"eigh-3x3", [] { return with_backward(definite({1'000'000, 3, 3}), scaled_eigenvectors); }},
          {"fft-long", transform({1 << 22}, tn::complex64, along_rows)},
          {"fft-prime", transform({1'000'003}, tn::complex64, along_rows)},
          {"fft-rows", transform({4096, 1024}, tn::complex64, along_rows)},
          {"rfft2", transform({2048, 2048}, tn::float32, [](const Tensor& x) { return tn::fft::rfft2(x); })},
          {"irfftn", transform({128, 128, 65}, tn::complex64, [](const Tensor& x) { return tn::fft::irfftn(x); })},
          {"per-sample", per_sample_gradients},
          {"jacobian", jacobian},
          {"gaussian-process", gaussian_process},
          {"fourier-operator", fourier_operator}};
}

void run(const cxxopts::ParseResult& flags) {
  if (flags.count("threads") > 0) {
    tn::set_num_threads(positive_flag(flags, "threads"));
    tn::set_num_blas_threads(positive_flag(flags, "threads"));
  }
  const tn::DeviceSession session(flags["device"].as<std::string>(), {.strict = true});
  const auto cases = cases_for(positive_flag(flags, "side"));
  std::vector<std::string> names;
  for (const auto& entry : cases) names.push_back(entry.first);
  if (flags.count("cases") > 0) names = flags["cases"].as<std::vector<std::string>>();
  for (const std::string& name : names) {
    if (!cases.contains(name)) throw std::invalid_argument("there is no case '" + name + "'");
    for (const std::string& mode : flags["modes"].as<std::vector<std::string>>()) {
      if (mode != "eager" && mode != "compiled") throw std::invalid_argument("there is no mode '" + mode + "'");
      tn::manual_seed(0);
      const Action eager = cases.at(name)();
      const Action step = mode == "compiled" ? Action(tn::compile(eager)) : eager;
      session.device().reset_peak_stats();
      benchmarks::Row row{{"case", name}, {"mode", mode}};
      row.update(benchmarks::time_steps(step, [&] { session.synchronize(); }));
      row["peak_mib"] = session.device().pool_stats().peak_allocated_bytes >> 20U;
      std::cout << row << '\n' << std::flush;
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  return run_program(
      "science", "Times linear algebra, transforms and vmap with their backward passes, in float32 and strict mode.",
      {device_option(),
       {"cases", "From those of docs/performance.md (default: all)", cxxopts::value<std::vector<std::string>>(), "A,B"},
       {"modes", "From eager and compiled", cxxopts::value<std::vector<std::string>>()->default_value("eager,compiled"),
        "A,B"},
       {"side", "Of a single matrix", integer_or(1024), "N"},
       {"threads", "CPU threads, OpenBLAS's too (default: all cores)", cxxopts::value<int>(), "N"}},
      {argv, argv + argc}, run);
}
