#pragma once

// The language model of torch_models.py.

#include <tenon/tenon.hpp>

namespace benchmarks {

struct GptSize {
  int vocabulary = 0;
  int length = 0;
  int width = 0;
  int heads = 0;
  int depth = 0;
};

class GptBlock : public tenon::nn::Module {
 public:
  GptBlock(int width, int heads)
      : heads_(heads),
        norm1_(register_module("norm1", tenon::nn::LayerNorm(width))),
        norm2_(register_module("norm2", tenon::nn::LayerNorm(width))),
        qkv_(register_module("qkv", tenon::nn::Linear(width, 3 * std::int64_t{width}))),
        out_(register_module("out", tenon::nn::Linear(width, width))),
        up_(register_module("up", tenon::nn::Linear(width, 4 * std::int64_t{width}))),
        down_(register_module("down", tenon::nn::Linear(4 * std::int64_t{width}, width))) {}

  tenon::Tensor operator()(const tenon::Tensor& x) const {
    std::vector<tenon::Tensor> parts = qkv_(norm1_(x)).split(x.size(2), 2);
    for (tenon::Tensor& part : parts) part = part.reshape({x.size(0), x.size(1), heads_, -1}).transpose(1, 2);
    const tenon::Tensor mixed = scaled_dot_product_attention(parts[0], parts[1], parts[2], {.is_causal = true});
    const tenon::Tensor y = x + out_(mixed.transpose(1, 2).reshape(x.shape()));
    return y + down_(gelu(up_(norm2_(y)), {.approximate = tenon::GeluApproximation::Tanh}));
  }

 private:
  int heads_;
  tenon::nn::LayerNorm norm1_;
  tenon::nn::LayerNorm norm2_;
  tenon::nn::Linear qkv_;
  tenon::nn::Linear out_;
  tenon::nn::Linear up_;
  tenon::nn::Linear down_;
};

class Gpt : public tenon::nn::Module {
 public:
  explicit Gpt(const GptSize& size)
      : tokens_(register_parameter("tokens", 0.02 * tenon::randn({size.vocabulary, size.width}))),
        positions_(register_parameter("positions", 0.02 * tenon::randn({size.length, size.width}))),
        blocks_(register_module("blocks", tenon::nn::Sequential())),
        norm_(register_module("norm", tenon::nn::LayerNorm(size.width))) {
    for (int block = 0; block < size.depth; ++block) blocks_.push_back(GptBlock(size.width, size.heads));
  }

  tenon::Tensor operator()(const tenon::Tensor& ids) const {
    const tenon::Tensor positions =
        ids.size(1) < positions_.size(0) ? positions_.narrow(0, 0, ids.size(1)) : positions_;
    return linear(norm_(blocks_(embedding(ids, tokens_) + positions)), tokens_);
  }

 private:
  tenon::Tensor tokens_;
  tenon::Tensor positions_;
  tenon::nn::Sequential blocks_;
  tenon::nn::LayerNorm norm_;
};

}  // namespace benchmarks
