// Gathers and prints what `tenon-info` shows.

#include <tenon/system_info.hpp>

#include "backends/plugin.hpp"
#include "backends/plugin_files.hpp"
#include "backends/version.hpp"
#include "core/fail.hpp"
#include "kernels/cpu/gemm/blas_threads.hpp"

#include <cblas.h>
#include <gnu/libc-version.h>
#include <zlib.h>

#include <ostream>

namespace tenon {
namespace {

BackendInfo describe_plugin(const std::string& name) {
  detail::LoadedPlugin& plugin = detail::LoadedPlugin::named(name);
  BackendInfo info{.name = name, .path = plugin.path(), .failure = plugin.failure()};
  const auto attempt = [&](const auto& action) {
    try {
      action();
    } catch (const std::exception& error) {
      info.failure += detail::text("{}{}", info.failure.empty() ? "" : "; ", error.what());
    }
  };
  attempt([&] { info.libraries = plugin.libraries(); });
  for (int ordinal = 0; ordinal < plugin.device_count(); ++ordinal) {
    attempt([&] {
      info.devices.push_back(plugin.info(ordinal));
      plugin.open(ordinal);
    });
  }
  return info;
}

void print_libraries(std::ostream& out, const std::vector<LibraryInfo>& libraries) {
  for (const auto& [name, version] : libraries) out << "\n  " << name << ": " << version;
}

}  // namespace

SystemInfo system_info() {
  SystemInfo info{
      .version = TENON_VERSION,
      .backend_abi = backend::abi_version,
      .blas_kernel = openblas_get_corename(),
      .threads = get_num_threads(),
      .blas_threads = detail::cpu::blas_thread_count(),
      .libraries = {{"compiler", TENON_COMPILER},
                    {"glibc", gnu_get_libc_version()},
                    {"fmt", TENON_FMT_VERSION},
                    {"nlohmann/json", TENON_JSON_VERSION},
                    {"zlib", zlibVersion()}},
      .backends = {{.name = "cpu", .libraries = {{"BLAS", openblas_get_config()}}, .devices = {Device::cpu().info()}}}};
  // CUDA is listed even without its file, since that may be why a GPU goes unused.
  info.backends.push_back(describe_plugin("cuda"));
  for (const std::string& name : detail::plugin_names()) {
    if (name != "cuda") info.backends.push_back(describe_plugin(name));
  }
  return info;
}

std::ostream& operator<<(std::ostream& out, const SystemInfo& info) {
  out << detail::text("Tenon {}\n  backend ABI: {}\n  BLAS kernel: {}\n  threads: {} for Tenon, {} for BLAS",
                      info.version, info.backend_abi, info.blas_kernel, info.threads, info.blas_threads);
  print_libraries(out, info.libraries);
  for (const BackendInfo& backend : info.backends) {
    out << "\n\nbackend " << backend.name;
    if (!backend.path.empty()) out << "\n  plug-in: " << backend.path;
    if (!backend.failure.empty()) out << "\n  unavailable: " << backend.failure;
    for (const DeviceInfo& device : backend.devices) out << "\n  device " << device;
    print_libraries(out, backend.libraries);
  }
  return out;
}

}  // namespace tenon
