#pragma once

// Pads a large product with zeros where its sizes would keep it from a device's fast kernels, as a vocabulary of 50,257
// does.

#include "runtime/view.hpp"

#include <tenon/tensor.hpp>

#include <optional>

namespace tenon::detail {

struct ProductPadding {
  /// Empty unless the copies pay. `left` and `right` are stacks of matrices, and `shape` is their product's.
  static std::optional<ProductPadding> of(const View& left, const View& right, const Shape& shape);

  std::int64_t depth;
  std::int64_t columns;
  bool copies_left;
  bool copies_right;
};

/// A contiguous copy of `x`, of which each axis is cut or padded with zeros at its end. Its gradient is the way back.
Tensor cut_or_padded(const Tensor& x, const Shape& shape);

}  // namespace tenon::detail
