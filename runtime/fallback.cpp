// Chooses, counts and runs the replacement of a refused launch.

#include "runtime/fallback.hpp"

#include "core/fail.hpp"
#include "runtime/routing.hpp"

namespace tenon::detail {

Fallback::Fallback(Session& session, DeviceState& device, const LaunchHeader& refused, std::string refusal)
    : session_(&session),
      device_(&device),
      op_(refused.name),
      decomposition_(refused.decomposition),
      refusal_(std::move(refusal)) {
  if (is_round_trip() && device.is_host()) fail<DeviceError>("{}: the CPU cannot run it: {}", op_, refusal_);
}

void Fallback::count() const {
  is_round_trip() ? session_->note_round_trip(*device_, op_, refusal_) : session_->note_decomposition();
}

void Fallback::run(Launch launch) const {
  if (!is_round_trip()) return decomposition_(*session_, *device_, launch);
  launch.is_fallback = true;
  run_with_transfers(*session_, host_device(), launch);
}

bool has_kernel(Session& session, const Launch& launch) {
  if (session.stream_context(session.device()).prepare(launch)->prepared.kernel) return true;
  session.note_decomposition();
  return false;
}

}  // namespace tenon::detail
