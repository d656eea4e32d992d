#pragma once

// Weighted sums of a few neighbours along an axis, which is what resampling an image comes down to.

#include <tenon/tensor.hpp>

namespace tenon::detail {

/// Output `j` is the sum over `t` of `weights[j][t]` times the element at `indices[j][t]`. Neither has a gradient.
/// A tap whose weight is 0 does not count, and its index never decreases with `j`.
struct Taps {
  Tensor indices;
  Tensor weights{};  ///< Undefined for one tap that copies.
};

/// Whether the session's device takes images of this dtype through taps in one kernel.
bool has_resampling_kernel(DType dtype);

/// By that kernel. `rows`, if given, are for the axis before.
Tensor resampled(const char* op, const Tensor& x, std::int64_t axis, const Taps& columns, const Taps* rows = nullptr);

/// By a gather for each of one, two or four taps, and a map.
Tensor blended_taps(const Tensor& x, std::int64_t axis, const Taps& taps);
/// By one gather and a sum.
Tensor summed_taps(const Tensor& x, std::int64_t axis, const Taps& taps);

}  // namespace tenon::detail
