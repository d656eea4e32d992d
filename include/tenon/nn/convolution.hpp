#pragma once

// Weight and bias are drawn uniformly from +-1/sqrt(n), where n counts the elements of weight[0].

#include <tenon/nn/module.hpp>
#include <tenon/ops/convolution.hpp>
#include <tenon/ops/indexing.hpp>

namespace tenon::nn {

struct ConvOptions {
  PerAxis stride = 1;
  ConvPadding padding{};
  PerAxis dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
  PadMode padding_mode = PadMode::Constant;
  DType dtype = get_default_dtype();
  std::optional<Device> device{};
};

class TENON_API ConvBase : public UnaryModule {
 public:
  Tensor forward(const Tensor& x) const override;

  Tensor weight;  ///< [out_channels, in_channels / groups, kernel_size...].
  Tensor bias;    ///< [out_channels], or undefined.

 protected:
  ConvBase(int spatial_axes, std::int64_t in_channels, std::int64_t out_channels, const PerAxis& kernel_size,
           const ConvOptions& options);

 private:
  ConvOptions options_;
};

struct TENON_API Conv1d : ConvBase {
  Conv1d(std::int64_t in_channels, std::int64_t out_channels, const PerAxis& kernel_size,
         const ConvOptions& options = {})
      : ConvBase(1, in_channels, out_channels, kernel_size, options) {}
};

struct TENON_API Conv2d : ConvBase {
  Conv2d(std::int64_t in_channels, std::int64_t out_channels, const PerAxis& kernel_size,
         const ConvOptions& options = {})
      : ConvBase(2, in_channels, out_channels, kernel_size, options) {}
};

struct TENON_API Conv3d : ConvBase {
  Conv3d(std::int64_t in_channels, std::int64_t out_channels, const PerAxis& kernel_size,
         const ConvOptions& options = {})
      : ConvBase(3, in_channels, out_channels, kernel_size, options) {}
};

struct ConvTransposeOptions {
  PerAxis stride = 1;
  PerAxis padding = 0;
  PerAxis output_padding = 0;
  std::int64_t groups = 1;
  bool bias = true;
  PerAxis dilation = 1;
  DType dtype = get_default_dtype();
  std::optional<Device> device{};
};

class TENON_API ConvTransposeBase : public UnaryModule {
 public:
  Tensor forward(const Tensor& x) const override;

  Tensor weight;  ///< [in_channels, out_channels / groups, kernel_size...].
  Tensor bias;    ///< [out_channels], or undefined.

 protected:
  ConvTransposeBase(int spatial_axes, std::int64_t in_channels, std::int64_t out_channels, const PerAxis& kernel_size,
                    const ConvTransposeOptions& options);

 private:
  tenon::ConvTransposeOptions options_;
};

struct TENON_API ConvTranspose1d : ConvTransposeBase {
  ConvTranspose1d(std::int64_t in_channels, std::int64_t out_channels, const PerAxis& kernel_size,
                  const ConvTransposeOptions& options = {})
      : ConvTransposeBase(1, in_channels, out_channels, kernel_size, options) {}
};

struct TENON_API ConvTranspose2d : ConvTransposeBase {
  ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels, const PerAxis& kernel_size,
                  const ConvTransposeOptions& options = {})
      : ConvTransposeBase(2, in_channels, out_channels, kernel_size, options) {}
};

struct TENON_API ConvTranspose3d : ConvTransposeBase {
  ConvTranspose3d(std::int64_t in_channels, std::int64_t out_channels, const PerAxis& kernel_size,
                  const ConvTransposeOptions& options = {})
      : ConvTransposeBase(3, in_channels, out_channels, kernel_size, options) {}
};

}  // namespace tenon::nn
