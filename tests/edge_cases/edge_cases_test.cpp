// Runs the tables of edge cases on every backend.

#include "tests/edge_cases/edge_cases.hpp"

#include "tests/support/test.hpp"

namespace tenon::test {

void EdgeCase::check(Tensors results) const {
  BOOST_REQUIRE_EQUAL(results.size(), expected.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    BOOST_TEST_INFO_SCOPE(name << ", result " << i);
    check_values(results[i], expected[i], tolerance);
  }
}

const std::vector<EdgeCase>& edge_cases() {
  static const std::vector<EdgeCase> all = [] {
    std::vector<EdgeCase> cases = value_cases();
    for (const auto& more : {gradient_cases(), training_cases()}) cases.insert(cases.end(), more.begin(), more.end());
    return cases;
  }();
  return all;
}

namespace {

void add_edge_case_tests() {
  for (const EdgeCase& edge_case : edge_cases()) {
    add_backend_test("edge_cases/" + edge_case.name, [&edge_case](DeviceSession& session) {
      const std::vector<Tensor> results = edge_case.compute();
      if (has_every_kernel()) BOOST_CHECK_EQUAL(session.report().downloads.count, 0);
      edge_case.check(results);
    });
  }
}

const bool edge_case_tests_added = add_tests_from(add_edge_case_tests);

TENON_BACKEND_TEST(edge_cases, empty_mismatch) {
  TENON_CHECK_THROWS(ShapeError, matmul(zeros({2, 0}), zeros({1, 3})), "matmul", "[2, 0]", "[1, 3]");
}

TENON_BACKEND_TEST(edge_cases, bad_index) {
  for (const BadIndexCase& bad : bad_index_cases()) {
    BOOST_TEST_INFO_SCOPE(bad.words[0]);
    check_throws(typeid(IndexError), [&] { to_array(bad.compute()); }, bad.words);
    check_throws(typeid(IndexError), [&] { bad.compute(), session.synchronize(); }, bad.words);
    check_values(ones({2}) + 1, {2, 2});
  }
}

TENON_BACKEND_TEST(edge_cases, stale_input) {
  const Tensor x = leaf({1, 2}, {1, 2});
  const auto check_stale = [&](const char* op, const TensorFunction& function, bool saves_output) {
    const Tensor input = x.clone();
    const Tensor output = function(input);
    (saves_output ? output : input).detach()[0][1].add_(1);
    TENON_CHECK_THROWS(AutogradError, output.sum().backward(), op, "in place");
  };
  check_stale("sin", [](const Tensor& y) { return sin(y); }, false);
  check_stale("mul", [&](const Tensor& y) { return x * y; }, false);
  check_stale("matmul", [&](const Tensor& y) { return matmul(x.t(), y); }, false);
  check_stale("linear", [&](const Tensor& y) { return linear(y, x); }, false);
  check_stale("layer_norm", [](const Tensor& y) { return layer_norm(y, {2}); }, false);
  check_stale("tanh", [](const Tensor& y) { return tanh(y); }, true);
  check_stale("softmax", [](const Tensor& y) { return softmax(y, 1); }, true);

  const Tensor index = tensor({{0}});
  const Tensor picked = gather(x, 1, index);
  index.add_(1);
  TENON_CHECK_THROWS(AutogradError, picked.backward(), "gather", "in place");
  BOOST_CHECK(!x.grad().defined());
}

TENON_BACKEND_TEST(edge_cases, deep_graph) {
  const Tensor x = leaf({1});
  const auto chain = [&] {
    Tensor y = x;
    for (int i = 0; i < 300'000; ++i) y = y * (i % 2 == 0 ? 2.0 : 0.5);
    return y;
  };
  chain().backward();
  check_values(x.grad(), {1}, exact);
}

TENON_BACKEND_TEST(edge_cases, cycles) {
  const std::size_t baseline = session.device().pool_stats().allocated_bytes;
  {
    const Tensor x = leaf(Line(1000, 0.5));
    const Tensor y = tanh(x);
    const Tensor slope = grad(y.sum(), {x}, {.create_graph = true})[0];
    x.set_grad(slope);
    const Tensor written = softmax(y, 0).clone();
    written[Slice{1}].mul_(y[Slice{1}]);
    BOOST_CHECK_GT(session.device().pool_stats().allocated_bytes, baseline);
  }
  BOOST_CHECK_EQUAL(session.device().pool_stats().allocated_bytes, baseline);
}

}  // namespace
}  // namespace tenon::test
