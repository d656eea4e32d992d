// The op table's rows for joining and indexing.

#include <tenon/ops/indexing.hpp>

#include "tests/ops/op_table.hpp"

#include <algorithm>

namespace tenon::test {
namespace {

const Shape indexed{batch, 4, 5};

int64_t wrapped(int64_t position, int64_t size) { return (position % size + size) % size; }

Array joined(Arrays parts, std::size_t axis) {
  int64_t size = 0;
  for (const Array& part : parts) size += part.shape[axis];
  return generate(with(parts[0].shape, axis, size), [&](Position at) {
    const Array* part = parts.data();
    for (; at[axis] >= part->shape[axis]; ++part) at[axis] -= part->shape[axis];
    return part->at(at);
  });
}

/// Pads the last axis by 2 and 1, and the one before by -1 and 2. `source` gives a position, or -1 for the value 1.
void padding(OpTable& table, const std::string& name, PadMode mode, int64_t (*source)(int64_t at, int64_t size)) {
  const int before = mode == PadMode::Constant ? -1 : 1;
  const PadOptions options{mode, mode == PadMode::Constant ? 1 : 0};
  table.add(
      "pad:" + name, {real(indexed)}, [=](Tensors x) { return pad(x[0], {2, 1, before, 2}, options); },
      [=](Arrays x) {
        return generate({x[0].shape[0], 6 + before, 8}, [&](const Position& at) {
          const int64_t row = source(at[1] - before, 4);
          const int64_t column = source(at[2] - 2, 5);
          return row < 0 || column < 0 ? 1 : x[0].at({at[0], row, column});
        });
      });
}

/// Each element comes from the position that `source` gives.
Reference moved(Position (*source)(const Position&)) {
  return [=](Arrays x) { return generate(x[0].shape, [&](const Position& at) { return x[0].at(source(at)); }); };
}

void add_rearrangements(OpTable& table) {
  const std::vector<Input> one{real(indexed)};
  table.add(
      "cat", {real({batch, 2}), real({1, 2}), real({batch, 2})}, [](Tensors x) { return cat(x); },
      [](Arrays x) { return joined(x, 0); });
  table.add(
      "cat:last", {real({batch, 2}), real({batch, 0}), real({batch, 4})}, [](Tensors x) { return cat(x, -1); },
      [](Arrays x) { return joined(x, 1); });
  table.add(
      "stack", {real({batch, 4}), real({batch, 4})}, [](Tensors x) { return stack(x, -1); },
      [](Arrays x) {
        std::vector<Array> parts(x.begin(), x.end());
        for (Array& part : parts) part.shape.push_back(1);
        return joined(parts, x[0].shape.size());
      },
      {.zero_dim = true});

  padding(table, "constant", PadMode::Constant, [](int64_t at, int64_t size) { return at < size ? at : -1; });
  padding(table, "reflect", PadMode::Reflect,
          [](int64_t at, int64_t size) { return std::min(std::abs(at), 2 * size - 2 - at); });
  padding(table, "replicate", PadMode::Replicate,
          [](int64_t at, int64_t size) { return std::clamp<int64_t>(at, 0, size - 1); });
  padding(table, "circular", PadMode::Circular, wrapped);

  table.add(
      "flip", one, [](Tensors x) { return flip(x[0], {1, -1}); },
      moved([](const Position& at) { return Position{at[0], 3 - at[1], 4 - at[2]}; }));
  table.add(
      "roll", one, [](Tensors x) { return roll(x[0], {-1, 7}, {1, 2}); },
      moved([](const Position& at) { return Position{at[0], wrapped(at[1] + 1, 4), wrapped(at[2] - 7, 5)}; }));
  table.add(
      "roll:flat", one, [](Tensors x) { return roll(x[0], 2); },
      [](Arrays x) {
        const int64_t count = std::ssize(x[0].values);
        return generate(x[0].shape, [&](const Position& at) {
          return x[0].values[wrapped(static_cast<int64_t>(x[0].offset(at)) - 2, count)];
        });
      },
      {.zero_dim = true});
  table.add(
      "repeat", {real({batch, 2})}, [](Tensors x) { return repeat(x[0], {2, 1, 4}); },
      [](Arrays x) {
        return generate({2, x[0].shape[0], 8}, [&](const Position& at) { return x[0].at({at[1], at[2] % 2}); });
      });
  for (const int diagonal : {-1, 0, 2}) {
    const auto keeping = [=](int side) {
      return [=](Arrays x) {
        return generate(x[0].shape,
                        [&](const Position& at) { return (at[2] - at[1] - diagonal) * side >= 0 ? x[0].at(at) : 0; });
      };
    };
    table.add("tril:" + std::to_string(diagonal), one, [=](Tensors x) { return tril(x[0], diagonal); }, keeping(-1));
    table.add("triu:" + std::to_string(diagonal), one, [=](Tensors x) { return triu(x[0], diagonal); }, keeping(1));
  }
}

/// Along axis 1, for a destination, an index and a source.
Reference scattered(bool accumulate) {
  return [=](Arrays x) {
    Array out = x[0];
    const bool whole_slabs = x[1].shape.size() == 1;
    for_each_position(whole_slabs ? x[2].shape : x[1].shape, [&](const Position& at) {
      double& target = out.values[out.offset(with(at, 1, x[1].index_at(whole_slabs ? Position{at[1]} : at)))];
      target = (accumulate ? target : 0) + x[2].at(at);
    });
    return out;
  };
}

void add_lookups(OpTable& table) {
  for (const DType dtype : {int64, int32}) {
    table.add(
        "gather:" + to_string(dtype), {real(indexed), indices({batch, 6, 2}, 4, dtype)},
        [](Tensors x) { return gather(x[0], 1, x[1]); },
        [](Arrays x) {
          return generate(x[1].shape, [&](const Position& at) { return x[0].at(with(at, 1, x[1].index_at(at))); });
        });
  }
  const auto picked = [](std::size_t axis) {
    return [=](Arrays x) {
      return generate(with(x[0].shape, axis, x[1].shape[0]),
                      [&](const Position& at) { return x[0].at(with(at, axis, x[1].index_at({at[axis]}))); });
    };
  };
  table.add(
      "index_select", {real(indexed), indices({7}, 5)}, [](Tensors x) { return index_select(x[0], -1, x[1]); },
      picked(2));
  table.add("index:rows", {real({2, 4}), indices({batch}, 2)}, [](Tensors x) { return x[0][x[1]]; }, picked(0));

  // Which of two writes to one place wins is unspecified, so these positions are distinct.
  const Input distinct{
      .shape = {batch, 2, 4}, .dtype = int64, .value = [](const Position& at) { return (at[0] + at[1] + at[2]) % 4; }};
  const std::vector<Input> writes{real(indexed), distinct, real({batch, 2, 5})};
  const std::vector<Input> adds{real(indexed), indices({batch, 6, 2}, 4), real({batch, 6, 2})};
  const std::vector<Input> slabs{real(indexed), indices({6}, 4), real({batch, 6, 5})};
  constexpr Traits in_place{.in_place = true};
  table.add("scatter", writes, [](Tensors x) { return scatter(x[0], 1, x[1], x[2]); }, scattered(false));
  table.add(
      "scatter:scalar", {real(indexed), distinct}, [](Tensors x) { return scatter(x[0], 1, x[1], 1); },
      [](Arrays x) { return scattered(false)(std::vector{x[0], x[1], filled({}, 1)}); });
  table.add("scatter_", writes, [](Tensors x) { return x[0].scatter_(1, x[1], x[2]); }, scattered(false), in_place);
  table.add("scatter_add", adds, [](Tensors x) { return scatter_add(x[0], 1, x[1], x[2]); }, scattered(true));
  table.add(
      "scatter_add_", adds, [](Tensors x) { return x[0].scatter_add_(1, x[1], x[2]); }, scattered(true), in_place);
  table.add("index_add", slabs, [](Tensors x) { return index_add(x[0], 1, x[1], x[2]); }, scattered(true));
  table.add("index_add_", slabs, [](Tensors x) { return x[0].index_add_(1, x[1], x[2]); }, scattered(true), in_place);
}

void add_masks(OpTable& table) {
  const std::vector<Input> masked{real(indexed), mask({4, 5})};
  const auto with_ones = [](Arrays x) {
    return zipped(x[0], x[1], [](double value, double hit) { return hit != 0 ? 1 : value; });
  };
  table.add(
      "where", {mask({batch, 1, 5}), real(indexed), real({4, 1})}, [](Tensors x) { return where(x[0], x[1], x[2]); },
      [](Arrays x) {
        return generate(x[1].shape, [&](const Position& at) { return x[x[0].at(at) != 0 ? 1 : 2].at(at); });
      },
      {.zero_dim = true});
  table.add("where:scalar", masked, [](Tensors x) { return where(x[1], 1.0, x[0]); }, with_ones,
            {.gives = Gives::Real});
  table.add("masked_fill", masked, [](Tensors x) { return masked_fill(x[0], x[1], 1); }, with_ones, {.zero_dim = true});
  table.add("masked_fill_", masked, [](Tensors x) { return x[0].masked_fill_(x[1], 1); }, with_ones,
            {.in_place = true});

  const auto kept = [](Arrays x) {
    Line values;
    for_each_position(x[0].shape, [&](const Position& at) {
      if (x[1].at(at) != 0) values.push_back(x[0].at(at));
    });
    return Array{{values.size()}, values};
  };
  table.add("masked_select", masked, [](Tensors x) { return masked_select(x[0], x[1]); }, kept, {.zero_dim = true});
  table.add("index:mask", {real(indexed), mask(indexed)}, [](Tensors x) { return x[0][x[1]]; }, kept);
  table.add(
      "nonzero", {real(indexed, -1, 1)}, [](Tensors x) { return nonzero(x[0]); },
      [](Arrays x) {
        Array out{{0, x[0].shape.size()}};
        for_each_position(x[0].shape, [&](const Position& at) {
          if (x[0].at(at) == 0) return;
          ++out.shape[0];
          out.values.insert(out.values.end(), at.begin(), at.end());
        });
        return out;
      },
      {.gives = Gives::Int64, .zero_dim = true});
}

}  // namespace

void add_indexing_rows(OpTable& table) {
  add_rearrangements(table);
  add_lookups(table);
  add_masks(table);
}

}  // namespace tenon::test
