#pragma once

// Dynamic loss scaling. Every decision is a formula over device memory, so nothing waits and a plan replays it.

#include "autograd/tensor_impl.hpp"

#include <tenon/session.hpp>

namespace tenon::detail {

class Session;

/// All of a session's host state that decides what an op launches.
struct SessionSettings {
  SessionOptions options;
  std::optional<MixedPrecisionConfig> mixed_precision;

  friend bool operator==(const SessionSettings&, const SessionSettings&) = default;
};

SessionSettings settings_of(const Session& session);
/// Throws unless the settings can be used. With none, it turns mixed precision off.
void set_mixed_precision(Session& session, const std::optional<MixedPrecisionConfig>& config);
/// Null without loss scaling.
std::shared_ptr<const LossScale> loss_scale_of(const Session& session);

/// The scale that one backward pass works with. It is a copy, since a hook may step an optimizer meanwhile.
class PassScale {
 public:
  explicit PassScale(std::shared_ptr<const LossScale> source);

  const std::shared_ptr<const LossScale>& source() const noexcept { return source_; }

  /// Scaling and unscaling give new elements of `dtype`.
  Tensor scaled(const Tensor& gradient, DType dtype) const;
  Tensor unscaled(const Tensor& gradient, DType dtype) const;
  void add_unscaled(const View& total, const View& gradient) const;

 private:
  std::shared_ptr<const LossScale> source_;
  View factor_;
  View inverse_;
};

/// A session's scale and counts, with the settings that hold now. Copies share the elements.
struct LossScale {
  MixedPrecisionConfig config;
  View scale;           ///< Float64; the rest are int64.
  View growth_tracker;  ///< Good steps since the scale last changed.
  View skipped_steps;
  View verdict;  ///< What the last backward pass has been counted as, so that two optimizers count it once.

  /// Starts again from `settings`: in place after the first time, because plans hold the addresses.
  void restart(Session& session, const MixedPrecisionConfig& settings);

  /// Adjusts the scale, and returns a bool that says whether all the gradients that are defined are finite.
  View judge(const TensorList& gradients) const;
};

/// The scale that the parameters' gradients were computed with, in whichever session; else that of `session`, or null.
std::shared_ptr<const LossScale> loss_scale_of(const TensorList& parameters, const Session& session);

}  // namespace tenon::detail
