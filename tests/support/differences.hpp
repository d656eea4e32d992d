#pragma once

// Finite differences, to check gradients against.

#include "tests/support/array.hpp"

namespace tenon::test {

inline constexpr double difference_step = 1e-6;

/// The sum of `a * b`.
double inner_product(const Array& a, const Array& b);

/// The gradient of `loss` for input number `which`, by central differences. It is NaN wherever the slopes on the two
/// sides disagree: what to give at a kink is a convention, which the values from PyTorch cover.
Array numeric_gradient(const std::function<double(Arrays)>& loss, Arrays inputs, std::size_t which);

}  // namespace tenon::test
