// A physics-informed network. It solves the heat equation
//   u_t = k u_xx   for x and t in [0, 1],   with u(x, 0) = sin(pi x) and u(0, t) = u(1, t) = 0,
// from the equation alone, by AdamW and then L-BFGS. It is compared with the solution, exp(-k pi^2 t) sin(pi x).

#include "command_line.hpp"
#include "plot.hpp"

#include <tenon/tenon.hpp>

#include <algorithm>
#include <iomanip>
#include <iostream>
#include <numbers>

namespace tn = tenon;

namespace {

using std::numbers::pi;
constexpr double diffusivity = 0.2;
constexpr int points_per_step = 256;

/// The network's answer at [count, 2] points (x, t), in a form that meets the initial and boundary conditions exactly.
tn::Tensor temperature(const tn::nn::Sequential& network, const tn::Tensor& points) {
  const tn::Tensor x = points.select(1, 0);
  const tn::Tensor t = points.select(1, 1);
  return tn::sin(pi * x) + 4 * t * x * (1 - x) * network(2 * points - 1).squeeze(1);
}

/// How far the answer is from satisfying the equation at each point.
tn::Tensor residual(const tn::nn::Sequential& network, const tn::Tensor& points) {
  // Each value depends on its own point only, so the gradient of their sum holds every point's derivatives.
  const auto derivatives = [&](const tn::Tensor& values) {
    return tn::grad(values.sum(), {points}, {.create_graph = true})[0];
  };
  const tn::Tensor first = derivatives(temperature(network, points));
  const tn::Tensor u_t = first.select(1, 1);
  const tn::Tensor u_xx = derivatives(first.select(1, 0)).select(1, 0);
  return u_t - diffusivity * u_xx;
}

tn::Tensor exact_temperature(const tn::Tensor& points) {
  return tn::exp(-diffusivity * pi * pi * points.select(1, 1)) * tn::sin(pi * points.select(1, 0));
}

/// [count * count, 2], with x changing fastest.
tn::Tensor grid_points(int count) {
  const tn::Tensor side = tn::linspace(0, 1, count);
  return tn::stack(tn::meshgrid({side, side}, {tn::MeshIndexing::XY}), -1).view(-1, 2);
}

double largest_error(const tn::nn::Sequential& network) {
  const tn::NoGrad no_grad;
  const tn::Tensor points = grid_points(101);
  return tn::amax(tn::abs(temperature(network, points) - exact_temperature(points))).item<double>();
}

/// L-BFGS needs the same loss at every evaluation, so its points are fixed.
void polish(const tn::nn::Sequential& network, int iterations) {
  const tn::Tensor points = grid_points(20).requires_grad_();
  const auto closure = tn::compile([&] {
    tn::Tensor loss = residual(network, points).square().sum();
    loss.backward({.inputs = network.parameters()});
    return loss;
  });
  const tn::optim::LBFGS optimizer(
      network.parameters(),
      {.max_iter = iterations, .tolerance_change = 0, .line_search_fn = tn::optim::LineSearch::StrongWolfe});
  optimizer.step([&] { return closure(); });
}

void draw(const std::string& path, const tn::nn::Sequential& network) {
  std::vector<Series> curves;
  for (const tn::Tensor& points : grid_points(41).view(41, 41, 2).slice(0, 0, {}, 10).unbind()) {
    curves.push_back({points.select(1, 0), temperature(network, points), "blue"});
    curves.push_back({points.select(1, 0), exact_temperature(points), "black", true});
  }
  write_plot(path, "The temperature along x at five times: the network as lines, the solution as dots", curves);
}

void solve(const cxxopts::ParseResult& flags) {
  const int steps = positive_flag(flags, "steps");
  const std::optional<tn::SummaryWriter> log = log_flag(flags);
  const tn::DeviceSession session(flags["device"].as<std::string>(), {.strict = flags["strict"].as<bool>()});
  std::cout << "device " << session.device() << ": " << session.reason() << std::endl;
  tn::manual_seed(0);

  const tn::nn::Sequential network{tn::nn::Linear(2, 32), tn::nn::Tanh(), tn::nn::Linear(32, 32), tn::nn::Tanh(),
                                   tn::nn::Linear(32, 1)};
  const tn::optim::AdamW optimizer(network.parameters(), {.lr = 1e-2, .weight_decay = 0});
  const tn::optim::StepLR schedule(optimizer, std::max(1, steps / 4), 0.3);

  // Fresh random points, three orders of derivatives, the update and the schedule are all one plan.
  const auto step = tn::compile([&] {
    optimizer.zero_grad();
    const tn::Tensor points = tn::rand({points_per_step, 2}, {.requires_grad = true});
    tn::Tensor loss = residual(network, points).square().mean();
    loss.backward({.inputs = network.parameters()});
    optimizer.step();
    schedule.step();
    return loss;
  });

  std::cout << std::fixed << std::setprecision(6);
  for (int done = 1; done <= steps; ++done) {
    const tn::Tensor loss = step();
    if (done % 250 == 0) std::cout << "step " << done << '/' << steps << "  loss " << loss.item<double>() << std::endl;
    if (log && (done % 50 == 0 || done == steps)) {
      log->add_scalar("train/loss", loss, done);
      log->add_scalar("test/largest_error", largest_error(network), done);
    }
  }
  if (flags["lbfgs"].as<int>() != 0) polish(network, positive_flag(flags, "lbfgs"));
  if (flags.count("picture") > 0) draw(flags["picture"].as<std::string>(), network);
  std::cout << "largest error " << largest_error(network) << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  return run_program("pinn", "Solves the heat equation with a network, and prints its error.",
                     {device_option(),
                      log_option(),
                      picture_option(),
                      {"steps", "Steps of AdamW", integer_or(2000), "N"},
                      {"lbfgs", "Iterations of L-BFGS after those", integer_or(1000), "N"},
                      strict_option()},
                     {argv, argv + argc}, solve);
}
