// Runs every row of the op table against its reference, across dtypes, layouts, sizes and backends.

#include "tests/ops/op_table.hpp"
#include "tests/support/differences.hpp"
#include "tests/support/scopes.hpp"
#include "tests/support/test.hpp"
#include "tests/support/test_backend.hpp"

#include <cmath>
#include <map>

namespace tenon::test {
namespace {

constexpr int64_t long_size = 1031;  // A prime past the tiles and blocks of every backend.
constexpr double difference_error = 1e-7;

/// A sum that cancels is only as exact as its terms, so the largest element sets the scale.
Tolerance scaled_to(const Array& expected, double error) {
  double largest = 1;
  for (const double value : expected.values)
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  return {.absolute = error * largest};
}

void check_result(const Sample& sample, bool is_long = false) {
  const std::vector<Tensor> inputs = sample.tensors();
  const Tensor result = sample.run(inputs);
  const DType dtype = sample.row.result_dtype(sample.dtype);
  const Array expected = mapped(sample.row.reference(sample.arrays), [&](double x) { return round_to(dtype, x); });
  BOOST_CHECK_EQUAL(result.dtype(), dtype);
  BOOST_CHECK_EQUAL(result.device(), DeviceSession::current().device());
  check_close(result, expected, is_long ? scaled_to(expected, tolerance_of(dtype).absolute) : tolerance_of(dtype));
  for (std::size_t i = 0; i < inputs.size(); ++i) check_close(inputs[i], sample.arrays[i], exact);
}

/// One for each of `inputs`, with zeros where the output does not depend on it.
std::vector<Tensor> gradients(const Tensor& output, const Tensor& upstream, Tensors inputs, bool create_graph) {
  TensorList wanted;
  for (const Tensor& input : inputs) {
    if (input.requires_grad()) wanted.push_back(input);
  }
  std::vector<Tensor> found(wanted.size());
  if (output.requires_grad()) {
    found = grad(output, wanted, {.grad_outputs = {upstream}, .create_graph = create_graph, .allow_unused = true});
  }
  std::vector<Tensor> all;
  auto next = found.begin();
  for (const Tensor& input : inputs) {
    const Tensor gradient = input.requires_grad() ? *next++ : Tensor();
    all.push_back(gradient.defined() ? gradient : zeros_like(input));
  }
  return all;
}

Array weights_for(const Shape& shape, const Sample& sample, unsigned seed) {
  std::mt19937 random(seed);
  const Array weights = random_array(shape, random, -1, 1);
  return representable(mapped(weights, [&](double x) { return round_to(sample.dtype, x); }), sample.layout);
}

void check_first_derivatives(const Sample& sample) {
  const std::vector<Tensor> inputs = sample.tensors(true);
  const Tensor result = sample.run(inputs);
  const Array upstream = weights_for(result.shape(), sample, 1);
  const auto loss = [&](Arrays x) { return inner_product(sample.row.reference(x), upstream); };
  const auto found = gradients(result, lay_out(upstream, sample.dtype, sample.layout), inputs, false);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!sample.is_differentiable(i)) continue;
    BOOST_TEST_INFO_SCOPE("gradient of input " << i);
    BOOST_CHECK_EQUAL(found[i].dtype(), sample.dtype);
    BOOST_REQUIRE_EQUAL(found[i].shape(), inputs[i].shape());
    const Array actual = to_array(found[i]);
    const Array expected = zipped(numeric_gradient(loss, sample.arrays, i), actual, [](double numeric, double given) {
      return std::isnan(numeric) && std::isfinite(given) ? given : numeric;  // At a kink, any finite slope will do.
    });
    check_close(actual, expected, scaled_to(expected, std::max(difference_error, tolerance_of(sample.dtype).absolute)));
  }
}

/// The first derivatives being right, their differences along a direction must give the Hessian times it; and the
/// differences of the result must give their derivative for the upstream gradient.
void check_second_derivatives(const Sample& sample) {
  std::vector<Tensor> inputs = sample.tensors(true);
  const Tensor result = sample.run(inputs);
  if (!result.requires_grad()) return;
  const Tensor upstream = to_tensor(weights_for(result.shape(), sample, 1)).requires_grad_();
  const std::vector<Tensor> first = gradients(result, upstream, inputs, true);

  Sample ahead = sample;
  Sample behind = sample;
  Tensor projected = zeros({}, {.dtype = float64});
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!sample.is_differentiable(i)) continue;
    const Array direction = weights_for(inputs[i].shape(), sample, 2 + i);
    projected = projected + sum(first[i] * to_tensor(direction));
    ahead.arrays[i] = zipped(sample.arrays[i], direction, [](double x, double v) { return x + difference_step * v; });
    behind.arrays[i] = zipped(sample.arrays[i], direction, [](double x, double v) { return x - difference_step * v; });
  }
  const auto gradients_and_result = [&](const Sample& moved) {
    const std::vector<Tensor> x = moved.tensors(true);
    const Tensor y = moved.run(x);
    std::vector<Tensor> all = gradients(y, upstream.detach(), x, false);
    all.push_back(y);
    return all;
  };
  const std::vector<Tensor> right = gradients_and_result(ahead);
  const std::vector<Tensor> left = gradients_and_result(behind);
  inputs.push_back(upstream);
  const std::vector<Tensor> second = gradients(projected, ones_like(projected), inputs, false);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    BOOST_TEST_INFO_SCOPE("second derivative for input " << i);
    const Array expected =
        zipped(to_array(right[i]), to_array(left[i]), [](double a, double b) { return (a - b) / 2 / difference_step; });
    check_close(second[i], expected, scaled_to(expected, difference_error));
  }
}

void check_sample(const OpRow& row, DType dtype, Layout layout, std::optional<int64_t> free_size = batch) {
  BOOST_TEST_INFO_SCOPE(row.name << ", " << dtype << ", " << name_of(layout) << ", "
                                 << (free_size ? "batch " + std::to_string(*free_size) : "0-d"));
  const Sample sample(row, dtype, layout, free_size);
  if (!row.takes(dtype)) return TENON_CHECK_THROWS(DTypeError, sample.run(sample.tensors()), to_string(dtype));
  if (free_size == 0 && row.traits.refuses_empty) {
    return TENON_CHECK_THROWS(ShapeError, sample.run(sample.tensors()), row.op());
  }
  try {
    check_result(sample, free_size == long_size);
    if (!is_floating_point(dtype) || free_size == long_size) return;
    if (dtype == float64 || layout == Layout::Contiguous) check_first_derivatives(sample);
    if (dtype == float64 && free_size != 0) check_second_derivatives(sample);
  } catch (const Error& error) {
    BOOST_ERROR(error.what());
  }
}

DType widest_dtype(const OpRow& row) { return row.takes(float64) ? float64 : int64; }

void check_row(const OpRow& row) {
  for (const DType dtype : all_dtypes) {
    for (const Layout layout : all_layouts) {
      if (row.takes(dtype) || layout == Layout::Contiguous) check_sample(row, dtype, layout);
    }
    if (row.traits.zero_dim) check_sample(row, dtype, Layout::Contiguous, std::nullopt);
  }
  for (const int64_t size : {0, 1}) check_sample(row, widest_dtype(row), Layout::Contiguous, size);
  for (const Layout layout : {Layout::Contiguous, Layout::Transposed}) {
    if (row.takes(float32)) check_sample(row, float32, layout, long_size);
  }
}

using Rows = std::vector<const OpRow*>;

void check_with_refusals(const Rows& rows, const OpKinds& refused, bool strict) {
  const CapturedLog warnings;
  run_in_session(TestDevice({.refused = refused}).device, {.strict = strict}, [&](DeviceSession& /*session*/) {
    for (const OpRow* row : rows) {
      check_sample(*row, widest_dtype(*row), Layout::Sliced);
      check_sample(*row, bfloat16, Layout::Contiguous);
    }
  });
}

void add_parity_tests() {
  std::map<std::string, Rows> by_op;
  std::map<std::string, Rows> by_family;
  for (const OpRow& row : op_rows()) {
    by_op[row.family + "/" + (row.name.starts_with("operator") ? "operators" : row.op())].push_back(&row);
    by_family[row.family].push_back(&row);
  }
  for (const auto& [path, rows] : by_op) {
    add_backend_test(path, [rows = rows](DeviceSession& /*session*/) {
      for (const OpRow* row : rows) check_row(*row);
    });
  }
  for (const auto& [family, rows] : by_family) {
    add_test("primitives_only/" + family, [rows = rows] { check_with_refusals(rows, composite_kinds(), true); });
    add_test("no_kernels/" + family, [rows = rows] { check_with_refusals(rows, all_kinds(), false); });
  }
}

const bool parity_tests_added = add_tests_from(add_parity_tests);

}  // namespace
}  // namespace tenon::test
