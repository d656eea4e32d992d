#pragma once

// The options and allocation that all factory functions share.

#include "ops/elementwise.hpp"

namespace tenon::detail {

/// A tensor about to be made, with its options checked and their defaults filled in.
class NewTensor {
 public:
  NewTensor(const char* op, const Shape& shape, const TensorOptions& options,
            DType default_dtype = get_default_dtype());
  /// With the shape and memory order of `like`, and by default its dtype and device.
  NewTensor(const char* op, const Tensor& like, const TensorOptions& options);

  const Shape& shape() const noexcept { return domain_.shape; }
  DType dtype() const noexcept { return domain_.dtype; }

  Tensor uninitialized() const;
  Tensor filled_with(Scalar value) const;
  Tensor copied_from(const void* values, DType dtype) const;
  Tensor computed(const Formula& formula, DType operand_dtype, const Operands& operands) const;

  /// For a complex one: the real tensor of its parts, and the way back from that.
  NewTensor parts() const;
  Tensor from_parts(const Tensor& parts) const;

 private:
  Tensor finished(const Tensor& x) const;

  const char* op_;
  Domain domain_;
  Strides strides_;
  bool requires_grad_;
};

}  // namespace tenon::detail
