// The functions that no backend has, as expressions. They compute in float64.

#include "autograd/formula/expr.hpp"

#include <limits>
#include <numbers>

namespace tenon {

using detail::as_kind;
using detail::Kind;

Expr digamma(const Expr& x) {
  constexpr double pi = std::numbers::pi;
  constexpr int shift = 10;
  const Expr wide = as_kind(x, Kind::Wide);
  const Expr is_mirrored = wide < 0;
  const Expr positive = where(is_mirrored, 1 - wide, wide);
  // The asymptotic series holds from `shift` on, and the recurrence leads back from there.
  const Expr large = positive + shift;
  const Expr small = 1 / (large * large);
  Expr series = 0;
  for (const double term : {1.0 / 12, -691.0 / 32760, 1.0 / 132, -1.0 / 240, 1.0 / 252, -1.0 / 120, 1.0 / 12}) {
    series = (series + term) * small;
  }
  Expr value = log(large) - 0.5 / large - series;
  for (int step = shift - 1; step > 0; --step) value = value - 1 / (positive + step);
  const Expr fraction = where(is_mirrored, wide - round(wide), 0.25);
  const Expr reflection = where(fraction == 0, std::numeric_limits<double>::quiet_NaN(), pi / tan(pi * fraction));
  return as_kind(value - 1 / positive - where(is_mirrored, reflection, 0), Kind::Value);
}

Expr erfinv(const Expr& x) {
  constexpr double half_root_pi = 0.5 / std::numbers::inv_sqrtpi;
  constexpr double fit = 0.147;
  const Expr size = abs(as_kind(x, Kind::Wide));
  // Winitzki's approximation has three digits, and each of Halley's steps triples them.
  const Expr tail = log1p(-(size * size));
  const Expr centre = 2 / (std::numbers::pi * fit) + tail / 2;
  Expr root = sqrt(-tail / fit / (sqrt(centre * centre - tail / fit) + centre));
  for (int step = 0; step < 3; ++step) {
    const Expr excess = where(size < 0.5, erf(root) - size, (1 - size) - erfc(root));
    const Expr newton = excess * half_root_pi * exp(root * root);
    root = root - newton / (1 + root * newton);
  }
  const Expr magnitude = as_kind(where(size == 1, std::numeric_limits<double>::infinity(), root), Kind::Value);
  return with_gradient(where(x == 0, x, sign(x) * magnitude), x,
                       [](const Expr&, const Expr& y, const Expr& g) { return g * (half_root_pi * exp(y * y)); });
}

}  // namespace tenon
