#pragma once

// From a kernel's source to machine code.

#include "backends/cuda/disk_cache.hpp"

#include <string>
#include <vector>

namespace tenon::detail::cuda {

/// NVRTC, set up for one architecture. Threads may compile at the same time.
class Compiler {
 public:
  enum class Effort : std::uint8_t { Optimise, OnlyCheck };

  /// `architecture` is 90 for sm_90. Throws `DeviceError` if NVRTC cannot be loaded.
  explicit Compiler(int architecture, Effort effort = Effort::Optimise);

  /// A cubin, or PTX for a card that is newer than NVRTC. Throws `DeviceError` with the compiler's log.
  std::string compile(const std::string& source) const;
  std::string compile(const std::string& source, const DiskCache& cache) const;

 private:
  bool knows_card_ = false;
  std::vector<std::string> options_;
  std::string identity_;  ///< All but the source that decides the machine code.
};

/// A missing NVRTC is a `DeviceError`.
void require_nvrtc();
std::string nvrtc_version_text();

}  // namespace tenon::detail::cuda
