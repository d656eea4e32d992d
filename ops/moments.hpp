#pragma once

#include "autograd/expr.hpp"

namespace tenon::detail {

struct Moments {
  Expr mean;
  Expr variance;  ///< Biased.
};

/// Of each row, in one pass and in float64. Measured from the row's `first` element, the variance loses at most
/// `count` roundings to cancellation. All three arguments are symbols.
inline Moments moments_in_one_pass(const Expr& x, const Expr& first, const Expr& count) {
  const Expr origin = where(isfinite(per_row(first)), per_row(first), 0);
  const Expr distance = as_kind(x, Kind::Wide) - origin;
  const Expr offset = row_sum(distance) / per_row(count, Kind::Wide);
  return {origin + offset, maximum(row_sum(square(distance)) / per_row(count, Kind::Wide) - square(offset), 0)};
}

}  // namespace tenon::detail
