#pragma once

// Low-rank adaptation, added from outside to a model that was not written for it.

#include <tenon/tenon.hpp>

namespace gpt2 {

namespace tn = tenon;
namespace nn = tenon::nn;

struct Lora : nn::Module {
  /// Freezes `model`, and adds a trainable product of rank `rank` to each linear layer of its blocks.
  Lora(const nn::Module& model, std::int64_t rank) {
    for (const tn::Tensor& parameter : model.parameters()) parameter.requires_grad_(false);
    for (const auto& [name, module] : model.named_modules()) {
      const auto* layer = module.as<nn::Linear>();
      if (layer == nullptr || !name.starts_with("h.")) continue;
      const nn::Linear down(layer->weight.size(1), rank, {.bias = false});
      const nn::Linear up(tn::zeros({layer->weight.size(0), rank}, {.requires_grad = true}));
      layer->register_forward_hook([=](const tn::Tensor& x, const tn::Tensor& y) { return y + up(down(x)); });
      factors.push_back({down, up});
      adapted.push_back(name + ".weight");
    }
  }

  /// Adds each product to its layer's entry in `weights`, so that those work without the adapters.
  void merge_into(tn::StateDict& weights) const {
    const tn::NoGrad no_grad;
    for (std::int64_t i = 0; i < std::ssize(adapted); ++i) {
      tn::Tensor& weight = weights.at(adapted[i]);
      weight = weight + factors[i][1].weight.mm(factors[i][0].weight);
    }
  }

  nn::ModuleList<nn::ModuleList<nn::Linear>> factors =
      register_module("factors", nn::ModuleList<nn::ModuleList<nn::Linear>>());
  std::vector<std::string> adapted;
};

}  // namespace gpt2
