// Recurrent and attention layers: dropout, half precision, higher derivatives, corners and mistakes.

#include "tests/compiler/scenario.hpp"
#include "tests/support/scopes.hpp"
#include "tests/support/test_backend.hpp"

namespace tenon::test {
namespace {

struct SequenceModel : nn::Module {
  explicit SequenceModel(double p, DType dtype = float32)
      : lstm(register_module("lstm", nn::LSTM(2, 2, {.num_layers = 2, .dropout = p, .dtype = dtype}))),
        gru(register_module("gru", nn::GRU(2, 2, {.bidirectional = true, .dtype = dtype}))),
        block(register_module("block",
                              nn::TransformerEncoderLayer(4, 2, {3, p, nn::Tanh(), 0.1, false, true, true, dtype}))) {}

  Tensor operator()(const Tensor& x) const { return block(gru(lstm(x).output).output, {.is_causal = true}); }

  nn::LSTM lstm;
  nn::GRU gru;
  nn::TransformerEncoderLayer block;
};

TENON_SCENARIO(sequence_layers, training_with_dropout) {
  const SequenceModel model(0.25);
  const optim::SGD optimizer(model.parameters(), {.lr = 0.1});
  const StepFunction step = trial.step([&](const List& x) {
    optimizer.zero_grad();
    const Tensor loss = model(x[0]).square().mean();
    loss.backward();
    optimizer.step();
    return List{loss};
  });
  for (int call = 0; call < 6; ++call) {
    model.train(call != 4);
    trial.see(step({randn({3, 2, 2})}));
  }
  trial.see(model.parameters());
}

TENON_BACKEND_TEST(sequence_layers, dropout_acts_only_while_training) {
  const Tensor x = randn({3, 2, 4});
  const Tensor other = randn({3, 2, 4});
  // With all that passes between the layers dropped, the input no longer matters.
  const nn::GRU deep(4, 2, {.num_layers = 2, .dropout = 1});
  check_close(deep(x).output, deep(other).output, exact);
  deep.eval();
  BOOST_CHECK(!allclose(deep(x).output, deep(other).output));
  const nn::LSTM shallow(4, 2, {.dropout = 1});
  BOOST_CHECK(!allclose(shallow(x).output, shallow(other).output));

  const nn::MultiheadAttention attention(4, 2, {.dropout = 1});
  const nn::TransformerEncoderLayer block(4, 2, {.dim_feedforward = 2, .dropout = 1, .norm_first = true});
  for (const bool training : {true, false}) {
    attention.train(training);
    block.train(training);
    for (const bool need_weights : {true, false}) {
      BOOST_CHECK_EQUAL(all(attention(x, x, x, {.need_weights = need_weights}).output == 0).item<bool>(), training);
    }
    BOOST_CHECK_EQUAL(equal(block(x), x), training);
  }
}

TENON_BACKEND_TEST(sequence_layers, second_derivatives) {
  const SequenceModel model(0, float64);
  BOOST_CHECK(gradgradcheck([&](const TensorList& x) { return model(x[0]); }, {leaf({0.5, -1, 2, 0.25}, {2, 2})}));
}

/// The results and all gradients of a layer, from a given state.
template <class Layer>
List swept(const Layer& layer, const Tensor& x, const Tensor& h, bool create_graph = false) {
  const List leaves{x.detach().requires_grad_(), h.detach().requires_grad_()};
  List results;
  if constexpr (std::is_same_v<Layer, nn::LSTM>) {
    const nn::LSTMResult result = layer(leaves[0], {leaves[1], leaves[1] * 2});
    results = {result.output, result.state.h, result.state.c};
  } else {
    const nn::GRUResult result = layer(leaves[0], leaves[1]);
    results = {result.output, result.state};
  }
  Tensor loss = zeros({}, {float64});
  for (const Tensor& result : results) loss = loss + sin(result.to(float64)).sum();
  List wanted = layer.parameters();
  wanted.insert(wanted.end(), leaves.begin(), leaves.end());
  for (const Tensor& gradient : grad(loss, wanted, {.create_graph = create_graph})) results.push_back(gradient);
  return results;
}

/// Against the loop of ordinary ops, which a gradient with a history comes from, in float64.
template <class Layer>
void check_sweeps(std::int64_t batch, std::int64_t hidden, std::int64_t length = 4) {
  BOOST_TEST_INFO_SCOPE("batch " << batch << ", hidden " << hidden);
  const Layer layer(5, hidden, {.batch_first = true, .bidirectional = true, .dtype = float64});
  const Tensor x = randn({batch, length, 5}, {float64});
  const Tensor h = randn({2, batch, hidden}, {float64});
  const List expected = swept(layer, x, h, true);
  for (const auto& [dtype, error] : {std::pair{float64, 1e-12}, {float32, 2e-5}, {float16, 1e-2}}) {
    layer.to(dtype);
    const auto sweep = [&] { return swept(layer, x.to(dtype), h.to(dtype)); };
    for (const List& actual : {sweep(), compile(sweep)()}) {
      for (std::size_t i = 0; i < actual.size(); ++i) {
        BOOST_TEST_INFO_SCOPE(dtype << ", result " << i);
        check_close(actual[i], expected[i], Tolerance{0, error * abs(expected[i]).amax().item<double>()});
      }
    }
  }
}

TENON_BACKEND_TEST(sequence_layers, a_whole_sweep_equals_its_steps) {
  check_sweeps<nn::LSTM>(19, 37);
  check_sweeps<nn::GRU>(3, 70);
  check_sweeps<nn::RNN>(33, 5);
  // The CPU takes these in bands of hidden units.
  check_sweeps<nn::LSTM>(3, 170, 16);
  check_sweeps<nn::GRU>(20, 160, 17);
}

// A GPU's blocks take several tiles of rows, share the depth, or cannot hold the weights. Long ones reuse mailboxes.
TENON_BACKEND_TEST(sequence_layers, a_large_sweep_equals_its_steps) {
  if (!session.device().id().starts_with("cuda")) return check_sweeps<nn::LSTM>(9, 264, 2);
  check_sweeps<nn::LSTM>(1501, 90, 7);
  check_sweeps<nn::GRU>(9001, 20, 3);
  check_sweeps<nn::LSTM>(70, 700, 12);
  check_sweeps<nn::GRU>(5, 384, 40);
  check_sweeps<nn::RNN>(45, 1001, 20);
  check_sweeps<nn::GRU>(130, 1700, 3);
}

/// Each unit takes twice the one before it, so that nothing rounds.
nn::RNN doubling_layer(std::int64_t hidden) {
  const nn::RNN layer(1, hidden, {.nonlinearity = nn::Nonlinearity::ReLU, .bias = false});
  const NoGrad guard;
  layer.parameters()[0].zero_();
  layer.parameters()[1].copy_(2 * roll(eye(hidden), 1, 0));
  return layer;
}

TENON_BACKEND_TEST(sequence_layers, states_keep_the_whole_range_of_float32) {
  for (const std::int64_t hidden : {20, 100, 600}) {
    const nn::RNN layer = doubling_layer(hidden);
    for (const double size : {0x1p-140, 0x1p-120, 1.0, 0x1p100, 0x1p120}) {
      BOOST_TEST_INFO_SCOPE("hidden " << hidden << ", size " << size);
      const Tensor h = (1 + rand({1, 3, hidden})) * size;
      check_close(layer(zeros({3, 3, 1}), h).state, 8 * roll(h, 3, 2), exact);
    }
  }
}

TENON_BACKEND_TEST(sequence_layers, an_infinite_state_saturates_the_gates) {
  for (const std::int64_t hidden : {20, 100, 600}) {
    const nn::LSTM layer(2, hidden);
    const Tensor x = randn({3, 4, 2});
    const Tensor h = randn({1, 4, hidden});
    h[0][1][7].fill_(std::numeric_limits<double>::infinity());
    const Tensor actual = layer(x, {h, zeros_like(h)}).output;
    BOOST_CHECK(all(isfinite(actual)).item<bool>());
    layer.to(float64);
    check_close(actual, layer(x.to(float64), {h.to(float64), zeros_like(h).to(float64)}).output, within(1e-5));
  }
}

TENON_BACKEND_TEST(sequence_layers, a_sweep_may_use_tf32) {
  const nn::LSTM layer(5, 300);
  const Tensor x = randn({6, 11, 5});
  const Tensor h = randn({1, 11, 300});
  const List expected = swept(layer, x, h);
  const DeviceSession rough(session.device(), {.allow_tf32 = true});
  const List actual = swept(layer, x, h);
  for (std::size_t i = 0; i < actual.size(); ++i)
    check_close(actual[i], expected[i], Tolerance{0, 2e-3 * abs(expected[i]).amax().item<double>()});
}

TENON_BACKEND_TEST(sequence_layers, both_directions_take_changing_sizes) {
  const nn::GRU layer(5, 24, {.bidirectional = true});
  const auto sweep = [&](const Tensor& x, const Tensor& h) { return swept(layer, x, h); };
  const auto step = compile(sweep);
  for (std::int64_t call = 0; call < 8; ++call) {
    const Tensor x = randn({3 + call % 5, 2 + call / 2, 5});
    const Tensor h = randn({2, x.size(1), 24});
    const List actual = step(x, h);
    const List expected = sweep(x, h);
    for (std::size_t i = 0; i < actual.size(); ++i) check_close(actual[i], expected[i], within(1e-5));
  }
}

TENON_TEST(sequence_layers, both_directions_take_one_launch) {
  const TestSession test;
  const nn::LSTM layer(8, 64, {.num_layers = 2, .bidirectional = true});
  const Tensor x = randn({20, 300, 8});
  const auto step = compile([&] { layer(x).output.sum().backward(); });
  step();
  const auto is_pair = [](const Plan::Kernel& kernel) { return kernel.ops == Words{"LSTM backward", "LSTM backward"}; };
  BOOST_CHECK_EQUAL(std::ranges::count_if(step.plan().kernels, is_pair), 2);
  BOOST_CHECK_EQUAL(std::ranges::count(step.plan().kernels, "recurrence", &Plan::Kernel::kind), 0);
}

TENON_TEST(sequence_layers, a_sweep_rounds_alike_on_any_number_of_threads) {
  const DeviceSession outer("cpu");
  for (const auto& [batch, hidden] : {std::pair{8, 200}, {23, 70}}) {  // Threads share units, or else samples.
    const nn::LSTM layer(5, hidden);
    const Tensor x = randn({20, batch, 5});
    const Tensor h = randn({1, batch, hidden});
    const auto results_on = [&](int count) {
      const ScopedThreadCount threads(count);
      const DeviceSession session("cpu");
      return swept(layer, x, h);
    };
    const auto is_same = [](const Tensor& a, const Tensor& b) { return equal(a, b); };
    BOOST_CHECK(std::ranges::equal(results_on(1), results_on(5), is_same));
  }
}

TENON_BACKEND_TEST(sequence_layers, a_layer_is_one_launch_each_way_and_its_output_may_be_changed) {
  const nn::LSTM layer(3, 8);
  const Tensor x = randn({50, 2, 3});
  const auto step = compile([&] { return grad(layer(x).output.relu_().sum(), layer.parameters()); });
  check_close(step()[1], grad(relu(layer(x).output).sum(), layer.parameters())[1]);
  if (has_every_kernel())
    BOOST_CHECK_EQUAL(std::ranges::count(step.plan().kernels, "recurrence", &Plan::Kernel::kind), 2);
  // Otherwise a step is a product and a map.
  BOOST_CHECK_LT(step.plan().recorded_launches, 50 * 4 + 30);
}

TENON_BACKEND_TEST(sequence_layers, half_precision) {
  const SequenceModel model(0);
  const Tensor x = randn({4, 2, 2});
  const Tensor expected = model(x);
  const Tensor lowered = [&] {
    const Autocast autocast(bfloat16);
    return model(x);
  }();
  check_close(lowered.to(float32), expected, within(0.03));
  BOOST_CHECK(!equal(lowered.to(float32), expected));
  for (const Tensor& gradient : grad(lowered.sum(), model.parameters())) {
    BOOST_CHECK(gradient.dtype() == float32 && all(isfinite(gradient)).item<bool>());
  }
  model.to(float16);
  const Tensor half = model(x.to(float16));
  BOOST_CHECK_EQUAL(half.dtype(), float16);
  check_close(half.to(float32), expected, within(0.01));
}

TENON_BACKEND_TEST(sequence_layers, a_query_that_sees_no_key) {
  const nn::MultiheadAttention attention(4, 2, {.batch_first = true});
  const Tensor x = randn({2, 2, 4}).requires_grad_();
  const Tensor padding = tensor({{true, true}, {false, true}});
  for (const Tensor& mask : {padding, where(padding, -inf, 0.0)}) {
    for (const bool need_weights : {false, true}) {
      const auto [output, weights] = attention(x, x, x, {mask, need_weights});
      check_values(output[0], Line(8, 0), exact);
      BOOST_CHECK(all(isfinite(grad(output.sum(), {x})[0])).item<bool>());
      BOOST_REQUIRE_EQUAL(weights.defined(), need_weights);
      if (need_weights) check_values(weights, {0, 0, 0, 0, 1, 0, 1, 0});
    }
  }
}

TENON_BACKEND_TEST(sequence_layers, an_empty_batch) {
  const SequenceModel model(0.5);
  const Tensor output = model(zeros({3, 0, 2}));
  BOOST_CHECK_EQUAL(output.shape(), (Shape{3, 0, 4}));
  for (const Tensor& gradient : grad(output.sum(), model.parameters())) BOOST_CHECK(all(gradient == 0).item<bool>());
}

TENON_BACKEND_TEST(sequence_layers, recurrent_mistakes) {
  TENON_CHECK_THROWS(ValueError, nn::LSTM(2, 0), "LSTM", "hidden_size", "0");
  TENON_CHECK_THROWS(ValueError, nn::LSTM(2, int64_t{1} << 62), "hidden_size", "too large");
  TENON_CHECK_THROWS(ValueError, nn::GRU(2, 2, {.num_layers = 0}), "GRU", "num_layers");
  TENON_CHECK_THROWS(ValueError, nn::GRU(2, 2, {.dropout = 2}), "GRU", "dropout");
  TENON_CHECK_THROWS(ValueError, nn::LSTM(2, 2, {.proj_size = 2}), "proj_size 2", "hidden_size 2");
  const nn::LSTM lstm(2, 3, {.batch_first = true});
  TENON_CHECK_THROWS(ShapeError, lstm(ones({4, 5, 3})), "[4, 5, 3]", "[batch, length, 2]");
  TENON_CHECK_THROWS(ShapeError, lstm(ones({2})), "LSTM", "[2]");
  TENON_CHECK_THROWS(ShapeError, lstm(ones({4, 0, 2})), "length of 0");
  TENON_CHECK_THROWS(ShapeError, lstm(ones({4, 5, 2}), {.c = ones({4, 1, 3})}), "initial c", "[4, 1, 3]", "[1, 4, 3]");
  TENON_CHECK_THROWS(ShapeError, lstm(ones({5, 2}), {.h = ones({1, 1, 3})}), "initial h", "[1, 3]");
  TENON_CHECK_THROWS(DTypeError, lstm(ones({5, 2}, {float64})), "LSTM", "float64", "float32");
  TENON_CHECK_THROWS(DTypeError, lstm(ones({5, 2}), {.c = ones({1, 3}, {float64})}), "initial c", "float64");
}

TENON_BACKEND_TEST(sequence_layers, attention_mistakes) {
  TENON_CHECK_THROWS(ValueError, nn::MultiheadAttention(5, 2), "embed_dim 5", "num_heads 2");
  TENON_CHECK_THROWS(ValueError, nn::TransformerEncoderLayer(4, 0), "num_heads", "0");
  TENON_CHECK_THROWS(ValueError, nn::MultiheadAttention(4, 2, {.dropout = -1}), "dropout", "-1");
  const nn::MultiheadAttention attention(4, 2);
  const Tensor x = ones({3, 2, 4});
  TENON_CHECK_THROWS(ShapeError, attention(ones({3, 2, 5}), x, x), "query [3, 2, 5]", "[length, batch, 4]");
  TENON_CHECK_THROWS(ShapeError, attention(x, x, ones({5, 2, 4})), "key [3, 2, 4]", "value [5, 2, 4]");
  TENON_CHECK_THROWS(ShapeError, attention(ones({3, 1, 4}), x, x), "batch", "batch_first=false");
  TENON_CHECK_THROWS(ShapeError, attention(ones({3, 4}), x, x), "query [3, 4]");
  TENON_CHECK_THROWS(ShapeError, attention(x, x, x, {.key_padding_mask = ones({3, 2})}), "key_padding_mask", "[2, 3]");
  TENON_CHECK_THROWS(ShapeError, attention(x, x, x, {.attn_mask = ones({2, 3, 3})}), "[3, 3] or [4, 3, 3]");
  TENON_CHECK_THROWS(DTypeError, attention(x, x, x, {.attn_mask = ones({3, 3}, {int64})}), "attn_mask", "int64");
}

}  // namespace
}  // namespace tenon::test
