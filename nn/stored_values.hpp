#pragma once

// Values for a state dict that stay in their file until they are copied into place.

#include "io/stored_tensor.hpp"

#include <unordered_map>

namespace tenon::detail {

class StoredValues {
 public:
  /// A tensor of the stored shape and dtype that takes no memory, and whose elements are all `fill`.
  Tensor stand_in(const StoredTensor& stored, bool fill = false);
  /// What `value` stands for, or null if it is an ordinary tensor.
  const StoredTensor* find(const Tensor& value) const;

 private:
  std::unordered_map<const TensorImpl*, std::pair<Tensor, StoredTensor>> stand_ins_;
};

/// As `dtype`, and bit for bit. The shapes are equal.
bool store_same_values(const StoredTensor& a, const StoredTensor& b, DType dtype);
/// Reads to the end whatever could still prove damaged, so that the error comes before any target changes.
void verify_stored(std::span<const StoredCopy> copies);

}  // namespace tenon::detail
