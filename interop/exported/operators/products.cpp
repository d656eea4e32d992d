// Matmuls, contractions and distances.

#include "interop/exported/operator.hpp"
#include "ops/composition.hpp"

#include <tenon/ops/distances.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/products.hpp>
#include <tenon/ops/views.hpp>

#include <algorithm>

namespace tenon::detail::exported {
namespace {

/// `beta` times the first argument plus `alpha` times `product`, with those two at positions 3 and 4.
Tensor added_to_product(const Call& c, const Tensor& product) {
  const auto factor = [&](std::size_t i) {
    return is_inexact(product.dtype()) || product.dtype() == bool_ ? c.number(i) : c.integer(i);
  };
  Tensor scaled = c.real(4) == 1 ? product : product * factor(4);
  if (c.real(3) == 0) return scaled;
  return add(scaled, c[0].to(product.dtype()), {factor(3)});
}

Tensor inner_product(const Tensor& a, const Tensor& b) {
  return a.dim() == 0 || b.dim() == 0 ? a * b : tensordot(a, b, Axes{-1}, Axes{-1});
}

Tensor chained_product(const TensorList& factors) {
  Tensor product;
  for (const Tensor& factor : factors) product = product.defined() ? matmul(product, factor) : factor;
  return product;
}

Tensor bilinear_form(const Call& c) {
  const Tensor y = einsum("...i,oij,...j->...o", {c[0], c[2], c[1]});
  return c.has(3) ? y + c[3].to(y.dtype()) : y;
}

/// The product of three tensors that each get new axes first, summed over some axes.
Tensor trilinear_form(const Call& c) {
  std::string equation;
  const auto letters = [&](const Axes& left_out) {
    const std::int64_t rank = std::min<std::int64_t>(c[0].dim() + std::ssize(c.axes(3)), 26);
    for (std::int64_t axis = 0; axis < rank; ++axis) {
      const auto is_axis = [&](std::int64_t other) { return other == axis || other + rank == axis; };
      if (std::ranges::none_of(left_out, is_axis)) equation += static_cast<char>('a' + axis);
    }
  };
  for (const std::size_t i : {3, 4, 5, 6}) {
    letters(c.axes(i));
    equation += i < 5 ? "," : i == 5 ? "->" : "";
  }
  return einsum(equation, {c[0], c[1], c[2]});
}

/// By default, along the first axis of size 3.
Tensor cross_product(const Call& c) {
  const Shape& shape = c[0].shape();
  return cross(c[0], c[1], c.maybe_integer(2).value_or(std::ranges::find(shape, 3) - shape.begin()));
}

/// The rows of a matrix, in groups that end at `offs`, each times a matrix of its own. It waits for the device.
Tensor grouped_product(const Call& c) {
  if (!c.has(2)) return matmul(c[0], c[1]);
  if (c[0].dim() != 2 || c[1].dim() != 3) c.refuse(0, "a matrix beside a stack of matrices");
  TensorList groups;
  std::int64_t first = 0;
  for (const std::int64_t end : c[2].to_vector<std::int64_t>()) {
    groups.push_back(matmul(c[0].slice(0, std::exchange(first, end), end), c[1][std::ssize(groups)]));
  }
  return pad(cat(groups), {0, 0, 0, c[0].size(0) - first});
}

}  // namespace

Operators product_operators() {
  static constexpr Operator table[] = {
      {"matmul linalg_matmul mm bmm mv dot", "self other|mat2|vec|tensor", [](Call& c) { return matmul(c[0], c[1]); }},
      {"linear", "input weight bias?",
       [](Call& c) {
         if (c[1].dim() == 2 && (!c.has(2) || c[2].shape() == Shape{c[1].size(0)})) return linear(c[0], c[1], c[2]);
         return c.has(2) ? matmul(c[0], c[1].t()) + c[2] : matmul(c[0], c[1].t());
       }},
      {"addmm", "self mat1 mat2 beta=1 alpha=1",
       [](Call& c) {
         const bool is_linear = c.real(3) == 1 && c.real(4) == 1 && c[0].shape() == Shape{c[2].size(1)};
         return is_linear ? linear(c[1], c[2].t(), c[0]) : addmm(c[0], c[1], c[2], {c.number(3), c.number(4)});
       }},
      {"baddbmm", "self batch1 batch2 beta=1 alpha=1",
       [](Call& c) { return baddbmm(c[0], c[1], c[2], {c.number(3), c.number(4)}); }},
      {"addbmm", "self batch1 batch2 beta=1 alpha=1",
       [](Call& c) { return added_to_product(c, sum(bmm(c[1], c[2]), 0)); }},
      {"addmv", "self mat vec beta=1 alpha=1", [](Call& c) { return added_to_product(c, mv(c[1], c[2])); }},
      {"addr", "self vec1 vec2 beta=1 alpha=1", [](Call& c) { return added_to_product(c, outer(c[1], c[2])); }},
      {"_grouped_mm transformers.grouped_mm_fallback", "self|input mat2|weight offs?",
       [](Call& c) { return grouped_product(c); }},
      {"outer ger", "self vec2", [](Call& c) { return outer(c[0], c[1]); }},
      {"vdot", "self other", [](Call& c) { return vdot(c[0], c[1]); }},
      {"inner", "self other", [](Call& c) { return inner_product(c[0], c[1]); }},
      {"linalg_vecdot", "x y dim=-1", [](Call& c) { return sum(conj(c[0]) * c[1], c.integer(2)); }},
      {"linalg_multi_dot chain_matmul", "tensors|matrices", [](Call& c) { return chained_product(c.tensors(0)); }},
      {"einsum", "equation tensors path?", [](Call& c) { return einsum(c.text(0), c.tensors(1)); }},
      {"tensordot", "self other dims_self dims_other",
       [](Call& c) { return tensordot(c[0], c[1], c.axes(2), c.axes(3)); }},
      {"bilinear", "input1 input2 weight bias?", [](Call& c) { return bilinear_form(c); }},
      {"_trilinear", "i1 i2 i3 expand1 expand2 expand3 sumdim unroll_dim?", [](Call& c) { return trilinear_form(c); }},
      {"kron", "self other", [](Call& c) { return kron(c[0], c[1]); }},
      {"cross", "self other dim?", [](Call& c) { return cross_product(c); }},
      {"linalg_cross", "self other dim=-1", [](Call& c) { return cross_product(c); }},
      {"trace", "self", [](Call& c) { return trace(c[0]); }},

      {"cdist _cdist_forward _euclidean_dist", "x1 x2 p=2", [](Call& c) { return cdist(c[0], c[1], c.real(2)); }},
      {"pdist _pdist_forward", "self p=2", [](Call& c) { return pdist(c[0], c.real(1)); }},
      {"pairwise_distance", "x1 x2 p=2 eps=1e-6 keepdim=False",
       [](Call& c) { return pairwise_distance(c[0], c[1], {c.real(2), c.real(3), c.flag(4)}); }},
      {"cosine_similarity", "x1 x2 dim=1 eps=1e-8",
       [](Call& c) { return cosine_similarity(c[0], c[1], c.integer(2), c.real(3)); }},
  };
  return table;
}

}  // namespace tenon::detail::exported
