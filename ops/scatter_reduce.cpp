// Scatters that take products and extremes. Without a kernel for that, they sort the index and scan each run of it.

#include "autograd/tape.hpp"
#include "ops/composition.hpp"
#include "ops/gathering.hpp"
#include "ops/scans.hpp"
#include "runtime/fallback.hpp"
#include "runtime/primitives.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/reductions.hpp>

#include <cmath>

namespace tenon {

using namespace detail;

namespace {

constexpr const char* reducing_op = "scatter_reduce";

using Fold = Tensor (*)(const TensorOrScalar&, const TensorOrScalar&);

/// Of values and their sorted index.
template <Fold fold>
TensorList within_runs(const TensorList& earlier, const TensorList& later) {
  return {where(earlier[1] == later[1], fold(earlier[0], later[0]), later[0]), later[1]};
}

/// `x` with the fold of all that goes to each place, or its own element where nothing does.
template <Fold fold>
Tensor folded_by_place(const Tensor& x, const ScatterOperands& scatter) {
  const auto axis = static_cast<std::int64_t>(scatter.axis);
  // An index that repeats over features, as a graph's edges do, is sorted once.
  View line = view_of(scatter.index).without_repeats();
  line = line.expanded(with_size(line.shape, axis, scatter.index.size(axis)));
  const auto [places, order] = sort(make_tensor(line).transpose(0, axis), 0);
  const Tensor source = scatter.source.transpose(0, axis);
  const Tensor totals = associative_scan({gathered(reducing_op, source, 0, expanded(order, source.shape())), places},
                                         within_runs<fold>)[0];

  // All but the last of each run go to a spare place in front.
  const Tensor ends_run = diff(places, 1, 0, {.append = places.slice(0, -1) + 1}) != 0;
  const Tensor table = x.transpose(0, axis);
  const Tensor padded = cat({table.new_zeros(with_size(table.shape(), 0, 1)), table});
  scatter_into(reducing_op, padded, 0, expanded(where(ends_run, places + 1, 0), source.shape()), totals, false);
  return as_contiguous(padded.slice(0, 1).transpose(0, axis));
}

Tensor scattered_counts(const Shape& shape, std::size_t axis, const Tensor& index, const Tensor& counted) {
  return scattered_sum(reducing_op, shape, axis, index, expanded(cast(counted, int64), index.shape()));
}

/// How many elements go to each place. It has size 1 along the features over which the index repeats.
Tensor counts_by_place(const Tensor& x, const ScatterOperands& scatter) {
  Shape shape = x.shape();
  Tensor index = scatter.index;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis == scatter.axis || index.strides()[axis] != 0 || index.shape()[axis] != shape[axis]) continue;
    shape[axis] = 1;
    index = index.narrow(static_cast<std::int64_t>(axis), 0, 1);
  }
  return scattered_counts(shape, scatter.axis, index, x.new_ones({}, {.dtype = int64}));
}

/// Of operands without history.
template <Fold fold>
Tensor extreme_values(const Tensor& x, const ScatterOperands& scatter, const Tensor& counts_self, OpKind kind) {
  const Route route({&view_of(x), &view_of(scatter.index), &view_of(scatter.source)});
  const View out = route.allocate(x.shape(), x.dtype());
  const Launch launch{
      {kind, reducing_op, scatter.index.shape(), nullptr, backend::IndexingAttributes{static_cast<int>(scatter.axis)}},
      {&view_of(scatter.source), &view_of(scatter.index)},
      {&out}};
  if (!has_kernel(route.session(), launch)) {
    const Tensor folded = folded_by_place<fold>(x, scatter);
    return where(counts_self, fold(folded, x), folded);
  }
  const bool is_max = kind == OpKind::ScatterMax;
  const Scalar loser =
      x.is_floating_point() ? Scalar(is_max ? -HUGE_VAL : HUGE_VAL) : Scalar(is_max ? INT64_MIN : INT64_MAX);
  route.run(copy_launch(out, view_of(where(counts_self, x, loser)), reducing_op));
  route.run(launch);
  return make_tensor(out);
}

Tensor extremes_by_place(const Tensor& x, const ScatterOperands& scatter, const Tensor& counts_self, OpKind kind) {
  const auto values_of = kind == OpKind::ScatterMax ? extreme_values<maximum> : extreme_values<minimum>;
  Tensor extremes = values_of(x.detach(), {scatter.axis, scatter.index, scatter.source.detach()}, counts_self, kind);
  if (!is_taped({x, scatter.source})) return extremes;
  const Tensor wins =
      (scatter.source == gathered(reducing_op, extremes, scatter.axis, scatter.index)) | isnan(scatter.source);
  const Tensor self_wins = counts_self & ((x == extremes) | isnan(x));
  const Tensor total =
      scattered_sum(reducing_op, x.shape(), scatter.axis, scatter.index, where(wins, scatter.source, 0)) +
      where(self_wins, x, 0);
  return with_derivatives_of(extremes,
                             total / (scattered_counts(x.shape(), scatter.axis, scatter.index, wins) + self_wins));
}

Tensor reduced_by_place(const Tensor& x, const ScatterOperands& scatter, ScatterReduction reduction,
                        bool include_self) {
  // This also checks the index.
  const Tensor counts = counts_by_place(x, scatter);
  const Tensor counts_self = (counts == 0) | include_self;
  if (reduction == ScatterReduction::Amax) return extremes_by_place(x, scatter, counts_self, OpKind::ScatterMax);
  if (reduction == ScatterReduction::Amin) return extremes_by_place(x, scatter, counts_self, OpKind::ScatterMin);
  if (reduction == ScatterReduction::Prod)
    return folded_by_place<mul>(ones_like(x), scatter) * where(counts_self, x, true);
  Tensor sums =
      scattered_sum(reducing_op, x.shape(), scatter.axis, scatter.index, scatter.source) + where(counts_self, x, false);
  if (reduction == ScatterReduction::Sum) return sums;
  return div(sums, counts + counts_self, {x.is_floating_point() ? RoundingMode::None : RoundingMode::Floor});
}

}  // namespace

Tensor scatter_reduce(const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& source,
                      ScatterReduction reduction, const ScatterReduceOptions& options) {
  ScatterOperands scatter = scatter_operands(reducing_op, x, axis, index, source);
  if (reduction == ScatterReduction::Mean) require_numeric(reducing_op, x.dtype(), "the input of a mean");
  if (scatter.index.numel() == 0) return cloned(x);
  scatter.source = in_register_type(scatter.source);
  const Tensor result = reduced_by_place(in_register_type(with_an_axis(x)), scatter, reduction, options.include_self);
  return reshaped(cast(result, x.dtype()), x.shape());
}

}  // namespace tenon
