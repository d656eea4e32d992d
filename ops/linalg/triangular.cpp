// Triangular systems, and the Cholesky factorisation.

#include "ops/linalg/routines.hpp"

namespace tenon {

using namespace detail;

namespace {

constexpr const char* triangular_op = "linalg::solve_triangular";

Tensor substituted(const Tensor& a, const Tensor& b, bool upper, bool unit_diagonal) {
  const bool transposed = !a.is_contiguous() && a.mT().is_contiguous();
  return run_solver(triangular_op, {LinalgRoutine::TriangularSolve, upper != transposed, transposed, unit_diagonal},
                    {transposed ? a.mT() : a}, b);
}

TensorList cholesky_backward(const CustomOp::Context& context) {
  const Tensor transposed = context.outputs[0].mT();
  const Tensor lower = tril(matmul(transposed, context.grad_outputs[0]));
  const Tensor half = triangular_solution(transposed, (lower + tril(lower, -1).mT()) / 2, true);
  return {triangular_solution(transposed, half.mT(), true)};
}

linalg::Checked cholesky_factor(const char* op, const Tensor& given, bool upper) {
  const Tensor a = as_square_matrices(op, given);
  const Tensor lower = upper ? a.mT() : a;
  const TensorList results = run_routine(op, {LinalgRoutine::Cholesky}, batch_shape_of(a), {lower},
                                         {{{a.size(-1), a.size(-1)}, a.dtype()}, {{}, int32}});
  const Tensor factor = with_backward(op, {lower}, {results[0]}, cholesky_backward)[0];
  return {upper ? factor.mT() : factor, results[1]};
}

}  // namespace

Tensor detail::triangular_solution(const Tensor& a, const Tensor& b, bool upper, bool unit_diagonal) {
  const auto backward = [=](const CustomOp::Context& context) {
    const Tensor for_b = triangular_solution(context.inputs[0].mT(), context.grad_outputs[0], !upper, unit_diagonal);
    TensorList gradients{Tensor(), sum_to(for_b, context.inputs[1].shape())};
    if (context.needs_input_grad[0]) {
      const Tensor whole = -sum_to(matmul(for_b, context.outputs[0].mT()), context.inputs[0].shape());
      gradients[0] = upper ? triu(whole, unit_diagonal ? 1 : 0) : tril(whole, unit_diagonal ? -1 : 0);
    }
    return gradients;
  };
  return with_backward(triangular_op, {a, b}, {substituted(a.detach(), b.detach(), upper, unit_diagonal)}, backward)[0];
}

Tensor linalg::solve_triangular(const Tensor& a, const Tensor& b, const SolveTriangularOptions& options) {
  const Tensor matrices = as_square_matrices(triangular_op, a);
  const Tensor sides = as_right_side(triangular_op, matrices, b, options.left);
  if (options.left) return triangular_solution(matrices, sides, options.upper, options.unitriangular);
  return triangular_solution(matrices.mT(), sides.mT(), !options.upper, options.unitriangular).mT();
}

linalg::Checked linalg::cholesky_ex(const Tensor& a, const CholeskyOptions& options) {
  return cholesky_factor("linalg::cholesky_ex", a, options.upper);
}

Tensor linalg::cholesky(const Tensor& a, const CholeskyOptions& options) {
  static constexpr const char* fault = "linalg::cholesky: the matrix is not positive definite at batch index ";
  const auto [factor, info] = cholesky_factor("linalg::cholesky", a, options.upper);
  return unless_failed<fault>(info, factor);
}

Tensor linalg::cholesky_solve(const Tensor& b, const Tensor& factor, const CholeskyOptions& options) {
  const char* const op = "linalg::cholesky_solve";
  const Tensor matrices = as_square_matrices(op, factor);
  const Tensor lower = options.upper ? matrices.mT() : matrices;
  return triangular_solution(lower.mT(), triangular_solution(lower, as_right_side(op, lower, b), false), true);
}

}  // namespace tenon
