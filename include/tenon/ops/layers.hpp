#pragma once

// Softmax, norms, embedding and dropout as functions.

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

struct GroupNormOptions {
  Tensor weight{};  ///< [C], as is the bias.
  Tensor bias{};
  double eps = 1e-5;
};

/// Normalises each of `num_groups` runs of channels in each sample of [N, C, ...].
TENON_API Tensor group_norm(const Tensor& x, std::int64_t num_groups, const GroupNormOptions& options = {});

struct BatchNormOptions {
  Tensor weight{};  ///< [C], as are the bias and the running statistics.
  Tensor bias{};
  bool training = false;
  double momentum = 0.1;
  double eps = 1e-5;
};

/// Normalises each channel of [N, C, ...]. In training, by the batch's statistics, toward which it moves the running
/// ones unless they are undefined; otherwise by the running ones.
TENON_API Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                            const BatchNormOptions& options = {});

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
