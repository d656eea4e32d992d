#pragma once

// A session's loss scale, for optimizers of your own.

#include <tenon/session.hpp>
#include <tenon/state_dict.hpp>

#include <cstdint>

namespace tenon::optim {

/// A handle to the dynamic loss scale of a session, which `DeviceSession::enable_mixed_precision` turns on.
/// `backward()` and the optimizers use it by themselves.
class TENON_API LossScaler {
 public:
  explicit LossScaler(const DeviceSession& session = DeviceSession::current());

  bool is_enabled() const;
  /// Reading the scale or the count waits for the device. Without loss scaling they are 1 and 0.
  double scale() const;
  std::int64_t skipped_steps() const;

  /// For an optimizer of your own, once in each step: checks the gradients and adjusts the scale. Returns a bool
  /// tensor without axes that says whether the step may go ahead; without loss scaling, always true. Nothing waits.
  Tensor update(const TensorList& parameters) const;

  /// The live tensors, not copies: `scale`, `growth_tracker` and `skipped_steps`. Empty without loss
  /// scaling.
  StateDict state_dict() const;
  /// In place. Throws a `ValueError` that lists every key that does not fit, and then has changed nothing.
  void load_state_dict(const StateDict& values) const;

 private:
  detail::Ref<detail::Session> session_;
};

}  // namespace tenon::optim
