#pragma once

// Softmax, norms, embedding and dropout as functions.

#include <tenon/ops/reductions.hpp>

namespace tenon {

TENON_API Tensor softmax(const Tensor& x, std::int64_t axis, const DTypeOptions& options = {});
TENON_API Tensor log_softmax(const Tensor& x, std::int64_t axis, const DTypeOptions& options = {});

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

struct InstanceNormOptions {
  Tensor running_mean{};  ///< [C], as are the next three.
  Tensor running_var{};
  Tensor weight{};
  Tensor bias{};
  bool use_input_stats = true;  ///< If false, it normalises by the running statistics, and leaves them.
  double momentum = 0.1;
  double eps = 1e-5;
};
/// Normalises each channel of each sample of [N, C, ...].
TENON_API Tensor instance_norm(const Tensor& x, const InstanceNormOptions& options = {});

struct EmbeddingOptions {
  std::optional<std::int64_t> padding_idx{};  ///< A row that gets no gradient.
};

/// The rows of weight [count, width] at `indices`: [..., width].
TENON_API Tensor embedding(const Tensor& indices, const Tensor& weight, const EmbeddingOptions& options = {});

enum class BagMode : std::uint8_t { Mean, Sum, Max };
struct EmbeddingBagOptions {
  Tensor offsets{};  ///< Where each bag starts in a vector of indices; rising, from 0.
  BagMode mode = BagMode::Mean;
  Tensor per_sample_weights{};                ///< With the shape of the indices; only for `Sum`.
  bool include_last_offset = false;           ///< The last offset is the end of the last bag.
  std::optional<std::int64_t> padding_idx{};  ///< An index that is left out.
};
/// Reduces the rows of `weight` in each bag: [bags, width]. Without offsets, a bag is a row of `indices`. An empty one
/// gives zeros.
TENON_API Tensor embedding_bag(const Tensor& indices, const Tensor& weight, const EmbeddingBagOptions& options = {});

struct DropoutOptions {
  bool training = true;
};

/// Zeroes each element with probability `p`, and scales the rest by 1 / (1 - p).
TENON_API Tensor dropout(const Tensor& x, double p = 0.5, const DropoutOptions& options = {});

/// `dropout` of whole channels, of a batch or one sample with so many spatial axes.
TENON_API Tensor dropout1d(const Tensor& x, double p = 0.5, const DropoutOptions& options = {});
TENON_API Tensor dropout2d(const Tensor& x, double p = 0.5, const DropoutOptions& options = {});
TENON_API Tensor dropout3d(const Tensor& x, double p = 0.5, const DropoutOptions& options = {});

}  // namespace tenon
