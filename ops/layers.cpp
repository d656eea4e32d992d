// The composites that layers are made of. Each is one formula, and so one kernel forward and one for each gradient.

#include "autograd/core_ops.hpp"
#include "autograd/random_state.hpp"
#include "autograd/tape.hpp"
#include "core/fail.hpp"
#include "ops/batch_norm.hpp"
#include "ops/channel_norm.hpp"
#include "ops/composition.hpp"
#include "ops/elementwise.hpp"
#include "ops/gathering.hpp"
#include "ops/moments.hpp"
#include "ops/random.hpp"

#include <tenon/ops/indexing.hpp>
#include <tenon/ops/layers.hpp>
#include <tenon/ops/maps.hpp>

#include <algorithm>
#include <cmath>
#include <limits>

namespace tenon {

using namespace detail;

namespace {

Domain row_domain(const char* op, const Tensor& x, AxisMask axes) {
  require_floating(op, x.dtype());
  return {x.shape(), autocast_widened(x.dtype()), axes, reduced_shape(x.shape(), axes)};
}

Tensor along_axis(const Formula& formula, const Tensor& given, std::int64_t axis, std::optional<DType> dtype) {
  // The kernel widens as it loads.
  const Tensor x = dtype && !(is_half(given.dtype()) && dtype == float32) ? cast(given, *dtype) : given;
  Domain domain = row_domain(formula.name(), x, checked_axes(formula.name(), axis, x.shape()));
  domain.dtype = dtype.value_or(domain.dtype);
  return formula(domain, {x});
}

Domain norm_domain(const char* op, const Tensor& x, const Shape& normalized, const Operands& parameters, double eps) {
  const Shape& shape = x.shape();
  if (normalized.empty() || normalized.size() > shape.size() ||
      !std::equal(normalized.begin(), normalized.end(), shape.end() - normalized.size())) {
    fail<ShapeError>("{}: normalized_shape {} is not the end of input {}", op, normalized, shape);
  }
  if (!(eps >= 0)) fail<ValueError>("{}: eps must not be negative, but is {}", op, eps);
  Domain domain = row_domain(op, x, axis_bit(shape.size()) - axis_bit(shape.size() - normalized.size()));
  for (const TensorRef parameter : parameters) {
    if (!parameter->defined()) continue;
    if (parameter->shape() != normalized) {
      fail<ShapeError>("{}: a weight or bias of shape {} does not match {}", op, parameter->shape(), normalized);
    }
    require_parameter_dtype(op, x, *parameter);
  }
  return domain;
}

Expr standardized(const Expr& a, const Expr& deviation, const Expr& scale, const Expr& count) {
  // The derived gradient would take a second pass over the row.
  return with_gradient(deviation * scale, a, [=](const Expr&, const Expr& y, const Expr& g) {
    return scale * (g - row_sum(g) / count - y * (row_sum(g * y) / count));
  });
}

// The statistics are outputs, so they are saved with a history and second derivatives pass through them.

std::vector<Expr> corrected_norm(const Expr& a, const Expr& weight, const Expr& bias, const Expr& size,
                                 const Expr& eps) {
  const Moments moments = moments_in_two_passes(a, size);
  const Expr scale = rsqrt(moments.variance + per_row(eps));
  return {standardized(a, moments.deviation(a), scale, per_row(size)) * weight + bias, moments.origin, moments.offset,
          scale};
}

std::vector<Expr> plain_norm(const Expr& a, const Expr& weight, const Expr& bias, const Expr& size, const Expr& eps) {
  const Expr count = per_row(size);
  const Expr mean = row_sum(a) / count;
  const Expr scale = rsqrt(squared_deviations(a, mean) / count + per_row(eps));
  return {standardized(a, a - mean, scale, count) * weight + bias, mean, scale};
}

Tensor without_channels(const char* op, int spatial_axes, const Tensor& x, double p, const DropoutOptions& options) {
  if (x.dim() != spatial_axes + 1 && x.dim() != spatial_axes + 2) {
    fail<ShapeError>("{}: input {} must have {} axes, or {} for one sample", op, x.shape(), spatial_axes + 2,
                     spatial_axes + 1);
  }
  require_floating(op, x.dtype());
  if (!options.training || p == 0) return dropout(x, p, options);
  Shape channels = x.shape();
  std::fill(channels.end() - spatial_axes, channels.end(), 1);
  const Tensor scales = dropout(x.new_ones(channels, {.dtype = backend::register_type(x.dtype())}), p);
  static const Formula& formula =
      builtin("dropout", [](const Expr& a, const Expr& scale) { return where(scale == 0, 0, a * scale); });
  return formula(Domain{x.shape(), x.dtype()}, {x, scales});
}

}  // namespace

Tensor softmax(const Tensor& x, std::int64_t axis, const DTypeOptions& options) {
  static const Formula& formula = builtin("softmax", [](const Expr& a) {
    const Expr weight = exp(a - row_max(a));
    return with_gradient(weight * (1 / row_sum(weight)), a,
                         [](const Expr&, const Expr& y, const Expr& g) { return y * (g - row_sum(g * y)); });
  });
  return along_axis(formula, x, axis, options.dtype);
}

Tensor log_softmax(const Tensor& x, std::int64_t axis, const DTypeOptions& options) {
  static const Formula& formula = builtin("log_softmax", [](const Expr& a) {
    const Expr shifted = a - row_max(a);
    return with_gradient(shifted - log(row_sum(exp(shifted))), a,
                         [](const Expr&, const Expr& y, const Expr& g) { return g - exp(y) * row_sum(g); });
  });
  return along_axis(formula, x, axis, options.dtype);
}

Tensor layer_norm(const Tensor& x, const Shape& normalized_shape, const LayerNormOptions& options) {
  static const Formula& plain = builtin("layer_norm", plain_norm);
  static const Formula& corrected = builtin("layer_norm", corrected_norm);
  const Domain domain = norm_domain("layer_norm", x, normalized_shape, {options.weight, options.bias}, options.eps);
  const std::int64_t count = element_count(normalized_shape);
  return (has_digits_to_spare(x.dtype(), count) ? plain : corrected)(
      domain, {x, or_number(options.weight, 1), or_number(options.bias, 0), number(count), number(options.eps)});
}

Tensor rms_norm(const Tensor& x, const Shape& normalized_shape, const RmsNormOptions& options) {
  static const Formula& formula =
      builtin("rms_norm", [](const Expr& a, const Expr& weight, const Expr& size, const Expr& eps) {
        const Expr scale = rsqrt(row_sum(a * a) / per_row(size) + per_row(eps));
        return std::vector{a * scale * weight, scale};
      });
  const double eps = options.eps.value_or(x.dtype() == float64 ? std::numeric_limits<double>::epsilon()
                                                               : std::numeric_limits<float>::epsilon());
  return formula(norm_domain("rms_norm", x, normalized_shape, {options.weight}, eps),
                 {x, or_number(options.weight, 1), number(element_count(normalized_shape)), number(eps)});
}

Tensor group_norm(const Tensor& x, std::int64_t num_groups, const GroupNormOptions& options) {
  static const Formula& plain = builtin("group_norm", plain_norm);
  static const Formula& corrected = builtin("group_norm", corrected_norm);
  const char* const op = plain.name();
  require_floating(op, x.dtype());
  if (x.dim() < 2) fail<ShapeError>("{}: input {} must be [N, C, ...]", op, x.shape());
  if (!(options.eps >= 0)) fail<ValueError>("{}: eps must not be negative, but is {}", op, options.eps);
  if (num_groups < 1 || x.size(1) % num_groups != 0) {
    fail<ShapeError>("{}: the channels of input {} do not divide into {} groups", op, x.shape(), num_groups);
  }
  const Shape grouped{x.size(0), num_groups, x.size(1) / num_groups, reduced_count(x.shape(), ~AxisMask{3})};
  const auto by_group = [&](const Tensor& parameter, double otherwise) {
    if (!parameter.defined()) return number(otherwise);
    if (parameter.shape() != Shape{x.size(1)}) {
      fail<ShapeError>("{}: a weight or bias of shape {} does not match input {}", op, parameter.shape(), x.shape());
    }
    require_parameter_dtype(op, x, parameter);
    return reshaped(parameter, {grouped[1], grouped[2], 1});
  };
  const Tensor groups = reshaped(x, grouped);
  const Tensor weight = by_group(options.weight, 1);
  const Tensor bias = by_group(options.bias, 0);
  const Domain domain = row_domain(op, groups, axis_bit(2) | axis_bit(3));
  // With channels last, a group is many short runs, of which no kernel could hold enough to read whole lines.
  // A compiled step may still move the channels there.
  const BackendDevice& backend = current_session().device().backend();
  const bool may_move =
      modes.recorder != nullptr && backend.prefers_channels_last({}, modes.autocast ? *modes.autocast : x.dtype());
  // An interpreter is quicker over the channels' own rows, once there are enough to repay the small kernels between.
  constexpr std::int64_t long_channel = 32;
  const bool interprets = backend.speeds().interprets_programs;
  const bool has_long_channels = grouped[2] > 1 && grouped[3] >= long_channel && x.numel() >= 1 << 14 && interprets;
  if (x.numel() > 0 && x.size(1) > 1 && grouped[3] > 1 && (x.strides()[1] == 1 || may_move || has_long_channels)) {
    const ChannelNorm norm = ChannelNorm::over_groups(groups, options.eps, domain.dtype);
    return reshaped(norm.standardized(groups, norm.statistics(groups), weight, bias), x.shape());
  }
  const Formula& formula = has_digits_to_spare(x.dtype(), grouped[2] * grouped[3]) ? plain : corrected;
  // An interpreter takes a group of short channels as one row, if the weights repeat for each position.
  const bool has_short_channels = grouped[0] >= 4 && grouped[3] > 1 && grouped[3] < long_channel && interprets;
  const auto laid_out = [&](const Tensor& parameter) {
    if (is_number(parameter)) return parameter;
    // With one channel in a group, a parameter's gradient is then a sum along each row, beside those of the input's.
    if (grouped[2] == 1) return expanded(parameter, {grouped[0], grouped[1], 1, 1});
    return has_short_channels ? as_contiguous(expanded(parameter, {grouped[1], grouped[2], grouped[3]})) : parameter;
  };
  return reshaped(
      formula(domain, {groups, laid_out(weight), laid_out(bias), number(grouped[2] * grouped[3]), number(options.eps)}),
      x.shape());
}

Tensor instance_norm(const Tensor& x, const InstanceNormOptions& options) {
  const char* const op = "instance_norm";
  const auto& [running_mean, running_var, weight, bias, use_input_stats, momentum, eps] = options;
  if (x.dim() < 3) fail<ShapeError>("{}: input {} must be [N, C, ...], with a spatial axis", op, x.shape());
  if (!use_input_stats)
    return detail::batch_norm(op, x, running_mean, running_var, number(0), {weight, bias, false, 0, eps});
  if (reduced_count(x.shape(), ~AxisMask{3}) == 1) {
    fail<ShapeError>("{}: it needs more than one value for each channel, but the input is {}", op, x.shape());
  }
  const bool tracks = running_mean.defined() || running_var.defined();
  if (tracks && (running_mean.shape() != Shape{x.size(1)} || running_var.shape() != Shape{x.size(1)})) {
    fail<ShapeError>("{}: running statistics {} and {} do not match input {}", op, running_mean.shape(),
                     running_var.shape(), x.shape());
  }
  Tensor result = group_norm(x, std::max<std::int64_t>(x.size(1), 1), {weight, bias, eps});
  if (!tracks || modes.recomputing || x.numel() == 0) return result;
  const Override off_tape(modes.gradients, false);
  const auto [variances, means] = var_mean(in_register_type(x).flatten(2), 2);
  const Tensor is_finite = isfinite(variances.mean(0));
  for (const auto& [running, values] : {std::pair(running_mean, means), std::pair(running_var, variances)}) {
    running.copy_(where(is_finite, lerp(running, values.mean(0), momentum), running));
  }
  return result;
}

Tensor embedding(const Tensor& indices, const Tensor& weight, const EmbeddingOptions& options) {
  static const Formula& skip_padding =
      builtin("embedding", [](const Expr& row, const Expr& index, const Expr& padding) {
        return where(read_as(index, Kind::Index) == read_as(padding, Kind::Index), detach(row), row);
      });
  require_integer("embedding", indices.dtype(), "the indices");
  if (weight.dim() != 2) fail<ShapeError>("embedding: weight {} must be [count, width]", weight.shape());
  const std::int64_t count = weight.size(0);
  const std::int64_t padding = options.padding_idx.value_or(0);
  if (options.padding_idx && (padding < -count || padding >= count))
    fail_index("embedding: padding_idx", padding, count);
  Tensor rows = rows_at("embedding", weight, indices);
  if (!options.padding_idx || !is_taped({rows})) return rows;
  return skip_padding(Domain{rows.shape(), rows.dtype()},
                      {rows, indices.unsqueeze(-1), number(padding < 0 ? padding + count : padding)});
}

Tensor dropout(const Tensor& x, double p, const DropoutOptions& options) {
  // The backward makes the mask again, which is no slower than to store and read it.
  static const Formula& formula = builtin(
      "dropout", [](const Expr& a, const Expr& seed, const Expr& position, const Expr& threshold, const Expr& scale) {
        return where(hashed_bits(seed, position) >= read_as(threshold, Kind::Index), a * scale, 0);
      });
  if (!(p >= 0 && p <= 1)) fail<ValueError>("dropout: p must lie in [0, 1], but is {}", p);
  require_floating("dropout", x.dtype());
  if (!options.training || p == 0) return x;
  return formula(Domain{x.shape(), x.dtype()},
                 {x, next_random_bits(), position_operand(x.shape()),
                  number(static_cast<std::int64_t>(std::ldexp(p, 32))), number(p == 1 ? 0 : 1 / (1 - p))});
}

Tensor dropout1d(const Tensor& x, double p, const DropoutOptions& options) {
  return without_channels("dropout1d", 1, x, p, options);
}

Tensor dropout2d(const Tensor& x, double p, const DropoutOptions& options) {
  return without_channels("dropout2d", 2, x, p, options);
}

Tensor dropout3d(const Tensor& x, double p, const DropoutOptions& options) {
  return without_channels("dropout3d", 3, x, p, options);
}

}  // namespace tenon
