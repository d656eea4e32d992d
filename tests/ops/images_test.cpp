// What the rows of the op table do not reach: sizes past one tile, formats, autocast, compiled steps and bad geometry.

#include "tests/ops/image_reference.hpp"
#include "tests/support/test.hpp"
#include "tests/support/test_backend.hpp"

namespace tenon::test {
namespace {

/// Each result and gradient of a network's first layers, in `format`.
std::vector<Tensor> stem(const Tensor& images, const Tensor& filters, MemoryFormat format) {
  const Tensor x = images.to(format).detach().requires_grad_();
  const Tensor weight = filters.detach().requires_grad_();
  const Tensor features = conv2d(x, weight, {}, {.padding = 1, .groups = 2});
  const Tensor largest = max_pool2d(features, 3, {.stride = 2, .padding = 1});
  const Tensor sums = avg_pool2d(features, 2, {.divisor_override = 1});
  const auto gradients = grad(sum(largest) + sum(sums * 2), {x, weight});
  return {features, largest, sums, gradients[0], gradients[1]};
}

/// Small whole numbers keep every sum exact, in any order.
void check_stem_past_one_tile() {
  const Tensor images = randint(-1, 2, {7, 16, 36, 30}).to(float32);
  const Tensor filters = randint(-1, 2, {16, 8, 3, 3}).to(float32);
  std::vector<Tensor> expected;
  {
    const DeviceSession host(Device::cpu());
    expected = stem(images.cpu().to(float64), filters.cpu().to(float64), contiguous_format);
  }
  const Array last = stepped(to_array(images), 0, 6, 1);
  check_close(expected[0].narrow(0, 6, 1), convolved(last, to_array(filters), {{1, 1}, {1, 1}, 2}, 36, 30), exact);
  for (const MemoryFormat format : {contiguous_format, channels_last}) {
    for (const DType dtype : {float32, bfloat16}) {
      const auto step = compile([=](const Tensor& x, const Tensor& weight) { return stem(x, weight, format); });
      for (const auto& found :
           {stem(images.to(dtype), filters.to(dtype), format), step(images.to(dtype), filters.to(dtype))}) {
        for (std::size_t i = 0; i < found.size(); ++i) {
          BOOST_TEST_INFO_SCOPE(dtype << ", format " << static_cast<int>(format) << ", result " << i);
          BOOST_CHECK(found[i].is_contiguous(format));
          BOOST_CHECK_EQUAL(amax(abs(found[i].cpu() - expected[i].to(dtype))).item<double>(), 0);
        }
      }
    }
  }
}

TENON_BACKEND_TEST(image_ops, sizes_past_one_tile) { check_stem_past_one_tile(); }

/// On tensor cores, these are products with the windows.
TENON_BACKEND_TEST(image_ops, wide_float32_convolutions_are_exact) {
  const auto results = [](const Tensor& images, const Tensor& filters, const ConvOptions& options) {
    const std::vector inputs{images.detach().requires_grad_(), filters.detach().requires_grad_()};
    const Tensor y = conv2d(inputs[0], inputs[1], filters.sum({1, 2, 3}), options);
    std::vector<Tensor> all = grad(y, inputs, {.grad_outputs = {remainder(y.detach(), 3)}});
    // Maps for epilogues. The last one's operand repeats along one axis of the pixels.
    const Tensor again = conv2d(images, filters * 2, {}, options);
    all.insert(all.end(), {relu(y.detach()), all[0] * images, again * y.detach().narrow(2, 0, 1)});
    return all;
  };
  for (const auto& [images, filters, options] :
       {std::tuple<Shape, Shape, ConvOptions>{{3, 28, 13, 15}, {36, 28, 3, 3}, {.padding = 1}},
        {{2, 3, 21, 30}, {70, 3, 3, 4}, {.stride = {2, 1}, .padding = {0, 2}}},
        {{5, 40, 9, 23}, {132, 40, 2, 3}, {.stride = 2, .padding = 3}},
        {{2, 19, 9, 12}, {3, 19, 3, 2}, {.padding = 1}},
        {{2, 32, 17, 16}, {28, 32, 3, 3}, {.stride = 2, .padding = 1}},
        {{3, 24, 8, 15}, {32, 24, 1, 1}, {.stride = 2}},
        {{2, 28, 14, 47}, {24, 28, 4, 5}, {.stride = {2, 4}, .padding = {5, 0}, .dilation = {3, 2}}},
        {{1, 24, 1, 301}, {24, 24, 1, 2}, {.padding = {0, 9}, .dilation = {1, 7}}},
        // Wide groups.
        {{3, 72, 9, 11}, {60, 24, 3, 3}, {.padding = 1, .groups = 3}},
        {{2, 38, 12, 15}, {42, 19, 3, 2}, {.stride = 2, .padding = 2, .groups = 2}},
        // Few filters, and few channels for the image's gradient.
        {{2, 33, 61, 78}, {3, 33, 7, 9}, {.padding = {7, 2}}},
        {{2, 40, 130, 99}, {1, 40, 4, 5}, {.stride = {2, 1}, .padding = 3, .dilation = {1, 3}}},
        {{2, 3, 150, 141}, {48, 3, 7, 7}, {.stride = 2, .padding = 3}},
        {{2, 2, 70, 81}, {64, 2, 5, 5}, {.padding = 1}}}) {
    const Tensor x = randint(-3, 4, images).to(float32);
    const Tensor weight = randint(-3, 4, filters).to(float32);
    std::vector<Tensor> expected;
    {
      const DeviceSession host(Device::cpu());
      expected = results(x.cpu().to(float64), weight.cpu().to(float64), options);
    }
    for (const MemoryFormat format : {contiguous_format, channels_last}) {
      for (const auto& found :
           {results(x.to(format), weight, options), compile(results)(x.to(format), weight, options)}) {
        for (std::size_t i = 0; i < found.size(); ++i) {
          BOOST_TEST_INFO_SCOPE(filters << ", format " << static_cast<int>(format) << ", result " << i);
          BOOST_CHECK_EQUAL(amax(abs(found[i].cpu() - expected[i])).item<double>(), 0);
        }
      }
    }
  }
}

TENON_BACKEND_TEST(image_ops, long_windows_over_groups_in_half_types) {
  const Tensor x = randint(-1, 2, {3, 72, 2, 91}).to(float32);
  const Tensor weight = randint(-1, 2, {60, 24, 2, 37}).to(float32);
  const ConvOptions options{.padding = {0, 18}, .groups = 3};
  const Tensor expected = conv2d(x, weight, {}, options);
  for (const DType dtype : {bfloat16, float16}) {
    for (const MemoryFormat format : {contiguous_format, channels_last})
      check_close(conv2d(x.to(dtype).to(format), weight.to(dtype), {}, options), expected.to(dtype), exact);
  }
}

TENON_BACKEND_TEST(image_ops, a_first_convolution_keeps_only_its_images_for_backward) {
  const Tensor x = randn({2, 3, 64, 68}).to(float16).to(channels_last);
  const Tensor weight = randn({512, 3, 7, 7}).to(float16).to(channels_last).requires_grad_();
  const auto allocated = [&] { return session.device().pool_stats().allocated_bytes; };
  const auto held = [&](const Tensor& filters) {
    const std::size_t before = allocated();
    const Tensor y = conv2d(x, filters, {}, {.stride = 2, .padding = 3});
    session.synchronize();
    return allocated() - before;
  };
  held(weight);
  BOOST_CHECK_EQUAL(held(weight), held(weight.detach()));
}

/// On a device, these take their blocks of pixels as channels.
TENON_BACKEND_TEST(image_ops, large_strided_convolutions_of_few_channels) {
  struct Geometry {
    Shape images;
    Shape filters;
    ConvOptions options;
  };
  for (const auto& [images, filters, options] :
       {Geometry{{2, 3, 64, 68}, {512, 3, 7, 7}, {.stride = 2, .padding = 3}},
        Geometry{{2, 2, 96, 76}, {512, 2, 5, 5}, {.stride = {3, 2}, .padding = {1, 0}}}}) {
    const Tensor x = randint(-1, 2, images);
    const Tensor weight = randint(-1, 2, filters);
    const auto results = [&](DType dtype, MemoryFormat format) {
      const std::vector inputs{x.to(dtype).to(format).requires_grad_(), weight.to(dtype).requires_grad_()};
      const Tensor y = conv2d(inputs[0], inputs[1], {}, options);
      BOOST_CHECK_GE(y.numel(), 1 << 20);
      BOOST_CHECK(y.is_contiguous(format));
      std::vector<Tensor> all = grad(y, inputs, {.grad_outputs = {sign(y.detach())}});
      all.push_back(y);
      return all;
    };
    const std::vector<Tensor> expected = results(float32, channels_last);
    for (const MemoryFormat format : {contiguous_format, channels_last}) {
      const std::vector<Tensor> found = results(float16, format);
      for (std::size_t i = 0; i < found.size(); ++i) BOOST_CHECK_MESSAGE(equal(found[i], expected[i].to(float16)), i);
    }
  }
}

/// Narrow groups, and first, last and patch layers, each of which has a way of its own on a device.
TENON_BACKEND_TEST(image_ops, convolutions_of_few_products) {
  struct Geometry {
    Shape images;
    Shape filters;
    ConvOptions options;
  };
  for (const auto& [images, filters, options] : {
           Geometry{{3, 12, 9, 14}, {12, 1, 3, 3}, {.padding = 1, .groups = 12}},
           Geometry{{2, 6, 11, 19}, {6, 1, 5, 5}, {.stride = 2, .padding = 2, .groups = 6}},
           Geometry{{2, 5, 8, 23}, {5, 1, 2, 7}, {.stride = {1, 3}, .padding = {3, 1}, .dilation = 2, .groups = 5}},
           Geometry{{1, 8, 4, 3}, {8, 1, 3, 1}, {.stride = {3, 2}, .padding = 2, .groups = 8}},
           Geometry{{2, 8, 1, 70}, {8, 1, 1, 31}, {.padding = {0, 15}, .groups = 8}},
           Geometry{{2, 6, 7, 11}, {12, 1, 3, 3}, {.padding = 1, .groups = 6}},
           Geometry{{2, 12, 9, 13}, {24, 4, 3, 3}, {.stride = 2, .padding = 1, .groups = 3}},
           Geometry{{3, 10, 6, 9}, {2, 5, 2, 3}, {.dilation = 2, .groups = 2}},
           Geometry{{2, 20, 7, 18}, {3, 20, 3, 3}, {.stride = {1, 2}, .padding = 1}},
           Geometry{{2, 1, 5, 9}, {1, 1, 3, 3}, {.stride = {1, 3}}},
           Geometry{{3, 3, 10, 16}, {8, 3, 3, 3}, {.padding = 1}},
           Geometry{{2, 1, 12, 13}, {7, 1, 5, 4}, {.stride = {2, 1}, .dilation = {1, 2}}},
           Geometry{{2, 3, 14, 21}, {6, 3, 4, 4}, {.stride = 2, .padding = 1}},
           Geometry{{2, 3, 9, 17}, {5, 3, 4, 8}, {.stride = {4, 8}}},
       }) {
    const Tensor x = randint(-1, 2, images);
    const Tensor weight = randint(-1, 2, filters);
    const auto results = [&](DType dtype, MemoryFormat format) {
      const std::vector inputs{x.to(dtype).to(format).requires_grad_(), weight.to(dtype).requires_grad_(),
                               arange(filters[0]).to(dtype).requires_grad_()};
      const Tensor y = conv2d(inputs[0], inputs[1], inputs[2], options);
      std::vector<Tensor> all = grad(y, inputs, {.grad_outputs = {remainder(y.detach(), 3) - 1}});
      all.push_back(y);
      return all;
    };
    const std::vector<Tensor> expected = results(float64, contiguous_format);
    for (const MemoryFormat format : {contiguous_format, channels_last}) {
      for (const DType dtype : {float32, float16}) {
        const std::vector<Tensor> found = results(dtype, format);
        BOOST_TEST_INFO_SCOPE(filters << ", " << dtype << ", format " << static_cast<int>(format));
        for (std::size_t i = 0; i < found.size(); ++i) BOOST_CHECK_MESSAGE(equal(found[i], expected[i].to(dtype)), i);
      }
    }
  }
}

TENON_BACKEND_TEST(image_ops, windows_that_tile_the_image) {
  const Tensor x = randint(-3, 4, {2, 3, 9, 17}).to(float32);
  const Tensor weight = randint(-3, 4, {5, 3, 4, 8}).to(float32);
  for (const MemoryFormat format : {contiguous_format, channels_last}) {
    const Tensor y = conv2d(x.to(format), weight, {}, {.stride = {4, 8}});
    BOOST_CHECK(y.is_contiguous(format));
    check_close(y, convolved(to_array(x), to_array(weight), {{4}, {8}}, 2, 2), exact);
  }
}

TENON_TEST(image_ops, decompositions_past_one_tile) {
  run_in_session(TestDevice({.refused = composite_kinds()}).device, {.strict = true}, [](DeviceSession& session) {
    check_stem_past_one_tile();
    BOOST_CHECK_GT(session.report().decompositions, 0U);
  });
}

TENON_TEST(image_ops, scratch_does_not_grow_with_the_batch) {
  const DeviceSession session(Device::cpu());
  const Device device = session.device();
  for (const DType dtype : {float32, bfloat16}) {
    const auto scratch_bytes = [&](int samples) {
      const Tensor x = zeros({samples, 16, 32, 32}, {.dtype = dtype, .requires_grad = true});
      const Tensor weight = zeros({2, 16, 3, 3}, {.dtype = dtype, .requires_grad = true});
      const Tensor upstream = zeros({samples, 2, 30, 30}, {dtype});
      device.reset_peak_stats();
      const Tensor y = conv2d(x, weight);
      const auto gradients = grad(y, {x, weight}, {.grad_outputs = {upstream}});
      return device.pool_stats().peak_allocated_bytes - device.pool_stats().allocated_bytes;
    };
    const std::size_t for_few = scratch_bytes(16);
    BOOST_CHECK_LE(scratch_bytes(64), for_few);
  }
}

TENON_BACKEND_TEST(image_ops, results_keep_the_memory_format) {
  const Tensor weight = randn({4, 4, 2, 2});
  for (const MemoryFormat format : {contiguous_format, channels_last}) {
    const Tensor x = randn({2, 4, 5, 6}).to(format);
    BOOST_CHECK_EQUAL(x.is_contiguous(), format == contiguous_format);
    for (const Tensor& y :
         {conv2d(x, weight, ones({4})), conv2d(x, weight, {}, {.padding = "same"}), conv_transpose2d(x, weight),
          max_pool2d(x, 2), avg_pool2d(x, 2, {.ceil_mode = true}), adaptive_avg_pool2d(x, 2),
          interpolate(x, {.scale_factor = 2}), interpolate(x, {.size = 7, .mode = InterpolateMode::Bilinear}),
          batch_norm(x, {}, {}, {.training = true}), group_norm(x, 2), relu(x), cat({x, x}, 1), x.clone(),
          zeros_like(x), pad(x, {1, 2}), pad(x, {1, 2, 2, 0}, {PadMode::Reflect}), flip(x, 3),
          roll(x, {1, 2}, {2, 3})}) {
      BOOST_CHECK_MESSAGE(y.is_contiguous(format), y.shape() << " has strides " << y.strides());
    }
    BOOST_CHECK(equal(unfold(x, 2, {.padding = 1}), unfold(x.contiguous(), 2, {.padding = 1})));
  }
  BOOST_CHECK(conv2d(randn({2, 4, 5, 6}), weight.to(channels_last)).is_contiguous(channels_last));
  TENON_CHECK_THROWS(ShapeError, zeros({2, 3}).to(channels_last), "channels_last", "[2, 3]");
}

TENON_BACKEND_TEST(image_ops, parts_of_an_image_and_their_gradients_keep_its_format) {
  const Tensor values = randn({2, 6, 5, 7});
  const auto results_in = [&](MemoryFormat format) {
    const Tensor leaf = values.to(format).detach().requires_grad_();
    const Tensor x = sin(leaf);
    const Tensor first = x.narrow(1, 0, 3);
    const Tensor patches = x.slice(2, 1, {}, 2).slice(3, 0, {}, 3);
    TensorList results{first * x.narrow(1, 2, 3), relu(x.chunk(3, 1)[1]), patches.clone(), first.to(float64),
                       zeros_like(first)};
    for (const bool create_graph : {false, true}) {
      for (std::size_t i = 0; i < 3; ++i) {
        const Tensor& y = results[i];
        results.push_back(grad(y, {x}, {.grad_outputs = {y}, .retain_graph = true, .create_graph = create_graph})[0]);
      }
    }
    for (const Tensor& y : results)
      BOOST_CHECK_MESSAGE(y.is_contiguous(format), y.shape() << " has strides " << y.strides());
    const Tensor slopes = results[8] * results[9] + results[10];
    results.push_back(grad(slopes.square().sum() + x[1][2].sum() + x.diagonal(1, 1, 3).square().sum(), {leaf})[0]);
    return results;
  };
  const TensorList expected = results_in(contiguous_format);
  const TensorList found = results_in(channels_last);
  for (std::size_t i = 0; i < found.size(); ++i) check_close(found[i], expected[i]);
}

TENON_BACKEND_TEST(image_ops, pixel_shuffles_and_their_gradients_keep_channels_last) {
  const Tensor values = randn({2, 18, 6, 3});
  for (const auto shuffle : {pixel_shuffle, pixel_unshuffle}) {
    const Tensor x = sin(values.to(channels_last).requires_grad_());
    const Tensor y = shuffle(x, 3);
    BOOST_CHECK(y.is_contiguous(channels_last));
    BOOST_CHECK(equal(y, shuffle(x.contiguous(), 3)));
    const Tensor back = grad(y, {x}, {.grad_outputs = {y}})[0];
    BOOST_CHECK(back.is_contiguous(channels_last));
    BOOST_CHECK(equal(back, x));
  }
}

TENON_BACKEND_TEST(image_ops, same_size_gives_a_copy) {
  const Tensor x = ones({1, 1, 2, 2});
  adaptive_avg_pool2d(x, 2).zero_();
  interpolate(x, {.size = 2}).zero_();
  check_values(x, {1, 1, 1, 1});
}

TENON_BACKEND_TEST(image_ops, operands_at_odd_addresses) {
  const Tensor x = arange(33, {bfloat16}).slice(0, 1).view({1, 2, 2, 8}).permute({0, 3, 1, 2});
  check_values(max_pool2d(x, 2), {25, 26, 27, 28, 29, 30, 31, 32}, exact);
  check_values(conv2d(x, ones({1, 8, 1, 1}, {bfloat16})), {36, 100, 164, 228}, exact);
}

TENON_BACKEND_TEST(image_ops, window_of_more_taps_than_a_byte_counts) {
  const Tensor x = arange(600, {float32}).view({1, 1, 2, 300}).requires_grad_();
  const Tensor y = max_pool2d(x, {1, 300});
  check_values(y, {299, 599});
  check_values(nonzero(grad(y.sum(), {x})[0].flatten()), {299, 599});
}

TENON_BACKEND_TEST(image_ops, many_small_planes_pool_as_each_sample_does) {
  const std::vector<TensorFunction> pools{
      [](const Tensor& x) { return max_pool2d(x, 3, {.stride = 2, .padding = 1, .ceil_mode = true}); },
      [](const Tensor& x) { return max_pool2d(x, {17, 16}, {.stride = 1}); },
      [](const Tensor& x) { return avg_pool2d(x, {2, 3}, {.stride = 1, .padding = 1, .divisor_override = 1}); }};
  for (const DType dtype : {float32, float64, float16}) {
    const Tensor images = randint(-3, 4, {13, 3, 18, 19}).to(dtype);
    images[5][1][7][7] = nan;
    for (const TensorFunction& pool : pools) {
      const auto results = [&](const Tensor& given) {
        const Tensor x = given.detach().requires_grad_();
        const Tensor y = pool(x);
        return cat({y.flatten(1), grad(y.sum(), {x})[0].flatten(1)}, 1);
      };
      std::vector<Tensor> samples;
      for (const Tensor& sample : images.split(1)) samples.push_back(results(sample));
      check_close(results(images), cat(samples), exact);
    }
  }
}

TENON_BACKEND_TEST(image_ops, window_without_a_pixel) {
  const Tensor x = ones({1, 1, 1}).requires_grad_();
  const Tensor y = max_pool1d(x, 2, {.padding = 1, .dilation = 2});
  check_values(y, {-inf});
  check_values(grad(y.sum(), {x})[0], {0});
}

TENON_BACKEND_TEST(image_ops, batch_norm_far_from_zero) {
  const Tensor x = tensor({0.0F, 1.0F, 2.0F, 3.0F}).view({4, 1}) + 1e7;
  const Tensor variance = zeros({1});
  batch_norm(x, zeros({1}), variance, {.training = true, .momentum = 1});
  check_values(variance, {5.0 / 3});
}

TENON_BACKEND_TEST(image_ops, autocast) {
  const Tensor x = randn({2, 8, 5, 5});
  const Tensor weight = (randn({8, 8, 3, 3}) / 8).requires_grad_();
  const Tensor expected = conv2d(x, weight, ones({8}));
  const Autocast half(bfloat16);
  const Tensor y = conv2d(x, weight, ones({8}));
  check_close(y, expected, within(3e-2));
  for (const Tensor& result : {y, conv_transpose2d(x, weight), max_pool2d(y, 2), avg_pool2d(y, 2),
                               batch_norm(y, zeros({8}), ones({8}), {.weight = ones({8}), .training = true})}) {
    BOOST_CHECK_EQUAL(result.dtype(), bfloat16);
  }
  BOOST_CHECK_EQUAL(group_norm(y, 2).dtype(), float32);
  BOOST_CHECK_EQUAL(grad(y.sum(), {weight})[0].dtype(), float32);
}

TENON_BACKEND_TEST(image_ops, impossible_geometry) {
  const Tensor x = zeros({1, 4, 5, 6});
  const Tensor weight = zeros({2, 4, 3, 3});
  TENON_CHECK_THROWS(ShapeError, conv2d(x, weight, {}, {.dilation = 3}), "conv2d", "[1, 4, 5, 6]", "kernel size [3, 3]",
                     "dilation [3, 3]");
  TENON_CHECK_THROWS(ShapeError, conv2d(x, weight, {}, {.groups = 2}), "has 4 channels", "[2, 4, 3, 3]", "expects 8");
  TENON_CHECK_THROWS(ShapeError, conv2d(x, zeros({3, 2, 1, 1}), {}, {.groups = 2}), "[3, 2, 1, 1]", "2 groups");
  TENON_CHECK_THROWS(ShapeError, conv2d(x, weight, zeros({4})), "bias [4]", "2 output channels");
  TENON_CHECK_THROWS(ShapeError, conv2d(x[0][0], weight), "[5, 6]", "[N, C, H, W]");
  TENON_CHECK_THROWS(ShapeError, conv2d(x, weight[0]), "weight [4, 3, 3]", "4 axes");
  TENON_CHECK_THROWS(ShapeError, conv2d(x.narrow(2, 0, 0), weight), "[1, 4, 0, 6]");
  TENON_CHECK_THROWS(ShapeError, conv2d(x, weight, {}, {.padding = INT32_MAX}), "conv2d");
  TENON_CHECK_THROWS(ValueError, conv2d(x, weight, {}, {.stride = 0}), "stride [0]");
  TENON_CHECK_THROWS(ValueError, conv2d(x, weight, {}, {.stride = {1, 1, 1}}), "stride [1, 1, 1]", "one number or two");
  TENON_CHECK_THROWS(ValueError, conv2d(x, weight, {}, {.padding = -1}), "padding [-1]");
  TENON_CHECK_THROWS(ValueError, conv2d(x, weight, {}, {.groups = 0}), "groups");
  TENON_CHECK_THROWS(ValueError, conv2d(x, weight, {}, {.stride = 2, .padding = "same"}), "same", "[2]");
  TENON_CHECK_THROWS(ValueError, conv2d(x, weight, {}, {.padding = "full"}), "full");
  TENON_CHECK_THROWS(DTypeError, conv2d(x, weight.to(float64)), "float32", "float64");
  const Tensor transposed = weight.transpose(0, 1);
  TENON_CHECK_THROWS(ShapeError, conv_transpose2d(x, transposed, {}, {.padding = 4}), "[1, 4, 5, 6]", "padding [4, 4]");
  TENON_CHECK_THROWS(ValueError, conv_transpose2d(x, transposed, {}, {.output_padding = 1}), "output_padding [1]");

  TENON_CHECK_THROWS(ShapeError, max_pool2d(x, 6), "max_pool2d", "[1, 4, 5, 6]", "kernel size [6, 6]");
  TENON_CHECK_THROWS(ValueError, avg_pool2d(x, 2, {.padding = 2}), "half", "padding [2, 2]");
  TENON_CHECK_THROWS(ValueError, avg_pool2d(x, 2, {.divisor_override = 0}), "divisor_override");
  TENON_CHECK_THROWS(ValueError, adaptive_avg_pool2d(x, 0), "output_size [0]");
  TENON_CHECK_THROWS(ValueError, interpolate(x, {}), "size or scale_factor");
  TENON_CHECK_THROWS(ShapeError, interpolate(x, {.scale_factor = 0.1}), "0.1", "[1, 4, 5, 6]");
  TENON_CHECK_THROWS(ShapeError, interpolate(x, {.scale_factor = nan}), "nan");
  TENON_CHECK_THROWS(ShapeError, interpolate(x, {.size = 2, .mode = InterpolateMode::Linear}), "Bilinear");

  const Tensor running = ones({4});
  TENON_CHECK_THROWS(ShapeError, group_norm(x, 3), "[1, 4, 5, 6]", "3 groups");
  TENON_CHECK_THROWS(ShapeError, batch_norm(x, running, ones({3}), {.training = true}), "4 channels",
                     "running_var is [3]");
  TENON_CHECK_THROWS(ShapeError, batch_norm(zeros({1, 4}), running, ones({4}), {.training = true}),
                     "more than one value", "[1, 4]");
  TENON_CHECK_THROWS(ValueError, batch_norm(x, {}, {}), "running_mean");
  check_values(running, {1, 1, 1, 1});
}

/// Large enough for a device to fold the stride. Small whole numbers keep every sum exact.
TENON_BACKEND_TEST(image_ops, a_nan_pixel_spoils_only_the_windows_that_hold_it) {
  const Tensor images = randint(-1, 2, {2, 3, 96, 190}).to(float32);
  images.index({0, 1, 10, 10}) = nan;
  images.index({1, 2, 95, 189}) = inf;
  const Tensor filters = randint(0, 2, {128, 3, 7, 7}) * 2.0 - 1;
  const Tensor seed = (rand({2, 128, 48, 95}) < 0.01).to(float32);
  seed.index({1, 0, 20, 20}) = nan;
  const auto run = [&](const Tensor& pixels, DType dtype) {
    const Tensor x = pixels.to(dtype).to(channels_last).detach().requires_grad_();
    const Tensor y = conv2d(x, filters.to(dtype), {}, {.stride = 2, .padding = 3});
    return std::vector{y.to(float32), grad(y, {x}, {.grad_outputs = {seed}})[0].to(float32)};
  };
  const std::vector<Tensor> expected = run(images, float64);
  BOOST_CHECK_EQUAL(sum(isnan(expected[0])).item<int>(), 3 * 3 * 128);
  for (const auto& found : {run(images, bfloat16), compile(run)(images, bfloat16)}) {
    for (const int i : {0, 1}) BOOST_CHECK(allclose(found[i], expected[i], {.rtol = 0, .atol = 0, .equal_nan = true}));
  }
}

TENON_BACKEND_TEST(images, volumes_beside_images_are_planned) {
  const auto network = [](const Tensor& x, const Tensor& weight) {
    const Tensor volumes = conv3d(x * 2, weight * 2);
    const Tensor images = conv2d(volumes.flatten(2, 3), weight.select(2, 0) * 2);
    return conv3d(images.unflatten(2, {1, -1}), weight * 2).to(float32);
  };
  const Tensor x = randint(-1, 2, {2, 8, 3, 4, 5}).to(float16);
  const Tensor weight = (randint(-1, 2, {8, 8, 1, 2, 1}) / 8).to(float16);
  const auto step = compile(network);
  check_close(step(x, weight), network(x, weight), within(1e-2));
  BOOST_CHECK_EQUAL(step.stats().unplanned_pieces, 0U);
}

TENON_BACKEND_TEST(images, volumes_of_many_channels_match_float64) {
  const auto results = [](const Tensor& x, const Tensor& weight, std::int64_t groups) {
    const Tensor kernel = weight.narrow(1, 0, 16 / groups);
    const Tensor y = conv3d(x, kernel, x.flatten().narrow(0, 0, 8),
                            {.stride = {2, 1, 1}, .padding = {1, 0, 2}, .dilation = {1, 2, 1}, .groups = groups});
    const Tensor back = conv_transpose3d(
        y, kernel, {}, {.stride = {1, 2, 1}, .padding = {0, 1, 0}, .output_padding = {0, 1, 0}, .groups = groups});
    const Tensor slope = grad(back.square().mean(), x, {.create_graph = true})[0];
    return std::vector{y.detach(), back.detach(), slope.detach(), grad(slope.square().sum(), weight)[0]};
  };
  for (const auto& [dtype, groups] : {std::pair{float32, 1}, {bfloat16, 1}, {bfloat16, 2}}) {
    const Tensor x = randn({2, 16, 5, 6, 4}, dtype).requires_grad_();
    const Tensor weight = (randn({8, 16, 3, 2, 3}, dtype) / 16).requires_grad_();
    const std::vector<Tensor> expected = results(x.to(float64), weight.to(float64), groups);
    for (const std::vector<Tensor>& found : {results(x, weight, groups), compile(results)(x, weight, groups)}) {
      for (std::size_t i = 0; i < found.size(); ++i) {
        check_close(found[i], expected[i],
                    Tolerance{0, (dtype == float32 ? 1e-5 : 0.03) * expected[i].abs().max().item<double>()});
      }
    }
  }
}

}  // namespace
}  // namespace tenon::test
