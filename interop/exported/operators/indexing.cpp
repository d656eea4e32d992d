// Gathering, scattering, masking and searching.

#include "interop/exported/operator.hpp"
#include "ops/composition.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/searching.hpp>
#include <tenon/ops/shapes.hpp>
#include <tenon/ops/views.hpp>

namespace tenon::detail::exported {
namespace {

std::vector<Index> indices_of(const Call& c, std::size_t i) {
  std::vector<Index> indices;
  for (const Tensor& entry : c.tensors(i)) {
    indices.push_back(!entry.defined() ? Index(Slice{}) : Index(entry.dtype() == uint8 ? entry.to(bool_) : entry));
  }
  return indices;
}

Tensor clamped_index(const Call& c) {
  std::vector<Index> indices = indices_of(c, 2);
  for (std::size_t axis = 0; axis < indices.size(); ++axis) {
    const std::int64_t size = c[0].size(static_cast<std::int64_t>(axis));
    if (indices[axis].picks.defined()) indices[axis].picks = clamp(indices[axis].picks, -size, size - 1);
  }
  return where(c[1], c[0].index(indices), c.number(3));
}

TensorOrScalar source_of(const Call& c, std::size_t i) {
  return c.is_tensor(i) ? TensorOrScalar(c.like_self(i)) : c.number_in(i, c[0].dtype());
}

ScatterReduction reduction_named(const Call& c, std::size_t i) {
  return c.choice<ScatterReduction>(i, {"sum", "prod", "mean", "amax", "amin"});
}

Tensor scattered(const Call& c) {
  if (!c.has(4)) return scatter(c[0], c.integer(1), c[2], source_of(c, 3));
  const Tensor source = c.is_tensor(3) ? c.like_self(3) : c.like_self(3).expand_as(c[2]);
  return scatter_reduce(c[0], c.integer(1), c[2], source, c.choice<ScatterReduction>(4, {"add", "multiply"}));
}

Tensor index_reduced(const Call& c) {
  const Tensor x = with_an_axis(c[0]), source = with_an_axis(c.like_self(3));
  const std::int64_t axis = axis_of("index_reduce", c.integer(1), x);
  const Tensor index = aligned_at(c[2].flatten(), axis, x.dim()).expand_as(source);
  return scatter_reduce(x, axis, index, source, reduction_named(c, 4), {c.flag(5)}).reshape_as(c[0]);
}

/// A copy of the first argument, with the second written over a view of it.
template <class Cut>
Tensor with_view_replaced(const Call& c, const Cut& cut) {
  const Tensor copy = c[0].clone();
  cut(copy).copy_(c[1]);
  return copy;
}

Tensor with_diagonal_filled(const Call& c) {
  const Tensor& x = c[0];
  Tensor row = aligned_at(arange(x.size(0)), 0, x.dim());
  if (c.flag(2) && x.dim() == 2) row = row % (x.size(1) + 1);
  Tensor mask = ones({}, {.dtype = bool_});
  for (std::int64_t axis = 1; axis < x.dim(); ++axis)
    mask = mask & (row == aligned_at(arange(x.size(axis)), axis, x.dim()));
  return masked_fill(x, mask, c.number(1));
}

Tensor searched(const Call& c) {
  const bool right = c.has(4) ? c.choice<bool>(4, {"left", "right"}) : c.flag(3);
  return searchsorted(c[0], c.operand(1), {right, c.flag(2), c[5]});
}

Tensor tensor_or_filled(const Call& c, std::size_t i) {
  return c.is_tensor(i) ? c[i] : full({}, c.number(i), {.dtype = c.number(i).dtype()});
}

TensorList distinct(const Call& c) {
  const UniqueResult found = unique(c[0], {c.uses(1), c.uses(2), c.maybe_integer(1)});
  return {found.values, found.inverse, found.counts};
}

TensorList distinct_neighbours(const Call& c) {
  const Tensor x = c.has(1) ? movedim(c[0], c.integer(1), 0) : c[0].flatten();
  const std::int64_t count = x.size(0);
  const Tensor differs = x.slice(0, 1) != x.slice(0, 0, -1);
  const Tensor is_first = pad(any(differs.unsqueeze(-1).flatten(1), 1), {count > 0 ? 1 : 0, 0}, {.value = true});
  const Tensor starts = nonzero(is_first).flatten(), values = index_select(x, 0, starts);
  const Tensor inverse = cumsum(is_first, 0) - 1;
  return {c.has(1) ? movedim(values, 0, c.integer(1)) : values, c.has(1) ? inverse : inverse.reshape_as(c[0]),
          diff(pad(starts, {0, 1}, {.value = count}))};
}

Tensor histogram(const Call& c) {
  const Tensor x = c[0].detach().flatten();
  const std::int64_t bins = c.integer(1);
  const bool finds_range = c.real(2) == c.real(3) && x.numel() > 0;
  Tensor low = finds_range ? amin(x).to(float64) : full({}, c.real(2), {.dtype = float64});
  Tensor high = finds_range ? amax(x).to(float64) : full({}, c.real(3), {.dtype = float64});
  const Tensor margin = (low == high).to(float64);
  low = low - margin;
  high = high + margin;
  const Tensor is_inside = (x >= low) & (x <= high);
  const Tensor bin = where(is_inside, clamp_max(floor((x - low) * bins / (high - low)), bins - 1), 0).to(int64);
  return index_add(zeros({bins}, {.dtype = int64}), 0, bin, is_inside.to(int64));
}

Tensor first_nonzeros(const Call& c) {
  const Tensor found = nonzero(c[0]);
  return pad(found, {0, 0, 0, c.integer(1) - found.size(0)}, {.value = c.number(2)});
}

}  // namespace

Operators indexing_operators() {
  using enum Operator::Kind;
  static constexpr Operator table[] = {
      {"index _unsafe_index", "self indices", [](Call& c) { return Tensor(c[0].index(indices_of(c, 1))); }},
      {"_unsafe_masked_index", "self mask indices fill", [](Call& c) { return clamped_index(c); }},
      {"index_select", "self dim index", [](Call& c) { return index_select(c[0], c.integer(1), c[2]); }},
      {"gather", "self dim index",
       [](Call& c) {
         return c[2].numel() == 0 && c[2].dim() != c[0].dim() ? c[0].new_empty(c[2].shape())
                                                              : gather(c[0], c.integer(1), c[2]);
       }},
      {"take", "self index", [](Call& c) { return take_along_dim(c[0], c[1]).reshape_as(c[1]); }},
      {"take_along_dim", "self indices dim?", [](Call& c) { return take_along_dim(c[0], c[1], c.maybe_integer(2)); }},
      {"index_put _unsafe_index_put _index_put_impl", "self indices values accumulate=False",
       [](Call& c) { return index_put(c[0], indices_of(c, 1), c.like_self(2), {c.flag(3)}); }},
      {"index_put_", "self indices values accumulate=False",
       [](Call& c) { return c[0].index_put_(indices_of(c, 1), c.like_self(2), {c.flag(3)}); }},
      {"put", "self index source accumulate=False",
       [](Call& c) {
         return index_put(c[0].flatten(), {c[1].flatten()}, c[2].flatten(), {c.flag(3)}).reshape_as(c[0]);
       }},
      {"scatter", "self dim index src|value reduce?", [](Call& c) { return scattered(c); }},
      {"scatter_add", "self dim index src",
       [](Call& c) { return scatter_add(c[0], c.integer(1), c[2], c.like_self(3)); }},
      {"scatter_add_", "self dim index src",
       [](Call& c) { return c[0].scatter_add_(c.integer(1), c[2], c.like_self(3)); }},
      {"scatter_reduce", "self dim index src reduce include_self=True",
       [](Call& c) {
         return scatter_reduce(c[0], c.integer(1), c[2], c.like_self(3), reduction_named(c, 4), {c.flag(5)});
       }},
      {"index_add", "self dim index source alpha=1",
       [](Call& c) { return index_add(c[0], c.integer(1), c[2], c.like_self(3), {c.number(4)}); }},
      {"index_add_", "self dim index source alpha=1",
       [](Call& c) { return c[0].index_add_(c.integer(1), c[2], c.like_self(3), {c.number(4)}); }},
      {"index_copy", "self dim index source",
       [](Call& c) { return index_copy(c[0], c.integer(1), c[2], c.like_self(3)); }},
      {"index_copy_", "self dim index source",
       [](Call& c) { return c[0].index_copy_(c.integer(1), c[2], c.like_self(3)); }},
      {"index_fill", "self dim index value",
       [](Call& c) { return index_fill(c[0], c.integer(1), c[2], source_of(c, 3)); }},
      {"index_reduce", "self dim index source reduce include_self=True", [](Call& c) { return index_reduced(c); }},
      {"slice_scatter", "self src dim=0 start? end? step=1",
       [](Call& c) {
         return slice_scatter(c[0], c.like_self(1), c.integer(2), c.maybe_integer(3), c.maybe_integer(4), c.integer(5));
       }},
      {"select_scatter", "self src dim index",
       [](Call& c) { return select_scatter(c[0], c.like_self(1), c.integer(2), c.integer(3)); }},
      {"diagonal_scatter", "self src offset=0 dim1=0 dim2=1",
       [](Call& c) {
         return with_view_replaced(
             c, [&](const Tensor& x) { return diagonal(x, c.integer(2), c.integer(3), c.integer(4)); });
       }},
      {"as_strided_scatter", "self src size stride storage_offset?",
       [](Call& c) {
         return with_view_replaced(
             c, [&](const Tensor& x) { return as_strided(x, c.sizes(2), c.sizes(3), c.maybe_integer(4)); });
       },
       Strided},
      {"fill_diagonal", "self fill_value wrap=False", [](Call& c) { return with_diagonal_filled(c); }},
      {"masked_fill", "self mask value", [](Call& c) { return masked_fill(c[0], c[1], source_of(c, 2)); }},
      {"masked_scatter", "self mask source", [](Call& c) { return masked_scatter(c[0], c[1], c.like_self(2)); }},
      {"masked_select", "self mask", [](Call& c) { return masked_select(c[0], c[1]); }},
      {"nonzero argwhere", "self", [](Call& c) { return nonzero(c[0]); }},
      {"nonzero_numpy where", "self|condition", [](Call& c) { return unbind(nonzero(with_an_axis(c[0])), 1); }},
      {"nonzero_static", "self size fill_value=-1", [](Call& c) { return first_nonzeros(c); }},

      {"searchsorted", "sorted_sequence self out_int32=False right=False side? sorter?",
       [](Call& c) { return searched(c); }},
      {"bucketize", "self boundaries out_int32=False right=False",
       [](Call& c) { return searchsorted(c[1], c.operand(0), {c.flag(3), c.flag(2)}); }},
      {"isin", "elements|element test_elements|test_element invert=False",
       [](Call& c) { return isin(tensor_or_filled(c, 0), tensor_or_filled(c, 1), {c.flag(2)}); }},
      {"bincount", "self weights? minlength=0", [](Call& c) { return bincount(c[0], {c[1], c.integer(2)}); }},
      {"histc", "self bins=100 min=0 max=0", [](Call& c) { return histogram(c); }},
      {"_unique _unique2 unique_dim", "self dim? return_inverse? return_counts?", [](Call& c) { return distinct(c); }},
      {"unique_consecutive unique_dim_consecutive", "self dim? return_inverse? return_counts?",
       [](Call& c) { return distinct_neighbours(c); }},
  };
  return table;
}

}  // namespace tenon::detail::exported
