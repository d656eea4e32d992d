// The ops of backward passes, which a graph holds if `make_fx` has traced `autograd.grad` into it.

#include "interop/exported/operators/backward.hpp"

#include "interop/exported/operators/images.hpp"
#include "ops/composition.hpp"

#include <tenon/autograd.hpp>
#include <tenon/ops/creation.hpp>
#include <tenon/ops/distances.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/pooling.hpp>
#include <tenon/ops/views.hpp>

namespace tenon::detail::exported {
namespace {

/// The gradients of `function` for those of `inputs` whose results the graph uses. They are differentiable in turn.
TensorList pulled_back(const Call& c, const Tensor& gradient, TensorList inputs, const TensorListFunction& function) {
  bool has_history = gradient.requires_grad();
  for (const Tensor& x : inputs) has_history |= x.defined() && x.requires_grad();
  const bool create_graph = has_history && is_grad_enabled();
  const GradMode recording(true);
  TensorList wanted;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined()) continue;
    // A copy, so that the derivative is a partial one even if one input was computed from another.
    inputs[i] = create_graph && inputs[i].requires_grad() ? inputs[i].clone() : inputs[i].detach();
    if (c.uses(i)) wanted.push_back(inputs[i].requires_grad() ? inputs[i] : inputs[i].requires_grad_());
  }
  if (wanted.empty()) return inputs;
  const Tensor y = function(inputs);
  const std::vector<Tensor> found =
      grad(y, wanted, {.grad_outputs = {gradient.to(y.dtype())}, .create_graph = create_graph});
  for (std::size_t i = 0, next = 0; i < inputs.size(); ++i) {
    if (inputs[i].defined() && c.uses(i)) inputs[i] = found[next++];
  }
  return inputs;
}

TensorList convolution_gradients(const Call& c) {
  const std::int64_t channels = c[9].size(1);
  const Tensor bias = c.uses(2) ? c[1].new_zeros({channels}) : Tensor();
  return pulled_back(c, c[9], {c[0], c[1], bias},
                     [&](const TensorList& x) { return convolved(c, x[0], x[1], x[2], c.flag(8)); });
}

TensorList adaptive_average_gradient(const Call& c, std::int64_t rank) {
  if (c[0].dim() < rank) c.refuse(0, "an image");
  PerAxis sizes;
  sizes.append(spliced(c[0].shape(), 0, c[0].dim() - rank, {}));
  return pulled_back(c, c[0], {c[1]}, [&](const TensorList& x) {
    return rank == 2 ? adaptive_avg_pool2d(x[0], sizes) : adaptive_avg_pool3d(x[0], sizes);
  });
}

Tensor scattered_to_maxima(const Call& c, std::int64_t rank) {
  return scatter_add(zeros_like(c[1]).flatten(-rank), -1, c[2].flatten(-rank), c[0].flatten(-rank)).reshape_as(c[1]);
}

Tensor elu_gradient(const Call& c) {
  const double negative = c.real(1) * c.real(2), rate = c.real(3);
  const Tensor& x = c[5];
  return c[0] * where(x > 0, c.real(2), rate * (c.flag(4) ? x + negative : negative * exp(clamp_max(x, 0) * rate)));
}

struct NormGradients {
  Tensor input;
  Tensor normalized;
};

/// Of a norm over `axes`, for the gradient of its result before the weight. The saved `reciprocal_spread` holds an
/// `eps` that the op is not told, so it gives the value, and the input gives the derivatives.
NormGradients norm_gradients(const Tensor& gradient, const Tensor& x, const Axes& axes,
                             const Tensor& reciprocal_spread) {
  const SpreadAndMean moments = var_mean(x, axes, {.correction = 0, .keepdim = true});
  const Tensor saved = reciprocal_spread.detach().reshape_as(moments.spread);
  const Tensor scale = rsqrt(moments.spread - moments.spread.detach() + reciprocal(square(saved)));
  const Tensor normalized = (x - moments.mean) * scale;
  const auto averaged = [&](const Tensor& terms) { return mean(terms, axes, {.keepdim = true}); };
  return {scale * (gradient - averaged(gradient) - normalized * averaged(gradient * normalized)), normalized};
}

TensorList layer_norm_gradients(const Call& c) {
  const Shape shape = c.sizes(2);
  if (!broadcasts_to(shape, c[0].shape())) c.refuse(2, "the end of the input's shape");
  Axes axes;
  for (std::int64_t axis = -std::ssize(shape); axis < 0; ++axis) axes.push_back(axis);
  const NormGradients found = norm_gradients(c.has(4) ? c[0] * c[4] : c[0], c[1].expand_as(c[0]), axes, c[3]);
  return {found.input, sum_to(c[0] * found.normalized, shape), sum_to(c[0], shape)};
}

/// [N, C, ...] as [N, C, rest].
Tensor with_one_spatial_axis(const Tensor& x) { return x.unsqueeze(-1).flatten(2); }

TensorList group_norm_gradients(const Call& c) {
  const Tensor gradient = with_one_spatial_axis(c[0]);
  const auto grouped = [&](const Tensor& x) { return unflatten(x, 1, {c.integer(2), -1}); };
  const NormGradients found = norm_gradients(grouped(c.has(4) ? gradient * c[4].unsqueeze(1) : gradient),
                                             grouped(with_one_spatial_axis(c[1])), {2, 3}, c[3]);
  return {found.input.reshape_as(c[1]), sum(gradient * found.normalized.flatten(1, 2), {0, 2}), sum(gradient, {0, 2})};
}

TensorList batch_norm_gradients(const Call& c) {
  const Tensor gradient = with_one_spatial_axis(c[0]), x = with_one_spatial_axis(c[1]);
  const Tensor weighted = c.has(2) ? gradient * c[2].unsqueeze(1) : gradient;
  const Tensor scale = c.flag(6) ? c[5] : rsqrt(c[4] + c.real(7)).unsqueeze(1);
  const NormGradients found = c.flag(6) ? norm_gradients(weighted, x, {0, 2}, scale)
                                        : NormGradients{weighted * scale, (x - c[3].unsqueeze(1)) * scale};
  return {found.input.reshape_as(c[1]), sum(gradient * found.normalized, {0, 2}), sum(gradient, {0, 2})};
}

Tensor embedding_gradient(const Call& c) {
  const Tensor ids = c[1].flatten();
  Tensor rows = where((ids == c.integer(3)).unsqueeze(1), 0, c[0].reshape({ids.numel(), c[0].size(-1)}));
  if (c.flag(4)) {
    rows = rows / index_add(rows.new_zeros({c.integer(2)}), 0, ids, rows.new_ones(ids.shape()))[ids].unsqueeze(1);
  }
  return index_add(rows.new_zeros({c.integer(2), rows.size(1)}), 0, ids, rows);
}

}  // namespace

void run_backward_of_forward(Call& c) {
  const Tensor& gradient = c[c.size() - 1];
  const Tensor x = c.is_list(0) ? gradient.new_zeros(c.sizes(0)) : c[0];
  c.give(pulled_back(c, gradient, {x}, [&](const TensorList& inputs) { return c.forward(inputs[0]); }));
}

Operators backward_operators() {
  static constexpr Operator table[] = {
      {"tanh_backward", "grad_output output", [](Call& c) { return c[0] * (1 - square(c[1])); }},
      {"sigmoid_backward", "grad_output output", [](Call& c) { return c[0] * c[1] * (1 - c[1]); }},
      {"silu_backward", "grad_output self",
       [](Call& c) {
         const Tensor gate = sigmoid(c[1]);
         return c[0] * gate * (1 + c[1] * (1 - gate));
       }},
      {"threshold_backward", "grad_output self threshold", [](Call& c) { return where(c[1] <= c.number(2), 0, c[0]); }},
      {"elu_backward", "grad_output alpha scale input_scale is_result self_or_result",
       [](Call& c) { return elu_gradient(c); }},
      {"_prelu_kernel_backward", "grad_output self weight",
       [](Call& c) { return TensorList{where(c[1] > 0, c[0], c[0] * c[2]), where(c[1] > 0, 0, c[0] * c[1])}; }},
      {"native_dropout_backward", "grad_output mask scale", [](Call& c) { return c[0] * c[1] * c.real(2); }},
      {"_softmax_backward_data", "grad_output output dim input_dtype",
       [](Call& c) { return c[1] * (c[0] - sum(c[0] * c[1], c.integer(2), {.keepdim = true})); }},
      {"_log_softmax_backward_data", "grad_output output dim input_dtype",
       [](Call& c) { return c[0] - exp(c[1]) * sum(c[0], c.integer(2), {.keepdim = true}); }},
      {"native_layer_norm_backward", "grad_out input normalized_shape rstd weight? mean bias? output_mask",
       [](Call& c) { return layer_norm_gradients(c); }},
      {"native_group_norm_backward", "grad_out input group rstd weight? mean N C HxW output_mask",
       [](Call& c) { return group_norm_gradients(c); }},
      {"native_batch_norm_backward batch_norm_backward",
       "grad_out input weight? running_mean? running_var? save_invstd|save_var? train|update eps save_mean? "
       "output_mask reserve?",
       [](Call& c) { return batch_norm_gradients(c); }},
      {"embedding_dense_backward embedding_backward",
       "grad_output|grad indices num_weights padding_idx scale_grad_by_freq",
       [](Call& c) { return embedding_gradient(c); }},
      {"convolution_backward",
       "input weight bias_sizes? stride padding dilation groups output_padding transposed grad_output output_mask",
       [](Call& c) { return convolution_gradients(c); }},
      {"_adaptive_avg_pool2d_backward", "grad_output self", [](Call& c) { return adaptive_average_gradient(c, 2); }},
      {"_adaptive_avg_pool3d_backward", "grad_output self", [](Call& c) { return adaptive_average_gradient(c, 3); }},
      {"adaptive_max_pool2d_backward", "grad_output self indices", [](Call& c) { return scattered_to_maxima(c, 2); }},
      {"adaptive_max_pool3d_backward", "grad_output self indices", [](Call& c) { return scattered_to_maxima(c, 3); }},
      {"_cdist_backward", "grad x1 x2 p cdist",
       [](Call& c) {
         return pulled_back(c, c[0], {c[1]}, [&](const TensorList& x) { return cdist(x[0], c[2], c.real(3)); });
       }},
      {"grid_sampler_2d_backward grid_sampler_3d_backward",
       "input grid interpolation_mode padding_mode align_corners grad_output output_mask",
       [](Call& c) {
         return pulled_back(c, c[5], {c[0], c[1]}, [&](const TensorList& x) { return sampled_on_grid(c, x[0], x[1]); });
       }},
  };
  return table;
}

}  // namespace tenon::detail::exported
