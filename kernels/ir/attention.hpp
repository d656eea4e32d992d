#pragma once

// Where the operands of attention and of its backward lie in a launch.

#include "kernels/ir/loop_nest.hpp"

namespace tenon::detail {

/// Positions count the inputs, then the outputs. Those of absent operands mean nothing.
struct AttentionOperands {
  explicit AttentionOperands(const Op& op)
      : is_backward(op.kind == OpKind::AttentionBackward),
        has_score_gradient(op.outputs.size() == 4),
        result(is_backward ? 3 : op.inputs.size()),
        mask(is_backward ? 6 : 3),
        query_seeds(op.inputs.size() - 2),
        query_gradient(op.inputs.size()) {}

  bool is_backward;
  bool has_score_gradient;
  static constexpr std::size_t query = 0;
  static constexpr std::size_t key = 1;
  static constexpr std::size_t value = 2;
  static constexpr std::size_t result_gradient = 5;
  std::size_t result;
  std::size_t statistics = result + 1;
  std::size_t mask;
  std::size_t query_seeds;
  std::size_t key_seeds = query_seeds + 1;
  std::size_t query_gradient;
  std::size_t key_gradient = query_gradient + 1;
  std::size_t value_gradient = query_gradient + 2;
  std::size_t score_gradient = query_gradient + 3;
};

/// An axis of one element may have any stride, and is broadcast.
inline std::int64_t step_along(const Operand& operand, std::size_t axis) {
  return operand.shape[axis] > 1 ? operand.strides[axis] : 0;
}

}  // namespace tenon::detail
