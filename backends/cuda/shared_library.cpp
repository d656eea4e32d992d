// Opens NVIDIA's libraries, and finds their symbols.

#include "backends/cuda/shared_library.hpp"

#include "core/fail.hpp"

#include <dlfcn.h>

namespace tenon::detail::cuda {

SharedLibrary::SharedLibrary(const std::string& file, std::string_view if_missing)
    : handle_(dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)) {
  if (handle_ == nullptr) fail<DeviceError>("{} ({})", if_missing, dlerror());
}

void* SharedLibrary::find(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) fail<DeviceError>("the NVIDIA driver or CUDA Toolkit is too old: {}", dlerror());
  return address;
}

SharedLibrary toolkit_library(std::string_view name, std::string_view stem, int major_version) {
  return {text("lib{}.so.{}", stem, major_version),
          text("{} is missing: install the CUDA Toolkit, or add it to LD_LIBRARY_PATH", name)};
}

std::string library_version_text(std::size_t version) {
  return text("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace tenon::detail::cuda
