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

std::string library_version_text(std::size_t version) {
  return text("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace tenon::detail::cuda
