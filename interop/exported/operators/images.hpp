#pragma once

// The image ops that their backward forms run again, on other tensors than the call's own.

#include "interop/exported/call.hpp"

namespace tenon::detail::exported {

/// With the arguments `stride padding dilation groups output_padding` from position 3.
Tensor convolved(const Call& c, const Tensor& x, const Tensor& weight, const Tensor& bias, bool is_transposed);
/// With the arguments `interpolation_mode padding_mode align_corners` from position 2.
Tensor sampled_on_grid(const Call& c, const Tensor& x, const Tensor& grid);

}  // namespace tenon::detail::exported
