// Molecular dynamics with a learned potential. The neighbour list and the repulsion between atoms are this program's
// own kernels. A network learns the attraction from the forces of a reference simulation, and then drives one itself.

#include "command_line.hpp"
#include "ops.hpp"

#include <algorithm>
#include <iostream>

namespace tn = tenon;

namespace {

constexpr std::int64_t atoms_per_side = 5;
constexpr double box = 1.25 * atoms_per_side;
constexpr double interval = 0.005;

/// From distances [pairs, 1] to energies.
using Attraction = std::function<tn::Tensor(const tn::Tensor& distances)>;

struct Potential {
  tn::Tensor energy;
  tn::Tensor forces;
};

Potential potential_at(const tn::Tensor& positions, const Attraction& attraction, bool will_train = false) {
  const std::vector<tn::Tensor> list = neighbour_list({positions, box});
  const tn::Tensor x = positions.detach().requires_grad_();
  const tn::Tensor apart = (index_select(x, 0, list[0]) + list[1]).view({-1, max_neighbours, 3}) - x.unsqueeze(1);
  const tn::Tensor distances = sqrt(apart.square().sum(2)).view({-1, 1});
  const tn::Tensor fades = square(clamp(cutoff - distances, 0, {}));
  const tn::Tensor energy = (repulsion({distances})[0] + fades * attraction(distances)).sum() / 2;
  return {energy.detach(), -tn::grad(energy, {x}, {.create_graph = will_train})[0]};
}

struct Atoms {
  Atoms() {
    const tn::Tensor number = tn::arange(atoms_per_side * atoms_per_side * atoms_per_side).unsqueeze(1);
    const tn::Tensor cell = floor_divide(number, tn::tensor({atoms_per_side * atoms_per_side, atoms_per_side, 1L}));
    positions = remainder(cell, atoms_per_side) * (box / atoms_per_side);
    velocities = 0.6 * randn_like(positions);
  }

  /// One step of leapfrog. Returns the total energy before it.
  tn::Tensor advance(const Potential& potential) {
    const tn::Tensor kinetic = square(velocities + interval / 2 * potential.forces).sum() / 2;
    velocities = velocities + interval * potential.forces;
    positions = positions + interval * velocities;
    return potential.energy + kinetic;
  }

  tn::Tensor positions;
  tn::Tensor velocities;
};

void simulate(const cxxopts::ParseResult& flags) {
  const int steps = positive_flag(flags, "steps");
  const tn::DeviceSession session(flags["device"].as<std::string>(), {.strict = true});
  std::cout << "device " << session.device() << ": " << session.reason() << std::endl;
  tn::manual_seed(0);

  const Attraction reference = [](const tn::Tensor& distances) { return -0.5 * exp(-3 * square(distances - 1.2)); };
  const tn::nn::Sequential network{tn::nn::Linear(1, 16), tn::nn::Tanh(), tn::nn::Linear(16, 1)};
  const Attraction learned = [&](const tn::Tensor& distances) { return network(3 * (distances - 1.4)); };
  const tn::optim::Adam optimizer(network.parameters());

  // The lambda rebinds `atoms` and reads `done`, as it would without `compile`.
  Atoms atoms;
  int done = 0;
  const auto train = tn::compile([&] {
    const Potential truth = potential_at(atoms.positions, reference);
    const tn::Tensor error = mse_loss(potential_at(atoms.positions, learned, true).forces, truth.forces);
    optimizer.set_lr(0.03 * (steps - done) / steps);
    optimizer.zero_grad();
    error.backward({.inputs = network.parameters()});
    optimizer.step();
    atoms.advance(truth);
    return sqrt(error / truth.forces.square().mean());
  });
  tn::Tensor error;
  for (; done < steps; ++done) error = train();
  const tn::Plan plan = train.plan();
  std::cout << "a training step is " << plan.kernels.size() << " kernels in " << plan.segments << " segment, from "
            << train.stats().plannings << " plan; " << session.report().graph_launches << " graph launches\n"
            << "relative force error " << error.item<double>() << std::endl;

  const auto advance = tn::compile([&] { return atoms.advance(potential_at(atoms.positions, learned)); });
  const auto count = static_cast<double>(atoms.positions.size(0));
  const double first = advance().item<double>();
  for (int step = 0; step < steps; ++step) advance();
  std::cout << std::fixed << "energy drift for each atom " << std::abs(advance().item<double>() - first) / count
            << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  return run_program("molecular_dynamics", "Learns a potential from forces, and simulates with it.",
                     {device_option(), {"steps", "Steps of training, and of simulation", integer_or(600), "N"}},
                     {argv, argv + argc}, simulate);
}
