#pragma once

#include <tenon/nn/module.hpp>

#include <functional>
#include <initializer_list>
#include <vector>

namespace tenon::nn {

struct LinearOptions {
  bool bias = true;
  DType dtype = float32;
  std::optional<Device> device{};
};

/// `linear(x, weight, bias)`, with both drawn uniformly from +-1/sqrt(in_features).
class TENON_API Linear : public Module {
 public:
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});
  Tensor operator()(const Tensor& x) const;

  Tensor weight;  ///< [out_features, in_features].
  Tensor bias;    ///< [out_features], or undefined.
};

struct TENON_API ReLU : Module {
  ReLU() : Module("ReLU") {}
  Tensor operator()(const Tensor& x) const { return x.relu(); }
};

struct TENON_API Tanh : Module {
  Tanh() : Module("Tanh") {}
  Tensor operator()(const Tensor& x) const { return x.tanh(); }
};

/// `dropout` while training, and the identity after `eval()`.
class TENON_API Dropout : public Module {
 public:
  explicit Dropout(double p = 0.5);
  Tensor operator()(const Tensor& x) const;

 private:
  double p_;
};

/// Applies modules in turn. They are its children, named `0`, `1` and so on.
class TENON_API Sequential : public Module {
 public:
  /// Any module that maps a tensor to a tensor, kept with its own type.
  struct Layer {
    template <std::derived_from<Module> M>
    Layer(const M& layer) : module(layer), forward(layer) {}

    Module module;
    std::function<Tensor(const Tensor&)> forward;
  };

  Sequential(std::initializer_list<Layer> layers = {});

  void push_back(const Layer& layer);
  std::size_t size() const noexcept { return layers_->size(); }
  Tensor operator()(const Tensor& x) const;

 private:
  std::shared_ptr<std::vector<Layer>> layers_;
};

}  // namespace tenon::nn
