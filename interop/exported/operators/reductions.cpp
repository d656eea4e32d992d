// Reductions, scans and sorting.

#include "interop/exported/operator.hpp"
#include "ops/composition.hpp"

#include <tenon/linalg.hpp>
#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/views.hpp>

namespace tenon::detail::exported {
namespace {

constexpr const char* reducing = "self dim? keepdim=False dtype?";
constexpr const char* spreading = "self dim? keepdim=False correction|unbiased=1";

/// Of the arguments `keepdim dtype` from position `first`.
ReduceOptions reduce_options(const Call& c, std::size_t first = 2) { return {c.flag(first), c.maybe_dtype(first + 1)}; }
VarianceOptions variance_options(const Call& c) { return {c.real(3), c.flag(2)}; }
TensorList as_list(const SpreadAndMean& both) { return {both.spread, both.mean}; }

/// For these alone, an empty list of axes means none.
Tensor reduced_truth(const Call& c, Tensor (*reduce)(const Tensor&, const Axes&, const ReduceOptions&)) {
  return c.is_list(1) && c.axes(1).empty() ? c[0].to(bool_) : reduce(c[0], c.axes(1), reduce_options(c));
}

Tensor quantiles(const Call& c) {
  return quantile(c[0], c.operand(1), c.maybe_integer(2),
                  {c.flag(3), c.choice<Interpolation>(4, {"linear", "lower", "higher", "nearest", "midpoint"})});
}

Tensor renormalized(const Call& c) {
  Axes others;
  for (std::int64_t axis = 0; axis < c[0].dim(); ++axis) {
    if (axis != axis_of("renorm", c.integer(2), c[0])) others.push_back(axis);
  }
  const Tensor norms = norm(c[0], c.real(1), others, {.keepdim = true});
  return c[0] * where(norms > c.real(3), c.real(3) / (norms + 1e-7), 1);
}

/// The areas of the trapezoids between neighbours, from `y x dx dim`.
Tensor trapezoids(const Call& c) {
  const Tensor& y = c[0];
  const std::int64_t axis = axis_of("trapezoid", c.integer(3), y);
  const Tensor heights = (y.slice(axis, 1) + y.slice(axis, 0, -1)) / 2;
  if (!c.has(1)) return heights * c.number(2);
  return heights * (c[1].dim() == 1 ? aligned_at(diff(c[1]), axis, y.dim()) : diff(c[1], 1, axis - y.dim()));
}

/// Of the rows of a matrix.
Tensor covariance(const Tensor& x, double correction) {
  const Tensor rows = (x.dim() < 2 ? x.reshape({1, -1}) : x) * 1.0;
  const Tensor centered = rows - mean(rows, 1, {.keepdim = true});
  return centered.matmul(centered.mH()) / std::max(static_cast<double>(rows.size(1)) - correction, 0.0);
}

Tensor correlation(const Tensor& x) {
  const Tensor products = covariance(x, 1), spread = sqrt(products.diagonal());
  return squeeze(clamp(products / spread / spread.unsqueeze(1), -1, 1));
}

}  // namespace

Operators reduction_operators() {
  static constexpr Operator table[] = {
      {"sum", reducing, [](Call& c) { return sum(c[0], c.axes(1), reduce_options(c)); }},
      {"prod", reducing, [](Call& c) { return prod(c[0], c.axes(1), reduce_options(c)); }},
      {"mean", reducing, [](Call& c) { return mean(c[0], c.axes(1), reduce_options(c)); }},
      {"nansum", reducing, [](Call& c) { return nansum(c[0], c.axes(1), reduce_options(c)); }},
      {"nanmean", reducing, [](Call& c) { return nanmean(c[0], c.axes(1), reduce_options(c)); }},
      {"amax", reducing, [](Call& c) { return amax(c[0], c.axes(1), reduce_options(c)); }},
      {"amin", reducing, [](Call& c) { return amin(c[0], c.axes(1), reduce_options(c)); }},
      {"aminmax _aminmax", reducing,
       [](Call& c) { return TensorList{amin(c[0], c.axes(1), {c.flag(2)}), amax(c[0], c.axes(1), {c.flag(2)})}; }},
      {"argmax", reducing, [](Call& c) { return argmax(c[0], c.maybe_integer(1), reduce_options(c)); }},
      {"argmin", reducing, [](Call& c) { return argmin(c[0], c.maybe_integer(1), reduce_options(c)); }},
      {"any _is_any_true", reducing, [](Call& c) { return reduced_truth(c, tenon::any); }},
      {"all _is_all_true", reducing, [](Call& c) { return reduced_truth(c, tenon::all); }},
      {"count_nonzero", "self dim?", [](Call& c) { return count_nonzero(c[0], c.axes(1)); }},
      {"logsumexp special_logsumexp", reducing, [](Call& c) { return logsumexp(c[0], c.axes(1), reduce_options(c)); }},
      {"max", "self", [](Call& c) { return amax(c[0]); }},
      {"min", "self", [](Call& c) { return amin(c[0]); }},
      {"median", "self", [](Call& c) { return median(c[0]); }},
      {"max", "self dim keepdim=False", [](Call& c) { return max(c[0], c.integer(1), {c.flag(2)}); }},
      {"min", "self dim keepdim=False", [](Call& c) { return min(c[0], c.integer(1), {c.flag(2)}); }},
      {"median", "self dim keepdim=False", [](Call& c) { return median(c[0], c.integer(1), {c.flag(2)}); }},
      {"kthvalue", "self k dim=-1 keepdim=False",
       [](Call& c) { return kthvalue(c[0], c.integer(1), c.integer(2), {c.flag(3)}); }},
      {"quantile", "self q dim? keepdim=False interpolation='linear'", [](Call& c) { return quantiles(c); }},
      {"var", spreading, [](Call& c) { return var(c[0], c.axes(1), variance_options(c)); }},
      {"std", spreading, [](Call& c) { return tenon::std(c[0], c.axes(1), variance_options(c)); }},
      {"var_mean", spreading, [](Call& c) { return as_list(var_mean(c[0], c.axes(1), variance_options(c))); }},
      {"std_mean", spreading, [](Call& c) { return as_list(std_mean(c[0], c.axes(1), variance_options(c))); }},
      {"cov", "self correction=1", [](Call& c) { return squeeze(covariance(c[0], c.real(1))); }},
      {"corrcoef", "self", [](Call& c) { return correlation(c[0]); }},
      {"linalg_vector_norm norm frobenius_norm", "self ord|p=2 dim? keepdim=False dtype?",
       [](Call& c) { return linalg::vector_norm(c[0], c.real(1), c.axes(2), reduce_options(c, 3)); }},
      {"linalg__powsum", "self ord=2 dim? keepdim=False dtype?",
       [](Call& c) { return sum(pow(abs(c[0]), c.number(1)), c.axes(2), reduce_options(c, 3)); }},
      {"dist", "self other p=2", [](Call& c) { return norm(c[0] - c[1], c.real(2)); }},
      {"renorm", "self p dim maxnorm", [](Call& c) { return renormalized(c); }},

      {"cumsum", "self dim dtype?", [](Call& c) { return cumsum(c[0], c.integer(1), {c.maybe_dtype(2)}); }},
      {"cumprod", "self dim dtype?", [](Call& c) { return cumprod(c[0], c.integer(1), {c.maybe_dtype(2)}); }},
      {"logcumsumexp _logcumsumexp", "self dim", [](Call& c) { return logcumsumexp(c[0], c.integer(1)); }},
      {"cummax", "self dim", [](Call& c) { return cummax(c[0], c.integer(1)); }},
      {"cummin", "self dim", [](Call& c) { return cummin(c[0], c.integer(1)); }},
      {"diff", "self n=1 dim=-1 prepend? append?",
       [](Call& c) { return diff(c[0], c.integer(1), c.integer(2), {c[3], c[4]}); }},
      {"trapezoid trapz", "y x? dx=1 dim=-1",
       [](Call& c) { return sum(trapezoids(c), axis_of("trapezoid", c.integer(3), c[0]) - c[0].dim()); }},
      {"cumulative_trapezoid", "y x? dx=1 dim=-1",
       [](Call& c) { return cumsum(trapezoids(c), axis_of("trapezoid", c.integer(3), c[0]) - c[0].dim()); }},

      {"sort", "self dim=-1 descending=False", [](Call& c) { return sort(c[0], c.integer(1), {c.flag(2)}); }},
      {"argsort", "self dim=-1 descending=False", [](Call& c) { return argsort(c[0], c.integer(1), {c.flag(2)}); }},
      {"msort", "self", [](Call& c) { return sort(c[0], 0).values; }},
      {"topk", "self k dim=-1 largest=True",
       [](Call& c) { return topk(c[0], c.integer(1), c.integer(2), {c.flag(3)}); }},
  };
  return table;
}

}  // namespace tenon::detail::exported
