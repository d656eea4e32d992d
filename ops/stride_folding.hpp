#pragma once

// Matrix units take several channels at a time, so a network's first convolution, over three colours, leaves them
// mostly idle. If it has a stride, the pixels under one row of the window can be one pixel with that many times the
// channels. No pixel then meets a tap that is not its own, so an infinity or NaN spoils only the outputs whose window
// holds it.

#include "ops/images.hpp"

namespace tenon::detail {

struct ConvOperands {
  Tensor images;
  Tensor weight;
  Window window;
};

bool pays_to_fold_strides(const ConvOperands& given, const Shape& result);
/// Operands with a window one pixel wide that give the same result, by differentiable ops.
ConvOperands with_folded_strides(const ConvOperands& given, const Shape& result);

}  // namespace tenon::detail
