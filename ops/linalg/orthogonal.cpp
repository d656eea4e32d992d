// The decompositions with orthogonal factors: QR, eigenvectors and singular vectors.

#include "ops/linalg/routines.hpp"

namespace tenon::linalg {

using namespace detail;

namespace {

/// 1 / x, or 0 at 0, with finite derivatives there.
Tensor reciprocal_or_zero(const Tensor& x) { return where(x == 0, 0, 1 / where(x == 0, 1, x)); }

/// For a square `r`.
Tensor tall_qr_gradient(const Tensor& q, const Tensor& r, const Tensor& for_q, const Tensor& for_r) {
  const Tensor lower = tril(matmul(r, for_r.mT()) - matmul(for_q.mT(), q));
  return triangular_solution(r, (for_q + matmul(q, lower + tril(lower, -1).mT())).mT(), true).mT();
}

TensorList qr_backward(const CustomOp::Context& context) {
  const Tensor& q = context.outputs[0];
  const Tensor& r = context.outputs[1];
  const std::int64_t k = r.size(-2);
  if (k > r.size(-1))
    fail<AutogradError>("linalg::qr: the complete Q of a tall matrix has no derivative; use QrMode::Reduced");
  if (k == r.size(-1)) return {tall_qr_gradient(q, r, context.grad_outputs[0], context.grad_outputs[1])};
  // The leading square decides Q, and the rest of R is the transpose of Q times the remaining columns.
  const Tensor for_rest = context.grad_outputs[1].slice(-1, k);
  const Tensor for_q = context.grad_outputs[0] + matmul(context.inputs[0].slice(-1, k), for_rest.mT());
  return {cat(
      {tall_qr_gradient(q, r.narrow(-1, 0, k), for_q, context.grad_outputs[1].narrow(-1, 0, k)), matmul(q, for_rest)},
      -1)};
}

TensorList eigh_backward(const CustomOp::Context& context) {
  const Tensor& values = context.outputs[0];
  const Tensor& vectors = context.outputs[1];
  const Tensor turns = matmul(vectors.mT(), context.grad_outputs[1]);
  const Tensor gaps = values.unsqueeze(-2) - values.unsqueeze(-1);
  const Tensor inner = diag_embed(context.grad_outputs[0]) + (turns - turns.mT()) * reciprocal_or_zero(2 * gaps);
  return {matmul(matmul(vectors, inner), vectors.mT())};
}

TensorList svd_backward(const CustomOp::Context& context) {
  const Tensor& values = context.outputs[0];
  const std::int64_t k = values.size(-1);
  const Tensor u = context.outputs[1].narrow(-1, 0, k);
  const Tensor vh = context.outputs[2].narrow(-2, 0, k);
  const Tensor for_u = context.grad_outputs[1].narrow(-1, 0, k);
  const Tensor for_vh = context.grad_outputs[2].narrow(-2, 0, k);
  const Tensor row = values.unsqueeze(-2);
  const Tensor column = values.unsqueeze(-1);
  const Tensor left = matmul(u.mT(), for_u);
  const Tensor right = matmul(for_vh, vh.mT());
  const Tensor turns_u = left - left.mT();
  const Tensor turns_v = right.mT() - right;
  // Turning both bases alike divides by a sum only, so the rotation U V^T keeps its gradient at equal values.
  const Tensor inner = diag_embed(context.grad_outputs[0]) +
                       (turns_u + turns_v) * reciprocal_or_zero(2 * (row - column)) +
                       (turns_u - turns_v) * reciprocal_or_zero(2 * (row + column));
  Tensor scaled = matmul(u, inner);
  if (u.size(-2) > k) scaled = scaled + (for_u - matmul(u, left)) * reciprocal_or_zero(row);
  const Tensor gradient = matmul(scaled, vh);
  if (vh.size(-1) == k) return {gradient};
  return {gradient + matmul(u, (for_vh - matmul(right, vh)) * reciprocal_or_zero(column))};
}

bool will_be_differentiated(const Tensor& a) { return is_grad_enabled() && a.requires_grad(); }

}  // namespace

QrFactors qr(const Tensor& a, QrMode mode) {
  const char* const op = "linalg::qr";
  const Tensor matrices = as_matrices(op, a);
  const std::int64_t m = a.size(-2);
  const std::int64_t n = a.size(-1);
  const std::int64_t width = mode == QrMode::Complete ? m : std::min(m, n);
  const TensorList factors = run_routine(op, {LinalgRoutine::Qr}, batch_shape_of(a), {matrices},
                                         {{{m, width}, matrices.dtype()}, {{width, n}, matrices.dtype()}});
  const std::vector<Tensor> taped = with_backward(op, {matrices}, factors, qr_backward);
  return {mode == QrMode::R ? Tensor() : taped[0], taped[1]};
}

Eigenpairs eigh(const Tensor& a, const EighOptions& options) {
  const char* const op = "linalg::eigh";
  const Tensor matrices = as_square_matrices(op, a);
  const std::int64_t n = a.size(-1);
  const TensorList pairs =
      run_routine(op, {LinalgRoutine::Eigh}, batch_shape_of(a), {options.upper ? matrices.mT() : matrices},
                  {{{n}, matrices.dtype()}, {{n, n}, matrices.dtype()}});
  const std::vector<Tensor> taped = with_backward(op, {matrices}, pairs, eigh_backward);
  return {taped[0], taped[1]};
}

Tensor eigvalsh(const Tensor& a, const EighOptions& options) {
  const char* const op = "linalg::eigvalsh";
  const Tensor matrices = as_square_matrices(op, a);
  if (will_be_differentiated(a)) return eigh(matrices, options).eigenvalues;
  return run_routine(op, {LinalgRoutine::Eigh}, batch_shape_of(a), {options.upper ? matrices.mT() : matrices},
                     {{{a.size(-1)}, matrices.dtype()}})[0];
}

SvdFactors svd(const Tensor& a, const SvdOptions& options) {
  const char* const op = "linalg::svd";
  const Tensor matrices = as_matrices(op, a);
  const DType dtype = matrices.dtype();
  const std::int64_t m = a.size(-2);
  const std::int64_t n = a.size(-1);
  const std::int64_t k = std::min(m, n);
  const TensorList factors = run_routine(
      op, {LinalgRoutine::Svd}, batch_shape_of(a), {matrices},
      {{{k}, dtype}, {{m, options.full_matrices ? m : k}, dtype}, {{options.full_matrices ? n : k, n}, dtype}});
  const std::vector<Tensor> taped = with_backward(op, {matrices}, factors, svd_backward);
  return {taped[1], taped[0], taped[2]};
}

Tensor svdvals(const Tensor& a) {
  const char* const op = "linalg::svdvals";
  const Tensor matrices = as_matrices(op, a);
  if (will_be_differentiated(a)) return svd(matrices, {.full_matrices = false}).s;
  return run_routine(op, {LinalgRoutine::Svd}, batch_shape_of(a), {matrices},
                     {{{std::min(a.size(-2), a.size(-1))}, matrices.dtype()}})[0];
}

}  // namespace tenon::linalg
