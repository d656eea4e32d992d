#include "backends/plugin.hpp"

#include "kernels/fail.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <sstream>

namespace tenon::detail {
namespace {

namespace fs = std::filesystem;

fs::path own_folder() {
  Dl_info library{};
  std::error_code unreadable;
  if (dladdr(reinterpret_cast<void*>(&own_folder), &library) == 0) return {};
  return fs::canonical(library.dli_fname, unreadable).parent_path();
}

// Resolved at load: the loader may have been given a relative path, and the host may change directory.
const fs::path core_folder = own_folder();

fs::path find_plugin(const std::string& file) {
  const char* variable = std::getenv("TENON_BACKEND_PATH");
  std::istringstream folders(variable != nullptr ? variable : "");
  std::error_code unreadable;
  for (std::string folder; std::getline(folders, folder, ':');) {
    // A relative entry would load code from whatever the working directory happens to be.
    const fs::path path = fs::path(folder) / file;
    if (path.is_absolute() && fs::exists(path, unreadable)) return path;
  }
  fs::path path = core_folder / file;
  if (path.is_absolute() && fs::exists(path, unreadable)) return path;
  fail<DeviceError>("the plug-in {} is neither in {} nor in TENON_BACKEND_PATH; was Tenon built without it?", file,
                    core_folder.string());
}

}  // namespace

const backend::Plugin& load_plugin(std::string_view name) {
  const std::string path = find_plugin(text("libtenon_{}.so", name));
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library == nullptr) fail<DeviceError>("the {} plug-in did not load: {}", name, dlerror());
  const auto entry = reinterpret_cast<const backend::Plugin* (*)()>(dlsym(library, "tenon_backend_plugin"));
  if (entry == nullptr) fail<DeviceError>("{} is not a Tenon plug-in: it has no tenon_backend_plugin", path);
  const backend::Plugin& plugin = *entry();
  if (plugin.abi_version != backend::abi_version) {
    fail<DeviceError>("{} was built for backend ABI {}, but this Tenon has {}; rebuild it", path, plugin.abi_version,
                      backend::abi_version);
  }
  return plugin;
}

}  // namespace tenon::detail
