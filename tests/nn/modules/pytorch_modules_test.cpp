// Names, values, gradients and initial weights of modules, against those of tests/fixtures/make_pytorch_modules.py.

#include <tenon/io/safetensors.hpp>

#include "tests/support/test.hpp"

#include <cmath>

namespace tenon::test {
namespace {

using ModuleTensors = std::vector<Tensor>;

struct Twin {
  nn::Module module;
  std::function<ModuleTensors(const ModuleTensors&)> call;
};

template <class M, class Call>
Twin make_twin(const M& module, const Call& call) {
  return {module, [=](const ModuleTensors& x) -> ModuleTensors { return call(module, x); }};
}

template <class M>
Twin unary_twin(const M& module) {
  return make_twin(module, [](const M& m, const ModuleTensors& x) { return ModuleTensors{m(x[0])}; });
}

Twin stacked_twin(const std::vector<nn::AnyModule>& all) {
  return make_twin(nn::Module(), [=](const nn::Module&, const ModuleTensors& x) {
    TensorList outputs;
    for (const nn::AnyModule& layer : all) outputs.push_back(layer.forward(x[0]));
    return ModuleTensors{stack(outputs)};
  });
}

Twin activations_twin() {
  using namespace nn;
  return stacked_twin({Identity(), ReLU(), Tanh(), Sigmoid(), SiLU(), GELU(), GELU({GeluApproximation::Tanh}),
                       LeakyReLU(), LeakyReLU(0.3), ELU(), ELU(0.7), Softplus(), Softplus({2, 1}), Softmax(0),
                       LogSoftmax(-1)});
}

Twin rare_activations_twin() {
  using namespace nn;
  return stacked_twin({ReLU6(), Mish(), SELU(), Hardswish(), LogSigmoid(), Softsign(), Tanhshrink(), CELU(2),
                       Hardtanh(0, 0.5), Softshrink(), Hardshrink(), Threshold(0.1, 2)});
}

Twin losses_twin() {
  using namespace nn;
  const std::vector<Criterion> all{
      MSELoss(),          L1Loss(),  SmoothL1Loss({.beta = 0.1}), HuberLoss(),
      CrossEntropyLoss(), BCELoss(), BCEWithLogitsLoss(),         KLDivLoss({.reduction = Reduction::Sum}),
      CosineSimilarity(0)};
  return make_twin(Module(), [=](const Module&, const ModuleTensors& x) {
    TensorList outputs;
    for (const Criterion& loss : all) outputs.push_back(loss(x[0], x[1]));
    return ModuleTensors{stack(outputs)};
  });
}

Twin volume_twin() {
  using namespace nn;
  return unary_twin(Sequential{Conv3d(2, 2, 2, {.padding = 1, .padding_mode = PadMode::Replicate}),
                               InstanceNorm3d(2, {.affine = true}), PReLU(2), MaxPool3d(2),
                               ConvTranspose3d(2, 2, 2, {.stride = 2}), BatchNorm3d(2), AvgPool3d(2, {.stride = 1}),
                               AdaptiveMaxPool3d({1, 2, 2}), Flatten(1, 2), PixelUnshuffle(2), Unflatten(1, {2, 4})});
}

Twin encoder_twin() {
  const nn::TransformerEncoder encoder(nn::TransformerEncoderLayer(4, 2, {3, 0}), 2, {nn::LayerNorm(4)});
  return make_twin(encoder, [](const auto& m, const ModuleTensors& x) { return ModuleTensors{m(x[0], {x[1], x[2]})}; });
}

Twin decoder_twin(bool norm_first) {
  const nn::TransformerDecoderLayer layer(
      4, 2, {.dim_feedforward = 3, .dropout = 0, .batch_first = true, .norm_first = norm_first});
  return make_twin(nn::TransformerDecoder(layer, 2), [](const auto& m, const ModuleTensors& x) {
    return ModuleTensors{m(x[0], x[1], {.memory_key_padding_mask = x[2], .tgt_is_causal = true})};
  });
}

Twin transformer_twin() {
  return make_twin(
      nn::Transformer({4, 2, 1, 1, 3, 0, nn::ReLU(), 1e-5, true}), [](const auto& m, const ModuleTensors& x) {
        return ModuleTensors{m(x[0], x[1],
                               {.tgt_mask = nn::Transformer::generate_square_subsequent_mask(2, x[1].options()),
                                .src_key_padding_mask = x[2]})};
      });
}

Twin paddings_twin() {
  return unary_twin(nn::Sequential{nn::ZeroPad1d(1), nn::ReflectionPad2d({2, 0, 1, 0}), nn::ReplicationPad1d({0, 1}),
                                   nn::CircularPad2d(1), nn::ConstantPad3d({-3, -2, -2, 0, 1, 0}, 0.5)});
}

Twin lstm_cell_twin() {
  return make_twin(nn::LSTMCell(3, 2), [](const auto& m, const ModuleTensors& x) {
    const auto [h, c] = m(x[0], {x[1], x[2]});
    return ModuleTensors{h, c};
  });
}

Twin tied_twin() {
  const nn::Embedding table(5, 2);
  return unary_twin(nn::Sequential{table, nn::Tanh(), nn::Linear(table.weight)});
}

Twin sequence_twin() {
  return unary_twin(
      nn::Sequential{nn::Conv1d(2, 2, 4, {.padding = "same", .padding_mode = PadMode::Circular}), nn::BatchNorm1d(2),
                     nn::ConvTranspose1d(2, 4, 3, {.stride = 2, .padding = 1, .output_padding = 1, .groups = 2}),
                     nn::MaxPool1d(3, {.stride = 1, .padding = 1}), nn::AvgPool1d(2), nn::AdaptiveAvgPool1d(2)});
}

Twin image_twin() {
  return unary_twin(nn::Sequential{
      nn::Conv2d(2, 4, {3, 2}, {.padding = {1, 2}, .dilation = {1, 2}, .groups = 2, .padding_mode = PadMode::Reflect}),
      nn::GroupNorm(2, 4), nn::MaxPool2d(2), nn::ConvTranspose2d(4, 2, 2, {.stride = 2, .bias = false}),
      nn::BatchNorm2d(2, {.eps = 0.1}), nn::Upsample({.scale_factor = 2, .mode = InterpolateMode::Bilinear}),
      nn::AvgPool2d(3, {.stride = 2}), nn::AdaptiveAvgPool2d({1, 2}), nn::Flatten()});
}

Twin lstm_twin(const nn::LSTM& lstm) {
  return make_twin(lstm, [](const nn::LSTM& m, const ModuleTensors& x) {
    const auto [output, state] = x.size() == 1 ? m(x[0]) : m(x[0], {x[1], x[2]});
    return ModuleTensors{output, state.h, state.c};
  });
}

template <class M = nn::GRU>
Twin gru_twin(const M& layer) {
  return make_twin(layer, [](const M& m, const ModuleTensors& x) {
    const auto [output, state] = x.size() == 1 ? m(x[0]) : m(x[0], x[1]);
    return ModuleTensors{output, state};
  });
}

/// Only `need_weights` takes the explicit path, so the output comes from either that or the fused one.
Twin attention_twin(const nn::MultiheadAttention& attention, bool fused, bool is_causal = false) {
  return make_twin(attention, [=](const nn::MultiheadAttention& m, const ModuleTensors& x) {
    const bool is_self = x.size() < 3;
    const auto run = [&](bool need_weights) {
      return m(x[0], x[is_self ? 0 : 1], x[is_self ? 0 : 2],
               {.key_padding_mask = x.size() > 1 ? x.back() : Tensor(),
                .need_weights = need_weights,
                .attn_mask = is_self ? Tensor() : x[3],
                .average_attn_weights = is_self,
                .is_causal = is_causal});
    };
    return ModuleTensors{run(!fused).output, run(true).weights};
  });
}

using TwinMakers = std::vector<std::pair<std::string, std::function<Twin()>>>;

TwinMakers twin_makers() {
  using nn::MultiheadAttention;
  TwinMakers all{
      {"embedding", [] { return unary_twin(nn::Embedding(5, 2, {.padding_idx = -2})); }},
      {"layer_norm", [] { return unary_twin(nn::LayerNorm({2, 3}, {.eps = 0.1})); }},
      {"layer_norm:no_bias", [] { return unary_twin(nn::LayerNorm(3, {.bias = false})); }},
      {"layer_norm:bare", [] { return unary_twin(nn::LayerNorm({3}, {.elementwise_affine = false})); }},
      {"rms_norm", [] { return unary_twin(nn::RMSNorm(3)); }},
      {"rms_norm:bare", [] { return unary_twin(nn::RMSNorm({2, 3}, {.eps = 0.1, .elementwise_affine = false})); }},
      {"activations", activations_twin},
      {"activations:rare", rare_activations_twin},
      {"losses", losses_twin},
      {"embedding_bag", [] { return unary_twin(nn::EmbeddingBag(5, 2)); }},
      {"convolutions:3d", volume_twin},
      {"encoder", encoder_twin},
      {"transformer", transformer_twin},
      {"paddings", paddings_twin},
      {"decoder", [] { return decoder_twin(false); }},
      {"decoder:norm_first", [] { return decoder_twin(true); }},
      {"rnn", [] { return gru_twin(nn::RNN(1, 2, {.num_layers = 2, .bidirectional = true})); }},
      {"rnn:relu",
       [] { return gru_twin(nn::RNN(3, 2, {.nonlinearity = nn::Nonlinearity::ReLU, .batch_first = true})); }},
      {"lstm_cell", lstm_cell_twin},
      {"gru_cell", [] { return unary_twin(nn::GRUCell(3, 2)); }},
      {"rnn_cell", [] { return unary_twin(nn::RNNCell(3, 2, {.bias = false})); }},
      {"tied", tied_twin},
      {"convolutions:1d", sequence_twin},
      {"convolutions:2d", image_twin},
      {"lstm", [] { return lstm_twin({3, 2}); }},
      {"lstm:deep", [] { return lstm_twin({1, 2, {.num_layers = 2, .batch_first = true, .bidirectional = true}}); }},
      {"lstm:projected",
       [] { return lstm_twin({2, 2, {.num_layers = 2, .bias = false, .batch_first = true, .proj_size = 1}}); }},
      {"gru", [] { return gru_twin({3, 2}); }},
      {"gru:deep", [] { return gru_twin({1, 2, {.num_layers = 2, .batch_first = true, .bidirectional = true}}); }},
      {"gru:unbatched", [] { return gru_twin({1, 2, {.bias = false, .bidirectional = true}}); }},
      {"block",
       [] {
         return make_twin(nn::TransformerEncoderLayer(4, 2, {.dim_feedforward = 3, .dropout = 0}),
                          [](const auto& m, const ModuleTensors& x) { return ModuleTensors{m(x[0], {x[1], x[2]})}; });
       }},
      {"block:norm_first", [] {
         return make_twin(
             nn::TransformerEncoderLayer(4, 2, {3, 0, nn::GELU(), 0.01, true, true, false}),
             [](const auto& m, const ModuleTensors& x) { return ModuleTensors{m(x[0], {.is_causal = true})}; });
       }}};
  for (const bool fused : {true, false}) {
    const auto add = [&](const char* name, const nn::MultiheadAttentionOptions& options, bool is_causal = false) {
      all.emplace_back(name, [=] { return attention_twin(MultiheadAttention(4, 2, options), fused, is_causal); });
    };
    add("attention:self", {});
    add("attention:causal", {.bias = false, .batch_first = true}, true);
    add("attention:cross", {});
    add("attention:kdim", {.kdim = 1, .vdim = 3, .batch_first = true});
    add("attention:unbatched", {});
  }
  return all;
}

io::SafetensorsFile module_fixture() { return io::SafetensorsFile(data_folder() / "pytorch_modules.safetensors"); }

/// A module with the fixture's weights, and what it must give: its outputs, and then its gradients.
class FixtureCase {
 public:
  FixtureCase(const std::string& name, const Twin& twin, DType dtype) : name_(name), twin_(twin), dtype_(dtype) {
    twin.module.to(dtype);
    for (int i = 0; has("output." + std::to_string(i)); ++i) expected_names_.push_back("output." + std::to_string(i));
    for (int i = 0; has("input." + std::to_string(i)); ++i) {
      const std::string input = "input." + std::to_string(i);
      inputs_.push_back(read(input));
      if (has("gradient." + input)) differentiate(input, inputs_.back().requires_grad_());
    }
    std::string names;
    for (const auto& [parameter, tensor] : twin.module.named_parameters()) {
      names += (names.empty() ? "" : " ") + parameter;
      const Tensor values = read(parameter);
      BOOST_REQUIRE_EQUAL(tensor.shape(), values.shape());
      tensor.detach().copy_(values);
      differentiate(parameter, tensor);
    }
    BOOST_CHECK_EQUAL(names, file_.metadata().at(name));
  }

  ModuleTensors run() const {
    ModuleTensors results = twin_.call(inputs_);
    Tensor loss = zeros({}, {dtype_});
    for (const Tensor& y : results) loss = loss + (y * cos(arange(y.numel(), {dtype_})).reshape(y.shape())).sum();
    for (const Tensor& gradient : grad(loss, variables_)) results.push_back(gradient);
    return results;
  }

  void check(const ModuleTensors& results, Tolerance tolerance) const {
    BOOST_REQUIRE_EQUAL(results.size(), expected_names_.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      BOOST_TEST_INFO_SCOPE(expected_names_[i]);
      check_close(results[i], read(expected_names_[i]), tolerance);
    }
  }

 private:
  bool has(const std::string& part) const { return std::ranges::binary_search(keys_, name_ + '/' + part); }

  Tensor read(const std::string& part) const {
    const Tensor x = file_.get_tensor(name_ + '/' + part).to(DeviceSession::current().device());
    return is_floating_point(x.dtype()) ? x.to(dtype_) : x;
  }

  void differentiate(const std::string& part, const Tensor& variable) {
    variables_.push_back(variable);
    expected_names_.push_back("gradient." + part);
  }

  io::SafetensorsFile file_ = module_fixture();
  std::vector<std::string> keys_ = file_.keys();
  std::string name_;
  Twin twin_;
  DType dtype_;
  ModuleTensors inputs_;
  ModuleTensors variables_;
  std::vector<std::string> expected_names_;
};

TENON_BACKEND_TEST(pytorch_modules, eager) {
  for (const auto& [name, make] : twin_makers()) {
    BOOST_TEST_INFO_SCOPE(name);
    for (const DType dtype : {float64, float32}) {
      const FixtureCase expected(name, make(), dtype);
      expected.check(expected.run(), within(dtype == float64 ? 1e-11 : 2e-5));
    }
  }
}

TENON_BACKEND_TEST(pytorch_modules, compiled) {
  for (const auto& [name, make] : twin_makers()) {
    BOOST_TEST_INFO_SCOPE(name);
    const FixtureCase expected(name, make(), float64);
    const auto step = compile([&] { return expected.run(); });
    for (int call = 0; call < 3; ++call) expected.check(step(), within(1e-11));
    BOOST_CHECK_EQUAL(step.stats().replays, 2);
  }
}

TENON_BACKEND_TEST(pytorch_modules, initial_weights) {
  const nn::ModuleList<nn::Module> modules{nn::Embedding(100, 100),
                                           nn::RMSNorm(8),
                                           nn::LSTM(4, 256, {.proj_size = 4}),
                                           nn::GRU(4, 256),
                                           nn::MultiheadAttention(128, 4, {.kdim = 32, .vdim = 300}),
                                           nn::TransformerEncoderLayer(512, 4, {.dim_feedforward = 600}),
                                           nn::Conv2d(8, 600, {3, 2}, {.groups = 2}),
                                           nn::ConvTranspose1d(4, 600, 3),
                                           nn::BatchNorm2d(8),
                                           nn::GroupNorm(2, 8)};
  const Tensor statistics = module_fixture().get_tensor("initial_statistics");
  const std::vector<nn::NamedTensor> parameters = modules.named_parameters();
  BOOST_REQUIRE_EQUAL(std::ssize(parameters), statistics.size(0));
  for (int64_t i = 0; i < statistics.size(0); ++i) {
    const auto& [name, x] = parameters[i];
    BOOST_TEST_INFO_SCOPE(name);
    // Five standard errors of the difference between two samples' means; none for a constant.
    const double noise = 5 * statistics[i][1].item<double>() * std::sqrt(2 / static_cast<double>(x.numel()));
    check_close(stack({x.mean(), std(x), x.abs().mean()}), to_array(statistics[i]), Tolerance{.absolute = noise});
  }
}

}  // namespace
}  // namespace tenon::test
