#pragma once

// Running results of any associative op.

#include "autograd/tensor_impl.hpp"

namespace tenon::detail {

/// From the results of two neighbouring ranges, that of both.
using Combine = TensorList (*)(const TensorList& earlier, const TensorList& later);

/// Along the first axis, which all `items` share. It takes a logarithmic number of launches, and about twice the work
/// of a loop. Since it is made of ops, it is as differentiable as `combine`.
TensorList associative_scan(const TensorList& items, Combine combine);

}  // namespace tenon::detail
