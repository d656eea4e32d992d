// Registering, listing, moving and printing modules.

#include "tests/support/test.hpp"

#include <cmath>

namespace tenon::test {
namespace {

/// A user's module, with a child, a buffer, and one parameter under two names.
struct Block : nn::Module {
  Block() : Module("Block") { register_parameter("tied", inner.weight); }
  Tensor operator()(const Tensor& x) const { return drop(inner(x)) * gain; }

  Tensor gain = register_parameter("gain", full({2}, 3.0));
  Tensor calls = register_buffer("calls", zeros({}, {int64}));
  nn::Linear inner = register_module("inner", nn::Linear(2, 2));
  nn::Dropout drop = register_module("drop", nn::Dropout(0.5));
};

struct OpenModule : nn::Module {
  using Module::register_buffer;
  using Module::register_module;
  using Module::register_parameter;
};

std::string names_of(const std::vector<nn::NamedTensor>& tensors) {
  std::string names;
  for (const nn::NamedTensor& named : tensors) names += named.name + " ";
  return names;
}

TENON_BACKEND_TEST(modules, linear) {
  const nn::Linear layer(400, 50);
  BOOST_CHECK_EQUAL(layer.weight.shape(), (Shape{50, 400}));
  BOOST_CHECK_EQUAL(layer.weight.device(), session.device());
  BOOST_CHECK(layer.weight.requires_grad() && layer.bias.requires_grad() && layer.weight.is_leaf());
  check_values(stack({amin(layer.weight), amax(layer.weight)}), {-0.05, 0.05}, within(1e-4));
  check_values(amax(abs(layer.bias)), {0.045}, Tolerance{.absolute = 0.005});
  const Tensor x = randn({3, 400});
  const Array unbiased = product(to_array(x), to_array(layer.weight.t()));
  check_close(layer(x), zipped(unbiased, to_array(layer.bias), std::plus<>()));

  const nn::Linear bare(2, 3, {.bias = false, .dtype = float64, .device = Device::cpu()});
  BOOST_CHECK_EQUAL(names_of(bare.named_parameters()), "weight ");
  BOOST_CHECK(bare.weight.dtype() == float64 && bare.weight.device().is_cpu());
  check_values(nn::Linear(0, 2)(zeros({0})), {0, 0});
  TENON_CHECK_THROWS(ShapeError, nn::Linear(-3, 2), "-3");
}

TENON_BACKEND_TEST(modules, sequential) {
  const nn::Linear first(2, 3);
  nn::Sequential model{first, nn::ReLU()};
  const nn::Sequential copy = model;
  const nn::Linear last(3, 1);
  model.push_back(nn::Sequential{nn::Tanh(), last});
  BOOST_CHECK_EQUAL(copy.size(), 3);
  BOOST_CHECK_EQUAL(names_of(copy.named_parameters()), "0.weight 0.bias 2.1.weight 2.1.bias ");
  const Tensor x = randn({4, 2});
  check_close(copy(x), last(tanh(relu(first(x)))), exact);
  BOOST_CHECK(nn::Sequential()(x).is_same(x));
  check_mentions(printed(model), {"Sequential", "Linear", "ReLU", "Tanh"});
}

TENON_BACKEND_TEST(modules, registration) {
  const nn::Sequential model{Block()};
  BOOST_CHECK_EQUAL(names_of(model.named_parameters()), "0.gain 0.tied 0.inner.bias ");
  BOOST_CHECK_EQUAL(names_of(model.named_buffers()), "0.calls ");
  BOOST_CHECK_EQUAL(model.buffers().size(), 1);
  model(ones({2})).sum().backward();
  for (const Tensor& parameter : model.parameters()) BOOST_CHECK(parameter.grad().defined());
  model.zero_grad();
  for (const Tensor& parameter : model.parameters()) BOOST_CHECK(!parameter.grad().defined());
  model.requires_grad_(false);
  BOOST_CHECK(!model(ones({2})).requires_grad());
}

TENON_BACKEND_TEST(modules, registration_mistakes) {
  OpenModule module;
  module.register_buffer("taken", ones({1}));
  TENON_CHECK_THROWS(ValueError, module.register_parameter("taken", ones({1})), "taken");
  TENON_CHECK_THROWS(ValueError, module.register_module("a.b", nn::ReLU()), "a.b");
  TENON_CHECK_THROWS(ValueError, module.register_buffer("", ones({1})), "name");
  TENON_CHECK_THROWS(ValueError, module.register_module("self", module), "self");
  TENON_CHECK_THROWS(DTypeError, module.register_parameter("whole", tensor({1})), "int64");
  TENON_CHECK_THROWS(ValueError, module.register_parameter("derived", leaf({1}) * 2), "derived", "detach");
  BOOST_CHECK(module.parameters().empty());
  TENON_CHECK_THROWS(ValueError, nn::Dropout(1.5), "1.5");
}

TENON_BACKEND_TEST(modules, train_and_eval_reach_every_child) {
  const Block block;
  const nn::Sequential model{block};
  const Tensor x = ones({64, 2});
  BOOST_CHECK(any(model(x) == 0).item<bool>());
  model.eval();
  BOOST_CHECK(!block.drop.is_training());
  check_close(model(x), block.inner(x) * 3);
  model.train();
  BOOST_CHECK(block.drop.is_training());
}

TENON_BACKEND_TEST(modules, moving_keeps_identity) {
  const Block block;
  block.inner(ones({2})).sum().backward();
  const Tensor weight = block.inner.weight;
  const Array values = to_array(weight);
  block.to(Device::cpu());
  block.to(float64);
  BOOST_CHECK(weight.is_same(block.parameters()[1]) && weight.is_leaf() && weight.requires_grad());
  for (const Tensor& moved : {weight, weight.grad(), block.gain}) {
    BOOST_CHECK(moved.device().is_cpu() && moved.dtype() == float64);
  }
  BOOST_CHECK(block.calls.device().is_cpu() && block.calls.dtype() == int64);
  check_close(weight, values, exact);
  block.to(session.device());
  block.inner(ones({2}, {float64})).sum().backward();
  BOOST_CHECK_EQUAL(weight.grad().device(), session.device());
  check_values(weight.grad(), Line(4, 2));
  TENON_CHECK_THROWS(DTypeError, block.to(int32), "int32");
}

TENON_BACKEND_TEST(modules, a_network_learns) {
  const nn::Sequential model{nn::Linear(2, 16), nn::Tanh(), nn::Linear(16, 2)};
  const optim::AdamW optimizer(model.parameters(), {.lr = 0.05});
  const Tensor x = tensor({{0.0, 0.0}, {0.0, 1.0}, {1.0, 0.0}, {1.0, 1.0}});
  const Tensor exclusive_or = tensor({0, 1, 1, 0});
  for (int step = 0; step < 100; ++step) {
    optimizer.zero_grad();
    cross_entropy(model(x), exclusive_or).backward();
    clip_grad_norm_(model.parameters(), 1);
    optimizer.step();
  }
  BOOST_CHECK_LT(cross_entropy(model(x), exclusive_or).item<double>(), 0.01);
}

}  // namespace
}  // namespace tenon::test
