// Compiled steps move the channels of their temporaries, which no result may show.

#include "tests/compiler/scenario.hpp"
#include "tests/support/test_backend.hpp"

#include <random>

namespace tenon::test {
namespace {

/// Weights are temporaries too where they are cast, as under autocast.
List network(const Tensor& images, const List& parameters, DType dtype) {
  List w;
  for (const Tensor& parameter : parameters) w.push_back((parameter * 1).to(dtype));
  const Tensor first = relu(conv2d((images * 1).to(dtype), w[0], w[1], {.padding = 1}));
  const Tensor small = max_pool2d(silu(group_norm(first, 2, {w[1], w[1]})), 2);
  const Tensor deep = batch_norm(conv2d(small, w[2], {}, {.padding = 1, .groups = 8}), {}, {}, {.training = true});
  const Tensor joined = cat({interpolate(deep, {.scale_factor = 2}), first}, 1);
  const List halves = conv2d(joined, w[3]).chunk(2, 1);
  const Tensor gated = tanh(halves[0]) * halves[1];
  const Tensor cropped = conv1d(gated.slice(2, 1, -1).slice(3, 0, {}, 2).flatten(2) + 1, w[4], {}, {.dilation = 2});
  const Tensor loss =
      log_softmax(cropped.flatten(1), 1).to(float32).square().mean() + flip(deep, 1).select(1, 0).amax();
  List results = grad(loss, parameters);
  results.push_back(gated.detach());
  return results;
}

List network_parameters() {
  List parameters;
  for (const Shape& shape : {Shape{8, 3, 3, 3}, Shape{8}, Shape{8, 1, 3, 3}, Shape{12, 16, 1, 1}, Shape{5, 6, 3}})
    parameters.push_back((randn(shape) / 3).requires_grad_());
  return parameters;
}

TENON_BACKEND_TEST(layouts, a_network_with_channels_first) {
  const List parameters = network_parameters();
  for (const DType dtype : {float32, float16}) {
    const auto step = compile([&](const Tensor& x) { return network(x, parameters, dtype); });
    for (const Shape& shape : {Shape{3, 3, 10, 12}, Shape{3, 3, 10, 12}, Shape{4, 3, 10, 12}, Shape{5, 3, 12, 14},
                               Shape{2, 3, 8, 16}, Shape{1, 3, 6, 6}}) {
      const Tensor images = randn(shape);
      const List expected = network(images, parameters, dtype);
      const List actual = step(images);
      for (std::size_t i = 0; i < expected.size(); ++i) {
        BOOST_TEST_INFO_SCOPE(dtype << ", " << shape << ", result " << i);
        BOOST_CHECK(actual[i].strides() == expected[i].strides());
        const auto largest = abs(expected[i].to(float64)).amax().item<double>();
        check_close(actual[i], expected[i], Tolerance{0, (dtype == float32 ? 1e-4 : 5e-2) * largest});
      }
    }
  }
}

/// One of many ways from images to images. Whole numbers keep every result exact.
Tensor random_image_op(const Tensor& x, const Tensor& taps, unsigned choice) {
  const int64_t channels = x.size(1);
  switch (choice % 16) {
    case 0: return x.narrow(1, channels / 2, channels - channels / 2);
    case 1: return x.slice(2, x.size(2) / 3).slice(3, 0, {}, 2);
    case 2: return cat({x, x + 1}, choice / 16 % 4);
    case 3: return x.transpose(2, 3) - 1;
    case 4: return x.transpose(0, 1).contiguous();
    case 5: return x.reshape({x.size(0), x.size(2), channels, x.size(3)});
    case 6: return x - x.sum(choice / 16 % 4, {.keepdim = true});
    case 7: return flip(x, choice / 16 % 4);
    case 8: return max_pool2d(x, 3, {.stride = 1, .padding = 1});
    case 9: return pad(x, {1, 0, 0, 2});
    case 10: return x + x.select(0, 0).flatten().narrow(0, x.numel() / x.size(0) / 2, 1);
    case 11: {
      const Tensor copy = x * 2;
      copy.select(choice / 16 % 4, 0).zero_();
      return copy;
    }
    case 12: return conv2d(x, taps.expand({channels, 1, 3, 3}) * 1, {}, {.padding = 1, .groups = channels});
    default: return relu(conv2d(x, taps.expand({4, channels, 3, 3}) + 0, {}, {.padding = 1}));
  }
}

TENON_TEST(layouts, random_steps_give_what_eager_code_does) {
  const TestSession test;
  for (unsigned seed = 0; seed < 150; ++seed) {
    const Tensor taps = randint(-1, 2, {3, 3}).to(float64).requires_grad_();
    const auto function = [&](const Tensor& images) {
      std::mt19937 random(seed);
      Tensor x = images + 1;
      for (int op = 0; op < 7; ++op) x = random_image_op(x, taps, op == 3 ? 15 : random());
      return List{x.detach() + 1, grad(x.sum(), {taps})[0]};
    };
    const auto step = compile(function);
    for (const Shape& shape : {Shape{2, 4, 6, 7}, Shape{3, 4, 6, 7}, Shape{3, 4, 9, 8}, Shape{2, 6, 7, 10}}) {
      const Tensor images = randint(-2, 3, shape).to(float64);
      const List expected = function(images);
      const List actual = step(images);
      BOOST_CHECK_MESSAGE(equal(actual[0], expected[0]) && equal(actual[1], expected[1]),
                          "seed " << seed << ", " << shape);
    }
  }
}

TENON_TEST(layouts, windows_slide_with_channels_last) {
  std::array<int, 2> formats{};
  const auto count = [&](const backend::Op& op) {
    const backend::OpFamily family = traits_of(op.kind).family;
    if (family == backend::OpFamily::Convolution || family == backend::OpFamily::Pool)
      ++formats.at(op.window.channels_last ? 1 : 0);
  };
  const TestSession test({}, {.on_prepare = count});
  const List parameters = network_parameters();
  const auto step = compile([&](const Tensor& x) {
    const Tensor first = max_pool2d(relu(conv2d(x * 2, parameters[0] * 2)), 2);
    return grad(conv2d(first, parameters[2], {}, {.groups = 8}).square().sum(), {parameters[0], parameters[2]});
  });
  for (const int64_t side : {12, 14, 18, 20}) step(randn({2, 3, side, side}));
  BOOST_CHECK_EQUAL(formats[0], 0);
  BOOST_CHECK_GE(formats[1], 7);
  BOOST_CHECK_GT(step.stats().resized_pieces, 0);
}

}  // namespace
}  // namespace tenon::test
