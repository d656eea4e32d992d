// `GpuContext`, and from a device's name to the device.

#include "backends/device_state.hpp"
#include "backends/plugin.hpp"
#include "backends/plugin_files.hpp"
#include "core/fail.hpp"

#include <charconv>
#include <cstdlib>

namespace tenon {
namespace {

using detail::fail;
using detail::text;

detail::LoadedPlugin& gpus() {
  static detail::LoadedPlugin& plugin = detail::LoadedPlugin::named("cuda");
  return plugin;
}

thread_local int current_gpu = 0;
thread_local bool has_chosen_gpu = false;

/// The current one; but unless the program has chosen that, the first that can be used.
int automatic_gpu() {
  for (int ordinal = 0; ordinal < gpus().device_count() && !has_chosen_gpu; ++ordinal) {
    if (gpus().unusable_reason(ordinal).empty()) return ordinal;
  }
  return current_gpu;
}

Device open_by_id(std::string_view id) {
  if (id == "cpu") return Device::cpu();
  const std::string_view name = id.substr(0, id.find(':'));
  int ordinal = name == "cuda" ? current_gpu : 0;
  bool is_well_formed = detail::is_plugin_name(name);
  if (name != id) {
    const auto [end, error] = std::from_chars(id.begin() + name.size() + 1, id.end(), ordinal);
    is_well_formed = is_well_formed && error == std::errc() && end == id.end();
  }
  if (is_well_formed && (name == "cuda" || detail::LoadedPlugin::exists(name))) {
    return detail::LoadedPlugin::named(name).open(ordinal);
  }
  fail<DeviceError>(
      "unknown device '{}': expected cpu, cuda, cuda:N, a plug-in's NAME or NAME:N, or for a session auto{}", id,
      is_well_formed ? "; " + detail::plugin_absence(name) : "");
}

}  // namespace

bool GpuContext::is_available() { return unavailable_reason().empty(); }
int GpuContext::device_count() { return gpus().device_count(); }
Device GpuContext::open(int ordinal) { return gpus().open(ordinal); }
int GpuContext::current_device() noexcept { return current_gpu; }
void GpuContext::synchronize() { open(current_gpu).synchronize(); }

std::string GpuContext::unavailable_reason() {
  std::string reasons = gpus().failure();
  for (int ordinal = 0; ordinal < device_count(); ++ordinal) {
    const std::string reason = gpus().unusable_reason(ordinal);
    if (reason.empty()) return {};
    if (reasons != reason) reasons += (reasons.empty() ? "" : "; ") + reason;
  }
  return reasons;
}

std::vector<DeviceInfo> GpuContext::devices() {
  std::vector<DeviceInfo> all(device_count());
  // Not through open(): a card that is too old to use is still listed.
  for (int ordinal = 0; ordinal < device_count(); ++ordinal) all[ordinal] = gpus().info(ordinal);
  return all;
}

void GpuContext::set_device(int ordinal) {
  gpus().check_ordinal(ordinal);
  current_gpu = ordinal;
  has_chosen_gpu = true;
}

Device::Device(std::string_view id) : Device(open_by_id(id)) {}

detail::DeviceChoice detail::choose_device(std::string_view wanted) {
  if (wanted != "auto") return {Device(wanted), "it was asked for by name"};
  const char* variable = std::getenv("TENON_DEVICE");
  if (const std::string_view named = variable != nullptr ? variable : ""; !named.empty() && named != "auto") {
    try {
      return {Device(named), text("TENON_DEVICE is {}", named)};
    } catch (const DeviceError& error) {
      fail<DeviceError>("TENON_DEVICE: {}", error.what());
    }
  }
  if (const std::string reason = GpuContext::unavailable_reason(); !reason.empty()) {
    return {Device::cpu(), text("no GPU can be used: {}", reason)};
  }
  try {
    const Device gpu = GpuContext::open(automatic_gpu());
    return {gpu, text("{} is available", gpu.info().name)};
  } catch (const DeviceError& error) {
    return {Device::cpu(), text("the GPU cannot be used: {}", error.what())};
  }
}

}  // namespace tenon
