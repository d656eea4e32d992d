// LibTorch's time per training step on the CPU: the C++ twin of torch_peer.py. To build it:
//
//   micromamba create -y -p "$PWD/build-libtorch" -c conda-forge 'libtorch=2.10.0=cpu_generic*' 'libblas=*=*openblas'
//   meson configure build -Dlibtorch="$PWD/build-libtorch"
//   ninja -C build benchmarks/libtorch_peer
//
// The mode `libtorch` uses the C++ front end's clipping and AdamW. `libtorch.fused` calls the kernels behind Python's
// `foreach=True` and `fused=True`, which that front end does not offer.

#include "command_line.hpp"
#include "timing.hpp"

#include <torch/torch.h>

// LibTorch sets OpenMP's thread count, which a pthread build of OpenBLAS ignores.
extern "C" void openblas_set_num_threads(int count);

namespace benchmarks {
namespace {

using torch::Tensor;
using Widths = std::vector<std::int64_t>;

constexpr double learning_rate = 3e-4;

struct Problem {
  std::vector<Tensor> parameters;
  std::function<Tensor()> loss;
};

template <class Activation>
torch::nn::Sequential mlp(const Widths& widths) {
  torch::nn::Sequential model;
  for (std::size_t layer = 1; layer < widths.size(); ++layer) {
    if (layer > 1) model->push_back(Activation());
    model->push_back(torch::nn::Linear(widths[layer - 1], widths[layer]));
  }
  return model;
}

template <class Activation>
Problem regression(const Widths& widths, int batch, torch::Dtype dtype) {
  torch::nn::Sequential model = mlp<Activation>(widths);
  model->to(dtype);
  const Tensor x = torch::randn({batch, widths.front()}, dtype);
  const Tensor y = torch::randn({batch, widths.back()}, dtype);
  return {model->parameters(), [=]() mutable { return torch::mse_loss(model->forward(x), y); }};
}

Problem classifier() {
  torch::nn::Sequential model = mlp<torch::nn::ReLU>({784, 256, 128, 10});
  const Tensor x = torch::randn({128, 784});
  const Tensor labels = torch::randint(10, {128}, torch::kInt64);
  return {model->parameters(), [=]() mutable { return torch::cross_entropy_loss(model->forward(x), labels); }};
}

Problem burgers() {
  torch::nn::Sequential model = mlp<torch::nn::Tanh>({2, 64, 64, 64, 64, 1});
  const Tensor points = torch::rand({4096, 2}, torch::requires_grad());
  const auto derivatives = [=](const Tensor& values) {
    return torch::autograd::grad({values.sum()}, {points}, {}, /*retain_graph=*/true, /*create_graph=*/true)[0];
  };
  const auto loss = [=]() mutable {
    const Tensor u = model->forward(points);
    const Tensor du = derivatives(u);
    const Tensor ddu = derivatives(du.select(1, 0));
    return (du.select(1, 1) + u.select(1, 0) * du.select(1, 0) - 0.01 * ddu.select(1, 0)).square().mean();
  };
  return {model->parameters(), loss};
}

struct Block : torch::nn::Module {
  Block(std::int64_t width, std::int64_t heads)
      : heads(heads),
        norm1(register_module("norm1", torch::nn::LayerNorm(Widths{width}))),
        norm2(register_module("norm2", torch::nn::LayerNorm(Widths{width}))),
        qkv(register_module("qkv", torch::nn::Linear(width, 3 * width))),
        out(register_module("out", torch::nn::Linear(width, width))),
        up(register_module("up", torch::nn::Linear(width, 4 * width))),
        down(register_module("down", torch::nn::Linear(4 * width, width))) {}

  Tensor forward(const Tensor& x) {
    std::vector<Tensor> parts = qkv(norm1(x)).split(x.size(2), 2);
    for (Tensor& part : parts) part = part.view({x.size(0), x.size(1), heads, -1}).transpose(1, 2);
    const Tensor mixed = torch::scaled_dot_product_attention(parts[0], parts[1], parts[2], {}, 0, /*is_causal=*/true);
    const Tensor y = x + out(mixed.transpose(1, 2).reshape(x.sizes()));
    return y + down(torch::gelu(up(norm2(y)), "tanh"));
  }

  std::int64_t heads;
  torch::nn::LayerNorm norm1, norm2;
  torch::nn::Linear qkv, out, up, down;
};

Problem language_model(int batch, int vocabulary, int length, int width, int heads, int depth) {
  const Tensor tokens = (0.02 * torch::randn({vocabulary, width})).requires_grad_();
  const Tensor positions = (0.02 * torch::randn({length, width})).requires_grad_();
  torch::nn::Sequential blocks;
  for (int block = 0; block < depth; ++block) blocks->push_back(std::make_shared<Block>(width, heads));
  blocks->push_back(torch::nn::LayerNorm(Widths{width}));
  std::vector<Tensor> parameters = blocks->parameters();
  parameters.insert(parameters.end(), {tokens, positions});
  const Tensor ids = torch::randint(vocabulary, {2, batch, length}, torch::kInt64);
  return {parameters, [=, inputs = ids[0], targets = ids[1].flatten()]() mutable {
            const Tensor features = blocks->forward(torch::embedding(tokens, inputs) + positions);
            return torch::cross_entropy_loss(torch::linear(features, tokens).flatten(0, 1), targets);
          }};
}

Problem build(const std::string& name) {
  if (name == "tiny") return regression<torch::nn::Tanh>({16, 64, 64, 4}, 32, torch::kFloat32);
  if (name == "mlp") return classifier();
  if (name == "mlp64") return regression<torch::nn::ReLU>(Widths(4, 1024), 1024, torch::kFloat64);
  if (name == "pinn") return burgers();
  if (name == "wide") return regression<torch::nn::ReLU>(Widths(5, 4096), 8192, torch::kFloat32);
  if (name == "gpt-mini") return language_model(16, 256, 128, 128, 4, 4);
  throw std::invalid_argument("there is no workload '" + name +
                              "'; choose from tiny mlp mlp64 pinn wide gpt-mini add add-grad");
}

Action front_end_update(const std::vector<Tensor>& parameters) {
  const auto optimizer = std::make_shared<torch::optim::AdamW>(parameters, torch::optim::AdamWOptions(learning_rate));
  return [=] {
    torch::nn::utils::clip_grad_norm_(parameters, 1.0);
    optimizer->step();
  };
}

Action fused_update(const std::vector<Tensor>& parameters) {
  std::vector<Tensor> means;
  std::vector<Tensor> squares;
  for (const Tensor& parameter : parameters) {
    means.push_back(torch::zeros_like(parameter));
    squares.push_back(torch::zeros_like(parameter));
  }
  const std::vector<Tensor> step_counts(parameters.size(), torch::zeros({}));  // Handles to one shared count.
  return [=] {
    const torch::NoGradGuard no_grad;
    std::vector<Tensor> gradients;
    for (const Tensor& parameter : parameters) gradients.push_back(parameter.grad());
    const Tensor norm = torch::stack(at::_foreach_norm(gradients, 2)).norm();
    at::_foreach_mul_(gradients, (norm + 1e-6).reciprocal().clamp_max(1.0));
    step_counts[0].add_(1);
    at::_fused_adamw_(parameters, gradients, means, squares, {}, step_counts, learning_rate, /*beta1=*/0.9,
                      /*beta2=*/0.999, /*weight_decay=*/0.01, /*eps=*/1e-8, /*amsgrad=*/false, /*maximize=*/false);
  };
}

Row measure(const std::string& name, const std::string& mode) {
  if (mode != "libtorch" && mode != "libtorch.fused") {
    throw std::invalid_argument("there is no mode '" + mode + "'; choose from libtorch libtorch.fused");
  }
  torch::manual_seed(0);
  if (is_addition(name)) {
    const Tensor a = torch::randn({4}, torch::requires_grad(name == "add-grad"));
    const Tensor b = torch::randn({4}, torch::requires_grad(name == "add-grad"));
    return time_steps([&] { const Tensor sum = a + b; }, [] {});
  }
  Problem problem = build(name);
  const Action update = mode == "libtorch" ? front_end_update(problem.parameters) : fused_update(problem.parameters);
  const auto step = [&] {
    for (Tensor& parameter : problem.parameters) parameter.mutable_grad().reset();
    problem.loss().backward({}, /*retain_graph=*/false, /*create_graph=*/false, problem.parameters);
    update();
  };
  return time_steps(step, [] {});
}

void run(const cxxopts::ParseResult& flags) {
  if (flags["device"].as<std::string>() != "cpu") throw std::invalid_argument("--device must be cpu");
  if (flags.count("threads") > 0) {
    torch::set_num_threads(positive_flag(flags, "threads"));
    openblas_set_num_threads(positive_flag(flags, "threads"));
  }
  for (const std::string& name : flags["workloads"].as<std::vector<std::string>>()) {
    for (const std::string& mode : flags["modes"].as<std::vector<std::string>>()) {
      Row row{{"workload", name}, {"mode", mode}, {"device", "cpu"}};
      row.update(measure(name, mode));
      std::cout << row << std::endl;
    }
  }
}

}  // namespace
}  // namespace benchmarks

int main(int argc, char** argv) {
  return run_program("libtorch_peer", "Times LibTorch's training step on the CPU.",
                     {{"device", "Only cpu", text_or("cpu"), "NAME"},
                      {"workloads", "From tiny, mlp, mlp64, pinn, wide, gpt-mini, add and add-grad",
                       list_or("tiny,mlp,mlp64,pinn"), "A,B"},
                      {"modes", "From libtorch and libtorch.fused", list_or("libtorch,libtorch.fused"), "A,B"},
                      {"threads", "CPU threads, OpenBLAS's too (default: all cores)", cxxopts::value<int>(), "N"}},
                     {argv, argv + argc}, benchmarks::run);
}
