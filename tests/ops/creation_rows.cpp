// The op table's rows for making tensors.

#include <tenon/ops/creation.hpp>

#include "tests/ops/op_table.hpp"

namespace tenon::test {
namespace {

TensorOptions like(Tensors x) { return {.dtype = x[0].dtype()}; }

Reference all_of(double value) {
  return [=](Arrays x) { return filled(x[0].shape, value); };
}

Reference progression(int64_t count, double first, double step) {
  return [=](Arrays /*x*/) {
    return generate({count}, [&](const Position& at) { return first + step * static_cast<double>(at[0]); });
  };
}

Array identity(const Shape& shape) {
  return generate(shape, [](const Position& at) { return at[0] == at[1]; });
}

}  // namespace

// The input of these rows only brings a shape and a dtype.
void add_creation_rows(OpTable& table) {
  const std::vector<Input> model{real({batch, 4})};
  constexpr Traits any_rank{.zero_dim = true};
  table.add(
      "tensor", {constant({batch, 4}, -2, 2)},
      [](Tensors x) { return tensor(x[0].to_vector<double>(), x[0].shape(), like(x)); }, [](Arrays x) { return x[0]; },
      any_rank);
  table.add(
      "tensor:nested", model, [](Tensors x) { return tensor({{0, 1, 2}, {3, 4, 5}}, like(x)).flatten(); },
      progression(6, 0, 1));
  table.add("empty", model, [](Tensors x) { return empty(x[0].shape(), like(x)).fill_(2); }, all_of(2), any_rank);
  table.add(
      "empty_strided", model,
      [](Tensors x) { return empty_strided(x[0].shape(), x[0].contiguous().strides(), like(x)).fill_(2); }, all_of(2),
      any_rank);
  table.add("zeros", model, [](Tensors x) { return zeros(x[0].shape(), like(x)); }, all_of(0), any_rank);
  table.add("ones", model, [](Tensors x) { return ones(x[0].shape(), like(x)); }, all_of(1), any_rank);
  table.add("full", model, [](Tensors x) { return full(x[0].shape(), 2.5, like(x)); }, all_of(2.5), any_rank);
  table.add("empty_like", model, [](Tensors x) { return empty_like(x[0]).fill_(2); }, all_of(2), any_rank);
  table.add("zeros_like", model, [](Tensors x) { return zeros_like(x[0]); }, all_of(0), any_rank);
  table.add("ones_like", model, [](Tensors x) { return ones_like(x[0]); }, all_of(1), any_rank);
  table.add("full_like", model, [](Tensors x) { return full_like(x[0], 2.5); }, all_of(2.5), any_rank);

  constexpr Traits numbers{.takes = Takes::Numbers};
  table.add(
      "arange", model, [](Tensors x) { return arange(x[0].size(0), like(x)); },
      [](Arrays x) { return progression(x[0].shape[0], 0, 1)(x); }, numbers);
  table.add(
      "arange:falling", model, [](Tensors x) { return arange(11, 1, -3, like(x)); }, progression(4, 11, -3), numbers);
  table.add("linspace", model, [](Tensors x) { return linspace(7, 1, 5, like(x)); }, progression(5, 7, -1.5), numbers);
  table.add("linspace:one", model, [](Tensors x) { return linspace(7, 1, 1, like(x)); }, progression(1, 7, 0), numbers);
  table.add("eye", model, [](Tensors x) { return eye(4, like(x)); }, [](Arrays /*x*/) { return identity({4, 4}); });
  table.add(
      "eye:oblong", model, [](Tensors x) { return eye(x[0].size(0), 4, like(x)); },
      [](Arrays x) { return identity(x[0].shape); });

  const auto hot = [](Arrays x) {
    return generate({x[0].shape[0], 2, 5}, [&](const Position& at) { return x[0].index_at({at[0], at[1]}) == at[2]; });
  };
  table.add("one_hot", {indices({batch, 2}, 5)}, [](Tensors x) { return one_hot(x[0], 5); }, hot,
            {.gives = Gives::Int64});
  table.add_anchored("logspace", model, [](Tensors x) { return logspace(0, 6, 4, 2, like(x)); }, numbers);
  table.add_anchored("tril_indices", model, [](Tensors x) { return tril_indices(x[0].size(0), 4, -1); },
                     {.gives = Gives::Int64});
  table.add_anchored("triu_indices", model, [](Tensors x) { return triu_indices(x[0].size(0), 4, -1); },
                     {.gives = Gives::Int64});
}

}  // namespace tenon::test
