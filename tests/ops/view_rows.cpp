// The op table's rows for views.

#include <tenon/ops/indexing.hpp>
#include <tenon/ops/views.hpp>

#include "tests/ops/op_table.hpp"

namespace tenon::test {
namespace {

/// The same elements as [batch, ...rest].
Reference regrouped(const Shape& rest) {
  return [=](Arrays x) {
    Array out{rest, x[0].values};
    out.shape.insert_at(0, x[0].shape[0]);
    return out;
  };
}

Reference columns(int64_t start, int64_t count, int64_t step = 1) {
  return [=](Arrays x) { return stepped(x[0], 2, start, count, step); };
}

Array unchanged(Arrays x) { return x[0]; }

void add_reshapes(OpTable& table) {
  const std::vector<Input> cube{real({batch, 2, 4})};
  const std::vector<Input> thin{real({batch, 1, 4, 1})};
  const auto flat = [](Arrays x) { return Array{{x[0].values.size()}, x[0].values}; };
  table.add("reshape", cube, [](Tensors x) { return reshape(x[0], {x[0].size(0), 4, 2}); }, regrouped({4, 2}));
  table.add("reshape:inferred", cube, [](Tensors x) { return x[0].reshape({-1}); }, flat, {.zero_dim = true});
  table.add("view", cube, [](Tensors x) { return view(x[0], {x[0].size(0), 2, 2, 2}); }, regrouped({2, 2, 2}));
  table.add("flatten", cube, [](Tensors x) { return flatten(x[0]); }, flat, {.zero_dim = true});
  table.add("flatten:inner", cube, [](Tensors x) { return x[0].flatten(1); }, regrouped({8}));
  table.add("squeeze", {real({2, 1, 4, 1})}, [](Tensors x) { return squeeze(x[0]); }, regrouped({4}));
  table.add("squeeze:axes", thin, [](Tensors x) { return squeeze(x[0], {-1, 2}); }, regrouped({1, 4}));
  table.add("unsqueeze", cube, [](Tensors x) { return unsqueeze(x[0], -2); }, regrouped({2, 1, 4}));
  table.add(
      "transpose", cube, [](Tensors x) { return transpose(x[0], 0, -1); },
      [](Arrays x) { return permuted(x[0], {2, 1, 0}); });
  table.add(
      "t", {real({batch, 4})}, [](Tensors x) { return x[0].t(); }, [](Arrays x) { return permuted(x[0], {1, 0}); });
  table.add(
      "permute", cube, [](Tensors x) { return permute(x[0], {1, -1, 0}); },
      [](Arrays x) { return permuted(x[0], {1, 2, 0}); });
  table.add(
      "expand", thin, [](Tensors x) { return expand(x[0], {2, -1, 2, 4, 1}); },
      [](Arrays x) { return expanded(x[0], {2, x[0].shape[0], 2, 4, 1}); });
  table.add("contiguous", cube, [](Tensors x) { return x[0].contiguous(); }, unchanged, {.zero_dim = true});
  table.add("clone", cube, [](Tensors x) { return x[0].clone(); }, unchanged, {.zero_dim = true});
  table.add("to:dtype", cube, [](Tensors x) { return x[0].to(float64).to(x[0].dtype()); }, unchanged,
            {.zero_dim = true});
  table.add("to:device", cube, [](Tensors x) { return x[0].cpu().to(x[0].device()); }, unchanged, {.zero_dim = true});
}

void add_parts(OpTable& table) {
  const std::vector<Input> wide{real({batch, 2, 7})};
  table.add("slice", wide, [](Tensors x) { return slice(x[0], 2, 1, -1, 2); }, columns(1, 3, 2));
  table.add("slice:clipped", wide, [](Tensors x) { return slice(x[0], -1, -3, 100); }, columns(4, 3));
  table.add("slice:backwards", wide, [](Tensors x) { return slice(x[0], 2, 5, 2); }, columns(5, 0));
  table.add("narrow", wide, [](Tensors x) { return narrow(x[0], 2, -5, 4); }, columns(2, 4));
  table.add(
      "select", wide, [](Tensors x) { return select(x[0], 2, -2); }, [](Arrays x) { return selected(x[0], 2, 5); });
  table.add("split", wide, [](Tensors x) { return split(x[0], 3, 2).back(); }, columns(6, 1));
  table.add("split:sizes", wide, [](Tensors x) { return split(x[0], {2, 0, 4, 1}, -1)[2]; }, columns(2, 4));
  table.add("chunk", wide, [](Tensors x) { return chunk(x[0], 2, 2)[1]; }, columns(4, 3));
  table.add("chunk:rejoined", wide, [](Tensors x) { return cat(chunk(x[0], 5, 2), 2); }, unchanged);
  table.add(
      "index", wide, [](Tensors x) { return x[0].index({ellipsis, -1, new_axis, Slice{1, {}, 3}}); },
      [](Arrays x) { return stepped(stepped(x[0], 1, 1, 1), 2, 1, 2, 3); });
  table.add(
      "index:assigned", {real({batch, 2, 7}), real({2})},
      [](Tensors x) {
        x[0].index({Slice{}, -1, Slice{1, {}, 3}}) = x[1];
        return x[0];
      },
      [](Arrays x) {
        return generate(x[0].shape, [&](const Position& at) {
          return at[1] == 1 && at[2] % 3 == 1 ? x[1].values[at[2] / 3] : x[0].at(at);
        });
      },
      {.in_place = true});
  for (const int offset : {-1, 0, 2, 9}) {
    table.add(
        "diagonal:" + std::to_string(offset), {real({4, batch, 5})},
        [=](Tensors x) { return diagonal(x[0], offset, 0, -1); },
        [=](Arrays x) {
          const int row = std::max(-offset, 0);
          const int column = std::max(offset, 0);
          return generate({x[0].shape[1], std::max(0, std::min(4 - row, 5 - column))},
                          [&](const Position& at) { return x[0].at({row + at[1], at[0], column + at[1]}); });
        });
  }
}

}  // namespace

void add_view_rows(OpTable& table) {
  add_reshapes(table);
  add_parts(table);
}

}  // namespace tenon::test
