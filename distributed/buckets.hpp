#pragma once

// Many small tensors travel faster as one.

#include "distributed/call.hpp"

namespace tenon::detail {

struct Bucket {
  DType dtype = float32;
  std::int64_t count = 0;                ///< Of all elements.
  std::vector<nn::NamedTensor> members;  ///< They lie one after another.
  std::string contents;                  ///< `4.bias to 0.weight`.

  /// For each member, its part of `flat`, with the shape of its `real_parts`.
  std::vector<Tensor> slots(const Tensor& flat) const;
};

/// Fills buckets in the order given, with tensors of one `travel_type(dtype)` in each. Empty tensors are left out.
std::vector<Bucket> into_buckets(const std::vector<nn::NamedTensor>& tensors, double cap_mb,
                                 DType (*travel_type)(DType));

}  // namespace tenon::detail
