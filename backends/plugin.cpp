// Loads each plug-in once, and opens its devices.

#include "backends/plugin.hpp"

#include "backends/device_state.hpp"
#include "backends/plugin_files.hpp"
#include "core/fail.hpp"
#include "core/fork.hpp"

#include <map>

namespace tenon::detail {
namespace {

struct KnownPlugins {
  std::mutex& mutex = new_fork_safe_mutex();
  std::map<std::string, LoadedPlugin, std::less<>> by_name;
};

KnownPlugins& known_plugins() {
  static auto* const known = new KnownPlugins;  // Never destroyed: a driver may be gone by then.
  return *known;
}

}  // namespace

LoadedPlugin& LoadedPlugin::named(std::string_view name) {
  std::unique_lock lock(known_plugins().mutex);
  LoadedPlugin& plugin = known_plugins().by_name[std::string(name)];
  lock.unlock();  // One plug-in may open another's devices.
  std::call_once(plugin.loading_, [&] { plugin.load(name); });
  return plugin;
}

bool LoadedPlugin::exists(std::string_view name) {
  const std::scoped_lock lock(known_plugins().mutex);
  return known_plugins().by_name.contains(name) || !find_plugin(name).empty();
}

void LoadedPlugin::load(std::string_view name) {
  name_ = name;
  path_ = find_plugin(name);
  const bool is_cuda = name == "cuda";
  try {
    if (path_.empty()) fail<DeviceError>("{}{}", plugin_absence(name), is_cuda ? "; was Tenon built without it?" : "");
    if (!is_plugin_name(name)) {
      fail<DeviceError>("rename {}: a backend's name is of a-z, 0-9 and _, and is neither cpu nor auto", path_);
    }
    plugin_ = &load_plugin(name, path_);
    opened_.resize(std::max(plugin_->device_count(), 0));
    if (opened_.empty()) failure_ = is_cuda ? "the CUDA driver sees no GPU" : "the plug-in sees no device";
  } catch (const std::exception& error) {
    failure_ = *error.what() != '\0' ? error.what() : "the plug-in failed, and gave no reason";
  }
}

std::vector<LibraryInfo> LoadedPlugin::libraries() const {
  return plugin_ != nullptr && plugin_->libraries != nullptr ? plugin_->libraries() : std::vector<LibraryInfo>();
}

void LoadedPlugin::check_ordinal(int ordinal) const {
  if (!failure_.empty()) fail<DeviceError>("{}:{} cannot be used: {}", name_, ordinal, failure_);
  if (ordinal < 0 || ordinal >= device_count()) {
    fail<DeviceError>("{}:{} does not exist: the ordinals here run from 0 to {}", name_, ordinal, device_count() - 1);
  }
}

std::shared_ptr<BackendDevice> LoadedPlugin::open_backend(int ordinal) const {
  std::shared_ptr<BackendDevice> backend = plugin_->open(ordinal);
  if (!backend) fail<DeviceError>("{}:{} cannot be used: the open function of {} gave null", name_, ordinal, path_);
  return backend;
}

Device LoadedPlugin::open(int ordinal) {
  check_ordinal(ordinal);
  const std::scoped_lock lock(mutex_);
  if (opened_[ordinal]) {
    const std::string reason = opened_[ordinal]->backend().unusable_reason();
    if (!reason.empty()) fail<DeviceError>("{}", reason);
    return *opened_[ordinal];
  }
  std::shared_ptr<BackendDevice> backend = open_backend(ordinal);
  if (const std::string reason = backend->unusable_reason(); !reason.empty()) fail<DeviceError>("{}", reason);
  const Device device(std::move(backend));
  // Whoever has a device's id must be able to open it by that.
  if (const std::string id = text("{}:{}", name_, ordinal); device.id() != id) {
    fail<DeviceError>("{} cannot be used: {} calls it '{}'; make the file's name and the id agree", id, path_,
                      device.id());
  }
  device.state().make_permanent();
  return opened_[ordinal].emplace(device);
}

std::string LoadedPlugin::unusable_reason(int ordinal) {
  const std::scoped_lock lock(mutex_);
  try {
    return opened_[ordinal] ? opened_[ordinal]->backend().unusable_reason() : open_backend(ordinal)->unusable_reason();
  } catch (const DeviceError& error) {
    return error.what();
  }
}

DeviceInfo LoadedPlugin::info(int ordinal) {
  check_ordinal(ordinal);
  const std::scoped_lock lock(mutex_);
  return opened_[ordinal] ? opened_[ordinal]->info() : open_backend(ordinal)->info();
}

}  // namespace tenon::detail
