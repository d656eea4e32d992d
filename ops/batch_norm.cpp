// Batch norm's checks and its running statistics.

#include "ops/batch_norm.hpp"

#include "autograd/aliasing.hpp"
#include "autograd/core_ops.hpp"
#include "core/fail.hpp"
#include "ops/channel_norm.hpp"
#include "ops/elementwise.hpp"

#include <tenon/ops/maps.hpp>

#include <limits>

namespace tenon {
namespace detail {
namespace {

/// A channel that has overflowed keeps its running statistics: a skipped step would otherwise spoil them for good.
void update_running(const Tensor& running_mean, const Tensor& running_var, const ChannelStatistics& seen,
                    double correction, const Tensor& momentum) {
  static const Formula& formula =
      builtin("batch_norm", [](const Expr& old_mean, const Expr& old_variance, const Expr& mean, const Expr& variance,
                               const Expr& factor, const Expr& share, const Expr& largest) {
        const Expr new_mean = old_mean * (1 - share) + mean * share;
        const Expr new_variance = old_variance * (1 - share) + variance * factor * share;
        const Expr fits = isfinite(new_mean) && isfinite(new_variance) && new_variance <= largest;
        return std::vector{where(fits, new_mean, old_mean), where(fits, new_variance, old_variance)};
      });
  const View& means = view_of(running_mean);
  const View& variances = view_of(running_var);
  const View factor = View::scalar(correction);
  const View largest = View::scalar(variances.dtype == float16 ? 65504 : std::numeric_limits<double>::infinity());
  formula.write(seen.mean.dtype(),
                {&means, &variances, &view_of(reshaped(seen.mean, means.shape)),
                 &view_of(reshaped(seen.variance, means.shape)), &factor, &view_of(momentum), &largest},
                {&means, &variances});
}

void check_batch_norm(const char* op, const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                      const BatchNormOptions& options) {
  require_floating(op, x.dtype());
  if (x.dim() < 2) fail<ShapeError>("{}: input {} must be [N, C, ...]", op, x.shape());
  if (!(options.eps >= 0)) fail<ValueError>("{}: eps must not be negative, but is {}", op, options.eps);
  if (running_mean.defined() != running_var.defined() || (!running_mean.defined() && !options.training)) {
    fail<ValueError>("{}: give both running_mean and running_var; only training can do with neither", op);
  }
  for (const auto& [name, vector] : {std::pair{"weight", &options.weight},
                                     {"bias", &options.bias},
                                     {"running_mean", &running_mean},
                                     {"running_var", &running_var}}) {
    if (!vector->defined()) continue;
    if (vector->shape() != Shape{x.size(1)}) {
      fail<ShapeError>("{}: input {} has {} channels, but {} is {}", op, x.shape(), x.size(1), name, vector->shape());
    }
    require_parameter_dtype(op, x, *vector);
  }
  if (!options.training || !running_mean.defined()) return;
  if (is_taped({running_mean, running_var})) {
    fail<AutogradError>("{}: running statistics that training updates must not require gradients", op);
  }
  check_writable(op, running_mean);
  check_writable(op, running_var);
}

}  // namespace

Tensor batch_norm(const char* op, const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& momentum, const BatchNormOptions& options) {
  check_batch_norm(op, x, running_mean, running_var, options);
  const ChannelNorm norm = ChannelNorm::over_batch(x, options.eps);
  const auto aligned = [&](const Tensor& vector, double otherwise) {
    return vector.defined() ? reshaped(vector, norm.channel_shape()) : number(otherwise);
  };
  const Tensor weight = aligned(options.weight, 1);
  const Tensor bias = aligned(options.bias, 0);
  if (!options.training || x.numel() == 0) {
    return norm.normalized(x, {aligned(running_mean, 0), {}, aligned(running_var, 1)}, weight, bias);
  }
  const auto count = static_cast<double>(norm.count());
  if (count == 1) {
    fail<ShapeError>("{}: training needs more than one value for each channel, but the input is {}", op, x.shape());
  }

  const ChannelStatistics statistics = norm.statistics(x);
  Tensor out = norm.standardized(x, statistics, weight, bias);
  if (running_mean.defined() && !modes.recomputing) {
    update_running(running_mean, running_var, statistics, count / (count - 1), momentum);
  }
  return out;
}

}  // namespace detail

Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const BatchNormOptions& options) {
  if (!(options.momentum >= 0 && options.momentum <= 1)) {
    detail::fail<ValueError>("batch_norm: momentum must lie in [0, 1], but is {}", options.momentum);
  }
  return detail::batch_norm("batch_norm", x, running_mean, running_var, detail::number(options.momentum), options);
}

}  // namespace tenon
