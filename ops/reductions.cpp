// Sums, extremes, variances and norms over axes.

#include "autograd/core_ops.hpp"
#include "autograd/tape.hpp"
#include "core/fail.hpp"
#include "ops/elementwise.hpp"
#include "ops/moments.hpp"
#include "ops/norms.hpp"

#include <tenon/ops/indexing.hpp>
#include <tenon/ops/maps.hpp>
#include <tenon/ops/reductions.hpp>

#include <algorithm>
#include <cmath>
#include <limits>

namespace tenon {

using namespace detail;

namespace {

/// A reduction of one tensor, with its axes checked.
class Rows {
 public:
  Rows(const char* op, const Tensor& x, const Axes& axes, bool keepdim)
      : op_(op), x_(x), axes_(checked_axes(op, axes, x.shape())), shape_(reduced_shape(x.shape(), axes_, keepdim)) {}

  Rows(const char* op, const Tensor& x, const Axes& axes, const ReduceOptions& options)
      : Rows(op, cast(x, options.dtype.value_or(x.dtype())), axes, options.keepdim) {}

  AxisMask axes() const noexcept { return axes_; }
  const Tensor& input() const noexcept { return x_; }
  const Shape& result_shape() const noexcept { return shape_; }
  std::int64_t length() const { return reduced_count(x_.shape(), axes_); }

  const Rows& non_empty() const {
    if (length() == 0) fail<ShapeError>("{}: an empty axis of shape {} has no extreme", op_, x_.shape());
    return *this;
  }
  const Rows& of_reals() const {
    require_floating(op_, x_.dtype());
    return *this;
  }

  Tensor reduce(const Formula& formula, DType dtype, DType operand_dtype, const Operands& parameters = {}) const {
    // Leading axes can be left out, and then no view is needed to drop them.
    Shape rows = reduced_shape(x_.shape(), axes_);
    for (std::size_t axis = 0; rows.size() > shape_.size() && has_axis(axes_, axis); ++axis) rows.erase_at(0);
    Operands operands{x_};
    operands.append(parameters);
    return reshaped(formula(Domain{x_.shape(), dtype, axes_, rows, operand_dtype}, operands), shape_);
  }
  Tensor reduce(const Formula& formula, const Operands& parameters = {}) const {
    return reduce(formula, x_.dtype(), x_.dtype(), parameters);
  }

 private:
  const char* op_;
  Tensor x_;
  AxisMask axes_;
  Shape shape_;
};

/// Multiplies halves together, so that every derivative is right where elements are zero too.
Tensor product_by_halving(const Rows& rows) {
  const Tensor& x = rows.input();
  Axes order;
  for (const bool is_reduced : {true, false}) {
    for (std::int64_t axis = 0; axis < x.dim(); ++axis) {
      if (has_axis(rows.axes(), axis) == is_reduced) order.push_back(axis);
    }
  }
  const Tensor wide = cast(x, backend::register_type(x.dtype())).permute(order);
  Tensor factors = reshaped(wide, {rows.length(), element_count(rows.result_shape())});
  if (rows.length() <= 1) factors = factors.sum(0, {.keepdim = true}) + (1 - rows.length());
  while (factors.size(0) > 1) {
    const std::int64_t half = factors.size(0) / 2;
    const Tensor pairs = factors.narrow(0, 0, half) * factors.narrow(0, half, half);
    factors = factors.size(0) % 2 == 0 ? pairs : cat({pairs, factors.slice(0, -1)});
  }
  return reshaped(cast(factors, x.dtype()), rows.result_shape());
}

Expr first_position(const Expr& x, const Expr& extreme, const Expr& position) {
  return row_min(
      where(x == extreme || isnan(x), read_as(position, Kind::Index), std::numeric_limits<std::int64_t>::max()));
}

Tensor position_of(const Formula& formula, const Tensor& x, std::optional<std::int64_t> axis,
                   const ReduceOptions& options) {
  const Rows rows(formula.name(), x, axis ? Axes(*axis) : Axes(), options);
  const Tensor position = axis ? coordinate_operand(x.shape(), checked_axis(formula.name(), *axis, x.shape()))
                               : position_operand(x.shape());
  return rows.non_empty().reduce(formula, int64, rows.input().dtype(), {position});
}

Expr count_of(const Expr& truth) { return row_sum(as_kind(truth, Kind::Index)); }

Expr sum_of_numbers(const Expr& x) { return row_sum(where(isnan(x), 0, x)); }
/// Something that is 0 where `x` is, and that integer formulas can read.
Tensor zeros_kept(const Tensor& x) { return x.is_complex() ? cast(x, bool_) : x; }

Expr plain_variance(const Expr& x, const Expr& count, const Expr& freedom) {
  return squared_deviations(x, row_sum(x) / per_row(count)) / per_row(freedom);
}

Expr corrected_variance(const Expr& x, const Expr& count, const Expr& freedom) {
  return moments_in_two_passes(x, count).variance * (per_row(count) / per_row(freedom));
}

Expr variance_in_one_pass(const Expr& x, const Expr& count, const Expr& freedom, const Expr& first) {
  const Expr scale = per_row(count, Kind::Wide) / per_row(freedom, Kind::Wide);
  return with_gradient(as_kind(moments_in_one_pass(x, per_row(first), count).variance * scale, Kind::Value), x,
                       [=](const Expr& at, const Expr&, const Expr& g) {
                         return moments_in_two_passes(at, count).deviation(at) * (2 * g / per_row(freedom));
                       });
}

/// Whether a second pass would have to come from memory again. Rows that cross memory are cached several at a time. On
/// the CPU, one pass in float64 also gains by fetching as it computes, and across memory it is as quick as each of two.
bool takes_one_pass(const Tensor& x, const Rows& rows) {
  bool lies_along_memory = false;
  for (std::int64_t axis = 0; axis < x.dim(); ++axis) {
    lies_along_memory |= has_axis(rows.axes(), axis) && x.size(axis) > 1 && x.strides()[axis] == 1;
  }
  if (current_session().device().is_host() && rows.length() >= (lies_along_memory ? (is_half(x.dtype()) ? 32 : 8) : 16))
    return x.numel() > (lies_along_memory ? 1 << 20 : 1 << 12);
  return x.numel() > 1 << 20 && rows.length() > (lies_along_memory ? 1 << 15 : 1 << 11);
}

/// The ways to compute a function of the variance.
struct Dispersion {
  Dispersion(const char* op, Expr (*finish)(const Expr&))
      : plain(builtin(op, [=](const Expr& x, const Expr& count,
                              const Expr& freedom) { return finish(plain_variance(x, count, freedom)); })),
        corrected(builtin(op, [=](const Expr& x, const Expr& count,
                                  const Expr& freedom) { return finish(corrected_variance(x, count, freedom)); })),
        in_one_pass(builtin(op, [=](const Expr& x, const Expr& count, const Expr& freedom, const Expr& first) {
          return finish(variance_in_one_pass(x, count, freedom, first));
        })) {}

  const Formula& plain;
  const Formula& corrected;
  const Formula& in_one_pass;
};

Tensor dispersion(const Dispersion& ways, const Tensor& x, const Axes& axes, const VarianceOptions& options) {
  const Rows rows(ways.plain.name(), x, axes, options.keepdim);
  const auto count = static_cast<double>(rows.of_reals().length());
  const double freedom = std::max(count - options.correction, 0.0);
  // One pass needs digits to spare.
  if (x.dtype() == float64 || !takes_one_pass(x, rows)) {
    return rows.reduce(has_digits_to_spare(x.dtype(), rows.length()) ? ways.plain : ways.corrected,
                       {number(count), number(freedom)});
  }
  View first = view_of(x);
  first.shape = reduced_shape(x.shape(), rows.axes());
  return rows.reduce(ways.in_one_pass, {number(count), number(freedom), make_tensor(first)});
}

}  // namespace

Tensor sum(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  static const Formula& formula = complex_builtin("sum", row_sum);
  const Rows rows("sum", x, axes, options);
  return rows.reduce(formula, options.dtype.value_or(accumulated(x.dtype())), rows.input().dtype());
}

Tensor prod(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  static const Formula& formula = builtin("prod", row_product);
  const Rows rows("prod", x, axes, options);
  if (is_taped({rows.input()}) || rows.input().is_complex()) return product_by_halving(rows);
  return rows.reduce(formula, options.dtype.value_or(accumulated(x.dtype())), rows.input().dtype());
}

Tensor mean(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  static const Formula& formula =
      complex_builtin("mean", [](const Expr& a, const Expr& count) { return row_sum(a) / per_row(count); });
  const Rows rows("mean", x, axes, options);
  require_inexact("mean", rows.input().dtype());
  return rows.reduce(formula, {number(rows.length())});
}

Tensor nansum(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  static const Formula& formula = complex_builtin("nansum", sum_of_numbers);
  const Rows rows("nansum", x, axes, options);
  return rows.reduce(formula, options.dtype.value_or(accumulated(x.dtype())), rows.input().dtype());
}

Tensor nanmean(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  static const Formula& formula =
      complex_builtin("nanmean", [](const Expr& a) { return sum_of_numbers(a) / count_of(!isnan(a)); });
  const Rows rows("nanmean", x, axes, options);
  require_inexact("nanmean", rows.input().dtype());
  return rows.reduce(formula);
}

Tensor amax(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  static const Formula& formula = builtin("amax", row_max);
  return Rows("amax", x, axes, options).non_empty().reduce(formula);
}

Tensor amin(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  static const Formula& formula = builtin("amin", row_min);
  return Rows("amin", x, axes, options).non_empty().reduce(formula);
}

Tensor argmax(const Tensor& x, std::optional<std::int64_t> axis, const ReduceOptions& options) {
  static const Formula& formula =
      builtin("argmax", [](const Expr& a, const Expr& position) { return first_position(a, row_max(a), position); });
  return position_of(formula, x, axis, options);
}

Tensor argmin(const Tensor& x, std::optional<std::int64_t> axis, const ReduceOptions& options) {
  static const Formula& formula =
      builtin("argmin", [](const Expr& a, const Expr& position) { return first_position(a, row_min(a), position); });
  return position_of(formula, x, axis, options);
}

Tensor any(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  static const Formula& formula = builtin("any", [](const Expr& a) { return count_of(read_as(a, Kind::Truth)) > 0; });
  return Rows("any", zeros_kept(x), axes, options).reduce(formula, bool_, int64);
}

Tensor all(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  static const Formula& formula = builtin("all", [](const Expr& a) { return count_of(!read_as(a, Kind::Truth)) == 0; });
  return Rows("all", zeros_kept(x), axes, options).reduce(formula, bool_, int64);
}

Tensor count_nonzero(const Tensor& x, const Axes& axes) {
  static const Formula& formula =
      builtin("count_nonzero", [](const Expr& a) { return count_of(read_as(a, Kind::Truth)); });
  return Rows("count_nonzero", zeros_kept(x), axes, false).reduce(formula, int64, int64);
}

Tensor logsumexp(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  static const Formula& formula = builtin("logsumexp", [](const Expr& a) {
    const Expr top = row_max(a);
    const Expr shift = detach(where(isfinite(top), top, 0));
    // The gradient takes both parts, since their sum may be rounded by more than the elements differ.
    const Expr rest = with_gradient(log(row_sum(exp(a - shift))), a, [=](const Expr& at, const Expr& y, const Expr& g) {
      return g * exp(at - shift - y);
    });
    return std::vector{rest + shift, shift, rest};
  });
  const DType dtype = floating(options.dtype.value_or(x.dtype()));
  return Rows("logsumexp", x, axes, options).reduce(formula, dtype, dtype);
}

Tensor var(const Tensor& x, const Axes& axes, const VarianceOptions& options) {
  static const Dispersion ways("var", [](const Expr& variance) { return variance; });
  if (x.is_complex()) return var(real(x), axes, options) + var(imag(x), axes, options);
  return dispersion(ways, x, axes, options);
}

Tensor std(const Tensor& x, const Axes& axes, const VarianceOptions& options) {
  static const Dispersion ways("std", flat_root);
  if (x.is_complex()) return mapped_by<flat_root>("std", Gives::Floating, var(x, axes, options));
  return dispersion(ways, x, axes, options);
}

SpreadAndMean var_mean(const Tensor& x, const Axes& axes, const VarianceOptions& options) {
  return {var(x, axes, options), mean(x, axes, {options.keepdim})};
}

SpreadAndMean std_mean(const Tensor& x, const Axes& axes, const VarianceOptions& options) {
  return {std(x, axes, options), mean(x, axes, {options.keepdim})};
}

Tensor norm(const Tensor& x, double p, const Axes& axes, const ReduceOptions& options) {
  static const NormFormulas formulas("norm", 1);
  if (std::isnan(p)) fail<ValueError>("norm: p is NaN");
  if (const DType wanted = options.dtype.value_or(x.dtype()); is_complex(wanted)) {
    return norm(abs(cast(x, wanted)), p, axes, {options.keepdim});
  }
  const Rows rows("norm", x, axes, options);
  if (std::isinf(p)) rows.non_empty();
  const DType dtype = rows.input().dtype();
  return rows.of_reals().reduce(formulas.for_order(p), autocast_widened(dtype), dtype, {number(p)});
}

}  // namespace tenon
