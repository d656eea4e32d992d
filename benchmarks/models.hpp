#pragma once

// Parts of the models of more_torch_models.py that several benchmarks share.

#include <tenon/tenon.hpp>

namespace benchmarks {

template <class Activation>
tenon::nn::Sequential mlp(const tenon::Shape& widths, tenon::DType dtype = tenon::float32) {
  tenon::nn::Sequential model;
  for (std::size_t layer = 1; layer < widths.size(); ++layer) {
    if (layer > 1) model.push_back(Activation());
    model.push_back(tenon::nn::Linear(widths[layer - 1], widths[layer], {.dtype = dtype}));
  }
  return model;
}

/// A message-passing potential with atoms at random places, and the error of its forces.
class Potential : public tenon::nn::Module {
 public:
  explicit Potential(std::int64_t atoms)
      : positions_(tenon::randn({atoms, 3}, {.requires_grad = true})),
        target_(tenon::randn({atoms, 3})),
        kinds_(tenon::randint(10, {atoms})) {
    for (int layer = 0; layer < 3; ++layer) layers_.push_back(Layer());
  }

  tenon::Tensor loss(const tenon::Tensor& source, const tenon::Tensor& to) const {
    const tenon::Tensor apart = index_select(positions_, 0, source) - index_select(positions_, 0, to);
    const tenon::Tensor basis = exp(-4 * square(sqrt(apart.square().sum(1, {.keepdim = true})) - centres_));
    tenon::Tensor h = embed_(kinds_);
    for (const Layer& layer : layers_) {
      const tenon::Tensor messages = index_select(layer.project(h), 0, source) * layer.weigh(basis);
      h = h + layer.update(index_add(zeros_like(h), 0, to, messages) / 30);
    }
    return mse_loss(-tenon::grad(head_(h).sum(), {positions_}, {.create_graph = true})[0], target_);
  }

 private:
  static constexpr std::int64_t width = 128;

  struct Layer : Module {
    tenon::nn::Sequential weigh = register_module("weigh", mlp<tenon::nn::SiLU>({32, width, width}));
    tenon::nn::Linear project = register_module("project", tenon::nn::Linear(width, width));
    tenon::nn::Sequential update = register_module("update", mlp<tenon::nn::SiLU>({width, width, width}));
  };

  tenon::nn::Embedding embed_ = register_module("embed", tenon::nn::Embedding(10, width));
  tenon::nn::Sequential head_ = register_module("head", mlp<tenon::nn::SiLU>({width, 64, 1}));
  tenon::nn::ModuleList<Layer> layers_ = register_module("layers", tenon::nn::ModuleList<Layer>());
  tenon::Tensor positions_;
  tenon::Tensor target_;
  tenon::Tensor kinds_;
  tenon::Tensor centres_ = tenon::linspace(0, 5, 32);
};

/// [batch, length, 64 * heads] as [batch, heads, length, 64].
inline tenon::Tensor heads(const tenon::Tensor& x) { return x.view({x.size(0), x.size(1), -1, 64}).transpose(1, 2); }

/// The angles of a rotary embedding.
struct Turn {
  tenon::Tensor cosines;
  tenon::Tensor sines;

  tenon::Tensor operator()(const tenon::Tensor& x) const {
    const std::vector<tenon::Tensor> halves = x.chunk(2, -1);
    return tenon::cat({halves[0] * cosines - halves[1] * sines, halves[1] * cosines + halves[0] * sines}, -1)
        .to(x.dtype());
  }
};

/// The caller runs the attention, with or without a cache.
struct LlamaBlock : tenon::nn::Module {
  LlamaBlock(std::int64_t width, std::int64_t key_width, std::int64_t hidden)
      : first_norm(register_module("first_norm", tenon::nn::RMSNorm(width, {.eps = 1e-5}))),
        second_norm(register_module("second_norm", tenon::nn::RMSNorm(width, {.eps = 1e-5}))),
        query(linear("query", width, width)),
        key(linear("key", width, key_width)),
        value(linear("value", width, key_width)),
        out(linear("out", width, width)),
        gate(linear("gate", width, hidden)),
        up(linear("up", width, hidden)),
        down(linear("down", hidden, width)) {}

  tenon::Tensor tail(const tenon::Tensor& x, const tenon::Tensor& mixed) const {
    const tenon::Tensor y = x + out(mixed.transpose(1, 2).flatten(2));
    const tenon::Tensor z = second_norm(y);
    return y + down(silu(gate(z)) * up(z));
  }

  tenon::nn::RMSNorm first_norm, second_norm;
  tenon::nn::Linear query, key, value, out, gate, up, down;

 private:
  tenon::nn::Linear linear(const char* name, std::int64_t inputs, std::int64_t outputs) {
    return register_module(name, tenon::nn::Linear(inputs, outputs, {.bias = false}));
  }
};

}  // namespace benchmarks
