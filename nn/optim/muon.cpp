// Orthogonalises Muon's momentum.

#include "nn/optim/muon.hpp"
#include "core/fail.hpp"

#include <tenon/ops/maps.hpp>
#include <tenon/ops/products.hpp>
#include <tenon/ops/reductions.hpp>

#include <algorithm>
#include <cmath>

namespace tenon::detail {

namespace {

/// Each iteration applies one odd polynomial to the singular values, which drives them towards 1.
Tensor orthogonalised(const Tensor& matrix, const optim::MuonOptions& options) {
  // The Gram matrix of the shorter side is the smaller one.
  if (matrix.size(0) > matrix.size(1)) return orthogonalised(matrix.t(), options).t();
  const auto [a, b, c] = options.ns_coefficients;
  Tensor x = (matrix / clamp_min(norm(matrix), options.eps)).to(bfloat16);
  for (int i = 0; i < options.ns_steps; ++i) {
    const Tensor gram = matmul(x, x.t());
    x = addmm(x, addmm(gram, gram, gram, {.beta = b, .alpha = c}), x, {.beta = a});
  }
  return x;
}

}  // namespace

void check_matrices(const TensorList& parameters) {
  for (const Tensor& parameter : parameters) {
    if (parameter.dim() == 2) continue;
    fail<ShapeError>("Muon: a parameter of shape {} is no matrix; give it to another optimizer, such as AdamW",
                     parameter.shape());
  }
}

Tensor muon_direction(const Tensor& gradient, const Tensor& buffer, const TensorOrScalar& momentum,
                      const optim::MuonOptions& options) {
  const Tensor g = gradient.to(buffer.dtype());
  const Tensor mean = lerp(g, buffer, momentum);
  const auto rows = static_cast<double>(g.size(0));
  const auto columns = static_cast<double>(g.size(1));
  const double scale = options.adjust_lr_fn == optim::MuonScale::Original ? std::sqrt(std::max(1.0, rows / columns))
                                                                          : 0.2 * std::sqrt(std::max(rows, columns));
  return orthogonalised(options.nesterov ? lerp(g, mean, momentum) : mean, options).to(g.dtype()) * scale;
}

}  // namespace tenon::detail
