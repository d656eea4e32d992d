// Saving and loading a module's state dict.

#include "tests/io/file_support.hpp"

namespace tenon::test {
namespace {

struct TiedNetwork : nn::Module {
  TiedNetwork() : Module("TiedNetwork") {}
  Tensor operator()(const Tensor& x) const { return last(first(x)); }

  nn::Linear first = register_module("first", nn::Linear(2, 2));
  nn::Linear last = register_module("last", nn::Linear(first.weight));
  Tensor count = register_buffer("count", randint(1000, {}));
  Tensor cache = register_buffer("cache", randn({2}), {.persistent = false});
};

StateDict cloned_state(const nn::Module& module) {
  StateDict values = module.state_dict();
  for (auto& [name, tensor] : values) tensor = tensor.clone();
  return values;
}

TENON_BACKEND_TEST(state_dict, shares_the_elements_of_parameters_and_persistent_buffers) {
  const TiedNetwork model;
  const StateDict values = model.state_dict();
  check_identical(values, {{"count", model.count},
                           {"first.weight", model.first.weight},
                           {"first.bias", model.first.bias},
                           {"last.weight", model.first.weight}});
  BOOST_CHECK(!values.at("first.bias").requires_grad());
  values.at("first.bias").fill_(7);
  check_values(model.first.bias, {7, 7});
}

TENON_BACKEND_TEST(state_dict, loads_in_place_under_a_compiled_step) {
  const ScratchFile scratch;
  const TiedNetwork source;
  const TiedNetwork model;
  const Tensor x = randn({3, 2});
  const auto predict = compile([&] {
    const NoGrad no_grad;
    return model(x);
  });
  for (int call = 0; call < 3; ++call) predict();
  const auto recordings = predict.stats().recordings;

  io::save_safetensors(scratch.path, source.state_dict());
  model.load_state_dict(io::load_safetensors(scratch.path));
  check_identical(model.state_dict(), source.state_dict());
  check_close(predict(), source(x));
  BOOST_CHECK_EQUAL(predict.stats().recordings, recordings);
  BOOST_CHECK(model.first.weight.requires_grad() && model.first.weight.is_leaf());
  BOOST_CHECK(model.first.weight.device() == session.device());
}

TENON_BACKEND_TEST(state_dict, one_error_lists_everything_and_changes_nothing) {
  const nn::Sequential model{nn::Linear(2, 3), nn::Linear(3, 1), TiedNetwork()};
  const StateDict before = cloned_state(model);
  StateDict values = before;
  for (auto& [name, tensor] : values) tensor = tensor + 1;
  values.erase("0.bias");
  values.erase("1.bias");
  values["0.weight"] = zeros({2, 3});
  values["1.weight"] = zeros({3});  // It would broadcast.
  values["2.count"] = tensor(0.5);
  values["2.first.bias"] = Tensor();
  values["2.cache"] = values["head"] = zeros({2});
  TENON_CHECK_THROWS(ValueError, model.load_state_dict(values), "missing: 0.bias, 1.bias", "unexpected: 2.cache, head",
                     "0.weight has shape [2, 3] but needs [3, 2]", "1.weight has shape [3] but needs [1, 3]",
                     "2.count is float32 but needs int64", "2.first.bias is undefined");
  TENON_CHECK_THROWS(ValueError, model.load_state_dict(values, {.strict = false}), "0.weight has shape");
  check_identical(model.state_dict(), before);
}

TENON_BACKEND_TEST(state_dict, not_strict_loads_what_is_there) {
  const TiedNetwork model;
  const Tensor weight = model.first.weight.detach().clone();
  const Tensor bias = tensor({1.5, -2}, {.dtype = bfloat16, .device = Device::cpu()});
  const IncompatibleKeys keys = model.load_state_dict({{"first.bias", bias}, {"head", bias}}, {.strict = false});
  BOOST_CHECK((keys.missing_keys == Words{"count", "first.weight", "last.weight"}));
  BOOST_CHECK(keys.unexpected_keys == Words{"head"});
  check_identical(model.first.bias, bias.to(float32));
  check_identical(model.first.weight, weight);
}

TENON_BACKEND_TEST(state_dict, a_tied_weight_needs_one_value) {
  const TiedNetwork model;
  for (const char* dropped : {"first.weight", "last.weight"}) {
    const TiedNetwork source;
    StateDict values = source.state_dict();
    values.erase(dropped);
    model.load_state_dict(values);
    check_identical(model.state_dict(), source.state_dict());
  }
  StateDict values = cloned_state(model);
  values["last.weight"] += 1;
  TENON_CHECK_THROWS(ValueError, model.load_state_dict(values), "first.weight and last.weight are tied");
  values["last.weight"] = full({2, 2}, nan);
  values["first.weight"] = full({2, 2}, nan);
  model.load_state_dict(values);
  check_values(model.last.weight, Line(4, nan));
}

TENON_BACKEND_TEST(state_dict, values_may_be_views_of_the_module) {
  const nn::Sequential model{nn::Linear(2, 2, {.bias = false}), nn::Linear(2, 2, {.bias = false})};
  const StateDict before = cloned_state(model);
  const StateDict live = model.state_dict();
  model.load_state_dict({{"0.weight", live.at("1.weight")}, {"1.weight", live.at("0.weight").t()}});
  check_identical(model.state_dict(), {{"0.weight", before.at("1.weight")}, {"1.weight", before.at("0.weight").t()}});
}

TENON_BACKEND_TEST(state_dict, backward_notices_a_weight_that_was_loaded_meanwhile) {
  const TiedNetwork model;
  const Tensor loss = model(ones({1, 2})).sum();
  model.load_state_dict(TiedNetwork().state_dict());
  TENON_CHECK_THROWS(AutogradError, loss.backward(), "in place");
}

}  // namespace
}  // namespace tenon::test
