#pragma once

// What the ops of linear algebra share: checks, launches, and derivatives by formula.

#include "ops/composition.hpp"
#include "ops/typing.hpp"

#include <tenon/autograd.hpp>
#include <tenon/backend/op.hpp>
#include <tenon/linalg.hpp>
#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/maps.hpp>
#include <tenon/ops/products.hpp>
#include <tenon/ops/reductions.hpp>
#include <tenon/ops/shapes.hpp>
#include <tenon/ops/views.hpp>

namespace tenon::detail {

using backend::LinalgRoutine;

/// Checks the dtype, rank and size. Under `Autocast`, the half types become float32.
Tensor as_matrices(const char* op, const Tensor& a);
Tensor as_square_matrices(const char* op, const Tensor& a);
/// Checks that `b` can stand on the right of an equation with `a`, which has been checked itself.
Tensor as_right_side(const char* op, const Tensor& a, const Tensor& b, bool left = true);
bool holds_vectors(const Tensor& a, const Tensor& b);

inline Shape batch_shape_of(const Tensor& a) { return spliced(a.shape(), a.dim() - 2, 2, {}); }
/// With the batch axes of `a`, and its dtype and device.
Tensor identity_like(const Tensor& a, std::int64_t rows, std::int64_t columns);
/// Each number of a batch, ready to scale its matrix.
inline Tensor per_matrix(const Tensor& x) { return x.unsqueeze(-1).unsqueeze(-1); }

/// One matrix's part of a result.
struct RoutineOutput {
  Shape shape;
  DType dtype;
};
/// Without history. The inputs all start with the axes of `batch`. For empty ones, matrices come out as the identity,
/// and the rest as zeros.
TensorList run_routine(const char* op, const backend::LinalgAttributes& how, const Shape& batch,
                       const TensorList& inputs, std::initializer_list<RoutineOutput> outputs);

/// For a routine that takes `factors`, the first of them matrices, and then `b`, with which their batch broadcasts.
Tensor run_solver(const char* op, const backend::LinalgAttributes& how, TensorList factors, const Tensor& b);

/// `results`, as functions of `inputs` with that `backward`.
std::vector<Tensor> with_backward(const char* op, const TensorList& inputs, const TensorList& results,
                                  const CustomOp::Backward& backward);

/// The X in A X = B for a triangle of `a`, unchecked and differentiable.
Tensor triangular_solution(const Tensor& a, const Tensor& b, bool upper, bool unit_diagonal = false);

/// `x`, which has `own_axes` after the batch. A status other than 0 is reported with `message` and its position.
template <const char* const& message>
Tensor unless_failed(const Tensor& status, const Tensor& x, std::size_t own_axes = 2) {
  static const Formula& formula = builtin(message, [](const Expr& value, const Expr& info, const Expr& position) {
    return value + checked_index(where(read_as(info, Kind::Index) == 0, 0, -1 - read_as(position, Kind::Index)), 1);
  });
  Shape shape = status.shape();
  shape.resize(shape.size() + own_axes, 1);
  return formula(Domain{x.shape(), x.dtype()}, {x, reshaped(status, shape), position_operand(shape)});
}

}  // namespace tenon::detail
