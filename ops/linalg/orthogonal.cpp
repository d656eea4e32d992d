// The decompositions with orthogonal factors: QR, eigenvectors and singular vectors.

#include "autograd/tape.hpp"
#include "ops/linalg/routines.hpp"

#include <algorithm>

namespace tenon::linalg {

using namespace detail;

namespace {

/// 1 / x, or 0 at 0, with finite derivatives there.
Tensor reciprocal_or_zero(const Tensor& x) { return where(x == 0, 0, 1 / where(x == 0, 1, x)); }

/// The values and then the vectors of a decomposition, with their gradients.
struct Spectrum {
  /// 1 / `gaps`, for the differences between all pairs of values. At equal values, a function of both the values and
  /// the vectors has a slope that these gradients do not determine, so it gets NaN.
  Tensor inverse_gaps(const Tensor& gaps) const {
    if (!is_used_whole) return reciprocal_or_zero(gaps);
    const Tensor is_tie = (gaps == 0) & (eye(gaps.size(-1), gaps.options()) == 0);
    return where(is_tie, __builtin_nan(""), reciprocal_or_zero(gaps));
  }

  TensorList outputs;
  TensorList grad_outputs;  ///< Zeros for a part that the loss ignores.
  bool is_used_whole;
};

/// As `with_backward`, which does not tell the parts that a loss ignores.
void tape_spectrum(const char* op, const Tensor& a, const TensorList& parts, Tensor (*gradient)(const Spectrum&)) {
  if (!is_taped({a})) return;
  const Ref<Node> node = make_node(op, {a}, [gradient](Backward& pass) {
    const TensorList& given = pass.grad_outputs;
    Spectrum spectrum{{}, {}, given[0].defined() && std::ranges::count_if(given, &Tensor::defined) > 1};
    for (std::size_t i = 0; i < given.size(); ++i) {
      spectrum.outputs.push_back(pass.output(i));
      spectrum.grad_outputs.push_back(given[i].defined() ? given[i] : zeros_like(spectrum.outputs[i]));
    }
    pass.gradients[0] = gradient(spectrum);
  });
  for (std::size_t i = 0; i < parts.size(); ++i) {
    node->add_output(parts[i]);
    node->save_output(i, parts[i]);
  }
}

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

Tensor eigh_gradient(const Spectrum& spectrum) {
  const Tensor& values = spectrum.outputs[0];
  const Tensor& vectors = spectrum.outputs[1];
  const Tensor turns = matmul(vectors.mT(), spectrum.grad_outputs[1]);
  const Tensor gaps = values.unsqueeze(-2) - values.unsqueeze(-1);
  const Tensor inner = diag_embed(spectrum.grad_outputs[0]) + (turns - turns.mT()) * spectrum.inverse_gaps(2 * gaps);
  return matmul(matmul(vectors, inner), vectors.mT());
}

Tensor svd_gradient(const Spectrum& spectrum) {
  const Tensor& values = spectrum.outputs[0];
  const std::int64_t k = values.size(-1);
  const Tensor u = spectrum.outputs[1].narrow(-1, 0, k);
  const Tensor vh = spectrum.outputs[2].narrow(-2, 0, k);
  const Tensor for_u = spectrum.grad_outputs[1].narrow(-1, 0, k);
  const Tensor for_vh = spectrum.grad_outputs[2].narrow(-2, 0, k);
  const Tensor row = values.unsqueeze(-2);
  const Tensor column = values.unsqueeze(-1);
  const Tensor left = matmul(u.mT(), for_u);
  const Tensor right = matmul(for_vh, vh.mT());
  const Tensor turns_u = left - left.mT();
  const Tensor turns_v = right.mT() - right;
  // Turning both bases alike divides by a sum only, so the rotation U V^T keeps its gradient at equal values.
  const Tensor inner = diag_embed(spectrum.grad_outputs[0]) +
                       (turns_u + turns_v) * spectrum.inverse_gaps(2 * (row - column)) +
                       (turns_u - turns_v) * reciprocal_or_zero(2 * (row + column));
  Tensor scaled = matmul(u, inner);
  if (u.size(-2) > k) scaled = scaled + (for_u - matmul(u, left)) * reciprocal_or_zero(row);
  Tensor gradient = matmul(scaled, vh);
  if (vh.size(-1) == k) return gradient;
  return gradient + matmul(u, (for_vh - matmul(right, vh)) * reciprocal_or_zero(column));
}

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
  tape_spectrum(op, matrices, pairs, eigh_gradient);
  return {pairs[0], pairs[1]};
}

Tensor eigvalsh(const Tensor& a, const EighOptions& options) {
  const char* const op = "linalg::eigvalsh";
  const Tensor matrices = as_square_matrices(op, a);
  if (is_taped({a})) return eigh(matrices, options).eigenvalues;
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
  tape_spectrum(op, matrices, factors, svd_gradient);
  return {factors[1], factors[0], factors[2]};
}

Tensor svdvals(const Tensor& a) {
  const char* const op = "linalg::svdvals";
  const Tensor matrices = as_matrices(op, a);
  if (is_taped({a})) return svd(matrices, {.full_matrices = false}).s;
  return run_routine(op, {LinalgRoutine::Svd}, batch_shape_of(a), {matrices},
                     {{{std::min(a.size(-2), a.size(-1))}, matrices.dtype()}})[0];
}

}  // namespace tenon::linalg
