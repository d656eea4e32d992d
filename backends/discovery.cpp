#include "backends/device_state.hpp"
#include "backends/plugin.hpp"
#include "backends/plugin_files.hpp"
#include "kernels/fail.hpp"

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

bool GpuContext::is_available() { return device_count() > 0; }
std::string GpuContext::unavailable_reason() { return gpus().failure(); }
int GpuContext::device_count() { return gpus().device_count(); }
Device GpuContext::open(int ordinal) { return gpus().open(ordinal); }
int GpuContext::current_device() noexcept { return current_gpu; }
void GpuContext::synchronize() { open(current_gpu).synchronize(); }

std::vector<DeviceInfo> GpuContext::devices() {
  std::vector<DeviceInfo> all(device_count());
  // Not through open(): a card that is too old to use is still listed.
  for (int ordinal = 0; ordinal < device_count(); ++ordinal) all[ordinal] = gpus().info(ordinal);
  return all;
}

void GpuContext::set_device(int ordinal) {
  gpus().check_ordinal(ordinal);
  current_gpu = ordinal;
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
  if (!GpuContext::is_available()) return {Device::cpu(), text("no GPU can be used: {}", gpus().failure())};
  try {
    const Device gpu = GpuContext::open(current_gpu);
    return {gpu, text("{} is available", gpu.info().name)};
  } catch (const DeviceError& error) {
    return {Device::cpu(), text("the GPU cannot be used: {}", error.what())};
  }
}

}  // namespace tenon
