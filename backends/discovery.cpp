#include "backends/device_state.hpp"
#include "backends/plugin.hpp"
#include "kernels/fail.hpp"

#include <charconv>
#include <cstdlib>
#include <optional>

namespace tenon {
namespace {

using detail::fail;
using detail::text;

struct Gpus {
  Gpus() {
    try {
      plugin = &detail::load_plugin("cuda");
      opened.resize(plugin->device_count());
      if (opened.empty()) failure = "the CUDA driver sees no GPU";
    } catch (const DeviceError& error) {
      failure = error.what();
    }
  }

  const backend::Plugin* plugin = nullptr;
  std::string failure;
  std::mutex mutex;
  std::vector<std::optional<Device>> opened;
};

Gpus& gpus() {
  static Gpus* const found = new Gpus;  // Never destroyed: the driver may be gone by then.
  return *found;
}

thread_local int current_gpu = 0;

void check_ordinal(int ordinal) {
  if (!gpus().failure.empty()) fail<DeviceError>("cuda:{} cannot be used: {}", ordinal, gpus().failure);
  if (ordinal < 0 || ordinal >= GpuContext::device_count()) {
    fail<DeviceError>("cuda:{} does not exist: the ordinals here run from 0 to {}", ordinal,
                      GpuContext::device_count() - 1);
  }
}

Device open_by_id(std::string_view id) {
  constexpr std::string_view prefix = "cuda:";
  if (id == "cpu") return Device::cpu();
  if (id == "cuda") return GpuContext::open(current_gpu);
  if (id.starts_with(prefix)) {
    int ordinal = 0;
    const auto [end, error] = std::from_chars(id.begin() + prefix.size(), id.end(), ordinal);
    if (error == std::errc() && end == id.end()) return GpuContext::open(ordinal);
  }
  fail<DeviceError>("unknown device '{}': expected cpu, cuda or cuda:N, or for a session auto", id);
}

}  // namespace

bool GpuContext::is_available() { return device_count() > 0; }
std::string GpuContext::unavailable_reason() { return gpus().failure; }
int GpuContext::device_count() { return static_cast<int>(gpus().opened.size()); }
int GpuContext::current_device() noexcept { return current_gpu; }
void GpuContext::synchronize() { open(current_gpu).synchronize(); }

std::vector<DeviceInfo> GpuContext::devices() {
  std::vector<DeviceInfo> all(device_count());
  // Not through open(): a card that is too old to use is still listed.
  for (int ordinal = 0; ordinal < device_count(); ++ordinal) all[ordinal] = gpus().plugin->open(ordinal)->info();
  return all;
}

Device GpuContext::open(int ordinal) {
  check_ordinal(ordinal);
  const std::scoped_lock lock(gpus().mutex);
  std::optional<Device>& device = gpus().opened[ordinal];
  if (!device) device.emplace(gpus().plugin->open(ordinal));
  return *device;
}

void GpuContext::set_device(int ordinal) {
  check_ordinal(ordinal);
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
  if (!GpuContext::is_available()) return {Device::cpu(), text("no GPU can be used: {}", gpus().failure)};
  try {
    const Device gpu = GpuContext::open(current_gpu);
    return {gpu, text("{} is available", gpu.info().name)};
  } catch (const DeviceError& error) {
    return {Device::cpu(), text("the GPU cannot be used: {}", error.what())};
  }
}

}  // namespace tenon
