// The modules for images.

#include "tests/compiler/scenario.hpp"

namespace tenon::test {
namespace {

nn::Sequential small_cnn(DType dtype) {
  return {nn::Conv2d(2, 4, 3, {.padding = 1, .bias = false, .dtype = dtype}),
          nn::BatchNorm2d(4, {.momentum = {}, .dtype = dtype}),
          nn::Tanh(),
          nn::MaxPool2d(2),
          nn::ConvTranspose2d(4, 4, 2, {.stride = 2, .dtype = dtype}),
          nn::GroupNorm(2, 4, {.dtype = dtype}),
          nn::Upsample({.size = 5, .mode = InterpolateMode::Bilinear}),
          nn::AvgPool2d(2, {.stride = 1}),
          nn::AdaptiveAvgPool2d(3),
          nn::Flatten(),
          nn::Linear(36, 1, {.dtype = dtype})};
}

Tensor gradient_penalty(const nn::Sequential& critic, const Tensor& images) {
  const Tensor x = images.detach().requires_grad_();
  const Tensor slopes = grad(critic(x).sum(), {x}, {.create_graph = true})[0];
  return (norm(slopes.flatten(1), 2, 1) - 1).square().mean();
}

void train_with_penalty(Trial& trial, MemoryFormat format) {
  const nn::Sequential critic = small_cnn(float64);
  critic.to(format);
  const optim::AdamW optimizer(critic.parameters(), {.eps = 1e-3});
  const auto step = trial.step([&](const List& x) -> List {
    optimizer.zero_grad();
    const Tensor loss = critic(x[0]).mean() + gradient_penalty(critic, x[0]);
    loss.backward();
    optimizer.step();
    return {loss};
  });
  for (int call = 0; call < 7; ++call) {
    critic.train(call != 4);
    trial.see(step({randn({3, 2, 4, 6}, {float64})}));
    trial.see(critic.buffers());
  }
  trial.see(critic.parameters());
  BOOST_CHECK(critic.parameters()[0].grad().is_contiguous(format));
}

TENON_SCENARIO(image_layers, compiled_training) { train_with_penalty(trial, contiguous_format); }
TENON_SCENARIO(image_layers, compiled_training_channels_last) { train_with_penalty(trial, channels_last); }

TENON_BACKEND_TEST(image_layers, gradient_penalty_has_the_right_slope) {
  const nn::Sequential critic = small_cnn(float64);
  const Tensor images = randn({3, 2, 4, 6}, {float64});
  const Tensor weight = critic.parameters()[0];
  const Tensor direction = randn_like(weight);
  const Tensor slope = sum(grad(gradient_penalty(critic, images), {weight})[0] * direction);
  const auto after_moving = [&](double distance) {
    weight.detach().add_(direction * distance);
    return gradient_penalty(critic, images).item<double>();
  };
  const double ahead = after_moving(1e-6);
  check_values(slope, {(ahead - after_moving(-2e-6)) / 2e-6}, within(1e-7));
  BOOST_CHECK_GT(std::abs(slope.item<double>()), 1e-3);
}

TENON_BACKEND_TEST(image_layers, running_statistics) {
  const nn::BatchNorm1d moving(1, {.eps = 0});
  const nn::BatchNorm1d cumulative(1, {.momentum = {}});
  for (const Tensor& x : {tensor({{0.0}, {2.0}}), tensor({{3.0}, {7.0}})}) {
    check_values(moving(x), {-1, 1});
    cumulative(x);
  }
  check_values(cat({moving.running_mean, moving.running_var}), {0.59, 1.79});
  check_values(cat({cumulative.running_mean, cumulative.running_var}), {3, 5});
  moving.eval();
  check_values(moving(tensor({{2.0}})), {1.41 / std::sqrt(1.79)});
  check_values(moving.num_batches_tracked, {2});

  const nn::BatchNorm1d untracked(1, {.eps = 0, .track_running_stats = false});
  untracked.eval();
  check_values(untracked(tensor({{3.0}, {7.0}})), {-1, 1});
  BOOST_CHECK(untracked.buffers().empty());
}

TENON_BACKEND_TEST(image_layers, checkpointing_counts_a_batch_once) {
  const nn::BatchNorm1d layer(1);
  const Tensor x = tensor({{0.0}, {2.0}}).requires_grad_();
  checkpoint([&](const TensorList& in) { return layer(in[0]).square(); }, {x}).sum().backward();
  check_values(layer.running_mean, {0.1});
  check_values(layer.num_batches_tracked, {1});
}

TENON_BACKEND_TEST(image_layers, weights_load_into_either_format) {
  const nn::Sequential saved = small_cnn(float32);
  const nn::Sequential loaded = small_cnn(float32);
  loaded.to(channels_last);
  loaded.load_state_dict(saved.state_dict());
  const Tensor images = randn({3, 2, 4, 6});
  check_close(loaded(images), saved(images));
  BOOST_CHECK(loaded.parameters()[0].is_contiguous(channels_last));
}

TENON_BACKEND_TEST(image_layers, bad_arguments) {
  TENON_CHECK_THROWS(ValueError, nn::Conv2d(4, 6, 3, {.groups = 4}), "Conv2d", "out_channels 6", "4 groups");
  TENON_CHECK_THROWS(ValueError, nn::Conv1d(1, 1, {3, 3}), "Conv1d", "[3, 3]");
  TENON_CHECK_THROWS(ValueError, nn::ConvTranspose2d(1, 1, 3, {.output_padding = 1}), "ConvTranspose2d",
                     "output_padding");
  TENON_CHECK_THROWS(ValueError, nn::MaxPool2d(0), "MaxPool2d", "kernel size [0]");
  TENON_CHECK_THROWS(ValueError, nn::Upsample(InterpolateOptions()), "size or scale_factor");
  TENON_CHECK_THROWS(ValueError, nn::GroupNorm(4, 6), "6 channels", "4 groups");
  TENON_CHECK_THROWS(ValueError, nn::BatchNorm2d(4, {.momentum = 2}), "momentum");
  const nn::BatchNorm2d layer(4);
  TENON_CHECK_THROWS(ShapeError, layer(zeros({2, 4, 5})), "BatchNorm2d", "[2, 4, 5]");
  TENON_CHECK_THROWS(ShapeError, layer(zeros({2, 3, 5, 5})), "BatchNorm2d", "3 channels");
  check_values(layer.num_batches_tracked, {0});
}

}  // namespace
}  // namespace tenon::test
