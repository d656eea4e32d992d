// The op table's rows for images.

#include <tenon/ops/convolution.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/layers.hpp>
#include <tenon/ops/pooling.hpp>

#include "tests/ops/image_reference.hpp"
#include "tests/ops/op_table.hpp"

#include <algorithm>

namespace tenon::test {
namespace {

Array with_shape(Array x, const Shape& shape) {
  x.shape = shape;
  return x;
}

Array as_one_row(const Array& x) { return with_shape(x, {x.shape[0], x.shape[1], 1, x.shape[2]}); }
Array as_sequence(const Array& x) { return selected(x, 2, 0); }
Array per_channel(const Array& x) { return with_shape(x, {x.shape[0], 1, 1}); }
Array plus_bias(const Array& x, const Array& bias) { return zipped(x, per_channel(bias), std::plus<>()); }
double window_maximum(const Line& window) { return std::ranges::max(window); }

/// Adds the row, and a twin whose first input is channels-last.
void add_in_both_formats(OpTable& table, const std::string& name, const std::vector<Input>& inputs, const Run& run,
                         const Reference& reference, const Traits& traits = reals) {
  table.add(name, inputs, run, reference, traits);
  const auto in_other_format = [=](Tensors x) {
    std::vector<Tensor> operands(x.begin(), x.end());
    operands[0] = x[0].to(channels_last);
    return run(operands);
  };
  table.add(name + (name.find(':') == std::string::npos ? ":" : "_") + "channels_last", inputs, in_other_format,
            reference, traits);
}

void add_convolution_rows(OpTable& table) {
  table.add(
      "conv1d", {real({batch, 2, 7}), real({4, 2, 2}), real({4})},
      [](Tensors x) { return conv1d(x[0], x[1], x[2], {.stride = 2, .padding = 1}); },
      [](Arrays x) {
        return as_sequence(plus_bias(convolved(as_one_row(x[0]), as_one_row(x[1]), {{}, {2, 1}}, 1, 4), x[2]));
      },
      reals);
  table.add(
      "conv1d:same", {real({batch, 5}), real({2, batch, 4})},
      [](Tensors x) { return conv1d(x[0], x[1], {}, {.padding = "same"}); },
      [](Arrays x) {
        const Array image = with_shape(x[0], {1, x[0].shape[0], 1, 5});
        return with_shape(convolved(image, with_shape(x[1], {2, x[0].shape[0], 1, 4}), {{}, {1, 1}}, 1, 5), {2, 5});
      },
      reals);
  add_in_both_formats(
      table, "conv2d", {real({batch, 2, 4, 5}), real({2, 2, 2, 4}), real({2})},
      [](Tensors x) { return conv2d(x[0], x[1], x[2], {.stride = {2, 1}, .padding = {1, 0}}); },
      [](Arrays x) { return plus_bias(convolved(x[0], x[1], {{2, 1}, {}}, 3, 2), x[2]); });
  add_in_both_formats(
      table, "conv2d:groups", {real({batch, 4, 2, 4}), real({6, 2, 2, 2})},
      [](Tensors x) { return conv2d(x[0], x[1], {}, {.stride = 2, .padding = 1, .dilation = {1, 2}, .groups = 2}); },
      [](Arrays x) { return convolved(x[0], x[1], {{2, 1}, {2, 1, 2}, 2}, 2, 2); });
  table.add(
      "conv_transpose1d", {real({batch, 2, 4}), real({2, 1, 2})},
      [](Tensors x) { return conv_transpose1d(x[0], x[1], {}, {.output_padding = 1, .groups = 2, .dilation = 2}); },
      [](Arrays x) {
        return as_sequence(convolved_back(as_one_row(x[0]), as_one_row(x[1]), {{}, {1, 0, 2}, 2}, 1, 7));
      },
      reals);
  add_in_both_formats(
      table, "conv_transpose2d", {real({batch, 2, 2, 2}), real({2, 2, 2, 4}), real({2})},
      [](Tensors x) {
        return conv_transpose2d(x[0], x[1], x[2], {.stride = 2, .padding = {0, 1}, .output_padding = {1, 0}});
      },
      [](Arrays x) { return plus_bias(convolved_back(x[0], x[1], {{2}, {2, 1}}, 5, 4), x[2]); });
}

Array adaptive_averages(const Array& x, std::size_t axis, std::size_t count) {
  return along(x, axis, [=](const Line& line) {
    Line means;
    for (std::size_t i = 0; i < count; ++i) {
      Line window;
      for (std::size_t at = i * line.size() / count; at * count < (i + 1) * line.size(); ++at)
        window.push_back(line[at]);
      means.push_back(average(window));
    }
    return means;
  });
}

void add_pooling_rows(OpTable& table) {
  const Input sequences = real({batch, 2, 7});
  const Input images = real({batch, 2, 4, 5});
  table.add(
      "max_pool1d", {sequences}, [](Tensors x) { return max_pool1d(x[0], 2, {.dilation = 2}); },
      [](Arrays x) { return as_sequence(pooled(as_one_row(x[0]), {1, 2}, {{}, {2, 0, 2}}, 1, 3, window_maximum)); },
      reals);
  add_in_both_formats(
      table, "max_pool2d", {images},
      [](Tensors x) { return max_pool2d(x[0], {3, 2}, {.stride = 2, .padding = {1, 0}, .ceil_mode = true}); },
      [](Arrays x) { return pooled(x[0], {3, 2}, {{2, 1}, {2}}, 3, 3, window_maximum); });
  table.add(
      "avg_pool1d", {sequences}, [](Tensors x) { return avg_pool1d(x[0], 2, {.ceil_mode = true}); },
      [](Arrays x) { return as_sequence(pooled(as_one_row(x[0]), {1, 2}, {{}, {2}}, 1, 4, average)); }, reals);
  add_in_both_formats(
      table, "avg_pool2d", {images}, [](Tensors x) { return avg_pool2d(x[0], 3, {.stride = 2, .padding = 1}); },
      [](Arrays x) {
        return pooled(x[0], {3, 3}, {{2, 1}, {2, 1}}, 2, 3, [](const Line& w) { return total(w) / 9; });
      });
  table.add(
      "avg_pool2d:without_padding", {images},
      [](Tensors x) {
        return avg_pool2d(x[0], 3, {.stride = 2, .padding = 1, .ceil_mode = true, .count_include_pad = false});
      },
      [](Arrays x) { return pooled(x[0], {3, 3}, {{2, 1}, {2, 1}}, 3, 3, average); }, reals);
  // Of a last window's rows, one is in the image, one in the padding and one beyond it.
  table.add(
      "avg_pool2d:ceil", {images},
      [](Tensors x) { return avg_pool2d(x[0], {3, 1}, {.stride = 2, .padding = {1, 0}, .ceil_mode = true}); },
      [](Arrays x) {
        return zipped(pooled(x[0], {3, 1}, {{2, 1}, {2}}, 3, 3, total), {{3, 1}, {3, 3, 2}}, std::divides<>());
      },
      reals);
  table.add(
      "avg_pool2d:divisor", {images}, [](Tensors x) { return avg_pool2d(x[0], 2, {.divisor_override = 1}); },
      [](Arrays x) { return pooled(x[0], {2, 2}, {{2}, {2}}, 2, 2, total); }, reals);

  const auto unless_empty = [](const Array& x, const Shape& sizes, const Array& result) {
    Shape shape{0, 2};
    shape.append(sizes);
    return x.values.empty() ? filled(shape, 0) : result;
  };
  table.add(
      "adaptive_avg_pool1d", {sequences}, [](Tensors x) { return adaptive_avg_pool1d(x[0], 9); },
      [=](Arrays x) { return unless_empty(x[0], {9}, adaptive_averages(x[0], 2, 9)); }, reals);
  add_in_both_formats(
      table, "adaptive_avg_pool2d", {images}, [](Tensors x) { return adaptive_avg_pool2d(x[0], {2, 3}); },
      [=](Arrays x) { return unless_empty(x[0], {2, 3}, adaptive_averages(adaptive_averages(x[0], 2, 2), 3, 3)); });
}

/// Output i lies at `(i + shift) * step - shift`. Without a `shift`, it takes the pixel before.
Array resampled(const Array& x, std::size_t axis, int64_t count, double step, std::optional<double> shift) {
  return generate(with(x.shape, axis, count), [&](const Position& at) {
    const int64_t last = x.shape[axis] - 1;
    const double position =
        std::max((static_cast<double>(at[axis]) + shift.value_or(0)) * step - shift.value_or(0), 0.0);
    const auto pixel = [&](double index) { return x.at(with(at, axis, std::min(static_cast<int64_t>(index), last))); };
    return shift ? std::lerp(pixel(position), pixel(position + 1), position - std::floor(position)) : pixel(position);
  });
}

void add_interpolation_rows(OpTable& table) {
  using enum InterpolateMode;
  const Input images = real({batch, 2, 2, 5});
  add_in_both_formats(
      table, "interpolate:nearest", {images}, [](Tensors x) { return interpolate(x[0], {.scale_factor = {2, 0.7}}); },
      [](Arrays x) { return resampled(resampled(x[0], 2, 4, 0.5, {}), 3, 3, 1 / 0.7, {}); }, {});
  add_in_both_formats(
      table, "interpolate:bilinear", {images},
      [](Tensors x) { return interpolate(x[0], {.scale_factor = 1.5, .mode = Bilinear}); },
      [](Arrays x) { return resampled(resampled(x[0], 2, 3, 1 / 1.5, 0.5), 3, 7, 1 / 1.5, 0.5); });
  table.add(
      "interpolate:corners", {images},
      [](Tensors x) { return interpolate(x[0], {.size = {1, 4}, .mode = Bilinear, .align_corners = true}); },
      [](Arrays x) { return resampled(resampled(x[0], 2, 1, 0, 0), 3, 4, 4.0 / 3, 0); }, reals);
  table.add(
      "interpolate:linear", {real({batch, 2, 5})},
      [](Tensors x) { return interpolate(x[0], {.size = 2, .mode = Linear}); },
      [](Arrays x) { return resampled(x[0], 2, 2, 2.5, 0.5); }, reals);
}

Array deviations(const Array& x, const Axes& axes) {
  return zipped(x, reduced(x, axes, true, average), std::minus<>());
}

Array variances(const Array& x, const Axes& axes) {
  return reduced(mapped(deviations(x, axes), [](double value) { return value * value; }), axes, true, average);
}

Array over_deviations(const Array& x, const Array& variance) {
  return zipped(x, variance, [](double value, double spread) { return value / std::sqrt(spread + 0.1); });
}

Array scaled_and_shifted(const Array& x, const Array& weight, const Array& bias) {
  return plus_bias(zipped(x, per_channel(weight), std::multiplies<>()), bias);
}

void add_channel_norm_rows(OpTable& table) {
  const Input images = real({batch, 4, 2, 2});
  const Input each = real({4});
  const Axes others{0, 2, 3};
  add_in_both_formats(
      table, "batch_norm:training", {images, each, each},
      [](Tensors x) { return batch_norm(x[0], {}, {}, {.weight = x[1], .bias = x[2], .training = true, .eps = 0.1}); },
      [=](Arrays x) {
        return scaled_and_shifted(over_deviations(deviations(x[0], others), variances(x[0], others)), x[1], x[2]);
      });
  table.add(
      "batch_norm:features", {real({5, batch})},
      [](Tensors x) { return batch_norm(x[0], {}, {}, {.training = true, .eps = 0.1}); },
      [](Arrays x) { return over_deviations(deviations(x[0], 0), variances(x[0], 0)); }, reals);
  table.add(
      "batch_norm:eval", {images, each, each, constant({4}, -1, 1), constant({4}, 0.5, 2)},
      [](Tensors x) { return batch_norm(x[0], x[3], x[4], {.weight = x[1], .bias = x[2], .eps = 0.1}); },
      [](Arrays x) {
        return scaled_and_shifted(over_deviations(zipped(x[0], per_channel(x[3]), std::minus<>()), per_channel(x[4])),
                                  x[1], x[2]);
      },
      reals);
  table.add(
      "batch_norm:running", {constant({5, batch}, -2, 2), constant({2, batch}, 0.5, 2)},
      [](Tensors x) {
        Tensor running = x[1].clone();
        batch_norm(x[0], running[0], running[1], {.training = true, .momentum = 0.25});
        return running;
      },
      [](Arrays x) {
        const std::array seen{reduced(x[0], 0, true, average),
                              mapped(variances(x[0], 0), [](double v) { return v * 5 / 4; })};
        return generate(x[1].shape,
                        [&](const Position& at) { return std::lerp(x[1].at(at), seen.at(at[0]).at(at), 0.25); });
      },
      reals);
  add_in_both_formats(
      table, "group_norm", {images, each, each}, [](Tensors x) { return group_norm(x[0], 2, {x[1], x[2], 0.1}); },
      [](Arrays x) {
        const Array groups = with_shape(x[0], {x[0].shape[0], 2, 8});
        return scaled_and_shifted(with_shape(over_deviations(deviations(groups, 2), variances(groups, 2)), x[0].shape),
                                  x[1], x[2]);
      });
}

}  // namespace

void add_image_rows(OpTable& table) {
  add_convolution_rows(table);
  add_pooling_rows(table);
  add_interpolation_rows(table);
  add_channel_norm_rows(table);
}

}  // namespace tenon::test
