// The op table's rows for layers.

#include <tenon/ops/layers.hpp>

#include "tests/ops/op_table.hpp"

#include <cmath>

namespace tenon::test {
namespace {

Array log_probabilities(const Array& x, int axis) {
  return zipped(x, reduced(x, axis, true, log_sum_exp), std::minus<>());
}

/// Divides by the root mean square, then applies whichever of weight and bias follow the input.
Array normalized(Arrays x, const Axes& axes, bool centred, double eps) {
  Array out = centred ? zipped(x[0], reduced(x[0], axes, true, average), std::minus<>()) : x[0];
  const Array mean_square = reduced(zipped(out, out, std::multiplies<>()), axes, true, average);
  out = zipped(out, mean_square, [=](double value, double square) { return value / std::sqrt(square + eps); });
  if (x.size() > 1) out = zipped(out, x[1], std::multiplies<>());
  return x.size() > 2 ? zipped(out, x[2], std::plus<>()) : out;
}

}  // namespace

void add_layer_rows(OpTable& table) {
  const Input cube = real({2, batch, 5});
  for (const int axis : {0, 1, -1}) {
    const Traits traits{.takes = Takes::Reals, .zero_dim = axis <= 0};
    table.add(
        "softmax:" + std::to_string(axis), {cube}, [=](Tensors x) { return softmax(x[0], axis); },
        [=](Arrays x) { return mapped(log_probabilities(x[0], axis), [](double value) { return std::exp(value); }); },
        traits);
    table.add(
        "log_softmax:" + std::to_string(axis), {cube}, [=](Tensors x) { return log_softmax(x[0], axis); },
        [=](Arrays x) { return log_probabilities(x[0], axis); }, traits);
  }

  table.add(
      "layer_norm", {cube}, [](Tensors x) { return layer_norm(x[0], {5}); },
      [](Arrays x) { return normalized(x, 2, true, 1e-5); }, reals);
  table.add(
      "layer_norm:affine", {cube, real({5}), real({5})}, [](Tensors x) { return layer_norm(x[0], {5}, {x[1], x[2]}); },
      [](Arrays x) { return normalized(x, 2, true, 1e-5); }, reals);
  table.add(
      "layer_norm:two_axes", {cube, real({batch, 5})},
      [](Tensors x) { return layer_norm(x[0], x[1].shape(), {.weight = x[1], .eps = 0.1}); },
      [](Arrays x) { return normalized(x, {1, 2}, true, 0.1); }, reals);
  table.add(
      "rms_norm", {cube}, [](Tensors x) { return rms_norm(x[0], {5}); },
      [](Arrays x) { return normalized(x, 2, false, 0); }, reals);
  table.add(
      "rms_norm:two_axes", {cube, real({batch, 5})},
      [](Tensors x) { return rms_norm(x[0], x[1].shape(), {x[1], 0.1}); },
      [](Arrays x) { return normalized(x, {1, 2}, false, 0.1); }, reals);

  const auto looked_up = [](Arrays x) {
    Shape shape = x[0].shape;
    shape.push_back(2);
    return generate(shape, [&](Position at) {
      const int64_t column = at.back();
      at.pop_back();
      return x[1].at({x[0].index_at(at), column});
    });
  };
  table.add(
      "embedding", {indices({batch, 4}, 5), real({5, 2})}, [](Tensors x) { return embedding(x[0], x[1]); }, looked_up);
  table.add(
      "embedding:one", {indices({}, 5, int32), real({5, 2})}, [](Tensors x) { return embedding(x[0], x[1]); },
      looked_up);
  // The padding row's gradient is not the derivative, so only PyTorch's values can check it.
  table.add(
      "embedding:padding", {indices({batch, 4}, 5), constant({5, 2}, -2, 2)},
      [](Tensors x) { return embedding(x[0], x[1], {-2}); }, looked_up);

  constexpr Traits any_rank{.takes = Takes::Reals, .zero_dim = true};
  table.add(
      "dropout:none", {cube}, [](Tensors x) { return dropout(x[0], 0); }, [](Arrays x) { return x[0]; }, any_rank);
  table.add(
      "dropout:all", {cube}, [](Tensors x) { return dropout(x[0], 1); }, [](Arrays x) { return filled(x[0].shape, 0); },
      any_rank);
  table.add(
      "dropout:eval", {cube}, [](Tensors x) { return dropout(x[0], 0.5, {false}); }, [](Arrays x) { return x[0]; },
      any_rank);
  table.add_anchored(
      "instance_norm", {real({batch, 2, 4}), real({2}), real({2})},
      [](Tensors x) { return instance_norm(x[0], {.weight = x[1], .bias = x[2], .eps = 0.1}); }, reals);
  table.add_anchored(
      "embedding_bag", {indices({batch, 2}, 4), real({4, 2})},
      [](Tensors x) { return embedding_bag(x[0], x[1], {.padding_idx = 1}); }, reals);
  table.add(
      "embedding_bag:equal", {indices({batch, 4}, 5), real({5, 2})},
      [](Tensors x) { return embedding_bag(x[0], x[1]); },
      [=](Arrays x) { return reduced(looked_up(x), 1, false, average); }, reals);
  table.add_anchored(
      "embedding_bag:weighted", {indices({5}, 4), real({4, 2}), fixed({0, 2, 2, 4}), real({5})},
      [](Tensors x) { return embedding_bag(x[0], x[1], {x[2], BagMode::Sum, x[3]}); }, reals);
  table.add_anchored(
      "embedding_bag:max", {indices({5}, 4), real({4, 2}), fixed({0, 0, 2, 5})},
      [](Tensors x) {
        return embedding_bag(x[0], x[1], {.offsets = x[2], .mode = BagMode::Max, .include_last_offset = true});
      },
      reals);
}

}  // namespace tenon::test
