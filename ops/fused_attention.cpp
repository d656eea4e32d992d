// Attention by a backend's own kernels, forward and backward.

#include "autograd/core_ops.hpp"
#include "autograd/tape.hpp"
#include "ops/attention.hpp"
#include "runtime/fallback.hpp"
#include "runtime/routing.hpp"

#include <tenon/autograd.hpp>
#include <tenon/ops/indexing.hpp>

#include <algorithm>

namespace tenon::detail {
namespace {

constexpr const char* fused_attention_op = "scaled_dot_product_attention";
constexpr std::int64_t aligned_elements = 8;

/// Libraries need this, and Tenon's own kernels are faster with it. A copy would not help an odd number of features.
bool is_aligned(const View& x) {
  if (x.shape[3] % aligned_elements != 0) return x.strides[3] == 1 && std::ranges::min(x.strides) > 0;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (x.shape[axis] > 1 && (x.strides[axis] <= 0 || x.strides[axis] % aligned_elements != 0)) return false;
  }
  return x.strides[3] == 1 && x.is_aligned(aligned_elements * element_size(x.dtype));
}

/// [batch, heads, length, features].
Shape heads_shape(const Tensor& x) {
  const Shape& shape = x.shape();
  const std::size_t rank = shape.size();
  if (rank == 4) return shape;
  const std::int64_t heads = rank > 2 ? shape[rank - 3] : 1;
  return {element_count(shape) / heads / shape[rank - 2] / shape[rank - 1], heads, shape[rank - 2], shape[rank - 1]};
}

/// In the shape of `heads_shape`, if kernels can read it in place.
std::optional<View> heads_in_place(const Tensor& x) {
  View heads = view_of(x);
  if (heads.shape.size() != 4) {
    const std::optional<Strides> strides = reshaped_strides(heads.shape, heads.strides, heads_shape(x));
    if (!strides) return std::nullopt;
    heads.strides = *strides;
    heads.shape = heads_shape(x);
  }
  return is_aligned(heads) ? std::optional(heads) : std::nullopt;
}

bool is_heads(const Tensor& x) { return x.dim() == 4 && is_aligned(view_of(x)); }

Tensor as_heads(const Tensor& x) {
  if (heads_in_place(x)) return reshaped(x, heads_shape(x));
  return reshaped(x.is_contiguous() ? cloned(x) : as_contiguous(x), heads_shape(x));
}

View dense_layout(const Shape& shape, DType dtype) { return {{}, shape, contiguous_strides(shape), 0, dtype}; }

bool has_heads_side_by_side(const View& x) { return x.shape[1] > 1 && x.strides[1] < x.strides[2]; }

/// The layout of a new tensor. Heads that were split from a projection stay side by side, so joining them is free.
View layout_like(const View& x, std::int64_t features, bool side_by_side) {
  const Shape shape{x.shape[0], x.shape[1], x.shape[2], features};
  const DType dtype = x.dtype;
  if (!side_by_side) return dense_layout(shape, dtype);
  return {{}, shape, {shape[2] * shape[1] * features, features, shape[1] * features, 1}, 0, dtype};
}

View allocated(const Route& route, const View& layout) {
  return route.allocate(layout.shape, layout.strides, layout.dtype);
}

struct AttentionSettings {
  backend::AttentionAttributes attributes;
  backend::KernelOptions options;

  void describe(LibraryLoop& loop) const {
    const auto& [causal, scale, lower_right, has_mask, dropout_p] = attributes;
    const auto& [allow_tf32, deterministic, is_replayed] = options;
    loop.add_to_key(causal, scale, lower_right, has_mask, dropout_p, allow_tf32, deterministic, is_replayed);
  }
};

/// Query, key, value, mask and the two seeds; those that are absent are undefined, or have no axes.
enum AttentionRole : std::uint8_t { Query, Key, Value, Mask, QuerySeeds, KeySeeds, RoleCount };
using AttentionViews = std::array<View, RoleCount>;

AttentionViews views_of(const TensorList& operands) {
  AttentionViews views;
  for (std::size_t role = 0; role < operands.size(); ++role) {
    if (operands[role].defined()) views.at(role) = view_of(operands[role]);
  }
  return views;
}

/// A matrix of its own whose rows start on 16 bytes, where a device would read each element of `mask` alone, many
/// times.
Tensor with_aligned_rows(const Tensor& mask, std::int64_t queries) {
  constexpr std::int64_t many = 256;
  if (mask.dim() < 2 || mask.size(-1) == 1 || current_session().device().is_host()) return mask;
  if (mask.size(-2) == 1 && std::min(queries, mask.size(-1)) < many) return mask;
  const View& x = view_of(mask);
  const auto run = static_cast<std::int64_t>(16 / element_size(x.dtype));
  bool is_fine = x.strides.back() == 1;
  for (std::size_t axis = 0; axis + 1 < x.shape.size(); ++axis)
    is_fine &= x.shape[axis] == 1 || x.strides[axis] % run == 0;
  if (is_fine || std::ranges::count(x.strides, 0) > 0) return mask;
  const std::int64_t keys = mask.size(-1);
  return as_contiguous(pad(mask, {0, ceil_div(keys, run) * run - keys})).narrow(-1, 0, keys);
}

/// With four axes. It stays small along those over which it is broadcast.
Tensor mask_by_heads(const Tensor& mask, const Tensor& query) {
  if (!mask.defined()) return mask;
  const Tensor x = with_aligned_rows(mask.dtype() == float64 ? cast(mask, backend::register_type(query.dtype())) : mask,
                                     query.size(-2));
  Shape shape = x.shape();
  while (shape.size() < 4) shape.insert_at(0, 1);
  if (shape.size() == 4) return reshaped(x, shape);
  const AxisMask samples = axis_bit(shape.size() - 3) - 1;
  if (reduced_count(shape, samples) > 1) std::copy_n(query.shape().begin(), shape.size() - 3, shape.begin());
  return reshaped(expanded(x, shape), {reduced_count(shape, samples), x.size(-3), x.size(-2), x.size(-1)});
}

Tensor seeds_by_heads(const Tensor& seeds) { return seeds.defined() ? reshaped(seeds, heads_shape(seeds)) : seeds; }

/// The operands of both launches. Results start as layouts without storage.
struct AttentionLaunches {
  AttentionLaunches(const AttentionSettings& chosen, AttentionViews given)
      : settings(chosen),
        operands(std::move(given)),
        out(layout_like(operands[Query], operands[Value].shape[3],
                        has_heads_side_by_side(operands[Query]) || has_heads_side_by_side(operands[Value]))),
        statistics(
            dense_layout({out.shape[0], out.shape[1], out.shape[2], chosen.attributes.has_mask ? 2 : 1}, float32)) {}

  void lay_out_gradients(bool differentiates_mask) {
    grad = out;
    for (const View& x : std::span(operands).first(3))
      gradients.push_back(layout_like(x, x.shape[3], has_heads_side_by_side(x)));
    if (differentiates_mask)
      gradients.push_back(dense_layout({out.shape[0], out.shape[1], out.shape[2], operands[Key].shape[2]}, out.dtype));
  }

  Launch forward() const { return launch(OpKind::Attention, {}, {&out, &statistics}); }
  Launch backward() const {
    ViewList outputs;
    for (const View& gradient : gradients) outputs.push_back(&gradient);
    return launch(OpKind::AttentionBackward, {&out, &statistics, &grad}, outputs);
  }

  AttentionSettings settings;
  AttentionViews operands;
  View out;
  View grad;
  View statistics;
  SmallVector<View, 4> gradients;

 private:
  Launch launch(OpKind kind, const ViewList& of_forward, ViewList outputs) const {
    ViewList inputs{&operands[Query], &operands[Key], &operands[Value]};
    inputs.append(of_forward);
    for (const View& further : std::span(operands).subspan(Mask)) {
      if (!further.shape.empty()) inputs.push_back(&further);
    }
    const char* name = kind == OpKind::Attention ? fused_attention_op : "scaled_dot_product_attention backward";
    return {{kind, name, out.shape, nullptr, settings.attributes, nullptr, settings.options},
            std::move(inputs),
            std::move(outputs)};
  }
};

/// The kernel's statistics have no history, so a gradient that will be differentiated again comes from ordinary ops.
void differentiate_in_blocks(const backend::AttentionAttributes& attributes, TensorList x, Backward& pass) {
  for (std::size_t i = 0; i <= Mask; ++i) {
    if (pass.needs[i]) x[i] = cloned(x[i]);  // Two operands may be one tensor.
  }
  const Tensor out = attend_in_blocks({x[Query], x[Key], x[Value], x[Mask], attributes, x[QuerySeeds], x[KeySeeds]});
  for (std::size_t i = 0; i <= Mask; ++i) {
    if (pass.needs[i]) pass.gradients[i] = grad(out, {x[i]}, {.grad_outputs = {pass.grad()}, .create_graph = true})[0];
  }
}

void attention_backward(const AttentionSettings& settings, Backward& pass) {
  const auto saved = [&](AttentionRole role, bool is_there) { return is_there ? pass.input(role) : Tensor(); };
  const bool drops = settings.attributes.dropout_p > 0;
  const TensorList operands{pass.input(Query),        pass.input(Key),
                            pass.input(Value),        saved(Mask, settings.attributes.has_mask),
                            saved(QuerySeeds, drops), saved(KeySeeds, drops)};
  if (modes.gradients) return differentiate_in_blocks(settings.attributes, operands, pass);
  const Route route = Route::for_matmul();
  AttentionLaunches launches(settings, views_of(operands));
  launches.lay_out_gradients(pass.needs[Mask]);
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
  if (attention.attributes.dropout_p > 0 && !attention.query_seeds.defined()) return false;
  if (attention.query.numel() == 0 || attention.key.numel() == 0 || attention.value.numel() == 0) return false;
  return stays_on_device(current_session()) && heads_shape(attention.key)[1] == heads_shape(attention.value)[1];
}

}  // namespace

Tensor attend_fused(const Attention& attention) {
  if (!may_be_fused(attention)) return {};
  const Route route = Route::for_matmul();
  Session& session = route.session();
  const AttentionSettings settings{attention.attributes, session.kernel_options()};
  TensorList operands{attention.query,
                      attention.key,
                      attention.value,
                      mask_by_heads(attention.mask, attention.query),
                      seeds_by_heads(attention.query_seeds),
                      seeds_by_heads(attention.key_seeds)};
  const bool needs_backward = is_taped(borrow(operands));

  // The backend is asked about what `as_heads` will give, before anything is copied.
  AttentionViews layouts = views_of(operands);
  for (const AttentionRole role : {Query, Key, Value}) {
    const Tensor& x = operands[role];
    if (!is_heads(x)) layouts[role] = heads_in_place(x).value_or(dense_layout(heads_shape(x), x.dtype()));
  }
  AttentionLaunches launches(settings, std::move(layouts));
  if (!has_kernel(session, launches.forward())) return {};
  if (needs_backward) {
    launches.lay_out_gradients(is_taped({operands[Mask]}));
    if (!has_kernel(session, launches.backward())) return {};
  }

  for (const AttentionRole role : {Query, Key, Value}) {
    if (is_heads(operands[role])) continue;
    operands[role] = as_heads(operands[role]);
    launches.operands[role] = view_of(operands[role]);
  }
  launches.out = allocated(route, launches.out);
  launches.statistics = allocated(route, launches.statistics);
  route.run(launches.forward());
  const Tensor out = make_tensor(launches.out);
  if (needs_backward) {
    const Tensor statistics = make_tensor(launches.statistics);
    Node& node =
        tape(out, fused_attention_op, borrow(operands),
             RuleWith([](Backward& pass, const AttentionSettings& kept) { attention_backward(kept, pass); }, settings));
    node.add_output(statistics);
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (operands[i].defined()) node.save_input(i, operands[i]);
    }
    node.save_output(0, out);
    node.save_output(1, statistics);
  }
  Shape shape = attention.query.shape();
  shape.back() = attention.value.size(-1);
  return reshaped(out, shape);
}

}  // namespace tenon::detail
