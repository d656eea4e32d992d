// Softmax, norms, embeddings and dropout.

#include "interop/exported/operator.hpp"
#include "ops/composition.hpp"

#include <tenon/autograd.hpp>
#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/layers.hpp>
#include <tenon/ops/random.hpp>
#include <tenon/ops/views.hpp>

#include <cmath>

namespace tenon::detail::exported {
namespace {

/// Zeros for a row that is all -inf.
Tensor softmax_of_masked(const Call& c) {
  const Tensor is_hidden = all(c[0] == -HUGE_VAL, c.integer(1), {.keepdim = true});
  return where(is_hidden, 0, softmax(where(is_hidden, 0, c[0]), c.integer(1), {c.maybe_dtype(2)}));
}

/// Appends the mean and the reciprocal spread, which the `native_` forms give too, if the graph uses them.
TensorList with_statistics(const Call& c, const Tensor& y, const Tensor& x, const Axes& axes, double eps,
                           bool keepdim) {
  if (!c.uses(1) && !c.uses(2)) return {y, Tensor(), Tensor()};
  const SpreadAndMean moments = var_mean(in_register_type(x), axes, {.correction = 0, .keepdim = keepdim});
  return {y, moments.mean, rsqrt(moments.spread + eps)};
}

Axes axes_from(std::int64_t first, const Tensor& x) {
  Axes axes;
  for (std::int64_t axis = first; axis < x.dim(); ++axis) axes.push_back(axis);
  return axes;
}

TensorList layer_normalized(const Call& c) {
  const Shape shape = c.sizes(1);
  const Tensor y = layer_norm(c[0], shape, {c[2], c[3], c.real(4)});
  return with_statistics(c, y, c[0], axes_from(c[0].dim() - std::ssize(shape), c[0]), c.real(4), true);
}

TensorList rms_normalized(const Call& c) {
  const Tensor y = rms_norm(c[0], c.sizes(1), {c[2], c.maybe_real(3)});
  if (!c.uses(1)) return {y};
  const Tensor x = in_register_type(c[0]);
  const Tensor power = mean(square(x), axes_from(x.dim() - std::ssize(c.sizes(1)), x), {.keepdim = true});
  return {y, rsqrt(power + c.maybe_real(3).value_or(finfo(x.dtype()).eps))};
}

TensorList group_normalized(const Call& c) {
  const Tensor y = group_norm(c[0], c.integer(1), {c[2], c[3], c.real(4)});
  if (!c.uses(1) && !c.uses(2)) return {y};
  return with_statistics(c, y, unflatten(c[0], 1, {c.integer(1), -1}).flatten(2), 2, c.real(4), false);
}

/// Takes `input weight bias running_mean running_var momentum eps`.
TensorList batch_normalized(const Call& c, const Tensor& mean, const Tensor& variance, bool training) {
  const Tensor y = batch_norm(c[0], mean, variance, {c[1], c[2], training, c.real(5), c.real(6)});
  if (!training) return {y, c.uses(1) ? y.new_empty({0}) : Tensor(), c.uses(2) ? y.new_empty({0}) : Tensor()};
  Axes axes = axes_from(2, c[0]);
  axes.push_back(0);
  return with_statistics(c, y, c[0], axes, c.real(6), false);
}

/// With the cuDNN form's reserve.
TensorList batch_normalized_in_place(const Call& c, bool training) {
  TensorList results = batch_normalized(c, c[3], c[4], training);
  results.push_back(c.uses(3) ? empty({0}, {.dtype = uint8}) : Tensor());
  return results;
}

/// Gives the new running statistics as the last two results.
TensorList batch_normalized_purely(const Call& c, bool training) {
  const Tensor mean = c[3].detach().clone(), variance = c[4].detach().clone();
  TensorList results = batch_normalized(c, mean, variance, training);
  results.resize(std::max<std::size_t>(c.node().results.size(), 5) - 2);
  results.append(TensorList{mean, variance});
  return results;
}

/// Over all axes but `axis`, or with -1 over all.
Tensor norm_except(const Tensor& v, double p, std::int64_t axis) {
  if (axis == -1) return norm(v, p);
  Axes others = axes_from(0, v);
  if (others.size() < 2) return abs(v);
  others.erase_at(axis_of("weight_norm", axis, v));
  return norm(v, p, others, {.keepdim = true});
}

TensorList weight_normalized(const Call& c) {
  const Tensor norms = norm_except(c[0], 2, c.integer(2));
  return {c[0] * (c[1] / norms), norms};
}

/// The graph has -1 for none, and any other row as counted from the start.
std::optional<std::int64_t> padding_row(const Call& c, std::size_t i) {
  return c.integer(i) < 0 ? std::nullopt : c.maybe_integer(i);
}

Tensor embedded(const Call& c) {
  Tensor rows = embedding(c[1], c[0], {padding_row(c, 2)});
  if (!c.flag(3) || !rows.requires_grad()) return rows;
  const Tensor ids = c[1].flatten();
  const Tensor counts = index_add(c[0].new_zeros({c[0].size(0)}), 0, ids, c[0].new_ones(ids.shape()));
  return with_derivatives_of(rows, rows / index_select(counts, 0, ids).reshape_as(c[1]).unsqueeze(-1));
}

Tensor with_rows_renormalized(const Call& c) {
  const Tensor ids = c[1].flatten(), rows = index_select(c[0], 0, ids),
               norms = norm(rows, c.real(3), 1, {.keepdim = true});
  return index_copy(c[0], 0, ids.to(int64), where(norms > c.real(2), rows * (c.real(2) / (norms + 1e-7)), rows));
}

Tensor bags(const Call& c, std::optional<std::int64_t> padding) {
  constexpr std::array modes{BagMode::Sum, BagMode::Mean, BagMode::Max};
  if (c.flag(7) && c[0].requires_grad() && is_grad_enabled()) {
    fail<AutogradError>(
        "embedding_bag: Tenon does not scale gradients by frequency; freeze the weight, or export without "
        "scale_grad_by_freq");
  }
  const BagMode mode = modes[c.choice<std::size_t>(3, {"sum", "mean", "max"})];
  return embedding_bag(c[1], c[0], {c[1].dim() == 1 ? c[2] : Tensor(), mode, c[4], c.flag(5), padding});
}

TensorList dropped_with_mask(const Call& c) {
  if (!c.uses(1)) return {dropout(c[0], c.real(1), {c.flag(2)})};
  const Tensor factors = dropout(ones_like(c[0]), c.real(1), {c.flag(2)});
  return {c[0] * factors, factors != 0};
}

/// 1 with probability 1 - p, for each element or for each channel.
Tensor kept(const Call& c, bool by_channel) {
  Shape shape = c[0].shape();
  for (std::size_t axis = 2; by_channel && axis < shape.size(); ++axis) shape[axis] = 1;
  return c[0].new_empty(shape).bernoulli_(1 - c.real(1));
}

Tensor channels_dropped(const Call& c) {
  if (!c.flag(2) || c.real(1) == 0) return c[0];
  return c[0] * (kept(c, true) * (c.real(1) < 1 ? 1 / (1 - c.real(1)) : 0));
}

/// Sets what it drops to SELU's lower limit, and restores the mean and the variance.
Tensor alpha_dropped(const Call& c, bool by_channel) {
  const double p = c.real(1), limit = -1.7580993408473766;
  if (!c.flag(2) || p == 0) return c[0];
  if (p == 1) return c[0] * 0;
  return (where(kept(c, by_channel) != 0, c[0], limit) - limit * p) / std::sqrt((limit * limit * p + 1) * (1 - p));
}

}  // namespace

Operators layer_operators() {
  static constexpr Operator table[] = {
      {"softmax _softmax special_softmax", "self dim dtype?",
       [](Call& c) { return softmax(c[0], c.integer(1), {c.maybe_dtype(2)}); }},
      {"log_softmax _log_softmax special_log_softmax", "self dim dtype?",
       [](Call& c) { return log_softmax(c[0], c.integer(1), {c.maybe_dtype(2)}); }},
      {"_safe_softmax", "self dim dtype?", [](Call& c) { return softmax_of_masked(c); }},

      {"layer_norm native_layer_norm", "input normalized_shape weight? bias? eps=1e-5",
       [](Call& c) { return layer_normalized(c); }},
      {"rms_norm _fused_rms_norm", "input normalized_shape weight? eps?", [](Call& c) { return rms_normalized(c); }},
      {"group_norm native_group_norm", "input num_groups|group weight? bias? eps=1e-5 N? C? HxW?",
       [](Call& c) { return group_normalized(c); }},
      {"batch_norm native_batch_norm _native_batch_norm_legit _batch_norm_impl_index cudnn_batch_norm",
       "input weight? bias? running_mean?! running_var?! momentum|exponential_average_factor eps|epsilon training",
       [](Call& c) { return batch_normalized_in_place(c, c.flag(7)); }},
      {"_native_batch_norm_legit_no_training _batch_norm_no_update",
       "input weight? bias? running_mean running_var momentum eps",
       [](Call& c) { return batch_normalized_in_place(c, false); }},
      {"_batch_norm_with_update", "input weight? bias? running_mean! running_var! momentum eps",
       [](Call& c) { return batch_normalized_in_place(c, true); }},
      {"_native_batch_norm_legit_functional _batch_norm_with_update_functional",
       "input weight? bias? running_mean running_var momentum eps training=True",
       [](Call& c) { return batch_normalized_purely(c, c.flag(7)); }},
      {"instance_norm", "input running_mean?! running_var?! weight? bias? use_input_stats momentum eps",
       [](Call& c) { return instance_norm(c[0], {c[1], c[2], c[3], c[4], c.flag(5), c.real(6), c.real(7)}); }},
      {"_weight_norm _weight_norm_interface", "v g dim=0", [](Call& c) { return weight_normalized(c); }},
      {"norm_except_dim", "v pow=2 dim=0", [](Call& c) { return norm_except(c[0], c.real(1), c.integer(2)); }},

      {"embedding", "weight indices padding_idx=-1 scale_grad_by_freq=False", [](Call& c) { return embedded(c); }},
      {"embedding_renorm", "self indices max_norm norm_type", [](Call& c) { return with_rows_renormalized(c); }},
      {"embedding_bag",
       "weight indices offsets mode=0 per_sample_weights? include_last_offset=False padding_idx? "
       "scale_grad_by_freq=False",
       [](Call& c) { return bags(c, c.maybe_integer(6)); }},
      {"_embedding_bag _embedding_bag_forward_only",
       "weight indices offsets mode=0 per_sample_weights? include_last_offset=False padding_idx=-1 "
       "scale_grad_by_freq=False",
       [](Call& c) { return bags(c, padding_row(c, 6)); }},

      {"dropout native_dropout", "input|self p train=True", [](Call& c) { return dropped_with_mask(c); }},
      {"feature_dropout", "input|self p train", [](Call& c) { return channels_dropped(c); }},
      {"alpha_dropout", "input|self p train", [](Call& c) { return alpha_dropped(c, false); }},
      {"feature_alpha_dropout", "input|self p train", [](Call& c) { return alpha_dropped(c, true); }},
  };
  return table;
}

}  // namespace tenon::detail::exported
