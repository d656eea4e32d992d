#pragma once

// The pixels under one row of a convolution's window can be one pixel with that many times the channels, which a
// backend may ask for. No pixel then meets a tap that is not its own, so an infinity or NaN spoils only the outputs
// whose window holds it.

#include "ops/images.hpp"

namespace tenon::detail {

struct ConvOperands {
  Tensor images;
  Tensor weight;
  Window window;
};

/// `given`, or operands with a window one pixel wide that give the same result, by differentiable ops.
ConvOperands as_the_backend_wants(const ConvOperands& given, const Shape& result);

}  // namespace tenon::detail
