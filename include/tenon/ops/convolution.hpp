#pragma once

// Convolutions take a batch, or one sample without that axis. The result is channels-last if the input or the weight
// is. A geometry that leaves no output throws a `ShapeError` with the sizes.

#include <tenon/tensor.hpp>

namespace tenon {

/// The zeros on both sides of each axis; or "valid" for none, or "same" for as many as keep the size at stride 1.
class TENON_API ConvPadding : public PerAxis {
 public:
  using PerAxis::PerAxis;
  ConvPadding() : PerAxis(0) {}
  ConvPadding(const PerAxis& widths) : PerAxis(widths) {}
  /// Throws `ValueError` for any other name.
  ConvPadding(const char* name);

  bool is_same() const noexcept { return is_same_; }

 private:
  bool is_same_ = false;
};

struct ConvOptions {
  PerAxis stride = 1;
  ConvPadding padding{};
  PerAxis dilation = 1;
  std::int64_t groups = 1;
};

/// [N, C, L] with weight [K, C / groups, size] and an optional bias [K].
TENON_API Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvOptions& options = {});
/// [N, C, H, W] with weight [K, C / groups, height, width].
TENON_API Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvOptions& options = {});
/// [N, C, D, H, W] with weight [K, C / groups, depth, height, width].
TENON_API Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvOptions& options = {});

struct ConvTransposeOptions {
  PerAxis stride = 1;
  PerAxis padding = 0;         ///< Cut from both sides of the result.
  PerAxis output_padding = 0;  ///< Added to its far side; less than the stride or the dilation.
  std::int64_t groups = 1;
  PerAxis dilation = 1;
};

/// The transposes of the three above, with weight [C, K / groups, ...].
TENON_API Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                                  const ConvTransposeOptions& options = {});
TENON_API Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                                  const ConvTransposeOptions& options = {});
TENON_API Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                                  const ConvTransposeOptions& options = {});

struct FoldOptions {
  PerAxis dilation = 1;
  PerAxis padding = 0;
  PerAxis stride = 1;
};
/// Each window of [N, C, H, W] as a column of [N, C * taps, windows].
TENON_API Tensor unfold(const Tensor& x, const PerAxis& kernel_size, const FoldOptions& options = {});
/// The transpose of `unfold`, which adds the values of overlapping windows.
TENON_API Tensor fold(const Tensor& x, const PerAxis& output_size, const PerAxis& kernel_size,
                      const FoldOptions& options = {});

}  // namespace tenon
