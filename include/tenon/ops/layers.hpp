#pragma once

#include <tenon/tensor.hpp>

namespace tenon {

TENON_API Tensor softmax(const Tensor& x, std::int64_t axis);
TENON_API Tensor log_softmax(const Tensor& x, std::int64_t axis);

struct LayerNormOptions {
  Tensor weight{};
  Tensor bias{};
  double eps = 1e-5;
};

/// Normalises over the last axes, whose sizes are `normalized_shape`, as are those of weight and bias.
TENON_API Tensor layer_norm(const Tensor& x, const Shape& normalized_shape, const LayerNormOptions& options = {});

struct RmsNormOptions {
  Tensor weight{};
  std::optional<double> eps{};  ///< By default, the machine epsilon of the type that it computes in.
};

TENON_API Tensor rms_norm(const Tensor& x, const Shape& normalized_shape, const RmsNormOptions& options = {});

struct EmbeddingOptions {
  std::optional<std::int64_t> padding_idx{};  ///< A row that gets no gradient.
};

/// The rows of weight [count, width] at `indices`: [..., width].
TENON_API Tensor embedding(const Tensor& indices, const Tensor& weight, const EmbeddingOptions& options = {});

struct DropoutOptions {
  bool training = true;
};

/// Zeroes each element with probability `p`, and scales the rest by 1 / (1 - p).
TENON_API Tensor dropout(const Tensor& x, double p = 0.5, const DropoutOptions& options = {});

}  // namespace tenon
