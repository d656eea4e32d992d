// Trains a small convolutional network on Fashion-MNIST.

#include "command_line.hpp"
#include "fashion_mnist.hpp"

#include <tenon/tenon.hpp>

#include <iomanip>
#include <iostream>

namespace tn = tenon;
namespace nn = tenon::nn;

namespace {

constexpr int batch_size = 128;

/// Halves the height and the width.
nn::Sequential stage(int in_channels, int out_channels) {
  return {nn::Conv2d(in_channels, out_channels, 3, {.padding = 1, .bias = false}), nn::BatchNorm2d(out_channels),
          nn::ReLU(), nn::MaxPool2d(2)};
}

tn::data::DataLoader loader_of(const fashion_mnist::Samples& samples, bool shuffle) {
  const tn::Tensor images = samples.images.view({-1, 1, fashion_mnist::side, fashion_mnist::side});
  return tn::data::DataLoader({images, samples.labels}, {.batch_size = batch_size, .shuffle = shuffle});
}

/// In batches, since the feature maps of all images at once would be large.
double accuracy(const nn::Sequential& model, const tn::data::DataLoader& loader) {
  const tn::NoGrad no_grad;
  model.eval();
  std::vector<tn::Tensor> correct;
  for (const tn::data::Batch& batch : loader) correct.push_back(model(batch[0]).argmax(1) == batch[1]);
  model.train();
  return tn::cat(correct).to(tn::float32).mean().item<double>();
}

void train(const cxxopts::ParseResult& flags) {
  const int epochs = positive_flag(flags, "epochs");
  const std::optional<tn::SummaryWriter> log = log_flag(flags);
  const tn::DeviceSession session(flags["device"].as<std::string>(), {.strict = flags["strict"].as<bool>()});
  std::cout << "device " << session.device() << ": " << session.reason() << std::endl;
  tn::manual_seed(0);

  const auto folder = flags["data"].as<std::string>();
  const tn::data::DataLoader training = loader_of(fashion_mnist::load(folder, "train", tn::Device::cpu()), true);
  const tn::data::DataLoader test = loader_of(fashion_mnist::load(folder, "t10k", tn::Device::cpu()), false);

  const nn::Sequential model{stage(1, 32),  stage(32, 64),
                             nn::Flatten(), nn::Linear(std::int64_t{64} * 7 * 7, 128),
                             nn::ReLU(),    nn::Linear(128, fashion_mnist::classes)};
  model.to(tn::channels_last);
  const tn::optim::AdamW optimizer(model.parameters(), {.lr = 2e-3});
  const tn::optim::CosineAnnealingLR schedule(optimizer, epochs * training.size());

  const auto step = tn::compile([&](const tn::Tensor& images, const tn::Tensor& labels) {
    optimizer.zero_grad();
    tn::Tensor loss = tn::cross_entropy(model(images), labels);
    loss.backward();
    tn::clip_grad_norm_(model.parameters(), 1.0);
    optimizer.step();
    schedule.step();
    return loss;
  });

  std::cout << std::fixed << std::setprecision(4);
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    std::vector<tn::Tensor> losses;
    for (const tn::data::Batch& batch : training) losses.push_back(step(batch[0], batch[1]));
    const auto loss = tn::stack(losses).mean().item<double>();
    std::cout << "epoch " << epoch << '/' << epochs << "  loss " << loss << std::endl;
    if (log) log->add_scalar("train/loss", loss, epoch);
    if (log) log->add_scalar("test/accuracy", accuracy(model, test), epoch);
  }
  std::cout << "test accuracy " << accuracy(model, test) << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  return run_program("train_cnn", "Trains a network of two convolutions on Fashion-MNIST.",
                     {fashion_mnist::data_option(),
                      device_option(),
                      log_option(),
                      {"epochs", "Passes over the training images", integer_or(4), "N"},
                      strict_option()},
                     {argv, argv + argc}, train);
}
