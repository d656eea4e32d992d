#pragma once

// ResNet-18 (He et al., 2015), with the names that timm and torchvision give its tensors.

#include <tenon/tenon.hpp>

class ResidualBlock : public tenon::nn::Module {
 public:
  ResidualBlock(int in, int out, int stride)
      : Module("ResidualBlock"),
        conv1_(
            register_module("conv1", tenon::nn::Conv2d(in, out, 3, {.stride = stride, .padding = 1, .bias = false}))),
        bn1_(register_module("bn1", tenon::nn::BatchNorm2d(out))),
        conv2_(register_module("conv2", tenon::nn::Conv2d(out, out, 3, {.padding = 1, .bias = false}))),
        bn2_(register_module("bn2", tenon::nn::BatchNorm2d(out))) {
    if (stride == 1) return;
    shortcut_ = register_module("downsample",
                                tenon::nn::Sequential{tenon::nn::Conv2d(in, out, 1, {.stride = stride, .bias = false}),
                                                      tenon::nn::BatchNorm2d(out)});
  }

  tenon::Tensor operator()(const tenon::Tensor& x) const {
    const tenon::Tensor residual = bn2_(conv2_(relu(bn1_(conv1_(x)))));
    return relu(residual + shortcut_(x));
  }

 private:
  tenon::nn::Conv2d conv1_;
  tenon::nn::BatchNorm2d bn1_;
  tenon::nn::Conv2d conv2_;
  tenon::nn::BatchNorm2d bn2_;
  tenon::nn::Sequential shortcut_;  ///< Empty where the shape stays.
};

class ResNet18 : public tenon::nn::Module {
 public:
  explicit ResNet18(int classes = 1000)
      : Module("ResNet18"),
        conv1_(register_module("conv1", tenon::nn::Conv2d(3, 64, 7, {.stride = 2, .padding = 3, .bias = false}))),
        bn1_(register_module("bn1", tenon::nn::BatchNorm2d(64))),
        stages_{stage(1, 64, 64), stage(2, 64, 128), stage(3, 128, 256), stage(4, 256, 512)},
        fc_(register_module("fc", tenon::nn::Linear(512, classes))) {}

  /// From normalised images, [N, 3, H, W], to logits.
  tenon::Tensor operator()(const tenon::Tensor& images) const {
    const tenon::Tensor stem = max_pool2d(relu(bn1_(conv1_(images))), 3, {.stride = 2, .padding = 1});
    return fc_(adaptive_avg_pool2d(stages_(stem), 1).flatten(1));
  }

 private:
  tenon::nn::Sequential stage(int number, int in, int out) {
    return register_module("layer" + std::to_string(number),
                           tenon::nn::Sequential{ResidualBlock(in, out, out / in), ResidualBlock(out, out, 1)});
  }

  tenon::nn::Conv2d conv1_;
  tenon::nn::BatchNorm2d bn1_;
  tenon::nn::Sequential stages_;
  tenon::nn::Linear fc_;
};
