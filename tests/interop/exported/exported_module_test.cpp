// An exported model as a module: its names, modes, dtypes and copies, and what it says of a wrong call.

#include "tests/interop/exported/exported_support.hpp"

namespace tenon::test {
namespace {

template <class Named>
std::string joined_names(const std::vector<Named>& all) {
  std::string names;
  for (const Named& named : all) names += (names.empty() ? "" : " ") + named.name;
  return names;
}

TENON_BACKEND_TEST(exported_module, has_the_names_of_pytorch) {
  const nn::Exported model = ExportedCase("language").model;
  BOOST_CHECK_EQUAL(joined_names(model.named_parameters()),
                    "tokens.weight blocks.0.0.weight blocks.0.1.weight blocks.0.1.bias norm.weight norm.bias");
  BOOST_CHECK_EQUAL(joined_names(model.named_buffers()), "frequencies scale");
  const StateDict state = model.state_dict();
  BOOST_CHECK_EQUAL(state.size(), 7);
  BOOST_CHECK(state.contains("head.weight") && !state.contains("frequencies") && !state.contains("scale"));
  BOOST_CHECK(model.parameters()[0].device() == session.device());
}

TENON_TEST(exported_module, has_all_names_of_a_tied_weight_after_a_strict_export) {
  const DeviceSession session("cpu");
  const ExportedCase c("strict");
  check_like_pytorch(c.model(c.inputs)[0], c.saved.at("output.0"));
  BOOST_CHECK_EQUAL(c.model.parameters().size(), 6);
  const StateDict state = c.model.state_dict();
  BOOST_CHECK(state.at("head.weight").data_ptr() == state.at("tokens.weight").data_ptr());
}

TENON_BACKEND_TEST(exported_module, is_fine_tuned_and_restored) {
  const ExportedCase c("language");
  optim::Adam optimizer(c.model.parameters(), {.lr = 0.05});
  const auto loss_of = [&](const nn::Exported& model) {
    return cross_entropy(model(c.inputs)[0].flatten(0, 1), c.inputs[0].flatten());
  };
  const double before = loss_of(c.model).item<double>();
  const auto step = compile([&] {
    optimizer.zero_grad();
    loss_of(c.model).backward();
    optimizer.step();
  });
  for (int i = 0; i < 10; ++i) step();
  BOOST_CHECK_LT(loss_of(c.model).item<double>(), before / 2);

  const ScratchFile file;
  io::save_safetensors(file.path, c.model.state_dict());
  const nn::Exported restored = ExportedCase("language").model;
  restored.load_state_dict(io::load_safetensors(file.path));
  check_close(loss_of(restored), loss_of(c.model));

  save_checkpoint(file.path, {.model = c.model, .optimizer = optimizer});
  const nn::Exported resumed = ExportedCase("language").model;
  load_checkpoint(file.path, {.model = resumed});
  check_close(loss_of(resumed), loss_of(c.model));
}

TENON_BACKEND_TEST(exported_module, follows_clones_and_replacements) {
  const ExportedCase c("language");
  const nn::Exported copy = nn::clone(c.model);
  const StateDict blank{{"norm.weight", zeros({8})}, {"norm.bias", zeros({8})}};
  const Tensor nothing = zeros_like(c.saved.at("output.0"));
  check_close(nn::functional_call(c.model, blank, c.inputs[0])[0], nothing);
  for (const auto& [name, value] : blank) copy.replace_parameter(name, value);
  check_close(copy(c.inputs)[0], nothing);
  check_like_pytorch(c.model(c.inputs)[0], c.saved.at("output.0"));

  c.model.replace_module("norm", nn::LayerNorm(8));
  TENON_CHECK_THROWS(ValueError, c.model(c.inputs), "\"norm\"", "replace_parameter");
}

TENON_BACKEND_TEST(exported_module, converts_to_float64) {
  const ExportedCase c("forces");
  c.model.to(float64);
  const Tensor positions = c.inputs[0].to(float64).requires_grad_();
  const std::vector<Tensor> results = c.model(positions, c.inputs[1]);
  check_like_pytorch(results[1].to(float32), c.saved.at("output.1"));
  check_close(results[1], -grad(results[0].sum(), positions)[0], within(1e-12));
  TENON_CHECK_THROWS(DTypeError, c.model(c.inputs), "float32", "takes float64");
}

TENON_TEST(exported_module, keeps_the_mode_of_the_export) {
  const DeviceSession session("cpu");
  for (const char* form : {"", ".core"}) {
    const ExportedCase dropout("language", "2.13", form), norm("vision", "2.13", form);
    BOOST_CHECK(!norm.model.is_training());
    norm.model.eval();
    TENON_CHECK_THROWS(ValueError, dropout.model.train(), "for evaluation", "dropout of blocks.0.2", "model.train()");
    TENON_CHECK_THROWS(ValueError, norm.model.train(), "for evaluation", "batch_norm", "down.1");

    const ExportedCase training("training", "2.13", form);
    BOOST_CHECK(training.model.is_training());
    TENON_CHECK_THROWS(ValueError, training.model.eval(), "for training", "model.eval()");

    static_cast<const nn::Module&>(norm.model).train();  // As a parent's `train` does.
    TENON_CHECK_THROWS(ValueError, norm.model(norm.inputs), "for evaluation", "call eval()");
  }
  const ExportedCase either("potential");
  either.model.train();
  check_like_pytorch(either.model(either.inputs)[0], either.saved.at("output.0"));
}

TENON_TEST(exported_module, names_a_wrong_input) {
  const DeviceSession session("cpu");
  const nn::Exported model = ExportedCase("nested").model;
  const auto call = [&](const Shape& x, std::int64_t y, std::int64_t doubled) {
    return model(zeros(x), zeros({y}), zeros({doubled}));
  };
  BOOST_CHECK_EQUAL(call({9, 4}, 9, 18)[2].item<int>(), 27);
  TENON_CHECK_THROWS(ValueError, model(zeros({4, 6})), "3 inputs", "batch.x, batch.y, doubled");
  TENON_CHECK_THROWS(ValueError, model(zeros({4, 6}), Tensor(), zeros({8})), "\"batch.y\" is undefined");
  TENON_CHECK_THROWS(DTypeError, model(zeros({4, 6}), zeros({4}, int64), zeros({8})), "\"batch.y\" is int64",
                     "float32");
  TENON_CHECK_THROWS(ShapeError, call({4}, 4, 8), "\"batch.x\" has shape [4]", "[s0, s1]");
  TENON_CHECK_THROWS(ShapeError, call({4, 6}, 5, 8), "\"batch.y\" has shape [5]", "s0 is 4");
  TENON_CHECK_THROWS(ShapeError, call({4, 6}, 4, 9), "\"doubled\"", "[2*s0]");
  TENON_CHECK_THROWS(ShapeError, call({10, 6}, 10, 20), "\"batch.x\"", "s0 <= 9");
  TENON_CHECK_THROWS(ShapeError, call({2, 6}, 2, 4), "\"batch.x\"", "s0 >= 3");
  TENON_CHECK_THROWS(ShapeError, call({4, 5}, 4, 8), "batch.x.size(1) % 2 != 1", "is 5");
  TENON_CHECK_THROWS(ShapeError, ExportedCase("vision").model(zeros({2, 2, 6, 6})), "\"image\"", "axis 2",
                     "dynamic_shapes");
}

TENON_TEST(exported_module, takes_a_free_size_of_one) {
  const DeviceSession session("cpu");
  const ExportedCase c("language");
  check_like_pytorch(c.model(c.inputs[0].narrow(0, 1, 1))[0], c.saved.at("output.0").narrow(0, 1, 1));
}

TENON_TEST(exported_module, takes_inputs_by_name) {
  const DeviceSession session("cpu");
  const ExportedCase c("nested");
  StateDict named{{"doubled", c.inputs[2]}, {"batch.y", c.inputs[1]}};
  TENON_CHECK_THROWS(ValueError, c.model(named), "\"batch.x\" is missing");
  named["batch.x"] = c.inputs[0];
  check_like_pytorch(c.model(named)[0], c.saved.at("output.0"));
  named["x"] = c.inputs[0];
  TENON_CHECK_THROWS(ValueError, c.model(named), "no input \"x\"");
  BOOST_CHECK_EQUAL(joined_names(c.model.info().outputs), "sum more.0 more.1 more.2");
}

TENON_TEST(exported_module, says_where_an_op_has_failed) {
  const DeviceSession session("cpu");
  TENON_CHECK_THROWS(IndexError, ExportedCase("language").model(full({2, 3}, 11)), "aten.embedding.default of tokens");
  for (const char* form : {"", ".core"}) {
    const nn::Exported model = ExportedCase("control", "2.13", form).model;
    TENON_CHECK_THROWS(IndexError, model(full({4, 3}, std::nan(""))), "positive definite");
  }
}

}  // namespace
}  // namespace tenon::test
