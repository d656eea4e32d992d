// Exported models against PyTorch, at other sizes than the export's: results, state, and two orders of derivatives.

#include "tests/interop/exported/exported_support.hpp"

namespace tenon::test {
namespace {

Tensor sum_of_squares(const std::vector<Tensor>& tensors) {
  Tensor total = zeros({});
  for (const Tensor& x : tensors) {
    if (x.defined() && x.requires_grad()) total = total + x.square().sum();
  }
  return total;
}

/// All that make.py has saved, under the same names.
StateDict exported_results(const ExportedCase& c, const std::vector<Tensor>& inputs) {
  const auto saves = [&](const std::string& prefix) {
    const auto first = c.saved.lower_bound(prefix);
    return first != c.saved.end() && first->first.starts_with(prefix);
  };
  std::vector<Tensor> arguments;
  for (const Tensor& input : inputs) arguments.push_back(input.clone());
  std::vector<nn::NamedTensor> named = c.model.named_parameters();
  if (c.saved.contains("first.input")) named.push_back({"input", arguments[0].requires_grad_()});
  TensorList variables;
  for (const nn::NamedTensor& variable : named) variables.push_back(variable.tensor);

  StateDict results;
  std::vector<Tensor> outputs = c.model(arguments);
  for (std::size_t i = 0; i < outputs.size(); ++i) results["output." + std::to_string(i)] = outputs[i];
  for (std::size_t i = 0; i < arguments.size(); ++i) results["after." + std::to_string(i)] = arguments[i];
  for (const auto& [name, buffer] : c.model.named_buffers()) results["buffer." + name] = buffer;
  for (const std::string prefix : {"first.", "second."}) {
    if (!saves(prefix)) break;
    outputs = grad(sum_of_squares(outputs), variables, {.create_graph = saves("second."), .allow_unused = true});
    for (std::size_t i = 0; i < named.size(); ++i) {
      results[prefix + named[i].name] = outputs[i].defined() ? outputs[i] : zeros_like(variables[i]);
    }
  }
  return results;
}

void check_exported_results(const StateDict& results, const StateDict& saved) {
  // A gradient that is zero in theory holds the rounding errors of the others.
  std::map<std::string, double> largest;
  for (const auto& [name, expected] : saved) {
    if (!name.starts_with("first.") && !name.starts_with("second.")) continue;
    double& scale = largest[name.substr(0, 6)];
    for (const double value : expected.to_vector<double>()) scale = std::max(scale, std::abs(value));
  }
  for (const auto& [name, expected] : saved) {
    if (name.starts_with("input.")) continue;
    BOOST_TEST_INFO_SCOPE(name);
    BOOST_REQUIRE(results.contains(name));
    check_like_pytorch(results.at(name), expected, largest[name.substr(0, 6)]);
  }
}

void check_exported_model(const std::string& name, const std::string& release, const std::string& form) {
  const ExportedCase c(name, release, form);
  std::vector<std::pair<Tensor, Tensor>> buffers;
  for (const Tensor& buffer : c.model.buffers()) buffers.emplace_back(buffer, buffer.clone());
  check_exported_results(exported_results(c, c.inputs), c.saved);

  const auto step = compile([&](const std::vector<Tensor>& inputs) { return exported_results(c, inputs); });
  for (int call = 0; call < 2; ++call) {
    BOOST_TEST_INFO_SCOPE("compiled");
    for (const auto& [buffer, before] : buffers) buffer.copy_(before);
    check_exported_results(step(c.inputs), c.saved);
  }
}

void add_exported_models() {
  const auto add = [](const std::string& name, const std::string& release, const std::string& form) {
    const std::string path = "exported_models/" + name + (form.empty() ? "" : "_core") + "_of_2_" + release.substr(2);
    add_backend_test(path, [=](DeviceSession& /*session*/) { check_exported_model(name, release, form); });
  };
  for (const char* release : {"2.9", "2.13"}) {
    for (const char* name : {"language", "vision", "training", "potential", "control", "mutation"}) {
      add(name, release, "");
      add(name, release, ".core");
    }
    for (const char* name : {"sequences", "nested"}) add(name, release, "");
  }
  for (const char* name : {"forces", "attention", "loops", "assorted"}) add(name, "2.13", "");
}

const bool exported_models_added = add_tests_from(add_exported_models);

TENON_BACKEND_TEST(exported_models, run_under_autocast) {
  for (const char* name : {"language", "vision", "sequences", "potential"}) {
    BOOST_TEST_INFO_SCOPE(name);
    const ExportedCase c(name);
    const Autocast autocast;
    const Tensor output = c.model(c.inputs)[0];
    const Tensor& expected = c.saved.at("output.0");
    const double error = ((output - expected).norm() / expected.norm()).item<double>();
    BOOST_CHECK_LT(error, 0.05);
    BOOST_CHECK_GT(error, 1e-5);
  }
}

TENON_BACKEND_TEST(exported_models, keep_a_mask_finite_under_autocast) {
  for (const char* form : {"", ".core"}) {
    const ExportedCase c("language", "2.13", form);
    const Autocast autocast;
    BOOST_CHECK(all(isfinite(c.model(zeros({2, 3}, int64))[0])).item<bool>());
  }
}

TENON_BACKEND_TEST(exported_models, take_changing_sizes_in_a_compiled_step) {
  const ExportedCase c("forces");
  const auto forces = [&](const Tensor& edges) { return c.model(c.inputs[0], edges)[1].detach(); };
  const auto compiled = compile(forces);
  for (const int count : {17, 16, 13, 9, 1, 0}) {
    const Tensor edges = c.inputs[1].narrow(1, 0, count);
    check_like_pytorch(compiled(edges), forces(edges));
  }
}

TENON_BACKEND_TEST(exported_models, follow_new_values_in_repeated_compiled_calls) {
  const NoGrad no_grad;
  // The second branches on its input, and selects by it.
  for (const char* name : {"vision", "control"}) {
    const ExportedCase c(name);
    const auto step = compile([&](const Tensor& x) { return c.model(x); });
    for (int call = 0; call < 8; ++call) {
      BOOST_TEST_INFO_SCOPE(name << ", call " << call);
      const Tensor x = randn_like(c.inputs[0]) * (call == 5 ? 0 : 1);
      c.model.parameters()[0].mul_(1.1);
      const std::vector<Tensor> found = step(x);
      const std::vector<Tensor> expected = c.model(x);
      for (std::size_t i = 0; i < expected.size(); ++i) check_like_pytorch(found.at(i), expected[i]);
    }
  }
}

TENON_BACKEND_TEST(exported_models, judge_a_mask_anew_for_each_size) {
  const ExportedCase c("attention");
  const NoGrad no_grad;
  const auto step = compile([&](const Tensor& x) { return c.model(x); });
  for (const int length : {4, 7, 1, 7, 4}) {
    const std::vector<Tensor> results = step(c.inputs[0].narrow(1, 0, length));
    // A causal result does not depend on what follows.
    check_like_pytorch(results[0], c.saved.at("output.0").narrow(2, 0, length));
    check_like_pytorch(results[1], c.saved.at("output.1").narrow(2, 0, length));
  }
  BOOST_CHECK(step.stats().splits.empty());
}

TENON_BACKEND_TEST(exported_models, run_in_a_frozen_step) {
  for (const char* name : {"attention", "language", "forces"}) {
    const ExportedCase c(name);
    const NoGrad no_grad;
    const auto step = frozen([&](const std::vector<Tensor>& inputs) { return c.model(inputs); });
    for (int call = 0; call < 4; ++call) check_like_pytorch(step(c.inputs)[0], c.saved.at("output.0"));
  }
}

TENON_BACKEND_TEST(exported_models, take_inputs_of_any_strides) {
  ExportedCase c("mutation");
  c.inputs[0] = c.inputs[0].t().contiguous().t();
  check_exported_results(exported_results(c, c.inputs), c.saved);
}

}  // namespace
}  // namespace tenon::test
