// The op table's rows for scans, order statistics and searches.

#include "tests/ops/op_table.hpp"

#include <tenon/tenon.hpp>

namespace tenon::test {

namespace {

Tensor both(const SpreadAndMean& result) { return stack({result.spread, result.mean}); }

}  // namespace

void add_scan_rows(OpTable& table) {
  table.add_anchored("count_nonzero", {real({batch, 4})}, [](Tensors x) { return count_nonzero(x[0], 1); },
                     {.gives = Gives::Int64});
  table.add_anchored("var_mean", {real({batch, 4})}, [](Tensors x) { return both(var_mean(x[0], 1)); }, reals);
  table.add_anchored(
      "std_mean", {real({batch, 4})}, [](Tensors x) { return both(std_mean(x[0], 1, {.correction = 0})); }, reals);
  table.add_anchored("cumprod", {real({batch, 5})}, [](Tensors x) { return cumprod(x[0], 1); }, {.gives = Gives::Wide});
  table.add_anchored("cumprod:long", {real({batch, 2}, 0.95, 1.05)}, [](Tensors x) { return cumprod(x[0], 0); },
                     {.gives = Gives::Wide, .zero_dim = true});
  table.add_anchored("logcumsumexp", {real({batch, 2})}, [](Tensors x) { return logcumsumexp(x[0], 0); },
                     {.takes = Takes::Reals, .zero_dim = true});
  table.add_anchored("diff", {real({batch, 4}), real({batch, 1})},
                     [](Tensors x) { return diff(x[0], 1, -1, {.prepend = x[1]}); });
  table.add_anchored("diff:second", {real({batch, 5})}, [](Tensors x) { return diff(x[0] * 1.0, 2); },
                     {.gives = Gives::Real});
  table.add_anchored("cummax", {real({batch, 4})}, [](Tensors x) { return cummax(x[0], 0).values; },
                     {.zero_dim = true});
  table.add_anchored("cummax:indices", {real({batch, 4})}, [](Tensors x) { return cummax(x[0], 0).indices; },
                     {.gives = Gives::Int64, .zero_dim = true});
  table.add_anchored("cummin", {real({batch, 4})}, [](Tensors x) { return cummin(x[0], 0).values; },
                     {.zero_dim = true});
  table.add_anchored("cummin:indices", {real({batch, 4})}, [](Tensors x) { return cummin(x[0], 0).indices; },
                     {.gives = Gives::Int64, .zero_dim = true});
  table.add_anchored("max", {real({batch, 4})}, [](Tensors x) { return max(x[0]); },
                     {.zero_dim = true, .refuses_empty = true});
  table.add_anchored("max:pair", {real({batch, 4}), real({4})}, [](Tensors x) { return max(x[0], x[1]); },
                     {.zero_dim = true});
  table.add_anchored("max:axis", {real({batch, 5})}, [](Tensors x) { return max(x[0], 1, true).values; });
  table.add_anchored("max:indices", {real({batch, 5})}, [](Tensors x) { return max(x[0], 1).indices; },
                     {.gives = Gives::Int64});
  table.add_anchored("min", {real({batch, 4})}, [](Tensors x) { return min(x[0]); },
                     {.zero_dim = true, .refuses_empty = true});
  table.add_anchored("min:pair", {real({batch, 4}), real({4})}, [](Tensors x) { return min(x[0], x[1]); },
                     {.zero_dim = true});
  table.add_anchored("min:axis", {real({batch, 5})}, [](Tensors x) { return min(x[0], 1, true).values; });
  table.add_anchored("min:indices", {real({batch, 5})}, [](Tensors x) { return min(x[0], 1).indices; },
                     {.gives = Gives::Int64});
  table.add_anchored("median", {real({2, 4})}, [](Tensors x) { return median(x[0]); }, {.zero_dim = true});
  table.add_anchored("median:axis", {real({batch, 4})}, [](Tensors x) { return median(x[0], 1).values; });
  table.add_anchored("median:indices", {real({batch, 4})}, [](Tensors x) { return median(x[0], 1).indices; },
                     {.gives = Gives::Int64});
  table.add_anchored("kthvalue", {real({batch, 4})}, [](Tensors x) { return kthvalue(x[0], 2).values; });
  table.add_anchored(
      "quantile", {real({batch, 5}), constant({2}, 0.1, 0.9)}, [](Tensors x) { return quantile(x[0], x[1], 1); },
      reals);
  table.add_anchored(
      "quantile:lower", {real({2, 4})}, [](Tensors x) { return quantile(x[0], 0.5, {}, {true, Interpolation::Lower}); },
      reals);
  table.add_anchored(
      "quantile:higher", {real({2, 4})},
      [](Tensors x) { return quantile(x[0], 0.5, {}, {true, Interpolation::Higher}); }, reals);
  table.add_anchored(
      "quantile:nearest", {real({2, 4})},
      [](Tensors x) { return quantile(x[0], 0.5, {}, {true, Interpolation::Nearest}); }, reals);
  table.add_anchored(
      "quantile:midpoint", {real({2, 4})},
      [](Tensors x) { return quantile(x[0], 0.5, {}, {true, Interpolation::Midpoint}); }, reals);
  table.add_anchored("searchsorted", {constant({batch, 5}, -2, 2), constant({batch, 4}, -2, 2)},
                     [](Tensors x) { return searchsorted(sort(x[0]).values, x[1]); }, {.gives = Gives::Int64});
  table.add_anchored("bucketize", {constant({batch, 4}, -2, 2), constant({6}, -2, 2)},
                     [](Tensors x) { return bucketize(x[0], sort(x[1]).values, {.right = true}); },
                     {.gives = Gives::Int64});
  table.add_anchored("isin", {constant({batch, 4}, -2, 2), constant({5}, -2, 2)},
                     [](Tensors x) { return isin(x[0], x[1]); }, {.gives = Gives::Bool});
  table.add_anchored("bincount", {constant({batch}, 0, 2), indices({batch}, 4)},
                     [](Tensors x) { return bincount(x[1], {.weights = x[0], .minlength = 6}).to(x[0].dtype()); });
  table.add_anchored("unique", {constant({batch, 4}, -2, 2)}, [](Tensors x) { return unique(x[0]); });
  table.add_anchored("unique:inverse", {constant({batch, 4}, -2, 2)},
                     [](Tensors x) { return unique(x[0], {.return_inverse = true}).inverse; }, {.gives = Gives::Int64});
  table.add_anchored(
      "unique:slabs", {constant({batch, 2}, -2, 2)},
      [](Tensors x) { return unique(cat({x[0], x[0].flip(1), x[0]}), {.return_counts = true, .axis = 0}).counts; },
      {.gives = Gives::Int64});
  table.add_anchored("nansum", {real({batch, 4})}, [](Tensors x) { return nansum(x[0], 1); }, {.gives = Gives::Wide});
  table.add_anchored("nanmean", {real({batch, 4})}, [](Tensors x) { return nanmean(x[0], 1); }, reals);
  table.add_anchored("searchsorted:sorter", {constant({batch, 5}, -2, 2), constant({batch, 4}, -2, 2)},
                     [](Tensors x) { return searchsorted(x[0], x[1], {.sorter = argsort(x[0])}); },
                     {.gives = Gives::Int64});
}

}  // namespace tenon::test
