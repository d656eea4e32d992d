#pragma once

// Libraries that are loaded at run time, so that the plug-in links none of NVIDIA's.

#include <string>
#include <string_view>

namespace tenon::detail::cuda {

/// A library loaded at run time and never unloaded, so that a missing one can be explained and an unused one is free.
class SharedLibrary {
 public:
  /// Throws `DeviceError` that starts with `if_missing`.
  SharedLibrary(const std::string& file, std::string_view if_missing);

  void* find(const char* symbol) const;

 private:
  void* handle_;
};

/// One of the CUDA Toolkit's, such as "cuFFT" in libcufft.
SharedLibrary toolkit_library(std::string_view name, std::string_view stem, int major_version);

/// `9.19.0` for 91900, as cuBLAS and cuDNN number their versions.
std::string library_version_text(std::size_t version);

}  // namespace tenon::detail::cuda

#define TENON_QUOTE(symbol) #symbol

/// The function that a header declares, looked up once in `library`. The header's macros choose its version.
#define TENON_IMPORT(library, function)                                                                       \
  ([] {                                                                                                       \
    static const auto found = reinterpret_cast<decltype(&(function))>((library).find(TENON_QUOTE(function))); \
    return found;                                                                                             \
  }())
