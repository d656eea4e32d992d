#pragma once

// Modules that resize images. Each applies the op of the same name, and has no parameters.

#include <tenon/nn/activations.hpp>
#include <tenon/ops/convolution.hpp>
#include <tenon/ops/pooling.hpp>

namespace tenon::nn {

struct TENON_API MaxPool1d : Functional {
  explicit MaxPool1d(const PerAxis& kernel_size, const MaxPoolOptions& options = {});
};

struct TENON_API MaxPool2d : Functional {
  explicit MaxPool2d(const PerAxis& kernel_size, const MaxPoolOptions& options = {});
};

struct TENON_API MaxPool3d : Functional {
  explicit MaxPool3d(const PerAxis& kernel_size, const MaxPoolOptions& options = {});
};

struct TENON_API AvgPool1d : Functional {
  explicit AvgPool1d(const PerAxis& kernel_size, const AvgPoolOptions& options = {});
};

struct TENON_API AvgPool2d : Functional {
  explicit AvgPool2d(const PerAxis& kernel_size, const AvgPoolOptions& options = {});
};

struct TENON_API AvgPool3d : Functional {
  explicit AvgPool3d(const PerAxis& kernel_size, const AvgPoolOptions& options = {});
};

struct TENON_API AdaptiveAvgPool1d : Functional {
  explicit AdaptiveAvgPool1d(const PerAxis& output_size);
};

struct TENON_API AdaptiveAvgPool2d : Functional {
  explicit AdaptiveAvgPool2d(const PerAxis& output_size);
};

struct TENON_API AdaptiveAvgPool3d : Functional {
  explicit AdaptiveAvgPool3d(const PerAxis& output_size);
};

struct TENON_API AdaptiveMaxPool1d : Functional {
  explicit AdaptiveMaxPool1d(const PerAxis& output_size);
};

struct TENON_API AdaptiveMaxPool2d : Functional {
  explicit AdaptiveMaxPool2d(const PerAxis& output_size);
};

struct TENON_API AdaptiveMaxPool3d : Functional {
  explicit AdaptiveMaxPool3d(const PerAxis& output_size);
};

/// Applies `interpolate`.
struct TENON_API Upsample : Functional {
  explicit Upsample(const InterpolateOptions& options);
};

struct TENON_API PixelShuffle : Functional {
  explicit PixelShuffle(std::int64_t factor);
};

struct TENON_API PixelUnshuffle : Functional {
  explicit PixelUnshuffle(std::int64_t factor);
};

struct TENON_API Unfold : Functional {
  explicit Unfold(const PerAxis& kernel_size, const FoldOptions& options = {});
};

struct TENON_API Fold : Functional {
  Fold(const PerAxis& output_size, const PerAxis& kernel_size, const FoldOptions& options = {});
};

}  // namespace tenon::nn
