#pragma once

// Means and variances that stay right where the mean is large beside the spread.

#include "autograd/formula/expr.hpp"

namespace tenon::detail {

/// The mean is `origin + offset`. That sum is never taken: its rounding could exceed the deviations from it.
struct Moments {
  Expr origin;
  Expr offset;
  Expr variance;  ///< Biased.

  Expr deviation(const Expr& x) const { return (x - origin) - offset; }
};

/// Of each row. The first pass finds an origin near the mean, and the second measures from that. `count` is a symbol.
inline Moments moments_in_two_passes(const Expr& x, const Expr& count) {
  const Expr size = per_row(count);
  const Expr share = 1 / size;
  const Expr origin = detach(row_sum(x) * share);
  const Expr distance = x - origin;
  const Expr total = row_sum(distance);
  const Expr offset = total / size;  // Only a division is exact where all elements are equal.
  const Expr variance =
      with_gradient(maximum(row_sum(square(distance)) - total * offset, 0) * share, x,
                    [=](const Expr&, const Expr&, const Expr& g) { return (distance - offset) * (2 * g * share); });
  return {origin, offset, variance};
}

/// Of each row, from its `mean` as rounded. Only where `has_digits_to_spare`.
inline Expr squared_deviations(const Expr& x, const Expr& mean) { return row_sum(square(x - mean)); }

/// Whether rows of `count` elements can do without an offset, which is faster: beside bfloat16, float32 has 16 bits
/// to spare, so it sums that many nearly equal elements exactly.
inline bool has_digits_to_spare(DType dtype, std::int64_t count) { return dtype == bfloat16 && count <= 1 << 15; }

/// Of each row, in one pass and in float64. Measured from an `origin` that is one of the row's elements, the variance
/// loses at most `count` roundings to cancellation. `x` and `count` are symbols.
inline Moments moments_in_one_pass(const Expr& x, const Expr& origin, const Expr& count) {
  const Expr distance = as_kind(x, Kind::Wide) - origin;
  const Expr share = 1 / per_row(count, Kind::Wide);
  const Expr offset = row_sum(distance) * share;
  return {origin, offset, maximum(row_sum(square(distance)) * share - square(offset), 0)};
}

}  // namespace tenon::detail
