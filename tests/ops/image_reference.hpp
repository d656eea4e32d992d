#pragma once

// Convolution and pooling over [N, C, H, W], straight from their definitions.

#include "tests/support/array.hpp"

#include <cmath>

namespace tenon::test {

struct Slide {
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;

  int64_t position(int64_t output, int64_t tap) const { return output * stride + tap * dilation - padding; }
};

struct Sliding {
  Slide down{};
  Slide along{};
  int64_t groups = 1;
};

/// Visits the offsets of an image element, a weight and the result element that their product belongs to.
inline void for_each_product(const Shape& image, const Shape& weight, const Shape& result, const Sliding& sliding,
                             const std::function<void(int64_t, int64_t, int64_t)>& visit) {
  int64_t output = 0;
  for_each_position(result, [&](const Position& at) {
    const int64_t first_channel = at[1] / (result[1] / sliding.groups) * weight[1];
    const int64_t taps = weight[2] * weight[3];
    for (int64_t i = 0; i < weight[1] * taps; ++i) {
      const int64_t row = sliding.down.position(at[2], i % taps / weight[3]);
      const int64_t column = sliding.along.position(at[3], i % weight[3]);
      if (row < 0 || row >= image[2] || column < 0 || column >= image[3]) continue;
      visit(((at[0] * image[1] + first_channel + i / taps) * image[2] + row) * image[3] + column,
            at[1] * weight[1] * taps + i, output);
    }
    ++output;
  });
}

inline Array convolved(const Array& x, const Array& weight, const Sliding& sliding, int64_t height, int64_t width) {
  Array y = filled({x.shape[0], weight.shape[0], height, width}, 0);
  for_each_product(x.shape, weight.shape, y.shape, sliding,
                   [&](int64_t i, int64_t w, int64_t o) { y.values[o] += x.values[i] * weight.values[w]; });
  return y;
}

inline Array convolved_back(const Array& y, const Array& weight, const Sliding& sliding, int64_t height,
                            int64_t width) {
  Array x = filled({y.shape[0], weight.shape[1] * sliding.groups, height, width}, 0);
  for_each_product(x.shape, weight.shape, y.shape, sliding,
                   [&](int64_t i, int64_t w, int64_t o) { x.values[i] += y.values[o] * weight.values[w]; });
  return x;
}

/// Gives `function` the values of each window that lie in the image.
inline Array pooled(const Array& x, const Shape& kernel, const Sliding& sliding, int64_t height, int64_t width,
                    const std::function<double(const Line&)>& function) {
  return generate({x.shape[0], x.shape[1], height, width}, [&](const Position& at) {
    Line window;
    for (int64_t tap = 0; tap < kernel[0] * kernel[1]; ++tap) {
      const int64_t row = sliding.down.position(at[2], tap / kernel[1]);
      const int64_t column = sliding.along.position(at[3], tap % kernel[1]);
      if (row >= 0 && row < x.shape[2] && column >= 0 && column < x.shape[3]) {
        window.push_back(x.at({at[0], at[1], row, column}));
      }
    }
    return function(window);
  });
}

}  // namespace tenon::test
