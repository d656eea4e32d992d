#pragma once

// Finding and loading the files of plug-ins.

#include <tenon/backend/device.hpp>

#include <set>
#include <string>
#include <string_view>

namespace tenon::detail {

/// Whether `libtenon_<name>.so` could be a backend: the name holds no path, and is not one that a device has already.
bool is_plugin_name(std::string_view name);

/// The first `libtenon_<name>.so` in the folders of `TENON_BACKEND_PATH` and the core library's own; else empty.
std::string find_plugin(std::string_view name);
/// Where `find_plugin` looked in vain, for a message.
std::string plugin_absence(std::string_view name);
/// The name of each such file in those folders.
std::set<std::string> plugin_names();

/// Throws `DeviceError` unless the file is a plug-in for this ABI.
const backend::Plugin& load_plugin(std::string_view name, const std::string& path);

}  // namespace tenon::detail
