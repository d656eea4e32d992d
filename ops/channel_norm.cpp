// The formulas and the gradient of batch norm, and of group norm with channels last.

#include "ops/channel_norm.hpp"

#include "autograd/tape.hpp"
#include "core/fail.hpp"
#include "ops/elementwise.hpp"
#include "ops/moments.hpp"
#include "runtime/routing.hpp"

#include <tenon/ops/maps.hpp>

namespace tenon::detail {
namespace {

/// A formula that repeats a group's results for each of its channels. A pass over the elements then sees the channels
/// as one axis, along which it can load vectors.
template <class F>
const Formula& for_each_channel(const char* name, const F& function) {
  std::vector<Formula::Output> outputs;
  for (const Expr& value : call_with_symbols(function)) outputs.push_back({value, Varies::ByElement});
  return *new Formula(name, expr_arity<F>(), std::move(outputs));
}

}  // namespace

/// Under the name of one op. They are never destroyed; see `builtin`.
struct ChannelNorm::Formulas {
  const char* op;
  const char* backward = lasting_name(text("{} backward", op));

  const Formula& moments = builtin(op, [](const Expr& a, const Expr& first, const Expr& size) {
    // From an infinite origin, an infinite mean would be NaN.
    const auto [origin, offset, variance] =
        moments_in_one_pass(a, where(isfinite(per_row(first)), per_row(first), 0), size);
    const Expr mean = as_kind(origin + offset, Kind::Value);
    return std::vector{mean, (as_kind(origin, Kind::Wide) - mean) + offset, variance};
  });
  const Formula& joint_moments = for_each_channel(op, [](const Expr& mean, const Expr& residue, const Expr& variance,
                                                         const Expr& size) {
    const Expr origin = row_max(mean);
    const Expr distance = (mean - origin) + residue;
    const Expr offset = row_sum(distance) / per_row(size);
    const Expr joint = origin + offset;
    return std::vector{joint, (origin - joint) + offset, row_sum(variance + square(distance - offset)) / per_row(size)};
  });
  const Formula& joint_total = for_each_channel(backward, [](const Expr& a) { return std::vector{row_sum(a)}; });
  const Formula& affine = builtin(op, [](const Expr& a, const Expr& centre, const Expr& gain, const Expr& offset) {
    return (a - centre) * gain + offset;
  });
  const Formula& over_deviation =
      builtin(op, [](const Expr& a, const Expr& spread, const Expr& eps) { return a * rsqrt(spread + eps); });
  const Formula& without_residue =
      builtin(op, [](const Expr& a, const Expr& residue, const Expr& by) { return a - residue * by; });
  const Formula& total = builtin(backward, [](const Expr& a) { return row_sum(a); });
  const Formula& covariance =
      builtin(backward, [](const Expr& g, const Expr& a, const Expr& centre) { return row_sum(g * (a - centre)); });
  const Formula& of_input = builtin(backward, [](const Expr& a, const Expr& g, const Expr& weight, const Expr& centre,
                                                 const Expr& gain, const Expr& level, const Expr& slope) {
    return (g * weight - level - (a - centre) * slope) * gain;
  });
};

ChannelNorm::ChannelNorm(const Formulas& formulas, const Tensor& x, double eps, DType dtype, AxisMask summed_axes,
                         const Shape& channels)
    : formulas_(&formulas),
      eps_(eps),
      dtype_(dtype),
      sums_{x.shape(), backend::register_type(x.dtype()), summed_axes, channels},
      each_{channels, sums_.dtype},
      groups_(each_) {}

ChannelNorm ChannelNorm::over_batch(const Tensor& x, double eps) {
  static const Formulas formulas{"batch_norm"};
  const AxisMask others = (axis_bit(x.dim()) - 1) & ~axis_bit(1);
  Shape channels = reduced_shape(x.shape(), others);
  channels.erase_at(0);
  return {formulas, x, eps, x.dtype(), others, channels};
}

ChannelNorm ChannelNorm::over_groups(const Tensor& x, double eps, DType dtype) {
  static const Formulas formulas{"group_norm"};
  ChannelNorm norm(formulas, x, eps, dtype, axis_bit(3), reduced_shape(x.shape(), axis_bit(3)));
  norm.groups_.reduced_axes = axis_bit(2);
  norm.groups_.row_shape = reduced_shape(norm.each_.shape, axis_bit(2));
  return norm;
}

void ChannelNorm::describe(LibraryLoop& loop) const { loop.add_to_key(formulas_, eps_, dtype_, sums_, each_, groups_); }

std::int64_t ChannelNorm::count() const {
  return reduced_count(sums_.shape, sums_.reduced_axes | groups_.reduced_axes);
}

ChannelStatistics ChannelNorm::statistics(const Tensor& x) const {
  const View& all = view_of(x);
  const Route route({&all});
  const auto run = [&](const Formula& formula, const Domain& domain, ViewList operands) {
    const auto made = [&] { return make_tensor(route.allocate(each_.shape, each_.dtype)); };
    ChannelStatistics found{made(), made(), made()};
    const View size = View::scalar(reduced_count(domain.shape, domain.reduced_axes));
    operands.push_back(&size);
    formula.run(route, domain, operands, {&view_of(found.mean), &view_of(found.residue), &view_of(found.variance)});
    return found;
  };
  View first = all;
  first.shape = reduced_shape(all.shape, sums_.reduced_axes);
  ChannelStatistics own = run(formulas_->moments, sums_, {&all, &first});
  if (groups_.reduced_axes == 0) return own;
  return run(formulas_->joint_moments, groups_, {&view_of(own.mean), &view_of(own.residue), &view_of(own.variance)});
}

Tensor ChannelNorm::normalized(const Tensor& x, const ChannelStatistics& statistics, const Tensor& weight,
                               const Tensor& bias) const {
  const Tensor gain = over_deviation(weight, statistics.variance);
  return formulas_->affine({x.shape(), dtype_}, {x, statistics.mean, gain, without_residue(bias, statistics, gain)});
}

Tensor ChannelNorm::standardized(const Tensor& x, const ChannelStatistics& statistics, const Tensor& weight,
                                 const Tensor& bias) const {
  Tensor out;
  {
    const Override off_tape(modes.gradients, false);
    out = normalized(x, statistics, weight, bias);
  }
  if (!is_taped({x, weight, bias})) return out;
  const Operands inputs{x, weight, bias, statistics.mean, statistics.residue, statistics.variance};
  const auto rule = [](Backward& pass, const ChannelNorm& norm) {
    const Tensor input = pass.input(0);
    ChannelStatistics saved{pass.input(3), pass.input(4), pass.input(5)};
    // The saved statistics have no history, which a gradient that will be differentiated again needs.
    if (modes.gradients) {
      saved.residue = norm.pooled(norm.total(input - saved.mean));
      saved.variance = norm.pooled(norm.total(square(input - saved.mean - saved.residue)));
    }
    norm.differentiate(pass, input, saved, pass.input(1));
  };
  Node& node = tape(out, formulas_->op, inputs, RuleWith(rule, *this));
  for (const std::size_t position : {0U, 1U, 3U, 4U, 5U}) node.save_input(position, *inputs[position]);
  return out;
}

void ChannelNorm::differentiate(Backward& pass, const Tensor& x, const ChannelStatistics& statistics,
                                const Tensor& weight) const {
  const Tensor& grad = pass.grad();
  const auto& [mean, residue, variance] = statistics;
  const Tensor of_bias = total(grad);
  const Tensor of_weight =
      over_deviation(without_residue(formulas_->covariance(sums_, {grad, x, mean}), statistics, of_bias), variance);
  pass.gradients[1] = of_weight;
  pass.gradients[2] = of_bias;
  if (!pass.needs[0]) return;
  // Within a group the weights differ, so they apply before the sums over it.
  const bool weighs_first = groups_.reduced_axes != 0 && !is_number(weight);
  const auto weighted = [&](const Tensor& sums) { return weighs_first ? sums * weight : sums; };
  const Tensor slope = pooled(weighted(over_deviation(of_weight, variance)));
  const Tensor level = without_residue(pooled(weighted(of_bias)), statistics, slope);
  const Tensor one = number(1);
  pass.gradients[0] = formulas_->of_input({x.shape(), x.dtype()},
                                          {x, grad, weighs_first ? weight : one, mean,
                                           over_deviation(weighs_first ? one : weight, variance), level, slope});
}

Tensor ChannelNorm::total(const Tensor& x) const { return formulas_->total(sums_, {x}); }

Tensor ChannelNorm::pooled(const Tensor& totals) const {
  if (groups_.reduced_axes == 0) return totals / count();
  // Only a formula whose outputs vary as their expressions do has a derivative.
  return modes.gradients ? formulas_->total(groups_, {totals}) / count()
                         : formulas_->joint_total(groups_, {totals / count()});
}

Tensor ChannelNorm::over_deviation(const Tensor& x, const Tensor& variance) const {
  return formulas_->over_deviation(each_, {x, variance, number(eps_)});
}

Tensor ChannelNorm::without_residue(const Tensor& x, const ChannelStatistics& statistics, const Tensor& factor) const {
  return statistics.residue.defined() ? formulas_->without_residue(each_, {x, statistics.residue, factor}) : x;
}

}  // namespace tenon::detail
