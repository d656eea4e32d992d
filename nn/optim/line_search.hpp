#pragma once

// Finds a step length that meets the strong Wolfe conditions.

#include <tenon/tensor.hpp>

#include <functional>

namespace tenon::detail {

/// The function at one step length along a line.
struct LinePoint {
  double length = 0;
  double loss = 0;
  double slope = 0;
  Tensor gradient{};
};

struct LineSearchLimits {
  std::int64_t evaluations;
  double resolution;  ///< Lengths that differ by less are the same.
};

/// If the limits come first, it gives the best point so far, which may be `start`. A point that is not finite counts as
/// too far.
LinePoint strong_wolfe_search(const std::function<LinePoint(double length)>& evaluate, const LinePoint& start,
                              double first_length, const LineSearchLimits& limits);

}  // namespace tenon::detail
