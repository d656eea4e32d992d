// Batch norm, as one pass for the statistics and one to apply them, both forward and backward.

#include "ops/batch_norm.hpp"

#include "autograd/aliasing.hpp"
#include "autograd/core_ops.hpp"
#include "core/fail.hpp"
#include "ops/elementwise.hpp"
#include "ops/moments.hpp"
#include "runtime/routing.hpp"

#include <tenon/ops/maps.hpp>

#include <limits>

namespace tenon {
namespace detail {
namespace {

struct Statistics {
  Tensor mean;
  Tensor residue;   ///< What rounding the mean has lost, which may exceed the spread. Undefined if it is not known.
  Tensor variance;  ///< Biased.
};

/// The channels of [N, C, ...]. Their statistics are [C, 1, ...], in the register type.
class Channels {
 public:
  Channels(const Tensor& x, double eps) : eps_(eps), elements_{x.shape(), x.dtype()} {
    const AxisMask others = (axis_bit(x.dim()) - 1) & ~axis_bit(1);
    Shape shape = reduced_shape(x.shape(), others);
    shape.erase_at(0);
    each_ = {shape, backend::register_type(x.dtype())};
    sums_ = {x.shape(), each_.dtype, others, shape};
  }

  std::int64_t count() const { return reduced_count(sums_.shape, sums_.reduced_axes); }
  Tensor aligned(const Tensor& vector, double otherwise) const {
    return vector.defined() ? reshaped(vector, each_.shape) : number(otherwise);
  }

  /// Off the tape.
  Statistics statistics(const Tensor& x) const {
    static const Formula& formula = builtin("batch_norm", [](const Expr& a, const Expr& first, const Expr& size) {
      const auto [origin, offset, variance] = moments_in_one_pass(a, first, size);
      const Expr mean = as_kind(origin + offset, Kind::Value);
      return std::vector{mean, (as_kind(origin, Kind::Wide) - mean) + offset, variance};
    });
    const View& all = view_of(x);
    View first = all;
    first.shape = reduced_shape(all.shape, sums_.reduced_axes);
    const View size = View::scalar(count());
    const Route route({&all});
    const auto made = [&] { return make_tensor(route.allocate(each_.shape, each_.dtype)); };
    Statistics found{made(), made(), made()};
    formula.run(route, sums_, {&all, &first, &size},
                {&view_of(found.mean), &view_of(found.residue), &view_of(found.variance)});
    return found;
  }

  Statistics differentiable_statistics(const Tensor& x, const Tensor& mean) const {
    const Tensor residue = total(x - mean) / count();
    return {mean, residue, total(square(x - mean - residue)) / count()};
  }

  Tensor normalized(const Tensor& x, const Statistics& statistics, const Tensor& weight, const Tensor& bias) const {
    static const Formula& formula =
        builtin("batch_norm", [](const Expr& a, const Expr& centre, const Expr& gain, const Expr& offset) {
          return (a - centre) * gain + offset;
        });
    const Tensor gain = over_deviation(weight, statistics.variance);
    return formula(elements_, {x, statistics.mean, gain, without_residue(bias, statistics, gain)});
  }

  /// For the inputs x, weight and bias.
  void differentiate(Backward& pass, const Tensor& x, const Statistics& statistics, const Tensor& weight) const {
    static const Formula& covariance =
        builtin("batch_norm backward",
                [](const Expr& g, const Expr& a, const Expr& centre) { return row_sum(g * (a - centre)); });
    static const Formula& of_input = builtin(
        "batch_norm backward", [](const Expr& g, const Expr& a, const Expr& centre, const Expr& gain, const Expr& level,
                                  const Expr& slope) { return (g - level - (a - centre) * slope) * gain; });
    const Tensor& grad = pass.grad();
    const auto& [mean, residue, variance] = statistics;
    const Tensor of_bias = total(grad);
    const Tensor of_weight =
        over_deviation(without_residue(covariance(sums_, {grad, x, mean}), statistics, of_bias), variance);
    pass.gradients[1] = of_weight;
    pass.gradients[2] = of_bias;
    if (!pass.needs[0]) return;
    const Tensor slope = over_deviation(of_weight, variance) / count();
    pass.gradients[0] = of_input(elements_, {grad, x, mean, over_deviation(weight, variance),
                                             without_residue(of_bias / count(), statistics, slope), slope});
  }

 private:
  Tensor total(const Tensor& x) const {
    static const Formula& formula = builtin("batch_norm backward", [](const Expr& a) { return row_sum(a); });
    return formula(sums_, {x});
  }

  Tensor over_deviation(const Tensor& x, const Tensor& variance) const {
    static const Formula& formula = builtin(
        "batch_norm", [](const Expr& a, const Expr& spread, const Expr& eps) { return a * rsqrt(spread + eps); });
    return formula(each_, {x, variance, number(eps_)});
  }

  /// Takes the residue out of a term that is linear in the deviations: once for each channel, not for each element.
  Tensor without_residue(const Tensor& x, const Statistics& statistics, const Tensor& factor) const {
    static const Formula& formula =
        builtin("batch_norm", [](const Expr& a, const Expr& residue, const Expr& by) { return a - residue * by; });
    return statistics.residue.defined() ? formula(each_, {x, statistics.residue, factor}) : x;
  }

  double eps_;
  Domain elements_;
  Domain each_;
  Domain sums_;
};

/// A channel that has overflowed keeps its running statistics: a skipped step would otherwise spoil them for good.
void update_running(const Tensor& running_mean, const Tensor& running_var, const Statistics& seen, double correction,
                    const Tensor& momentum) {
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
  const Channels channels(x, options.eps);
  const Tensor weight = channels.aligned(options.weight, 1);
  const Tensor bias = channels.aligned(options.bias, 0);
  if (!options.training || x.numel() == 0) {
    return channels.normalized(x, {channels.aligned(running_mean, 0), {}, channels.aligned(running_var, 1)}, weight,
                               bias);
  }
  const auto count = static_cast<double>(channels.count());
  if (count == 1) {
    fail<ShapeError>("{}: training needs more than one value for each channel, but the input is {}", op, x.shape());
  }

  const Statistics statistics = channels.statistics(x);
  Tensor out;
  {
    const Override off_tape(modes.gradients, false);
    out = channels.normalized(x, statistics, weight, bias);
    if (running_mean.defined() && !modes.recomputing) {
      update_running(running_mean, running_var, statistics, count / (count - 1), momentum);
    }
  }
  if (!is_taped({x, weight, bias})) return out;
  const Operands inputs{x, weight, bias, statistics.mean, statistics.residue, statistics.variance};
  Node& node = tape(out, op, inputs, [channels](Backward& pass) {
    const Tensor input = pass.input(0);
    // The saved statistics have no history, which a gradient that will be differentiated again needs.
    channels.differentiate(pass, input,
                           modes.gradients ? channels.differentiable_statistics(input, pass.input(3))
                                           : Statistics{pass.input(3), pass.input(4), pass.input(5)},
                           pass.input(1));
  });
  for (const std::size_t position : {0U, 1U, 3U, 4U, 5U}) node.save_input(position, *inputs[position]);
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
