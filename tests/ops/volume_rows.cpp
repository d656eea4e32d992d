// The op table's rows for volumes, patches and sampling.

#include "tests/ops/op_table.hpp"

#include <tenon/tenon.hpp>

namespace tenon::test {

void add_volume_rows(OpTable& table) {
  table.add_anchored(
      "conv3d", {real({batch, 2, 2, 2, 4}), real({2, 2, 2, 1, 2}), real({2})},
      [](Tensors x) { return conv3d(x[0], x[1], x[2], {.stride = {1, 1, 2}, .padding = {1, 0, 1}}); }, reals);
  table.add_anchored(
      "conv3d:groups", {real({2, 4, 2, 2}), real({2, 1, 2, 2, 1})},
      [](Tensors x) { return conv3d(x[0], x[1], {}, {.padding = "same", .dilation = {2, 1, 1}, .groups = 2}); }, reals);
  table.add_anchored(
      "conv_transpose3d", {real({batch, 2, 2, 1, 2}), real({2, 1, 2, 2, 2}), real({1})},
      [](Tensors x) {
        return conv_transpose3d(x[0], x[1], x[2], {.stride = 2, .padding = {1, 0, 0}, .output_padding = {1, 0, 1}});
      },
      reals);
  table.add_anchored("unfold", {real({batch, 2, 2, 4})}, [](Tensors x) {
    return unfold(x[0], 2, {.dilation = {1, 2}, .padding = {1, 0}, .stride = {2, 1}});
  });
  table.add_anchored("fold", {real({batch, 4, 6})},
                     [](Tensors x) { return fold(x[0], {2, 4}, 2, {.padding = {1, 0}, .stride = {2, 1}}); });
  table.add_anchored(
      "max_pool3d", {real({batch, 1, 2, 2, 5})},
      [](Tensors x) { return max_pool3d(x[0], 2, {.padding = {1, 0, 0}, .ceil_mode = true}); }, reals);
  table.add_anchored("max_pool1d_with_indices", {real({batch, 2, 5})},
                     [](Tensors x) { return max_pool1d_with_indices(x[0], 2, {.padding = 1}).indices; },
                     {.takes = Takes::Reals, .gives = Gives::Int64});
  table.add_anchored(
      "adaptive_max_pool1d", {real({batch, 2, 5})}, [](Tensors x) { return adaptive_max_pool1d(x[0], 2); }, reals);
  table.add_anchored("max_pool2d_with_indices", {real({batch, 1, 2, 5})},
                     [](Tensors x) { return max_pool2d_with_indices(x[0], 2, {.padding = 1}).indices; },
                     {.takes = Takes::Reals, .gives = Gives::Int64});
  table.add_anchored(
      "adaptive_max_pool2d", {real({batch, 1, 2, 5})}, [](Tensors x) { return adaptive_max_pool2d(x[0], 2); }, reals);
  table.add_anchored("max_pool3d_with_indices", {real({batch, 1, 2, 2, 5})},
                     [](Tensors x) { return max_pool3d_with_indices(x[0], 2, {.padding = 1}).indices; },
                     {.takes = Takes::Reals, .gives = Gives::Int64});
  table.add_anchored(
      "adaptive_max_pool3d", {real({batch, 1, 2, 2, 5})}, [](Tensors x) { return adaptive_max_pool3d(x[0], 2); },
      reals);
  table.add_anchored(
      "avg_pool3d", {real({batch, 1, 2, 2, 5})},
      [](Tensors x) { return avg_pool3d(x[0], 2, {.padding = {1, 0, 1}, .count_include_pad = false}); }, reals);
  table.add_anchored(
      "adaptive_avg_pool3d", {real({batch, 1, 2, 2, 5})},
      [](Tensors x) { return adaptive_avg_pool3d(x[0], {1, 4, 2}); }, reals);
  table.add_anchored(
      "interpolate:trilinear", {real({batch, 1, 2, 2, 2})},
      [](Tensors x) { return interpolate(x[0], {.size = {1, 4, 2}, .mode = InterpolateMode::Trilinear}); }, reals);
  table.add_anchored(
      "interpolate:bicubic", {real({batch, 1, 2, 4})},
      [](Tensors x) { return interpolate(x[0], {.scale_factor = 1.5, .mode = InterpolateMode::Bicubic}); }, reals);
  table.add_anchored(
      "interpolate:area", {real({batch, 1, 2, 5})},
      [](Tensors x) { return interpolate(x[0], {.size = {4, 2}, .mode = InterpolateMode::Area}); }, reals);
  table.add_anchored("interpolate:nearest_exact", {real({batch, 1, 7})},
                     [](Tensors x) { return interpolate(x[0], {.size = 5, .mode = InterpolateMode::NearestExact}); });
  table.add_anchored(
      "grid_sample", {real({batch, 1, 2, 4}), real({batch, 2, 2, 2}, -1.4, 1.4)},
      [](Tensors x) { return grid_sample(x[0], x[1], {InterpolateMode::Bilinear, GridPadding::Zeros, false}); }, reals);
  table.add_anchored(
      "grid_sample:border", {real({batch, 1, 2, 4}), real({batch, 2, 2, 2}, -1.4, 1.4)},
      [](Tensors x) { return grid_sample(x[0], x[1], {InterpolateMode::Bilinear, GridPadding::Border, true}); }, reals);
  table.add_anchored(
      "grid_sample:nearest", {real({batch, 1, 2, 4}), real({batch, 2, 2, 2}, -1.4, 1.4)},
      [](Tensors x) { return grid_sample(x[0], x[1], {InterpolateMode::Nearest, GridPadding::Reflection, false}); },
      reals);
  table.add_anchored(
      "grid_sample:bicubic", {real({batch, 1, 2, 4}), real({batch, 2, 2, 2}, -1.4, 1.4)},
      [](Tensors x) { return grid_sample(x[0], x[1], {InterpolateMode::Bicubic, GridPadding::Reflection, true}); },
      reals);
  table.add_anchored(
      "grid_sample:volume", {real({batch, 1, 2, 2, 2}), real({batch, 1, 1, 2, 4}, -1.2, 1.2)},
      [](Tensors x) { return grid_sample(x[0], x[1].slice(-1, 1)); }, reals);
  table.add_anchored(
      "affine_grid", {real({2, 2, 4})}, [](Tensors x) { return affine_grid(x[0].slice(-1, 1), {2, 1, 2, 4}); }, reals);
  table.add_anchored("adaptive_max_pool1d_with_indices", {real({batch, 1, 5})},
                     [](Tensors x) { return adaptive_max_pool1d_with_indices(x[0], 2).indices; },
                     {.takes = Takes::Reals, .gives = Gives::Int64});
  table.add_anchored("adaptive_max_pool2d_with_indices", {real({batch, 1, 2, 5})},
                     [](Tensors x) { return adaptive_max_pool2d_with_indices(x[0], 2).indices; },
                     {.takes = Takes::Reals, .gives = Gives::Int64});
  table.add_anchored("adaptive_max_pool3d_with_indices", {real({batch, 1, 2, 2, 5})},
                     [](Tensors x) { return adaptive_max_pool3d_with_indices(x[0], 2).indices; },
                     {.takes = Takes::Reals, .gives = Gives::Int64});
  table.add_anchored(
      "interpolate:antialias", {real({batch, 1, 2, 7})},
      [](Tensors x) {
        return interpolate(x[0], {.size = {4, 2}, .mode = InterpolateMode::Bilinear, .antialias = true});
      },
      reals);
  table.add_anchored(
      "interpolate:antialias_cubic", {real({batch, 1, 2, 7})},
      [](Tensors x) {
        return interpolate(
            x[0], {.size = {4, 2}, .mode = InterpolateMode::Bicubic, .align_corners = true, .antialias = true});
      },
      reals);
}

}  // namespace tenon::test
