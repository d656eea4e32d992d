#pragma once

// Loss functions.

#include <tenon/tensor.hpp>

namespace tenon {

/// `BatchMean` divides the sum by the size of the first axis; only `kl_div` takes it.
enum class Reduction : std::uint8_t { None, Mean, Sum, BatchMean };

struct CrossEntropyOptions {
  Tensor weight{};  ///< One for each class.
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::Mean;
  double label_smoothing = 0;
};

/// Logits [C], [N, C] or [N, C, ...], against integer labels without the C axis, or probabilities with it.
/// A label outside [0, C) that is not ignored is an `IndexError`.
TENON_API Tensor cross_entropy(const Tensor& logits, const Tensor& target, const CrossEntropyOptions& options = {});

struct NllLossOptions {
  Tensor weight{};
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::Mean;
};

TENON_API Tensor nll_loss(const Tensor& log_probabilities, const Tensor& labels, const NllLossOptions& options = {});

// The losses below throw `ShapeError` unless input and target have the same shape.

struct LossOptions {
  Reduction reduction = Reduction::Mean;
};

TENON_API Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});
TENON_API Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});

struct HuberLossOptions {
  Reduction reduction = Reduction::Mean;
  double delta = 1;
};

TENON_API Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options = {});

struct SmoothL1LossOptions {
  Reduction reduction = Reduction::Mean;
  double beta = 1;
};
TENON_API Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1LossOptions& options = {});

struct BceOptions {
  Tensor weight{};
  Reduction reduction = Reduction::Mean;
};
/// Each logarithm is at least -100. A probability outside [0, 1] is an `IndexError`.
TENON_API Tensor binary_cross_entropy(const Tensor& probabilities, const Tensor& target,
                                      const BceOptions& options = {});

struct BceWithLogitsOptions {
  Tensor weight{};
  Reduction reduction = Reduction::Mean;
  Tensor pos_weight{};
};

TENON_API Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                                  const BceWithLogitsOptions& options = {});

struct KlDivOptions {
  Reduction reduction = Reduction::Mean;
  bool log_target = false;
};

TENON_API Tensor kl_div(const Tensor& log_probabilities, const Tensor& target, const KlDivOptions& options = {});

}  // namespace tenon
