// What every draw must satisfy, in each dtype and layout. Distributions and seeds are in random_test.cpp.

#include <tenon/ops/indexing.hpp>
#include <tenon/ops/layers.hpp>
#include <tenon/ops/maps.hpp>
#include <tenon/ops/random.hpp>
#include <tenon/ops/reductions.hpp>

#include "tests/ops/op_table.hpp"

namespace tenon::test {
namespace {

/// Ones of the draw's own dtype where it lies in [low, high).
Tensor inside(const Tensor& draw, double low, double high) { return ((draw >= low) & (draw < high)).to(draw.dtype()); }

Array all_ones(Arrays x) { return filled(x[0].shape, 1); }

}  // namespace

void add_random_rows(OpTable& table) {
  const std::vector<Input> model{real({batch, 4})};
  constexpr Traits reals{.takes = Takes::Reals, .zero_dim = true};
  const auto add = [&](const std::string& name, const Run& draw, double low, double high, const Traits& traits) {
    table.add(name, model, [=](Tensors x) { return inside(draw(x), low, high); }, all_ones, traits);
  };
  add("rand", [](Tensors x) { return rand(x[0].shape(), {x[0].dtype()}); }, 0, 1, reals);
  add("rand_like", [](Tensors x) { return rand_like(x[0]); }, 0, 1, reals);
  add("randn", [](Tensors x) { return randn(x[0].shape(), {x[0].dtype()}); }, -9, 9, reals);
  add("randn_like", [](Tensors x) { return randn_like(x[0]); }, -9, 9, reals);
  add("uniform_", [](Tensors x) { return x[0].detach().clone().uniform_(2, 4); }, 2, 4.01, reals);
  add("normal_", [](Tensors x) { return x[0].detach().clone().normal_(20, 0.5); }, 15, 25, reals);
  add("bernoulli_", [](Tensors x) { return x[0].detach().clone().bernoulli_(1); }, 1, 2, {.zero_dim = true});
  add("exponential_", [](Tensors x) { return x[0].detach().clone().exponential_(100); }, 0, 0.3, reals);
  add("randint", [](Tensors x) { return randint(1, 2, x[0].shape(), {x[0].dtype()}); }, 1, 2, {.zero_dim = true});
  add("randint:default", [](Tensors x) { return randint(7, x[0].shape()); }, 0, 7, {.gives = Gives::Int64});

  // A channel is dropped or doubled as a whole.
  using Dropout = Tensor (*)(const Tensor&, double, const DropoutOptions&);
  Shape shape{batch, 2};
  for (const Dropout drop : std::array<Dropout, 3>{dropout1d, dropout2d, dropout3d}) {
    shape.push_back(2);
    const auto is_whole = [=](Tensors x) {
      const Tensor kept = drop(x[0], 0.5, {});
      return (all((kept == 0).flatten(2), -1) | all((kept == 2 * x[0]).flatten(2), -1)).to(x[0].dtype());
    };
    table.add("dropout" + std::to_string(shape.size() - 2) + "d", {constant(shape, 1, 2)}, is_whole,
              [](Arrays x) { return filled({x[0].shape[0], 2}, 1); }, {.takes = Takes::Reals});
  }

  const auto alternating = [](const Position& at) { return (at[0] + at[1]) % 2; };
  table.add(
      "bernoulli", {{.shape = {batch, 4}, .differentiable = false, .value = alternating}},
      [](Tensors x) { return bernoulli(x[0]); }, [](Arrays x) { return x[0]; }, {.takes = Takes::Reals});
  table.add(
      "randperm", model, [](Tensors x) { return sort(randperm(x[0].size(0), {x[0].dtype()})).values; },
      [](Arrays x) { return generate({x[0].shape[0]}, [](const Position& at) { return at[0]; }); },
      {.takes = Takes::Numbers});
  // Whatever is drawn must have a positive weight.
  for (const bool replacement : {false, true}) {
    table.add(
        "multinomial", {{.shape = {batch, 4}, .differentiable = false, .value = alternating}},
        [=](Tensors x) { return gather(x[0], 1, multinomial(x[0], 2, {replacement})); },
        [](Arrays x) { return filled({x[0].shape[0], 2}, 1); }, {.takes = Takes::Reals});
  }
}

}  // namespace tenon::test
