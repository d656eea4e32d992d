#pragma once

// The weights of cubic convolution, for interpolation and sampling.

#include "ops/elementwise.hpp"

#include <array>

#include <tenon/ops/maps.hpp>

namespace tenon::detail {

/// Of the pixels at -1, 0, 1 and 2, for a point `share` of the way from 0 to 1. They are Keys' with a = -0.75.
inline std::array<Tensor, 4> cubic_weights(const Tensor& share) {
  constexpr double a = -0.75;
  static const Formula& near = builtin("bicubic", [](const Expr& x) { return ((a + 2) * x - (a + 3)) * x * x + 1; });
  static const Formula& far = builtin("bicubic", [](const Expr& x) { return a * x * square(1 - x); });
  const Tensor rest = 1 - share;
  const auto weight = [](const Formula& formula, const Tensor& x) { return map(formula, Gives::Floating, {x}); };
  return {weight(far, share), weight(near, share), weight(near, rest), weight(far, rest)};
}

}  // namespace tenon::detail
