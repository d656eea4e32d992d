// A compiled training step of an exported model, against that of the same model written by hand. export_models.py makes
// the files.

#include "command_line.hpp"
#include "gpt.hpp"
#include "models.hpp"
#include "resnet/resnet18.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>

namespace tn = tenon;

namespace benchmarks {
namespace {

using Model = std::function<tn::Tensor(const tn::Tensor&)>;
using Step = std::function<void()>;

/// With Tenon's fused ops, and causal attention over grouped heads in place of a mask and repeated heads.
struct Llama : tn::nn::Module {
  Llama() {
    for (int block = 0; block < 4; ++block) blocks.push_back(LlamaBlock(256, 128, 704));
  }

  tn::Tensor operator()(const tn::Tensor& ids) const {
    tn::Tensor x = tokens(ids);
    for (const LlamaBlock& block : blocks) {
      const tn::Tensor y = block.first_norm(x);
      const tn::Tensor query = rotary_embedding(heads(block.query(y))), key = rotary_embedding(heads(block.key(y)));
      x = block.tail(
          x, scaled_dot_product_attention(query, key, heads(block.value(y)), {.is_causal = true, .enable_gqa = true}));
    }
    return head(norm(x));
  }

  tn::nn::Embedding tokens = register_module("tokens", tn::nn::Embedding(256, 256));
  tn::nn::ModuleList<LlamaBlock> blocks = register_module("blocks", tn::nn::ModuleList<LlamaBlock>());
  tn::nn::RMSNorm norm = register_module("norm", tn::nn::RMSNorm(256));
  tn::nn::Linear head = register_module("head", tn::nn::Linear(256, 256, {.bias = false}));
};

Step training_step(const std::vector<tn::Tensor>& parameters, const Model& model, const tn::Tensor& x, bool autocast) {
  const tn::Tensor labels = tn::randint(10, {model(x).flatten(0, -2).size(0)});
  const auto optimizer = std::make_shared<tn::optim::AdamW>(parameters);
  return tn::compile([=] {
    optimizer->zero_grad();
    const tn::Autocast precision(autocast ? std::optional(tn::bfloat16) : std::nullopt);
    tn::cross_entropy(model(x).flatten(0, -2), labels).backward();
    optimizer->step();
  });
}

/// The fastest call of each, in milliseconds. They take turns, so that a change of the machine's speed favours neither.
std::array<double, 2> fastest_calls(const std::array<Step, 2>& steps, int calls) {
  std::array fastest{HUGE_VAL, HUGE_VAL};
  for (int call = 0; call < calls; ++call) {
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const auto start = std::chrono::steady_clock::now();
      steps[i]();
      tn::DeviceSession::current().synchronize();
      const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
      fastest[i] = std::min(fastest[i], time.count());
    }
  }
  return fastest;
}

template <class ByHand>
void compare(const std::string& name, const ByHand& by_hand, const tn::Tensor& x, const cxxopts::ParseResult& flags) {
  const tn::nn::Exported exported =
      tn::load_exported(fmt::format("{}/{}.pt2", flags["folder"].as<std::string>(), name));
  const bool autocast = flags["autocast"].as<bool>();
  const Model first_output = [=](const tn::Tensor& input) { return exported(input)[0]; };
  const auto [hand_ms, exported_ms] = fastest_calls({training_step(by_hand.parameters(), by_hand, x, autocast),
                                                     training_step(exported.parameters(), first_output, x, autocast)},
                                                    positive_flag(flags, "calls"));
  fmt::print("{}: {:.3f} ms by hand, {:.3f} ms exported, {:+.1f}%\n", name, hand_ms, exported_ms,
             100 * (exported_ms / hand_ms - 1));
}

void run(const cxxopts::ParseResult& flags) {
  if (flags.count("threads") > 0) {
    tn::set_num_threads(positive_flag(flags, "threads"));
    tn::set_num_blas_threads(positive_flag(flags, "threads"));
  }
  const tn::DeviceSession session(flags["device"].as<std::string>());
  const std::int64_t batch = positive_flag(flags, "batch");
  for (const std::string& name : flags["models"].as<std::vector<std::string>>()) {
    if (name == "mlp") {
      compare(name, mlp<tn::nn::ReLU>({784, 256, 128, 10}), tn::randn({32 * batch, 784}), flags);
    } else if (name == "gpt-mini") {
      const Gpt model({.vocabulary = 256, .length = 128, .width = 128, .heads = 4, .depth = 4});
      compare(name, model, tn::randint(256, {batch, 128}), flags);
    } else if (name == "resnet18") {
      compare(name, ResNet18(), tn::randn({batch, 3, 64, 64}), flags);
    } else if (name == "llama") {
      compare(name, Llama(), tn::randint(256, {batch, 256}), flags);
    } else {
      throw std::invalid_argument("there is no model '" + name + "'; see --help");
    }
  }
}

}  // namespace
}  // namespace benchmarks

int main(int argc, char** argv) {
  return run_program(
      "exported_by_hand", "Times training steps of exported models, and of the same ones written by hand.",
      {device_option(),
       {"folder", "Where export_models.py has written", text_or("."), "DIR"},
       {"models", "From mlp, gpt-mini, resnet18 and llama", list_or("mlp,gpt-mini,resnet18,llama"), "A,B"},
       {"batch", "Samples; 32 times as many for mlp", integer_or(4), "N"},
       {"calls", "Of each step", integer_or(30), "N"},
       {"threads", "CPU threads, OpenBLAS's too (default: all cores)", cxxopts::value<int>(), "N"},
       {"autocast", "In bfloat16"}},
      {argv, argv + argc}, benchmarks::run);
}
