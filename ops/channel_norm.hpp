#pragma once

// Norms that take one pass for sums over each channel and one to apply them, both forward and backward. Either pass
// runs along memory, whichever axis is innermost.

#include "autograd/formula/formula.hpp"

namespace tenon::detail {

struct ChannelStatistics {
  Tensor mean;
  Tensor residue;   ///< What rounding the mean has lost, which may exceed the spread. Undefined if it is not known.
  Tensor variance;  ///< Biased.
};

class ChannelNorm {
 public:
  /// Each channel of [N, C, ...] has statistics over the whole batch. They are [C, 1, ...], in the register type.
  static ChannelNorm over_batch(const Tensor& x, double eps);
  /// The channels of each group of [N, groups, channels, positions] share statistics. The result is in `dtype`.
  static ChannelNorm over_groups(const Tensor& x, double eps, DType dtype);

  /// Of the elements that share statistics.
  std::int64_t count() const;
  const Shape& channel_shape() const noexcept { return each_.shape; }
  void describe(LibraryLoop& loop) const;

  /// Off the tape.
  ChannelStatistics statistics(const Tensor& x) const;
  /// By statistics that do not depend on `x`.
  Tensor normalized(const Tensor& x, const ChannelStatistics& statistics, const Tensor& weight,
                    const Tensor& bias) const;
  /// By the `statistics` of `x` itself.
  Tensor standardized(const Tensor& x, const ChannelStatistics& statistics, const Tensor& weight,
                      const Tensor& bias) const;

 private:
  struct Formulas;

  ChannelNorm(const Formulas& formulas, const Tensor& x, double eps, DType dtype, AxisMask summed_axes,
              const Shape& channels);

  /// For the inputs x, weight and bias.
  void differentiate(Backward& pass, const Tensor& x, const ChannelStatistics& statistics, const Tensor& weight) const;
  Tensor total(const Tensor& x) const;
  /// The mean over all that share statistics, from totals over each channel.
  Tensor pooled(const Tensor& totals) const;
  Tensor over_deviation(const Tensor& x, const Tensor& variance) const;
  /// Takes the residue out of a term that is linear in the deviations: once for each channel, not for each element.
  Tensor without_residue(const Tensor& x, const ChannelStatistics& statistics, const Tensor& factor) const;

  const Formulas* formulas_;
  double eps_;
  DType dtype_;
  Domain sums_;
  Domain each_;
  Domain groups_;  ///< It reduces no axis unless channels share statistics.
};

}  // namespace tenon::detail
