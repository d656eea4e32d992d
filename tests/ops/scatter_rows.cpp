// The op table's rows for advanced indexing and scattering.

#include "tests/ops/op_table.hpp"

#include <tenon/tenon.hpp>

namespace tenon::test {

void add_scatter_rows(OpTable& table) {
  table.add_anchored("index:two", {real({4, batch, 2}), indices({2, 1}, 4), fixed({-1, 0})},
                     [](Tensors x) { return x[0].index({x[1], Slice{}, x[2]}); });
  table.add_anchored("index:adjacent", {real({batch, 4, 2}), indices({2}, 4), indices({2, 1}, 2)},
                     [](Tensors x) { return x[0].index({ellipsis, x[1], x[2], new_axis}); });
  table.add_anchored("index:number_and_tensor", {real({2, batch, 4}), indices({5}, 4)},
                     [](Tensors x) { return x[0].index({1, Slice{}, x[1]}); });
  table.add_anchored("index:inner_mask", {real({batch, 2, 4}), mask({2, 4})},
                     [](Tensors x) { return x[0].index({Slice{}, x[1]}); });
  table.add_anchored("index_put", {real({4, batch, 2}), fixed({1, 1}), real({batch})},
                     [](Tensors x) { return index_put(x[0], {tensor({-1, 0}), Slice{}, x[1]}, x[2]); });
  table.add_anchored("index_put:mask", {real({batch, 4}), mask({batch, 4}), real({})},
                     [](Tensors x) { return index_put(x[0], {x[1]}, x[2]); });
  table.add_anchored("index_put:accumulate", {real({4, batch}), fixed({1, -3, 0, 1}), real({batch})},
                     [](Tensors x) { return index_put(x[0], {x[1]}, x[2], true); });
  table.add_anchored("index_add:alpha", {real({batch, 4}), fixed({2, 2}), real({batch, 2})},
                     [](Tensors x) { return index_add(x[0], 1, x[1], x[2], {.alpha = 2}); });
  table.add_anchored("index_copy", {real({batch, 4}), real({batch, 2})},
                     [](Tensors x) { return index_copy(x[0], 1, tensor({2, 0}), x[1]); });
  table.add_anchored("index_fill", {real({batch, 4}), fixed({2, -1, 2, 3})},
                     [](Tensors x) { return index_fill(x[0], 1, x[1], 1); });
  table.add_anchored("take_along_dim", {real({batch, 4}), indices({1, 2}, 4)},
                     [](Tensors x) { return take_along_dim(x[0], x[1], 1); });
  table.add_anchored("slice_scatter", {real({batch, 5}), real({batch, 2})},
                     [](Tensors x) { return slice_scatter(x[0], x[1], 1, 1, -1, 2); });
  table.add_anchored("select_scatter", {real({batch, 4}), real({batch})},
                     [](Tensors x) { return select_scatter(x[0], x[1], 1, -2); });
  table.add_anchored("masked_scatter", {real({batch, 4}), mask({4}), real({4, batch})},
                     [](Tensors x) { return masked_scatter(x[0], x[1], x[2]); });
  using enum ScatterReduction;
  for (const auto& [name, reduction] :
       {std::pair{"sum", Sum}, {"prod", Prod}, {"mean", Mean}, {"amax", Amax}, {"amin", Amin}}) {
    // The mean of integers is floored, but the reference is truncated.
    const double low = reduction == Mean ? 0 : -2;
    for (const bool include_self : {true, false}) {
      table.add_anchored(
          std::string("scatter_reduce:") + name + (include_self ? "" : "_alone"),
          {real({batch, 4}, low, 2), indices({batch, 5}, 3), real({batch, 5}, low, 2)},
          [=, how = reduction](Tensors x) { return scatter_reduce(x[0], 1, x[1], x[2], how, {include_self}); },
          {.takes = reduction == Mean ? Takes::Numbers : Takes::Anything});
    }
  }
}

}  // namespace tenon::test
