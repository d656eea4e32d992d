#pragma once

// What this build of Tenon is made of, and which devices it can use.

#include <tenon/device.hpp>
#include <tenon/library_info.hpp>

#include <iosfwd>
#include <string>
#include <vector>

namespace tenon {

struct BackendInfo {
  std::string name{};                    ///< `cpu`, `cuda`, or that of another plug-in.
  std::string path{};                    ///< Of the plug-in, if it was found.
  std::vector<LibraryInfo> libraries{};  ///< Those that it runs on.
  std::vector<DeviceInfo> devices{};
  std::string failure{};  ///< Why it, or one of its devices, cannot be used; else empty.
};

struct SystemInfo {
  std::string version{};
  int backend_abi = 0;
  std::string blas_kernel{};  ///< The processor family whose kernels OpenBLAS has chosen.
  int threads = 0;
  int blas_threads = 0;
  std::vector<LibraryInfo> libraries{};
  std::vector<BackendInfo> backends{};
};

/// What `tenon-info` prints. It loads every plug-in that it finds.
TENON_API SystemInfo system_info();
TENON_API std::ostream& operator<<(std::ostream& out, const SystemInfo& info);

}  // namespace tenon
