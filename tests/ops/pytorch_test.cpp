// All backends share the scalar IR, so they could agree on a mistake. These results come from PyTorch instead.

#include "tests/ops/op_table.hpp"
#include "tests/ops/science_runs.hpp"
#include "tests/support/test.hpp"

#include <algorithm>
#include <fstream>
#include <map>

namespace tenon::test {
namespace {

constexpr Tolerance written_digits{.relative = 1e-11, .absolute = 1e-14};

std::vector<std::string> fixture_lines(const std::string& name) {
  std::ifstream file(data_folder() / name);
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with('#')) lines.push_back(line);
  }
  BOOST_REQUIRE_MESSAGE(!lines.empty(), "cannot read " << data_folder() / name << "; set TENON_TEST_DATA");
  return lines;
}

std::string next_word(std::istream& fields) {
  std::string word;
  fields >> word;
  return word;
}

DType next_dtype(std::istream& fields) {
  const auto& table = detail::dtype_table;
  return table.at(std::ranges::find(table, next_word(fields), &detail::DTypeTraits::name) - table.begin()).dtype;
}

Tensor next_tensor(std::istream& fields) {
  const DType dtype = next_dtype(fields);
  Array x;
  for (int rank = std::stoi(next_word(fields)); rank > 0; --rank) x.shape.push_back(std::stoi(next_word(fields)));
  for (std::string word; fields >> word;) x.values.push_back(std::stod(word));
  if (!is_complex(dtype)) return to_tensor(x, dtype);
  x.shape.push_back(2);
  return view_as_complex(to_tensor(x, detail::real_dtype(dtype))).detach();
}

/// Inputs: features, labels, and the weight and bias to start from.
Run training(const std::function<optim::Optimizer(const TensorList&)>& make) {
  return [=](Tensors x) {
    const TensorList parameters{x[2].requires_grad_(), x[3].requires_grad_()};
    const optim::Optimizer optimizer = make(parameters);
    for (int step = 0; step < 5; ++step) {
      optimizer.zero_grad();
      cross_entropy(linear(x[0], x[2], x[3]), x[1]).backward();
      clip_grad_norm_(parameters, 1);
      optimizer.step();
    }
    return cat({x[2].flatten(), x[3]});
  };
}

std::map<std::string, Run> runs_by_name() {
  const auto sgd = [](const optim::SGDOptions& options) {
    return training([=](const TensorList& x) { return optim::SGD(x, options); });
  };
  const auto adamw = [](const optim::AdamWOptions& options) {
    return training([=](const TensorList& x) { return optim::AdamW(x, options); });
  };
  std::map<std::string, Run> runs{
      {"train:sgd", sgd({.lr = 0.5, .weight_decay = 0.1})},
      {"train:momentum", sgd({.lr = 0.5, .momentum = 0.9})},
      {"train:nesterov", sgd({.lr = 0.5, .momentum = 0.9, .weight_decay = 0.1, .nesterov = true})},
      {"train:adamw", adamw({})},
      {"train:adamw_tuned", adamw({.lr = 0.3, .beta1 = 0.8, .beta2 = 0.9, .eps = 0.01, .weight_decay = 0.2})}};
  for (const OpRow& row : op_rows()) runs[row.name] = row.run;
  runs.merge(science_runs());
  return runs;
}

struct Case {
  std::string name;
  std::vector<Tensor> inputs{};
  Tensor output{};
  Tensor upstream{};
  std::vector<Tensor> gradients{};  ///< For the inputs that require them.
};

std::vector<Case> read_cases() {
  std::vector<Case> cases;
  std::vector<std::string> lines = fixture_lines("pytorch_values.txt");
  std::ranges::copy(fixture_lines("pytorch_science.txt"), std::back_inserter(lines));
  for (const std::string& line : lines) {
    std::istringstream fields(line);
    const std::string role = next_word(fields);
    if (role == "case") {
      cases.push_back({next_word(fields)});
    } else if (role == "variable" || role == "constant") {
      cases.back().inputs.push_back(next_tensor(fields).requires_grad_(role == "variable"));
    } else if (role == "gradient") {
      cases.back().gradients.push_back(next_tensor(fields));
    } else {
      (role == "output" ? cases.back().output : cases.back().upstream) = next_tensor(fields);
    }
  }
  return cases;
}

/// The output, and then the gradient of each input that requires one.
std::vector<Tensor> results_of(const Run& run, const Case& given) {
  std::vector<Tensor> results{run(given.inputs)};
  if (!given.upstream.defined()) return results;
  if (results[0].requires_grad()) results[0].backward(given.upstream);
  for (const Tensor& input : given.inputs) {
    if (!input.requires_grad()) continue;
    results.push_back(input.grad().defined() ? input.grad() : zeros_like(input));
    input.set_grad({});
  }
  return results;
}

void check_results(const std::vector<Tensor>& results, const Case& expected) {
  BOOST_REQUIRE_EQUAL(results.size(), expected.gradients.size() + 1);
  BOOST_CHECK_EQUAL(results[0].dtype(), expected.output.dtype());
  check_close(results[0], expected.output, written_digits);
  for (std::size_t i = 0; i < expected.gradients.size(); ++i) {
    BOOST_TEST_INFO_SCOPE("gradient " << i);
    check_close(results[i + 1], expected.gradients[i], written_digits);
  }
}

TENON_BACKEND_TEST(pytorch, values_and_gradients) {
  const std::map<std::string, Run> runs = runs_by_name();
  for (const Case& expected : read_cases()) {
    BOOST_TEST_INFO_SCOPE(expected.name);
    BOOST_REQUIRE(runs.contains(expected.name));
    check_results(results_of(runs.at(expected.name), expected), expected);
  }
}

TENON_BACKEND_TEST(pytorch, science_under_vmap) {
  const std::map<std::string, Run> runs = science_runs();
  for (const Case& expected : read_cases()) {
    // The optimizers' cases call `backward`, and have no gradients to give.
    if (!runs.contains(expected.name) || !expected.upstream.defined()) continue;
    BOOST_TEST_INFO_SCOPE(expected.name);
    const auto run = [&](const TensorList& x) {
      TensorList variables;
      std::ranges::copy_if(x, std::back_inserter(variables), &Tensor::requires_grad);
      TensorList results{runs.at(expected.name)({x.data(), x.size()})};
      const std::vector<Tensor> gradients =
          grad(results[0], variables, {.grad_outputs = {expected.upstream}, .allow_unused = true});
      for (std::size_t i = 0; i < gradients.size(); ++i)
        results.push_back(gradients[i].defined() ? gradients[i] : zeros_like(variables[i]));
      return results;
    };
    for (std::size_t mapped = 0; mapped < expected.inputs.size(); ++mapped) {
      TensorList inputs = expected.inputs;
      inputs[mapped] = stack({inputs[mapped], inputs[mapped]});
      VmapOptions options{.in_dims = std::vector<std::optional<std::int64_t>>(inputs.size())};
      options.in_dims[mapped] = 0;
      std::vector<Tensor> results = detail::run_vmap(run, inputs, options);
      for (Tensor& result : results) result = result.select(0, 1);
      check_results(results, expected);
    }
  }
}

TENON_BACKEND_TEST(pytorch, compiled) {
  const std::map<std::string, Run> runs = runs_by_name();
  for (const Case& expected : read_cases()) {
    // These change their inputs.
    if (expected.name.starts_with("train:")) continue;
    BOOST_TEST_INFO_SCOPE(expected.name);
    const auto step = compile([&] { return results_of(runs.at(expected.name), expected); });
    for (int call = 0; call < 2; ++call) check_results(step(), expected);
  }
}

TENON_TEST(pytorch, every_anchored_row_has_a_case) {
  const std::vector<std::string> lines = fixture_lines("pytorch_values.txt");
  for (const OpRow& row : op_rows()) {
    if (row.is_anchored)
      BOOST_CHECK_MESSAGE(std::ranges::count(lines, "case " + row.name) > 0, row.name << " has no case");
  }
}

TENON_BACKEND_TEST(pytorch, promotion) {
  for (const std::string& line : fixture_lines("pytorch_promotion.txt")) {
    BOOST_TEST_INFO_SCOPE(line);
    std::istringstream fields(line);
    const Tensor a = ones({1}, {next_dtype(fields)});
    const Tensor b = ones({1}, {next_dtype(fields)});
    const DType common = next_dtype(fields);
    BOOST_CHECK_EQUAL(promote_types(a.dtype(), b.dtype()), common);
    for (const Tensor& result : {a * b, where(tensor(true), a, b), cat({a, b})[1]}) {
      BOOST_CHECK_EQUAL(result.dtype(), common);
      check_values(result, {1});
    }
    BOOST_CHECK_EQUAL((a * b[0]).dtype(), next_dtype(fields));
    BOOST_CHECK_EQUAL((a[0] * b[0]).dtype(), next_dtype(fields));
  }
}

TENON_BACKEND_TEST(pytorch, numbers_bring_only_their_kind) {
  for (const DType dtype : all_dtypes) {
    for (const Tensor& x : {ones({1}, {dtype}), ones({}, {dtype})}) {
      BOOST_CHECK_EQUAL((x * true).dtype(), dtype);
      BOOST_CHECK_EQUAL((2 * x).dtype(), dtype == bool_ ? int64 : dtype);
      BOOST_CHECK_EQUAL((x * 2.5).dtype(), is_floating_point(dtype) ? dtype : float32);
    }
  }
  // The number is not rounded to the tensor's dtype first.
  check_values(tensor({0x1p-10}, {float16}) * 0x1p20, {1024}, exact);
  check_values(tensor({1}, {float64}) * 0.1, {0.1}, exact);
  check_values(tensor({1, 2}) < 1.5, {1, 0});
  check_values(tensor({255}, {uint8}) == -1, {0});
  // Except in a comparison of halves, where it must equal the element that was made from it.
  check_values(tensor({0.1}, {float16}) == 0.1, {1});
}

}  // namespace
}  // namespace tenon::test
