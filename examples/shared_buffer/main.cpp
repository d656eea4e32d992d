// A simulation kernel and a network take turns on one buffer and one stream, both of which the program owns. The
// network learns the force field from the running simulation, and sets each particle's thrust to cancel it. The loop
// copies nothing, and once the step is compiled it never waits for the GPU.

#include "command_line.hpp"
#include "particles.hpp"

#include <tenon/cuda_handles.hpp>
#include <tenon/tenon.hpp>

#include <algorithm>
#include <iomanip>
#include <iostream>
#include <memory>

namespace tn = tenon;

namespace {

constexpr int particle_count = 1 << 16;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

/// The share of the field that the thrust leaves, by root mean square.
tn::Tensor uncancelled(const tn::Tensor& field, const tn::Tensor& thrust) {
  return tn::sqrt(tn::sum(tn::square(field + thrust)) / tn::sum(tn::square(field)));
}

void simulate(const cxxopts::ParseResult& flags) {
  const int steps = positive_flag(flags, "steps");
  const bool synchronizes = flags["synchronize"].as<bool>();
  const std::optional<tn::SummaryWriter> log = log_flag(flags);
  const tn::Device gpu("cuda:0");  // The CUDA runtime's default, too.

  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  const std::unique_ptr<CUstream_st, decltype(&cudaStreamDestroy)> stream_owner(stream, cudaStreamDestroy);
  // After the stream, which must outlast it.
  const tn::DeviceSession session(gpu, {.strict = true, .deterministic = true});
  tn::cuda::set_stream(session, stream);
  tn::manual_seed(0);

  void* memory = nullptr;
  check(cudaMalloc(&memory, particle_count * sizeof(Particle)));
  auto* const particles = static_cast<Particle*>(memory);
  const tn::Tensor table =
      tn::from_blob(particles, {particle_count, 4}, {.dtype = tn::float32, .device = gpu, .deleter = cudaFree});
  const tn::Tensor state = table.slice(1, 0, 2);
  const tn::Tensor field = table.select(1, 2);
  const tn::Tensor thrust = table.select(1, 3);

  const tn::nn::Sequential network{tn::nn::Linear(2, 32), tn::nn::Tanh(), tn::nn::Linear(32, 32), tn::nn::Tanh(),
                                   tn::nn::Linear(32, 1)};
  const tn::optim::AdamW optimizer(network.parameters(), {.lr = 1e-2, .weight_decay = 0});
  const tn::optim::StepLR schedule(optimizer, std::max(1, steps / 4), 0.3);
  const auto learn_and_steer = tn::compile([&] {
    optimizer.zero_grad();
    const tn::Tensor guess = network(state).squeeze(1);
    tn::mse_loss(guess, field).backward();
    optimizer.step();
    schedule.step();
    thrust.copy_(-guess.detach());
  });

  check(scatter(particles, particle_count, stream));
  for (int done = 1; done <= steps; ++done) {
    check(advance(particles, particle_count, stream));
    if (synchronizes) check(cudaDeviceSynchronize());
    learn_and_steer();
    if (synchronizes) check(cudaDeviceSynchronize());
    if (log && (done % 50 == 0 || done == steps))
      log->add_scalar("train/uncancelled", uncancelled(field, thrust), done);
  }

  std::cout << session.report() << '\n'
            << std::fixed << std::setprecision(9) << "sum of the buffer "
            << tn::sum(table.to(tn::float64)).item<double>() << '\n'
            << "share of the field left " << uncancelled(field, thrust).item<double>() << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  return run_program("shared_buffer", "Trains a network inside a CUDA simulation, on that one's buffer and stream.",
                     {log_option(),
                      {"steps", "Simulation steps, each with a training step", integer_or(2000), "N"},
                      {"synchronize", "Wait for the GPU after each turn, which changes only the speed"}},
                     {argv, argv + argc}, simulate);
}
