// train_mlp on several processes: mpirun -np 2 train_mlp_mpi. The comments mark what differs.

#include "command_line.hpp"
#include "fashion_mnist.hpp"

#include <tenon/distributed.hpp>
#include <tenon/tenon.hpp>

#include <chrono>
#include <iomanip>
#include <iostream>

namespace tn = tenon;

namespace {

constexpr int batch_size = 128;

double accuracy(const tn::nn::Sequential& model, const fashion_mnist::Samples& samples) {
  const tn::NoGrad no_grad;
  const tn::Tensor correct = model(samples.images).argmax(1) == samples.labels;
  return correct.to(tn::float32).mean().item<double>();
}

void train(const cxxopts::ParseResult& flags) {
  const int epochs = positive_flag(flags, "epochs");

  // Starts MPI, and gives each rank on a machine the next GPU. Only rank 0 prints and logs.
  const tn::distributed::Communicator world({.device = flags["device"].as<std::string>()});
  if (world.rank() > 0) std::cout.setstate(std::ios::failbit);
  const std::optional<tn::SummaryWriter> log = world.rank() == 0 ? log_flag(flags) : std::nullopt;

  const tn::DeviceSession session(world.device(), {.strict = flags["strict"].as<bool>()});
  std::cout << "ranks " << world.size() << ", the first on " << session.device() << ": " << world.reason() << std::endl;
  tn::manual_seed(0);

  const auto folder = flags["data"].as<std::string>();
  const fashion_mnist::Samples training = fashion_mnist::load(folder, "train", session.device());
  const fashion_mnist::Samples test = fashion_mnist::load(folder, "t10k", session.device());
  const std::int64_t count = training.labels.size(0);

  const tn::nn::Sequential model{tn::nn::Linear(fashion_mnist::pixels, 256), tn::nn::ReLU(),  //
                                 tn::nn::Linear(256, 128), tn::nn::ReLU(),                    //
                                 tn::nn::Linear(128, fashion_mnist::classes)};
  const tn::optim::AdamW optimizer(model.parameters(), {.lr = 1e-3});
  const tn::optim::StepLR schedule(optimizer, 7);  // A last epoch at a tenth of the rate lets the weights settle.

  // Copies rank 0's weights to the others. Its `backward` averages the gradients, and the loss.
  const tn::distributed::DistributedDataParallel parallel(model, world);
  const auto step = tn::compile([&](const tn::Tensor& images, const tn::Tensor& labels) {
    optimizer.zero_grad();
    tn::Tensor loss = parallel.backward(tn::cross_entropy(model(images), labels), labels.size(0));
    tn::clip_grad_norm_(model.parameters(), 1.0);
    optimizer.step();
    return loss;
  });

  // A checkpoint resumes with any number of ranks.
  const auto checkpoint = flags["checkpoint"].as<std::string>();
  const tn::Tensor epochs_done = tn::tensor(0);
  const tn::TrainingState state{
      .model = model, .optimizer = optimizer, .schedule = schedule, .extra = {{"epochs", epochs_done}}};
  if (world.broadcast(tn::tensor(std::filesystem::exists(checkpoint))).item<bool>()) {
    load_checkpoint(world, checkpoint, state);
    std::cout << "resumed after epoch " << epochs_done.item<int>() << std::endl;
  }

  std::cout << std::fixed;
  for (int epoch = epochs_done.item<int>() + 1; epoch <= epochs; ++epoch) {
    const auto start = std::chrono::steady_clock::now();

    // All ranks draw the same order, and each takes its share of every batch.
    std::vector<tn::Tensor> losses;
    for (const tn::Tensor& batch : tn::randperm(count).split(batch_size)) {
      const tn::Tensor share = world.shard().of(batch);
      losses.push_back(step(training.images[share], training.labels[share]));
    }
    const auto loss = tn::stack(losses).mean().item<double>();
    schedule.step();

    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    std::cout << "epoch " << epoch << '/' << epochs << "  loss " << std::setprecision(4) << loss << "  "
              << std::setprecision(3) << elapsed.count() << " s" << std::endl;
    if (log) log->add_scalar("train/loss", loss, epoch);
    if (log) log->add_scalar("test/accuracy", accuracy(model, test), epoch);
    epochs_done.add_(1);
    if (!checkpoint.empty()) save_checkpoint(world, checkpoint, state);
  }

  std::cout << session.report() << '\n';
  std::cout << "test accuracy " << std::setprecision(4) << accuracy(model, test) << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  return run_program("train_mlp_mpi", "Trains a 784-256-128-10 network on Fashion-MNIST, on the ranks of an MPI job.",
                     {fashion_mnist::data_option(),
                      device_option(),
                      log_option(),
                      {"checkpoint", "Save to this file after each epoch, and resume from it", text_or(""), "FILE"},
                      {"epochs", "Passes over the training images", integer_or(8), "N"},
                      strict_option()},
                     {argv, argv + argc}, train);
}
