#pragma once

// A loaded backend plug-in.

#include <tenon/backend/device.hpp>

#include <mutex>
#include <optional>
#include <string_view>

namespace tenon::detail {

/// The backend in a `libtenon_NAME.so`, or why there is none. It is never unloaded.
class LoadedPlugin : Scope {
 public:
  /// Loads it on first use, from the folders in `TENON_BACKEND_PATH`, or else from beside the core library.
  static LoadedPlugin& named(std::string_view name);
  /// Whether it has been asked for, or its file is there now.
  static bool exists(std::string_view name);

  const std::string& path() const noexcept { return path_; }
  /// Empty if it has devices.
  const std::string& failure() const noexcept { return failure_; }
  int device_count() const noexcept { return static_cast<int>(opened_.size()); }
  std::vector<LibraryInfo> libraries() const;

  /// Why a device that is listed cannot be opened, as far as that shows without opening it; else empty.
  std::string unusable_reason(int ordinal);

  /// An ordinal that does not exist is a `DeviceError`. `info` works for some devices that do not open.
  void check_ordinal(int ordinal) const;
  Device open(int ordinal);
  DeviceInfo info(int ordinal);

 private:
  void load(std::string_view name);
  std::shared_ptr<BackendDevice> open_backend(int ordinal) const;

  std::once_flag loading_;
  std::string name_;
  std::string path_;
  std::string failure_;
  const backend::Plugin* plugin_ = nullptr;
  std::mutex mutex_;
  std::vector<std::optional<Device>> opened_;
};

}  // namespace tenon::detail
