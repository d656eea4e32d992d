// Compares tensors within tolerances, and words the differences.

#include "tests/support/checks.hpp"

#include <tenon/ops/complex.hpp>
#include <tenon/ops/creation.hpp>

#include <boost/core/demangle.hpp>
#include <boost/test/unit_test.hpp>
#include <cmath>
#include <sstream>

namespace tenon::test {
namespace {

/// An empty `problem` passes.
void report(const std::string& problem, const Where& where) {
  BOOST_CHECK_MESSAGE(problem.empty(), where.file_name() << ":" << where.line() << ": " << problem);
}

bool is_close(double actual, double expected, Tolerance tolerance) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (std::isinf(expected)) return actual == expected;
  return std::abs(actual - expected) <= tolerance.absolute + tolerance.relative * std::abs(expected);
}

std::string first_difference(const Array& actual, const Array& expected, Tolerance tolerance) {
  if (actual.shape != expected.shape) return "shape " + to_string(actual.shape) + ", not " + to_string(expected.shape);
  for (std::size_t i = 0; i < expected.values.size(); ++i) {
    if (is_close(actual.values[i], expected.values[i], tolerance)) continue;
    std::ostringstream text;
    text.precision(15);
    text << "element " << i << " of " << actual.shape << " is " << actual.values[i] << ", not " << expected.values[i];
    return text.str();
  }
  return "";
}

}  // namespace

Tolerance tolerance_of(DType dtype) {
  switch (dtype) {
    case float16: return within(2e-3);
    case bfloat16: return within(1.6e-2);
    case float32: return within(1e-5);
    case float64: return within(1e-12);
    default: return exact;
  }
}

void check_close(const Array& actual, const Array& expected, Tolerance tolerance, Where where) {
  report(first_difference(actual, expected, tolerance), where);
}

void check_close(const Tensor& actual, const Array& expected, std::optional<Tolerance> tolerance, Where where) {
  if (!actual.defined()) return report("the tensor is undefined", where);
  check_close(to_array(actual), expected, tolerance.value_or(tolerance_of(actual.dtype())), where);
}

void check_close(const Tensor& actual, const Tensor& expected, std::optional<Tolerance> tolerance, Where where) {
  if (actual.defined() && actual.is_complex() && expected.is_complex()) {
    return check_close(view_as_real(actual), view_as_real(expected), tolerance, where);
  }
  check_close(actual, to_array(expected), tolerance, where);
}

void check_values(const Tensor& actual, const Line& expected, std::optional<Tolerance> tolerance, Where where) {
  const bool same_count = actual.defined() && actual.numel() == std::ssize(expected);
  check_close(actual, Array{same_count ? actual.shape() : Shape{expected.size()}, expected}, tolerance, where);
}

void check_mentions(const std::string& text, const Words& words, Where where) {
  std::ostringstream problem;
  for (const std::string& word : words) {
    if (text.find(word) == std::string::npos) problem << "no '" << word << "' in \"" << text << "\". ";
  }
  report(problem.str(), where);
}

void check_throws(const std::type_info& type, const std::function<void()>& action, const Words& words, Where where) {
  const std::string wanted = "expected " + boost::core::demangle(type.name());
  try {
    action();
  } catch (const std::exception& error) {
    if (typeid(error) == type) return check_mentions(error.what(), words, where);
    return report(wanted + ", got " + boost::core::demangle(typeid(error).name()) + ": " + error.what(), where);
  }
  report(wanted + ", but nothing was thrown", where);
}

Tensor leaf(const Line& values, const Shape& shape) { return tensor(values, shape, {.requires_grad = true}); }

}  // namespace tenon::test
