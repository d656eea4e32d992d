// The CPU's convolutions against their definition, in geometries that reach each method and the edges of its boxes.

#include "tests/kernels/instruction_sets.hpp"
#include "tests/ops/image_reference.hpp"

#include <tenon/backend/cpu_device.hpp>

#include <random>

namespace tenon::test {
namespace {

struct ConvolutionCase {
  Shape images;
  Shape filters;
  Sliding sliding{};

  ConvOptions options() const {
    const auto& [down, along, groups] = sliding;
    return {.stride = {down.stride, along.stride},
            .padding = {down.padding, along.padding},
            .dilation = {down.dilation, along.dilation},
            .groups = groups};
  }
};

/// The result, and the gradients of the images and the filters.
std::vector<Tensor> by_definition(const Tensor& x, const Tensor& weight, const Tensor& upstream,
                                  const Sliding& sliding) {
  const auto [pixels, taps, given] =
      std::array{x.to_vector<double>(), weight.to_vector<double>(), upstream.to_vector<double>()};
  std::vector<Tensor> all{zeros_like(upstream), zeros_like(x), zeros_like(weight)};
  const std::array sums{all[0].data_ptr<double>(), all[1].data_ptr<double>(), all[2].data_ptr<double>()};
  for_each_product(x.shape(), weight.shape(), upstream.shape(), sliding,
                   [&sums, x = pixels.data(), w = taps.data(), g = given.data()](int64_t i, int64_t t, int64_t o) {
                     sums[0][o] += x[i] * w[t];
                     sums[1][i] += w[t] * g[o];
                     sums[2][t] += x[i] * g[o];
                   });
  return all;
}

/// Its plans fuse small images as they do large ones.
struct CachelessCpu final : CpuDevice {
  backend::Speeds speeds() const override { return {.row_cache_bytes = 0}; }
};

/// The convolution and its transpose, each with a map of a bias, a gate for each sample and a residual.
void check_epilogues(const ConvolutionCase& given, std::vector<Tensor> inputs, Tensor upstream) {
  const DeviceSession session(Device(std::make_shared<CachelessCpu>()));
  for (Tensor& input : inputs) input = input.detach().to(session.device()).requires_grad_();
  upstream = upstream.to(session.device());
  const auto followed = [](const Tensor& y, const Tensor& terms) {
    const Tensor gate = terms.narrow(2, 0, 1).narrow(3, 0, 1);
    return std::vector{y, relu(y + gate[0]) * gate + terms};
  };
  const auto both = [&] {
    const Tensor y = conv2d(inputs[0], inputs[1], {}, given.options());
    const Tensor back = grad(y, {inputs[0]}, {.grad_outputs = {upstream}})[0];
    const NoGrad no_grad;
    std::vector<Tensor> results = followed(y.detach(), upstream);
    results.push_back(followed(back, inputs[0])[1]);
    return results;
  };
  const auto step = compile(both);
  BOOST_CHECK(std::ranges::equal(step(), both(), are_identical));
  const std::vector<Plan::Kernel> kernels = step.plan().kernels;
  BOOST_CHECK(std::ranges::none_of(kernels, [](const auto& kernel) { return kernel.kind == "convolution"; }));
}

void check_convolution(const ConvolutionCase& given, const std::vector<DType>& dtypes) {
  const auto& [down, along, groups] = given.sliding;
  BOOST_TEST_INFO_SCOPE(given.images << " by " << given.filters << ", stride " << Shape({down.stride, along.stride})
                                     << ", padding " << Shape({down.padding, along.padding}) << ", dilation "
                                     << Shape({down.dilation, along.dilation}));
  const DeviceSession session("cpu");
  const Tensor x = whole_numbers(given.images, float64);
  const Tensor weight = whole_numbers(given.filters, float64);
  const Tensor upstream = whole_numbers(conv2d(x, weight, {}, given.options()).shape(), float64);
  const std::vector<Tensor> expected = by_definition(x, weight, upstream, given.sliding);
  with_each_instruction_set([&] {
    for (const DType dtype : dtypes) {
      for (const MemoryFormat format : {contiguous_format, channels_last}) {
        const std::vector inputs{x.to(dtype).to(format).detach().requires_grad_(),
                                 weight.to(dtype).detach().requires_grad_()};
        const Tensor y = conv2d(inputs[0], inputs[1], {}, given.options());
        std::vector<Tensor> found = grad(y, inputs, {.grad_outputs = {upstream}});
        found.insert(found.begin(), y);
        for (std::size_t i = 0; i < found.size(); ++i) {
          BOOST_CHECK_MESSAGE(equal(found[i], expected[i].to(dtype)),
                              "result " << i << " in " << dtype << ", format " << static_cast<int>(format));
        }
        check_epilogues(given, inputs, upstream.to(dtype).to(format));
      }
    }
    BOOST_CHECK_EQUAL(DeviceSession::current().report().decompositions, 0U);
  });
}

TENON_TEST(cpu_convolutions, are_exact_past_one_box_block_and_part) {
  const ScopedThreadCount threads(3);
  const Slide same{1, 1};
  for (const ConvolutionCase& given : {
           ConvolutionCase{{1, 75, 5, 6}, {70, 75, 3, 3}, {same, same}},
           {{2, 3, 27, 37}, {17, 3, 3, 3}, {same, same}},
           {{40, 9, 3, 4}, {10, 9, 2, 2}},
           {{5, 20, 11, 12}, {18, 20, 7, 5}, {{2, 0}, {3, 4}}},  // Most taps read padding.
           {{1, 17, 19, 40}, {33, 17, 3, 3}, {{1, 20, 15}, {1, 11, 11}}},
           {{1, 10, 21, 70}, {12, 10, 3, 4}, {{2, 1}, {2, 1}}},
           {{2, 37, 30, 35}, {37, 1, 3, 3}, {same, same, 37}},  // Depthwise.
           {{3, 20, 23, 71}, {20, 1, 3, 3}, {{2, 1}, {2, 1}, 20}},
           {{1, 18, 9, 10}, {36, 1, 7, 7}, {{1, 3}, {1, 3}, 18}},
           {{2, 68, 6, 9}, {51, 4, 3, 3}, {same, same, 17}},   // Narrow groups.
           {{2, 64, 5, 7}, {128, 2, 3, 3}, {same, same, 32}},  // Pixels that are transposed as short rows.
           {{1, 136, 20, 19}, {136, 8, 3, 3}, {{2, 1}, {2, 1}, 17}},
           {{1, 112, 4, 5}, {80, 7, 3, 2}, {same, {}, 16}},
           {{1, 1, 45, 600}, {1, 1, 3, 3}, {same, same}},         // A stencil on one plane.
           {{1, 40, 30, 41}, {2, 40, 3, 3}, {same, same}},        // Few filters.
           {{2, 3, 20, 50}, {3, 1, 5, 5}, {{1, 2}, {1, 2}, 3}},   // Few groups.
           {{1, 9, 1, 900}, {10, 9, 1, 3}, {{}, {1, 400, 400}}},  // Taps that lie far apart.
           {{2, 12, 8, 9}, {20, 12, 1, 1}},                       // Matmuls.
           {{7, 40, 7, 7}, {33, 40, 1, 1}},                       // Planes that are staged as one row.
           {{3, 19, 14, 15}, {33, 19, 1, 1}, {{2}, {2}}},
           {{1, 3, 33, 35}, {16, 3, 8, 8}, {{8}, {8}}},  // Patches.
       }) {
    check_convolution(given, {float32, bfloat16});
  }
}

TENON_TEST(cpu_convolutions, are_exact_in_random_geometries) {
  std::mt19937 random;
  const auto among = [&](std::initializer_list<int64_t> values) { return values.begin()[random() % values.size()]; };
  for (int round = 0; round < 60; ++round) {
    const int64_t groups = among({1, 1, 2, 3, 8, 17});
    const auto channels = [&] { return groups > 3 ? among({1, 1, 2, 3, 4}) : among({1, 2, 5, 17}); };
    const auto slide = [&] { return Slide{among({1, 1, 2, 3, 5}), among({0, 1, 4}), among({1, 1, 2, 7})}; };
    ConvolutionCase given{{among({1, 2}), 0, 0, 0},
                          {groups * channels(), channels(), among({1, 2, 3}), among({1, 2, 3, 5})},
                          {slide(), slide(), groups}};
    given.images[1] = groups * given.filters[1];
    for (const auto& [axis, sliding] : {std::pair(2, given.sliding.down), std::pair(3, given.sliding.along)}) {
      const int64_t least = std::max<int64_t>(sliding.position(0, given.filters[axis] - 1) - sliding.padding + 1, 1);
      given.images[axis] = least + (axis == 2 ? among({0, 1, 4}) : among({0, 3, 18, 37}));
    }
    check_convolution(given, {std::array{float32, float64, float16}.at(round % 3)});
  }
}

TENON_TEST(cpu_convolutions, keep_an_infinite_pixel_from_the_taps_that_miss_it) {
  with_each_instruction_set([] {
    const Tensor x = ones({1, 1, 1, 21});
    x.select(3, 20).fill_(inf);
    const Tensor weight = ones({1, 1, 1, 3}).requires_grad_();
    check_values(grad(conv2d(x, weight).sum(), {weight})[0], {19, 19, inf});
  });
}

TENON_TEST(cpu_convolutions, round_alike_on_any_number_of_threads) {
  for (const MemoryFormat format : {contiguous_format, channels_last}) {
    for (const auto& [groups, samples] :
         {std::pair<int64_t, int64_t>{1, 1}, {1, 2}, {3, 2}, {24, 2}, {96, 1}, {96, 2}}) {
      const Tensor x = randn({samples, 96, 30, 30}, {.device = Device::cpu()}).to(format).requires_grad_();
      const Tensor filters = randn({96, 96 / groups, 3, 3}, {.device = Device::cpu()}).requires_grad_();
      const ConvOptions options{.groups = groups};
      const auto results_on = [&](int count) {
        const ScopedThreadCount threads(count);
        const DeviceSession session("cpu");  // The threads sway how a kernel is prepared.
        return grad(sum(square(conv2d(x, filters, {}, options))), {x, filters});
      };
      BOOST_CHECK(std::ranges::equal(results_on(1), results_on(19), are_identical));
    }
    const Tensor small = randn({1, 200, 7, 7}, {.device = Device::cpu()}).to(format);
    const Tensor filters = randn({200, 70, 4, 4}, {.device = Device::cpu()});
    const auto doubled_on = [&](int count) {
      const ScopedThreadCount threads(count);
      const DeviceSession session("cpu");
      return conv_transpose2d(small, filters, {}, {.stride = 2, .padding = 1});
    };
    BOOST_CHECK(are_identical(doubled_on(1), doubled_on(19)));
  }
}

}  // namespace
}  // namespace tenon::test
