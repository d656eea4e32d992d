// Gaussian-process regression that learns its kernel. The data comes from a process with a length scale of 0.7 and
// noise of 0.1, and maximising the marginal likelihood finds both again.

#include "command_line.hpp"
#include "plot.hpp"

#include <tenon/tenon.hpp>

#include <iostream>

namespace tn = tenon;
using tn::Tensor;

namespace {

/// A squared-exponential kernel. Its settings are held as logarithms, which keeps them positive.
struct Process {
  Tensor length() const { return logs[0].exp(); }
  Tensor amplitude() const { return logs[1].exp(); }
  Tensor noise() const { return logs[2].exp(); }

  Tensor kernel(const Tensor& a, const Tensor& b) const {
    return amplitude().square() * tn::exp(-0.5 * tn::square((a.unsqueeze(1) - b) / length()));
  }
  /// Of noisy observations at `x`.
  tn::distributions::MultivariateNormal prior(const Tensor& x) const {
    return {tn::zeros_like(x), kernel(x, x) + noise().square() * tn::eye(x.size(0))};
  }

  Tensor logs;
};

void draw_posterior(const std::string& path, const Process& process, const Tensor& x, const Tensor& y) {
  const tn::NoGrad no_grad;
  const Tensor grid = tn::linspace(-3, 23, 400);
  const Tensor between = process.kernel(x, grid);
  const Tensor weights = tn::linalg::cholesky_solve(between, process.prior(x).scale_tril());
  const Tensor mean = y.matmul(weights);
  const Tensor spread = 2 * (process.amplitude().square() - (between * weights).sum(0)).sqrt();
  write_plot(path, "The posterior mean, two deviations around it, and the data",
             {{grid, mean + spread, "lightblue"},
              {grid, mean - spread, "lightblue"},
              {grid, mean, "blue"},
              {x, y, "black", true}});
}

void fit(const cxxopts::ParseResult& flags) {
  const tn::DeviceSession session(flags["device"].as<std::string>());
  tn::set_default_dtype(tn::float64);
  tn::manual_seed(0);
  const Tensor x = 20 * tn::rand({positive_flag(flags, "points")});
  const Tensor y = Process{tn::tensor({0.7, 1.0, 0.1}).log()}.prior(x).sample();

  const Process process{tn::zeros({3}, {.requires_grad = true})};
  const tn::optim::LBFGS optimizer({process.logs},
                                   {.max_iter = 50, .line_search_fn = tn::optim::LineSearch::StrongWolfe});
  optimizer.step([&] {
    Tensor loss = -process.prior(x).log_prob(y) / y.numel();
    loss.backward();
    return loss;
  });
  std::cout << "length " << process.length().item<double>() << "\nnoise " << process.noise().item<double>() << '\n';
  if (flags.count("picture") > 0) draw_posterior(flags["picture"].as<std::string>(), process, x, y);
}

}  // namespace

int main(int argc, char** argv) {
  return run_program("gaussian_process", "Learns a kernel from noisy points, and prints its length scale and noise.",
                     {device_option(), picture_option(), {"points", "Observations", integer_or(300), "N"}},
                     {argv, argv + argc}, fit);
}
