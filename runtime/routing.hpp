#pragma once

// Which device an op runs on.

#include "runtime/modes.hpp"
#include "runtime/session.hpp"

namespace tenon::detail {

/// Where an op runs, and where its new results live.
class Route {
 public:
  /// By the operands: on the session's device if any is there.
  explicit Route(const ViewList& inputs);
  /// On the session's device, wherever the operands are.
  static Route for_matmul();
  /// Beside the tensor that the op writes to.
  static Route for_destination(DeviceState& device);
  /// For the parts of a launch that has been routed already.
  static Route exactly_on(Session& session, DeviceState& device) { return {session, device}; }

  View allocate(const Shape& shape, DType dtype) const { return session_.allocate(*home_, shape, dtype); }
  View allocate(const Shape& shape, const Strides& strides, DType dtype) const {
    return session_.allocate(*home_, shape, strides, dtype);
  }
  /// Moves operands as needed, and runs the op.
  void run(const Launch& launch) const;

  Session& session() const noexcept { return session_; }

 private:
  Route(Session& session, DeviceState& natural, bool in_place);
  Route(Session& session, DeviceState& device) : session_(session), where_(&device), home_(&device) {}

  Session& session_;
  DeviceState* where_;
  DeviceState* home_;
};

/// Whether none of the session's switches sends ops or their results to the CPU.
inline bool stays_on_device(const Session& session) {
  const SessionOptions options = session.options();
  return !options.forward_on_cpu && !options.backward_on_cpu && !options.activations_on_host &&
         !(options.optimizer_on_cpu && modes.phase == Phase::Optimizer);
}

/// Runs `launch` on `device`, with copies standing in for the operands that are elsewhere.
void run_with_transfers(Session& session, DeviceState& device, const Launch& launch);

}  // namespace tenon::detail
