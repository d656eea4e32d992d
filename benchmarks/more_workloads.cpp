// The models and losses of more_torch_models.py, op for op.

#include "models.hpp"
#include "workloads.hpp"

#include <array>

namespace tn = tenon;
namespace nn = tenon::nn;

namespace benchmarks {
namespace {

template <class T>
T by_device(T on_gpu, T on_cpu) {
  return tn::DeviceSession::current().device().is_cpu() ? on_cpu : on_gpu;
}

template <class... Modules>
std::vector<tn::Tensor> parameters_of(const Modules&... modules) {
  std::vector<tn::Tensor> all;
  (std::ranges::copy(modules.parameters(), std::back_inserter(all)), ...);
  return all;
}

Problem field() {
  const int batch = by_device(262144, 16384);
  const nn::Sequential net = mlp<nn::ReLU>({48, 64, 64, 64, 3});
  const tn::Tensor x = tn::rand({batch, 3});
  const tn::Tensor y = tn::rand({batch, 3});
  const tn::Tensor bands = pow(2, tn::arange(8.0));
  const auto loss = [=] {
    const tn::Tensor angles = (x.unsqueeze(2) * bands).flatten(1);
    return mse_loss(net(tn::cat({sin(angles), cos(angles)}, 1)).to(tn::float32), y);
  };
  return {net.parameters(), loss};
}

Problem forces() {
  const int atoms = by_device(4000, 300);
  const Potential model(atoms);
  const tn::Tensor to = floor_divide(tn::arange(30 * atoms), 30);
  const tn::Tensor source = remainder(to + tn::randint(1, 100, to.shape()), atoms);
  return {model.parameters(), [=] { return model.loss(source, to); }};
}

Problem lstm() {
  const int batch = by_device(64, 8);
  const nn::LSTM net(64, 256, {.num_layers = 2});
  const nn::Linear head(256, 8);
  const tn::Tensor x = tn::randn({100, batch, 64});
  const tn::Tensor y = tn::randn({100, batch, 8});
  return {parameters_of(net, head), [=] { return mse_loss(head(net(x).output), y); }};
}

Problem bert() {
  const int batch = by_device(32, 2);
  const int length = by_device(384, 128);
  const nn::Embedding embed(30522, 768);
  const nn::Linear head(768, 2);
  nn::ModuleList<nn::TransformerEncoderLayer> layers;
  for (int layer = 0; layer < by_device(12, 2); ++layer) {
    layers.push_back({768, 12, {.dim_feedforward = 3072, .activation = nn::GELU(), .batch_first = true}});
  }
  const tn::Tensor ids = tn::randint(30522, {batch, length});
  const tn::Tensor labels = tn::randint(2, {batch});
  const tn::Tensor padding = tn::arange(length) >= tn::randint(length / 2, length, {batch, 1});
  const auto loss = [=] {
    tn::Tensor h = embed(ids);
    for (const auto& layer : layers) h = layer(h, {.src_key_padding_mask = padding});
    return cross_entropy(head(h.select(1, 0)), labels);
  };
  return {parameters_of(embed, head, layers), loss};
}

Turn turns(int length) {
  const tn::Tensor angles = tn::arange(length).unsqueeze(1) * pow(10000, -tn::arange(32) / 32);
  return {cos(angles), sin(angles)};
}

Problem llama() {
  const int batch = by_device(4, 1);
  const std::int64_t length = by_device(2048, 256);
  const int vocabulary = by_device(32000, 4000);
  const nn::Embedding embed(vocabulary, 1024);
  const nn::Linear head(1024, vocabulary, {.bias = false});
  nn::ModuleList<LlamaBlock> blocks;
  for (int block = 0; block < by_device(8, 2); ++block) blocks.push_back({1024, 256, 2816});
  const tn::Tensor ids = tn::randint(vocabulary, {batch, length});
  const tn::Tensor labels = tn::randint(vocabulary, {batch * length});
  const Turn turn = turns(static_cast<int>(length));
  const auto loss = [=] {
    tn::Tensor x = embed(ids);
    for (const LlamaBlock& block : blocks) {
      const tn::Tensor h = block.first_norm(x);
      const tn::Tensor query = turn(heads(block.query(h)));
      const tn::Tensor key = turn(heads(block.key(h)));
      x = block.tail(
          x, scaled_dot_product_attention(query, key, heads(block.value(h)), {.is_causal = true, .enable_gqa = true}));
    }
    return cross_entropy(head(x).flatten(0, 1), labels);
  };
  return {parameters_of(embed, head, blocks), loss};
}

Problem decoder(tn::DType dtype) {
  struct Layer {
    LlamaBlock block;
    tn::Tensor keys;
    tn::Tensor values;
  };
  const tn::Tensor table = 0.02 * tn::randn({49152, 576}, {.dtype = dtype});
  const auto cache = [&] { return tn::randn({1, 3, 1024, 64}, {.dtype = dtype}); };
  std::vector<Layer> layers;
  while (layers.size() < 30) layers.emplace_back(Layer{{576, 192, 1536}, cache(), cache()}).block.to(dtype);
  const tn::Tensor token = tn::randint(49152, {1, 1});
  const tn::Tensor position = tn::full({1}, 500);
  const tn::Tensor slots = tn::arange(1024);
  const Turn all = turns(1024);
  const auto next_token = [=] {
    tn::Tensor x = embedding(token, table);
    const tn::Tensor mask = (slots <= position).view({1, 1, 1, 1024});
    const Turn turn{all.cosines[position], all.sines[position]};
    for (const auto& [block, keys, values] : layers) {
      const auto store = [&](const tn::Tensor& into, const tn::Tensor& row) {
        into.scatter_(2, position.view({1, 1, 1, 1}).expand(row.shape()), row);
      };
      const tn::Tensor h = block.first_norm(x);
      store(keys, turn(heads(block.key(h))));
      store(values, heads(block.value(h)));
      x = block.tail(x, scaled_dot_product_attention(turn(heads(block.query(h))), keys, values,
                                                     {.attn_mask = mask, .enable_gqa = true}));
    }
    return linear(x, table).argmax();
  };
  return {{}, next_token};
}

Problem decode() { return decoder(by_device(tn::bfloat16, tn::float32)); }
Problem decode_bfloat16() { return decoder(tn::bfloat16); }

template <int rows, tn::DType dtype>
Problem product() {
  const tn::Tensor x = tn::randn({rows, 4096}, {.dtype = dtype});
  const tn::Tensor weight = tn::randn({4096, 4096}, {.dtype = dtype});
  return {{}, [=] { return linear(x, weight)[0].argmax(); }};
}

nn::Conv2d conv3(int in, int out) { return {in, out, 3, {.padding = 1}}; }

class UnetBlock : public nn::Module {
 public:
  UnetBlock(int in, int out)
      : body_(register_module("body", nn::Sequential{nn::GroupNorm(32, in), nn::SiLU(), conv3(in, out),
                                                     nn::GroupNorm(32, out), nn::SiLU(), conv3(out, out)})),
        skip_(register_module("skip", nn::Conv2d(in, out, 1))) {}

  tn::Tensor operator()(const tn::Tensor& x) const { return body_(x) + skip_(x); }

 private:
  nn::Sequential body_;
  nn::Conv2d skip_;
};

Problem unet() {
  const nn::ModuleList<nn::Conv2d> ends{conv3(3, 64), conv3(64, 3)};
  const nn::ModuleList<UnetBlock> blocks{{64, 64}, {64, 128}, {128, 256}, {384, 128}, {192, 64}};
  ends.to(tn::channels_last);
  blocks.to(tn::channels_last);
  const tn::Tensor x = tn::randn({by_device(64, 1), 3, 64, 64}).to(tn::channels_last);
  const tn::Tensor y = tn::randn(x.shape()).to(tn::channels_last);
  const auto loss = [=] {
    const auto doubled = [](const tn::Tensor& image) { return interpolate(image, {.scale_factor = 2.0}); };
    const tn::Tensor a = blocks[0](ends[0](x));
    const tn::Tensor b = blocks[1](avg_pool2d(a, 2));
    const tn::Tensor c = blocks[3](tn::cat({doubled(blocks[2](avg_pool2d(b, 2))), b}, 1));
    return mse_loss(ends[1](blocks[4](tn::cat({doubled(c), a}, 1))).to(tn::float32), y);
  };
  return {parameters_of(ends, blocks), loss};
}

Problem image_classifier(const nn::Sequential& net, const tn::Tensor& images, int classes) {
  const tn::Tensor labels = tn::randint(classes, {images.size(0)});
  return {net.parameters(), [=] { return cross_entropy(net(images), labels); }};
}

Problem mobile() {
  nn::Sequential net;
  const auto add = [&](int in, int out, int size, int stride, int groups) {
    net.push_back(nn::Conv2d(in, out, size, {.stride = stride, .padding = size / 2, .groups = groups, .bias = false}));
    net.push_back(nn::BatchNorm2d(out));
  };
  int width = 32;
  add(3, width, 3, 2, 1);
  net.push_back(nn::SiLU());
  for (const auto& [out, stride] :
       {std::pair{24, 2}, {24, 1}, {40, 2}, {40, 1}, {80, 2}, {80, 1}, {160, 2}, {160, 1}}) {
    const int wide = 4 * width;
    add(width, wide, 1, 1, 1);
    net.push_back(nn::SiLU());
    add(wide, wide, 3, stride, wide);
    net.push_back(nn::SiLU());
    add(wide, out, 1, 1, 1);
    width = out;
  }
  net.push_back(nn::Sequential{nn::AdaptiveAvgPool2d(1), nn::Flatten(), nn::Linear(160, 1000)});
  net.to(tn::channels_last);
  return image_classifier(net, tn::randn({by_device(128, 4), 3, 224, 224}).to(tn::channels_last), 1000);
}

Problem cnn() {
  const nn::Sequential net{conv3(3, 32), nn::ReLU(),       nn::MaxPool2d(2), conv3(32, 64),
                           nn::ReLU(),   nn::MaxPool2d(2), nn::Flatten(),    nn::Linear(4096, 10)};
  return image_classifier(net, tn::randn({by_device(256, 64), 3, 32, 32}), 10);
}

}  // namespace

std::span<const Workload> more_workloads() {
  static constexpr std::array all{
      Workload{.name = "field", .build = field, .autocast_on_gpu = true},
      Workload{.name = "forces", .build = forces},
      Workload{.name = "lstm", .build = lstm},
      Workload{.name = "bert", .build = bert, .autocast_on_gpu = true},
      Workload{.name = "llama", .build = llama, .autocast_on_gpu = true},
      Workload{.name = "decode", .build = decode},
      Workload{.name = "decode-bf16", .build = decode_bfloat16},
      Workload{.name = "unet", .build = unet, .autocast_on_gpu = true},
      Workload{.name = "mobile", .build = mobile, .autocast_on_gpu = true},
      Workload{.name = "cnn", .build = cnn},
      Workload{.name = "gemv", .build = product<1, tn::float32>},
      Workload{.name = "gemv-bf16", .build = product<1, tn::bfloat16>},
      Workload{.name = "gemm", .build = product<512, tn::float32>},
      Workload{.name = "gemm-bf16", .build = product<512, tn::bfloat16>},
  };
  return all;
}

}  // namespace benchmarks
