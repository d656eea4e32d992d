// Walking, cloning, hooking and initialising modules from outside.

#include "tests/support/test.hpp"

#include <cmath>

namespace tenon::test {

namespace {

struct Towers : nn::UnaryModule {
  Tensor forward(const Tensor& x) const override { return heads["b"](body(x)) * scales[0]; }

  nn::Sequential body = register_module("body", nn::Sequential{nn::Linear(2, 2), nn::BatchNorm1d(2)});
  nn::ModuleDict<> heads = register_module("heads", nn::ModuleDict<>{{"b", nn::Linear(2, 1)}, {"a", nn::ReLU()}});
  nn::ParameterList scales = register_module("scales", nn::ParameterList{ones({1})});
};

TENON_BACKEND_TEST(surgery, modules_are_listed_and_cast) {
  const Towers model;
  std::string names;
  for (const auto& [name, module] : model.named_modules())
    names += name + (module.as<nn::Linear>() != nullptr ? "* " : " ");
  BOOST_CHECK_EQUAL(names, " body body.0* body.1 heads heads.b* heads.a scales ");
  BOOST_CHECK_EQUAL(model.named_children().size(), 3U);
  model.apply([](const nn::Module& module) {
    if (const auto* linear = module.as<nn::Linear>()) nn::init::constant_(linear->bias, 3);
  });
  check_values(model.state_dict().at("heads.b.bias"), {3});
  TENON_CHECK_THROWS(IndexError, model.heads["c"], "c");
}

TENON_BACKEND_TEST(surgery, a_clone_has_values_of_its_own) {
  const Towers model;
  const Towers copy = nn::clone(model);
  const Tensor x = randn({4, 2});
  const Tensor y = copy(x);
  check_values(model.state_dict().at("body.1.running_mean"), {0, 0});
  check_close(model(x), y, exact);
  y.sum().backward();
  for (const Tensor& parameter : copy.parameters()) BOOST_CHECK(parameter.grad().defined());
  for (const Tensor& parameter : model.parameters()) BOOST_CHECK(!parameter.grad().defined());
  nn::vector_to_parameters(0 * nn::parameters_to_vector(model.parameters()), model.parameters());
  check_close(model(x), zeros({4, 1}));
  check_close(copy(x), y, exact);
}

TENON_BACKEND_TEST(surgery, a_clone_keeps_ties_and_frozen_parameters) {
  const nn::Embedding table(3, 2);
  table.weight.requires_grad_(false);
  const nn::Sequential copy = nn::clone(nn::Sequential{table, nn::Linear(table.weight)});
  BOOST_REQUIRE_EQUAL(copy.parameters().size(), 1U);
  BOOST_CHECK(copy[0].as<nn::Embedding>()->weight.is_same(copy[1].as<nn::Linear>()->weight));
  BOOST_CHECK(!copy.parameters()[0].is_same(table.weight));
  BOOST_CHECK(!copy.parameters()[0].requires_grad());
}

TENON_BACKEND_TEST(surgery, hooks_change_calls_until_they_are_removed) {
  const nn::Sequential model{nn::Identity()};
  const auto run = [&](const Tensor& x) { return model(x); };
  const auto traced = compile(run);
  const auto fixed_step = frozen(run);
  const auto check = [&](double expected) {
    const Tensor x = ones({1});
    for (const Tensor& y : {run(x), traced(x), traced(x), fixed_step(x), fixed_step(x)}) check_values(y, {expected});
  };
  check(1);
  const HookHandle before = model[0].register_forward_pre_hook([](const Tensor& x) { return x + 1; });
  const HookHandle after = model[0].register_forward_hook([](const Tensor& x, const Tensor& y) { return x * y + 1; });
  check(5);
  before.remove();
  check(2);
  after.remove();
  check(1);

  int calls = 0;
  model.register_forward_hook([&](const Tensor&, const Tensor&) { ++calls; });
  check_values(model(ones({1})), {1});
  BOOST_CHECK_EQUAL(calls, 1);
  TENON_CHECK_THROWS(ValueError, nn::Module().register_forward_pre_hook([](const Tensor&) {}), "UnaryModule");
}

TENON_BACKEND_TEST(surgery, initial_values_have_their_spread) {
  using namespace nn::init;
  const Tensor x = empty({200, 50, 2}, {.requires_grad = true});
  const auto check_spread = [](const Tensor& drawn, double expected) {
    check_near(drawn.std().item<double>(), expected, 0.03);
  };
  check_spread(xavier_uniform_(x, 2), 2 * std::sqrt(2.0 / 500));
  check_spread(xavier_normal_(x), std::sqrt(2.0 / 500));
  check_spread(kaiming_uniform_(x), std::sqrt(2.0 / 100));
  check_spread(kaiming_normal_(x, {.mode = FanMode::FanOut, .nonlinearity = Nonlinearity::Tanh}), 5.0 / 3 / 20);
  check_spread(trunc_normal_(x, 0, 1, -1, 1), 0.5396);
  BOOST_CHECK_LE(x.abs().max().item<double>(), 1);
  for (const Shape& shape : {Shape{3, 7}, Shape{7, 3}}) {
    const Tensor q = orthogonal_(empty(shape), 2);
    check_close(shape[0] == 3 ? q.mm(q.t()) : q.t().mm(q), 4 * eye(3));
  }
}

}  // namespace

}  // namespace tenon::test
