// Scatters that take products and extremes, which no kernel does: they sort the index, and scan each run of it.

#include "autograd/tape.hpp"
#include "ops/composition.hpp"
#include "ops/gathering.hpp"
#include "ops/scans.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/reductions.hpp>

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

Tensor scattered_counts(const Tensor& x, const ScatterOperands& scatter, const Tensor& counted) {
  return scattered_sum(reducing_op, x.shape(), scatter.axis, scatter.index,
                       expanded(cast(counted, int64), scatter.index.shape()));
}

template <Fold fold>
Tensor extremes_by_place(const Tensor& x, const ScatterOperands& scatter, const Tensor& counts_self) {
  const Tensor folded = folded_by_place<fold>(x.detach(), {scatter.axis, scatter.index, scatter.source.detach()});
  Tensor extremes = where(counts_self, fold(folded, x.detach()), folded);
  if (!is_taped({x, scatter.source})) return extremes;
  const Tensor wins =
      (scatter.source == gathered(reducing_op, extremes, scatter.axis, scatter.index)) | isnan(scatter.source);
  const Tensor self_wins = counts_self & ((x == extremes) | isnan(x));
  const Tensor total =
      scattered_sum(reducing_op, x.shape(), scatter.axis, scatter.index, where(wins, scatter.source, 0)) +
      where(self_wins, x, 0);
  return with_derivatives_of(extremes, total / (scattered_counts(x, scatter, wins) + self_wins));
}

Tensor reduced_by_place(const Tensor& x, const ScatterOperands& scatter, ScatterReduction reduction,
                        bool include_self) {
  // This also checks the index.
  const Tensor counts = scattered_counts(x, scatter, x.new_ones({}, {.dtype = int64}));
  const Tensor counts_self = (counts == 0) | include_self;
  if (reduction == ScatterReduction::Amax) return extremes_by_place<maximum>(x, scatter, counts_self);
  if (reduction == ScatterReduction::Amin) return extremes_by_place<minimum>(x, scatter, counts_self);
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
