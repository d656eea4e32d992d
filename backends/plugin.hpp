#pragma once

#include <tenon/backend/device.hpp>

#include <string_view>

namespace tenon::detail {

/// Loads `libtenon_<name>.so` from the folders in `TENON_BACKEND_PATH`, or else from beside the core library.
/// It is never unloaded. Throws `DeviceError` with the reason.
const backend::Plugin& load_plugin(std::string_view name);

}  // namespace tenon::detail
