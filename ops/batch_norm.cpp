// Batch norm, as one pass for the statistics and one to apply them, both forward and backward.

#include "ops/batch_norm.hpp"

#include "autograd/aliasing.hpp"
#include "autograd/core_ops.hpp"
#include "autograd/routing.hpp"
#include "kernels/fail.hpp"
#include "ops/elementwise.hpp"
#include "ops/moments.hpp"

#include <tenon/ops/maps.hpp>

namespace tenon {
namespace detail {
namespace {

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

  /// The mean and the biased variance, off the tape.
  std::array<Tensor, 2> statistics(const Tensor& x) const {
    static const Formula& formula = builtin("batch_norm", [](const Expr& a, const Expr& first, const Expr& size) {
      const auto [mean, variance] = moments_in_one_pass(a, first, size);
      return std::vector{mean, variance};
    });
    const View& all = view_of(x);
    View first = all;
    first.shape = reduced_shape(all.shape, sums_.reduced_axes);
    const View size = View::scalar(count());
    const Route route({&all});
    const std::array found{route.allocate(each_.shape, each_.dtype), route.allocate(each_.shape, each_.dtype)};
    formula.run(route, sums_, {&all, &first, &size}, {found.data(), &found[1]});
    return {make_tensor(found[0]), make_tensor(found[1])};
  }

  std::array<Tensor, 2> differentiable_statistics(const Tensor& x) const {
    const Tensor mean = total(x) / count();
    return {mean, total(square(x - mean)) / count()};
  }

  Tensor normalized(const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& weight,
                    const Tensor& bias) const {
    static const Formula& formula =
        builtin("batch_norm", [](const Expr& a, const Expr& centre, const Expr& gain, const Expr& offset) {
          return (a - centre) * gain + offset;
        });
    return formula(elements_, {x, mean, over_deviation(weight, variance), bias});
  }

  /// For the inputs x, weight and bias.
  void differentiate(Backward& pass, const Tensor& x, const Tensor& mean, const Tensor& variance,
                     const Tensor& weight) const {
    static const Formula& covariance =
        builtin("batch_norm backward",
                [](const Expr& g, const Expr& a, const Expr& centre) { return row_sum(g * (a - centre)); });
    static const Formula& of_input = builtin(
        "batch_norm backward", [](const Expr& g, const Expr& a, const Expr& centre, const Expr& gain, const Expr& level,
                                  const Expr& slope) { return (g - level - (a - centre) * slope) * gain; });
    const Tensor& grad = pass.grad();
    const Tensor of_bias = total(grad);
    const Tensor of_weight = over_deviation(covariance(sums_, {grad, x, mean}), variance);
    pass.gradients[1] = of_weight;
    pass.gradients[2] = of_bias;
    if (!pass.needs[0]) return;
    pass.gradients[0] = of_input(elements_, {grad, x, mean, over_deviation(weight, variance), of_bias / count(),
                                             over_deviation(of_weight, variance) / count()});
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

  double eps_;
  Domain elements_;
  Domain each_;
  Domain sums_;
};

void move_toward(const Tensor& running, const Tensor& statistic, double correction, const Tensor& momentum) {
  static const Formula& formula =
      builtin("batch_norm", [](const Expr& old, const Expr& seen, const Expr& factor, const Expr& share) {
        return old * (1 - share) + seen * factor * share;
      });
  const View& target = view_of(running);
  const View factor = View::scalar(correction);
  formula.write(statistic.dtype(),
                {&target, &view_of(reshaped(statistic, running.shape())), &factor, &view_of(momentum)}, {&target});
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
    return channels.normalized(x, channels.aligned(running_mean, 0), channels.aligned(running_var, 1), weight, bias);
  }
  const auto count = static_cast<double>(channels.count());
  if (count == 1) {
    fail<ShapeError>("{}: training needs more than one value for each channel, but the input is {}", op, x.shape());
  }

  const auto [mean, variance] = channels.statistics(x);
  Tensor out;
  {
    const Override off_tape(modes.gradients, false);
    out = channels.normalized(x, mean, variance, weight, bias);
    if (running_mean.defined() && !modes.recomputing) {
      move_toward(running_mean, mean, 1, momentum);
      move_toward(running_var, variance, count / (count - 1), momentum);
    }
  }
  if (!is_taped({x, weight, bias})) return out;
  const Operands inputs{x, weight, bias, mean, variance};
  Node& node = tape(out, op, inputs, [channels](Backward& pass) {
    const Tensor input = pass.input(0);
    // The saved statistics have no history, which a gradient that will be differentiated again needs.
    const auto [centre, spread] =
        modes.gradients ? channels.differentiable_statistics(input) : std::array{pass.input(3), pass.input(4)};
    channels.differentiate(pass, input, centre, spread, pass.input(1));
  });
  for (const std::size_t position : {0U, 1U, 3U, 4U}) node.save_input(position, *inputs[position]);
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
