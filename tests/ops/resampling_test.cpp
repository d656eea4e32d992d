// The kernels for interpolation and adaptive means, against the gathers that a backend without them uses.

#include "tests/kernels/instruction_sets.hpp"
#include "tests/support/test_backend.hpp"

namespace tenon::test {
namespace {

void check_against_gathers(const Tensor& x, const InterpolateOptions& options) {
  const auto with_gradient = [&](const Tensor& image, const Tensor& seed) {
    const Tensor leaf = image.detach().requires_grad_();
    const Tensor y = interpolate(leaf, options);
    return std::pair(y.detach().cpu(), grad(y, leaf, {.grad_outputs = {seed}})[0].cpu());
  };
  const Tensor seed = randn_like(interpolate(x, options));
  const auto [values, gradient] = with_gradient(x, seed);
  const TestSession plain({}, {.refused = {backend::OpKind::Resample, backend::OpKind::ResampleGradient}});
  const auto [expected, expected_gradient] = with_gradient(x.to(plain.device), seed.to(plain.device));
  const Tolerance tolerance = within(x.dtype() == float32 ? 1e-5 : 1e-12);
  check_close(values, expected, tolerance);
  check_close(gradient, expected_gradient, tolerance);
}

void check_any_channels_in_both_formats() {
  using enum InterpolateMode;
  manual_seed(5);
  for (const int64_t channels : {1, 3, 16, 83}) {
    const Tensor image = randn({2, channels, 9, 19}, {channels == 16 ? float64 : float32});
    for (const Tensor& x : {image, image.to(channels_last)}) {
      for (const InterpolateMode mode : {Nearest, Bilinear, Bicubic, Area}) {
        BOOST_TEST_INFO_SCOPE(x.shape() << " with strides " << x.strides() << ", mode " << static_cast<int>(mode));
        check_against_gathers(x, {.size = {18, 7}, .mode = mode});
        check_against_gathers(x, {.size = {4, 19}, .mode = mode});
      }
      check_against_gathers(x, {.size = {2, 40}, .mode = Bicubic, .antialias = true});
    }
  }
  check_against_gathers(randn({1, 2, 5, 4, 17}), {.size = {3, 9, 20}, .mode = Trilinear, .align_corners = true});
  check_against_gathers(randn({11, 1, 1, 2}), {.size = {30, 41}, .mode = Bilinear});
  check_against_gathers(randn({1, 3, 700}), {.size = {3}, .mode = Area});
}

TENON_BACKEND_TEST(resampling, any_channels_in_both_formats) {
  session.device().is_cpu() ? with_each_instruction_set(check_any_channels_in_both_formats)
                            : check_any_channels_in_both_formats();
}

TENON_BACKEND_TEST(resampling, a_copied_pixel_keeps_its_bits_and_an_infinity_its_place) {
  const Tensor x = tensor(std::vector{-0.0, inf, 1.0, 2.0, 4.0}, {1, 1, -1});
  check_values(1 / interpolate(x, {.scale_factor = 2}).narrow(2, 0, 4), {-inf, -inf, 0, 0});
  check_values(adaptive_avg_pool1d(x, 3), {inf, inf, 3});
}

TENON_TEST(resampling, a_tap_without_weight_does_not_count) {
  const auto check = [] {
    const Tensor x = tensor(std::vector{1.0, inf, 3.0}, {1, 1, -1});
    check_values(interpolate(x, {.size = {5}, .mode = InterpolateMode::Linear, .align_corners = true}),
                 {1, inf, inf, inf, 3});
  };
  const DeviceSession automatic;
  check();
  const TestSession plain({}, {.refused = {backend::OpKind::Resample, backend::OpKind::ResampleGradient}});
  check();
}

TENON_BACKEND_TEST(resampling, samples_of_vmap_share_their_taps) {
  const Tensor samples = randn({3, 2, 4, 5, 6});
  const auto resize = [](const Tensor& x) {
    return interpolate(x, {.size = {7, 4}, .mode = InterpolateMode::Bilinear});
  };
  check_close(vmap(resize)(samples).flatten(0, 1), resize(samples.flatten(0, 1)), exact);
}

}  // namespace
}  // namespace tenon::test
