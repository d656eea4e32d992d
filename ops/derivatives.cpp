// Whole derivatives of a function, from repeated backward passes.

#include "autograd/core_ops.hpp"
#include "core/fail.hpp"
#include "ops/typing.hpp"

#include <tenon/autograd.hpp>
#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>

namespace tenon {

using namespace detail;

namespace {

/// A tensor to differentiate by, which keeps the history of `x` if the result is to be differentiable.
Tensor variable(const char* op, const Tensor& x, const DerivativeOptions& options) {
  require_floating(op, x.dtype());
  return options.create_graph && x.requires_grad() ? cloned(x) : x.detach().requires_grad_();
}

/// Zero where `y` ignores `x`.
Tensor pulled_back(const Tensor& y, const Tensor& x, const Tensor& seed, bool create_graph) {
  if (!y.requires_grad()) return zeros_like(x);
  const Tensor gradient = grad(
      y, {x}, {.grad_outputs = {seed}, .retain_graph = true, .create_graph = create_graph, .allow_unused = true})[0];
  return gradient.defined() ? gradient : zeros_like(x);
}

}  // namespace

Tensor jacobian(const TensorFunction& function, const Tensor& x, const DerivativeOptions& options) {
  const GradMode recording(true);
  const Tensor input = variable("jacobian", x, options);
  const Tensor output = function(input);
  Shape shape = output.shape();
  shape.append(x.shape());
  checked_count("jacobian", shape);
  if (output.numel() == 0) return zeros_beside(x, shape);

  TensorList rows;
  for (std::int64_t i = 0; i < output.numel(); ++i) {
    const Tensor seed = zeros_beside(output, {output.numel()});
    seed[i] = 1;
    rows.push_back(pulled_back(output, input, reshaped(seed, output.shape()), options.create_graph));
  }
  return reshaped(stack(rows), shape);
}

Tensor hessian(const TensorFunction& function, const Tensor& x, const DerivativeOptions& options) {
  require_floating("hessian", x.dtype());
  const auto gradient = [&](const Tensor& input) {
    const Tensor output = function(input);
    if (output.numel() != 1)
      fail<ShapeError>("hessian: the function must give one element, not shape {}", output.shape());
    return pulled_back(output, input, {}, true);
  };
  return jacobian(gradient, x, options);
}

JvpResult jvp(const TensorFunction& function, const Tensor& x, const Tensor& v, const DerivativeOptions& options) {
  if (v.shape() != x.shape()) fail<ShapeError>("jvp: direction {} does not match input {}", v.shape(), x.shape());
  const GradMode recording(true);
  const Tensor input = variable("jvp", x, options);
  const Tensor output = function(input);
  require_floating("jvp", output.dtype(), "the function's result");
  // The backward pass is linear in its seed, so differentiating it by the seed gives the forward derivative.
  const Tensor seed = zeros_like(output, {.requires_grad = true});
  const Tensor tangent = pulled_back(pulled_back(output, input, seed, true), seed, v, options.create_graph);
  return {options.create_graph ? output : output.detach(), tangent};
}

}  // namespace tenon
