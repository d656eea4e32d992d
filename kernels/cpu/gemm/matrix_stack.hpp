#pragma once

// Where the matrices of an op's operands start.

#include "kernels/ir/loop_nest.hpp"

namespace tenon::detail::cpu {

/// All but the last two axes of an op. For a single matrix it allocates nothing.
class MatrixStack {
 public:
  explicit MatrixStack(const Op& op) : shape_(op.shape) {
    shape_.resize(op.shape.size() - 2);
    if (element_count(shape_) == 1) return;
    for (std::size_t i = 0; i < argument_count(op); ++i) strides_.push_back(operand_at(op, i).strides);
  }

  /// In elements.
  std::int64_t start(std::size_t operand, std::int64_t matrix) const {
    return matrix == 0 ? 0 : offset_at(matrix, shape_, strides_[operand], shape_.size());
  }

 private:
  Shape shape_;
  std::vector<Strides> strides_;
};

}  // namespace tenon::detail::cpu
