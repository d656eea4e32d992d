// The models and losses of torch_models.py, op for op.

#include "workloads.hpp"

#include "gpt.hpp"
#include "models.hpp"
#include "resnet/resnet18.hpp"

#include <array>
#include <stdexcept>
#include <string>

namespace tn = tenon;

namespace benchmarks {
namespace {

template <class Activation>
Problem regression(const tn::Shape& widths, int batch, tn::DType dtype) {
  const tn::nn::Sequential model = mlp<Activation>(widths, dtype);
  const tn::Tensor x = tn::randn({batch, widths.front()}, {.dtype = dtype});
  const tn::Tensor y = tn::randn({batch, widths.back()}, {.dtype = dtype});
  return {model.parameters(), [=] { return tn::mse_loss(model(x), y); }};
}

Problem classifier() {
  const tn::nn::Sequential model = mlp<tn::nn::ReLU>({784, 256, 128, 10});
  const tn::Tensor x = tn::randn({128, 784});
  const tn::Tensor labels = tn::randint(10, {128});
  return {model.parameters(), [=] { return tn::cross_entropy(model(x), labels); }};
}

Problem burgers() {
  const tn::nn::Sequential model = mlp<tn::nn::Tanh>({2, 64, 64, 64, 64, 1});
  const tn::Tensor points = tn::rand({4096, 2}, {.requires_grad = true});
  const auto loss = [=] {
    const tn::Tensor u = model(points);
    const tn::Tensor du = tn::grad(u.sum(), {points}, {.create_graph = true})[0];
    const tn::Tensor ddu = tn::grad(du.select(1, 0).sum(), {points}, {.create_graph = true})[0];
    return (du.select(1, 1) + u.select(1, 0) * du.select(1, 0) - 0.01 * ddu.select(1, 0)).square().mean();
  };
  return {model.parameters(), loss};
}

Problem language_model(int batch, const GptSize& size) {
  const Gpt model(size);
  const tn::Tensor ids = tn::randint(size.vocabulary, {batch, size.length});
  const tn::Tensor targets = tn::randint(size.vocabulary, {batch * size.length});
  return {model.parameters(), [=] { return tn::cross_entropy(model(ids).flatten(0, 1), targets); }};
}

Problem resnet18() {
  const ResNet18 model;
  model.to(tn::channels_last);
  const tn::Tensor images = tn::randn({256, 3, 224, 224}).to(tn::channels_last);
  const tn::Tensor labels = tn::randint(1000, {256});
  return {model.parameters(), [=] { return tn::cross_entropy(model(images), labels); }};
}

Problem gpt_mini() {
  return language_model(16, {.vocabulary = 256, .length = 128, .width = 128, .heads = 4, .depth = 4});
}
Problem gpt2() {
  return language_model(16, {.vocabulary = 50304, .length = 1024, .width = 768, .heads = 12, .depth = 12});
}
Problem tiny() { return regression<tn::nn::Tanh>({16, 64, 64, 4}, 32, tn::float32); }
Problem mlp64() { return regression<tn::nn::ReLU>({1024, 1024, 1024, 1024}, 1024, tn::float64); }
Problem wide() { return regression<tn::nn::ReLU>({4096, 4096, 4096, 4096, 4096}, 8192, tn::float32); }

constexpr std::array workloads{
    Workload{.name = "tiny", .build = tiny},
    Workload{.name = "mlp", .build = classifier},
    Workload{.name = "mlp64", .build = mlp64},
    Workload{.name = "pinn", .build = burgers},
    Workload{.name = "wide", .build = wide, .autocast_on_gpu = true},
    Workload{.name = "gpt-mini", .build = gpt_mini, .autocast_on_gpu = true},
    Workload{.name = "gpt2", .build = gpt2, .autocast_on_gpu = true},
    Workload{.name = "resnet18", .build = resnet18, .autocast_on_gpu = true},
};

}  // namespace

const Workload& find_workload(std::string_view name) {
  std::string message = "there is no workload '" + std::string(name) + "'; choose from";
  for (const std::span<const Workload> list : {std::span<const Workload>(workloads), more_workloads()}) {
    for (const Workload& workload : list) {
      if (workload.name == name) return workload;
      message.append(" ").append(workload.name);
    }
  }
  throw std::invalid_argument(message + " add add-grad");
}

}  // namespace benchmarks
