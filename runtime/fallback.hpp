#pragma once

// What happens to a launch that its device refuses: its decomposition on that device, else a round trip through the
// CPU. Eager launches and compiled plans both decide, count and run it here.

#include "runtime/session.hpp"

namespace tenon::detail {

class Fallback {
 public:
  /// Throws `DeviceError` if the launch has nowhere to go.
  Fallback(Session& session, DeviceState& device, const LaunchHeader& refused, std::string refusal);

  bool is_round_trip() const noexcept { return decomposition_ == nullptr; }
  /// Adds it to the session's report, each time that it is about to run. Throws for a round trip in strict mode.
  void count() const;
  /// Does the work of the refused launch by other launches.
  void run(Launch launch) const;

 private:
  Ref<Session> session_;
  DeviceState* device_;
  const char* op_;
  Decomposition decomposition_;
  std::string refusal_;
};

/// Whether the session's device has a kernel for `launch`, whose views need no storage. For an op that is better
/// written in other ops from the start than decomposed launch by launch, since its backward differs too. A refusal
/// counts as a decomposition.
bool has_kernel(Session& session, const Launch& launch);

}  // namespace tenon::detail
