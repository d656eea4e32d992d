// Trains a small classifier on Fashion-MNIST, on the GPU if one works and on the CPU otherwise.

#include "command_line.hpp"
#include "fashion_mnist.hpp"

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
  const std::optional<tn::SummaryWriter> log = log_flag(flags);

  // While the session lives, new tensors are made on its device and work runs there.
  const tn::DeviceSession session(flags["device"].as<std::string>(), {.strict = flags["strict"].as<bool>()});
  std::cout << "device " << session.device() << ": " << session.reason() << std::endl;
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

  // An ordinary training step. `compile` fuses its launches.
  const auto step = tn::compile([&](const tn::Tensor& images, const tn::Tensor& labels) {
    optimizer.zero_grad();
    tn::Tensor loss = tn::cross_entropy(model(images), labels);
    loss.backward();
    tn::clip_grad_norm_(model.parameters(), 1.0);
    optimizer.step();
    return loss;
  });

  std::cout << std::fixed;
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    const auto start = std::chrono::steady_clock::now();

    // The losses stay on the device: reading each one would make the host wait at every step.
    std::vector<tn::Tensor> losses;
    for (const tn::Tensor& batch : tn::randperm(count).split(batch_size)) {
      losses.push_back(step(training.images[batch], training.labels[batch]));
    }
    const auto loss = tn::stack(losses).mean().item<double>();
    schedule.step();

    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    std::cout << "epoch " << epoch << '/' << epochs << "  loss " << std::setprecision(4) << loss << "  "
              << std::setprecision(3) << elapsed.count() << " s" << std::endl;
    if (log) log->add_scalar("train/loss", loss, epoch);
    if (log) log->add_scalar("test/accuracy", accuracy(model, test), epoch);
  }

  std::cout << session.report() << '\n';
  std::cout << "test accuracy " << std::setprecision(4) << accuracy(model, test) << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  return run_program("train_mlp", "Trains a 784-256-128-10 network on Fashion-MNIST.",
                     {fashion_mnist::data_option(),
                      device_option(),
                      log_option(),
                      {"epochs", "Passes over the training images", integer_or(8), "N"},
                      strict_option()},
                     {argv, argv + argc}, train);
}
