// Brackets a minimum by extrapolating, and narrows the bracket by cubic interpolation.

#include "nn/optim/line_search.hpp"

#include <algorithm>
#include <cmath>

namespace tenon::detail {

namespace {

constexpr double sufficient_decrease = 1e-4;
constexpr double sufficient_flattening = 0.9;

/// The minimum within the bounds of the cubic through two points, or the middle if it has none.
double cubic_minimum(const LinePoint& a, const LinePoint& b, double low, double high) {
  const double mixed = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length);
  const double root = std::copysign(std::sqrt(mixed * mixed - a.slope * b.slope), b.length - a.length);
  const double length = b.length - (b.length - a.length) * (b.slope + root - mixed) / (b.slope - a.slope + 2 * root);
  return std::isfinite(length) ? std::clamp(length, low, high) : (low + high) / 2;
}

}  // namespace

LinePoint strong_wolfe_search(const std::function<LinePoint(double)>& evaluate, const LinePoint& start,
                              double first_length, const LineSearchLimits& limits) {
  LinePoint best = start;
  std::optional<LinePoint> other_end;  // A minimum lies between it and the best point.
  double length = first_length;
  for (std::int64_t count = 0; count < limits.evaluations; ++count) {
    const LinePoint point = evaluate(length);
    const LinePoint previous = best;
    const bool is_finite = std::isfinite(point.loss) && std::isfinite(point.slope);
    if (!is_finite || point.loss > start.loss + sufficient_decrease * length * start.slope || point.loss > best.loss) {
      other_end = point;
    } else {
      best = point;
      if (std::abs(point.slope) <= -sufficient_flattening * start.slope) break;
      if (point.slope * (other_end ? other_end->length - length : 1) >= 0) other_end = previous;
    }
    if (!other_end) {
      length = cubic_minimum(previous, best, length + 0.01 * (length - previous.length), 10 * length);
      continue;
    }
    const double low = std::min(best.length, other_end->length);
    const double width = std::abs(best.length - other_end->length);
    if (width < limits.resolution) break;
    // The margins make the bracket shrink every time.
    length = cubic_minimum(best, *other_end, low + 0.1 * width, low + 0.9 * width);
  }
  return best;
}

}  // namespace tenon::detail
