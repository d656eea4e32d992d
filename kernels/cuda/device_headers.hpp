#pragma once

// The device code, embedded as text for NVRTC.

#include <span>

namespace tenon::detail::cuda {

struct DeviceHeader {
  const char* name;
  const char* text;
};

/// The files of `device/`, embedded by the build.
std::span<const DeviceHeader> device_headers();

}  // namespace tenon::detail::cuda
