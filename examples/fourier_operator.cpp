// A Fourier neural operator (Li and others, 2021) learns to advance Burgers' equation, u_t + u u_x = nu u_xx, by one
// unit of time on a circle. A spectral solver makes its data, and is itself checked against Cole and Hopf's exact
// solution.

#include "command_line.hpp"
#include "plot.hpp"

#include <tenon/tenon.hpp>

#include <complex>
#include <iostream>
#include <numbers>

namespace tn = tenon;
using tn::Tensor;
using namespace std::complex_literals;

namespace {

constexpr double viscosity = 0.1;
constexpr std::int64_t fine_points = 256;
constexpr std::int64_t modes = 16;
constexpr std::int64_t width = 24;

Tensor fine_grid() { return tn::arange(fine_points) * (2 * std::numbers::pi / fine_points); }
Tensor wave_numbers() { return tn::fft::rfftfreq(fine_points, 1.0 / fine_points); }

/// Heun's method on the spectrum, with the diffusion integrated exactly.
Tensor simulated(const Tensor& start) {
  constexpr int steps = 200;
  constexpr double dt = 1.0 / steps;
  const Tensor decay = tn::exp(-viscosity * dt * wave_numbers().square());
  const Tensor derivative = -0.5i * dt * wave_numbers();
  const auto advection = [&](const Tensor& v) { return derivative * tn::fft::rfft(tn::fft::irfft(v).square()); };
  const auto advance = tn::compile([&](const Tensor& v) {
    const Tensor slope = advection(v);
    return decay * (v + slope / 2) + advection(decay * (v + slope)) / 2;
  });
  Tensor spectrum = tn::fft::rfft(start);
  for (int step = 0; step < steps; ++step) spectrum = advance(spectrum);
  return tn::fft::irfft(spectrum);
}

double solver_error() {
  const auto exact = [x = fine_grid()](double t) {
    return 2 * viscosity * x.sin() / (1.1 * std::exp(viscosity * t) + x.cos());
  };
  return (simulated(exact(0)) - exact(1)).abs().max().item<double>();
}

Tensor smooth_waves(std::int64_t count) {
  const Tensor sizes = (wave_numbers() > 0) * 0.5 / (1 + wave_numbers().square() / 4).square();
  return tn::fft::irfft(tn::randn({count, fine_points / 2 + 1}, tn::complex64) * sizes, {}, -1, "forward");
}

/// Mixes the channels of each low frequency, and adds a pointwise layer. It takes [N, points, width] on any grid.
struct FourierLayer : tn::nn::Module {
  Tensor weight = register_parameter("weight", tn::randn({modes, width, width}, tn::complex64) / width);
  tn::nn::Linear pointwise = register_module("pointwise", tn::nn::Linear(width, width));

  Tensor operator()(const Tensor& x) const {
    const Tensor low = tn::fft::rfft(x, {}, 1).narrow(1, 0, modes);
    return tn::gelu(tn::fft::irfft(tn::einsum("nki,kio->nko", {low, weight}), x.size(1), 1) + pointwise(x));
  }
};

double relative_error(const Tensor& guess, const Tensor& truth) {
  return ((guess - truth).norm(2, -1) / truth.norm(2, -1)).mean().item<double>();
}

void learn(const cxxopts::ParseResult& flags) {
  const tn::DeviceSession session(flags["device"].as<std::string>());
  tn::manual_seed(0);
  std::cout << "solver error " << std::fixed << solver_error() << '\n';
  const auto coarse = [](const Tensor& u) { return u.slice(1, 0, {}, 4); };
  const Tensor starts = smooth_waves(512);
  const Tensor ends = simulated(starts);

  const tn::nn::Sequential model{tn::nn::Linear(1, width), FourierLayer(), FourierLayer(), FourierLayer(),
                                 tn::nn::Linear(width, 1)};
  const auto predict = [&](const Tensor& u) { return model(u.unsqueeze(-1)).squeeze(-1); };
  const std::int64_t steps = positive_flag(flags, "steps");
  const tn::optim::Adam optimizer(model.parameters(), 0.01);
  const tn::optim::CosineAnnealingLR schedule(optimizer, steps);
  const auto train = tn::compile([&] {
    const Tensor batch = tn::randint(starts.size(0), {32});
    optimizer.zero_grad();
    tn::mse_loss(predict(coarse(starts)[batch]), coarse(ends)[batch]).backward();
    optimizer.step();
    schedule.step();
  });
  for (std::int64_t step = 0; step < steps; ++step) train();

  const tn::NoGrad no_grad;
  const Tensor unseen = smooth_waves(64);
  const Tensor truth = simulated(unseen);
  std::cout << "error on 64 points " << relative_error(predict(coarse(unseen)), coarse(truth)) << '\n'
            << "error on 256 points " << relative_error(predict(unseen), truth) << '\n';
  if (flags.count("picture") == 0) return;
  write_plot(flags["picture"].as<std::string>(), "An unseen wave, the solver's result, and the operator's as dots",
             {{fine_grid(), unseen[0], "lightgray"},
              {fine_grid(), truth[0], "blue"},
              {fine_grid(), predict(unseen)[0], "black", true}});
}

}  // namespace

int main(int argc, char** argv) {
  return run_program("fourier_operator",
                     "Learns Burgers' equation on 64 points, and prints its relative error on those and on 256.",
                     {device_option(), picture_option(), {"steps", "Training steps", integer_or(1000), "N"}},
                     {argv, argv + argc}, learn);
}
