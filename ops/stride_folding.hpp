#pragma once

// Matrix units take channels eight at a time, so a network's first convolution, over three colours, leaves them mostly
// idle. If it has a stride, each block of stride x stride pixels can be one pixel with that many times the channels.

#include "ops/images.hpp"

namespace tenon::detail {

struct ConvOperands {
  Tensor images;
  Tensor weight;
  Window window;
};

bool pays_to_fold_strides(const ConvOperands& given, const Shape& result);
/// Operands with stride 1 that give the same result, by differentiable ops.
ConvOperands with_folded_strides(const ConvOperands& given, const Shape& result);

}  // namespace tenon::detail
