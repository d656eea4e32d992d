// Attention by a backend's own kernels, forward and backward.

#include "autograd/core_ops.hpp"
#include "autograd/tape.hpp"
#include "ops/attention.hpp"
#include "runtime/fallback.hpp"
#include "runtime/routing.hpp"

#include <tenon/autograd.hpp>
#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/maps.hpp>
#include <tenon/ops/reductions.hpp>

#include <algorithm>
#include <limits>

namespace tenon::detail {
namespace {

constexpr const char* fused_attention_op = "scaled_dot_product_attention";
constexpr std::int64_t aligned_elements = 8;

bool is_aligned(const View& x) {
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (x.shape[axis] > 1 && (x.strides[axis] <= 0 || x.strides[axis] % aligned_elements != 0)) return false;
  }
  return x.strides[3] == 1 && x.is_aligned(aligned_elements * element_size(x.dtype));
}

/// [batch, heads, length, features].
Shape heads_shape(const Tensor& x) {
  const std::int64_t heads = x.dim() > 2 ? x.size(-3) : 1;
  return {x.numel() / heads / x.size(-2) / x.size(-1), heads, x.size(-2), x.size(-1)};
}

/// In the shape of `heads_shape`, if kernels can read it in place.
std::optional<View> heads_in_place(const Tensor& x) {
  View heads = view_of(x);
  const std::optional<Strides> strides = reshaped_strides(heads.shape, heads.strides, heads_shape(x));
  if (!strides) return std::nullopt;
  if (heads.shape != heads_shape(x)) heads.strides = *strides;
  heads.shape = heads_shape(x);
  return is_aligned(heads) ? std::optional(heads) : std::nullopt;
}

Tensor as_heads(const Tensor& x) {
  if (heads_in_place(x)) return reshaped(x, heads_shape(x));
  return reshaped(x.is_contiguous() ? cloned(x) : as_contiguous(x), heads_shape(x));
}

View dense_layout(const Shape& shape, DType dtype) { return {{}, shape, contiguous_strides(shape), 0, dtype}; }

/// The layout of a new tensor. Heads that were split from a projection stay side by side, so joining them is free.
View layout_like(const View& x, std::int64_t features, DType dtype) {
  const Shape shape{x.shape[0], x.shape[1], x.shape[2], features};
  if (x.strides[1] >= x.strides[2]) return {{}, shape, contiguous_strides(shape), 0, dtype};
  return {{}, shape, {shape[2] * shape[1] * features, features, shape[1] * features, 1}, 0, dtype};
}

View allocated(const Route& route, const View& layout) {
  return route.allocate(layout.shape, layout.strides, layout.dtype);
}

struct AttentionSettings {
  backend::AttentionAttributes attributes;
  backend::KernelOptions options;
};

std::array<View, 4> views_of(const TensorList& operands) {
  return {view_of(operands[0]), view_of(operands[1]), view_of(operands[2]),
          operands[3].defined() ? view_of(operands[3]) : View()};
}

/// What `as_heads` and `as_bias` will give, so that the backend is asked before anything is copied.
std::array<View, 4> operand_layouts(const Attention& attention) {
  const DType dtype = attention.query.dtype();
  const auto heads = [&](const Tensor& x) { return heads_in_place(x).value_or(dense_layout(heads_shape(x), dtype)); };
  Shape bias = attention.mask.defined() ? attention.mask.shape() : Shape();
  while (!bias.empty() && bias.size() < 4) bias.insert_at(0, 1);
  return {heads(attention.query), heads(attention.key), heads(attention.value), dense_layout(bias, dtype)};
}

/// The operands of both launches. Results start as layouts without storage.
struct AttentionLaunches {
  /// The fourth operand is the bias, or has no axes.
  AttentionLaunches(const AttentionSettings& chosen, const std::array<View, 4>& operands)
      : settings(chosen),
        query(operands[0]),
        key(operands[1]),
        value(operands[2]),
        bias(operands[3]),
        out(layout_like(query, value.shape[3], query.dtype)),
        grad(out),
        statistics(dense_layout({query.shape[0], query.shape[1], query.shape[2], 1}, float32)) {
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      gradients[i] = layout_like(operands[i], operands[i].shape[3], query.dtype);
    }
  }

  Launch forward() const { return launch(OpKind::Attention, {&query, &key, &value}, {&out, &statistics}); }
  Launch backward() const {
    return launch(OpKind::AttentionBackward, {&query, &key, &value, &out, &statistics, &grad},
                  {gradients.data(), &gradients[1], &gradients[2]});
  }

  AttentionSettings settings;
  View query;
  View key;
  View value;
  View bias;
  View out;
  View grad;
  View statistics;
  std::array<View, 3> gradients;

 private:
  Launch launch(OpKind kind, ViewList inputs, ViewList outputs) const {
    if (!bias.shape.empty()) inputs.push_back(&bias);
    const char* name = kind == OpKind::Attention ? fused_attention_op : "scaled_dot_product_attention backward";
    return {{kind, name, out.shape, nullptr, settings.attributes, nullptr, settings.options},
            std::move(inputs),
            std::move(outputs)};
  }
};

/// The kernel's statistics have no history, so a gradient that will be differentiated again comes from ordinary ops.
void differentiate_in_blocks(const backend::AttentionAttributes& attributes, const TensorList& operands,
                             Backward& pass) {
  const TensorList apart{cloned(operands[0]), cloned(operands[1]), cloned(operands[2])};
  const Tensor out =
      attend_in_blocks({apart[0], apart[1], apart[2], operands[3], attributes.scale, 0, attributes.causal});
  for (std::size_t i = 0; i < apart.size(); ++i) {
    if (pass.needs[i])
      pass.gradients[i] = grad(out, {apart[i]}, {.grad_outputs = {pass.grad()}, .create_graph = true})[0];
  }
}

void attention_backward(const AttentionSettings& settings, bool has_bias, Backward& pass) {
  const TensorList operands{pass.input(0), pass.input(1), pass.input(2), has_bias ? pass.input(3) : Tensor()};
  if (modes.gradients) return differentiate_in_blocks(settings.attributes, operands, pass);
  const Route route = Route::for_matmul();
  AttentionLaunches launches(settings, views_of(operands));
  launches.out = view_of(pass.output(0));
  launches.statistics = view_of(pass.output(1));
  const View& given = view_of(pass.grad());
  if (is_aligned(given) && same_steps(given.shape, given.strides, launches.out.strides)) {
    launches.grad.storage = given.storage;
    launches.grad.offset = given.offset;
  } else {
    launches.grad = allocated(route, launches.grad);
    make_tensor(launches.grad).copy_(pass.grad());
  }
  for (std::size_t i = 0; i < launches.gradients.size(); ++i) {
    launches.gradients[i] = allocated(route, launches.gradients[i]);
    pass.gradients[i] = make_tensor(launches.gradients[i]);
  }
  route.run(launches.backward());
}

bool may_be_fused(const Attention& attention) {
  if (attention.dropout_p > 0) return false;
  const SessionOptions options = current_session().options();
  if (options.forward_on_cpu || options.backward_on_cpu || options.activations_on_host) return false;
  if (attention.query.numel() == 0 || attention.key.numel() == 0 || attention.value.numel() == 0) return false;
  const Tensor& mask = attention.mask;
  // A bias has an element for each query and key, which a mask that has fewer must not be blown up to.
  return !mask.defined() || (mask.dim() <= 4 && !is_taped({mask}) && mask.size(-2) == attention.query.size(-2) &&
                             mask.size(-1) == attention.key.size(-2));
}

/// A mask as a finite bias, which is all that kernels agree on, and the queries that see any key.
std::pair<Tensor, Tensor> as_bias(const Attention& attention) {
  const DType dtype = attention.query.dtype();
  const double lowest = dtype == float16 ? -65504 : -1e30;
  Tensor mask = attention.mask.detach();
  while (mask.dim() < 4) mask = mask.unsqueeze(0);
  const bool is_bool = mask.dtype() == bool_;
  Tensor sees = is_bool ? mask : mask != -std::numeric_limits<double>::infinity();
  if (attention.is_causal) sees = tril(sees);
  const Tensor sees_any = any(sees, -1, {.keepdim = true});
  const Tensor zero = zeros({}, {.dtype = float32});
  const Tensor bias = where(sees, is_bool ? zero : clamp(mask, lowest, {}), where(sees_any, lowest, zero));
  return {as_contiguous(cast(bias, dtype)), sees_any};
}

}  // namespace

Tensor attend_fused(const Attention& attention) {
  if (!may_be_fused(attention)) return {};
  const Route route = Route::for_matmul();
  Session& session = route.session();
  const AttentionSettings settings{{attention.is_causal && !attention.mask.defined(), attention.scale},
                                   session.kernel_options()};
  const bool needs_backward = is_taped({attention.query, attention.key, attention.value});
  const AttentionLaunches asked(settings, operand_layouts(attention));
  if (!has_kernel(session, asked.forward()) || (needs_backward && !has_kernel(session, asked.backward()))) return {};

  const auto [bias, sees_any] = attention.mask.defined() ? as_bias(attention) : std::pair<Tensor, Tensor>();
  const TensorList operands{as_heads(attention.query), as_heads(attention.key), as_heads(attention.value), bias};
  AttentionLaunches launches(settings, views_of(operands));
  launches.out = allocated(route, launches.out);
  launches.statistics = allocated(route, launches.statistics);
  route.run(launches.forward());
  const Tensor out = make_tensor(launches.out);
  if (needs_backward) {
    const Tensor statistics = make_tensor(launches.statistics);
    Node& node = tape(out, fused_attention_op, borrow(operands), [settings, has_bias = bias.defined()](Backward& pass) {
      attention_backward(settings, has_bias, pass);
    });
    node.add_output(statistics);
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (operands[i].defined()) node.save_input(i, operands[i]);
    }
    node.save_output(0, out);
    node.save_output(1, statistics);
  }
  Shape shape = attention.query.shape();
  shape.back() = attention.value.size(-1);
  return reshaped(bias.defined() ? where(sees_any, out, 0) : out, shape);
}

}  // namespace tenon::detail
